"""The compiled twin of `bodl_schemas.times`, for numbers and the usual forms of ISO 8601."""

import math

import numpy as np

from bodl.native.arrays import Bytes
from bodl.native.jit import inlined, subroutine
from bodl.read.batch import NO_TIME
from bodl.read.codec.fast.numbers import read_magnitude
from bodl.read.codec.fast.text import DECLINED, MINUS, NINE, PLUS, POINT, ZERO, byte_at
from bodl_schemas.times import DIGITS_AFTER_YEAR, LAST_MS, UNITS_PER_SECOND, YEARS

_T, _Z, _SPACE, _COLON, _COMMA = b"TZ :,"
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE_1970 = 719_162
_DATES_IN_DIGITS = tuple(
    (YEARS.start * 10.0**it, YEARS.stop * 10.0**it) for it in DIGITS_AFTER_YEAR
)
_UNKNOWN = -(2**62)
NO_ZONE = _UNKNOWN
_DATE_BYTES = len("2024-01-31")


@inlined
def _two_digits(text: Bytes, at: int, end: int, below: int) -> int:
    if at + 2 > end:
        return _UNKNOWN
    tens, units = byte_at(text, at) - ZERO, byte_at(text, at + 1) - ZERO
    is_valid = 0 <= tens <= 9 and 0 <= units <= 9 and 10 * tens + units < below
    return 10 * tens + units if is_valid else _UNKNOWN


@inlined
def _is_at(text: Bytes, at: int, end: int, byte: int) -> bool:
    return at < end and byte_at(text, at) == byte


@subroutine
def _days(text: Bytes, at: int, end: int) -> int:
    """Since 1970, of YYYY-MM-DD."""
    century, year = _two_digits(text, at, end, 100), _two_digits(text, at + 2, end, 100)
    month, day = _two_digits(text, at + 5, end, 13), _two_digits(text, at + 8, end, 32)
    has_dashes = _is_at(text, at + 4, end, MINUS) and _is_at(text, at + 7, end, MINUS)
    if min(century, year) < 0 or min(century + year, month, day) < 1 or not has_dashes:
        return _UNKNOWN
    leap_day = 1 if (year or century) % 4 == 0 else 0
    first = int(_DAYS_BEFORE_MONTH[month - 1]) + (leap_day if month > 2 else 0)
    if first + day > _DAYS_BEFORE_MONTH[month] + (leap_day if month > 1 else 0):
        return _UNKNOWN
    years = 100 * century + year - 1
    before = 365 * years + years // 4 - years // 100 + years // 400
    return before + first + day - 1 - _DAYS_BEFORE_1970


@subroutine
def _read_clock(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """HH:MM, HH:MM:SS or HH:MM:SS.fff, as microseconds. Digits past the sixth are cut off."""
    hour, minute = _two_digits(text, at, end, 24), _two_digits(text, at + 3, end, 60)
    has_seconds = _is_at(text, at + 5, end, _COLON)
    second = _two_digits(text, at + 6, end, 60) if has_seconds else 0
    if min(hour, minute, second) < 0 or not _is_at(text, at + 2, end, _COLON):
        return DECLINED, 0
    at, micros = at + (8 if has_seconds else 5), (3600 * hour + 60 * minute + second) * 10**6
    if has_seconds and (_is_at(text, at, end, POINT) or _is_at(text, at, end, _COMMA)):
        at, unit = at + 1, 10**5
        while at < end and ZERO <= byte_at(text, at) <= NINE:
            at, unit, micros = at + 1, unit // 10, micros + unit * (byte_at(text, at) - ZERO)
        if unit == 10**5:
            return DECLINED, 0
    return at, micros


@subroutine
def _zone_seconds(text: Bytes, at: int, end: int) -> int:
    """Nothing, Z, +HH, +HHMM or +HH:MM, up to the end."""
    length = end - at
    if length == 0 or (length == 1 and byte_at(text, at) == _Z):
        return 0
    sign, hours = byte_at(text, at), _two_digits(text, at + 1, end, 24)
    has_minutes = length == 5 or (length == 6 and byte_at(text, at + 3) == _COLON)
    minutes = _two_digits(text, end - 2, end, 60) if has_minutes else 0 if length == 3 else _UNKNOWN
    if min(hours, minutes) < 0 or (sign != PLUS and sign != MINUS):
        return _UNKNOWN
    return (3600 * hours + 60 * minutes) * (1 if sign == PLUS else -1)


@inlined
def _iso_seconds(text: Bytes, start: int, end: int) -> tuple[float, int]:
    days, at, micros = _days(text, start, end), start + _DATE_BYTES, 0
    if _is_at(text, at, end, _T) or _is_at(text, at, end, _SPACE):
        at, micros = _read_clock(text, at + 1, end)
    elif at != end:
        return math.nan, 0
    zone = _UNKNOWN if at == DECLINED else _zone_seconds(text, at, end)
    if min(days, zone) == _UNKNOWN:
        return math.nan, 0
    micros += (86_400 * days - zone) * 10**6
    if micros % 10**6 == 0:
        return float(micros // 10**6), zone
    return micros / 1e6 if abs(micros) <= 2**53 else math.nan, zone


@subroutine
def seconds_in(text: Bytes, start: int, end: int) -> tuple[float, int]:
    """With the zone's offset, or NO_ZONE for a number. NaN leaves the text to the plain path."""
    sign = byte_at(text, start) if start < end else 0
    first = start + 1 if sign == MINUS or sign == PLUS else start  # noqa: SIM109
    at, number, _ = read_magnitude(text, first, end)
    if at == end:
        return -number if sign == MINUS else number, NO_ZONE
    return _iso_seconds(text, start, end)


@subroutine
def epoch_ms(number: float, per_day: int) -> int:
    """`per_day` is 0 where only the number's size tells its unit. Declines a time before 1970."""
    if number < 0 or per_day < 0:
        return DECLINED
    milliseconds = number * 1000 / (per_day / 86_400) if per_day else math.inf
    if not per_day:
        for first, end in _DATES_IN_DIGITS:
            if first <= number <= end:
                return DECLINED
        for below, per_second in UNITS_PER_SECOND:
            if number == below:  # A whole number just below it rounds to it.
                return DECLINED
            if number < below:
                milliseconds = number * 1000 / per_second
                break
    return int(np.rint(milliseconds)) if np.rint(milliseconds) < LAST_MS else NO_TIME
