"""Where the rows that count in the figures begin."""

from typing import NamedTuple

import numpy as np

from bodl.errors import SettingsError
from bodl.native.arrays import Flags, Int64s
from bodl.read.batch import NO_TIME
from bodl.text import printable
from bodl_schemas.times import epoch_ms

_MOST_ROW_DIGITS = 9  # Seconds since 1970 have had ten since 2001.


class ScoreFrom(NamedTuple):
    text: str = "0"
    row: int = 0
    time_ms: int | None = None

    @classmethod
    def parse(cls, when: str, time_field: str | None) -> "ScoreFrom":
        when = when.strip()
        if when.isascii() and when.isdigit() and len(when) <= _MOST_ROW_DIGITS:
            return cls(when, row=int(when))
        is_number = when.lstrip("+-").replace(".", "", 1).isdigit()
        time_ms = epoch_ms(when)
        if time_ms is None or (is_number and time_ms < 10**12):
            raise SettingsError(
                f"--score-from is {printable(when, 40)!r}. Give a row's number, such as 50000, or "
                "a time, such as 2026-03-01 or 2026-03-01T12:00:00Z."
            )
        if time_field is None:
            raise SettingsError(
                "--score-from is a time, but the rows have none. Name their time with "
                "--time-field, or give a row's number."
            )
        return cls(when, time_ms=time_ms)

    def counts(self, rows: Int64s, own_ms: Int64s, sent_ms: Int64s) -> Flags:
        """A row with no time of its own has that of the rows around it."""
        if self.time_ms is None:
            return rows >= self.row
        return np.where(own_ms == NO_TIME, sent_ms, own_ms) >= self.time_ms
