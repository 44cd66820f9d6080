"""The values of Python, NumPy and pandas, as JSON would carry them on a topic."""

import os
import sys
import warnings
from collections.abc import Mapping, Set
from datetime import date, time, timedelta
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from bodl_schemas.times import seconds_since_1970

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_SECOND = np.timedelta64(1, "s")


def is_null(value: Any) -> bool:
    """pandas' NA and NaT are known by name, so that pandas need not be imported."""
    return value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")


def plain(value: Any) -> Any:
    """For a value of a type that JSON lacks. One that is not known here is returned as it is."""
    if isinstance(value, np.datetime64):
        return float((value - np.datetime64(0, "s")) / _SECOND)
    if isinstance(value, np.timedelta64):
        is_uneven = np.datetime_data(value.dtype)[0] in ("Y", "M")  # A cast takes their mean.
        return float((value.astype("m8[s]") if is_uneven else value) / _SECOND)
    if is_null(value):
        return None
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, date):
        return seconds_since_1970(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, UUID | PurePath | time):
        return str(value)
    if isinstance(value, Set):
        return dict.fromkeys(sorted(str(plain(it)) for it in value), 1)
    if hasattr(value, "items"):
        return dict(value.items())
    return list(value) if isinstance(value, tuple) else value


def is_sequence(value: Any) -> bool:
    """Text, a set and a mapping can be iterated too, but not for values in order."""
    if isinstance(value, str | bytes | bytearray | Set | Mapping):
        return False
    try:
        iter(value)
    except TypeError:
        return False
    return True


def warn_caller(sentence: str) -> None:
    """A Python warning that points at the line that called the model."""
    level = 1
    while sys._getframe(level).f_code.co_filename.startswith(_PACKAGE):
        level += 1
    warnings.warn(sentence, stacklevel=level + 1)
