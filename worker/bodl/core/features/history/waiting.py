"""What history keeps for an event that waits for its label, and its stored form.

An event's bytes are its head, a tag and a key for each source, and a bin for each column. Once it
has a label, what it takes to undo that follows for each source.
"""

from typing import NamedTuple

import numpy as np

from bodl.core.features.history.walk import FOREIGN_EVENT
from bodl.native.arrays import Bytes, Int64s, Struct, Structs, grown
from bodl.native.byte_rows import ByteRows, bytes_of, to_structs
from bodl.native.jit import inlined, kernel

# Up to format version 2, the bytes began with an entity's key, whose first byte is odd or 0.
_MARK = 2
HEAD = np.dtype(
    [
        ("mark", np.uint8),
        ("class_number", np.int16),  # The class that history has for the event, from 1. Else 0.
        ("notes", np.int16),
        ("columns", np.int16),
        ("event", np.int64),
        ("time_ms", np.int64),
    ]
)
_NAMING = [("tag", np.uint32), ("key", np.uint64)]
_UNDOING = [
    ("replaced_ms", np.int64),  # The tally's `latest_ms` before the label.
    ("label_number", np.int64),  # Which of the entity's labels it was, from 1. Else 0.
]
NOTE = np.dtype([*_NAMING, *_UNDOING])
_UNTAGGED = np.dtype([_NAMING[1], ("time_ms", np.int64), *_UNDOING, ("class_number", np.int16)])
_HEAD_BYTES, _NOTE_BYTES, _NAMING_BYTES = (np.dtype(it).itemsize for it in (HEAD, NOTE, _NAMING))


class Waiting(NamedTuple):
    """By slot."""

    heads: Structs
    notes: Structs  # [slot, source]
    bins: Bytes  # [slot, column]


def new_waiting(slots: int = 1, sources: int = 0, columns: int = 0) -> Waiting:
    arrays = np.zeros((slots, sources), NOTE), np.zeros((slots, columns), np.uint8)
    return Waiting(np.zeros(slots, HEAD), *arrays)


def with_room(waiting: Waiting, slots: int, sources: int, columns: int) -> Waiting:
    """It has one slot more, for events that do not wait."""
    (count, has_sources), has_columns = waiting.notes.shape, waiting.bins.shape[1]
    if slots < count and sources <= has_sources and columns <= has_columns:
        return waiting
    size = count if slots < count else max(slots + 1, count * 3 // 2)
    larger = new_waiting(size, max(sources, has_sources), max(columns, has_columns))
    larger.notes[:count, :has_sources], larger.bins[:count, :has_columns] = waiting[1:]
    return larger._replace(heads=grown(waiting.heads[:-1], size))


@inlined
def empty(head: Struct) -> None:
    head["class_number"] = head["notes"] = head["columns"] = head["event"] = head["time_ms"] = 0


@inlined
def _move(own: Bytes, first: int, end: int, data: Bytes, at: int, is_packing: bool) -> int:
    for byte in range(end - first):
        if is_packing:
            data[at + byte] = own[first + byte]
        else:
            own[first + byte] = data[at + byte]
    return at + end - first


@kernel
def _convert(
    waiting: Waiting, raw: tuple[Bytes, Bytes], slots: Int64s, rows: ByteRows, is_packing: bool
) -> None:
    for index, slot in enumerate(slots):
        first, data = slot * _HEAD_BYTES, rows.data
        at = _move(raw[0], first, first + _HEAD_BYTES, data, rows.starts[index], is_packing)
        head, first = waiting.heads[slot], slot * waiting.notes.shape[1] * _NOTE_BYTES
        notes = range(first, first + head["notes"] * _NOTE_BYTES, _NOTE_BYTES)
        for note in notes:
            at = _move(raw[1], note, note + _NAMING_BYTES, data, at, is_packing)
        at = _move(waiting.bins[slot], 0, head["columns"], data, at, is_packing)
        if head["class_number"]:
            for note in notes:
                at = _move(raw[1], note + _NAMING_BYTES, note + _NOTE_BYTES, data, at, is_packing)


def as_bytes(waiting: Waiting, slots: Int64s) -> ByteRows:
    waiting.heads["mark"][slots] = _MARK
    heads = waiting.heads[slots]
    note_bytes = np.where(heads["class_number"], _NOTE_BYTES, _NAMING_BYTES)
    lengths = heads["notes"] * note_bytes + heads["columns"] + _HEAD_BYTES
    rows = ByteRows(np.cumsum(lengths) - lengths, lengths, np.empty(lengths.sum(), np.uint8))
    _convert(waiting, (bytes_of(waiting.heads), bytes_of(waiting.notes)), slots, rows, True)
    return rows


def with_events(waiting: Waiting, slots: Int64s, rows: ByteRows, old_tags: list[int]) -> Waiting:
    """`old_tags` are those of the entity fields at the time when events had no tags."""
    heads = to_structs(rows, HEAD)
    is_tagged = heads["mark"] == _MARK
    notes, columns = (int(heads[it].max(initial=0, where=is_tagged)) for it in ("notes", "columns"))
    needed = int(slots.max(initial=-1)) + 1
    waiting = with_room(waiting, needed, max(notes, len(old_tags)), columns)
    for array in (waiting.heads, waiting.notes, waiting.bins):
        array.view(np.uint8).reshape(len(array), array.nbytes // len(array))[slots] = 0
    raw = bytes_of(waiting.heads), bytes_of(waiting.notes)
    _convert(waiting, raw, slots[is_tagged], _chosen(rows, is_tagged), False)
    if not is_tagged.all():
        _load_untagged(waiting, slots[~is_tagged], _chosen(rows, ~is_tagged), old_tags)
    return waiting


def _chosen(rows: ByteRows, chosen: Structs) -> ByteRows:
    return ByteRows(rows.starts[chosen], rows.lengths[chosen], rows.data)


def _load_untagged(waiting: Waiting, slots: Int64s, rows: ByteRows, tags: list[int]) -> None:
    """So are those that began to wait before there was any history. They have no bytes."""
    waiting.heads["event"][slots], waiting.heads["notes"][slots] = FOREIGN_EVENT, len(tags)
    if tags:
        events = to_structs(rows, _UNTAGGED, len(tags))
        for name in ("time_ms", "class_number"):
            waiting.heads[name][slots] = events[name][:, 0]
        waiting.notes["tag"][slots, : len(tags)] = tags
        for name in ("key", "replaced_ms", "label_number"):
            waiting.notes[name][slots, : len(tags)] = events[name]


def make_foreign(waiting: Waiting, slots: Int64s, class_numbers: Int64s | int) -> None:
    """These events entered another history. Only their keys, times and classes mean anything."""
    heads = waiting.heads
    heads["event"][slots], heads["columns"][slots] = FOREIGN_EVENT, 0
    heads["class_number"][slots] = class_numbers
    waiting.notes["replaced_ms"][slots] = waiting.notes["label_number"][slots] = 0
