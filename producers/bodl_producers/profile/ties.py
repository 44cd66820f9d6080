"""How the fields of a sample go together: one may settle another, or two may draw on one list."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from bodl_producers.profile.names import subjects_of
from bodl_producers.profile.sample import FieldSample, Value, ranks_of

MISSING = -1
_FEWEST_RECURRING = 30
_SIGMAS = 4.0
_WHOLE = re.compile(r"[0-9]{1,18}")


def ranks_by_row(column: FieldSample, rows: int) -> np.ndarray:
    ranks = np.full(rows, MISSING)
    ranks[column.rows] = ranks_of(column.values)
    return ranks


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The ranks of two fields, as those of one."""
    has_both = (first != MISSING) & (second != MISSING)
    return np.where(has_both, first * (second.max() + 1) + second, MISSING)


class Key:
    """The first and the last row of each value that a field has at several times."""

    def __init__(self, ranks: np.ndarray, times: np.ndarray) -> None:
        values, first = np.unique(ranks, return_index=True)
        last = len(ranks) - 1 - np.unique(ranks[::-1], return_index=True)[1]
        recurs = (values != MISSING) & (times[first] != times[last])
        self._first, self._last = first[recurs], last[recurs]
        self.recurring_share = recurs.mean()

    def settles(self, other: np.ndarray) -> bool:
        """Whether each value has a value of the other field to itself, as an id has its address.

        A quantity settles its tax or its band too, but its neighbours then have like ones.
        """
        first, last = other[self._first], other[self._last]
        has_both = (first != MISSING) & (last != MISSING)
        first, last = first[has_both], last[has_both]
        if len(first) < _FEWEST_RECURRING or np.mean(first == last) < 0.9:
            return False
        steps = np.abs(np.diff(first))
        return bool(np.mean(steps == 0) < 0.6 and steps.mean() > 0.3 * first.std())


def are_mostly_equal(one: FieldSample, other: FieldSample) -> bool:
    theirs = dict(zip(other.rows, other.values, strict=True))
    equal = sum(theirs.get(row) == value for row, value in zip(one.rows, one.values, strict=True))
    return 2 * equal > len(one.values)


def share_ids(counts: Mapping[str, Counter[Value]]) -> bool:
    """Whether two fields name the same things. `counts` has each one's values, by its name."""
    one, other = counts.values()
    common = one.keys() & other.keys()
    if len(common) < 0.4 * min(len(one), len(other)):
        return False
    numbers = {value: _whole(value) for value in one.keys() | other.keys()}
    if None in numbers.values():
        return True
    ordered = sorted(numbers, key=lambda value: numbers[value] or 0)
    if (numbers[ordered[-1]] or 0) - (numbers[ordered[0]] or 0) > 10 * len(ordered):
        return True
    # Any two lists that are numbered from 1 overlap. One list has the same busy members in both.
    changes = np.diff(np.log1p([[each[value] for value in ordered] for each in (one, other)]))
    scale = np.sqrt((changes**2).sum(axis=1).prod())
    if changes.prod(axis=0).sum() > scale * max(0.2, _SIGMAS / np.sqrt(len(ordered))):
        return True
    first_subjects, second_subjects = map(subjects_of, counts)
    return bool(first_subjects & second_subjects) and len(common) >= 0.8 * len(ordered)


def _whole(value: Value) -> int | None:
    return int(value) if not isinstance(value, str) or _WHOLE.fullmatch(value) else None
