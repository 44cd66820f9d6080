"""Numbers in a learner's steps and results, which are laid out for classes.

A label is the number's text. An estimate takes the place of the probabilities: its four numbers,
and then what single precision leaves over of each. So whatever stores or repeats results does so
for estimates too.
"""

import math
from collections.abc import Sequence

import numpy as np

from bodl.learner.steps import NONE, Results
from bodl.native.arrays import Doubles

FIELDS = ("value", "mean", "lower", "upper")
VALUE, MEAN, LOWER, UPPER = range(len(FIELDS))
COLUMNS = (*FIELDS, *(f"rest of {it}" for it in FIELDS))
LARGEST_LABEL = 1e30  # Sums of such numbers fit single precision.


def numbers_of(labels: Sequence[str | None]) -> Doubles:
    """NaN where there is no label."""
    return np.array([math.nan if it is None else float(it) for it in labels], np.float64)


def estimates_in(results: Results) -> Doubles:
    """[step, field]. NaN where the model had learned no label yet."""
    columns, count = results.probabilities.astype(np.float64), len(FIELDS)
    estimates: Doubles = columns[:, :count] + columns[:, count:]
    estimates[results.predicted == NONE] = math.nan
    return estimates


def named(estimate: Sequence[float]) -> dict[str, float | None]:
    """To the twelve digits that results keep."""
    numbers = (float(f"{it:.12g}") if it == it else None for it in estimate)
    return dict(zip(FIELDS, numbers, strict=True))
