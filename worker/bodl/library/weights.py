"""Weights as the library's callers give them."""

import sys
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from bodl.errors import BodlError
from bodl.native.arrays import Doubles


def read_weights(given: Any, records: int) -> Doubles:
    """One for each record, checked before anything changes. None and NaN are no weight."""
    if given is None:
        return np.full(records, np.nan)
    weights = list(given) if isinstance(given, Iterable) else []
    if len(weights) != records:
        raise BodlError(f"There are {records} records but {len(weights)} weights. Give one each.")
    for weight in weights:
        is_number = type(weight) in (float, int) or isinstance(weight, Real | np.bool_)
        if not (weight is None or (is_number and not (weight < 0 or weight > sys.float_info.max))):
            raise BodlError(f"A weight is {weight!r:.60}. Give a finite number of 0 or more.")
    return np.array(weights, np.float64)
