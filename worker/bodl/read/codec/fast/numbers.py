"""A JSON number to the nearest double, exactly as Python reads it.

Short numbers need one exact multiplication or division (Clinger, 1990). Longer ones are multiplied
by a 128-bit power of ten, which settles the rounding unless it is all but a tie (Lemire, 2021).
"""

import math

import numpy as np

from bodl.native.arrays import Bytes
from bodl.native.jit import inlined, subroutine
from bodl.read.codec.fast.text import DECLINED, MINUS, NINE, PLUS, POINT, ZERO, byte_at

_SMALL_E, _CAPITAL_E = b"eE"
_ROOM_FOR_A_DIGIT = np.uint64(10**18)  # Nineteen digits fit 64 bits.
_LEAST_EXPONENT, _GREATEST_EXPONENT = -343, 308  # Past them, nineteen digits are 0 or infinite.
_LEAST_BIT = -1074  # The exponent of the smallest double.
_MOST_EXPONENT_DIGITS = 9
_MOST_INTEGER_DIGITS = 300  # Python does not round a whole number to infinity.
_EXACT_INTEGERS = np.uint64(2**53)
EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_NOUGHT, _ONE, _TEN, _HALF_WORD, _TOP_BIT = map(np.uint64, (0, 1, 10, 32, 63))
_LOW_HALF, _ALL_ONES = np.uint64(2**32 - 1), np.uint64(2**64 - 1)


def _power_of_ten(exponent: int) -> tuple[int, int, int]:
    """10^exponent, rounded down, as (high + low / 2^64) / 2^64 * 2^bits. High's top bit is set."""
    spare_bits = 2048
    wide = (10 ** max(exponent, 0) << spare_bits) // 10 ** max(-exponent, 0)
    high, low = divmod(wide >> (wide.bit_length() - 128), 2**64)
    return high, low, wide.bit_length() - spare_bits


_POWERS = [_power_of_ten(exponent) for exponent in range(_LEAST_EXPONENT, _GREATEST_EXPONENT + 1)]
_POWER_WORDS = np.array([power[:2] for power in _POWERS], np.uint64)
_POWER_BITS = np.array([power[2] for power in _POWERS], np.int64)
_POWERS_OF_TWO = np.ldexp(1.0, np.arange(_LEAST_BIT, 1024))


@inlined
def _high_product(left: np.uint64, right: np.uint64) -> np.uint64:
    """The upper 64 bits of the 128-bit product."""
    left_high, left_low = left >> _HALF_WORD, left & _LOW_HALF
    right_high, right_low = right >> _HALF_WORD, right & _LOW_HALF
    middle = left_high * right_low + (left_low * right_low >> _HALF_WORD)
    carry = left_low * right_high + (middle & _LOW_HALF)
    return left_high * right_high + (middle >> _HALF_WORD) + (carry >> _HALF_WORD)


@inlined
def _rounded(high: np.uint64, low: np.uint64, bits: int) -> float:
    """A product that is at least (high, low) and less than 2 above it, times 2^bits."""
    dropped = max(10 + int(np.int64(high >> _TOP_BIT)), _LEAST_BIT - bits)  # It keeps 53 bits.
    if dropped > 63:
        return math.nan if dropped < 66 else 0.0
    unit = _ONE << np.uint64(dropped)
    half, rest = unit >> _ONE, high & (unit - _ONE)
    if (rest == half and low == _NOUGHT) or (rest == half - _ONE and low >= _ALL_ONES - _ONE):
        return math.nan
    kept = float(high >> np.uint64(dropped)) + (1.0 if rest >= half else 0.0)
    return float(kept * _POWERS_OF_TWO[min(bits + dropped - _LEAST_BIT, len(_POWERS_OF_TWO) - 1)])


@subroutine
def _scale_widely(digits: np.uint64, exponent: int) -> float:
    if not _LEAST_EXPONENT <= exponent <= _GREATEST_EXPONENT:
        return 0.0 if exponent < 0 else math.inf
    shift = 0
    for step in (32, 16, 8, 4, 2, 1):
        if digits >> np.uint64(64 - step) == _NOUGHT:
            digits, shift = digits << np.uint64(step), shift + step
    power = exponent - _LEAST_EXPONENT
    high, low = _high_product(digits, _POWER_WORDS[power, 0]), digits * _POWER_WORDS[power, 0]
    below = _high_product(digits, _POWER_WORDS[power, 1])
    low += below
    return _rounded(high + _ONE if low < below else high, low, _POWER_BITS[power] - shift)


@inlined
def scale(digits: np.uint64, exponent: int) -> float:
    """digits * 10^exponent, or NaN if the rounding is too close to call."""
    if digits == _NOUGHT or exponent == 0:
        return float(digits)
    if digits <= _EXACT_INTEGERS and abs(exponent) < len(EXACT_POWERS):
        power = float(EXACT_POWERS[abs(exponent)])
        return float(digits) * power if exponent > 0 else float(digits) / power
    return _scale_widely(digits, exponent)


@inlined
def _read_digits(text: Bytes, at: int, end: int, digits: np.uint64) -> tuple[int, np.uint64, int]:
    """Append digits to those so far. Also counts those for which there is no room."""
    left_out = 0
    while at < end and ZERO <= byte_at(text, at) <= NINE:
        if digits < _ROOM_FOR_A_DIGIT:
            digits = digits * _TEN + np.uint64(byte_at(text, at) - ZERO)
        else:
            left_out += 1
        at += 1
    return at, digits, left_out


@subroutine
def _read_exponent(text: Bytes, at: int, end: int) -> tuple[int, int]:
    sign = byte_at(text, at) if at < end else 0
    start = at + 1 if sign == MINUS or sign == PLUS else at  # noqa: SIM109
    at, written, _ = _read_digits(text, start, end, _NOUGHT)
    if not start < at <= start + _MOST_EXPONENT_DIGITS:
        return DECLINED, 0
    return at, -int(np.int64(written)) if sign == MINUS else int(np.int64(written))


@inlined
def read_magnitude(text: Bytes, start: int, end: int) -> tuple[int, float, bool]:
    """A number without its sign, with leading zeros allowed. Also says if it is digits alone."""
    at, digits, left_out = _read_digits(text, start, end, _NOUGHT)
    if at == start or left_out > _MOST_INTEGER_DIGITS - 19:
        return DECLINED, 0.0, False
    integer_end, exponent = at, left_out
    if at < end and byte_at(text, at) == POINT:
        at, digits, more = _read_digits(text, integer_end + 1, end, digits)
        if at == integer_end + 1:
            return DECLINED, 0.0, False
        exponent, left_out = exponent - (at - integer_end - 1 - more), left_out + more
    if at < end and (byte_at(text, at) == _SMALL_E or byte_at(text, at) == _CAPITAL_E):
        at, written = _read_exponent(text, at + 1, end)
        exponent += written
    value = scale(digits, exponent)
    # The digits that were left out put the number between two others, which must round alike.
    if math.isnan(value) or (left_out and value != scale(digits + _ONE, exponent)):
        return DECLINED, 0.0, False
    return at, value, at == integer_end
