"""Values as the text that ids, labels and codes compare by, and text that stands for a value."""

import math

import numpy as np

from bodl.native.arrays import Bytes, Struct
from bodl.native.jit import inlined, subroutine
from bodl.read.codec.fast.numbers import EXACT_POWERS
from bodl.read.codec.fast.text import (
    BACKSLASH,
    MINUS,
    NINE,
    POINT,
    QUOTE,
    ZERO,
    byte_at,
    constant,
    put_copy,
    put_decimal,
)
from bodl.read.codec.fast.values import BOOLEAN, DOUBLE, LONG, NULL, TEXT
from bodl_schemas.fields import WORDS
from bodl_schemas.ids import SHORTEST_HEXADECIMAL

MOST_SPELLED_BYTES = 40

# The words in lower case, each as the big-endian number that its bytes make.
_SPELLINGS = np.array([int.from_bytes(word.encode()) for word in WORDS], np.uint64)
_MEANINGS = np.array(list(WORDS.values()), np.float64)  # NaN for no value.
_INITIALS = np.array([chr(byte).lower() in {word[:1] for word in WORDS} for byte in range(256)])
_TRUE, _FALSE = map(constant, (b"true", b"false"))
_A, _E, _F, _U, _X, _OPEN, _CLOSE, _SPACE = b"aefux{} "
_URN_BYTES = len("urn:uuid:") + 36
_SMALLEST_WITHOUT_EXPONENT = 1e-4  # As Python prints a double.
_DISTINCT_DIGITS = 1e15  # Decimals with so few digits are all different doubles.


@subroutine
def _find_word(text: Bytes, start: int, end: int) -> int:
    spelling = np.uint64(0)
    for position in range(start, end):
        byte = byte_at(text, position)
        spelling = spelling << np.uint64(8) | np.uint64(byte | 0x20 if 65 <= byte <= 90 else byte)
    for index in range(len(_SPELLINGS)):
        if _SPELLINGS[index] == spelling:
            return index
    return -1


@inlined
def read_word(text: Bytes, value: Struct) -> None:
    """Text that is one of WORDS becomes the boolean or the null that it stands for."""
    if value.kind != TEXT or value.end - value.start > 8:
        return
    if value.start == value.end or _INITIALS[byte_at(text, value.start)]:
        word = _find_word(text, value.start, value.end)
        if word >= 0:
            value.number = _MEANINGS[word]
            value.kind = NULL if math.isnan(value.number) else BOOLEAN


@subroutine
def _put_double(text: Bytes, at: int, number: float) -> int:
    """As `canonical_id` spells it. Writes nothing if it needs an exponent or over 15 digits."""
    if abs(number) < 2.0**63 and number == np.rint(number):
        return put_decimal(text, at, int(number), 0)
    if abs(number) >= _SMALLEST_WITHOUT_EXPONENT:
        for decimals in range(1, 19):
            digits = np.rint(number * EXACT_POWERS[decimals])
            if abs(digits) < _DISTINCT_DIGITS and digits / EXACT_POWERS[decimals] == number:
                return put_decimal(text, at, int(digits), decimals)
    return at


@subroutine
def spell(text: Bytes, value: Struct, used: Struct) -> bool:
    """Make a scalar the TEXT that `canonical_id` gives for it, and a null empty. Says if it can."""
    if value.kind <= DOUBLE or value.kind == LONG:
        value.start = used.text
        if value.kind == LONG:
            used.text = put_decimal(text, used.text, value.whole, 0)
        elif value.kind == BOOLEAN:
            word = _TRUE if value.number else _FALSE
            used.text = put_copy(text, used.text, word, 0, len(word))
        elif value.kind == DOUBLE:
            used.text = _put_double(text, used.text, value.number)
            if used.text == value.start:
                return False
        value.end = used.text
    value.kind = TEXT
    return True


@inlined
def spell_code(text: Bytes, value: Struct, used: Struct, folds: bool) -> bool:
    """The twin of `KindReader._id`."""
    read_word(text, value)
    if value.kind == TEXT and folds:
        return _fold_id(text, value, used)
    if value.kind == DOUBLE and not math.isfinite(value.number):
        value.kind = NULL
    return spell(text, value, used)


@subroutine
def _fold_id(text: Bytes, value: Struct, used: Struct) -> bool:
    """`folded_id` for UUIDs and hexadecimal. Declines any other text that it may change."""
    start, end = value.start, value.end
    if start == end:
        return True
    first, last, length = byte_at(text, start), byte_at(text, end - 1), end - start
    if min(first, last) <= _SPACE or first == QUOTE or first == _OPEN or last == _CLOSE:  # noqa: SIM109
        return False
    digits = letters = dashes = points = exponents = 0
    for position in range(start, end):
        byte, at = byte_at(text, position), position - start
        digits += ZERO <= byte <= NINE
        letters += _A <= byte | 0x20 <= _F or (at == 1 and first == ZERO and byte | 0x20 == _X)
        dashes += byte == MINUS and 8 <= at <= 23 and at % 5 == 3
        points += byte == POINT
        exponents += byte | 0x20 == _E
    if points == 1 and digits + exponents + 3 >= length and (last == ZERO or exponents):
        return False
    if dashes == 4 and length == 36 and digits + letters == 32:
        if byte_at(text, start + 1) | 0x20 == _X:
            return False
    elif digits + letters < length or length < SHORTEST_HEXADECIMAL:
        return bool(length != _URN_BYTES or first | 0x20 != _U)
    for position in range(start, end):
        text[position] |= 0x20
    if length == 32 and byte_at(text, start + 1) != _X:
        value.start = used.text
        for at in range(length):
            if 8 <= at <= 20 and at % 4 == 0:
                text[used.text], used.text = MINUS, used.text + 1
            text[used.text], used.text = text[start + at], used.text + 1
        value.end = used.text
    return True


@subroutine
def fits(text: Bytes, value: Struct, most_bytes: int, most_escaped_bytes: int) -> bool:
    """Whether text has no NUL, and is surely within its limits as it is and with JSON's escapes."""
    size = value.end - value.start
    if size > most_bytes:
        return False
    for position in range(value.start, value.end):
        byte = byte_at(text, position)
        if byte == 0:
            return False
        size += 5 if byte < 0x20 else 1 if byte == QUOTE or byte == BACKSLASH else 0  # noqa: SIM109
    return bool(size <= most_escaped_bytes)
