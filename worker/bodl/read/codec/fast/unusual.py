"""Spots the records in which a value may stand for another, as `bodl_schemas.shapes` has it.

It errs towards the plain reader, which alone knows what those values mean.
"""

import numpy as np

from bodl.native.arrays import Bytes, Struct, Structs
from bodl.native.jit import inlined, subroutine
from bodl.read.codec.fast.text import POINT, QUOTE, byte_at, constant, starts_with
from bodl.read.codec.fast.values import ARRAY, DIGITS, ITEM, LONG, OBJECT, TEXT
from bodl_schemas.shapes import PAIR_VALUES, PLACEHOLDER, UNAVAILABLE, WRAPPERS
from bodl_schemas.times import YEARS

_OPEN_BRACE, _CLOSE_BRACE, _SPACE, _A, _Z = b"{} AZ"
_HEXADECIMAL, _BASE64, _PLAIN = (constant(it.encode()) for it in sorted(UNAVAILABLE))
_PLACEHOLDER_BYTES, _UNDERSCORE = len(PLACEHOLDER), PLACEHOLDER[0]
_FIRST_YEAR, _END_YEAR = YEARS.start, YEARS.stop
_HASHES, _LONGEST_NAME = 1 << 16, max(map(len, WRAPPERS))
_WRAPS, _PAIRS = 1, 2


def _marks() -> Bytes:
    marks = np.zeros(_HASHES, np.uint8)
    for mark, names in ((_WRAPS, WRAPPERS), (_PAIRS, PAIR_VALUES)):
        for name in names:
            index = 0
            for byte in name.encode():
                index = (index * 33 + (byte | 0x20)) % _HASHES
            marks[index] |= mark
    return marks


_MARKS = _marks()


@inlined
def _marks_of(text: Bytes, start: int, end: int) -> int:
    index = 0
    for position in range(start, min(end, start + _LONGEST_NAME)):
        index = (index * 33 + (byte_at(text, position) | 0x20)) % _HASHES
    return int(np.int64(_MARKS[index]))


@inlined
def _may_name_type(text: Bytes, start: int, end: int) -> bool:
    for position in range(start + 1, end):
        if byte_at(text, position - 1) == POINT and _A <= byte_at(text, position) <= _Z:
            return True
    return False


@inlined
def _is_placeholder(text: Bytes, start: int, end: int) -> bool:
    return end - start >= _PLACEHOLDER_BYTES and (
        starts_with(text, start, end, _PLAIN)
        or starts_with(text, start, end, _HEXADECIMAL)
        or starts_with(text, start, end, _BASE64)
    )


@inlined
def _may_be_json(text: Bytes, start: int, end: int) -> bool:
    if end - start < 2:
        return False
    first, last = byte_at(text, start), byte_at(text, end - 1)
    # A bracket differs from its brace in one bit.
    return first | 0x20 == _OPEN_BRACE and (last | 0x20 == _CLOSE_BRACE or last <= _SPACE)


@inlined
def _changes_container(text: Bytes, value: Struct, container: Struct, is_first: bool) -> bool:
    """Avro's records count one member too many."""
    if container.kind == ARRAY:
        is_whole = is_first and (value.kind == DIGITS or value.kind == LONG)
        is_year = is_whole and container.whole <= 8 and _FIRST_YEAR <= value.number < _END_YEAR
        return bool(value.kind == TEXT or is_year)
    is_pair = container.name_start == ITEM and container.whole <= 4
    if not (is_first or is_pair):
        return False
    marks = _marks_of(text, value.name_start, value.name_end)
    if is_first and container.whole <= 2 and _may_name_type(text, value.name_start, value.name_end):
        return True
    return bool((is_first and marks & _WRAPS) or (is_pair and marks & _PAIRS))


@subroutine
def is_unusual_alone(text: Bytes, value: Struct) -> bool:
    """For a text that is the whole record."""
    is_quoted = value.end > value.start and byte_at(text, value.start) == QUOTE
    start, end = value.start, value.end
    return bool(is_quoted) or _may_be_json(text, start, end) or _is_placeholder(text, start, end)


@subroutine
def is_unusual(text: Bytes, values: Structs, count: int, places: Structs, nodes: Structs) -> bool:
    for index in range(1, count):
        value, node = values[index], nodes[places[index].node]
        if value.kind == TEXT:
            if _is_placeholder(text, value.start, value.end):
                return True
            if node.opens and _may_be_json(text, value.start, value.end):
                return True
        elif value.kind >= OBJECT and node.opens_whole:
            return True
        if value.parent:
            container, is_first = values[value.parent], index == value.parent + 1
            if (
                is_first
                and value.number == _UNDERSCORE
                and container.kind == ARRAY
                and 0 <= container.whole - _PLACEHOLDER_BYTES <= 1
            ):
                return True
            opens = nodes[places[value.parent].node].opens
            if opens and _changes_container(text, value, container, is_first):
                return True
    return False
