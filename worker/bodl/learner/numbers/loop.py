"""The steps that the networks have just taken, again: for the trees and the blend."""

from typing import NamedTuple

import numpy as np

from bodl.learner.numbers.bins import Bins, read_bins
from bodl.learner.numbers.blend import NumberBlend, emit, judge
from bodl.learner.numbers.estimates import COLUMNS, FIELDS, LOWER, UPPER, VALUE
from bodl.learner.numbers.forest import NumberForest, read_forest
from bodl.learner.numbers.sample import CONTEXT, NumberSample, context_key, offer
from bodl.learner.steps import NONE, Results
from bodl.learner.trees.tags import WIDEST
from bodl.native.arrays import Doubles, Int64s, Keys, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel
from bodl.native.ragged import RaggedRows, row_items
from bodl.native.signatures import copy_signature

_FIELDS, _COLUMNS = len(FIELDS), len(COLUMNS)


class Parts(NamedTuple):
    interval: float
    fit: int  # Which the forest is from.
    events: Int64s  # One number: those that have waited or been learned at once.
    bins: Bins
    forest: NumberForest
    sample: NumberSample
    blend: NumberBlend
    notes: Structs  # By slot. The last serves events with none.
    # Not state: a record with its context, and an estimate.
    keys: Keys
    values: Doubles
    estimate: Doubles


class NumberSteps(NamedTuple):
    starts: Int64s
    keys: Keys
    values: Doubles
    pending_keys: RaggedRows
    pending_values: RaggedRows
    rows: Int64s
    slots: Int64s
    numbers: Doubles
    owners: Keys
    frozen: bool


def new_scratch() -> tuple[Keys, Doubles, Doubles]:
    return np.zeros(WIDEST + CONTEXT, np.uint64), np.zeros(WIDEST + CONTEXT), np.zeros(_FIELDS)


@inlined
def _ask_trees(parts: Parts, keys: Keys, values: Doubles, note: Struct, out: Doubles) -> None:
    for place in range(CONTEXT):
        parts.keys[place], parts.values[place] = context_key(place), note["context"][place]
    for entry in range(len(keys)):
        parts.keys[CONTEXT + entry], parts.values[CONTEXT + entry] = keys[entry], values[entry]
    width = CONTEXT + len(keys)
    read_forest(parts.forest, parts.keys[:width], parts.values[:width], out)


@inlined
def _begin(parts: Parts, note: Struct, counts: bool) -> None:
    parts.events[0] += counts
    note["event"], note["judged"], note["step"], note["fit"] = parts.events[0], 0, 0, parts.fit
    for place in range(CONTEXT):
        note["context"][place] = parts.blend.tuning[0]["context"][place]
    for field in range(_FIELDS):
        note["networks"][field] = note["trees"][field] = note["emitted"][field] = 0.0
    for at in range(len(note["drifts"])):
        note["drifts"][at] = 0.0


@inlined
def _report(note: Struct, out: Results, step: int) -> None:
    is_made = note["step"] > 0
    out.predicted[step], out.known_classes[step] = 0 if is_made else NONE, _COLUMNS * is_made
    for field in range(_FIELDS):
        number = note["emitted"][field]
        out.probabilities[step, field] = number
        out.probabilities[step, _FIELDS + field] = number - out.probabilities[step, field]


@kernel
def take_run(bound: Bound[Parts], run: NumberSteps, by_bin: Results, out: Results) -> None:
    """`by_bin` are the networks' results. The caller has made room in the sample."""
    parts = contents(bound)
    blend, tuning = parts.blend, parts.blend.tuning[0]
    for step in range(len(run.rows)):
        row, slot = run.rows[step], run.slots[step]
        learns = by_bin.labels[step] != NONE and not run.frozen
        place = slot if slot != NONE else len(parts.notes) - 1
        note = parts.notes[place]
        if row == NONE:
            keys, values = row_items(run.pending_keys, slot), row_items(run.pending_values, slot)
        else:
            start, end = run.starts[row], run.starts[row + 1]
            keys, values = run.keys[start:end], run.values[start:end]
        has_trees = len(parts.forest.starts) > 0 and len(keys) <= WIDEST
        if row != NONE or not note["event"]:
            _begin(parts, note, slot != NONE or learns)
        if row != NONE and by_bin.model_steps[step]:
            note["step"], known = by_bin.model_steps[step], by_bin.known_classes[step]
            read_bins(
                parts.bins, by_bin.probabilities[step], known, parts.interval, note["networks"]
            )
            for field in range(_FIELDS):
                note["trees"][field] = note["networks"][field]
            if has_trees:
                _ask_trees(parts, keys, values, note, note["trees"])
            emit(tuning, note, has_trees)
        _report(note, out, step)
        if not learns:
            continue

        number, weight = run.numbers[step], float(by_bin.weights[step])
        tuning["least_label"] = min(tuning["least_label"], number)
        tuning["most_label"] = max(tuning["most_label"], number)
        if len(keys) <= WIDEST:
            at = offer(parts.sample, keys, values, note["context"], note["event"])
            if at >= 0:
                parts.sample.rows[at]["number"], parts.sample.rows[at]["weight"] = number, weight
                copy_signature(run.owners, step, parts.sample.rows[at]["owners"])
        if note["step"]:
            at = judge(blend, note, number, by_bin.model_steps[step], parts.interval)
            blend.notes[at], outcome, trees = parts.notes[place], blend.outcomes[at], parts.estimate
            for field in range(_FIELDS):
                trees[field] = note["trees"][field]
            if has_trees and note["fit"] != parts.fit:
                _ask_trees(parts, keys, values, note, trees)
            outcome["number"], outcome["weight"] = number, weight
            outcome["error"], outcome["width"] = number - trees[VALUE], trees[UPPER] - trees[LOWER]
            outcome["fit"] = parts.fit * has_trees
