"""Stores a waiting event's features densely: a number takes 6 bytes in place of 16.

The book numbers the keys of numeric features as they first come. A stored feature is a code of 16
bits, then its key if the book lacks it, then its value: in 32 bits, if that loses nothing.
"""

from collections.abc import Mapping

import numpy as np

from bodl.native.arrays import Int64s, Keys, Structs, grown
from bodl.native.byte_rows import ByteRows, bytes_of, copy_rows
from bodl.native.index import NO_ROW, Index, add, find, index_of, links_of
from bodl.native.jit import inlined, kernel
from bodl.read.batch import is_category

DENSE_PART = "features"
MOST_KEYS = 4096
_IS_DOUBLE = 1 << 15
_ROW = np.dtype([("key", np.uint64)])
_Halves = Structs  # Of 16 bits.


@kernel
def _enter(book: Structs, lookup: Index, count: int, keys: Keys) -> int:
    for key in keys:
        if count < len(book) and not is_category(key) and find(lookup, book, key) == NO_ROW:
            book[count]["key"] = key
            add(lookup, book, count)
            count += 1
    return count


@inlined
def _write(data: _Halves, at: int, bits: np.uint64, halves: int) -> int:
    for half in range(halves):
        data[at + half] = bits >> np.uint64(16 * half) & np.uint64(0xFFFF)
    return at + halves


@inlined
def _read(data: _Halves, at: int, halves: int) -> np.uint64:
    bits = np.uint64(0)
    for half in range(halves):
        bits |= np.uint64(data[at + half]) << np.uint64(16 * half)
    return bits


@kernel
def _pack(
    book: Structs, lookup: Index, keys: ByteRows, values: ByteRows, data: _Halves, ends: Int64s
) -> None:
    """The rows count in items, which are 64-bit."""
    at = 0
    for row in range(len(ends)):
        for entry in range(keys.lengths[row]):
            key, value = (
                keys.data[keys.starts[row] + entry],
                values.data[values.starts[row] + entry],
            )
            code, single = find(lookup, book, np.uint64(key)) + 1, np.float32(value)
            data[at] = code if single == value else code + _IS_DOUBLE
            at = _write(data, at + 1, np.uint64(key), 0 if code else 4)
            if single == value:
                at = _write(data, at, np.uint64(np.float32(single).view(np.uint32)), 2)
            else:
                at = _write(data, at, np.float64(value).view(np.uint64), 4)
        ends[row] = at


@kernel
def _unpack(book: Structs, rows: ByteRows, keys: Keys, values: Structs, ends: Int64s) -> None:
    """The rows count in halves."""
    data, count = rows.data, 0
    for row in range(len(ends)):
        at = rows.starts[row]
        while at < rows.starts[row] + rows.lengths[row]:
            code, is_double = data[at] % _IS_DOUBLE, data[at] >= _IS_DOUBLE
            keys[count] = book[code - 1]["key"] if code else _read(data, at + 1, 4)
            at += 1 if code else 5
            if is_double:
                values[count] = np.uint64(_read(data, at, 4)).view(np.float64)
            else:
                values[count] = np.uint32(_read(data, at, 2)).view(np.float32)
            at, count = at + (4 if is_double else 2), count + 1
        ends[row] = count


def _in_items(rows: ByteRows, item: type) -> ByteRows:
    size = np.dtype(item).itemsize
    return ByteRows(rows.starts // size, rows.lengths // size, rows.data.view(item))


def _in_bytes(ends: Int64s, items: Structs) -> ByteRows:
    lengths = np.diff(ends, prepend=0)
    return ByteRows((ends - lengths) * items.itemsize, lengths * items.itemsize, bytes_of(items))


class KeyBook:
    def __init__(self, keys: Keys | None = None) -> None:
        known = np.zeros(0, np.uint64) if keys is None else keys
        self._count, self._book = len(known), grown(known, MOST_KEYS).view(_ROW)
        self._lookup = index_of(self._book, len(known), links_of(np.arange(len(known)), len(known)))

    @property
    def keys(self) -> Keys:
        keys: Keys = self._book["key"][: self._count].copy()
        return keys

    def enter(self, keys: Keys) -> None:
        """Those of every event, in order, so that batching changes no code."""
        self._count = _enter(self._book, self._lookup, self._count, keys)

    def packed(self, parts: Mapping[str, ByteRows]) -> dict[str, ByteRows]:
        """The parts, with a dense one in place of the learner's keys and values."""
        rest = dict(parts)
        keys, values = _in_items(rest.pop("keys"), np.uint64), _in_items(rest.pop("values"), float)
        data, ends = np.empty(9 * keys.lengths.sum(), np.uint16), np.empty_like(keys.starts)
        _pack(self._book, self._lookup, keys, values, data, ends)
        return rest | {DENSE_PART: _in_bytes(ends, data)}

    def unpacked(self, parts: Mapping[str, ByteRows]) -> dict[str, ByteRows]:
        """The parts that differ once the dense one is opened. An event may have either form."""
        dense = parts[DENSE_PART]
        if not dense.lengths.any():
            return {}
        most, ends = int(dense.lengths.sum()) // 6, np.empty(len(dense.starts), np.int64)
        opened: dict[str, Structs] = {"keys": np.empty(most, np.uint64), "values": np.empty(most)}
        # The log may hold a part at an odd address, so the rows are first laid end to end.
        data, starts = (
            np.empty(dense.lengths.sum(), np.uint8),
            dense.lengths.cumsum() - dense.lengths,
        )
        copy_rows(*dense, data, starts)
        halves = _in_items(ByteRows(starts, dense.lengths, data), np.uint16)
        _unpack(self._book, halves, opened["keys"], opened["values"], ends)
        changed = {DENSE_PART: dense._replace(lengths=np.zeros_like(dense.lengths))}
        for name, items in opened.items():
            rows, plain = _in_bytes(ends, items), parts[name]
            if plain.lengths.any():
                starts = np.where(plain.lengths, plain.starts + len(rows.data), rows.starts)
                data = np.concatenate((rows.data, plain.data))
                rows = ByteRows(starts, rows.lengths + plain.lengths, data)
            changed[name] = rows
        return changed


def warm_up() -> None:
    book, keys = KeyBook(), np.full(1, 2, np.uint64)
    book.enter(keys)
    plain = dict.fromkeys(("keys", "values"), _in_bytes(np.ones(1, np.int64), keys))
    book.unpacked(plain | book.packed(plain))
