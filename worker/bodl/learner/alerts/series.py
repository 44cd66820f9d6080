"""Follows one statistic of one feature from block to block, and notices when it settles elsewhere.

Real features are seasonal and autocorrelated, so a block is not judged by sampling theory alone:
it must leave the band in which earlier blocks have wandered, and several must do so on one side.
"""

import math

from bodl.jit import kernel
from bodl.learner.alerts.tables import Row, fields

SERIES = fields(
    "age",  # Blocks behind `centre` and `wander`, up to MEMORY_BLOCKS.
    "centre",
    "wander",  # Variance of the blocks around the centre.
    "slack",  # Widens the band of a series that has shifted lately.
    # A run of blocks outside the band. It is kept out of the centre until it ends.
    "evidence",
    "run_blocks",
    "run_sum",  # Of distances from the centre.
    "run_squares",
    "run_band",  # Sum of the band's half-widths.
    "run_start",  # Records seen before it.
)

WARM_UP_BLOCKS = 16
MEMORY_BLOCKS = 512.0
DEVIATIONS = 2.5
SHIFT_EVIDENCE = 3.0  # A block adds at most 1.
_SLACK_PER_SHIFT = 0.5
_SLACK_KEPT = 1.0 - 1.0 / 128.0
_FURTHEST_LEARNED = 4.0  # In half-widths of the band, so that a glitch cannot widen it for good.


@kernel
def half_width(series: Row, least: float) -> float:
    return float(max(DEVIATIONS * math.sqrt(series.wander), least) * (1.0 + series.slack))


@kernel
def _absorb(series: Row, blocks: float, total: float, squares: float) -> None:
    age = series.age + blocks
    step = total / age
    series.centre += step
    series.wander = max((series.wander * series.age + squares) / age - step * step, 0.0)
    series.age = min(age, MEMORY_BLOCKS)


@kernel
def _forget_run(series: Row) -> None:
    series.evidence = series.run_blocks = series.run_sum = 0.0
    series.run_squares = series.run_band = series.run_start = 0.0


@kernel
def follow(series: Row, value: float, least: float, noise: float, start: float) -> bool:
    """Take a block's value, and say whether the series has shifted.

    `least` is the smallest shift that matters, and `noise` the value's own standard error, which
    keeps a few wild records from counting as a shift.
    """
    distance = value - series.centre
    if series.age < WARM_UP_BLOCKS:
        _absorb(series, 1.0, distance, distance * distance)
        return False
    series.slack = series.slack * _SLACK_KEPT if series.slack > 0.01 else 0.0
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
    if series.evidence > 0.0:
        return bool(series.evidence >= SHIFT_EVIDENCE)

    furthest = _FURTHEST_LEARNED * usual * series.run_blocks if usual > 0.0 else math.inf
    total = min(max(series.run_sum, -furthest), furthest)
    squares = min(series.run_squares, furthest * furthest / series.run_blocks)
    _absorb(series, series.run_blocks, total, squares)
    _forget_run(series)
    return False


@kernel
def settle(series: Row) -> None:
    """Take the level of the present run as the new normal."""
    series.centre += series.run_sum / series.run_blocks
    series.age = WARM_UP_BLOCKS
    series.slack += _SLACK_PER_SHIFT
    _forget_run(series)
