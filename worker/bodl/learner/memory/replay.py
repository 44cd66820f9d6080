"""The records that the learner keeps, as network inputs.

The first rows are a ring of the latest records, and the rest are the episodic memory: a reservoir
sample of the whole stream. A balanced reservoir gives every class an equal claim, so that a rare or
absent class keeps its records.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.network.weights import INPUT
from bodl.learner.presets import Recipe
from bodl.native.arrays import Int64s, Keys, Structs, struct_of
from bodl.native.jit import inlined, kernel
from bodl.native.prefetch import prefetch
from bodl.native.ragged import RaggedRows, empty_rows, rewrite, row_items
from bodl.native.random import draw
from bodl.native.signatures import OWNERS

NO_ROW = -1
MOST_RECENT_INPUTS = 2**20  # Very wide records shorten the ring.
_RESERVOIR_ODDS = 256  # No record's chance falls below one in this many, so old ones leave at last.
RARE_SHARE = 0.1  # Of an even share.
_RARE_REPLAY_ODDS = 8
_GAP_HORIZON = 16

# An input in half the space: its value as a whole number of small steps.
KEPT_INPUT = np.dtype([("index", np.uint16), ("level", np.int16)])
_LEVELS_PER_UNIT = 4096
_INPUTS_PER_CACHE_LINE = 16
_MOST_FETCHED = 128  # The processor sees for itself that a longer row goes on.

KEPT = np.dtype([("step", np.int64), ("label", np.int32), ("weight", np.float32), OWNERS])
CLASS = np.dtype(
    [
        *((name, np.int64) for name in ("seen", "episodic", "recent", "last_step")),
        ("gap", np.float64),  # The steps between its latest records, as a running mean.
        ("weight", np.float64),  # The sum of its records' relative weights.
    ]
)
COUNTERS = struct_of(
    np.int64,
    "oldest_step",  # The oldest record in the ring.
    "concept_step",  # The oldest that is still worth replaying.
    "recent_inputs",
    "episodic",
    "recalled",
)


class Memory(NamedTuple):
    ring: int
    balanced: bool
    counters: Structs  # One struct.
    inputs: RaggedRows
    kept: Structs  # By row.
    classes: Structs
    recalled: Int64s  # Episodic rows that the last bilevel step found to fit the present concept.
    replayed: Structs  # The inputs that were last read. Not state.


def new_memory(recent: int, episodic: int, balanced: bool) -> Memory:
    rows = recent + episodic
    return Memory(
        recent,
        balanced,
        np.zeros(1, COUNTERS),
        empty_rows(rows, KEPT_INPUT),
        np.zeros(rows, KEPT),
        np.zeros(0, CLASS),
        np.zeros(episodic, np.int64),
        np.zeros(0, INPUT),
    )


@inlined
def keep_inputs(rows: RaggedRows, row: int, inputs: Structs) -> None:
    stored = rewrite(rows, row, len(inputs))
    for entry in range(len(inputs)):
        stored[entry]["index"] = inputs[entry]["index"]
        stored[entry]["level"] = inputs[entry]["value"] * _LEVELS_PER_UNIT


@inlined
def _keep(memory: Memory, row: int, inputs: Structs, label: int, weight: float, step: int) -> None:
    keep_inputs(memory.inputs, row, inputs)
    kept = memory.kept[row]
    kept["label"], kept["weight"], kept["step"] = label, weight, step


@kernel
def read_inputs(rows: RaggedRows, row: int, inputs: Structs) -> int:
    """Copy out what `keep_inputs` kept, and return the count."""
    stored = row_items(rows, row)
    for entry in range(len(stored)):
        inputs[entry]["index"] = stored[entry]["index"]
        inputs[entry]["value"] = stored[entry]["level"] / _LEVELS_PER_UNIT
    return len(stored)


@inlined
def _keep_recent(memory: Memory, inputs: Structs, label: int, weight: float, step: int) -> None:
    counters = memory.counters[0]
    counters["recent_inputs"] += len(inputs)
    while counters["oldest_step"] < step and (
        step - counters["oldest_step"] >= memory.ring
        or counters["recent_inputs"] > MOST_RECENT_INPUTS
    ):
        oldest = counters["oldest_step"] % memory.ring
        counters["recent_inputs"] -= memory.inputs.lengths[oldest]
        memory.classes[memory.kept[oldest]["label"]]["recent"] -= 1
        memory.inputs.lengths[oldest] = 0
        counters["oldest_step"] += 1
    memory.classes[label]["recent"] += 1
    _keep(memory, step % memory.ring, inputs, label, weight, step)


@inlined
def _episodic_row_of(memory: Memory, label: int, generator: Keys) -> int:
    wanted = draw(generator, memory.classes[label]["episodic"])
    for row in range(memory.ring, len(memory.kept)):
        wanted -= memory.kept[row]["label"] == label
        if wanted < 0:
            return row
    return NO_ROW


@inlined
def _row_to_replace(memory: Memory, label: int, classes: int, step: int, generator: Keys) -> int:
    size = len(memory.recalled)
    if not memory.balanced:
        place = draw(generator, step + 1)
        return memory.ring + place if place < size else NO_ROW
    own, largest = memory.classes[label], label
    for other in range(classes):
        if memory.classes[other]["episodic"] > memory.classes[largest]["episodic"]:
            largest = other
    if memory.classes[largest]["episodic"] > own["episodic"] + 1:
        return _episodic_row_of(memory, largest, generator)
    if draw(generator, min(own["seen"], own["episodic"] * _RESERVOIR_ODDS)) < own["episodic"]:
        return _episodic_row_of(memory, label, generator)
    return NO_ROW


@kernel
def remember(
    memory: Memory,
    inputs: Structs,
    label: int,
    weight: float,
    classes: int,
    step: int,
    generator: Keys,
) -> int:
    """Offer a record to the ring and to the reservoir, and return its row in the reservoir.

    The caller ensures space for two copies.
    """
    _keep_recent(memory, inputs, label, weight, step)
    counters = memory.counters[0]
    own = memory.classes[label]
    own["seen"] += 1
    own["gap"] += (step - own["last_step"] - own["gap"]) / min(own["seen"], _GAP_HORIZON)
    own["last_step"] = step
    if counters["episodic"] < len(memory.recalled):
        row = memory.ring + counters["episodic"]
        counters["episodic"] += 1
    else:
        row = _row_to_replace(memory, label, classes, step, generator)
        if row == NO_ROW:
            return NO_ROW
        memory.classes[memory.kept[row]["label"]]["episodic"] -= 1
    memory.classes[label]["episodic"] += 1
    _keep(memory, row, inputs, label, weight, step)
    return int(row)


@kernel
def row_to_replay(memory: Memory, classes: int, step: int, recipe: Recipe, generator: Keys) -> int:
    """A record of the present concept, recent or recalled, or now and then one of a rare class."""
    counters = memory.counters[0]
    if recipe.rare_replay and draw(generator, _RARE_REPLAY_ODDS) == 0:
        row = memory.ring + draw(generator, counters["episodic"])
        recent = memory.classes[memory.kept[row]["label"]]["recent"]
        is_rare = recent * classes < RARE_SHARE * (step + 1 - counters["oldest_step"])
        # Old records of one class among new ones of the others teach that all that is old is rare.
        if is_rare and memory.kept[row]["step"] >= counters["oldest_step"]:
            return row
    recent = step + 1 - max(counters["oldest_step"], counters["concept_step"])
    place = draw(generator, recent + counters["recalled"])
    return int((step - place) % memory.ring if place < recent else memory.recalled[place - recent])


@inlined
def recent_share(memory: Memory, label: int, step: int) -> float:
    """A class's share of the ring, once the record of this step is in it."""
    return float(memory.classes[label]["recent"] / (step + 1 - memory.counters[0]["oldest_step"]))


