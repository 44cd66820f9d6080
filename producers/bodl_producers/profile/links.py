"""Which fields of another input name the events or their entities, judged by the values of both.

Any two lists that are numbered from 1 overlap. So a match of such ids counts only if the fields'
names, the records' times or their other fields bear it out.
"""

import bisect
import random
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from statistics import fmean, median
from typing import Any

from bodl_producers.profile.input_sample import InputSample, id_of
from bodl_producers.profile.names import Hint, hint_of, stems_of, subjects_of
from bodl_schemas.layout import is_beside_value

_FEWEST_MATCHES, _FEWEST_JUDGED = 3, 20
_MOST_PAIRS, _MOST_COMPARED = 2_000, 100
_DAY_MS, _SKEW_MS = 86_400_000, 1_000
_PEOPLE = frozenset({"user", "customer", "cust", "client", "member", "buyer", "subscriber"})
_SERIAL = re.compile(r"[0-9]{1,18}")

Clock = Sequence[int | None]  # A time in ms for each record.
_Pairs = list[tuple[int, list[int]]]  # A record's row, and those of the events that it names.


class Link:
    """A path of the side input, and one of the events', that have ids in common."""

    def __init__(
        self,
        side: InputSample,
        own_path: str,
        events: InputSample,
        event_path: str,
        clocks: tuple[Clock, Clock] | None,
    ) -> None:
        self.own_path, self.event_path = own_path, event_path
        self._side, self._events, self._clocks = side, events, clocks
        self.own = side.ids.get(own_path) or side.rows_by_id(own_path)
        self.theirs = events.ids.get(event_path) or events.rows_by_id(event_path)
        self.common = [it for it in self.own if it in self.theirs]

    @cached_property
    def names_one_event(self) -> bool:
        is_everywhere = sum(map(len, self.theirs.values())) >= 0.9 * len(self._events)
        return is_everywhere and self._events.is_unique(self.event_path)

    @property
    def matched_records(self) -> int:
        return sum(len(self.own[it]) for it in self.common)

    @property
    def coverage(self) -> float:
        """The share of the events' ids that it has, from the first such to the last."""
        if not self.common:
            return 0
        firsts = [self.theirs[it][0] for it in self.common]
        if not self.names_one_event or len(firsts) < _FEWEST_JUDGED:
            return len(firsts) / len(self.theirs)
        return len(firsts) / (max(firsts) - min(firsts) + 1)

    @cached_property
    def _pairs(self) -> _Pairs:
        pairs = sorted((row, self.theirs[it]) for it in self.common for row in self.own[it])
        return pairs[:: len(pairs) // _MOST_PAIRS + 1]

    @cached_property
    def _chance_pairs(self) -> _Pairs:
        partners = [rows for _, rows in self._pairs]
        random.Random(0).shuffle(partners)
        return [(row, rows) for (row, _), rows in zip(self._pairs, partners, strict=True)]

    def _gaps_ms(self, pairs: _Pairs) -> list[tuple[int | None, int]]:
        """From each record back to its latest event, if it follows one, and to its nearest."""
        if not self._clocks:
            return []
        own, theirs = self._clocks
        # A date alone is read as its midnight.
        skew_ms = _SKEW_MS if any((own[row] or 0) % _DAY_MS for row, _ in pairs) else _DAY_MS
        gaps = []
        for row, rows in pairs:
            times = sorted(time_ms for it in rows[:_MOST_PAIRS] if (time_ms := theirs[it]))
            if times and (time_ms := own[row]):
                at = bisect.bisect(times, time_ms + skew_ms)
                nearest = min(abs(time_ms - it) for it in times[max(at - 1, 0) : at + 1])
                gaps.append((max(time_ms - times[at - 1], 0) if at else None, nearest))
        return gaps

    @cached_property
    def _gaps(self) -> list[tuple[int | None, int]]:
        return self._gaps_ms(self._pairs)

    @property
    def delays_ms(self) -> list[int]:
        return sorted(delay for delay, _ in self._gaps if delay is not None)

    @property
    def following(self) -> float | None:
        """The share of the records that come after an event of theirs."""
        return len(self.delays_ms) / len(self._gaps) if self._gaps else None

    @property
    def longest_visible_ms(self) -> int:
        """No longer delay could show in these samples."""
        own, theirs = self._clocks or ((), ())
        return max(filter(None, own), default=0) - min(filter(None, theirs), default=0)

    @cached_property
    def _could_be_chance(self) -> bool:
        """Whether ids that are a little off would match about as well."""
        if not all(map(_SERIAL.fullmatch, self.common)):
            return False
        ids = [it for it in self.own if _SERIAL.fullmatch(it)]
        shifted = (str(int(it) + step).zfill(len(it)) for step in (-1, 1, 10) for it in ids)
        return sum(it in self.theirs for it in shifted) >= len(self.common)

    @cached_property
    def _counts_its_records(self) -> bool:
        """As an input's own serial number does."""
        ids = [int(it) for it in self.own if _SERIAL.fullmatch(it)]
        is_serial = len(ids) == len(self._side) > 2
        return is_serial and fmean(0 < b - a <= 2 for a, b in pairwise(ids)) > 0.8

    def _times_agree(self) -> bool:
        real, chance = self._gaps, self._gaps_ms(self._chance_pairs)
        if min(len(real), len(chance)) < _FEWEST_JUDGED:
            return False
        early, early_by_chance = (sum(delay is None for delay, _ in it) for it in (real, chance))
        near, near_by_chance = (median(nearest for _, nearest in it) for it in (real, chance))
        return 5 * (early + 2) < early_by_chance or 3 * near < near_by_chance

    def _fields_agree(self) -> bool:
        """As a dispute's amount does with its payment's."""

        def equal_fields(pairs: _Pairs) -> Counter[tuple[str, str]]:
            found: Counter[tuple[str, str]] = Counter()
            for row, rows in pairs[:_MOST_COMPARED]:
                paths = {id_of(it): at for at, it in self._events.records[rows[0]].leaves.items()}
                for path, value in self._side.records[row].leaves.items():
                    text = id_of(value)
                    if text in paths and (text not in self.own or row not in self.own[text]):
                        found[path, paths[text]] += 1
            return found

        count, chance = len(self._pairs[:_MOST_COMPARED]), equal_fields(self._chance_pairs)
        agreeing = equal_fields(self._pairs).items()
        return count >= 5 and any(n >= 0.8 * count > 2 * chance[it] for it, n in agreeing)

    @cached_property
    def likeness(self) -> int:
        """2 if both names speak of one thing, 1 if they may, and 0 if they speak of two."""
        own, theirs = _subjects(self.own_path), _subjects(self.event_path)
        of_side, of_events = (_as_one(stems_of(it.name)) for it in (self._side, self._events))
        if own and own == theirs:
            return 2
        if own and theirs:
            return int(own <= theirs or theirs <= own)
        if theirs:  # As the `id` of a table of customers.
            return 2 * bool(theirs & of_side) or int(is_beside_value(self.own_path))
        is_taken = own and any(own == _subjects(it) for it in self._events.ids)
        is_named = hint_of(self.own_path) in (Hint.ID, Hint.ENTITY) and not is_taken
        return 2 if own & of_events and is_named else int(is_named)

    @cached_property
    def is_proven(self) -> bool:
        if len(self.common) < min(_FEWEST_MATCHES, len(self.own)) or not self.common:
            return False
        return not self._could_be_chance or self._times_agree() or self._fields_agree()

    @property
    def is_credible(self) -> bool:
        if self.is_proven or not self.common:
            return self.is_proven
        if not self.names_one_event:
            return self.likeness == 2
        if self._counts_its_records and self._outlasts_its_events():
            return False
        return self.likeness > 0

    def _outlasts_its_events(self) -> bool:
        """The first 500 disputes take months, and the first 500 payments an hour."""
        if not self._clocks:
            return False
        own, theirs = self._clocks
        times = [(a, b) for row, rows in self._pairs if (a := own[row]) and (b := theirs[rows[0]])]
        spans = [max(it) - min(it) for it in zip(*times, strict=True)]
        return bool(spans) and spans[0] > 3 * spans[1]

    @property
    def rank(self) -> tuple[Any, ...]:
        is_own_serial = self._counts_its_records and self.names_one_event
        overlap = len(self.common) / (len(self.own) + len(self.theirs) - len(self.common))
        return self.is_proven, not is_own_serial, self.likeness, overlap

    def repeats(self, other: "Link") -> bool:
        """Whether its ids go one to one with the other's, as a device's address may."""
        paths = (self._side.values(it.own_path) for it in (self, other))
        pairs = set(zip(*paths, strict=True))
        return len(pairs) <= 1.002 * min(len(self.own), len(other.own))


def _as_one(words: set[str]) -> set[str]:
    return {"user" if it in _PEOPLE else it for it in words}


def _subjects(path: str) -> set[str]:
    return _as_one(subjects_of(path.removeprefix("@header:").removeprefix("ce_")))


def find_links(
    side: InputSample, events: InputSample, clocks: tuple[Clock, Clock] | None
) -> list[Link]:
    """The likeliest first, with each path in one at most. A few codes, as currencies, are none."""
    own_paths = [it for it in side.ids if len(side.ids[it]) >= _FEWEST_JUDGED or side.is_unique(it)]
    links = (Link(side, own, events, path, clocks) for own in own_paths for path in events.ids)
    found: list[Link] = []
    for link in sorted(
        (it for it in links if it.is_credible), key=lambda it: it.rank, reverse=True
    ):
        if all(it.own_path != link.own_path and it.event_path != link.event_path for it in found):
            found.append(link)
    return found


def likeliest_unmatched(side: InputSample, events: InputSample) -> Link | None:
    """By the names and the look of the ids alone."""
    links = (Link(side, own, events, path, None) for own in side.ids for path in events.ids)

    def rank(it: Link) -> tuple[Any, ...]:
        is_named = hint_of(it.own_path) in (Hint.ID, Hint.ENTITY)
        return (
            it.names_one_event and it.likeness,
            it.likeness,
            look_alike(it),
            is_named,
            len(it.own),
        )

    return max(links, key=rank, default=None)


def look_alike(link: Link) -> bool:
    """Whether the ids of both sides have one pattern, such as `pay_` and twelve digits."""
    own, theirs = (
        {re.sub(r"(?<![a-z])[0-9a-f]+(?![a-z])", "0", it.lower()) for it in list(ids)[:50]}
        for ids in (link.own, link.theirs)
    )
    return not own.isdisjoint(theirs)
