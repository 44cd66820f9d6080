"""Context: how lately and how often each kind of record has named an entity.

A record is of several kinds. It is a record, it has a value in each field that has few values, such
as `type=password.reset`, and it may be the first to name two entities together.
"""

import bisect
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bodl.core.settings import StreamSettings
from bodl.core.side.keeper import Keeper, SideEvent
from bodl.core.side.store import key_of
from bodl.read.batch import NO_TIME
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord, key_part
from bodl_schemas.fields import folded

_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_SPANS = {"an hour": _HOUR, "a day": _DAY, "a month": 30 * _DAY}
COUNT_DETAILS = frozenset(f"in {span}" for span in _SPANS)
_WITHIN = {"3 minutes": 3 * _MINUTE, "an hour": _HOUR, "a day": _DAY, "a week": 7 * _DAY}
_AGES_MS = list(_WITHIN.values())
_AGES = [*(f"under {it} old" for it in _WITHIN), "over a week old"]
_SKEW_MS = 5 * _MINUTE  # Context from further beyond an event's time has come out of its turn.

_ANY, _NEW_PAIR = 0, 1  # The first two kinds.
_MOST_FIELDS, _MOST_VALUES, _MOST_KINDS, _MOST_CHARACTERS = 16, 32, 128, 64
_RECORDS_PER_VALUE = 8  # A field that has its most values sooner than this holds ids or free text.


class ContextKeeper(Keeper):
    """A subject is each path of the join and, if there are several, all of them together.

    Its value is the time of its first record, and by kind the time of the last with fading sums.
    """

    def configure(self, side: SideInput, stream: StreamSettings) -> None:
        self.side, self.store.kept_writes = side, side.max_rows
        paths = side.event_paths
        self._subjects = [*paths, *["+".join(paths)] * (len(paths) > 1)]
        # Each kind's name, its field, and whether it is a number. A kind that is given up is None.
        first = [["record", None, False], ["new pair", None, False]]
        self._kinds: list[Any] = self.memory.setdefault("kinds", first)
        self._records: dict[str, int] = self.memory.setdefault("records", {})  # By field.
        self._numbers = {(it[0], it[2]): at for at, it in enumerate(self._kinds) if it and it[1]}
        # Another input may join the same paths.
        contexts = (it for it in stream.side_inputs if it.role == side.role)
        namesakes = [it for it in contexts if not set(paths).isdisjoint(it.event_paths)]
        self._tag = f" ({namesakes.index(side) + 1})" if namesakes.index(side) else ""

    def fetch(self, events: Iterable[Key], records: Iterable[SideRecord]) -> None:
        keys = {*events, *(it.key for it in records)}
        self.store.fetch(stored for key in keys for _, stored in self._named(key))

    def _named(self, key: Key) -> Iterator[tuple[str, int]]:
        yield from ((it, key_of(it, id)) for it, id in zip(self._subjects, key, strict=False) if id)
        if len(key) > 1 and all(key):
            yield self._subjects[-1], key_of("", *key)

    def take(self, record: SideRecord) -> list[str]:
        time_ms, amounts = record.time_ms, self._amounts(record.fields or {})
        if time_ms == NO_TIME:
            return []
        named = list(self._named(record.key))
        is_new_pair = len(named) > len(record.key) and self.store.get(named[-1][1]) is None
        for place, (_, key) in enumerate(named):
            first_ms, tallies = self.store.get(key) or (time_ms, dict[int, Any]())
            counts_pair = is_new_pair and place < len(record.key)
            for kind, amount in [*amounts, *[(_NEW_PAIR, 1.0)] * counts_pair]:
                tallies[kind] = _with_one_more(tallies.get(kind), time_ms, amount)
            live = {kind: it for kind, it in tallies.items() if self._kinds[kind]}
            self.store.put(key, [min(first_ms, time_ms), live])
        return []

    def _amounts(self, fields: Mapping[str, Any]) -> list[tuple[int, float]]:
        """The record's kinds, each with what it adds: 1, or a number's value."""
        amounts, chosen = [(_ANY, 1.0)], self.side.kind_field
        for field, value in fields.items():
            is_chosen = chosen is not None and folded(field) == folded(chosen)
            is_number = type(value) in (int, float) and not is_chosen
            if chosen and not (is_chosen or is_number):
                continue
            if field not in self._records and len(self._records) >= _MOST_FIELDS and not is_chosen:
                continue
            self._records[field] = seen = self._records.get(field, 0)
            if seen < 0:
                continue
            self._records[field] += 1
            name = field if is_number else f"{field}={key_part(value)[:_MOST_CHARACTERS]}"
            if (name, is_number) not in self._numbers:
                self._admit(name, field, is_number, is_chosen)
            if (kind := self._numbers.get((name, is_number))) is not None:
                amounts.append((kind, float(value) if is_number else 1.0))
        return amounts

    def _admit(self, name: str, field: str, is_number: bool, is_chosen: bool) -> None:
        own = [at for at, it in enumerate(self._kinds) if it and it[1] == field]
        if is_chosen or len(own) < _MOST_VALUES:
            if len(self._numbers) < _MOST_KINDS:
                self._numbers[name, is_number] = len(self._kinds)
                self._kinds.append([name, field, is_number])
                return
            if is_chosen:
                return
        if self._records[field] < len(own) * _RECORDS_PER_VALUE:
            for at in own:
                del self._numbers[self._kinds[at][0], self._kinds[at][2]]
                self._kinds[at] = None
            self._records[field] = -1

    def describe(self, event: SideEvent) -> bool:
        features, count = event.derived, len(event.derived)
        for subject, key in self._named(event.key) if event.time_ms != NO_TIME else ():
            first_ms, tallies = self.store.get(key) or (0, {})
            if not tallies or first_ms > event.time_ms + _SKEW_MS:
                continue
            of = f"of {subject}{self._tag}"
            features[f"first record {of}"] = _age(event.time_ms - first_ms)
            for kind, (last_ms, *sums) in tallies.items():
                if not self._kinds[kind] or (age_ms := event.time_ms - last_ms) < -_SKEW_MS:
                    continue
                name, _, is_number = self._kinds[kind]
                if not is_number:
                    features[f"{name} {of}"] = _age(age_ms)
                for (span, span_ms), total in zip(_SPANS.items(), sums, strict=True):
                    features[f"{name} {of}:in {span}"] = total * math.exp(-max(age_ms, 0) / span_ms)
        return len(features) > count


def _age(age_ms: int) -> str:
    return _AGES[bisect.bisect_left(_AGES_MS, age_ms)]


def _with_one_more(tally: list[Any] | None, time_ms: int, amount: float) -> list[Any]:
    last_ms, *sums = tally or (time_ms, *[0.0] * len(_SPANS))
    if last_ms > time_ms + _SPANS["a month"]:  # A wrong time must not hide all that follows.
        last_ms = time_ms
    now_ms = max(last_ms, time_ms)
    return [
        now_ms,
        *(
            total * math.exp((last_ms - now_ms) / span)
            + amount * math.exp((time_ms - now_ms) / span)
            for total, span in zip(sums, _SPANS.values(), strict=True)
        ),
    ]
