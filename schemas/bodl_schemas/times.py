"""The time of an event, however its field spells it. Topics, files and replays all ask here."""

import functools
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, NamedTuple

HOUR_MS, DAY_MS, WEEK_HOURS = 3_600_000, 86_400_000, 168
FIRST_MS = -30_610_224_000_000  # The year 1000. Go and .NET write the year 1 for no time.
LAST_MS = 253_402_300_800_000  # The year 10000.
# Seconds reach 1e11 in the year 5138, and milliseconds passed it in 1973. So size tells the unit.
UNITS_PER_SECOND = ((1e11, 1), (1e14, 10**3), (1e17, 10**6), (1e20, 10**9))
YEARS = range(1900, 2100)  # Of a date in digits, such as 20250310140500 or [2025, 3, 10].
DIGITS_AFTER_YEAR = (8, 10, 13)  # To the minute, the second and the millisecond.

_EPOCH = datetime(1970, 1, 1)
_SECONDS_END = UNITS_PER_SECOND[0][0]
_IN_DIGITS = [(it, YEARS.start * 10**it, YEARS.stop * 10**it) for it in DIGITS_AFTER_YEAR]
_USUAL_DAYS = range(3652, 32_874)  # From 1980. Excel's counts of days begin where these end.
_TIME_OF_DAY = re.compile(
    r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?(?:z|[-+]\d\d(?::?\d\d)?)?",
    re.IGNORECASE | re.ASCII,
)
_ZONE_NAME = re.compile(r" UTC$|\[[\w/+-]+\]$")  # As BigQuery and Java add it.

_PER_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_CONNECT_PREFIXES = {"": "millis", "Micro": "micros", "Nano": "nanos"}
_CONNECT_PACKAGES = ("org.apache.kafka.connect.data", "io.debezium.time")


class Moment(NamedTuple):
    ms: int | None  # Since 1970. None for a time of day.
    hour: int  # Local, of the week from Thursday. For a time of day, WEEK_HOURS more than its own.


class Unit(NamedTuple):
    """What a schema says that a whole number counts."""

    per_day: int
    has_date: bool = True


def _units() -> dict[str, Unit]:
    units = {name: Unit(1) for name in ("date", *(f"{it}.Date" for it in _CONNECT_PACKAGES))}
    for prefix, name in _CONNECT_PREFIXES.items():
        stamp = Unit(86_400 * _PER_SECOND[name])
        units[f"timestamp-{name}"] = units[f"local-timestamp-{name}"] = stamp
        units[f"time-{name}"] = of_day = stamp._replace(has_date=False)
        for package in _CONNECT_PACKAGES:
            units |= {f"{package}.{prefix}Timestamp": stamp, f"{package}.{prefix}Time": of_day}
    return units


UNITS = _units()  # By Avro's logical type, or by Kafka Connect's name.


class Ticks(int):
    """A number from a schema that gives its unit. Only the event's time makes use of that."""

    unit: Unit

    @classmethod
    def of(cls, number: Any, name: Any) -> Any:
        """Anything but a whole number of a known unit is kept."""
        if type(number) is not int or type(name) is not str or name not in UNITS:
            return number
        ticks = cls(number)
        ticks.unit = UNITS[name]
        return ticks

    def as_text(self) -> str | None:
        """In ISO 8601."""
        try:
            milliseconds = round(float(self) * 1000 / (self.unit.per_day / 86_400))
            moment = _EPOCH + timedelta(milliseconds=milliseconds)
        except OverflowError:
            return None
        return (moment if self.unit.has_date else moment.time()).isoformat()


def seconds_in(text: str) -> float | None:
    """A number as it is, an ISO 8601 time as seconds since 1970, a time of day since midnight."""
    try:
        return float(text)
    except ValueError:
        moment = iso_time(text)
        return seconds_since_1970(moment) if moment else seconds_of_day(text)


