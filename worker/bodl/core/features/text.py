"""Cuts free text into tokens: hashed words, and pieces of words.

A token has a category's key and a negative value, which keeps it out of the networks' vocabulary.
Its spans name its field and the word that it came from. Models store what they learn by these
keys, so the rules here are part of the snapshot format.
"""

import functools
import math
import unicodedata
from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Bytes, Int64s
from bodl.native.jit import inlined, kernel, subroutine
from bodl.read.batch import Features, category_key, features_from_rows, number_key

MOST_TOKENS = 256  # Of one record. Its texts have equal shares.
_AFFIX = 4  # Characters.
_LONG_WORD = 7  # From this length on, a word's end is a piece too.
_MOST_DIGITS = 20

# What a character is. An UNSPACED one belongs to a script that does not show where words end.
_SPACE, _LETTER, _DIGIT, _UNSPACED, _SYMBOL = range(5)
_UNSPACED_BLOCKS = (
    (0x0E00, 0x109F),  # Thai, Lao, Tibetan, Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3000, 0x9FFF),  # Kana, Han
    (0xAC00, 0xD7AF),  # Hangul, which joins particles to its words
    (0xF900, 0xFAFF),  # Han
)
_TABLED = 0x20000  # The later planes hold Han, and little else that is in use.

# The kinds of token. Shapes and lengths each have a range of kinds.
_WORD, _PREFIX, _SUFFIX, _SHAPES, _LENGTHS = 0, 1, 2, 100, 200
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@functools.cache
def _character_types() -> Bytes:
    # An unassigned character is a symbol, so a new emoji reads alike before Python knows of it.
    groups = {"L": _LETTER, "M": _LETTER, "Nd": _DIGIT, "Z": _SPACE, "Cc": _SPACE}
    type_of = functools.cache(lambda name: groups.get(name, groups.get(name[0], _SYMBOL)))
    categories = map(unicodedata.category, map(chr, range(_TABLED)))
    types = np.fromiter(map(type_of, categories), np.uint8)
    for first, last in _UNSPACED_BLOCKS:
        block = types[first : last + 1]
        block[block == _LETTER] = _UNSPACED
    return types


class _Reader(NamedTuple):
    out: Features  # Its text is the records' own, and then that of their text fields.
    types: Bytes
    written: Int64s  # A hash set of entries of `out`. Those before the text at hand count as free.


class _Field(NamedTuple):
    """The text at hand."""

    name_start: int
    name_end: int
    key: np.uint64
    first_entry: int


@inlined
def _character(reader: _Reader, at: int) -> tuple[int, int]:
    """Its type and its end. Python wrote the bytes, so each sequence is whole."""
    lead = int(np.int64(reader.out.text[at]))
    if lead < 0x80:
        return int(np.int64(reader.types[lead])), at + 1
    length = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    code = lead & (0x7F >> length)
    for position in range(at + 1, at + length):
        code = code << 6 | int(np.int64(reader.out.text[position])) & 0x3F
    return int(np.int64(reader.types[code])) if code < _TABLED else _UNSPACED, at + length


@inlined
def _key(reader: _Reader, field: _Field, kind: int, start: int, end: int) -> np.uint64:
    return category_key(field.key ^ (np.uint64(kind) * _SPREAD), reader.out.text, start, end)


@subroutine
def _put(reader: _Reader, field: _Field, entry: int, key: np.uint64, start: int, end: int) -> int:
    """Write a token at `entry`, unless the text has given it before. Returns the next entry."""
    out, written = reader.out, reader.written
    place = int(np.int64(key >> np.uint64(8))) & (len(written) - 1)
    while written[place] >= field.first_entry:
        if out.keys[written[place]] == key:
            return entry
        place = (place + 1) & (len(written) - 1)
    written[place], out.keys[entry] = entry, key
    out.spans[entry, 0], out.spans[entry, 1] = field.name_start, field.name_end
    out.spans[entry, 2], out.spans[entry, 3] = start, end
    return entry + 1


@inlined
def _word_at(reader: _Reader, start: int, text_end: int) -> tuple[int, int, int]:
    """The end of a run of letters and digits, and how many characters and digits it has."""
    end, characters, digits = start, 0, 0
    while end < text_end:
        found, after = _character(reader, end)
        if found not in (_LETTER, _DIGIT):
            break
        end, characters, digits = after, characters + 1, digits + (found == _DIGIT)
    return end, characters, digits


