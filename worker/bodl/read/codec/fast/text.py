"""Checking, comparing and writing the UTF-8 text of a batch."""

import numpy as np

from bodl.native.arrays import Bytes
from bodl.native.jit import inlined, subroutine

DECLINED = -1
QUOTE, BACKSLASH, MINUS, PLUS, POINT, ZERO, NINE = b'"\\-+.09'


def constant(word: bytes) -> Bytes:
    """Bytes in a form that a kernel can have as a global."""
    return np.frombuffer(word, np.uint8)


@inlined
def byte_at(text: Bytes, at: int) -> int:
    """An unsigned index spares the test for one that counts from the end."""
    return int(np.int64(text[np.uint64(at)]))


@subroutine
def character_bytes(text: Bytes, at: int, end: int) -> int:
    """The length of the well-formed UTF-8 sequence of several bytes that starts here, or 0."""
    lead = byte_at(text, at)
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if not 0xC2 <= lead <= 0xF4 or at + size > end:
        return 0
    # The second byte's range rules out overlong forms, surrogates and all past U+10FFFF.
    lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    for position in range(at + 1, at + size):
        if not lowest <= byte_at(text, position) <= highest:
            return 0
        lowest, highest = 0x80, 0xBF
    return size


@inlined
def is_utf8(text: Bytes, at: int, end: int) -> bool:
    while at < end:
        size = 1 if byte_at(text, at) < 0x80 else character_bytes(text, at, end)
        if size == 0:
            return False
        at += size
    return True


@subroutine
def count_characters(text: Bytes, start: int, end: int) -> int:
    count = 0
    for position in range(start, end):
        count += 1 if byte_at(text, position) & 0xC0 != 0x80 else 0
    return count


@inlined
def are_equal(left: Bytes, left_start: int, right: Bytes, right_start: int, length: int) -> bool:
    for index in range(length):
        if byte_at(left, left_start + index) != byte_at(right, right_start + index):
            return False
    return True


@inlined
def starts_with(text: Bytes, at: int, end: int, word: Bytes) -> bool:
    return at + len(word) <= end and are_equal(text, at, word, 0, len(word))


@inlined
def put_copy(out: Bytes, at: int, source: Bytes, start: int, end: int) -> int:
    for index in range(end - start):
        out[np.uint64(at + index)] = byte_at(source, start + index)
    return at + end - start


@subroutine
def put_decimal(out: Bytes, at: int, number: int, decimals: int) -> int:
    """Write number / 10^decimals, with just that many digits after the point."""
    ten, rest = np.uint64(10), np.uint64(number) if number >= 0 else np.uint64(-(number + 1))
    if number < 0:
        out[at] = MINUS
        at, rest = at + 1, rest + np.uint64(1)
    digits, higher = 1, rest // ten
    while higher or digits <= decimals:
        digits, higher = digits + 1, higher // ten
    end = at + digits + (1 if decimals else 0)
    for position in range(end - 1, at - 1, -1):
        if decimals and position == end - 1 - decimals:
            out[position] = POINT
        else:
            out[position] = np.uint64(ZERO) + rest % ten
            rest //= ten
    return end
