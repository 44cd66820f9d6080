"""Records that wait for their label: the raw features, and what the prediction rested on.

Most inputs are worked out again when the label comes, since the model is about to predict with
today's scales and vocabulary. The change inputs depend on the moment, so they are kept.
"""

from typing import Any, NamedTuple

import numpy as np

from bodl.learner.memory.replay import KEPT_INPUT, keep_inputs
from bodl.native.arrays import Doubles, Floats, Keys, Structs, grown
from bodl.native.jit import inlined
from bodl.native.ragged import RaggedRows, empty_rows, has_space, rewrite, with_count, with_space
from bodl.native.simd import LANES

UNPREDICTED = -1  # As `classes`: another model made the prediction, so this one makes its own.
# What was known when a prediction was made. Tasks store its bytes, so add fields only at the end.
PREDICTION = np.dtype(
    [
        ("step", np.int64),
        ("classes", np.int32),
        ("choice", np.int32),  # The most probable class.
        ("event", np.int64),  # Its number in the order of prediction.
        ("weight", np.float32),
        ("pending", np.bool_),
        ("is_blended", np.bool_),  # With the trees' vote, which takes two more lanes.
        ("is_open", np.bool_),  # The trees have been offered its open window.
    ],
    align=True,
)
ROW_ITEMS: dict[str, Any] = {
    "keys": np.uint64,
    "values": np.float64,
    "votes": np.float32,
    "changes": KEPT_INPUT,
}
_BLANK = np.zeros(1, PREDICTION)


class Pending(NamedTuple):
    """Each has an entry for each slot."""

    predictions: Structs
    keys: RaggedRows
    values: RaggedRows
    votes: RaggedRows  # For each class, the lanes that the model uses.
    changes: RaggedRows  # The change inputs that were not zero.


def new_pending() -> Pending:
    rows = (empty_rows(0, np.dtype(item)) for item in ROW_ITEMS.values())
    return Pending(np.zeros(0, PREDICTION), *rows)


def with_slots(pending: Pending, count: int) -> Pending:
    return Pending(
        grown(pending.predictions, count), *(with_count(it, count) for it in pending[1:])
    )


def with_space_for(pending: Pending, features: int, votes: int) -> Pending:
    if not len(pending.predictions):
        return pending
    sizes = features, features, votes, features
    return Pending(pending.predictions, *map(with_space, pending[1:], sizes))


@inlined
def can_add(pending: Pending, features: int, votes: int) -> bool:
    fits = has_space(pending.keys, features) and has_space(pending.values, features)
    return fits and has_space(pending.votes, votes) and has_space(pending.changes, features)


@inlined
def add_pending(
    pending: Pending,
    slot: int,
    keys: Keys,
    values: Doubles,
    changes: Structs,
    votes: Floats,
    lanes: int,
) -> None:
    """Keep a record, whose prediction is already in the slot."""
    pending.predictions[slot]["pending"] = True
    classes = pending.predictions[slot]["classes"]
    kept_keys = rewrite(pending.keys, slot, len(keys))
    kept_values = rewrite(pending.values, slot, len(keys))
    for entry in range(len(keys)):
        kept_keys[entry], kept_values[entry] = keys[entry], values[entry]
    keep_inputs(pending.changes, slot, changes)
    kept_votes = rewrite(pending.votes, slot, classes * lanes)
    for label in range(classes):
        for lane in range(lanes):
            kept_votes[label * lanes + lane] = votes[label * LANES + lane]


@inlined
def read_votes(pending: Pending, slot: int, votes: Floats, lanes: int) -> None:
    kept_votes = pending.votes.items[pending.votes.starts[slot] :]
    for label in range(pending.predictions[slot]["classes"]):
        for lane in range(lanes):
            votes[label * LANES + lane] = kept_votes[label * lanes + lane]


@inlined
def free_slot(pending: Pending, slot: int) -> None:
    """Its features last until the rows are packed."""
    pending.keys.lengths[slot] = pending.values.lengths[slot] = pending.votes.lengths[slot] = 0
    pending.changes.lengths[slot] = 0
    pending.predictions[slot] = _BLANK[0]
