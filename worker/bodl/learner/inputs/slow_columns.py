"""Keeps a column that only tells the time away from the voters, while labels are late.

A counter, a timestamp or the hour of the day hardly changes from one record to the next. With late
labels, the voters learn at one of its values and predict at another, so whatever they have tied to
it by chance is wrong. Such a slow column is withheld until it has shown that it says something
about the label: something beyond the class that the model chose without it.

The test is a likelihood ratio. For each range of the column's values, a cell counts the labels that
came and those that were expected, and each new label is first scored by the ratio of the two.
"""

import math
from typing import NamedTuple

import numpy as np

from bodl.learner.inputs.scaling import is_usable, scaled
from bodl.learner.inputs.vocabulary import EXTRA_INPUTS, UNKNOWN
from bodl.native.arrays import Doubles, Flags, Floats, Int32s, Struct, Structs, grown
from bodl.native.jit import inlined, kernel
from bodl.native.simd import (
    LANES,
    Vector,
    absolute,
    aligned_zeros,
    lane_numbers,
    load,
    splat,
    store,
    total,
    where_above,
)
from bodl.native.vector_math import log
from bodl.read.batch import is_category

_LAG_HORIZON = 32
_HORIZON = 2000
_LEAST_SEEN = 16
# Mean square steps over the variance. Values that are independent in time have 2. The second bound
# lets a column that is only sometimes slow gather its evidence beforehand.
_SLOW_STEP, _TESTED_STEP = 0.1, 1.0
_RANGES = 6
_CELLS = 509  # Columns share them. That can hide a weak effect, but cannot make one up.
_PRIOR_LABELS = 4.0
_MOST_LABELS = 2.0**16  # Counts are halved here.
_PROOF, _LEAST_EVIDENCE = 8.0, -8.0  # Logs of the likelihood ratio.

PACE = np.dtype(
    [
        ("first_step", np.int64),  # The column's. Another column may take over its index.
        ("last_step", np.int64),
        ("seen", np.int64),
        ("last_value", np.float64),
        ("step_square", np.float32),
        ("square", np.float32),
        ("evidence", np.float64),
    ]
)
SUMMARY = np.dtype(
    [
        ("lag", np.float64),  # Of the latest labels.
        ("watched", np.int64),  # Labels.
        ("withheld", np.int64),  # Columns.
        ("proven", np.int64),  # Slow columns that have been found to tell something.
    ]
)


class SlowColumns(NamedTuple):
    least_lag: int  # Labels are late from this lag on. At 0, nothing is ever withheld.
    summary: Structs  # One struct.
    paces: Structs  # By input index.
    withheld: Flags  # By input index.
    # A lane for each class, modulo 16: the labels after each choice, then for each cell those that
    # came and those that were expected.
    counts: Floats


STORED = ("summary", "paces", "withheld", "counts")


def new_slow_columns(least_lag: int) -> SlowColumns:
    counts = aligned_zeros((LANES + 2 * _CELLS) * LANES if least_lag else 0)
    return SlowColumns(
        least_lag, np.zeros(1, SUMMARY), np.zeros(0, PACE), np.zeros(0, np.bool_), counts
    )


def with_inputs(slow: SlowColumns, input_size: int) -> SlowColumns:
    size = input_size if slow.least_lag else 0
    return slow._replace(paces=grown(slow.paces, size), withheld=grown(slow.withheld, size))


@inlined
def withholds(slow: SlowColumns) -> bool:
    return bool(slow.summary[0]["withheld"] > 0 and slow.summary[0]["lag"] >= slow.least_lag)


@inlined
def shown_inputs(slow: SlowColumns, inputs: Structs, out: Structs) -> int:
    """Copy the inputs that are not withheld, and return their count. `out` may be `inputs`."""
    count = 0
    for entry in range(len(inputs)):
        index = inputs[entry]["index"]
        out[count]["index"], out[count]["value"] = index, inputs[entry]["value"]
        count += 0 if slow.withheld[index] else 1
    return count


@inlined
def shown_values(slow: SlowColumns, indexes: Int32s, values: Doubles, out: Doubles) -> None:
    """Copy a record's values, with null for those that are withheld."""
    for entry in range(len(values)):
        withheld = indexes[entry] != UNKNOWN and slow.withheld[indexes[entry]]
        out[entry] = np.nan if withheld else values[entry]


