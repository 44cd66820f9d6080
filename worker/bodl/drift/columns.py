"""Keeps a bounded table of features, and gathers their statistics in blocks of records.

A zero, a null and an absent key are all "not set" and cost nothing. Each column has five series:
the share of records that set it and, for a number, the mean, spread and tails of the values set.
"""

import math

import numpy as np

from bodl.drift.series import MEMORY_BLOCKS, follow, new_series, settle
from bodl.drift.tails import TAIL_SAMPLE, close_tail, new_tails, restart_tail
from bodl.native.arrays import Bytes, Int32s, Keys, Struct, Structs, struct_of
from bodl.native.jit import kernel
from bodl.read.batch import is_category

COLUMN = struct_of(
    np.float64,
    "set",  # Records of the open block that set it.
    # The open sample of a number. Its highest and lowest value stay out of the sums.
    "count",
    "highest",
    "lowest",
    "origin",  # Sums are of distances from here, so that a large offset costs no precision.
    "total",
    "squares",
    "previous",
    "changes",  # Values that differ from the one before.
    "start",  # Records seen before the sample.
    "narrow_samples",  # In a row, each far narrower than the series remember.
    # Which way the mean moves from sample to sample: always the same, for a counter or a clock.
    "last_mean",
    "moves",
    "net_moves",
    # Whether record after record has the same value, as in a field that tells the time.
    "seen",  # Records that have set it.
    "switches",  # Those among them that differed from the record before.
    "next_record",  # The one after the last that set it.
)
SHARE, MEAN, SPREAD, LOW_TAIL, HIGH_TAIL = range(5)
MEASURES = ("share", "mean", "spread", "tail", "tail")

BLOCK_RECORDS = 64
MAX_COLUMNS = 2048
TEXT_BYTES = 48  # Kept of a name and of a category: a length, then the text.
ERASED_TEXT = 255  # As a category's length. It gets its text back if it comes again.
LEAST_SHIFT = 0.25  # In standard deviations of a record.
_LEAST_SHARE_SHIFT = 0.03
_LEAST_SAMPLE = 32
_LARGEST_VALUE = 1e100  # Squares of larger ones overflow.
_OUTLIER_DEVIATIONS = 8.0
_MOST_NARROW_SAMPLES = 24
_RARE_SHARE = 0.005
_SHARE_WORTH_RECALLING = 0.1
_MOVES_KEPT = 1.0 - 1.0 / 32.0
_BLANK_COLUMN = np.zeros(1, COLUMN)
_BLANK_SERIES = new_series(1)


def new_columns(capacity: int) -> tuple[Keys, Structs, Structs, Structs, Bytes]:
    """Keys, columns, series, tails and names. Rows that are in use come first."""
    return (
        np.zeros(capacity, np.uint64),
        np.zeros(capacity, COLUMN),
        new_series(capacity, len(MEASURES)),
        new_tails(capacity),
        np.zeros((capacity, 2, TEXT_BYTES), np.uint8),
    )


@kernel
def is_set(value: float) -> bool:
    return 0.0 < abs(value) < _LARGEST_VALUE


@kernel
def place_of(key: np.uint64, index: Int32s, keys: Keys) -> int:
    """Where `index` holds the key's row plus one or, as 0, has space for it."""
    mask = len(index) - 1
    place = int(np.int64(key >> np.uint64(1)) & mask)
    while index[place] and keys[index[place] - 1] != key:
        place = (place + 1) & mask
    return place


@kernel
def fill_index(index: Int32s, keys: Keys, used: int) -> None:
    for place in range(len(index)):
        index[place] = 0
    for row in range(used):
        index[place_of(keys[row], index, keys)] = row + 1


@kernel
def copy_text(target: Bytes, text: Bytes, start: int, end: int) -> None:
    target[0] = min(end - start, TEXT_BYTES)
    for position in range(1, TEXT_BYTES):
        target[position] = text[start + position - 1] if position <= end - start else 0


