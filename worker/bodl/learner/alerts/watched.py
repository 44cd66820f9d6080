"""Owns the arrays of the watched features: grows them, stores them and reads them back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bodl.learner.alerts.columns import fill_index, new_columns
from bodl.learner.alerts.tables import as_doubles

_FIRST_CAPACITY = 32


class Watched:
    """Which row a feature has depends on the order of keys in records. No result does."""

    def __init__(self, room: int = 0) -> None:
        capacity = max(_FIRST_CAPACITY, 1 << (room - 1).bit_length())
        self.index = np.zeros(4 * capacity, np.int32)
        self.keys, self.columns, self.series, self.names = new_columns(capacity)

    def stored(self, used: int) -> dict[str, NDArray[Any]]:
        """Copies of the rows in use, in the order of their keys."""
        order = np.argsort(self.keys[:used])
        return {name: array[order] for name, array in self._plain().items()}

    @classmethod
    def from_stored(cls, arrays: dict[str, NDArray[Any]], room: int = 0) -> "Watched":
        used = len(arrays["keys"])
        watched = cls(max(used, room))
        for name, array in watched._plain().items():
            array[:used] = arrays[name]
        fill_index(watched.index, watched.keys, used)
        return watched

    def _plain(self) -> dict[str, NDArray[Any]]:
        return {
            "keys": self.keys,
            "columns": as_doubles(self.columns).reshape(len(self.keys), -1),
            "series": as_doubles(self.series),
            "names": self.names,
        }
