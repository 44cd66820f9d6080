"""How sure a difference is, for records that are correlated in time.

Neighbouring events share their luck: a burst of fraud, a shift, a model's bad hour. So the unit of
evidence is a long period, not a record. The figure is worked out again with each period left out,
and the spread of those gives its error. Correlation that outlasts short periods shows as a wider
interval with long ones, so three lengths are tried, and the least certain result is the one given.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Doubles

PERIODS = 32
_T_95 = {32: 2.040, 16: 2.131, 8: 2.365}  # Student's t, by the number of periods.


class Difference(NamedTuple):
    value: float
    low: float  # Of the 95% interval.
    high: float
    p_value: float  # Of a difference at least this large, either way, if there is really none.


def estimate(sums: Doubles, figure: Callable[[Doubles], float]) -> Difference:
    """`sums` has a row for each of the `PERIODS`, and `figure` takes a total of rows."""
    total = sums.sum(axis=0)
    value, reach, p_value = figure(total), 0.0, 0.0
    for count, quantile in _T_95.items():
        periods = sums.reshape(count, -1, *sums.shape[1:]).sum(axis=1)
        without = np.array([figure(total - period) for period in periods])
        error = float(np.sqrt((count - 1) * without.var()))
        reach = max(reach, quantile * error)
        p_value = max(
            p_value, _two_sided(math.atan2(abs(value), error * math.sqrt(count - 1)), count - 1)
        )
    return Difference(value, value - reach, value + reach, p_value)


def _two_sided(angle: float, degrees: int) -> float:
    """Both tails of Student's t, beyond tan(angle) * sqrt(degrees). The degrees must be odd."""
    term, series = math.cos(angle), 0.0
    for power in range(1, degrees - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return max(0.0, 1 - 2 / math.pi * (angle + math.sin(angle) * series))
