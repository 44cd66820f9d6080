"""The join's tables. Each finds a row by the hash of an id, and keeps its rows in order of arrival.

Which row an entry gets has no effect on any result.
"""

from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Flags, Int64s, Structs, struct_of
from bodl.native.index import NO_ROW, Index, add, find, index_of, links_of, next_newer, remove
from bodl.native.jit import inlined, kernel, subroutine

_KEYED = [("key", np.uint64), ("number", np.int64)]

# An event's `flags`.
LABELLED = 1  # A real label has come.
LEARNED = 2  # It is kept only for labels that are yet to come.
BARE = 4  # It can no longer be learned, and only its place in history is kept.

EVENT = np.dtype(
    [
        *_KEYED,
        # Where the event log has the rest of it, or 0. During a batch, -1 less its slot.
        ("block", np.int32),
        ("size", np.uint32),  # What it is reckoned to cost, in bytes.
        ("word", np.uint16),  # Within the block.
        ("label", np.uint16),  # A place in the join's classes, from 1.
        ("flags", np.uint8),
    ]
)
EARLY_LABEL = np.dtype(
    [
        *_KEYED,
        ("label", np.uint64),
        ("weight", np.float32),
        ("size", np.uint32),
        ("partition", np.int32),
    ]
)
# An id that has left the join, kept to tell a duplicate or an expired label from an early one.
SETTLED_ID = np.dtype([*_KEYED, ("outcome", np.uint8)])
EXPIRED, JOINED, UNSAMPLED = range(3)

_SIZES = struct_of(np.int64, "count", "used", "free")  # `free` starts a chain through the links.
_LEAST_ROWS = 64
_GROWTH = 1.25
_BUCKETS_PER_ROW = 1.5


class KeyedTable(NamedTuple):
    sizes: Structs  # One struct.
    rows: Structs
    changed: Flags  # By row. Not state.
    lookup: Index  # Not state.


def new_table(item: np.dtype[Any]) -> KeyedTable:
    return table_of(np.zeros(0, item))


def table_of(rows: Structs) -> KeyedTable:
    """It takes the array over, which must own its memory."""
    count = int(np.count_nonzero(rows["key"]))
    # Unused rows have the number 0, and so come first.
    order = np.argsort(rows["number"], kind="stable")
    links = links_of(order[len(rows) - count :], len(rows))
    sizes = np.array([(count, len(rows), NO_ROW)], _SIZES)
    _chain(sizes, links, order[: len(rows) - count])
    del order
    lookup = index_of(rows, len(rows), links, _BUCKETS_PER_ROW)
    return KeyedTable(sizes, rows, np.zeros(len(rows), np.bool_), lookup)


@kernel
def _chain(sizes: Structs, links: Any, unused: Int64s) -> None:
    for row in unused:
        links[row + 1, 0], sizes[0]["free"] = sizes[0]["free"], row


def with_space(table: KeyedTable, newcomers: int, most: int) -> KeyedTable:
    """Use only the table that is returned: the old one's arrays have been resized under it."""
    count, used, _ = table.sizes.item()
    most = max(most, count) + 1
    if min(count + newcomers, most) <= len(table.rows):
        return table
    length = min(max(count + newcomers, int(len(table.rows) * _GROWTH), _LEAST_ROWS), most)
    # In place, since a copy would double the memory for a moment. No view of them is kept.
    table.lookup.buckets.resize(0, refcheck=False)
    table.rows.resize(length, refcheck=False)
    table.changed.resize(length, refcheck=False)
    return table._replace(lookup=index_of(table.rows, used, table.lookup.links, _BUCKETS_PER_ROW))


def in_order(table: KeyedTable) -> Structs:
    """A copy of the rows in use, the oldest first."""
    rows = table.rows[table.rows["key"] != 0]
    ordered: Structs = rows[np.argsort(rows["number"], kind="stable")]
    return ordered


@inlined
def row_of(table: KeyedTable, key: np.uint64) -> int:
    return find(table.lookup, table.rows, key) if key else NO_ROW


@kernel
def find_rows(table: KeyedTable, keys: Any, rows: Int64s) -> None:
    for index in range(len(keys)):
        rows[index] = row_of(table, keys[index])


@inlined
def oldest(table: KeyedTable) -> int:
    return next_newer(table.lookup, NO_ROW)


@subroutine
def insert(table: KeyedTable, key: np.uint64, number: int) -> int:
    sizes = table.sizes[0]
    row = int(sizes["free"])
    if row == NO_ROW:
        row = int(sizes["used"])
        sizes["used"] += 1
    else:
        sizes["free"] = table.lookup.links[row + 1, 0]
    sizes["count"] += 1
    table.rows[row]["key"], table.rows[row]["number"], table.changed[row] = key, number, True
    add(table.lookup, table.rows, row)
    return row


@subroutine
def delete(table: KeyedTable, row: int) -> None:
    sizes = table.sizes[0]
    remove(table.lookup, table.rows, row)
    table.rows[row]["key"], table.rows[row]["number"], table.changed[row] = 0, 0, True
    table.lookup.links[row + 1, 0], sizes["free"] = sizes["free"], row
    sizes["count"] -= 1
