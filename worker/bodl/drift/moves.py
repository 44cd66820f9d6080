"""Finds the watched series that lie outside their bands, at the step where an alert fires."""

import math
from typing import NamedTuple

import numpy as np

from bodl.drift.columns import (
    MEAN,
    SHARE,
    SPREAD,
    is_counter,
    least_share_shift,
    sample_moments,
)
from bodl.drift.series import WARM_UP_BLOCKS, half_width
from bodl.native.arrays import Doubles, Struct, Structs
from bodl.native.jit import inlined, kernel

_OPEN_BLOCK_DEVIATIONS = 4.5
_LEAST_OPEN_RECORDS = 12
_MOST_WIDENING = 16.0


class Move(NamedTuple):
    """A series that lies outside its band."""

    size: float  # In half-widths of the band.
    row: int
    measure: int
    after: float


def runs(series: Structs, least_evidence: float) -> list[Move]:
    """The series whose last blocks have gathered this much evidence of a shift."""
    rows, measures = (series["evidence"] >= least_evidence).nonzero()
    if not len(rows):
        return []
    centres, sums, blocks, bands = (
        series[name][rows, measures] for name in ("centre", "run_sum", "run_blocks", "run_band")
    )
    columns = abs(sums) / bands, rows, measures, centres + sums / blocks
    return list(map(Move, *(column.tolist() for column in columns)))


@inlined
def _open_move(series: Struct, after: float, least: float, noise: float) -> float:
    if series.age < WARM_UP_BLOCKS:
        return 0.0
    band = max(half_width(series, least), _OPEN_BLOCK_DEVIATIONS * noise)
    return abs(after - series.centre) / band if band else 0.0


@kernel
def _measure_open_block(
    columns: Structs, series: Structs, open_records: int, sizes: Doubles, afters: Doubles
) -> None:
    for row in range(len(columns)):
        column = columns[row]
        share, usual = column.set / open_records, series[row, SHARE].centre
        variance = max(share * (1 - share), usual * (1 - usual)) / open_records
        if (share - usual) * (share - usual) > 16 * variance:
            least, noise = least_share_shift(usual), math.sqrt(max(variance, 0.0))
            sizes[row, SHARE] = _open_move(series[row, SHARE], share, least, noise)
            afters[row, SHARE] = share
        if column.count >= _LEAST_OPEN_RECORDS and not is_counter(column):
            mean, spread = sample_moments(column)
            # A leap within the block widens it, and must not hide behind that.
            usual_spread = series[row, SPREAD].centre
            if usual_spread:
                spread = min(max(spread, usual_spread), _MOST_WIDENING * usual_spread)
            noise = spread / math.sqrt(column.count)
            sizes[row, MEAN] = _open_move(series[row, MEAN], mean, 1e-14 * abs(mean), noise)
            afters[row, MEAN] = mean


def open_moves(columns: Structs, series: Structs, open_records: int) -> list[Move]:
    """What stands out in the block that is still open: errors can rise before it ends."""
    if open_records < _LEAST_OPEN_RECORDS:
        return []
    sizes, afters = np.zeros(series.shape), np.zeros(series.shape)
    _measure_open_block(columns, series, open_records, sizes, afters)
    found = (sizes > 1).nonzero()
    return list(map(Move, *(column.tolist() for column in (sizes[found], *found, afters[found]))))
