"""Follows one statistic of one feature from block to block, and notices when it settles elsewhere.

Real features are seasonal and autocorrelated, so a block is not judged by sampling theory alone:
it must leave the band in which earlier blocks have wandered, and several must do so on one side.
"""

import math

import numpy as np

from bodl.drift.cycles import LEVELS, hold, is_familiar, is_gradual
from bodl.native.arrays import Struct, Structs, struct_of
from bodl.native.jit import kernel

SERIES = struct_of(
    np.float64,
    "age",  # Blocks behind `centre` and `wander`, up to MEMORY_BLOCKS.
    "centre",
    "wander",  # Variance of the blocks around the centre.
    "slack",  # Widens the band of a series that has shifted lately.
    "largest_shift",  # Of those behind `slack`.
    "settling",  # Blocks left in which to find the centre again, after a shift.
    # A run of blocks outside the band. It is kept out of the centre until it ends.
    "evidence",
    "run_blocks",
    "run_sum",  # Of distances from the centre.
    "run_squares",
    "run_band",  # Sum of the band's half-widths.
    "run_start",  # Records seen before it.
    *LEVELS,
)

WARM_UP_BLOCKS = 16
MEMORY_BLOCKS = 512.0
DEVIATIONS = 2.5
SHIFT_EVIDENCE = 3.0  # A block adds at most 1.
_SLACK_PER_SHIFT = 0.5
_SLACK_KEPT = 1.0 - 1.0 / 256.0
_RESTLESS_SLACK = 0.6  # Two recent shifts.
_MOST_SLACK = 1.5
_SETTLING_BLOCKS = 8.0
_FURTHEST_LEARNED = 4.0  # In half-widths of the band, so that a glitch cannot widen it for good.
_LEAP_BANDS = 3.0
_LEVEL_BLOCKS = 3.0  # The weight of the level so far, against a new block's 1.


def new_series(*shape: int) -> Structs:
    series = np.zeros(shape, SERIES)
    for name, value in LEVELS.items():
        series[name] = value
    return series


@kernel
def half_width(series: Struct, least: float) -> float:
    return float(max(DEVIATIONS * math.sqrt(series.wander), least) * (1.0 + series.slack))


@kernel
def _absorb(series: Struct, blocks: float, total: float, squares: float) -> None:
    age = series.age + blocks
    step = total / age
    series.centre += step
    series.wander = max((series.wander * series.age + squares) / age - step * step, 0.0)
    series.age = min(age, MEMORY_BLOCKS)


@kernel
def forget_run(series: Struct) -> None:
    series.evidence = series.run_blocks = series.run_sum = 0.0
    series.run_squares = series.run_band = series.run_start = 0.0


@kernel
def settle(series: Struct) -> None:
    """Take the present run as a shift, and the blocks to come as the new normal."""
    shift = series.run_sum / series.run_blocks
    hold(series, series.level, math.inf)
    if shift > 0.0:
        series.left_low = min(series.left_low, series.trough)
    else:
        series.left_high = max(series.left_high, series.peak)
    series.centre += shift
    hold(series, series.centre, math.inf)
    series.largest_shift = max(series.largest_shift, abs(shift))
    series.slack = min(series.slack + _SLACK_PER_SHIFT, _MOST_SLACK)
    series.age, series.settling = WARM_UP_BLOCKS, _SETTLING_BLOCKS
    forget_run(series)


@kernel
def _is_habit(series: Struct) -> bool:
    """Whether the run is one more step of a cycle, like that of a weekday."""
    shift = abs(series.run_sum) / series.run_blocks
    return bool(series.slack > _RESTLESS_SLACK and shift < 2.0 * series.largest_shift)


@kernel
def _may_begin_a_cycle(series: Struct, after: float, least: float) -> bool:
    """A past this short may lie on the cycle's slope already, so only a leap stands out from it."""
    is_leap = abs(series.run_sum) > _LEAP_BANDS * series.run_band
    return is_gradual(series, after, least) or (series.age < 2 * WARM_UP_BLOCKS and not is_leap)


@kernel
def follow(
    series: Struct, value: float, least: float, noise: float, start: float, first_day: bool
) -> bool:
    """Take a block's value, and say whether the series has shifted.

    `least` is the smallest shift that matters, and `noise` the value's own standard error, which
    keeps a few wild records from counting as a shift. On the `first_day`, a gradual shift may be
    the start of a cycle.
    """
    distance = value - series.centre
    if series.age < WARM_UP_BLOCKS:
        _absorb(series, 1.0, distance, distance * distance)
        series.level += (value - series.level) / min(series.age, _LEVEL_BLOCKS + 1.0)
        return False
    if series.settling:
        series.settling -= 1.0
        series.centre += distance / (_SETTLING_BLOCKS - series.settling)
        hold(series, series.centre, math.inf)
        return False
    series.slack *= _SLACK_KEPT
    if series.slack < 0.05:
        series.slack = series.largest_shift = 0.0

    usual = half_width(series, least)
    band = max(usual, DEVIATIONS * noise)
    if series.run_blocks == 0.0:
        series.run_start = start
    outward = abs(distance) if distance * series.run_sum >= 0.0 else -abs(distance)
    series.evidence += min(outward / band - 1.0, 1.0) if band > 0.0 else -1.0
    series.run_blocks += 1.0
    series.run_sum += distance
    series.run_squares += distance * distance
    series.run_band += band
    if series.evidence >= SHIFT_EVIDENCE:
        after = series.centre + series.run_sum / series.run_blocks
        expected = _is_habit(series) or is_familiar(series, after, least)
        if expected or (first_day and _may_begin_a_cycle(series, after, least)):
            settle(series)
            return False
        return True
    if series.evidence > 0.0:
        return False

    furthest = _FURTHEST_LEARNED * usual * series.run_blocks if usual > 0.0 else math.inf
    total = min(max(series.run_sum, -furthest), furthest)
    squares = min(series.run_squares, furthest * furthest / series.run_blocks)
    pull = total + series.run_blocks * (series.centre - series.level)
    level = series.level + pull / (series.run_blocks + _LEVEL_BLOCKS)
    hold(series, level, 2.0 * max(least, DEVIATIONS * noise))
    _absorb(series, series.run_blocks, total, squares)
    forget_run(series)
    return False
