"""The arrays for a batch of one record. They are kept, as making them costs more than a step."""

import numpy as np
from numpy.typing import NDArray

from bodl.learner.loop import StepArrays
from bodl.learner.steps import NONE, Results
from bodl.native.binding import Bound
from bodl.read.batch import Features
from bodl.read.order import in_name_order


class OneRecord:
    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.results = Bound(Results.blank(np.full(1, NONE, np.int32), classes))
        self.drifted = np.zeros(1, np.bool_)
        self.rows, self.slots = np.zeros(1, np.int64), np.full(1, NONE)
        self._weights = np.empty(1, np.float32)
        self.arrays = self._arrays_for(0)
        self._given_keys = self._given_values = b""
        self._order: NDArray[np.intp] | None = None  # Of those keys, once they have come twice.

    def fill(self, features: Features, label: int, weight: float) -> bool:
        """Take one row, and a class's index or NONE. Says whether the row is the last one again."""
        keys, values = features.keys.tobytes(), features.values.tobytes()
        is_same = values == self._given_values and keys == self._given_keys
        if keys != self._given_keys:
            self._arrange(features)
        elif not is_same:
            if self._order is None:
                places = features._replace(values=np.arange(len(features.keys), dtype=np.float64))
                self._order = in_name_order(places)[1].astype(np.intp)
            self.arrays.value.values[: len(self._order)] = features.values[self._order]
        self._given_keys, self._given_values = keys, values
        results = self.results.value
        results.labels[0], self._weights[0] = label, weight
        results.adapted[0] = self.drifted[0] = False
        return is_same

    def _arrange(self, features: Features) -> None:
        width, self._order = len(features.keys), None
        if width > len(self.arrays.value.keys):
            self.arrays = self._arrays_for(2 * width)
        arrays = self.arrays.value
        arrays.starts[1] = width
        arrays.keys[:width], arrays.values[:width] = in_name_order(features)

    def _arrays_for(self, most: int) -> Bound[StepArrays]:
        entries = np.zeros(2, np.int64), np.empty(most, np.uint64), np.empty(most)
        return Bound(StepArrays(*entries, self.rows, self.slots, self._weights))
