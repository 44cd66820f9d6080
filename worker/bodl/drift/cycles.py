"""Remembers the levels that a series has held and left, so that a cycle is news at most once.

The memory is kept in epochs of event time. It covers the present epoch and the one before, so it
always holds a whole week.
"""

import math

from bodl.native.arrays import Struct, struct_of
from bodl.native.jit import kernel

# Fields of a series, with the values that they have before it has held any level.
LEVELS = {
    "level": 0.0,  # Of the last few blocks before the present run.
    "peak": -math.inf,  # The extremes of `level` in this epoch.
    "trough": math.inf,
    "left_high": -math.inf,  # The extremes that it has also come back from.
    "left_low": math.inf,
    "older_high": -math.inf,  # The same, in the epoch before.
    "older_low": math.inf,
}
CLOCK = struct_of(
    float,
    "last_ms",  # At the ends of the two blocks before. 0 is unknown.
    "earlier_ms",
    "epochs",  # Begun so far.
    "epoch_ms",  # When the present one began, and after how many records.
    "epoch_records",
)

_DAY_MS = 86_400_000.0
_EPOCH_MS = 8 * _DAY_MS
_LEAST_EPOCH_RECORDS = 32_768.0
_SHORTEST_DAILY_MOVE_MS = _DAY_MS / 48
_YOUNG_RECORDS = 8192.0
# A shift is gradual if the level had made this part of it, and of the least shift, before the run.
_HEAD_START, _LEAST_HEAD_START = 0.15, 0.6
_LEVEL_VARIES = 0.15  # From one round of a cycle to the next, as a part of the shift.
_LEAST_STEP = 1.0 / 16.0  # Of the range. A smaller step is no part of what spanned that range.


@kernel
def advance(clock: Struct, time_ms: float, records: float) -> tuple[bool, bool]:
    """End a block. Says whether an epoch ends too, and whether the first day may still be on."""
    last, earlier = clock.last_ms, clock.earlier_ms
    clock.last_ms, clock.earlier_ms = max(time_ms, 0.0), last
    now = max(min(last, earlier), min(max(last, earlier), time_ms))  # The median: one may be wild.
    if now <= 0.0:
        return False, records < _YOUNG_RECORDS
    elapsed = abs(now - clock.epoch_ms)
    ends = elapsed >= _EPOCH_MS and records - clock.epoch_records >= _LEAST_EPOCH_RECORDS
    if ends or not clock.epoch_ms:
        clock.epoch_ms, clock.epoch_records = now, records
        clock.epochs += 1.0
        return ends and clock.epochs > 1.0, records < _YOUNG_RECORDS
    first_day = clock.epochs == 1.0 and _SHORTEST_DAILY_MOVE_MS < elapsed < _DAY_MS
    return False, first_day or records < _YOUNG_RECORDS


@kernel
def end_epoch(series: Struct) -> None:
    series.older_high, series.older_low = series.left_high, series.left_low
    series.left_high = series.peak = -math.inf
    series.left_low = series.trough = math.inf


@kernel
def hold(series: Struct, level: float, turn: float) -> None:
    """Note the present level. An extreme that is further away than `turn` has been left."""
    series.peak = max(series.peak, level)
    series.trough = min(series.trough, level)
    series.level = level
    if level < series.peak - turn:
        series.left_high = max(series.left_high, series.peak)
    if level > series.trough + turn:
        series.left_low = min(series.left_low, series.trough)


@kernel
def is_gradual(series: Struct, after: float, least: float) -> bool:
    shift, made = after - series.centre, series.level - series.centre
    needed = max(_HEAD_START * abs(shift), _LEAST_HEAD_START * least)
    return bool(shift * made > 0.0 and abs(made) > needed)


@kernel
def is_familiar(series: Struct, after: float, least: float) -> bool:
    """Whether a shift to `after` goes back to a level that the series has held and left."""
    high, low = max(series.left_high, series.older_high), min(series.left_low, series.older_low)
    shift = abs(after - series.centre)
    beyond = after - high if after > series.centre else low - after
    tolerance = least + _LEVEL_VARIES * shift
    if beyond > tolerance:
        return False
    has_cycled = high > low and shift >= _LEAST_STEP * (high - low)
    return bool(beyond >= -tolerance or has_cycled or is_gradual(series, after, least))
