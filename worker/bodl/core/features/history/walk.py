"""A run of steps as the aggregates see it, and the loop that most of them share.

`sighting.py` first finds the rows of each step. Then each aggregate goes through the steps alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bodl.core.features.derived import Derived, put
from bodl.core.features.history.fading import CLOCKS
from bodl.native.arrays import Doubles, Floats, Struct, Structs
from bodl.native.jit import inlined, view_maker

NO_LABEL = -1
FOREIGN_EVENT = 2**62  # The number of an event that entered another history, or an older release's.
GROUPS = 3  # Of classes, for small cells: the second and the third have one each, the rest share.
LARGEST = 1e30  # Beyond this a value counts as missing. Sums of them fit a float32.

STEP = np.dtype(
    [
        ("row", np.int64),  # Of the batch's features. Negative for a label alone.
        ("slot", np.int64),  # Where its event waits.
        ("event", np.int64),  # Which of the stream's events it is about, from 1.
        ("time_ms", np.int64),  # That event's. 0 if no event has had a time.
        ("ceiling_ms", np.int64),  # A stored time beyond this was wrong,
        ("present_ms", np.int64),  # and is taken back to this.
        ("label", np.int32),  # The class that history has for the event after the step,
        ("former", np.int32),  # and before it. Either may be NO_LABEL.
        ("shares", np.float64, GROUPS),  # Among the stream's recent labels, before the step.
    ]
)
# A subject is an entity field, a code or a pair. This is one of its rows, as a step found it.
SIGHTING = np.dtype(
    [
        ("key", np.uint64),  # 0 if the step has nothing to do with the subject.
        ("seen", np.int64),  # 0 if the key is new. Its row then holds another's remains.
        ("first_ms", np.int64),
        ("last_ms", np.int64),
        ("row", np.int32),
        ("events", np.int32),
        ("note", np.int16),  # The place of its note in the waiting event.
        ("is_repeat", np.int16),  # An earlier subject has the same key in this step.
        ("fading", np.float32, CLOCKS),  # What is left of a count since `last_ms`.
    ]
)
# One aggregate's work on one subject.
LANE = np.dtype(
    [
        ("subject", np.int64),
        ("partner", np.int64),  # Another subject that it reads, or -1.
        ("operand", np.int64),  # Places in a step's operands, or -1.
        ("other_operand", np.int64),
        ("place", np.int64),  # Of its cell in a row.
        # The stream's `sightings` and `events` when the place went to it. What a row holds there
        # is another's unless it was seen later, so no place ever has to be swept.
        ("since", np.int64),
        ("since_event", np.int64),
        ("column", np.int64),  # Of its first feature.
        ("leads", np.int64),  # It is the first of the lanes that share their rows.
    ]
)


class Walk(NamedTuple):
    peek: bool
    steps: Structs
    sightings: Structs  # [step, subject]
    operands: Doubles  # [step, field]. NaN where the event lacks it.
    values: Floats  # [step, column]. NaN until an aggregate gives one.
    learned: Doubles  # [column, GROUPS]: for what a lane learns of the whole stream.
    # The rest serve the aggregates that every entity has.
    derived: Derived
    fields: int
    stream: Structs
    class_counts: Doubles
    entities: Structs
    tallies: Structs
    notes: Structs  # [slot, place]
    timeout_ms: float


class Visit(NamedTuple):
    walk: Walk
    at: int
    step: Struct
    lane: Struct
    sighting: Struct


Handler = Callable[[Visit, Struct], None]


@inlined
def group_of(label: int) -> int:
    return label if label < GROUPS else 0


@inlined
def is_usable(value: float) -> bool:
    return abs(value) < LARGEST  # False for NaN.


@inlined
def operand_of(visit: Visit) -> float:
    return float(visit.walk.operands[visit.at, visit.lane["operand"]])


@view_maker
def partner_of(visit: Visit) -> Struct:
    return visit.walk.sightings[visit.at, visit.lane["partner"]]


@inlined
def give(visit: Visit, detail: int, value: float) -> None:
    visit.walk.values[visit.at, visit.lane["column"] + detail] = value


@inlined
def emit(visit: Visit, detail: int, value: float) -> None:
    """Give a feature that needs no trial. `names.py` numbers the details."""
    code = detail * visit.walk.fields + visit.lane["subject"]
    put(visit.walk.derived, visit.step["row"], code, value)


@view_maker
def visit_of(walk: Walk, at: int, lane: Struct) -> Visit:
    return Visit(walk, at, walk.steps[at], lane, walk.sightings[at, lane["subject"]])


@inlined
def enters(visit: Visit) -> bool:
    """Whether the step's event is to be added to the row."""
    is_event = visit.step["row"] >= 0 and not visit.walk.peek
    return bool(is_event and visit.sighting["key"] != 0 and not visit.sighting["is_repeat"])


@inlined
def owns_cell(visit: Visit) -> bool:
    return bool(visit.sighting["seen"] > visit.lane["since"])


@inlined
def takes_label(visit: Visit) -> bool:
    """Whether the step changes the label of an event that has entered the lane's cell."""
    step = visit.step
    has_entered = step["row"] >= 0 or owns_cell(visit)
    is_news = step["label"] != step["former"] and step["event"] > visit.lane["since_event"]
    return bool(is_news and visit.sighting["key"] != 0 and has_entered)


@view_maker
def cell_of(visit: Visit, cells: Structs) -> Struct:
    return cells[visit.sighting["row"], visit.lane["place"]]


@inlined
def ignore(visit: Visit, cell: Struct) -> None:
    pass


@inlined
def follow(
    walk: Walk,
    lanes: Structs,
    cells: Structs,
    blank: Structs,
    describe: Handler,
    note_event: Handler,
    note_label: Handler,
) -> None:
    """An event is described in every lane before it enters any, so it never meets itself."""
    for at in range(len(walk.steps)):
        if walk.steps[at]["row"] >= 0:
            for index in range(len(lanes)):
                visit = visit_of(walk, at, lanes[index])
                if visit.sighting["key"]:
                    describe(visit, cell_of(visit, cells) if owns_cell(visit) else blank[0])
        for index in range(len(lanes)):
            visit = visit_of(walk, at, lanes[index])
            if enters(visit):
                if not owns_cell(visit):
                    cells[visit.sighting["row"], visit.lane["place"]] = blank[0]
                note_event(visit, cell_of(visit, cells))
            if takes_label(visit) and not visit.sighting["is_repeat"]:
                note_label(visit, cell_of(visit, cells))
