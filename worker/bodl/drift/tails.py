"""Counts the values that lie beyond a number's usual extremes.

A new kind of event may be a few records in a hundred, which moves no mean or spread. It shows as a
tail that fills while the other values stay where they were. The low tail is kept as the high tail
of the negated values.
"""

import math

import numpy as np

from bodl.drift.series import follow, forget_run, settle
from bodl.native.arrays import Struct, Structs, struct_of
from bodl.native.jit import kernel

TAIL = struct_of(
    np.float64,
    "cut",  # About three values in a thousand lie above it.
    "reach",  # The highest mean of the other values that the cut is known to suit.
    "samples",  # Behind the cut.
    "empty_samples",  # In a row, with nothing above the cut.
    # The open sample.
    "count",
    "hits",
    "total",  # Of the values that are not hits.
    "extreme",
    "start",  # Records seen before it.
)
TAIL_SAMPLE = 512
_CUT_SAMPLES = 3.0
_MOST_EMPTY_SAMPLES = 64.0
_LEAST_TAIL_SHIFT = 0.008
_BULK_SHIFT = 0.15  # In standard deviations of a record.


def new_tails(capacity: int) -> Structs:
    tails = np.zeros((capacity, 2), TAIL)
    tails["cut"], tails["extreme"] = math.inf, -math.inf
    return tails


@kernel
def _begin_sample(tail: Struct, records: float) -> None:
    tail.count = tail.hits = tail.total = 0.0
    tail.extreme, tail.start = -math.inf, records


@kernel
def restart_tail(tail: Struct, series: Struct, records: float) -> None:
    tail.cut = math.inf
    tail.reach = tail.samples = tail.empty_samples = 0.0
    _begin_sample(tail, records)
    forget_run(series)


@kernel
def add_to_tail(tail: Struct, value: float) -> None:
    tail.count += 1.0
    tail.extreme = max(tail.extreme, value)
    if value > tail.cut:
        tail.hits += 1.0
    else:
        tail.total += value


@kernel
def close_tail(tail: Struct, series: Struct, spread: float, records: float) -> bool:
    """End a sample, and say whether the tail has filled. `spread` is that of single values."""
    others = tail.count - tail.hits
    bulk = tail.total / others if others else tail.extreme
    shifted = False
    if tail.samples < _CUT_SAMPLES:  # The mildest of a few extremes, as one may be wild.
        tail.samples += 1.0
        if tail.extreme < tail.cut:
            tail.cut, tail.reach = tail.extreme, bulk
    elif bulk > tail.reach + _BULK_SHIFT * spread + 1e-14 * abs(bulk):
        # All the values have moved, which is for the mean's series to judge.
        tail.cut, tail.reach = max(tail.cut, tail.extreme), bulk
        forget_run(series)
    else:
        noise = math.sqrt(max(series.centre, 0.0) / tail.count)
        share = tail.hits / tail.count
        shifted = follow(series, share, _LEAST_TAIL_SHIFT, noise, tail.start, False)
        tail.empty_samples = 0.0 if tail.hits else tail.empty_samples + 1.0
    if shifted and series.run_sum < 0.0:  # A tail that empties is no news.
        settle(series)
        shifted = False
    if tail.empty_samples == _MOST_EMPTY_SAMPLES:
        restart_tail(tail, series, records)
    _begin_sample(tail, records)
    return shifted