@kernel
def open_column(
    row: int, columns: Structs, series: Structs, tails: Structs, records: float
) -> None:
    """Begin a column. Until now, its share has been as good as zero."""
    columns[row] = _BLANK_COLUMN[0]
    columns[row].start = records
    for measure in range(len(MEASURES)):
        series[row, measure] = _BLANK_SERIES[0]
    for side in range(2):
        restart_tail(tails[row, side], series[row, LOW_TAIL + side], records)
    series[row, SHARE].age = min(records // BLOCK_RECORDS, MEMORY_BLOCKS)


@kernel
def count_record(column: Struct, differs: bool, record: float) -> None:
    column.set += 1.0
    column.seen += 1.0
    column.switches += differs or column.next_record != record
    column.next_record = record + 1.0


@kernel
def add_number(column: Struct, value: float) -> None:
    column.count += 1.0
    column.changes += value != column.previous
    column.previous = value
    if column.count == 1.0:
        column.highest = column.lowest = value
        return
    column.highest, value = max(column.highest, value), min(column.highest, value)
    column.lowest, value = min(column.lowest, value), max(column.lowest, value)
    if column.count == 2.0:
        return
    if column.count == 3.0:
        column.origin = value
    distance = value - column.origin
    column.total += distance
    column.squares += distance * distance


@kernel
def sample_moments(column: Struct) -> tuple[float, float]:
    """The open sample's mean and standard deviation, without an extreme that lies far out."""
    count, total, squares = column.count - 2.0, column.total, column.squares
    mean = total / count
    reach = _OUTLIER_DEVIATIONS * math.sqrt(max(squares / count - mean * mean, 0.0))
    for extreme in (column.highest - column.origin, column.lowest - column.origin):
        if abs(extreme - mean) <= reach:
            count, total, squares = count + 1.0, total + extreme, squares + extreme * extreme
    mean = total / count
    return column.origin + mean, math.sqrt(max(squares / count - mean * mean, 0.0))


@kernel
def is_counter(column: Struct) -> bool:
    return bool(column.moves >= 6.0 and abs(column.net_moves) >= 0.7 * column.moves)


@kernel
def least_share_shift(share: float) -> float:
    return max(LEAST_SHIFT * math.sqrt(max(share * (1.0 - share), 0.0)), _LEAST_SHARE_SHIFT)


@kernel
def _forget_wild_past(column: Struct, series: Structs, spread: float) -> None:
    """Start again if the band rests on a burst of wild values that has not come back."""
    usual = series[SPREAD]
    remembered = math.sqrt(usual.centre * usual.centre + usual.wander)
    narrow = 0.0 < _OUTLIER_DEVIATIONS * spread < remembered
    column.narrow_samples = column.narrow_samples + 1.0 if narrow else 0.0
    if column.narrow_samples == _MOST_NARROW_SAMPLES:
        series[MEAN] = series[SPREAD] = _BLANK_SERIES[0]


@kernel
def _close_sample(column: Struct, series: Structs, records: float, first_day: bool) -> bool:
    mean, spread = sample_moments(column)
    _forget_wild_past(column, series, spread)
    if mean != column.last_mean:
        column.moves = column.moves * _MOVES_KEPT + 1.0
        column.net_moves = column.net_moves * _MOVES_KEPT + (1 if mean > column.last_mean else -1)
    column.last_mean = mean
    # The second term keeps rounding from passing for a shift in a column that never varies.
    least = LEAST_SHIFT * series[SPREAD].centre + 1e-14 * abs(series[MEAN].centre)
    noise = spread / math.sqrt(column.count)
    shifted = follow(series[MEAN], mean, least, noise, column.start, first_day)
    noise = spread / math.sqrt(max(column.changes, 1.0))
    shifted |= follow(series[SPREAD], spread, 1.5 * least, noise, column.start, first_day)
    column.count = column.total = column.squares = column.changes = 0.0
    column.start = records
    if is_counter(column):
        for measure in range(MEAN, SPREAD + 1):
            if series[measure].run_blocks:
                settle(series[measure])
                series[measure].slack = 0.0
        return False
    return shifted


@kernel
def _close_tails(series: Structs, tails: Structs, records: float) -> bool:
    shifted = False
    for side in range(2):
        tail, shares = tails[side], series[LOW_TAIL + side]
        if series[SPREAD].settling:
            restart_tail(tail, shares, records)
        elif tail.count >= TAIL_SAMPLE:
            shifted |= close_tail(tail, shares, series[SPREAD].centre, records)
    return shifted


@kernel
def close_column(
    key: np.uint64, column: Struct, series: Structs, tails: Structs, records: float, first_day: bool
) -> bool:
    """End a block for one column, and say whether it has shifted."""
    share, usual = column.set / BLOCK_RECORDS, series[SHARE].centre
    noise = math.sqrt(max(share * (1.0 - share), usual * (1.0 - usual), 0.0) / BLOCK_RECORDS)
    least, start = least_share_shift(usual), records - BLOCK_RECORDS
    shifted = follow(series[SHARE], share, least, noise, start, first_day)
    column.set = 0.0
    if not is_category(key) and column.count >= _LEAST_SAMPLE:
        shifted |= _close_sample(column, series, records, first_day)
        shifted |= _close_tails(series, tails, records)
    return shifted


@kernel
def is_too_rare(column: Struct, series: Structs, crowded: bool) -> bool:
    """Whether to drop a column as its block ends, as for the strings that only come once."""
    share = series[SHARE]
    if column.set > 1.0 or share.run_blocks or share.slack:
        return False
    if not crowded and max(share.left_high, share.older_high) >= _SHARE_WORTH_RECALLING:
        return False  # It may be back tomorrow, or next week.
    return bool(share.centre < _RARE_SHARE and share.wander < _RARE_SHARE / 4.0)


@kernel
def settle_columns(series: Structs, used: int, evidence: float) -> None:
    """Take as normal every run with at least this evidence."""
    for row in range(used):
        for measure in range(len(MEASURES)):
            if series[row, measure].evidence >= evidence:
                settle(series[row, measure])