def iso_time(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(_ZONE_NAME.sub("", text.strip()))
    except ValueError:
        return None


def seconds_of_day(text: str) -> float | None:
    if not (found := _TIME_OF_DAY.fullmatch(text.strip())):
        return None
    hour = int(found[1])
    if found[4]:
        hour = hour % 12 + 12 * (found[4].lower() == "pm")
    return 3600 * hour + 60 * int(found[2]) + float(found[3] or 0)


def seconds_since_1970(moment: date) -> float:
    """Without a zone it is UTC, and without a time of day it is midnight."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if type(moment) is datetime and not moment.tzinfo:  # The same, and thrice as fast.
        return (moment - _EPOCH).total_seconds()
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def epoch_ms(value: Any) -> int | None:
    """None for a time of day, and for anything that is no time."""
    if type(value) is str:
        if usual := _usual_iso_time(value):
            time_ms = round(seconds_since_1970(usual) * 1000)
            return time_ms if FIRST_MS <= time_ms < LAST_MS else None
    elif (type(value) is float or type(value) is int) and 0 <= value < _SECONDS_END:
        return round(float(value) * 1000)
    moment = moment_of(value)
    return moment.ms if moment else None


def _usual_iso_time(text: str) -> datetime | None:
    """A short cut for text that is neither a number nor a time of day, and needs no trimming."""
    if text[4:5] == "-" and text[-1] in "0123456789Z":
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    return None


def hour_of(local_ms: Any) -> Any:
    """Of one time, or of an array."""
    return local_ms // HOUR_MS % WEEK_HOURS


def moment_of(value: Any, *, verbatim: bool = False) -> Moment | None:
    """From ISO 8601, a date, a date's digits, or a number since 1970 in s, ms, µs or ns.

    `verbatim` reads as format version 2 did: in UTC, from 1970 on, and a number by its size alone.
    """
    if isinstance(value, str) and isinstance(value := _usual_iso_time(value) or value, str):
        try:
            value = float(value)
        except ValueError:
            if (seconds := seconds_of_day(value)) is not None and not verbatim:
                return Moment(None, WEEK_HOURS + int(seconds) // 3600)
            value = iso_time(value)
    if isinstance(value, date):
        offset = value.utcoffset() if isinstance(value, datetime) and not verbatim else None
        time_ms, offset_s = (
            round(seconds_since_1970(value) * 1000),
            offset and offset.total_seconds(),
        )
    else:
        time_ms, offset_s = _counted_ms(value, verbatim), None
    if time_ms is None or not (0 if verbatim else FIRST_MS) <= time_ms < LAST_MS:
        return None
    return Moment(time_ms, hour_of(time_ms + round((offset_s or 0) * 1000)))


def _counted_ms(number: Any, verbatim: bool) -> Any:
    try:
        if isinstance(number, bool) or number == -1:  # Kafka's clients mean no time by it.
            return None
        for digits, first, end in () if verbatim else _IN_DIGITS:
            if first <= number < end and (time_ms := _from_digits(number, digits)) is not None:
                return time_ms
        for below, per_second in UNITS_PER_SECOND:
            if -below / 10 < number < below:
                return round(float(number) * 1000 / per_second)
    except (TypeError, ValueError):
        pass
    return None


def _from_digits(number: float, after_year: int) -> int | None:
    if not YEARS.start * 10**after_year <= number < YEARS.stop * 10**after_year:
        return None
    text = str(int(number)).ljust(17, "0")
    moment = iso_time(f"{text[:8]}T{text[8:12]}")
    if moment is None or int(text[12:]) > 60_000:
        return None
    return round(seconds_since_1970(moment) * 1000) + int(text[12:])


# A small number may count seconds from any start, or days, or be a date such as 20250310. One
# value cannot tell, so a stream's first time decides for all. It is "none" if that is not small.
SmallUnit = Literal["seconds", "days", "digits", "none"]
_SMALL_MS = 10**11  # Until March 1973.
_DIGITS_MS = YEARS.start * 10**4 * 1000  # From here on, a number may spell a date.


def small_unit(first_ms: int) -> SmallUnit:
    """These take a time as `epoch_ms` gives it, which has read a small number as seconds."""
    if abs(first_ms) >= _SMALL_MS:
        return "none"
    if first_ms % 1000 == 0 and first_ms // 1000 in _USUAL_DAYS:
        return "days"
    return "seconds" if rescaled(first_ms, "digits") == first_ms else "digits"


def rescaled(time_ms: int, unit: SmallUnit) -> int:
    if unit == "days" and abs(time_ms) < 100_000 * 1000:
        return time_ms * 86_400
    digits = _from_digits(time_ms // 1000, 4) if unit == "digits" and time_ms % 1000 == 0 else None
    return time_ms if digits is None else digits


class TimeReading(NamedTuple):
    """Of a time that is set against the events' own: a label's, or a side record's."""

    seconds_ms: int  # With a small number as seconds.
    dated_ms: int  # With it as days, or as the date that it spells.

    def beside(self, unit: SmallUnit | None) -> int:
        """Events that count seconds from a start of their own can only be met by the like."""
        return self.seconds_ms if unit == "seconds" else self.dated_ms

    @property
    def is_in_order(self) -> bool:
        """Whether `dated_ms` also orders counts of seconds, as it does until they spell dates."""
        return not _DIGITS_MS <= self.seconds_ms < _SMALL_MS


_reading = functools.partial(tuple.__new__, TimeReading)  # The constructor is Python, and slow.


def reading_of(value: Any) -> TimeReading | None:
    if (time_ms := epoch_ms(value)) is None:
        return None
    if abs(time_ms) >= _SMALL_MS or not _is_number(value):
        return _reading((time_ms, time_ms))
    is_days = time_ms < _DIGITS_MS
    return TimeReading(time_ms, time_ms * 86_400 if is_days else rescaled(time_ms, "digits"))


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True
