"""The kernels that take events and labels through the entity table."""

from typing import NamedTuple

import numpy as np

from bodl.core.features.derived import Derived
from bodl.core.features.history.arrivals import describe_arrivals, note_arrival
from bodl.core.features.history.clock import advance, reach_ms, time_of
from bodl.core.features.history.labels import (
    NO_LABEL,
    add_label,
    clear_tally,
    count_in_stream,
    describe_labels,
    remove_label,
)
from bodl.core.features.history.names import EVENTS, Output, emit, number_details
from bodl.core.features.history.numbers import (
    clear_moments,
    describe_number,
    is_usable,
    note_number,
)
from bodl.core.features.history.table import EntityTable
from bodl.core.features.history.trial import (
    MOST_CANDIDATES,
    NO_CANDIDATE,
    REVIEW_EVENTS,
    Roster,
    candidate_of,
    clear_sketch,
    count_evidence,
    start_from_sketch,
    try_at_entity,
    try_in_stream,
)
from bodl.native.arrays import Bytes, Doubles, Int64s, Keys, Struct, Structs
from bodl.native.index import (
    NO_ROW,
    add,
    find,
    likely_row,
    mark_seen,
    prefetch_bucket,
    remove_oldest,
)
from bodl.native.jit import inlined, kernel, subroutine
from bodl.native.prefetch import prefetch
from bodl.read.batch import Features, is_category

_STEPS_AHEAD = 3


class HistorySteps(NamedTuple):
    features: Features
    keys: Keys  # [row, entity field]
    # By step. A negative row or slot is none.
    rows: Int64s
    slots: Int64s
    labels: Int64s
    times_ms: Int64s
    keeps_slots: bool


class EventAtHand(NamedTuple):
    values: Doubles  # The event's, by candidate.
    stream_bins: Bytes
    moments: Structs  # One struct.
    waiting: Structs  # For an event that has no slot.


@inlined
def _read_numbers(roster: Roster, features: Features, row: int, values: Doubles) -> bool:
    """Says whether the row has a number that is no candidate."""
    for column in range(len(values)):
        values[column] = np.nan
    has_others = False
    for entry in range(features.starts[row], features.starts[row + 1]):
        key, value = features.keys[entry], features.values[entry]
        if not is_category(key) and is_usable(value):
            column = candidate_of(roster, key)
            if column == NO_CANDIDATE:
                has_others = True
            else:
                values[column] = value
    return has_others


@inlined
def _describe(
    table: EntityTable, key: np.uint64, time_ms: int, scratch: EventAtHand, output: Output
) -> None:
    row = find(table.lookup, table.entities, key)
    if row == NO_ROW:
        emit(output, EVENTS, 0.0)
        return
    entity, columns = table.entities[row], len(table.roster.places)
    describe_arrivals(entity, time_ms, output)
    for column in range(columns):
        place, moments = table.roster.places[column], table.moments[row, column]
        if entity["seen"] <= place["since"]:
            moments = scratch.moments[0]  # A peek may not write to the row.
            start_from_sketch(table.roster, table.sketches[row], entity["seen"], column, moments)
        describe_number(moments, scratch.values[place["candidate"]], number_details(column), output)
    describe_labels(
        entity, table.tallies[row], table.stream[0], table.class_counts, columns, time_ms, output
    )


@inlined
def _admit(table: EntityTable, key: np.uint64) -> int:
    stream = table.stream[0]
    row = int(stream["entities"])
    if row < table.max_entities:
        stream["entities"] += 1
    else:
        row = remove_oldest(table.lookup, table.entities)
        stream["evictions"] += 1
    entity = table.entities[row]
    entity["key"] = key
    entity["first_ms"] = entity["last_ms"] = entity["events"] = entity["labels"] = 0
    entity["seen"] = 0
    entity["recent_gap"] = entity["usual_gap"] = 0
    for span in range(len(entity["label_weights"])):
        entity["label_weights"][span] = 0
    for column in range(table.moments.shape[1]):
        clear_moments(table.moments[row, column])
    for place in range(table.tallies.shape[1]):
        clear_tally(table.tallies[row, place])
    add(table.lookup, table.entities, row)
    return row


@inlined
def _note_numbers(table: EntityTable, row: int, scratch: EventAtHand, waiting: Struct) -> None:
    roster, seen = table.roster, table.entities[row]["seen"]
    for column in range(len(roster.places)):
        place, moments = roster.places[column], table.moments[row, column]
        if 0 < seen <= place["since"]:
            start_from_sketch(roster, table.sketches[row], seen, column, moments)
        value = scratch.values[place["candidate"]]
        if is_usable(value):
            note_number(moments, value)
    if len(roster.evidence):
        waiting["last_seen"] = seen
        try_at_entity(roster, table.sketches[row], scratch.values, scratch.stream_bins, waiting)


@inlined
def _note_event(table: EntityTable, waiting: Struct, scratch: EventAtHand) -> None:
    key, time_ms = waiting["key"], waiting["time_ms"]
    row, stream = find(table.lookup, table.entities, key), table.stream[0]
    if row == NO_ROW:
        row = _admit(table, key)
    else:
        mark_seen(table.lookup, row)
    entity = table.entities[row]
    _note_numbers(table, row, scratch, waiting)
    stream["sightings"] += 1
    entity["seen"], table.changed[row] = stream["sightings"], True
    if entity["last_ms"] - time_ms > reach_ms(stream):
        # The clock has gone back. Times left in the future would count as the latest for good.
        entity["last_ms"] = time_ms
        for place in range(table.tallies.shape[1]):
            tally = table.tallies[row, place]
            tally["latest_ms"] = min(tally["latest_ms"], time_ms)
    note_arrival(entity, time_ms)


