"""One step of the learner, from raw features to trained voters. Both engines run this code."""

import math
from typing import NamedTuple

import numpy as np

from bodl.drift.triggers import ddm_fires, rise_length
from bodl.learner.easy_labels import labels_stood_for
from bodl.learner.inputs.encoding import (
    encode,
    find_changes,
    learn_correlations,
    learn_scales,
    look_up,
    with_changes,
)
from bodl.learner.inputs.scaling import is_usable
from bodl.learner.inputs.slow_columns import (
    shown_inputs,
    shown_values,
    watch_columns,
    withholds,
)
from bodl.learner.inputs.vocabulary import EXTRA_INPUTS, UNKNOWN, admit, input_size_needed
from bodl.learner.memory.fair_replay import gains_of, replay_fairly
from bodl.learner.memory.raw_episodes import is_full, keep_raw
from bodl.learner.memory.rehearsal import REHEARSAL_INTERVAL, rehearse
from bodl.learner.memory.replay import (
    NO_ROW,
    Memory,
    fetch_ahead,
    read_inputs,
    recent_share,
    remember,
    row_to_replay,
)
from bodl.learner.network.engine import Engine
from bodl.learner.network.networks import (
    average,
    follow_count,
    network_vote,
    recall_inputs,
    replay,
    start_inputs,
    train_network,
)
from bodl.learner.pending import UNPREDICTED, add_pending, can_add, free_slot, read_votes
from bodl.learner.state import ModelState
from bodl.learner.steps import NONE, Results
from bodl.learner.trees.blend import MIXED, TREES, emit_blend, train_blend
from bodl.learner.trees.forest import forest_vote
from bodl.learner.trees.offers import offer_learned, offer_open
from bodl.learner.trees.sample import can_offer
from bodl.learner.trees.state import is_due
from bodl.learner.trees.tags import WIDEST, width_of
from bodl.learner.voters.ensemble import any_is_full, update_all, vote_all
from bodl.learner.voters.mixer import mix, train_mixer
from bodl.learner.voters.runs import count_label, follow_runs, label_worth
from bodl.learner.voters.voter import Example
from bodl.learner.weighting import relative_weight
from bodl.native.arrays import Doubles, Floats, Int64s, Keys, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel
from bodl.native.ragged import has_space, row_items
from bodl.native.signatures import WORDS, copy_signature
from bodl.native.simd import LANES
from bodl.read.batch import is_token

# Why `take_steps` stopped.
DONE, FULL, SAMPLE_FULL, PAUSED, REFIT_DUE, DRIFTED, SURELY_DRIFTED = range(7)
HEARD = np.dtype([*((name, np.int64) for name in ("before", "slot", "label")), ("weight", float)])
_RANDOM_START_STEPS = 32  # Later inputs start at zero, and so disturb nothing that was learned.


class StepArrays(NamedTuple):
    """`Steps` as a kernel takes them. `Results.labels` holds the labels."""

    starts: Int64s
    keys: Keys
    values: Doubles
    rows: Int64s
    slots: Int64s
    weights: Floats  # NaN where none is given.
    frozen: bool = False
    keeps_slots: bool = False
    # By class, the probability at which to stop before learning an event.
    pause_at: Floats = np.zeros(0, np.float32)
    last_paused: int = NONE
    # `OpenWindows`, and how many of their labels have been taken.
    timeout_class: int = NONE
    heard: Structs = np.zeros(0, HEARD)
    heard_taken: Int64s = np.zeros(1, np.int64)
    # The signatures of each step's entities, and of each heard label's. Empty if there are none.
    owners: Keys = np.zeros((0, WORDS), np.uint64)
    heard_owners: Keys = np.zeros((0, WORDS), np.uint64)


@inlined
def _most_probable(emitted: Floats, classes: int) -> int:
    best = 0
    for label in range(1, classes):
        if emitted[label * LANES] > emitted[best * LANES]:
            best = label
    return best


