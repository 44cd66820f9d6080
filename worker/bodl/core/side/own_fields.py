"""The events' own fields, in the form in which a side input's are compared with them."""

import functools
import re
import zlib
from typing import NamedTuple

import numpy as np

from bodl.core.side.entries import NameBook, extended
from bodl.native.arrays import Bytes, Doubles, Int32s, Int64s, Keys
from bodl.native.jit import inlined, kernel
from bodl.read.batch import Features, number_key
from bodl.read.inputs import Inputs

NO_MARK, _NOT_ASCII = -1, -2
_LARGEST = 2.0**63
_POSITION = re.compile(r"\.\d{1,4}(?=\.|$)")
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+")
_ONES = 0xFFFFFFFF
_CRC = np.array([zlib.crc32(bytes([it]), _ONES) ^ _ONES for it in range(256)], np.int64)
_MINUS, _ZERO, _A, _Z, _TO_LOWER = *b"-0AZ", 32


class OwnFields(NamedTuple):
    """Row r has the entries `starts[r]:starts[r + 1]`. Words are known by their numbers."""

    starts: Int64s
    names: Int32s  # Without the positions in arrays.
    ranks: Int32s  # Of the names, in the order of the alphabet.
    last_words: Int32s  # Of a number's name. 0 if it is compared with no number.
    marks: Int64s  # Of a text, or of a whole number, which the other side may have as a code.
    values: Doubles


def mark_of(text: str) -> int:
    """Short, since an entity keeps several for each field."""
    return zlib.crc32(text.casefold().encode("utf-8", "surrogatepass"))


def marks_of(text: Bytes, spans: Int32s) -> Int64s:
    """`mark_of` each span. An empty one has none."""
    marks = np.empty(len(spans), np.int64)
    if _mark_ascii(text, np.ascontiguousarray(spans), _CRC, marks):
        others = np.flatnonzero(marks == _NOT_ASCII)
        marks[others] = [mark_of(_decoded(text, *it)) for it in spans[others].tolist()]
    return marks


def last_word(field: str) -> str:
    words: list[str] = _WORD.findall(field)
    word = words[-1].lower() if words else ""
    return "" if word == "id" else word


def own_fields(inputs: Inputs, book: NameBook) -> OwnFields:
    features, kinds = inputs.features, inputs.kinds
    if kinds:
        features = extended(extended(features, kinds.entity_ids), kinds.texts)
    count, text = len(features.keys), features.text
    marks, name_keys = marks_of(text, features.spans[:, 2:]), np.empty(count, np.uint64)
    _mark_numbers(features, _CRC, marks, name_keys)
    distinct, places = np.unique(name_keys, return_inverse=True)
    examples = np.empty(len(distinct), np.int64)
    examples[places] = np.arange(count)
    named = [_name_of(_decoded(text, *it)) for it in features.spans[examples, :2].tolist()]
    ranks = {name: rank for rank, (name, _) in enumerate(sorted(named))}
    by_name = [(book.number(name), ranks[name], book.number(word)) for name, word in named]
    names, order, last_words = (it[places] for it in np.array(by_name, np.int32).reshape(-1, 3).T)
    last_words *= (features.spans[:, 2] < 0) & (np.abs(features.values) < _LARGEST)
    return OwnFields(features.starts, names, order, last_words, marks, features.values)


def _decoded(text: Bytes, start: int, end: int) -> str:
    return str(text.data[start:end], "utf-8", "surrogatepass")


@functools.lru_cache(1 << 15)
def _name_of(path: str) -> tuple[str, str]:
    """Without the positions in arrays, and its last word unless it had any."""
    name, positions = _POSITION.subn("", path)
    return name, "" if positions else last_word(name)


@inlined
def _with_byte(state: int, byte: int, crc: Int64s) -> int:
    return int(crc[(state ^ byte) & 255] ^ state >> 8)


@kernel
def _mark_ascii(text: Bytes, spans: Int32s, crc: Int64s, marks: Int64s) -> bool:
    """Says whether it left any text to Python, which knows Unicode's cases."""
    has_left = False
    for entry in range(len(marks)):
        state, bits = _ONES, 0
        for at in range(spans[entry, 0], spans[entry, 1]):
            byte = int(np.int64(text[at]))
            state, bits = _with_byte(state, byte + _TO_LOWER * (_A <= byte <= _Z), crc), bits | byte
        marks[entry] = state ^ _ONES if spans[entry, 0] < spans[entry, 1] else NO_MARK
        if bits >= 0x80:
            marks[entry], has_left = _NOT_ASCII, True
    return has_left


@kernel
def _mark_numbers(features: Features, crc: Int64s, marks: Int64s, name_keys: Keys) -> None:
    """A whole number gets the mark of its digits. It also finds the key of each entry's name."""
    for entry in range(len(marks)):
        span, value = features.spans[entry], features.values[entry]
        name_keys[entry] = number_key(features.text, span[0], span[1])
        if span[2] < 0 and abs(value) < _LARGEST and value == int(value):
            state = _with_byte(_ONES, _MINUS, crc) if value < 0 else _ONES
            whole, unit = int(abs(value)), 1
            while whole // unit >= 10:
                unit *= 10
            while unit:
                state, unit = _with_byte(state, _ZERO + whole // unit % 10, crc), unit // 10
            marks[entry] = state ^ _ONES
