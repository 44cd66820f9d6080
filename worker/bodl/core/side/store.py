"""Millions of small values by key, in flat arrays that are saved by what has changed.

A value is MessagePack. It lies in the shelf of the least width that fits it, so a few long values
cost the short ones nothing. Which row it gets has no effect on any result.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import numpy as np
import xxhash

from bodl.core.join import tables
from bodl.core.join.tables import KeyedTable, delete, insert, oldest, row_of
from bodl.native.arrays import Arrays, Bytes, Flags, Int64s, Keys, Structs
from bodl.native.index import NO_ROW
from bodl.native.jit import kernel, subroutine
from bodl.storage.blocks import BlockStore
from bodl.storage.row_log import RowLog

_HEAD = np.dtype([("key", np.uint64), ("number", np.int64), ("length", np.int32)])
_LEAST_WIDTH, _MOST_ROWS = 16, 2**30
_UINT64 = 0xCF  # What MessagePack writes before a key.
_MISSING = 0, b""
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


def key_of(*parts: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(parts).encode("utf-8", "surrogatepass")) or 1


@functools.lru_cache(1 << 12)
def _width_for(length: int) -> int:
    """16, 24, 32, 48, 64 and so on."""
    width = max(1 << (length - 1).bit_length(), _LEAST_WIDTH)
    return width * 3 // 4 if _LEAST_WIDTH < width >= length * 4 / 3 else width


@subroutine
def _erase(index: KeyedTable, data: Bytes, row: int) -> None:
    delete(index, row)
    for at in range(data.shape[1]):
        data[row, at] = 0


@kernel
def _remove(index: KeyedTable, data: Bytes, keys: Keys, up_to_number: int) -> None:
    for key in keys:
        row = row_of(index, key)
        if row != NO_ROW:
            _erase(index, data, row)
    row = oldest(index)
    while row != NO_ROW and index.rows[row]["number"] <= up_to_number:
        _erase(index, data, row)
        row = oldest(index)


@kernel
def _add(index: KeyedTable, heads: Structs, rows: Int64s) -> None:
    for at in range(len(heads)):
        rows[at] = insert(index, heads[at]["key"], heads[at]["number"])
        index.rows[rows[at]]["length"] = heads[at]["length"]


@kernel
def _find_marked(data: Bytes, marks: Keys, found: Flags) -> None:
    for row in range(len(data)):
        for at in range(data.shape[1] - 8):
            if data[row, at] == _UINT64:
                number, low, high = np.uint64(0), 0, len(marks)
                for byte in range(1, 9):
                    number = number << np.uint64(8) | np.uint64(data[row, at + byte])
                while low < high:
                    middle = (low + high) // 2
                    found[row] |= marks[middle] == number
                    low, high = (middle + 1, high) if marks[middle] < number else (low, middle)


def _is_about(heads: Structs, data: Bytes, keys: Keys) -> Flags:
    """Whether a row has one of these keys, which are sorted, or its value holds one."""
    found = np.isin(heads["key"], keys)
    _find_marked(np.require(data, requirements="W"), keys, found)
    return found


def _sorted(keys: Iterable[int]) -> Keys:
    return np.unique(np.fromiter(keys, np.uint64))


class _Shelf:
    def __init__(self, width: int, rows: int, blocks: BlockStore) -> None:
        self.index, self.log = tables.new_table(_HEAD), RowLog(blocks)
        self.data: Bytes = np.zeros((rows, width), np.uint8)

    def find(self, keys: Keys) -> dict[int, tuple[int, bytes]]:
        """Those that it has, each with its number and its value."""
        rows = np.empty(len(keys), np.int64)
        tables.find_rows(self.index, keys, rows)
        rows = rows[rows != NO_ROW]
        data, width = self.data[rows].tobytes(), self.data.shape[1]
        heads = zip(range(0, len(data), width), self.index.rows[rows].tolist(), strict=True)
        return {key: (number, data[at : at + length]) for at, (key, number, length) in heads}

    def add(self, entries: list[tuple[int, int, bytes]]) -> None:
        width, rows = self.data.shape[1], np.empty(len(entries), np.int64)
        self.index = tables.with_space(self.index, len(entries), _MOST_ROWS)
        self.data.resize((len(self.index.rows), width), refcheck=False)  # No view of it is kept.
        heads = np.empty(len(entries), _HEAD)
        keys, numbers, values = zip(*entries, strict=True)
        heads["key"], heads["number"] = np.array(keys, np.uint64), numbers
        heads["length"] = list(map(len, values))
        _add(self.index, heads, rows)
        self.data[rows] = np.array(values, f"S{width}").view(np.uint8).reshape(-1, width)

    def state(self, by_change: bool) -> tuple[dict[str, Any], Arrays]:
        index, used, saved = self.index, int(self.index.sizes[0]["used"]), None
        if by_change:
            changed = np.flatnonzero(index.changed)
            saved = self.log.save({"heads": index.rows, "data": self.data}, used, changed)
            index.changed[changed] = False
        if saved:
            return {"rows": used, "saved": saved}, {}
        rows = np.flatnonzero(index.rows["key"])
        rows = rows[np.argsort(index.rows["number"][rows])]
        arrays = {"heads": index.rows[rows].view(np.uint8), "data": self.data[rows]}
        return {"rows": len(rows), "saved": None}, arrays

    def restore(self, facts: Mapping[str, Any], arrays: Arrays, prefix: str) -> None:
        heads = np.zeros(facts["rows"], _HEAD)
        if facts["saved"]:
            self.log.load(facts["saved"], {"heads": heads, "data": self.data})
        else:
            heads.view(np.uint8)[:], self.data[:] = (
                arrays[prefix + "heads"],
                arrays[prefix + "data"],
            )
        self.index = tables.table_of(heads)


class KeyValueStore:
    """A batch fetches its keys, works on their values, and settles what it has put."""

    def __init__(self, blocks: BlockStore) -> None:
        self.kept_writes: int | None = None  # A value is forgotten after so many later writes.
        self._blocks, self._writes, self._forgotten = blocks, 0, 0
        self._shelves: dict[int, _Shelf] = {}
        # The number of its write, and its bytes, which are None until a new value is encoded.
        self._open: dict[int, tuple[int, bytes | None]] = {}
        self._decoded: dict[int, Any] = {}
        self._put: dict[int, None] = {}  # In the order of their last writes.

    def __len__(self) -> int:
        return sum(int(shelf.index.sizes[0]["count"]) for shelf in self._shelves.values())

    @property
    def block_names(self) -> list[str]:
        return [name for shelf in self._shelves.values() for name in shelf.log.block_names]

    def keys(self) -> Keys:
        keys = np.concatenate(
            [np.zeros(0, np.uint64), *(it.index.rows["key"] for it in self._shelves.values())]
        )
        return np.sort(keys[keys != 0])

    def fetch(self, keys: Iterable[int]) -> None:
        """`get` is far quicker for keys that have been fetched together."""
        if wanted := {key: _MISSING for key in keys if key not in self._open}:
            self._open |= wanted
            array = np.fromiter(wanted, np.uint64, len(wanted))
            for shelf in self._shelves.values():
                self._open |= shelf.find(array)

    def get(self, key: int) -> Any:
        if key not in self._open:
            self.fetch([key])
        number, data = self._open[key]
        if number <= self._forgotten:
            return None
        if (value := self._decoded.get(key)) is None and data:
            value = self._decoded[key] = _decode(data)
        return value

    def encoded(self, keys: Iterable[int]) -> list[bytes]:
        """The values of keys that have been fetched. A missing one is empty."""
        found, forgotten = [], self._forgotten
        for key in keys:
            number, data = self._open[key]
            if data is None:
                data = _encode(self._decoded[key])
                self._open[key] = number, data
            found.append(data if number > forgotten else b"")
        return found

    def put(self, key: int, value: Any) -> None:
        """None deletes it."""
        self._writes = writes = self._writes + 1
        if self.kept_writes is not None and writes - self.kept_writes > self._forgotten:
            self._forgotten = writes - self.kept_writes
        self._open[key], self._decoded[key] = (writes, b"" if value is None else None), value
        self._put.pop(key, None)
        self._put[key] = None

    def settle(self) -> None:
        by_width: dict[int, list[tuple[int, int, bytes]]] = {}
        for key, data in zip(self._put, self.encoded(self._put), strict=True):
            if data:
                entry = key, self._open[key][0], data
                by_width.setdefault(_width_for(len(data)), []).append(entry)
        keys = np.fromiter(self._put, np.uint64, len(self._put))
        for shelf in self._shelves.values() if self._put else ():
            _remove(shelf.index, shelf.data, keys, self._forgotten)
        for width, entries in by_width.items():
            if width not in self._shelves:
                self._shelves[width] = _Shelf(width, 0, self._blocks)
            self._shelves[width].add(entries)
        self._open, self._decoded, self._put = {}, {}, {}

    def about(self, keys: Iterable[int]) -> list[int]:
        """Those of these keys that it has, and the keys of the values that hold one of them."""
        wanted, shelves = _sorted(keys), self._shelves.values()
        found = (it.index.rows["key"][_is_about(it.index.rows, it.data, wanted)] for it in shelves)
        return sorted(key for some in found for key in some.tolist())

    def erase(self, keys: Iterable[int]) -> None:
        """Delete all that is `about` these keys, and its older copies."""
        wanted = _sorted(keys)
        for key in self.about(wanted):
            self.put(key, None)
        self.settle()
        for shelf in self._shelves.values() if len(wanted) else ():
            shelf.log.drop_copies(
                lambda block: _is_about(block["heads"].view(_HEAD)[:, 0], block["data"], wanted),
                _MOST_ROWS,
            )

    def drop_older_copies(self) -> None:
        """The next save writes all the values anew."""
        for shelf in self._shelves.values():
            shelf.log.clear()

    def state(self, prefix: str, *, by_change: bool) -> tuple[dict[str, Any], Arrays]:
        shelves, arrays = [], dict[str, Any]()
        for width, shelf in sorted(self._shelves.items()):
            if shelf.index.sizes[0]["count"] or shelf.log.block_names:
                facts, own = shelf.state(by_change)
                shelves.append(facts | {"width": width})
                arrays |= {f"{prefix}{width}.{name}": it for name, it in own.items()}
        return {"writes": self._writes, "forgotten": self._forgotten, "shelves": shelves}, arrays

    def restore(self, facts: Mapping[str, Any], arrays: Arrays, prefix: str) -> None:
        self._writes, self._forgotten = facts["writes"], facts["forgotten"]
        for stored in facts["shelves"]:
            width = stored["width"]
            shelf = self._shelves[width] = _Shelf(width, stored["rows"], self._blocks)
            shelf.restore(stored, arrays, f"{prefix}{width}.")


def warm_up() -> None:
    store = KeyValueStore(BlockStore())
    for _ in range(2):
        store.put(1, store.get(1) or 1)
        store.settle()