@inlined
def _predict(engine: Engine | None, model: ModelState, example: Example) -> None:
    """Fill the scratch votes and prediction."""
    recipe, votes, prediction = model.recipe, model.scratch.votes, model.scratch.prediction[0]
    inputs, classes, networks = example.inputs, example.classes, model.networks
    prediction["step"], prediction["classes"] = example.step, classes
    prediction["choice"], prediction["is_blended"] = NONE, False
    if classes == 0:
        return
    if example.step == 0:  # Only the trees have learned anything, from open windows.
        for at in range(classes * LANES):
            votes[at] = 1 / classes
        prediction["choice"] = 0
        return
    vote_all(model.voters, example, votes)
    network_vote(engine, networks.lead_average, inputs, classes, votes[1:])
    network_vote(engine, networks.steady_average, inputs, classes, votes[3:])
    # Those that train go last, so that their weights are still in the cache when they do.
    network_vote(engine, networks.steady, inputs, classes, votes[2:])
    network_vote(engine, networks.lead, inputs, classes, votes)
    if recipe.mixed:
        mix(model.mixer, votes, classes)
    emitted = votes[model.mixer.votes :]
    for label in range(classes):
        emitted[label * LANES] = model.mixer.shares[label] if recipe.mixed else votes[label * LANES]
    prediction["choice"] = _most_probable(emitted, classes)


@inlined
def _blend_with_trees(model: ModelState, keys: Keys, values: Doubles) -> None:
    trees, prediction = model.trees, model.scratch.prediction[0]
    emitted, classes = model.scratch.votes[model.mixer.votes :], int(prediction["classes"])
    forest_vote(trees.forest, keys, values, classes, emitted[TREES:])
    emit_blend(trees.blend, emitted, classes, prediction["step"])
    prediction["choice"], prediction["is_blended"] = _most_probable(emitted, classes), True


@inlined
def _teach_trees(
    model: ModelState, keys: Keys, values: Doubles, width: int, label: int, weight: float
) -> int:
    """Returns the class that the mixer chose. The other parts learn as if there were no trees."""
    trees, prediction, step = model.trees, model.scratch.prediction[0], model.counters[0]["step"]
    schedule, event = trees.schedule[0], prediction["event"]
    if not 0 <= event < schedule["events"]:  # Another model or an older release predicted it.
        event = 0
    if prediction["is_open"]:
        schedule["closed_events"] = max(schedule["closed_events"], event + 1)
    if width <= WIDEST:
        offer_learned(trees, keys, values, event, label, float(prediction["weight"]))
    if not prediction["is_blended"]:
        return int(prediction["choice"])
    emitted, classes = model.scratch.votes[model.mixer.votes :], int(prediction["classes"])
    if prediction["step"] >= max(trees.blend.weight[0]["young_steps"], schedule["fair_step"]):
        train_blend(trees.blend, emitted, classes, label, step - prediction["step"], weight)
    return _most_probable(emitted[MIXED:], classes)


@inlined
def _hear_open_windows(model: ModelState, steps: StepArrays, index: int) -> tuple[int, int]:
    """Offer the trees the labels that precede this step. Says why it stopped, and the width."""
    taken, pending, trees = steps.heard_taken, model.pending, model.trees
    while taken[0] < len(steps.heard) and steps.heard[taken[0]]["before"] <= index:
        heard = steps.heard[taken[0]]
        prediction = pending.predictions[heard["slot"]]
        keys, values = (
            row_items(pending.keys, heard["slot"]),
            row_items(pending.values, heard["slot"]),
        )
        if not can_offer(trees.sample, width_of(keys, values)):
            return SAMPLE_FULL, width_of(keys, values)
        copy_signature(steps.heard_owners, taken[0], trees.offered[0]["owners"])
        taken[0] += 1
        weight = float(prediction["weight"]) if math.isnan(heard["weight"]) else heard["weight"]
        if prediction["is_open"] and prediction["classes"] != UNPREDICTED and weight > 0:
            event, silent = prediction["event"], steps.timeout_class
            offer_open(trees, keys, values, event, heard["label"], weight, silent)
            if is_due(trees):
                return REFIT_DUE, 0
    return DONE, 0


@inlined
def _keep_pending(
    model: ModelState, slot: int, keys: Keys, values: Doubles, inputs: Structs
) -> None:
    scratch, count = model.scratch, 0
    if model.recipe.changes_as_predicted:
        count = find_changes(model.vocabulary, inputs, scratch.changes)
    model.pending.predictions[slot] = scratch.prediction[0]
    changes, lanes = scratch.changes[:count], model.mixer.votes + 1
    if scratch.prediction[0]["is_blended"]:
        lanes += TREES
    add_pending(model.pending, slot, keys, values, changes, scratch.votes, lanes)


@inlined
def _restore_votes(model: ModelState, slot: int) -> None:
    """A voter that the model has gained since the prediction votes evenly."""
    pending, votes, last = model.pending, model.scratch.votes, model.mixer.votes
    classes = pending.predictions[slot]["classes"]
    lanes = pending.votes.lengths[slot] // max(classes, 1)
    read_votes(pending, slot, votes, lanes)
    blended = TREES if pending.predictions[slot]["is_blended"] else 0
    own = lanes - 1 - blended
    for label in range(classes if own < last else 0):
        for lane in range(blended, -1, -1):
            votes[label * LANES + last + lane] = votes[label * LANES + own + lane]
        for lane in range(own, last):
            votes[label * LANES + lane] = 1 / classes


