"""Which events a live figure covers, and its 95% interval.

Neighbouring events share their luck, as in a burst of fraud. So a count of events is divided by
their *clumping*: how much more their runs vary than those of independent events would.
"""

import math

import numpy as np

from bodl.core.quality.figures import Figure, Period
from bodl.native.arrays import Doubles, Int64s
from bodl.read.batch import NO_TIME

Z_95 = 1.96
_TRIMMED = 16  # One in so many times is left out at each end, since some may be wrong.
_RUNS = 10


def ends_of(times_ms: Int64s) -> tuple[int, int]:
    ordered, trimmed = np.sort(times_ms), len(times_ms) // _TRIMMED
    return int(ordered[trimmed]), int(ordered[-1 - trimmed])


def period_of(first_ms: int, last_ms: int) -> Period:
    return None if first_ms == NO_TIME else first_ms, None if last_ms == NO_TIME else last_ms


def share(part: float, whole: float, count: float) -> Figure | None:
    """With Wilson's interval. The whole stands for `count` independent events."""
    if whole <= 0:
        return None
    value, pull = min(float(part / whole), 1.0), Z_95**2 / max(count, 1e-9)
    reach = math.sqrt(pull * value * (1 - value) + pull**2 / 4)
    low, high = ((value + pull / 2 + it) / (1 + pull) for it in (-reach, reach))
    return Figure(value, max(min(low, value), 0.0), min(max(high, value), 1.0))


def around(value: float, variance: float, most: float = math.inf) -> Figure:
    """For a figure that cannot be negative."""
    value, reach = float(value), Z_95 * math.sqrt(variance)
    return Figure(value, max(value - reach, 0.0), min(value + reach, most))


def clumping_of(values: Doubles) -> float:
    """They are in the order in which they came."""
    size = len(values) // _RUNS
    if size < 2 or not (variance := values.var()):
        return 1.0
    means = values[: size * _RUNS].reshape(_RUNS, size).mean(axis=1)
    return max(float(means.var(ddof=1) * size / variance), 1.0)


def mean_of(values: Doubles) -> Figure:
    variance = values.var() if len(values) > 1 else values[0] ** 2
    return around(values.mean(), variance * clumping_of(values) / max(len(values) - 1, 1))


def clumping_in(part: float, whole: float, squares: Doubles, count: float) -> float:
    """Of a share. `squares` are sums over its runs: of part², of part * whole, and of whole²."""
    if not 0 < part < whole:
        return 1.0
    value = part / whole
    variance = (squares[0] - 2 * value * squares[1] + value**2 * squares[2]) / whole**2
    return max(float(variance * count / (value * (1 - value))), 1.0)
