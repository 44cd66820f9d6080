"""What the stages keep for each waiting event, appended to a log of blocks.

An event's record is whole 64-bit words:

    length and checksum (uint32 each) | key | count of parts, each one's length (uint32) | the parts

The newest block is open: it is in memory and in every snapshot. Once full it is sealed and handed
to the block store. A block goes when none of its events is left. When most of the log is dead, the
events of the emptiest blocks are appended again.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.core.join.tables import KeyedTable, find_rows
from bodl.native.arrays import Arrays, Bytes, Flags, Int32s, Int64s, Keys, Structs, grown
from bodl.native.byte_rows import ByteRows, copy_rows
from bodl.native.jit import inlined, kernel
from bodl.storage.blocks import BLOCK_BYTES, BlockLost, BlockStore

_WORD = 8
_BLOCK_WORDS = BLOCK_BYTES // _WORD  # A table's row holds a place in a block in 16 bits.
_HEADER_HALVES = 5  # Half words before the lengths of the parts.
_NEAR_WORDS = 2048  # Records this close together are read at once.
_SPARE_BLOCKS = 8  # So much may be dead before any event is written again.
_BLOCK = np.dtype([("name", np.uint8, 16), ("records", np.int32), ("longest", np.int32)])


@inlined
def _checksum(record: Keys) -> np.uint64:
    state = np.uint64(len(record))
    for word in record[1:]:
        state = (state ^ word) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(32)
    return state << np.uint64(32) | np.uint64(len(record))


@inlined
def _length(first_word: np.uint64) -> int:
    return int(np.int64(first_word & np.uint64(0xFFFFFFFF)))


@kernel
def _sign(words: Keys, starts: Int64s, lengths: Int64s) -> None:
    for index in range(len(starts)):
        words[starts[index]] = _checksum(words[starts[index] : starts[index] + lengths[index]])


@kernel
def _check(words: Keys, starts: Int64s, keys: Keys, sound: Flags) -> None:
    for index in range(len(starts)):
        record = words[starts[index] : starts[index] + _length(words[starts[index]])]
        sound[index] = len(record) > 2 and record[0] == _checksum(record)
        sound[index] = sound[index] and record[1] == keys[index]


@kernel
def _find_records(words: Keys, starts: Int64s) -> None:
    start = 0
    for index in range(len(starts)):
        starts[index] = start
        start += _length(words[start])


@kernel
def _count_blocks(rows: Structs, counts: Int32s) -> None:
    for row in range(len(rows)):
        counts[rows[row]["block"]] += rows[row]["block"] > 0


def _encoded(keys: Keys, parts: Sequence[ByteRows]) -> tuple[Keys, Int64s]:
    """The records end to end, and the length of each in words."""
    header_bytes = 4 * (_HEADER_HALVES + len(parts))
    lengths = (np.sum([part.lengths for part in parts], axis=0) + header_bytes + _WORD - 1) // _WORD
    starts = np.cumsum(lengths) - lengths
    words = np.zeros(int(lengths.sum()), np.uint64)
    halves, places = words.view(np.uint32), starts * _WORD + header_bytes
    words[starts + 1], halves[2 * starts + _HEADER_HALVES - 1] = keys, len(parts)
    for index, part in enumerate(parts):
        halves[2 * starts + (_HEADER_HALVES + index)] = part.lengths
        copy_rows(*part, words.view(np.uint8), places)
        places += part.lengths
    _sign(words, starts, lengths)
    return words, lengths


def _decoded(words: Keys, starts: Int64s, count: int) -> list[ByteRows]:
    """A record that was written with fewer parts has the rest empty."""
    halves, data = words.view(np.uint32), words.view(np.uint8)
    firsts = 2 * starts + _HEADER_HALVES
    counts = halves[firsts - 1].astype(np.int64)
    places, parts = 4 * (firsts + counts), []
    for index in range(count):
        lengths = halves.take(firsts + index, mode="clip").astype(np.int64) * (index < counts)
        parts.append(ByteRows(places, lengths, data))
        places = places + lengths
    return parts


def _words(data: bytes | bytearray) -> Keys:
    return np.frombuffer(bytearray(data), np.uint64)


class Search(NamedTuple):
    """Where the log has some events."""

    blocks: list[int]
    keys: Keys
    rows: Int64s  # Of those that the table still has.


class EventLog:
    """Blocks are numbered from 1, and numbers are reused. The table says where each event is."""

    def __init__(self, store: BlockStore) -> None:
        self._store = store
        self._blocks = np.zeros(2, _BLOCK)  # One with no records is unused, unless it is open.
        self._names: dict[int, str] = {}  # Of those that are sealed.
        self.live: Int32s = np.zeros(2, np.int32)  # How many events each block still serves.
        self.dropped_blocks = 0  # Counted for the owner, who tells the store when it suits.
        self._open = 1
        self._tail = bytearray()

    @property
    def block_names(self) -> list[str]:
        return list(self._names.values())

    @property
    def sealed(self) -> Mapping[int, str]:
        return self._names

    @property
    def open_block(self) -> int:
        return self._open

    def append(self, events: KeyedTable, rows: Int64s, parts: Sequence[ByteRows]) -> None:
        sealed = self._place(events, rows, *_encoded(events.rows["key"][rows], parts))
        if sealed:
            self._collect(events, sealed)

    def read(self, keys: Keys, blocks: Int64s, words: Int64s, parts: int) -> list[ByteRows]:
        data, starts = self._gathered(blocks, words, checked=set())
        sound = np.empty(len(keys), np.bool_)
        _check(data, starts, keys, sound)
        if not sound.all():
            data, starts = self._gathered(blocks, words, checked=set(blocks[~sound].tolist()))
            _check(data, starts, keys, sound)
        if not sound.all():
            raise BlockLost("a waiting event is not where its index says")
        return _decoded(data, starts, parts)

    def _gathered(self, blocks: Int64s, words: Int64s, checked: set[int]) -> tuple[Keys, Int64s]:
        """Stretches of the log that hold these records, end to end, and where each starts."""
        order = np.argsort(blocks << 16 | words)
        blocks, words = blocks[order], words[order]
        is_first = np.ones(len(order), np.bool_)
        is_first[1:] = (blocks[1:] != blocks[:-1]) | (words[1:] - words[:-1] > _NEAR_WORDS)
        firsts = np.flatnonzero(is_first)
        lasts = np.append(firsts[1:], len(order)) - 1
        lengths = words[lasts] - words[firsts] + self._blocks["longest"][blocks[firsts]]
        stretches: list[bytes | bytearray] = []
        spans = np.column_stack([blocks[firsts], words[firsts] * _WORD, lengths * _WORD])
        for block, start, length in spans.tolist():
            stretch: bytes | bytearray
            if block == self._open:
                stretch = self._tail[start : start + length]
            elif block in checked:
                stretch = self._store.get(self._names[block])[start : start + length]
            else:
                stretch = self._store.read(self._names[block], start, length)
            stretches.append(stretch.ljust(length, b"\0"))
        shifts = np.cumsum(lengths) - lengths - words[firsts]
        starts = np.empty(len(order), np.int64)
        starts[order] = words + shifts[np.cumsum(is_first) - 1]
        return np.frombuffer(bytearray().join(stretches), np.uint64), starts

    def _place(self, events: KeyedTable, rows: Int64s, words: Keys, lengths: Int64s) -> int:
        """Append records, and say how many blocks that sealed."""
        ends, first, sealed = np.cumsum(lengths), 0, 0
        while first < len(rows):
            used, start = len(self._tail) // _WORD, ends[first] - lengths[first]
            end = int(np.searchsorted(ends, start + _BLOCK_WORDS - used, side="right"))
            if end <= first and used:
                if 2 * self.live[self._open] <= self._blocks["records"][self._open]:
                    self._pack_open_block(events)  # So that short waits never reach the store.
                else:
                    self._seal()
                    sealed += 1
                continue
            end = max(end, first + 1)
            some, block = rows[first:end], self._blocks[self._open]
            events.rows["block"][some], events.changed[some] = self._open, True
            events.rows["word"][some] = ends[first:end] - lengths[first:end] + (used - start)
            self._tail += words[start : ends[end - 1]].data
            self.live[self._open] += len(some)
            block["records"] += len(some)
            block["longest"] = max(block["longest"], lengths[first:end].max())
            first = end
        return sealed

    def _seal(self) -> None:
        name = self._names[self._open] = self._store.put(bytes(self._tail))
        self._blocks["name"][self._open] = list(bytes.fromhex(name))
        self._tail = bytearray()
        self._open = 1 + int(np.append(self._blocks["records"][1:], 0).argmin())
        if self._open == len(self._blocks):
            self._blocks = grown(self._blocks, 2 * self._open)
            self.live = grown(self.live, 2 * self._open)

    def _pack_open_block(self, events: KeyedTable) -> None:
        tail, self._tail = self._tail, bytearray()
        self._append_again(events, self._open, _words(tail))

    def search(
        self,
        events: KeyedTable,
        among: Sequence[int],
        parts: int,
        choose: Callable[[list[ByteRows], Flags], Flags],
    ) -> Search:
        """Read these blocks. `choose` gets the parts of all their records, and which are live."""
        blocks, keys, found = [], [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
        for block in among:
            words = _words(
                self._tail if block == self._open else self._store.get(self._names[block])
            )
            starts, rows, is_live = self._records(events, block, words)
            if (is_chosen := choose(_decoded(words, starts, parts), is_live)).any():
                blocks.append(block)
                keys.append(words[starts[is_chosen] + 1])
                found.append(rows[is_chosen & is_live])
        return Search(blocks, np.concatenate(keys), np.concatenate(found))

    def rewrite(self, events: KeyedTable, blocks: Sequence[int]) -> None:
        """Leave nothing of these blocks but the events that they still serve."""
        sealed = [it for it in blocks if it != self._open]
        self._pack_open_block(events)
        for block in sealed:
            self._append_again(events, block, _words(self._store.get(self._names[block])))

    def _records(self, events: KeyedTable, block: int, words: Keys) -> tuple[Int64s, Int64s, Flags]:
        """Where each of a block's records starts, the row with its key, and whether it is live."""
        starts = np.empty(self._blocks["records"][block], np.int64)
        _find_records(words, starts)
        rows = np.empty(len(starts), np.int64)
        find_rows(events, words[starts + 1], rows)
        is_live = rows >= 0
        found = events.rows[rows[is_live]]
        is_live[rows >= 0] = (found["block"] == block) & (found["word"] == starts[is_live])
        return starts, rows, is_live

    def _append_again(self, events: KeyedTable, block: int, words: Keys) -> None:
        """Empty a block, and append the events that it still serves in their order of arrival."""
        starts, rows, is_live = self._records(events, block, words)
        live = np.flatnonzero(is_live)
        live = live[np.argsort(events.rows["number"][rows[live]])]
        starts, rows = starts[live], rows[live]
        lengths = words.view(np.uint32)[2 * starts].astype(np.int64)
        packed = np.empty(int(lengths.sum()), np.uint64)
        spans = starts * _WORD, lengths * _WORD, words.view(np.uint8)
        copy_rows(*spans, packed.view(np.uint8), (np.cumsum(lengths) - lengths) * _WORD)
        self._drop(block)
        self._place(events, rows, packed, lengths)

    def _drop(self, block: int) -> None:
        self._blocks[block], self.live[block] = 0, 0
        self.dropped_blocks += self._names.pop(block, None) is not None

    def _collect(self, events: KeyedTable, most: int) -> None:
        """Drop the empty blocks, and empty up to twice `most` if the log is mostly dead."""
        for block in np.flatnonzero((self.live == 0) & (self._blocks["records"] > 0)).tolist():
            if block != self._open:
                self._drop(block)
        for _ in range(2 * most):
            sealed = np.flatnonzero(self._blocks["records"])
            sealed = sealed[sealed != self._open]
            shares = self.live[sealed] / self._blocks["records"][sealed]
            if len(sealed) <= 2 * shares.sum() + _SPARE_BLOCKS:
                return
            block = int(sealed[shares.argmin()])
            self._append_again(events, block, _words(self._store.get(self._names[block])))

    def state(self, events: KeyedTable) -> tuple[dict[str, Any], Arrays]:
        """It first drops what is dead, which moves the open block's events in the table."""
        self._collect(events, 1)
        self._pack_open_block(events)
        blocks = self._blocks[: max([self._open, *self._names]) + 1]
        arrays = {f"blocks.{name}": blocks[name].copy() for name in _BLOCK.names or ()}
        tail: Bytes = np.frombuffer(self._tail.copy(), np.uint8)
        return {"open_block": self._open}, arrays | {"open_block": tail}

    def restore(self, facts: dict[str, Any], arrays: Arrays, events: KeyedTable) -> None:
        self._open, self._tail = facts["open_block"], bytearray(arrays["open_block"].data)
        self._blocks = np.zeros(len(arrays["blocks.records"]), _BLOCK)
        for name in _BLOCK.names or ():
            self._blocks[name] = arrays[f"blocks.{name}"]
        self._names = sealed_blocks(arrays)
        self.count_live(events)

    def count_live(self, events: KeyedTable) -> None:
        self.live = np.zeros(len(self._blocks), np.int32)
        _count_blocks(events.rows, self.live)


def sealed_blocks(arrays: Arrays) -> dict[int, str]:
    """The names of the blocks that a stored log refers to, by number."""
    names = arrays["blocks.name"]
    return {it: names[it].tobytes().hex() for it in np.flatnonzero(names.any(axis=1)).tolist()}