@inlined
def _restore_changes(model: ModelState, slot: int, count: int) -> int:
    """Give the scratch inputs the changes that a pending record was predicted with."""
    scratch, prediction = model.scratch, model.pending.predictions[slot]
    if prediction["step"] == model.counters[0]["step"] or prediction["classes"] < 0:
        return count  # Nothing has moved since, or the prediction was not this model's.
    changes = scratch.changes[: read_inputs(model.pending.changes, slot, scratch.changes)]
    for entry in range(count):
        scratch.encoded[entry] = scratch.inputs[entry]
    return with_changes(model.vocabulary, scratch.encoded[:count], changes, scratch.inputs)


@inlined
def _remember(model: ModelState, keys: Keys, values: Doubles, inputs: Structs, label: int) -> int:
    """With the withheld columns too, which may yet prove useful. Gives its episodic row."""
    memory, counters = model.memory, model.counters[0]
    classes, weight = max(counters["classes"], label + 1), model.scratch.prediction[0]["weight"]
    row = remember(memory, inputs, label, weight, classes, counters["step"], model.generator)
    if model.recipe.rehearsal and row != NO_ROW:
        keep_raw(model.raw_episodes, row - memory.ring, keys, values)
    return row


@inlined
def _sign_remembered(memory: Memory, step: int, row: int, owners: Keys, index: int) -> None:
    copy_signature(owners, index, memory.kept[step % memory.ring]["owners"])
    if row != NO_ROW:
        copy_signature(owners, index, memory.kept[row]["owners"])


@inlined
def _teach_mixer(model: ModelState, example: Example, label: int, was_pending: bool) -> None:
    mixer, runs, prediction = model.mixer, model.runs[0], model.scratch.prediction[0]
    classes, lag = prediction["classes"], model.counters[0]["lag"]
    worth = min(label_worth(runs, lag), model.trees.blend.weight[0]["most_worth"])
    if label < classes and prediction["step"] >= model.trees.schedule[0]["fair_step"]:
        if was_pending:
            mix(mixer, model.scratch.votes, classes)
        train_mixer(mixer, label, classes, lag, example.weight * worth)
    last_share = recent_share(model.memory, max(runs["last_label"], 0), example.step)
    count_label(runs, label, prediction["step"], last_share)
    follow_runs(runs, mixer, model.runs_pull, lag)


@inlined
def _learn_label(
    engine: Engine | None, model: ModelState, example: Example, label: int, was_pending: bool
) -> None:
    recipe, counters, prediction = model.recipe, model.counters[0], model.scratch.prediction[0]
    inputs, classes, step, weight = example.inputs, example.classes, example.step, example.weight
    memory, generator = model.memory, model.generator
    lead, steady = model.networks.lead, model.networks.steady
    input_size = model.vocabulary.sizes[0]["inputs"]
    just_predicted = not was_pending and label < counters["classes"]
    counters["classes"], counters["lag"] = classes, step - prediction["step"]
    if recipe.mixed:
        _teach_mixer(model, example, label, was_pending)
    labels = 0 if model.trees.schedule[0]["fair_step"] else labels_stood_for(model, label)
    # Each row to replay is drawn one training ahead, as it has long since left the cache.
    replays, row = recipe.replays if recipe.steady.depth and labels else 0, NO_ROW
    if replays:
        row = fetch_ahead(memory, row_to_replay(memory, classes, step, recipe, generator))
    if labels:
        for_all = weight * labels
        train_network(engine, lead, counters, input_size, inputs, label, for_all, just_predicted)
        train_network(engine, steady, counters, input_size, inputs, label, for_all, just_predicted)
    for left in range(replays - 1, -1, -1):
        replayed = memory.replayed[: recall_inputs(memory, model.slow_columns, row)]
        kept = memory.kept[row]
        if left:
            row = fetch_ahead(memory, row_to_replay(memory, classes, step, recipe, generator))
        replay(engine, steady, counters, input_size, replayed, kept, True)
    if recipe.count_biases:
        follow_count(model.networks, memory.classes[label], label, weight)
    update_all(model.voters, example, label)


@inlined
def _is_input(key: np.uint64, value: float) -> bool:
    return is_usable(value) and not is_token(key, value)


