"""Dates and times, which become seconds since 1970. One without a zone is taken as UTC."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache

from dateutil import parser

from bodl_schemas.times import seconds_since_1970 as seconds

# dateutil finds a date in almost any text, so it is shown only cells that have the shape of one.
# 1.2.3 is a version and 12-34-56 a code, so there a year of two digits needs a time, or 01.02.03.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_TIME = r"\d\d?(?:(?::\d\d?){1,2}(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?| ?[ap]m)"
_ZONE = r"(?: ?(?:UTC|GMT)?(?P<offset>[-+]\d\d?(?::?\d\d)?))?(?: ?(?P<zone>[a-z]{1,4}))?"
DATE_SHAPE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?"
    rf"(?:(?P<early>{_TIME}),? )?"
    r"(?P<day>\d{4}(?P<mark>[-/.])\d\d?(?P=mark)\d\d?"
    r"|(?P<dotted>\d\d?\. ?\d\d?\. ?(?:\d{4}|\d\d(?=,? \d))|\d\d\.\d\d\.\d\d)"
    r"|(?P<lead>\d\d?)(?:-\d\d?-(?:\d{4}|\d\d(?=,? \d))|/\d\d?/(?:\d\d){1,2})"
    rf"|{_DAY}[- /]?{_MONTH}[- /,]{{0,2}}(?:\d\d){{1,2}}|\d{{4}}[- /]{_MONTH}[- /]\d\d?"
    rf"|{_MONTH}[- ]+{_DAY}[- ,]+\d{{4}}|{_MONTH} +\d\d?(?= \S+ (?:\w+ )?\d{{4}}$))"
    rf"(?:(?:[T_:]|,? +(?:at |- )?)(?P<time>{_TIME}){_ZONE})?(?P<year> \d{{4}})?(?:\[[\w/+-]+\])?",
    re.IGNORECASE,
)
# Hours east of UTC. CST, IST and BST each name several zones, and are left out.
_ZONES = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_ZONES |= {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9}
_EPOCH = datetime(1970, 1, 1)
_DAY_SECONDS = 86_400
_SERIAL_OF_1970 = 25_569  # Excel counts days from the end of 1899.
_USUAL_SERIALS = (32_874, 54_789)  # The years 1990 to 2049.


def from_serial(days: float) -> float:
    """Excel keeps milliseconds, and a CSV file often fewer digits, so this is to the second."""
    return float(round((days - _SERIAL_OF_1970) * _DAY_SECONDS))


def may_be_serial(days: float | None) -> bool:
    return days is not None and _USUAL_SERIALS[0] <= days < _USUAL_SERIALS[1]


@dataclass(frozen=True)
class DateReader:
    day_first: bool | None = None
    pattern: str | None = None  # A spelling that the file declares, as `strptime` takes it.

    def __call__(self, cell: str) -> float | None:
        if self.pattern is None:
            return _read(bool(self.day_first), cell)
        try:
            return seconds(datetime.strptime(cell, self.pattern))
        except (ValueError, OverflowError):
            return None


@lru_cache(maxsize=1 << 14)
def _parse(text: str, day_first: bool = False) -> datetime:
    try:
        return datetime.fromisoformat(text)  # A hundred times as fast.
    except ValueError:
        return parser.parse(text, dayfirst=day_first)


def _read(day_first: bool, cell: str) -> float | None:
    try:
        moment = datetime.fromisoformat(cell)
        return moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
    except (ValueError, OverflowError):
        match = DATE_SHAPE.fullmatch(cell if cell.isascii() else " ".join(cell.split()))
    if not match:
        return None
    try:
        # Days and times each repeat far more than whole cells, so they are parsed apart.
        lead = match["lead"] or (match["dotted"] or "").partition(".")[0]
        day = _parse(match["day"] + (match["year"] or ""), bool(lead and day_first))
        if lead and int(lead) != (day.day if day_first else day.month):
            return None  # dateutil swaps the two where the order that it is given does not fit.
        time = f"1970-01-01 {match['time'] or match['early'] or '00:00'}{match['offset'] or ''}"
        east = _ZONES[match["zone"].upper()] if match["zone"] and not match["offset"] else 0
        return seconds(day) + seconds(_parse(time)) - 3600 * east
    except (ValueError, OverflowError, KeyError):
        return None


def with_offset(cell: str, time_s: float) -> float | str:
    """The cell's time in ISO 8601, if it is written in a zone other than UTC."""
    try:
        offset = datetime.fromisoformat(cell).utcoffset()
    except ValueError:
        match, offset = DATE_SHAPE.fullmatch(cell), None
        if match and match["offset"]:
            offset = _parse(f"1970-01-01 00:00{match['offset']}").utcoffset()
        elif match and match["zone"]:
            offset = timedelta(hours=_ZONES.get(match["zone"].upper(), 0))
    if offset:
        with suppress(ValueError, OverflowError):
            return datetime.fromtimestamp(time_s, timezone(offset)).isoformat()
    return time_s
