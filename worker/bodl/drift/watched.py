"""Owns the arrays of the watched features: grows them, stores them and reads them back."""

import numpy as np

from bodl.drift.columns import ERASED_TEXT, TEXT_BYTES, fill_index, new_columns
from bodl.native.arrays import Arrays, Bytes, Struct, by_field
from bodl_producers.profile.calendar_fields import tells_the_time

WITHHELD = "*"
_FIRST_CAPACITY = 32
_MOST_SWITCHES = 0.1  # As a share of the records that set the column.


def moves_in_step(column: Struct) -> bool:
    return bool(column.switches <= 1 + _MOST_SWITCHES * column.seen)


def text_of(encoded: Bytes) -> str:
    return encoded.tobytes().decode(errors="ignore")


def _text(stored: Bytes) -> str:
    if (length := int(stored[0])) == ERASED_TEXT:
        return WITHHELD
    text = text_of(stored[1 : length + 1])
    return text + "…" if length == TEXT_BYTES else text


class WatchedFeatures:
    """Which row a feature has depends on the order of keys in records. No result does."""

    def __init__(self, least_capacity: int = 0) -> None:
        capacity = max(_FIRST_CAPACITY, 1 << (least_capacity - 1).bit_length())
        self.index = np.zeros(4 * capacity, np.int32)
        self.keys, self.columns, self.series, self.tails, self.names = new_columns(capacity)

    def name(self, row: int) -> str:
        return _text(self.names[row, 0])

    def category(self, row: int) -> str | None:
        return _text(self.names[row, 1]) if int(self.keys[row]) & 1 else None

    def erase_category(self, row: int) -> None:
        self.names[row, 1], self.names[row, 1, 0] = 0, ERASED_TEXT

    def same_field(self, row: int, used: int) -> list[int]:
        rows: list[int] = np.flatnonzero(
            (self.names[:used, 0] == self.names[row, 0]).all(1)
        ).tolist()
        return rows

    def tells_the_time(self, row: int, used: int) -> bool:
        if not moves_in_step(self.columns[row]):
            return False
        same_field = self.same_field(row, used)
        in_step = [self.category(it) or "" for it in same_field if moves_in_step(self.columns[it])]
        value, switches = float(self.columns[row].previous), int(self.columns[row].switches)
        return tells_the_time(self.name(row), self.category(row), value, switches, in_step)

    def stored(self, used: int) -> Arrays:
        """Copies of the rows in use, in the order of their keys."""
        order = np.argsort(self.keys[:used])
        return {name: array[order] for name, array in self._plain().items()}

    @classmethod
    def from_stored(cls, arrays: Arrays, least_capacity: int = 0) -> "WatchedFeatures":
        used = len(arrays["keys"])
        watched = cls(max(used, least_capacity))
        for name, array in watched._plain().items():
            array[:used] = arrays[name]
        fill_index(watched.index, watched.keys, used)
        return watched

    def _plain(self) -> Arrays:
        names = ("keys", "columns", "series", "tails", "names")
        return by_field({name: getattr(self, name) for name in names})