@inlined
def _learn_features(model: ModelState, keys: Keys, values: Doubles, unknown: int) -> None:
    vocabulary, indexes, networks = model.vocabulary, model.scratch.indexes, model.networks
    step, lag, sparse = (
        model.counters[0]["step"],
        model.counters[0]["lag"],
        model.recipe.sparse_zeros,
    )
    learn_scales(vocabulary, indexes, values, step, lag, sparse)
    if model.recipe.gains.residual:
        learn_correlations(vocabulary, step)
    if not unknown:
        return
    width = 0
    for entry in range(len(keys)):
        width += _is_input(keys[entry], values[entry])
    bound = math.sqrt((2 if model.recipe.lead.residual else 6) / max(width, 1))
    bound *= step < _RANDOM_START_STEPS
    for entry in range(len(keys)):
        if indexes[entry] != UNKNOWN or not _is_input(keys[entry], values[entry]):
            continue
        index = indexes[entry] = admit(vocabulary, keys[entry], width, step)
        if index != UNKNOWN:
            count = 1 + vocabulary.columns[index]["expanded"] * EXTRA_INPUTS
            start_inputs(networks.lead, index, count, bound, model.generator)
            start_inputs(networks.steady, index, count, bound, model.generator)
            start_inputs(networks.lead_average, index, count, 0.0, model.generator)
            start_inputs(networks.steady_average, index, count, 0.0, model.generator)
            learn_scales(vocabulary, indexes[entry:], values[entry : entry + 1], step, lag, sparse)


@inlined
def _drift(model: ModelState, wrong: bool) -> tuple[int, int]:
    """How sure the triggers are, and 0 or how many of the latest records have drifted."""
    recipe, counters = model.recipe, model.counters[0]
    if recipe.ddm:
        return DRIFTED, recipe.recent_records if ddm_fires(model.ddm, wrong) else 0
    suspected = rise_length(model.trigger, wrong, recipe.trigger_threshold)
    sure = rise_length(model.sure_trigger, wrong, recipe.sure_threshold)
    if sure and counters["step"] > counters["due_step"]:
        # A sharp change is seen within a few records: too few to tell it from a burst of one class.
        counters["onset_step"] = counters["step"] - sure
        counters["due_step"] = counters["step"] + recipe.confirmation_records
    if counters["step"] == counters["due_step"]:
        return SURELY_DRIFTED, int(counters["step"] - counters["onset_step"])
    return DRIFTED, suspected


@inlined
def _report(results: Results, index: int, prediction: Struct, emitted: Floats, step: int) -> None:
    results.predicted[index], results.model_steps[index] = prediction["choice"], step
    results.known_classes[index], results.weights[index] = (
        prediction["classes"],
        prediction["weight"],
    )
    for label in range(prediction["classes"]):
        results.probabilities[index, label] = emitted[label * LANES]


