"""Finding a field that gives the label away."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from bodl_producers.profile.sample import FieldSample, ranks_of

_FEWEST_ROWS = 100
_FEWEST_CHANGES = 20  # Of class, between one row and the next.
_MOST_ERRORS = 0.02  # As a share of those that knowing nothing would make.


class Leak(Enum):
    DECIDES = auto()  # Its value settles the label, which a true cause might do too.
    RESTATES = auto()  # Each class, but perhaps one, has a single value of its own, or none.


class LeakFinder:
    """Sorts the labelled rows by a field, and counts how often the class then changes."""

    def __init__(self, labels: Sequence[str | None]) -> None:
        numbered: dict[str, int] = {}
        classes = np.array(
            [-1 if it is None else numbered.setdefault(it, len(numbered)) for it in labels], int
        )
        self._row_count = len(labels)
        # Shuffled, so that rows with equal values do not stay in their runs of one class.
        self._rows = np.random.default_rng(0).permutation(np.flatnonzero(classes >= 0))
        self._classes = classes[self._rows]
        self._class_count = len(numbered)
        self._by_chance = _changes(self._classes)
        self._in_order = _changes(classes[classes >= 0])

    def find(self, column: FieldSample) -> Leak | None:
        rows = len(self._rows)
        if (
            rows < _FEWEST_ROWS
            or self._by_chance < _FEWEST_CHANGES
            or self._class_count > rows / 10
        ):
            return None
        ranks = np.full(self._row_count, -1)
        ranks[column.rows] = ranks_of(column.values)
        ranks = ranks[self._rows]
        order = np.argsort(ranks, kind="stable")
        changes = _changes(self._classes[order])
        # A category may change class wherever its value changes, but only a few may do so.
        is_few = len(np.unique(ranks)) <= self._by_chance / 5
        errors = changes - (self._class_count - 1)
        if is_few:
            is_same_value = np.diff(ranks[order]) == 0
            errors = int(np.count_nonzero(np.diff(self._classes[order])[is_same_value]))
        if errors > _MOST_ERRORS * self._by_chance:
            return None
        varied = self._classes_with_varied_values(ranks)
        if not varied:
            return Leak.RESTATES
        # Where a class comes in long runs, whatever drifts or bursts with it would seem to decide.
        if self._in_order < _FEWEST_CHANGES or errors > _MOST_ERRORS * self._in_order:
            return None
        return Leak.RESTATES if varied == 1 else Leak.DECIDES

    def _classes_with_varied_values(self, ranks: np.ndarray) -> int:
        by_class = (ranks[self._classes == label].tolist() for label in range(self._class_count))
        return sum(Counter(own).most_common(1)[0][1] < 0.98 * len(own) for own in by_class)


def _changes(classes: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(classes)))
