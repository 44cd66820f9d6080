"""Which candidates have a seat, and which of their features the model gets.

A seated candidate costs time and memory for every event. Candidates take turns in the seats, and
those whose features say most about the labels stay. Every choice follows from the stream alone.
"""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from bodl.core.features.history.aggregate import Candidate, Fields, Home
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.features.history.evidence import BINS, CLASS_BINS, COLUMN, weigh
from bodl.core.features.history.walk import GROUPS
from bodl.native.arrays import Arrays, Doubles, Flags, Struct, from_fields, grown

MOST_LANES = 96  # A seat has a lane for each field that it serves.
MOST_PLACES = 24  # Cells in an entity's row.
BASE_FEATURES, FEATURES_PER_ENTITY, MOST_FEATURES = 32, 16, 128
LONGEST_REVIEW = 8192  # Events. Until then, a review comes when they have grown by an eighth.

_KEPT_SHARE = 3 / 4  # Of what others are waiting for, so that there is always room for trials.
_PROOF, _REPRIEVE = 20.0, 4.0  # The strength that it takes to be kept, and to stay so.
_LEAST_SHARE = 1 / 30  # Of the best feature's worth.
_MARGIN = 2.0  # A change costs the model what it has learned of a feature, so the holder leads.
_APART, _STILL_APART = 0.8, 0.9  # The correlation with a better feature that is too much.
_DOUBT = 1e-9  # The worth of a feature that is kept only because it has not failed yet.
_LATE_EVENTS = 256
_TURN_LABELS, _LONGEST_TURN, _TURN_RARE_LABELS = 1024, 2**16, 64
_LONG_TRIAL = 2**17  # Labels. Then a candidate that says nothing rests, even if none is waiting.
_MOST_RARE_LABELS = 4096  # A feature's counts are halved here.
_LANES = "", "lanes"
_RANKS = {name: rank for rank, name in enumerate(AGGREGATES)}

_Room = tuple[str, str]


class Seat(NamedTuple):
    candidate: Candidate
    place: int
    since: int
    since_event: int
    columns: range


def home_of(candidate: Candidate) -> Home:
    return AGGREGATES[candidate.family].home


def fields_served(candidate: Candidate, entities: Mapping[str, str]) -> list[str]:
    if home_of(candidate) is not Home.ENTITY:
        return [candidate.subject]
    return [field for field, group in entities.items() if group == candidate.subject]


