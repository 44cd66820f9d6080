"""Reading a JSON string. One with escapes is written out plainly, in the batch's spare text."""

import numpy as np

from bodl.native.arrays import Bytes, Struct
from bodl.native.jit import inlined, subroutine
from bodl.read.codec.fast.text import (
    BACKSLASH,
    DECLINED,
    QUOTE,
    byte_at,
    character_bytes,
    put_copy,
)

_U = ord("u")
_ESCAPED = np.full(256, DECLINED, np.int8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(256, DECLINED, np.int8)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inlined
def _skip_plain(text: Bytes, at: int, end: int) -> int:
    """Pass over valid UTF-8, as far as the first character that JSON would escape."""
    while at < end:
        byte = byte_at(text, at)
        if byte < 0x20 or byte == QUOTE or byte == BACKSLASH:  # noqa: SIM109
            break
        size = 1 if byte < 0x80 else character_bytes(text, at, end)
        if size == 0:
            break
        at += size
    return at


@subroutine
def _code_unit(text: Bytes, at: int, end: int) -> int:
    """The number in a \\uXXXX that starts here."""
    if at + 6 > end or byte_at(text, at) != BACKSLASH or byte_at(text, at + 1) != _U:
        return DECLINED
    unit = 0
    for position in range(at + 2, at + 6):
        digit = int(np.int64(_HEX_DIGITS[byte_at(text, position)]))
        if digit == DECLINED:
            return DECLINED
        unit = unit << 4 | digit
    return unit


@inlined
def _read_escape(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """The position after it, and its code point. Declines half of a surrogate pair."""
    if at + 1 < end and _ESCAPED[byte_at(text, at + 1)] != DECLINED:
        return at + 2, int(np.int64(_ESCAPED[byte_at(text, at + 1)]))
    first = _code_unit(text, at, end)
    if not 0xD800 <= first <= 0xDFFF:
        return DECLINED if first == DECLINED else at + 6, first
    second = _code_unit(text, at + 6, end)
    if first > 0xDBFF or not 0xDC00 <= second <= 0xDFFF:
        return DECLINED, 0
    return at + 12, 0x10000 + ((first & 0x3FF) << 10 | second & 0x3FF)


@inlined
def _put_character(text: Bytes, at: int, code: int) -> int:
    more = 0 if code < 0x80 else 1 if code < 0x800 else 2 if code < 0x10000 else 3
    text[at] = code >> 6 * more | (0xFF80 >> more & 0xFF if more else 0)
    for index in range(more):
        text[at + more - index] = 0x80 | code >> 6 * index & 0x3F
    return at + more + 1


@subroutine
def _read_escaped(text: Bytes, at: int, end: int, used: Struct) -> tuple[int, int, int]:
    start = written = used.text
    while at != DECLINED:
        plain_end = _skip_plain(text, at, end)
        written = put_copy(text, written, text, at, plain_end)
        if plain_end < end and byte_at(text, plain_end) == QUOTE:
            used.text = written
            return plain_end + 1, start, written
        if plain_end == end or byte_at(text, plain_end) != BACKSLASH:
            break
        at, code = _read_escape(text, plain_end, end)
        written = _put_character(text, written, max(code, 0))
    return DECLINED, 0, 0


@inlined
def read_string(text: Bytes, quote: int, end: int, used: Struct) -> tuple[int, int, int]:
    """Gives the position after the closing quote, and the start and end of what the string says."""
    at = _skip_plain(text, quote + 1, end)
    if at < end and byte_at(text, at) == QUOTE:
        return at + 1, quote + 1, at
    return _read_escaped(text, quote + 1, end, used)
