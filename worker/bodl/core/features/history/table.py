"""The entity table: its arrays, their growth and their stored form.

An entity is one row of `entities`, `moments`, `sketches` and `tallies`. A row never moves, refers
to no other row and holds absolute times, so it can be stored by itself. Rows are handed out in
order and then reused, so which entity has which row follows from the stream alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bodl.core.features.history.arrivals import ARRIVAL_FIELDS
from bodl.core.features.history.clock import CLOCK_FIELDS
from bodl.core.features.history.labels import LABEL_FIELDS, MOST_TALLIES, STREAM_FIELDS, TALLY
from bodl.core.features.history.numbers import MOMENTS, MOST_NUMBERS
from bodl.core.features.history.trial import (
    BINS,
    CANDIDATE,
    GROUPS,
    PLACE,
    SKETCH,
    TRIAL_FIELDS,
    Roster,
)
from bodl.native.arrays import Arrays, Doubles, Flags, Structs, copied, grown
from bodl.native.index import Index, index_of, links_of

_LEAST_ROWS = 1024
_GROWTH = 1.25  # Unused rows count against the bytes for each entity.
_SKETCH_STEP = 8  # Columns are added so many at once, as that copies the array.

ENTITY = np.dtype(
    [
        ("key", np.uint64),
        ("seen", np.int64),  # The stream's `sightings` when it last came. No two are equal.
        *LABEL_FIELDS,
        *ARRIVAL_FIELDS,
    ]
)
STREAM = np.dtype(
    [
        ("entities", np.int64),
        ("sightings", np.int64),
        ("evictions", np.int64),
        *CLOCK_FIELDS,
        *STREAM_FIELDS,
        *TRIAL_FIELDS,
    ]
)


class EntityTable(NamedTuple):
    max_entities: int
    stream: Structs  # One record.
    class_counts: Doubles
    roster: Roster
    entities: Structs
    moments: Structs  # [row, place of a numeric field]
    sketches: Structs  # [row, candidate]. It has no columns while every number has a place.
    tallies: Structs  # [row, place]
    changed: Flags  # By row. Not state.
    lookup: Index  # Not state.


def new_table(max_entities: int, fields: int) -> EntityTable:
    entities, stream = np.zeros(0, ENTITY), np.zeros(1, STREAM)
    stream["common_classes"] = range(MOST_TALLIES)
    evidence = np.zeros((0, fields, 2, BINS, GROUPS))
    return EntityTable(
        max_entities,
        stream,
        np.zeros(0),
        _roster(np.zeros(0, PLACE), np.zeros(0, CANDIDATE), np.zeros(0, SKETCH), evidence),
        entities,
        np.zeros((0, 0), MOMENTS),
        np.zeros((0, 0), SKETCH),
        np.zeros((0, 0), TALLY),
        np.zeros(0, np.bool_),
        index_of(entities, 0, np.zeros((1, 2), np.int32)),
    )


def entity_count(table: EntityTable) -> int:
    return int(table.stream[0]["entities"])


def with_rows_for(table: EntityTable, newcomers: int) -> EntityTable:
    """Use only the table that is returned: the old one's arrays have been resized under it."""
    count, rows = entity_count(table), len(table.entities)
    if count + newcomers <= rows or rows == table.max_entities:
        return table
    rows = min(max(count + newcomers, int(rows * _GROWTH), _LEAST_ROWS), table.max_entities)
    for array in (*row_arrays(table).values(), table.changed):
        # In place, since a copy would double the memory for a moment. No view of them is kept.
        array.resize((rows, *array.shape[1:]), refcheck=False)
    return table._replace(lookup=index_of(table.entities, count, table.lookup.links))


def _widened(array: Structs, width: int) -> Structs:
    if width == array.shape[1]:
        return array
    wider = np.zeros((len(array), width), array.dtype)
    wider[:, : array.shape[1]] = array
    return wider


def with_classes(table: EntityTable, classes: int) -> EntityTable:
    return table._replace(
        class_counts=grown(table.class_counts, classes),
        tallies=_widened(table.tallies, min(classes, MOST_TALLIES)),
    )


def _on_trial(candidates: Structs) -> int:
    return len(candidates) if len(candidates) > MOST_NUMBERS else 0


def _sketch_columns(candidates: Structs) -> int:
    return -(-_on_trial(candidates) // _SKETCH_STEP) * _SKETCH_STEP


def _roster(places: Structs, candidates: Structs, sketches: Structs, evidence: Doubles) -> Roster:
    keys, count = candidates["key"], _on_trial(candidates)
    owners = np.argsort(keys)[np.count_nonzero(keys == 0) :]
    trial = grown(sketches, count), grown(evidence, count)
    return Roster(places, candidates, *trial, keys[owners], owners)


def with_roster(table: EntityTable, places: Structs, candidates: Structs) -> EntityTable:
    return table._replace(
        roster=_roster(places, candidates, table.roster.stream_sketches, table.roster.evidence),
        moments=_widened(table.moments, len(places)),
        sketches=_widened(table.sketches, _sketch_columns(candidates)),
    )


def row_arrays(table: EntityTable) -> Arrays:
    return {name: getattr(table, name) for name in ("entities", "moments", "sketches", "tallies")}


def stored_arrays(table: EntityTable, *, with_rows: bool = True) -> Arrays:
    rows = {name: it[: entity_count(table)] for name, it in row_arrays(table).items() if with_rows}
    roster = table.roster._asdict()
    del roster["sorted_keys"], roster["key_owners"]
    return copied({"stream": table.stream, "class_counts": table.class_counts, **roster, **rows})


def restored(arrays: Arrays, name: str, item: np.dtype[np.void], *shape: int) -> Structs:
    """Unlike `from_fields`, it gives an array that owns its memory, and so can be resized."""
    array = np.zeros(shape, item)
    for field in item.names or ():
        array[field] = arrays[f"{name}.{field}"]
    return array


def restored_table(
    arrays: Arrays, max_entities: int, load_rows: Callable[[Arrays], None] | None
) -> EntityTable:
    """`load_rows` fills the rows, where `arrays` lacks them."""
    stream, class_counts = restored(arrays, "stream", STREAM, 1), arrays["class_counts"].copy()
    count = int(stream[0]["entities"])
    candidates = restored(arrays, "candidates", CANDIDATE, len(arrays["candidates.key"]))
    places = restored(arrays, "places", PLACE, min(len(candidates), MOST_NUMBERS))
    sketches = restored(arrays, "stream_sketches", SKETCH, _on_trial(candidates))
    layouts = {
        "entities": (ENTITY, (count,)),
        "moments": (MOMENTS, (count, len(places))),
        "sketches": (SKETCH, (count, _sketch_columns(candidates))),
        "tallies": (TALLY, (count, min(len(class_counts), MOST_TALLIES))),
    }
    rows = {
        name: np.zeros(shape, item) if load_rows else restored(arrays, name, item, *shape)
        for name, (item, shape) in layouts.items()
    }
    if load_rows:
        load_rows(rows)
    entities = rows["entities"]
    return EntityTable(
        max_entities,
        stream,
        class_counts,
        _roster(places, candidates, sketches, arrays["evidence"]),
        entities,
        rows["moments"],
        rows["sketches"],
        rows["tallies"],
        np.zeros(count, np.bool_),
        index_of(entities, count, links_of(np.argsort(entities["seen"]), count)),
    )
