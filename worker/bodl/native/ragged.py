"""Numbered rows of any length in one array: the storage of the memory and of pending records.

A row is always written at the end. Kernels check for space first, and `with_space` packs the live
rows into a new array when there is none.
"""

from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Int32s, Int64s, Structs, grown
from bodl.native.jit import inlined, kernel, view_maker


class RaggedRows(NamedTuple):
    starts: Int64s
    lengths: Int32s
    items: Structs
    end: Int64s  # One number: the first unused item.


def rows_of(lengths: Int32s, items: Structs) -> RaggedRows:
    """Rows whose items lie end to end."""
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    return RaggedRows(starts, lengths, items, np.array([len(items)], np.int64))


def empty_rows(count: int, item: np.dtype[Any]) -> RaggedRows:
    return rows_of(np.zeros(count, np.int32), np.zeros(0, item))


@view_maker
def row_items(rows: RaggedRows, row: int) -> Structs:
    return rows.items[rows.starts[row] : rows.starts[row] + rows.lengths[row]]


@inlined
def has_space(rows: RaggedRows, items: int) -> bool:
    return bool(rows.end[0] + items <= len(rows.items))


@view_maker
def rewrite(rows: RaggedRows, row: int, length: int) -> Structs:
    """Give a row fresh space, for the caller to fill."""
    rows.starts[row], rows.lengths[row] = rows.end[0], length
    rows.end[0] += length
    return row_items(rows, row)


@kernel
def _gather(starts: Int64s, lengths: Int32s, words_per_item: int, old: Int32s, new: Int32s) -> None:
    end = 0
    for row in range(len(starts)):
        source = old[starts[row] * words_per_item :]
        target = new[end : end + lengths[row] * words_per_item]
        for word in range(len(target)):
            target[word] = source[word]
        end += len(target)


def packed(rows: RaggedRows, spare: int = 0) -> RaggedRows:
    """The same rows in order and without gaps, followed by space for `spare` items."""
    live = int(rows.lengths.sum())
    items = np.empty(live + spare, rows.items.dtype)
    words = rows.items.view(np.int32), items.view(np.int32)
    _gather(rows.starts, rows.lengths, items.itemsize // 4, *words)
    return rows_of(rows.lengths, items[:live])._replace(items=items)


def with_space(rows: RaggedRows, items: int) -> RaggedRows:
    if has_space(rows, items):
        return rows
    return packed(rows, spare=max(int(rows.lengths.sum()) // 2, 16 * items, 4096))


def with_count(rows: RaggedRows, count: int) -> RaggedRows:
    return rows._replace(starts=grown(rows.starts, count), lengths=grown(rows.lengths, count))
