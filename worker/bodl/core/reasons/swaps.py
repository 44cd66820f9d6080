"""Rows that mix an event's entries with a typical event's, for the model to predict."""

import numpy as np

from bodl.native.arrays import Bytes, Int64s
from bodl.native.jit import inlined, kernel
from bodl.read.batch import Features, features_from_rows


def _blank(rows: int, entries: int, text: Bytes) -> Features:
    starts, keys = np.zeros(rows + 1, np.int64), np.empty(entries, np.uint64)
    return Features(starts, keys, np.empty(entries), np.empty((entries, 4), np.int32), text)


@inlined
def _copy_entry(source: Features, entry: int, target: Features, at: int) -> None:
    target.keys[at], target.values[at] = source.keys[entry], source.values[entry]
    for edge in range(4):
        target.spans[at, edge] = source.spans[entry, edge]


@kernel
def _name_bytes(features: Features, row: int) -> int:
    size = 0
    for entry in range(features.starts[row], features.starts[row + 1]):
        size += features.spans[entry, 1] - features.spans[entry, 0]
    return size


@kernel
def _fill_pool(features: Features, row: int, typical: Features, pool: Features) -> None:
    at, end = 0, len(typical.text)
    for entry in range(features.starts[row], features.starts[row + 1]):
        pool.keys[at], pool.values[at] = features.keys[entry], features.values[entry]
        pool.spans[at, 0] = end
        for position in range(features.spans[entry, 0], features.spans[entry, 1]):
            pool.text[end], end = features.text[position], end + 1
        pool.spans[at, 1] = end
        pool.spans[at, 2] = pool.spans[at, 3] = -1 if features.spans[entry, 2] < 0 else 0
        at += 1
    for other, start in enumerate(typical.starts):
        pool.starts[other + 1] = at + start
    for entry in range(len(typical.keys)):
        _copy_entry(typical, entry, pool, at + entry)


def pooled(features: Features, row: int, typical: Features) -> Features:
    """That row, with its names but with empty categories, and then the typical rows."""
    size = features.starts.item(row + 1) - features.starts.item(row) + len(typical.keys)
    text = np.empty(len(typical.text) + _name_bytes(features, row), np.uint8)
    text[: len(typical.text)] = typical.text
    pool = _blank(1 + typical.rows, size, text)
    _fill_pool(features, row, typical, pool)
    return pool


@inlined
def _is_in(groups: Int64s, entry: int, group: int) -> bool:
    found = False
    for row in range(len(groups)):
        found |= groups[row, entry] == group
    return found


@kernel
def _fill_variants(pool: Features, groups: Int64s, count: int, first: int, out: Features) -> int:
    at = 0
    for variant in range(len(out.starts) - 1):
        other, group = first + variant // (count + 1), variant % (count + 1)
        for row in (0, other + 1):
            is_start = (row == 0) == (other % 2 == 0)
            for entry in range(pool.starts[row], pool.starts[row + 1]):
                if _is_in(groups, entry, group) != is_start:
                    _copy_entry(pool, entry, out, at)
                    at += 1
        out.starts[variant + 1] = at
    return at


def variants(pool: Features, groups: Int64s, count: int, typical: range) -> Features:
    """For each of those typical rows, one row for each swapped group and one with no swap.

    An even one's rows start from the event, and an odd one's from the typical row.
    """
    start = pool.starts.item
    most = len(typical) * start(1) + start(typical.stop + 1) - start(typical.start + 1)
    out = _blank(len(typical) * (count + 1), most * (count + 1), pool.text)
    size = _fill_variants(pool, np.ascontiguousarray(groups), count, typical.start, out)
    return Features(out.starts, out.keys[:size], out.values[:size], out.spans[:size], out.text)


def warm_up() -> None:
    features = features_from_rows([{"number": 1}])
    variants(pooled(features, 0, features), np.zeros((1, 2), np.int64), 1, range(1))