@inlined
def _relative_step(pace: Struct, column: Struct, value: float, score: float, watched: int) -> float:
    """Take in the column's value in the next record. Where it is absent, its input is 0."""
    category = is_category(column["key"])
    if not pace["seen"]:
        step_square = 0.0
    elif pace["last_step"] < watched - 1 and column["density"] < 1:
        step_square = 2 * score * score
    else:
        step_square = 0.0 if category else (score - scaled(column, pace["last_value"])) ** 2
    pace["seen"] += 1
    pace["last_step"], pace["last_value"] = watched, value
    rate = 1 / min(pace["seen"], _HORIZON)
    pace["step_square"] += rate * (step_square + 1e-20 - pace["step_square"])
    pace["square"] += rate * (score * score + 1e-20 - pace["square"])
    variance = pace["square"] * (1 - pace["seen"] / watched if category else 1.0)
    return float(pace["step_square"] / (variance + 1e-8)) if pace["seen"] >= _LEAST_SEEN else 2.0


@inlined
def _evidence(counts: Floats, cell: int, truth: Vector, usual: Vector) -> float:
    """How much better the cell foretold the label than the usual shares did. Then counts it."""
    at = (LANES + 2 * cell) * LANES
    came, expected = load(counts, at), load(counts, at + LANES)
    ratios = (came + _PRIOR_LABELS) / (expected + _PRIOR_LABELS)
    kept = 0.5 if total(came) > _MOST_LABELS else 1.0
    store(counts, at, kept * came + truth)
    store(counts, at + LANES, kept * expected + usual)
    return float(total(truth * log(ratios / total(usual * ratios))))


@inlined
def _withhold(slow: SlowColumns, index: int, expanded: bool, withheld: bool) -> None:
    if slow.withheld[index] != withheld:
        slow.summary[0]["withheld"] += 1 if withheld else -1
        for each in range(index, index + 1 + expanded * EXTRA_INPUTS):
            slow.withheld[each] = withheld


@kernel
def watch_columns(
    slow: SlowColumns,
    columns: Structs,
    indexes: Int32s,
    values: Doubles,
    label: int,
    choice: int,
    lag: int,
) -> None:
    """Take in a labelled record, and the class that was chosen for it."""
    summary = slow.summary[0]
    summary["lag"] += (lag + 1e-9 - summary["lag"]) / _LAG_HORIZON
    if summary["lag"] < slow.least_lag and not summary["withheld"]:
        return
    summary["watched"] += 1
    truth = where_above(absolute(lane_numbers() - label % LANES), 0.5, splat(0.0), splat(1.0))
    after_choice = load(slow.counts, choice % LANES * LANES)
    usual = (after_choice + 0.02) / total(after_choice + 0.02)
    kept = 0.5 if total(after_choice) > _MOST_LABELS else 1.0
    store(slow.counts, choice % LANES * LANES, kept * after_choice + truth)
    for entry in range(len(values)):
        index, value = int(indexes[entry]), values[entry]
        if index == UNKNOWN or not is_usable(value):
            continue
        column, pace = columns[index], slow.paces[index]
        if pace["first_step"] != column["first_step"]:
            pace["first_step"], pace["seen"], pace["evidence"] = column["first_step"], 0, 0.0
        if pace["evidence"] >= _PROOF:
            continue
        score = 1.0 if is_category(column["key"]) else scaled(column, value)
        step = _relative_step(pace, column, value, score, summary["watched"])
        is_slow = step < _SLOW_STEP
        if step < _TESTED_STEP:
            part = int((0.5 + 0.5 * score / math.sqrt(1 + score * score)) * _RANGES)
            cell = (index * _RANGES + part + 101 * (choice % LANES)) % _CELLS
            gain = _evidence(slow.counts, cell, truth, usual)
            pace["evidence"] = max(pace["evidence"] + gain, _LEAST_EVIDENCE)
            summary["proven"] += is_slow and pace["evidence"] >= _PROOF
        _withhold(slow, index, column["expanded"], is_slow and pace["evidence"] < _PROOF)
