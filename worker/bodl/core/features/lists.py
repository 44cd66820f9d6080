"""What an array holds, whatever its order: its length, the sums of its numbers and its members.

A reader names an array's values by their positions, as in `items.0.price`. That entry adds to
`items:count` and `items.price:sum`, and the text of `items.0.sku` is a member of `items.sku:has`.
"""

from typing import NamedTuple

import numpy as np

from bodl.core.features.derived import SEPARATOR
from bodl.native.arrays import Bytes, Doubles, Int64s
from bodl.native.jit import inlined, kernel, subroutine
from bodl.read.batch import Features, category_key, features_from_rows, is_category, number_key

DETAILS = ("count", "sum", "has")
MOST_ADDED = 256  # For one record.
_COUNT, _SUM, _HAS = range(len(DETAILS))
_ENDINGS = np.frombuffer("".join(f"{SEPARATOR}{it:5}" for it in DETAILS).encode(), np.uint8)
_LENGTHS = tuple(len(SEPARATOR + it) for it in DETAILS)
_ENDING_BYTES = max(_LENGTHS)
_DOT, _ZERO, _NINE = b".09"
_LONGEST_INDEX = 4  # Longer runs of digits are ids, in a map.
_LARGEST = 1e30


class _Cursor(NamedTuple):
    out: Features
    ends: Int64s  # Of the entries and of the text, and the first entry that this row has added.


@inlined
def _index_after(text: Bytes, dot: int, end: int) -> int:
    """Where the position that follows this byte ends, or -1 if it is no dot before a position."""
    at = dot + 1
    while at < end and _ZERO <= text[at] <= _NINE:
        at += 1
    is_whole = text[dot] == _DOT and (at == end or text[at] == _DOT)
    return at if is_whole and 0 < at - dot - 1 <= _LONGEST_INDEX else -1


@inlined
def _first_index(text: Bytes, start: int, end: int) -> int:
    for at in range(start, end):
        if text[at] == _DOT and _index_after(text, at, end) >= 0:
            return at
    return -1


@inlined
def has_index(text: Bytes, start: int, end: int) -> bool:
    return _first_index(text, start, end) >= 0


@kernel
def _measure(features: Features, sizes: Int64s) -> None:
    """The most entries and bytes of names that can be added."""
    for row in range(len(features.starts) - 1):
        added = longest = 0
        for entry in range(features.starts[row], features.starts[row + 1]):
            start, end = features.spans[entry, 0], features.spans[entry, 1]
            if has_index(features.text, start, end):
                added, longest = added + 2, max(longest, end - start + _ENDING_BYTES)
        sizes[0] += min(added, MOST_ADDED)
        sizes[1] += (min(added, MOST_ADDED) + 1) * longest


@subroutine
def _entry_for(cursor: _Cursor, entry: int, end: int, detail: int, first: int) -> int:
    """The row's entry for a detail of this one's name up to `end`, less its positions. Or -1."""
    out, ends = cursor
    at, start, written = int(np.int64(out.spans[entry, 0])), ends[1], ends[1]
    while at < end:
        after = _index_after(out.text, at, end)
        if after >= 0:
            at = after
        else:
            out.text[written] = out.text[at]
            at, written = at + 1, written + 1
    for byte in range(_LENGTHS[detail]):
        out.text[written + byte] = _ENDINGS[detail * _ENDING_BYTES + byte]
    written += _LENGTHS[detail]
    key, span = number_key(out.text, start, written), out.spans[entry]
    if detail == _HAS:
        key = category_key(key, out.text, int(np.int64(span[2])), int(np.int64(span[3])))
    for other in range(ends[0] - 1, first - 1, -1):
        if out.keys[other] == key:
            return other if other >= ends[2] else -1  # A field of the very same name stands.
    added = int(ends[0])
    if added - ends[2] == MOST_ADDED:
        return -1
    out.keys[added], out.values[added] = key, 0.0
    out.spans[added, 0], out.spans[added, 1] = start, written
    out.spans[added, 2] = span[2] if detail == _HAS else -1
    out.spans[added, 3] = span[3] if detail == _HAS else -1
    ends[0], ends[1] = added + 1, written
    return added


@inlined
def _add_member(cursor: _Cursor, entry: int, first: int) -> None:
    out = cursor.out
    start, end = int(np.int64(out.spans[entry, 0])), int(np.int64(out.spans[entry, 1]))
    dot, position, values = _first_index(out.text, start, end), 0, out.values
    if dot < 0:
        return
    for at in range(dot + 1, _index_after(out.text, dot, end)):
        position = 10 * position + int(np.int64(out.text[at])) - _ZERO
    count = _entry_for(cursor, entry, dot, _COUNT, first)
    if count >= 0:
        values[count] = max(values[count], position + 1.0)
    is_member = is_category(out.keys[entry])
    if is_member or abs(values[entry]) < _LARGEST:
        found = _entry_for(cursor, entry, end, _HAS if is_member else _SUM, first)
        if found >= 0:
            values[found] = 1.0 if is_member else values[found] + values[entry]


@kernel
def _append(own: Features, cursor: _Cursor) -> None:
    out, ends = cursor
    for row in range(len(own.starts) - 1):
        first = ends[0]
        for entry in range(own.starts[row], own.starts[row + 1]):
            out.keys[ends[0]], out.values[ends[0]] = own.keys[entry], own.values[entry]
            for edge in range(4):
                out.spans[ends[0], edge] = own.spans[entry, edge]
            ends[0] += 1
        ends[2] = ends[0]
        for entry in range(first, ends[2]):
            _add_member(cursor, entry, first)
        out.starts[row + 1] = ends[0]


def with_lists(features: Features) -> Features:
    """The rows, each followed by what its arrays hold."""
    sizes = np.zeros(2, np.int64)
    _measure(features, sizes)
    if not sizes[0]:
        return features
    size, text = len(features.keys) + sizes[0], np.empty(len(features.text) + sizes[1], np.uint8)
    text[: len(features.text)] = features.text
    values: Doubles = np.empty(size)
    arrays = np.empty(size, np.uint64), values, np.empty((size, 4), np.int32)
    out, ends = Features(np.zeros_like(features.starts), *arrays, text), np.zeros(3, np.int64)
    ends[1] = len(features.text)
    _append(features, _Cursor(out, ends))
    keys, values, spans = out.keys[: ends[0]], values[: ends[0]], out.spans[: ends[0]]
    return Features(out.starts, keys, values, spans, text[: ends[1]])


def warm_up() -> None:
    with_lists(features_from_rows([{"list.0": 1.0}]))
