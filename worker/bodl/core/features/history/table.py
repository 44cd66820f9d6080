"""The two tables of history, their growth and their stored form.

One has a row for each entity. The other has a row for each link: a code's value, or a pair. A row
never moves, refers to no other row and holds absolute times, so it can be stored by itself. Rows
are handed out in order and then reused, so which key has which row follows from the stream alone.
"""

from typing import Any, NamedTuple

import numpy as np

from bodl.core.features.history.aggregate import ENTITY_CELL_BYTES, LINK_CELL_BYTES
from bodl.core.features.history.aggregates.arrivals import GAP_FIELDS
from bodl.core.features.history.aggregates.labels import LABEL_FIELDS, STREAM_FIELDS, TALLY
from bodl.core.features.history.census import CENSUS_FIELDS
from bodl.core.features.history.clock import CLOCK_FIELDS
from bodl.core.features.history.walk import GROUPS
from bodl.native.arrays import Arrays, Bytes, Structs, copied, struct_of
from bodl.native.index import Index, index_of, links_of
from bodl.storage.row_log import RowLog

CHANGED, IN_USE = 1, 2  # Since the last save, and by the steps at hand.
_LEAST_ROWS = 1024
_GROWTH = 1.25  # Unused rows count against the bytes for each entity.

_KEY_FIELDS = [
    ("key", np.uint64),
    ("seen", np.int64),  # The stream's `sightings` when it last came. No two are equal.
]
_TIME_FIELDS = [("first_ms", np.int64), ("last_ms", np.int64), ("events", np.int32)]
ENTITY = np.dtype([*_KEY_FIELDS, *LABEL_FIELDS, *_TIME_FIELDS, *GAP_FIELDS])
# `owners` are the keys that it links, so that an entity can be erased with all its pairs.
LINK = np.dtype([*_KEY_FIELDS, ("owners", np.uint64, 2), *_TIME_FIELDS])
TAG = np.dtype([("tag", np.uint32)])
SIZES = struct_of(np.int64, "count", "evictions")
STREAM = np.dtype(
    [
        ("sightings", np.int64),
        ("events", np.int64),
        ("review_at", np.int64),  # Events.
        ("labels", np.int64),
        ("lag", np.float64),  # Events from an event to its label, lately.
        ("recent_labels", np.float64, GROUPS),
        *CLOCK_FIELDS,
        *STREAM_FIELDS,
        *CENSUS_FIELDS,
    ]
)


class Rows(NamedTuple):
    limit: int
    sizes: Structs  # One struct.
    heads: Structs
    cells: Structs  # [row, place], as bytes that each aggregate reads in its own way.
    tallies: Structs  # [row, place]. Links have none.
    tags: Structs  # By row: its subject's. 0 if it has not come since format version 2.
    changed: Bytes  # By row: 0, CHANGED or IN_USE. Not state.
    lookup: Index  # Not state.

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.sizes[0]["count"])


def _cell(size: int) -> np.dtype[Any]:
    return np.dtype([("bytes", np.uint8, size)])


def new_rows(limit: int, head: np.dtype[Any]) -> Rows:
    cell = _cell(ENTITY_CELL_BYTES if head == ENTITY else LINK_CELL_BYTES)
    others = np.zeros((0, int(head == LINK)), cell), np.zeros((0, 0), TALLY), np.zeros(0, TAG)
    return rows_of(limit, np.zeros(1, SIZES), np.zeros(0, head), *others)


def rows_of(limit: int, sizes: Structs, heads: Structs, *others: Structs) -> Rows:
    cells, tallies, tags = others
    count = sizes["count"] = len(heads)
    lookup = index_of(heads, count, links_of(np.argsort(heads["seen"]), count))
    return Rows(limit, sizes, heads, cells, tallies, tags, np.zeros(count, np.uint8), lookup)


def with_rows_for(rows: Rows, newcomers: int) -> Rows:
    """Use only the table that is returned: the old one's arrays have been resized under it."""
    count, size = rows.count, len(rows.heads)
    if count + newcomers <= size or size >= rows.limit:
        return rows
    size = min(max(count + newcomers, int(size * _GROWTH), _LEAST_ROWS), rows.limit)
    for array in (*by_name(rows).values(), rows.changed):
        # In place, since a copy would double the memory for a moment. Views go with the old table.
        array.resize((size, *array.shape[1:]), refcheck=False)
    return rows._replace(lookup=index_of(rows.heads, count, rows.lookup.links))


def widened(array: Structs, width: int) -> Structs:
    if width <= array.shape[1]:
        return array
    wider = np.zeros((len(array), width), array.dtype)
    wider[:, : array.shape[1]] = array
    return wider


def by_name(rows: Rows) -> Arrays:
    """The names are those in the blocks that releases have written."""
    return {
        "entities": rows.heads,
        "moments": rows.cells,
        "tallies": rows.tallies,
        "tags": rows.tags,
    }


def stored(rows: Rows, prefix: str, log: RowLog | None) -> tuple[dict[str, Any], Arrays]:
    """Given a log, a large table goes to it, as far as it has changed since last time."""
    arrays, saved = by_name(rows), None
    if log:
        changed = np.flatnonzero(rows.changed)
        rows.changed[changed] = 0
        saved = log.save(arrays, rows.count, changed)
    facts = {
        "rows": saved,
        "shape": [rows.count, rows.cells.shape[1], rows.tallies.shape[1]],
        "evictions": int(rows.sizes[0]["evictions"]),
    }
    return facts, copied(
        {prefix + name: it[: rows.count] for name, it in arrays.items() if not saved}
    )


def restored(arrays: Arrays, name: str, item: np.dtype[Any], *shape: int) -> Structs:
    """Unlike `from_fields`, it gives an array that owns its memory, and so can be resized."""
    array = np.zeros(shape, item)
    for field in item.names or ():
        array[field] = arrays[f"{name}.{field}"]
    return array


def restored_rows(
    like: Rows, facts: dict[str, Any], arrays: Arrays, prefix: str, log: RowLog | None
) -> Rows:
    count, *widths = facts["shape"]
    shapes = (count,), *((count, width) for width in widths), (count,)
    named = {
        name: np.zeros(shape, it.dtype)
        if facts["rows"]
        else restored(arrays, prefix + name, it.dtype, *shape)
        for (name, it), shape in zip(by_name(like).items(), shapes, strict=True)
    }
    if facts["rows"]:
        if log is None:
            raise ValueError("The rows are in blocks, and there is no log of them.")
        log.load(facts["rows"], named)
    like.sizes["evictions"] = facts["evictions"]
    return rows_of(like.limit, like.sizes, *named.values())