@subroutine
def _set_label(table: EntityTable, event: Structs, label: int) -> None:
    """Make this the event's label in history, in place of any that it has there."""
    former = event[0]["class_number"] - 1
    if label == former:
        return
    if former != NO_LABEL:
        count_in_stream(table.stream[0], table.class_counts, former, -1.0)
    if label != NO_LABEL:
        count_in_stream(table.stream[0], table.class_counts, label, 1.0)
    for field in range(len(event)):
        waiting = event[field]
        waiting["class_number"] = label + 1
        if waiting["last_seen"]:
            usual_class = table.stream[0]["usual_class"]
            if former != NO_LABEL:
                count_evidence(table.roster, waiting, field, former, usual_class, -1)
            if label != NO_LABEL:
                count_evidence(table.roster, waiting, field, label, usual_class, 1)
        row = find(table.lookup, table.entities, waiting["key"]) if waiting["key"] else NO_ROW
        if row == NO_ROW:
            waiting["label_number"] = 0
            continue
        entity, tallies = table.entities[row], table.tallies[row]
        table.changed[row] = True
        if (
            waiting["label_number"] > entity["labels"]
            or 0 < waiting["time_ms"] < entity["first_ms"]
        ):
            waiting["label_number"] = 0  # The entity has left the table since, and come back.
        if former != NO_LABEL and waiting["label_number"]:
            remove_label(entity, tallies, waiting, former)
        if label != NO_LABEL:
            add_label(entity, tallies, waiting, label)


@inlined
def _wait(event: Structs, field: int, key: np.uint64, time_ms: int) -> None:
    waiting = event[field]
    waiting["key"], waiting["time_ms"] = key, time_ms
    waiting["replaced_ms"] = waiting["label_number"] = waiting["class_number"] = 0
    if waiting["last_seen"]:
        waiting["last_seen"] = 0
        for column in range(MOST_CANDIDATES):
            waiting["bins"][column] = 0


@inlined
def _key_at(waiting: Structs, batch: HistorySteps, step: int, field: int) -> np.uint64:
    step = min(step, len(batch.rows) - 1)
    row, slot = batch.rows[step], batch.slots[step]
    if row >= 0:
        return np.uint64(batch.keys[row, field])
    return np.uint64(waiting[slot, field]["key"] if slot >= 0 else np.uint64(0))


@inlined
def _look_ahead(table: EntityTable, waiting: Structs, batch: HistorySteps, step: int) -> None:
    """A large table is not in the cache. Ask early for a bucket, and then for its row."""
    for field in range(batch.keys.shape[1]):
        prefetch_bucket(table.lookup, _key_at(waiting, batch, step + 2 * _STEPS_AHEAD, field))
        row = likely_row(table.lookup, _key_at(waiting, batch, step + _STEPS_AHEAD, field))
        prefetch(table.lookup.links, row + 1)
        prefetch(table.changed, row)
        for its_row in range(row, row + 2):  # A row may run into the next cache line.
            prefetch(table.entities, its_row)
            prefetch(table.moments, its_row)
            prefetch(table.tallies, its_row)


@kernel
def take_steps(
    table: EntityTable,
    waiting: Structs,
    batch: HistorySteps,
    first: int,
    scratch: EventAtHand,
    derived: Derived,
    peek: bool,
) -> int:
    """Gives the step to go on from. It stops for a review, and before a number that can get in.

    The caller has made room for every entity, class and slot of the batch.
    """
    fields, stream, roster = batch.keys.shape[1], table.stream[0], table.roster
    for step in range(first, len(batch.rows)):
        if stream["unreviewed_events"] >= REVIEW_EVENTS:
            return step
        row, slot, label = batch.rows[step], batch.slots[step], batch.labels[step]
        _look_ahead(table, waiting, batch, step)
        event = waiting[slot] if slot >= 0 else scratch.waiting
        if row >= 0:
            if _read_numbers(roster, batch.features, row, scratch.values) and not peek:
                if len(roster.sorted_keys) < MOST_CANDIDATES:
                    return step
                stream["turned_away"] = True
            time_ms = time_of(table.stream[0], batch.times_ms[step])
            derived.counts[row] = 0
            for field in range(fields):
                if batch.keys[row, field]:
                    output = Output(derived, row, field, fields)
                    _describe(table, batch.keys[row, field], time_ms, scratch, output)
            if peek:
                continue
            advance(table.stream[0], batch.times_ms[step])
            if len(roster.evidence):
                stream["unreviewed_events"] += 1
                try_in_stream(roster, scratch.values, scratch.stream_bins)
            for field in range(fields):
                _wait(event, field, batch.keys[row, field], time_ms)
                if batch.keys[row, field]:
                    _note_event(table, event[field], scratch)
        if label != NO_LABEL:
            _set_label(table, event, label)
        if row < 0 and not batch.keeps_slots:
            for field in range(fields):
                _wait(event, field, np.uint64(0), 0)
    return len(batch.rows)


@kernel
def settle(table: EntityTable) -> None:
    """Bring every entity up to the present roster, so that `seen` may be renumbered."""
    roster = table.roster
    for row in range(table.stream[0]["entities"]):
        seen, sketches = table.entities[row]["seen"], table.sketches[row]
        for column in range(len(roster.places)):
            if seen <= roster.places[column]["since"]:
                start_from_sketch(roster, sketches, seen, column, table.moments[row, column])
        for column in range(len(roster.evidence)):
            if seen <= roster.candidates[column]["since"]:
                clear_sketch(sketches[column])


@kernel
def set_labels(table: EntityTable, events: Structs, labels: Int64s) -> None:
    for index in range(len(labels)):
        _set_label(table, events[index], labels[index])