def next_review(events: int) -> int:
    return events + min(max(events // 8, min(events, 64), 1), LONGEST_REVIEW)


class Budget:
    def __init__(self) -> None:
        self.seats: list[Seat] = []
        self.columns = np.zeros(0, COLUMN)
        self.counts: Doubles = np.zeros((0, BINS, CLASS_BINS))
        self.learned: Doubles = np.zeros((0, GROUPS))
        self._left_at: dict[Candidate, int] = {}  # The stream's `events` when its turn ended.
        self._fields = Fields({}, (), (), ())
        self.candidates: list[Candidate] = []

    def use_fields(self, fields: Fields) -> None:
        """Candidates that the fields no longer allow lose their seats."""
        if fields == self._fields:
            return
        before, self._fields = self._fields, fields
        # A field that has joined a group, or left one, changes the group's lanes and keys.
        moved = before.entities.items() ^ fields.entities.items() if before.entities else set()
        regrouped = {name for pair in moved for name in pair}
        self.unseat(it for it in self.seats if not regrouped.isdisjoint(it.candidate[1:]))
        found = (
            Candidate(name, *pair)
            for name, aggregate in AGGREGATES.items()
            if aggregate.for_numbers in (None, fields.label_is_number)
            for pair in aggregate.candidates(fields)
        )
        self.candidates = sorted(found, key=self._turn)
        allowed = set(self.candidates)
        self._left_at = {it: events for it, events in self._left_at.items() if it in allowed}
        self.unseat(seat for seat in self.seats if seat.candidate not in allowed)

    def _turn(self, candidate: Candidate) -> tuple[bool, int, int, Candidate]:
        """Those about entities alone go first, since a user has named them."""
        is_of_entities = not candidate.operand or candidate.operand in self._fields.entities
        lot = zlib.crc32("\0".join(candidate).encode(errors="surrogatepass"))
        return not is_of_entities, _RANKS[candidate.family], lot, candidate

    def unseat(self, seats: Iterable[Seat]) -> None:
        for seat in list(seats):
            self.seats.remove(seat)
            for array in (self.columns, self.counts, self.learned):
                array[seat.columns] = 0

    def _needs(self, candidate: Candidate) -> Counter[_Room]:
        needs = Counter({_LANES: len(fields_served(candidate, self._fields.entities))})
        if home_of(candidate) is Home.ENTITY:
            needs[candidate.subject, "places"] = 1
        return needs

    def _lacking(self, candidate: Candidate, used: Counter[_Room], share: float = 1) -> set[_Room]:
        return {
            room
            for room, need in self._needs(candidate).items()
            if used[room] + need > share * (MOST_LANES if room == _LANES else MOST_PLACES)
        }

    def fill(self, stream: Struct, wanted: Iterable[Candidate] | None = None) -> set[_Room]:
        """Give the free seats to those that have waited longest. Says what the rest lack.

        After its turn, a candidate rests until the stream is twice as long.
        """
        used = sum((self._needs(seat.candidate) for seat in self.seats), Counter[_Room]())
        seated, left_at, crowded = {it.candidate for it in self.seats}, self._left_at, set()
        if wanted is None:
            rested = (it for it in self.candidates if 2 * left_at.get(it, 0) <= stream["events"])
            wanted = sorted(rested, key=lambda it: left_at.get(it, 0))
        for candidate in wanted:
            if candidate in seated:
                continue
            crowded |= (lacking := self._lacking(candidate, used))
            if not lacking:
                used += self._needs(candidate)
                self._seat(candidate, stream)
        return crowded

    def _seat(self, candidate: Candidate, stream: Struct) -> None:
        aggregate, needs = AGGREGATES[candidate.family], self._needs(candidate)
        place, width = 0, len(aggregate.details) * needs.pop(_LANES)
        if needs:
            home = candidate.subject, Home.ENTITY
            places = {
                it.place
                for it in self.seats
                if (it.candidate.subject, home_of(it.candidate)) == home
            }
            place = next(it for it in count() if it not in places)
        first = 0
        for columns in sorted((seat.columns for seat in self.seats), key=lambda it: it.start):
            if first + width <= columns.start:
                break
            first = columns.stop
        if (end := first + width) > len(self.columns):
            arrays = self.columns, self.counts, self.learned
            self.columns, self.counts, self.learned = (grown(it, end) for it in arrays)
        since = int(stream["sightings"]), int(stream["events"])
        self.seats.append(Seat(candidate, place, *since, range(first, end)))
        self.columns["since_event"][first:end] = since[1]
        # A presumed feature says nothing until it has a history, so a peek agrees with the event.
        is_presumed = aggregate.is_presumed and candidate not in self._left_at
        has_room = self.columns["is_kept"].sum() + width <= self.most_features
        self.columns["is_kept"][first:end] = is_presumed and has_room

    @property
    def most_features(self) -> int:
        return min(BASE_FEATURES + FEATURES_PER_ENTITY * len(self._fields.entities), MOST_FEATURES)

    def worths(self) -> Doubles:
        """By column: twice the log loss that a feature alone saves for each label, or 0.

        A young seat has had only the labels that come soonest, in other shares of the classes. So
        what each saves is scaled to the shares that the seat with the most labels has had.
        """
        strengths, entropies = np.empty((2, len(self.columns)))
        weigh(self.counts, strengths, entropies)
        is_proven = strengths > np.where(self.columns["is_kept"], _REPRIEVE, _PROOF)
        usual = entropies[self.columns["labels"].argmax()] if len(entropies) else 0
        losses = self.counts.sum(axis=(1, 2)) * entropies
        return np.where(is_proven, strengths * usual / np.maximum(losses, 1), 0)

    def review(self, stream: Struct, fields_are_waiting: bool) -> None:
        lag = stream["lag"] if stream["labels"] else stream["events"]
        by_class = self.counts.sum(axis=1)
        rare = by_class.sum(axis=1) - by_class.max(axis=1)
        # The first labels are of events with no history yet, so late ones get a longer turn.
        is_judged = self.columns["labels"] >= min(max(lag, _TURN_LABELS), _LONGEST_TURN)
        is_judged &= (rare >= _TURN_RARE_LABELS) | (self.columns["labels"] >= _LONG_TRIAL)
        worths = self._choose_features(is_judged, is_late=lag >= _LATE_EVENTS)
        self.columns["sketch"] -= self.columns["sketch"] // 4
        self.counts[rare >= _MOST_RARE_LABELS] /= 2
        judged = [seat for seat in self.seats if is_judged[seat.columns.start]]
        crowded, used, leaving = self.fill(stream), Counter[_Room](), []
        for seat in sorted(judged, key=lambda it: -worths[it.columns].max()):
            if worths[seat.columns].any():
                leaves = bool(crowded & self._lacking(seat.candidate, used, _KEPT_SHARE))
            else:
                is_long = self.columns["labels"][seat.columns.start] >= _LONG_TRIAL
                is_in_the_way = fields_are_waiting or crowded & self._needs(seat.candidate).keys()
                leaves = bool(is_long or is_in_the_way)
            if leaves:
                leaving.append(seat)
                self._left_at[seat.candidate] = int(stream["events"])
            else:
                used += self._needs(seat.candidate)
        if leaving:
            self.unseat(leaving)
            self.fill(stream)

    def _choose_features(self, is_judged: Flags, *, is_late: bool) -> Doubles:
        """Gives the worths of those that are kept.

        Where labels are late, a feature is kept until it first fails. Waiting for proof would cost
        a second delay, since an event is learned with the features that it was predicted with.
        """
        worths = self.worths() * np.where(self.columns["is_kept"], _MARGIN, 1)
        worths[worths < _LEAST_SHARE * worths.max(initial=0) / _MARGIN] = 0
        in_turn = sorted(self.seats, key=lambda it: self._turn(it.candidate))
        for turn, seat in enumerate(in_turn, 1):
            aggregate, own = AGGREGATES[seat.candidate.family], worths[seat.columns]
            if aggregate.is_presumed:
                own[:] = own.max()
            is_open = not is_judged[seat.columns.start] and seat.candidate not in self._left_at
            if is_open and (aggregate.is_presumed or is_late):
                is_heard = self.columns["values"][seat.columns] > 0
                doubt = _DOUBT * (1 / turn + aggregate.is_presumed)
                own = np.maximum(own, doubt * (is_heard | aggregate.is_presumed))
            worths[seat.columns] = own
        self._drop_copies(worths)
        worths[np.argsort(-worths, kind="stable")[self.most_features :]] = 0
        self.columns["is_kept"] = worths > 0
        return worths

    def _drop_copies(self, worths: Doubles) -> None:
        """Of features that move together, only the best is worth anything."""
        order = np.argsort(-worths, kind="stable")[: np.count_nonzero(worths)]
        sketches = self.columns["sketch"][order].astype(np.float64)
        products = sketches @ sketches.T
        sizes = np.sqrt(np.maximum(products.diagonal(), 1))
        limits = np.where(self.columns["is_kept"][order], _STILL_APART, _APART)
        for seat in self.seats:
            if AGGREGATES[seat.candidate.family].is_presumed:
                limits[(order >= seat.columns.start) & (order < seat.columns.stop)] = np.inf
        is_copy = np.abs(products) > limits * sizes * sizes[:, None]
        is_dropped = np.zeros(len(order), np.bool_)
        for at in range(len(order)):
            if not is_dropped[at]:
                is_dropped[at + 1 :] |= is_copy[at, at + 1 :]
        worths[order[is_dropped]] = 0

    def favour(self, other: "Budget", stream: Struct) -> None:
        """Keep what the other keeps, and add its evidence. Seats that are on trial make room."""
        allowed, kept = set(self.candidates), other.columns["is_kept"]
        theirs = {
            it.candidate: it.columns
            for it in other.seats
            if it.candidate in allowed and kept[it.columns].any()
        }
        if self.fill(stream, theirs):
            idle = (it for it in self.seats if not self.columns["is_kept"][it.columns].any())
            self.unseat(it for it in idle if it.candidate not in theirs)
            self.fill(stream, theirs)
        for seat in self.seats:
            if len(columns := theirs.get(seat.candidate, range(0))) == len(seat.columns):
                self.columns["is_kept"][seat.columns] |= kept[columns]
                self.counts[seat.columns] += other.counts[columns]

    def needed_fields(self) -> set[str]:
        """Those that have a seat, or are still to have their turn at one."""
        waiting = (it for it in self.candidates if it not in self._left_at)
        return {name for it in (*waiting, *(s.candidate for s in self.seats)) for name in it[1:]}

    def state(self) -> tuple[dict[str, Any], Arrays]:
        facts = {
            "seats": [[*it[0], *it[1:4], it.columns.start, it.columns.stop] for it in self.seats],
            "left_at": [[*candidate, events] for candidate, events in self._left_at.items()],
        }
        return facts, {"columns": self.columns, "evidence": self.counts, "learned": self.learned}

    def restore(self, facts: Mapping[str, Any], arrays: Arrays) -> None:
        self.seats = [
            Seat(Candidate(*it[:3]), it[3], it[4], it[5], range(*it[6:])) for it in facts["seats"]
        ]
        self._left_at = {Candidate(*it[:3]): it[3] for it in facts["left_at"]}
        self.columns = from_fields(arrays, "columns", COLUMN)
        self.counts, self.learned = arrays["evidence"].copy(), arrays["learned"].copy()
