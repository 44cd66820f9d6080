"""Kernels allocate nothing. They stop when an array is full, and it grows here."""

import numpy as np

from bodl.learner.inputs.slow_columns import with_inputs
from bodl.learner.inputs.vocabulary import input_size_needed, with_capacity
from bodl.learner.memory.raw_episodes import with_space_for_one
from bodl.learner.network.networks import Networks
from bodl.learner.network.weights import INPUT, resized
from bodl.learner.pending import with_slots, with_space_for
from bodl.learner.state import ModelState, new_scratch
from bodl.learner.trees.blend import TREES
from bodl.learner.trees.sample import with_room_for
from bodl.learner.voters.ensemble import replaced
from bodl.learner.voters.mixer import with_classes
from bodl.native.arrays import Int64s, grown
from bodl.native.ragged import with_space


def _ample(needed: int, capacity: int) -> int:
    return capacity if needed <= capacity else max(needed, capacity * 5 // 4)


def reshaped(model: ModelState, classes: int, input_size: int) -> ModelState:
    """The same state with capacity for so many classes and inputs. No result depends on it."""
    return model._replace(
        vocabulary=with_capacity(model.vocabulary, input_size),
        slow_columns=with_inputs(model.slow_columns, input_size),
        networks=Networks(*(resized(network, classes, input_size) for network in model.networks)),
        voters=replaced(model.voters, lambda voter, it: voter.resized(it, classes, input_size)),
        mixer=with_classes(model.mixer.state, classes),
        memory=model.memory._replace(
            classes=grown(model.memory.classes, classes), replayed=np.zeros(input_size + 1, INPUT)
        ),
        scratch=new_scratch(classes, input_size, len(model.scratch.indexes)),
    )


def trimmed(model: ModelState) -> ModelState:
    classes, input_size = model.counters[0]["classes"], model.vocabulary.sizes[0]["inputs"]
    return reshaped(model, int(classes), int(input_size))


def grown_for_batch(model: ModelState, classes: int, slots: Int64s) -> ModelState:
    if classes > (capacity := len(model.memory.classes)):
        model = reshaped(model, _ample(classes, capacity), len(model.vocabulary.columns))
    count, capacity = (
        int(slots[slots.argmax()]) + 1 if len(slots) else 0,
        len(model.pending.predictions),
    )
    if count > capacity:
        model = model._replace(pending=with_slots(model.pending, _ample(count, capacity)))
    return model


def grown_for_sample(model: ModelState, width: int) -> ModelState:
    sample = with_room_for(model.trees.sample, width)
    return model._replace(trees=model.trees._replace(sample=sample))


def grown_for_record(model: ModelState, features: int, unknown: int) -> ModelState:
    if features > len(model.scratch.indexes):
        sizes = len(model.memory.classes), len(model.vocabulary.columns), 2 * features
        return model._replace(scratch=new_scratch(*sizes))
    classes, input_size = len(model.memory.classes), input_size_needed(model.vocabulary, unknown)
    if input_size > (capacity := len(model.vocabulary.columns)):
        model = reshaped(model, classes, _ample(input_size, capacity))
    return model._replace(
        pending=with_space_for(model.pending, features, classes * (model.mixer.votes + TREES + 1)),
        # A feature makes at most five inputs, and the memory may keep two copies.
        memory=model.memory._replace(inputs=with_space(model.memory.inputs, 10 * features)),
        raw_episodes=with_space_for_one(model.raw_episodes),
        voters=replaced(
            model.voters, lambda v, state: v.grown(state) if v.is_full(state) else state
        ),
    )
