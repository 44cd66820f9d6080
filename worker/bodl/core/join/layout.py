"""The arrays of the join's kernels. Ids and labels are known by their hashes, and 0 is none."""

from typing import NamedTuple

import numpy as np

from bodl.core.join.answers import (
    Answers,
)
from bodl.core.join.clock import EventClock
from bodl.core.join.cohorts import (
    Cohorts,
)
from bodl.core.join.tables import (
    KeyedTable,
)
from bodl.native.arrays import Flags, Floats, Int32s, Int64s, Keys, Structs

COUNTERS = (
    "joined_labels",
    "early_labels",
    "duplicate_labels",
    "corrected_labels",
    "expired_labels",
    "orphaned_labels",
    "unsampled_labels",
    "expired_events",
    "assumed_events",
    "uncovered_events",
    "evicted_events",
    "repeated_events",
    "updated_events",
    "reused_id_events",
    "replaced_events",  # What a model lost to later events of the same id, up to release 0.2.0.
)
SETTLED_IDS = 10_000
# What a waiting record is reckoned to cost, beside its text.
ENTRY_BYTES, FEATURE_BYTES, CLASS_BYTES = 320, 16, 32

STORED_TOTALS = (
    *COUNTERS,
    "arrivals",
    "settled",
    "burst_bytes",
    "last_labelled",  # The highest number of an event that a late label has gone to.
    "longest_lag",  # How far behind that an event has been, and still got its label.
)
TOTALS = np.dtype(
    [
        *((name, np.int64) for name in STORED_TOTALS),
        ("share", np.float64),  # Of the events, how many get to wait.
        # These follow from the tables.
        ("waiting", np.int64),  # Events that are not yet learned.
        ("waiting_bytes", np.int64),
        ("learned_bytes", np.int64),
        ("early_bytes", np.int64),
        ("first_waiting", np.int64),  # A row.
        ("classes", np.int64),
        ("class_end", np.int64),  # Places before it may be free.
        ("steps", np.int64),  # Of the batch.
        ("slots", np.int64),  # Made since the events were last stored.
    ]
)
STEP = np.dtype(
    [
        ("position", np.int64),  # Of the record behind it.
        ("row", np.int64),  # That again, if it is an event to predict.
        ("slot", np.int64),
        ("learned", np.uint64),  # The label that the learner gets.
        ("noted", np.uint64),  # The label that history gets.
        ("weight", np.float32),
        ("is_repeat", np.bool_),  # The event has been learned before.
    ],
    align=True,
)
# An event that the batch deals with: a new one, or one that it recalls from the log.
SLOT = np.dtype(
    [
        ("row", np.int64),  # In the table of events, or NO_ROW if nothing is left to store.
        ("position", np.int64),  # NONE if it is recalled.
        ("key", np.uint64),  # These three say where the log has it.
        ("block", np.int64),
        ("word", np.int64),
        ("weight", np.float32),  # Of a label that has come for it in this batch.
    ],
    align=True,
)


class Rules(NamedTuple):
    max_events: int
    max_bytes: int
    max_early: int
    max_classes: int  # 0 where no class is added, and so none is refused.
    timeout_ms: int
    kept_ms: int  # From an event's arrival until it is forgotten, if it has been learned.
    timeout_class: int  # A place in the classes, from 1. Else 0.
    corrections: bool
    has_history: bool
    estimate_columns: int  # 0 where labels are classes.
    keeps_labels: bool  # An event can hold its label while it waits.


class Join(NamedTuple):
    totals: Structs  # One struct.
    clock: EventClock
    cohorts: Cohorts
    coverage: Structs  # One struct.
    events: KeyedTable
    early: KeyedTable
    settled: KeyedTable
    classes: Keys  # Those that the learner has, or is going to get.
    block_events: Int32s  # How many events each block of the log still serves.
    answers: Answers
    numbers: Keys  # By row of `events`: its label, where labels are numbers. Else empty.


class Arrivals(NamedTuple):
    """By record."""

    keys: Keys
    labels: Keys
    is_event: Flags
    widths: Int64s
    id_lengths: Int64s
    label_lengths: Int64s
    derived_bytes: Int64s
    times_ms: Int64s
    timestamps_ms: Int64s  # The messages' own. It is empty where those are the times.
    weights: Floats  # NaN where there is none.
    partitions: Int64s
    fingerprints: Structs


class Work(NamedTuple):
    """Each batch uses the beginning of these arrays again."""

    steps: Structs
    slots: Structs
    origins: Structs  # By slot.
    now_ms: Int64s  # By record: the clock, as the record found it.
    refused: Flags  # By record: its label would be one class too many.
    new_answers: Int64s  # By record: the place for its answer, or NONE.
    first_answers: Int64s  # By record: the place of the answer that it repeats, or NONE.


class Job(NamedTuple):
    rules: Rules
    work: Work