@kernel
def take_steps(
    engine: Engine | None,
    bound_model: Bound[ModelState],
    bound_steps: Bound[StepArrays],
    bound_results: Bound[Results],
    first: int,
    is_predicted: bool,
) -> tuple[int, int, int, int]:
    """Take steps from `first` on, until done or paused, or something is to be done in Python.

    `is_predicted` says that the model's last step only predicted the same record as step `first`.
    Returns the next step and the reason for stopping, then the record's features and how many of
    them are new (full), its width (sample full), or the number of drifted records.
    """
    model, steps, results = contents(bound_model), contents(bound_steps), contents(bound_results)
    recipe, counters, pending = model.recipe, model.counters[0], model.pending
    vocabulary, scratch, lanes = model.vocabulary, model.scratch, model.mixer.votes + 1
    slow, prediction = model.slow_columns, scratch.prediction[0]
    for index in range(first, len(steps.rows) + 1):
        reason, width = _hear_open_windows(model, steps, index)
        if reason != DONE or index == len(steps.rows):
            return index, reason, width, 0
        row, slot, label = steps.rows[index], steps.slots[index], int(results.labels[index])
        was_pending, learns = row == NONE, label != NONE and not steps.frozen
        if was_pending:
            keys, values = row_items(pending.keys, slot), row_items(pending.values, slot)
        else:
            start, end = steps.starts[row], steps.starts[row + 1]
            keys, values = steps.keys[start:end], steps.values[start:end]
        if len(keys) > len(scratch.indexes):
            return index, FULL, len(keys), 0
        unknown = look_up(vocabulary, keys, scratch.indexes)
        count = encode(vocabulary, scratch.indexes, values, gains_of(model), scratch.inputs)
        step = counters["step"]
        if was_pending and recipe.changes_as_predicted:
            count = _restore_changes(model, slot, count)
        waits = slot != NONE and not was_pending
        opens = waits and steps.timeout_class != NONE
        width = width_of(keys, values) if recipe.refitted_trees else WIDEST + 1
        if (learns or opens) and not can_offer(model.trees.sample, width):
            return index, SAMPLE_FULL, width, 0
        if (waits and not can_add(pending, len(keys), counters["classes"] * (lanes + TREES))) or (
            learns
            and (
                input_size_needed(vocabulary, unknown) > len(vocabulary.columns)
                or not has_space(model.memory.inputs, 2 * count)
                or is_full(model.raw_episodes)
                or any_is_full(model.voters)
            )
        ):
            return index, FULL, len(keys), unknown

        inputs = scratch.inputs[:count]
        visible, shown = values, inputs
        if withholds(slow):
            shown = scratch.shown_inputs[: shown_inputs(slow, inputs, scratch.shown_inputs)]
            visible = scratch.shown_values[: len(values)]
            shown_values(slow, scratch.indexes, values, visible)
        if was_pending:
            scratch.prediction[0] = pending.predictions[slot]
            _restore_votes(model, slot)
            if not steps.keeps_slots:
                free_slot(pending, slot)
        else:
            prediction["weight"] = 1.0
        has_votes = prediction["classes"] != UNPREDICTED if was_pending else is_predicted
        is_predicted = False
        if not has_votes:
            prediction["event"], prediction["is_open"] = NONE, False
            classes = counters["classes"]
            example = Example(keys, visible, shown, vocabulary.columns, classes, step, 1.0)
            _predict(engine, model, example)
            if len(model.trees.forest.classes) and width <= WIDEST:
                _blend_with_trees(model, keys, values)
        if not math.isnan(steps.weights[index]):
            prediction["weight"] = steps.weights[index]
        if prediction["weight"] == 0:
            results.labels[index], learns = NONE, False
        _report(results, index, prediction, scratch.votes[lanes - 1 :], step)
        if not was_pending and index > steps.last_paused:
            for class_index in range(len(steps.pause_at)):
                if results.probabilities[index, class_index] >= steps.pause_at[class_index]:
                    return index, PAUSED, 0, 0
        if recipe.refitted_trees and (waits or (learns and not was_pending)):
            prediction["event"] = model.trees.schedule[0]["events"]
            model.trees.schedule[0]["events"] += 1
        copy_signature(steps.owners, index, model.trees.offered[0]["owners"])
        opens = opens and width <= WIDEST
        if opens:
            prediction["is_open"] = True
        if waits:
            _keep_pending(model, slot, keys, values, inputs)
        if opens and prediction["weight"] > 0:
            event, silent = prediction["event"], steps.timeout_class
            offer_open(
                model.trees, keys, values, event, silent, float(prediction["weight"]), silent
            )
            if is_due(model.trees):
                return index + 1, REFIT_DUE, 0, 0
        if learns:
            classes = max(counters["classes"], label + 1)
            weight = relative_weight(counters, prediction["weight"])
            example = Example(keys, visible, shown, vocabulary.columns, classes, step, weight)
            choice = int(prediction["choice"])
            if recipe.refitted_trees:
                choice = _teach_trees(model, keys, values, width, label, weight)
            episode = _remember(model, keys, values, inputs, label)
            _sign_remembered(model.memory, step, episode, steps.owners, index)
            _learn_label(engine, model, example, label, was_pending)
            _learn_features(model, keys, values, unknown)
            if slow.least_lag:
                lag = counters["lag"]
                watch_columns(slow, vocabulary.columns, scratch.indexes, values, label, choice, lag)
            if model.trees.schedule[0]["fair_step"]:
                replay_fairly(engine, model)
            elif recipe.rare_replay and recipe.rehearsal and step % REHEARSAL_INTERVAL == 0:
                rehearse(engine, model)
            counters["step"] += 1
            if recipe.average_span:
                age = counters["step"] - model.memory.counters[0]["concept_step"]
                input_size = vocabulary.sizes[0]["inputs"]
                span = recipe.average_span + recipe.average_lag_share * counters["lag"]
                average(model.networks, counters, input_size, age, span)
            reason, drifted = _drift(model, choice != label)
            if drifted:
                return index + 1, reason, drifted, 0
            if recipe.refitted_trees and is_due(model.trees):
                return index + 1, REFIT_DUE, 0, 0
    return len(steps.rows), DONE, 0, 0
