"""Which fields are worth a history, judged beside each other and not one by one."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bodl_producers.profile import integers, ties
from bodl_producers.profile.findings import Finding
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.label_times import Times
from bodl_producers.profile.names import Hint, hint_of, is_in_a_list, words_of

_MOST_FIELDS, _MOST_CANDIDATES, _MOST_PARTS = 200, 40, 8  # Each pair of them is compared.
_FEWEST_VALUES, _FEWEST_COMMON = 100, 20  # Of a field that nothing else marks as an entity.
_MOST_CODES = 1000  # More common ones than this name products or places, whatever they are called.
_FEWEST_SHARED = 16  # More than months, grades or weekdays have.
_LONGEST_NAME = 6  # In words.
_NAMED_AS_IDS = (Hint.ID, Hint.ENTITY)


class Entities(NamedTuple):
    fields: list[str]  # The likeliest first.
    composite: list[tuple[str, str]]  # Fields that name one thing together.
    shared: list[list[str]]  # Each group names the same things.
    measures: list[str]  # Numbers that look like ids only as each entity has its own.


class _Candidate:
    def __init__(self, finding: Finding, times: np.ndarray) -> None:
        self.name, self.kind, self.column = finding.name, finding.kind, finding.column
        self.is_text, self.hint = finding.is_text, hint_of(finding.name)
        self.counts = Counter(self.column.values)
        self.ranks = ties.ranks_by_row(self.column, len(times))
        self.key = ties.Key(self.ranks, times)
        self._texts = [it for it in itertools.islice(self.counts, 2000) if isinstance(it, str)]

    @property
    def common_values(self) -> float:
        """How many equally common values would vary as much as these do."""
        total = len(self.column.values)
        return math.exp(-sum(it / total * math.log(it / total) for it in self.counts.values()))

    @property
    def is_spaced(self) -> bool:
        return bool(self._texts) and fmean(" " in text.strip() for text in self._texts) > 0.5

    @property
    def has_many_that_recur(self) -> bool:
        is_many = _FEWEST_VALUES < len(self.counts) <= 0.7 * len(self.column.values)
        return is_many and self.common_values >= _FEWEST_COMMON

    @property
    def holds_names(self) -> bool:
        """Of teams, shops or people: text that is no sentence, amount or time of day."""
        if not self.is_text or self.hint in (Hint.TEXT, Hint.QUANTITY, Hint.TIME):
            return False
        if self.kind is GuessedKind.TEXT:
            phrases = [text.split() for text in self._texts]
            capitals = fmean(not word[0].islower() for words in phrases for word in words)
            return fmean(map(len, phrases)) <= _LONGEST_NAME and capitals > 0.75
        is_worded = fmean(it.isdigit() or any(map(str.isalpha, it)) for it in self._texts) > 0.9
        return self.kind is GuessedKind.CATEGORY and is_worded

    @property
    def is_a_short_list(self) -> bool:
        """Too short for a history, unless two fields draw on it, as on a league's teams."""
        is_listed = self.holds_names or self.kind is GuessedKind.CODE
        return is_listed and len(self.counts) >= _FEWEST_SHARED

    @property
    def may_be_numbered(self) -> bool:
        """Whole numbers that nothing marks as a quantity."""
        if self.kind is not GuessedKind.NUMBER or self.hint is not Hint.NONE:
            return False
        counts = {int(it): count for it, count in self.counts.items() if _is_natural(it)}
        return len(counts) == len(self.counts) and not integers.favour_round_numbers(counts)


def _is_natural(value: object) -> bool:
    return isinstance(value, int | float) and value >= 0 and value == int(value)