@inlined
def _after(reader: _Reader, at: int, characters: int) -> int:
    for _ in range(characters):
        at = _character(reader, at)[1]
    return at


@subroutine
def _put_words(reader: _Reader, field: _Field, at: int, end: int, entry: int, limit: int) -> int:
    """Words and symbols. Without spaces to go by, each character and each pair of them."""
    while at < end and entry < limit:
        start = at
        found, at = _character(reader, start)
        if found == _SPACE:
            continue
        if found in (_LETTER, _DIGIT):
            at = _word_at(reader, start, end)[0]
        entry = _put(reader, field, entry, _key(reader, field, _WORD, start, at), start, at)
        if found == _UNSPACED and at < end and entry < limit:
            following, after = _character(reader, at)
            if following == _UNSPACED:
                key = _key(reader, field, _WORD, start, after)
                entry = _put(reader, field, entry, key, start, after)
    return entry


@subroutine
def _put_pieces(reader: _Reader, field: _Field, at: int, end: int, entry: int, limit: int) -> int:
    """What a word shares with others: its count of digits, its start and its end."""
    while at < end and entry < limit:
        start = at
        at, characters, digits = _word_at(reader, start, end)
        if not characters:
            at = _after(reader, start, 1)
        if digits:
            shape = _SHAPES + 2 * min(digits, _MOST_DIGITS) + (digits < characters)
            entry = _put(reader, field, entry, _key(reader, field, shape, 0, 0), start, at)
        if characters >= _AFFIX and entry < limit:
            key = _key(reader, field, _PREFIX, start, _after(reader, start, _AFFIX))
            entry = _put(reader, field, entry, key, start, at)
        if characters >= _LONG_WORD and entry < limit:
            key = _key(reader, field, _SUFFIX, _after(reader, start, characters - _AFFIX), at)
            entry = _put(reader, field, entry, key, start, at)
    return entry


@inlined
def _put_text(reader: _Reader, field: _Field, start: int, end: int, share: int) -> int:
    """Pieces are added only while half of the share is left, since long texts need them least."""
    first = field.first_entry
    entry = _put_words(reader, field, start, end, first, first + share - 1)
    if entry == first:
        return entry
    length = _LENGTHS + math.frexp(float(entry - first))[1]
    entry = _put(reader, field, entry, _key(reader, field, length, 0, 0), start, start)
    return _put_pieces(reader, field, start, end, entry, first + share // 2)


@kernel
def _append(own: Features, texts: Features, reader: _Reader) -> None:
    out, at, shift = reader.out, 0, len(own.text)
    for row in range(len(own.starts) - 1):
        for entry in range(own.starts[row], own.starts[row + 1]):
            out.keys[at], out.values[at] = own.keys[entry], own.values[entry]
            for edge in range(4):
                out.spans[at, edge] = own.spans[entry, edge]
            at += 1
        count = min(texts.starts[row + 1] - texts.starts[row], MOST_TOKENS // 2)
        for entry in range(texts.starts[row], texts.starts[row] + count):
            name_start, name_end = shift + texts.spans[entry, 0], shift + texts.spans[entry, 1]
            start, end = shift + texts.spans[entry, 2], shift + texts.spans[entry, 3]
            field = _Field(name_start, name_end, number_key(out.text, name_start, name_end), at)
            at = _put_text(reader, field, start, end, MOST_TOKENS // count)
            for token in range(field.first_entry, at):
                out.values[token] = -1 / math.sqrt(count * (at - field.first_entry))
        out.starts[row + 1] = at


def with_tokens(features: Features, texts: Features) -> Features:
    """The rows, each followed by its tokens. `texts` has each `normalised` text as a category."""
    if texts.rows != features.rows:
        raise ValueError("Tokens need one row of texts for each row.")
    size = len(features.keys) + MOST_TOKENS * int(np.count_nonzero(np.diff(texts.starts)))
    out = Features(
        np.zeros(features.rows + 1, np.int64),
        np.empty(size, np.uint64),
        np.empty(size, np.float64),
        np.empty((size, 4), np.int32),
        np.concatenate((features.text, texts.text)),
    )
    _append(features, texts, _Reader(out, _character_types(), np.full(4 * MOST_TOKENS, -1)))
    size = int(out.starts[-1])
    return out._replace(keys=out.keys[:size], values=out.values[:size], spans=out.spans[:size])


def warm_up() -> None:
    with_tokens(features_from_rows([{"number": 1.0}]), features_from_rows([{"text": "a word"}]))
