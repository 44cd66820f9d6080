"""The monitor's compiled loop. It runs through a batch until something needs Python."""

import math
from typing import NamedTuple

import numpy as np

from bodl.drift.columns import (
    BLOCK_RECORDS,
    ERASED_TEXT,
    MAX_COLUMNS,
    TEXT_BYTES,
    add_number,
    close_column,
    copy_text,
    count_record,
    fill_index,
    is_set,
    is_too_rare,
    open_column,
    place_of,
    settle_columns,
)
from bodl.drift.cycles import advance, end_epoch
from bodl.drift.errors import alerting_rise
from bodl.drift.rare_values import count_rare
from bodl.drift.series import SHIFT_EVIDENCE
from bodl.drift.tails import add_to_tail
from bodl.drift.triggers import records_since_rise, restart_rise, rise_length
from bodl.native.arrays import (
    Bytes,
    Doubles,
    Flags,
    Floats,
    Int32s,
    Int64s,
    Keys,
    Structs,
    struct_of,
)
from bodl.native.binding import Bound, contents
from bodl.native.jit import kernel
from bodl.read.batch import is_category

COUNTS = struct_of(
    np.float64,
    "records",  # Predicted.
    "labels",  # Scored.
    "learned",  # The model's step at the last label, and at the one before.
    "learned_before",
    "classes",
    "columns",
    "quiet_records",  # The length of the last pause in feature alerts.
    "quiet_until",  # The count of records before which no feature alert may fire.
    "rise_length",  # Of the last error alert.
)

# Why `scan` stopped. The first three may come together, after their step has been taken.
ERROR, FEATURE, CLASS = 1, 2, 4
FULL = 8  # The step has not been taken: give the columns more space and call again.

# A label's outcome is its class times CLASS_UNIT, plus these flags.
WRONG, ADAPTED, CLASS_UNIT = 1, 2, 4
RECENT_OUTCOMES = 4096
RECENT_BLOCKS = 128


class ScanState(NamedTuple):
    """The monitor's arrays, and those of its watched features."""

    counts: Structs
    clock: Structs
    rise: Structs
    bursts: Structs
    outcomes: Int32s
    block_ends: Int64s
    rare_values: Keys
    places: Int32s  # The index of the keys.
    keys: Keys
    columns: Structs
    series: Structs
    tails: Structs
    names: Bytes


@kernel
def _is_wrong(probabilities: Floats, known_classes: int, label: int) -> bool:
    best = 0
    for other in range(1, known_classes):
        if probabilities[other] > probabilities[best]:
            best = other
    return known_classes == 0 or best != label


@kernel
def _hash_fraction(key: np.uint64) -> float:
    return float(key >> np.uint64(40)) / 2.0**24


@kernel
def _admit_below(
    entries: Keys, values: Doubles, index: Int32s, keys: Keys, space: int
) -> tuple[float, int]:
    """Which of a record's new features get a column: a bound on their draw, and their number.

    If not all fit, chance decides, and not their order in the record.
    """
    bound = 1.0
    while True:
        count = 0
        for entry in range(len(entries)):
            key = entries[entry]
            if is_set(values[entry]) and _hash_fraction(key) < bound:
                count += index[place_of(key, index, keys)] == 0
        if count <= space:
            return bound, count
        if space == 0 or bound < 1e-6:
            return 0.0, 0
        bound *= 0.9 * space / count


