"""How the latest numbers of a stream are spread. It ranks a number, and tames an absurd one."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Arrays, Doubles, Int64s

KEPT = 4096
LONGEST_INTERVAL = 128  # Numbers from one renewal to the next. At first it is an eighth of them.
_REACH = 8.0


class Placed(NamedTuple):
    """For each number, as the spread stood before it."""

    ranks: Doubles  # From 0 to below 1. Equal numbers share the middle of their ranks.
    medians: Doubles
    lowest: Doubles  # A number beyond these is absurd.
    highest: Doubles

    def parts(self, count: int) -> Int64s:
        """Which of so many equally likely parts each number is in."""
        return (self.ranks * count).astype(np.int64)


def limits_of(ordered: Doubles) -> tuple[float, float]:
    """Well beyond all but the farthest of these numbers. There are none while those are equal."""
    skipped = 1 + len(ordered) // 2048
    if len(ordered) <= 2 * skipped or ordered[skipped] == ordered[-1 - skipped]:
        return -math.inf, math.inf
    low, high = float(ordered[skipped]), float(ordered[-1 - skipped])
    return low - _REACH * (high - low), high + _REACH * (high - low)


class Spread:
    """It is renewed at set counts of numbers, so batching changes nothing."""

    def __init__(self) -> None:
        self.latest: Doubles = np.zeros(0)  # The oldest first.
        self.ordered: Doubles = np.zeros(0)  # Those at the last renewal.
        self.count, self._renewal = 0, 1

    @property
    def until_renewal(self) -> int:
        return self._renewal - self.count

    @property
    def median(self) -> float:
        return float(self.ordered[len(self.ordered) // 2]) if self.count else 0.0

    def take(self, numbers: Doubles) -> Placed:
        placed, first = Placed(*np.empty((4, len(numbers)))), 0
        while first < len(numbers):
            part = slice(first, first + self.until_renewal)
            some, ordered = numbers[part], self.ordered
            places = ordered.searchsorted(some) + ordered.searchsorted(some, "right")
            placed.ranks[part] = (places + 1) / (2 * len(ordered) + 2)
            placed.medians[part] = self.median
            placed.lowest[part], placed.highest[part] = limits_of(ordered)
            self.latest = np.concatenate((self.latest, some))[-KEPT:]
            self.count, first = self.count + len(some), part.stop
            if not self.until_renewal:
                self.ordered = np.sort(self.latest)
                self._renewal += min(max(self.count // 8, 1), LONGEST_INTERVAL)
        return placed

    def stored(self, name: str) -> Arrays:
        counts = np.array([self.count, self._renewal], np.int64)
        arrays = {"latest": self.latest, "ordered": self.ordered, "counts": counts}
        return {f"{name}.{part}": array.copy() for part, array in arrays.items()}

    def restore(self, name: str, arrays: Mapping[str, Any]) -> None:
        self.latest, self.ordered = (arrays[f"{name}.{it}"].copy() for it in ("latest", "ordered"))
        self.count, self._renewal = arrays[f"{name}.counts"].tolist()