@inlined
def fetch_ahead(memory: Memory, row: int) -> int:
    """Start bringing a row into the cache, and return it."""
    prefetch(memory.kept, row)
    start, length = memory.inputs.starts[row], min(memory.inputs.lengths[row], _MOST_FETCHED)
    for at in range(start, start + length + _INPUTS_PER_CACHE_LINE - 1, _INPUTS_PER_CACHE_LINE):
        prefetch(memory.inputs.items, at)
    return row


def latest_rows(memory: Memory, count: int, step: int) -> Int64s:
    first = max(step - count, int(memory.counters[0]["oldest_step"]))
    return np.arange(first, step, dtype=np.int64) % memory.ring


def episodic_rows(memory: Memory, before: float = np.inf) -> Int64s:
    """The reservoir's records from before a step, oldest first."""
    steps = memory.kept["step"][memory.ring : memory.ring + memory.counters[0]["episodic"]]
    return memory.ring + np.argsort(steps, kind="stable")[: np.count_nonzero(steps < before)]


def start_concept(memory: Memory, step: int, recalled: Int64s) -> None:
    """From now on, replay only the records since this step, and the recalled ones."""
    memory.counters[0]["concept_step"], memory.counters[0]["recalled"] = step, len(recalled)
    memory.recalled[: len(recalled)] = recalled