def find_entities(
    findings: Sequence[Finding],
    rows: int,
    clock: Times,
    given: Collection[str],
    others: Collection[str],
) -> Entities:
    """`given` are entities already, and `others` have some other use."""
    times = np.array([clock.get(row, row) for row in range(rows)])
    useful = [it for it in findings if len(set(it.column.values)) > 1 and not is_in_a_list(it.name)]
    useful.sort(key=lambda it: it.name not in given and it.kind is not GuessedKind.ENTITY)
    fields = [_Candidate(it, times) for it in useful[:_MOST_FIELDS]]
    free = [it for it in fields if it.name not in others]

    def is_entity(field: _Candidate) -> bool:
        if field.name in given or field.kind is GuessedKind.ENTITY:
            return True
        if not field.has_many_that_recur:
            return False
        if field.hint is Hint.CODE:
            is_code = field.kind in (GuessedKind.CODE, GuessedKind.CATEGORY)
            return is_code and field.common_values > _MOST_CODES
        if field.is_text:
            return field.holds_names
        return field.may_be_numbered and any(
            field.key.settles(it.ranks) for it in fields if it is not field
        )

    candidates = [it for it in free if is_entity(it)][:_MOST_CANDIDATES]
    found = _without_echoes(candidates, given)
    echoes = [it for it in candidates if it not in found]
    lists = [it for it in free if it in found or (it.is_a_short_list and it not in echoes)]
    groups = _sharing(lists[:_MOST_CANDIDATES])
    sharers = [field for group in groups for field in group]
    found += [it for it in sharers if it not in found]
    found.sort(key=lambda it: (it not in sharers and it.hint is not Hint.ENTITY, -it.common_values))
    parts = [
        it
        for it in free
        if it not in sharers
        and it.hint in _NAMED_AS_IDS
        and it.kind in (GuessedKind.ENTITY, GuessedKind.CODE, GuessedKind.CATEGORY)
    ]
    pairs = itertools.combinations(parts[:_MOST_PARTS], 2)
    return Entities(
        [it.name for it in found],
        [(a.name, b.name) for a, b in pairs if _name_one_thing(a, b, fields, times)],
        [[it.name for it in group] for group in groups],
        [
            it.name
            for it in echoes
            if not it.is_text and it.hint is Hint.NONE and it.kind is GuessedKind.ENTITY
        ],
    )


def _without_echoes(candidates: list[_Candidate], given: Collection[str]) -> list[_Candidate]:
    """Less those that only describe another, as a shop's address or floor area does its id."""

    def echoes(field: _Candidate, key: _Candidate) -> bool:
        if field.name in given or not key.key.settles(field.ranks):
            return False
        # A customer is no echo of the sessions, even if a short sample has one of each.
        least = 0 if field.kind is GuessedKind.NUMBER else 0.8 if field.is_spaced else 0.98
        if field.is_text and field.kind is GuessedKind.ENTITY and not field.is_spaced:
            # The few customers with many cards are the very ones to notice.
            return abs(len(field.counts) / len(key.counts) - 1) <= 0.005
        return len(field.counts) >= least * len(key.counts)

    def fineness(field: _Candidate) -> tuple[bool, float, bool]:
        is_plain_id = field.kind is GuessedKind.ENTITY and not field.is_spaced
        size = len(field.counts) * (1.1 if is_plain_id else 1)
        return field.name in given, size, words_of(field.name)[-1:] == ["id"]

    kept: list[_Candidate] = []
    for field in sorted(candidates, key=fineness, reverse=True):
        if not any(echoes(field, key) for key in kept):
            kept.append(field)
    return kept


def _sharing(fields: list[_Candidate]) -> list[list[_Candidate]]:
    """A field that mostly repeats a member, as the host repeats the home team, stays out."""
    groups: list[list[_Candidate]] = []
    for field in fields:
        for group in groups:
            if ties.share_ids({it.name: it.counts for it in (group[0], field)}):
                if not any(ties.are_mostly_equal(field.column, it.column) for it in group):
                    group.append(field)
                break
        else:
            groups.append([field])
    return [group for group in groups if len(group) > 1]


def _name_one_thing(
    one: _Candidate, other: _Candidate, fields: list[_Candidate], times: np.ndarray
) -> bool:
    """As a shop and its own number for a user do, if only the two together settle some field."""
    key = ties.Key(ties.joined(one.ranks, other.ranks), times)
    return key.recurring_share > 0.3 and any(
        key.settles(it.ranks) and not (one.key.settles(it.ranks) or other.key.settles(it.ranks))
        for it in fields
        if it not in (one, other)
    )
