"""Listing the values of one record in JSON."""

import math

from bodl.native.arrays import Bytes, Struct, Structs
from bodl.native.jit import inlined, subroutine
from bodl.read.codec.fast.json_text import read_string
from bodl.read.codec.fast.numbers import read_magnitude
from bodl.read.codec.fast.text import (
    DECLINED,
    MINUS,
    NINE,
    QUOTE,
    ZERO,
    byte_at,
    constant,
    starts_with,
)
from bodl.read.codec.fast.values import (
    ARRAY,
    BOOLEAN,
    DIGITS,
    DOUBLE,
    ITEM,
    MORE_VALUES,
    NO_PARENT,
    NULL,
    OBJECT,
    TEXT,
)

_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY, _COLON, _COMMA = b"{}[]:,"
_SPACE, _TAB, _NEWLINE, _RETURN = b" \t\n\r"
_TRUE, _FALSE, _NULL = map(constant, (b"true", b"false", b"null"))
# These are not JSON, but Python writes them, and the plain path reads them.
_NAN, _INFINITY, _BYTE_ORDER_MARK = map(constant, (b"NaN", b"Infinity", b"\xef\xbb\xbf"))
_END = 0  # What `_peek` sees past the record. No token starts with it.


@inlined
def _peek(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Skip white space. Gives the next token's position and its first byte."""
    while 0 <= at < end:
        byte = byte_at(text, at)
        if byte > _SPACE or (
            byte != _SPACE and byte != _NEWLINE and byte != _TAB and byte != _RETURN
        ):
            return at, byte
        at += 1
    return at, _END


@inlined
def _read_name(text: Bytes, at: int, end: int, value: Struct, used: Struct) -> int:
    """A member's name and colon."""
    at, byte = _peek(text, at, end)
    if byte != QUOTE:
        return DECLINED
    at, value.name_start, value.name_end = read_string(text, at, end, used)
    at, byte = _peek(text, at, end)
    return at + 1 if byte == _COLON else DECLINED


@inlined
def _read_number(text: Bytes, start: int, end: int, value: Struct) -> int:
    negative = byte_at(text, start) == MINUS
    first = start + 1 if negative else start
    if first + 1 < end and byte_at(text, first) == ZERO <= byte_at(text, first + 1) <= NINE:
        return DECLINED
    at, number, is_whole = read_magnitude(text, first, end)
    if at == DECLINED and starts_with(text, first, end, _INFINITY):
        at, number, is_whole = first + len(_INFINITY), math.inf, False
    if is_whole and number == 0.0:  # "-0" is the integer 0, which has no sign. "-0.0" has one.
        negative, start = False, first
    value.kind, value.number = DIGITS if is_whole else DOUBLE, -number if negative else number
    value.start, value.end = start, at
    return at


@subroutine
def _read_word(text: Bytes, at: int, end: int, value: Struct) -> int:
    byte = byte_at(text, at)
    if byte == _TRUE[0]:
        word, value.kind, value.number = _TRUE, BOOLEAN, 1.0
    elif byte == _FALSE[0]:
        word, value.kind, value.number = _FALSE, BOOLEAN, 0.0
    elif byte == _NAN[0]:
        word, value.kind, value.number = _NAN, DOUBLE, math.nan
    else:
        word, value.kind = _NULL, NULL
    return at + len(word) if starts_with(text, at, end, word) else DECLINED


@inlined
def _read_value(text: Bytes, at: int, end: int, value: Struct, used: Struct) -> int:
    """A scalar, or the bracket that opens an object or an array."""
    at, byte = _peek(text, at, end)
    if ZERO <= byte <= NINE or byte == MINUS or byte == _INFINITY[0]:
        return _read_number(text, at, end, value)
    if byte == QUOTE:
        value.kind = TEXT
        at, value.start, value.end = read_string(text, at, end, used)
        return at
    if byte == _OPEN_OBJECT or byte == _OPEN_ARRAY:  # noqa: SIM109
        value.kind, value.whole = OBJECT if byte == _OPEN_OBJECT else ARRAY, 0
        return at + 1
    return DECLINED if byte == _END else _read_word(text, at, end, value)


@inlined
def _closes(byte: int, container: Struct) -> bool:
    return byte == (_CLOSE_OBJECT if container.kind == OBJECT else _CLOSE_ARRAY)


@subroutine
def read_json(text: Bytes, at: int, end: int, values: Structs, max_depth: int, used: Struct) -> int:
    """Gives how many values there are."""
    if starts_with(text, at, end, _BYTE_ORDER_MARK):
        at += len(_BYTE_ORDER_MARK)
    parent, depth = NO_PARENT, 0
    for index in range(len(values)):
        value = values[index]
        value.parent = parent
        if parent != NO_PARENT:
            container = values[parent]
            if container.whole:
                at = at + 1 if at < end and byte_at(text, at) == _COMMA else DECLINED
            if container.kind == OBJECT:
                at = _read_name(text, at, end, value, used)
            else:
                value.name_start, value.name_end = ITEM, container.whole
            container.whole += 1
        at, byte = _peek(text, _read_value(text, at, end, value, used), end)
        if at == DECLINED or (value.kind >= OBJECT and depth == max_depth):
            return DECLINED
        if value.kind >= OBJECT:
            parent, depth = index, depth + 1
        while parent != NO_PARENT and _closes(byte, values[parent]):
            parent, depth = values[parent].parent, depth - 1
            at, byte = _peek(text, at + 1, end)
        if parent == NO_PARENT:
            return index + 1 if at == end else DECLINED
    return MORE_VALUES
