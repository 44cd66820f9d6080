"""Dates and times, which become seconds since 1970. One without a zone is taken as UTC."""

import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import partial

DateReader = Callable[[str], float | None]

_LOOKS_LIKE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3})[-/. ]\d{1,4}")
_DAYS = (
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %b %Y",
    "%d-%b-%Y",
)
_TIMES = ("", " %H:%M", " %H:%M:%S")


def seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _read(pattern: str | None, cell: str) -> float | None:
    try:
        return seconds(
            datetime.strptime(cell, pattern) if pattern else datetime.fromisoformat(cell)
        )
    except (ValueError, OverflowError):
        return None


def date_readers(cells: Collection[str]) -> list[DateReader]:
    """A reader for each spelling that fits all the cells. With two, day and month are in doubt."""
    if not all(map(_LOOKS_LIKE.match, cells)):
        return []
    patterns = (None, *(day + time for day in _DAYS for time in _TIMES))
    readers: list[DateReader] = [partial(_read, pattern) for pattern in patterns]
    return [read for read in readers if all(read(cell) is not None for cell in cells)]
