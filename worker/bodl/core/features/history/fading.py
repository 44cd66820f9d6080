"""Counts that fade by the clock, and times as logarithms."""

import math

from bodl.native.jit import inlined
from bodl.native.scalar_math import log

SPANS = ("a minute", "an hour", "a day", "a week", "two months")
SPANS_MS = (6e4, 3.6e6, 8.64e7, 6.048e8, 5.184e9)  # In each, a count fades to 1/e.
CLOCKS = len(SPANS)
_LN2 = math.log(2)
_GONE = 30.0  # Spans. Stopping here keeps faded numbers from becoming denormal.


@inlined
def exp_of_minus(x: float) -> float:
    """For x of 0 or more, within 1e-7. Unlike the C library's, it is alike on every processor."""
    if x >= _GONE:
        return 0.0
    halvings = int(x / _LN2 + 0.5)
    y = halvings * _LN2 - x
    tail = 1 / 24 + y * (1 / 120 + y * (1 / 720 + y / 5040))
    return (1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * tail)))) / (1 << halvings)


@inlined
def log_seconds(duration_ms: float) -> float:
    return log(1 + abs(duration_ms) / 1000)


@inlined
def signed_log(value: float) -> float:
    return math.copysign(log(1 + abs(value)), value)