@kernel
def _close_block(state: ScanState, time_ms: float) -> bool:
    """Drop the rare columns, move the others on, and say whether a feature alert is due."""
    counts, clock, index, keys = state.counts[0], state.clock[0], state.places, state.keys
    columns, series, tails, names = state.columns, state.series, state.tails, state.names
    used, kept, shifted = int(counts.columns), 0, False
    records = counts.records
    epoch_ends, first_day = advance(clock, time_ms, records)
    for row in range(used):
        if is_too_rare(columns[row], series[row], used > MAX_COLUMNS // 2):
            count_rare(state.rare_values, keys[row], names[row, 0])
            continue
        for measure in range(series.shape[1] if epoch_ends else 0):
            end_epoch(series[row, measure])
        column = columns[row]
        shifted |= close_column(keys[row], column, series[row], tails[row], records, first_day)
        if kept < row:
            keys[kept], columns[kept] = keys[row], columns[row]
            for measure in range(series.shape[1]):
                series[kept, measure] = series[row, measure]
            for part in range(2):
                tails[kept, part] = tails[row, part]
                for position in range(TEXT_BYTES):
                    names[kept, part, position] = names[row, part, position]
        kept += 1
    if kept < used:
        counts.columns = kept
        fill_index(index, keys, kept)
    if shifted and counts.records < counts.quiet_until:
        settle_columns(series, kept, SHIFT_EVIDENCE)
        return False
    return shifted


@kernel
def scan(
    first_step: int,
    ddm: bool,
    # The batch. Plain arrays, since Numba takes microseconds to unpack each named tuple.
    rows: Int64s,
    starts: Int64s,
    entries: Keys,
    values: Doubles,
    spans: Int32s,
    text: Bytes,
    times_ms: Int64s,
    labels: Int32s,
    known_classes: Int32s,
    probabilities: Floats,
    model_steps: Int64s,
    adapted: Flags,
    drifted: Flags,
    bound_state: Bound[ScanState],
) -> tuple[int, int]:
    """Take steps until one needs an alert. Returns that step and the reasons, or the end and 0."""
    state = contents(bound_state)
    counts, rise, bursts = state.counts[0], state.rise, state.bursts
    outcomes, block_ends, index, keys = state.outcomes, state.block_ends, state.places, state.keys
    columns, series, tails, names = state.columns, state.series, state.tails, state.names
    for step in range(first_step, len(rows)):
        reasons = 0
        if rows[step] >= 0:
            begin, end = starts[rows[step]], starts[rows[step] + 1]
            used, bound = int(counts.columns), 1.0
            if used + end - begin > len(keys):
                bound, new = _admit_below(
                    entries[begin:end], values[begin:end], index, keys, MAX_COLUMNS - used
                )
                if used + new > len(keys):
                    return step, FULL
            for entry in range(begin, end):
                if not is_set(values[entry]):
                    continue
                key = entries[entry]
                place = place_of(key, index, keys)
                if index[place] == 0:
                    if _hash_fraction(key) >= bound:
                        continue
                    keys[used] = key
                    open_column(used, columns, series, tails, counts.records)
                    copy_text(names[used, 0], text, spans[entry, 0], spans[entry, 1])
                    copy_text(names[used, 1], text, spans[entry, 2], spans[entry, 3])
                    used += 1
                    index[place] = used
                row, value, is_number = index[place] - 1, values[entry], not is_category(key)
                column = columns[row]
                if not is_number and names[row, 1, 0] == ERASED_TEXT:
                    copy_text(names[row, 1], text, spans[entry, 2], spans[entry, 3])
                count_record(column, is_number and value != column.previous, counts.records)
                if is_number:
                    add_number(column, value)
                    add_to_tail(tails[row, 0], -value)
                    add_to_tail(tails[row, 1], value)
            counts.columns = used
            counts.records += 1.0
            if int(counts.records) % BLOCK_RECORDS == 0:
                block = int(counts.records) // BLOCK_RECORDS % RECENT_BLOCKS
                block_ends[block, 0] = counts.labels
                block_ends[block, 1] = model_steps[step] + (labels[step] >= 0)
                now = float(times_ms[rows[step]]) if len(times_ms) else 0.0
                if _close_block(state, now):
                    reasons |= FEATURE

        label = labels[step]
        if label >= 0:
            wrong = _is_wrong(probabilities[step], known_classes[step], label)
            outcome = label * CLASS_UNIT + wrong * WRONG + adapted[step] * ADAPTED
            outcomes[int(counts.labels) % RECENT_OUTCOMES] = outcome
            counts.labels += 1.0
            counts.learned_before, counts.learned = counts.learned, model_steps[step]
            if not ddm:
                length = alerting_rise(rise, bursts[0], wrong, drifted[step])
            else:  # DDM has no notion of an onset, so the default statistic supplies one.
                length = rise_length(rise, wrong, math.inf)
                length = max(length, records_since_rise(rise)) if drifted[step] else 0
                if length:
                    restart_rise(rise)
            if length:
                counts.rise_length = length
                reasons |= ERROR
            counts.classes = max(counts.classes, known_classes[step])
            if label >= counts.classes:
                reasons |= CLASS
        if reasons:
            return step, reasons
    return len(rows), 0
