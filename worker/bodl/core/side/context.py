"""Context: how lately and how often each kind of record has named an entity, and what it said."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bodl.core.features.history.fading import exp_of_minus, signed_log
from bodl.core.settings import StreamSettings
from bodl.core.side.ages import DISTANCE, MINUTE_MS, age_in_words, distance
from bodl.core.side.comparison import mark_of
from bodl.core.side.keeper import Keeper, SideEvent
from bodl.core.side.kinds import ANY, COUNT, DATE, NEW_PAIR, NUMBER, Kinds
from bodl.core.side.store import key_of
from bodl.read.batch import NO_TIME
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord
from bodl_schemas.times import DAY_MS, HOUR_MS

_SPANS = {"an hour": HOUR_MS, "a day": DAY_MS, "a month": 30 * DAY_MS}
_SKEW_MS = 5 * MINUTE_MS  # Context from further beyond an event's time has come out of its turn.
_RECENT_TEXTS = 8

_Tally = list[Any]
"""The time of a kind's last record, and then by its form:

    count   its fading counts
    number  its fading counts and sums, the latest value, and the one before
    date    the latest
"""
_BLANK: _Tally = [*[0.0] * (2 * len(_SPANS)), None, None]


class ContextKeeper(Keeper):
    """A subject is each path of the join and, if there are several, all of them together.

    Its value is the time of its first record, a tally by kind, and by field the marks of its
    recent texts, each with the second at which it last came. That of several paths ends in the keys
    of its parts, by which it is erased.
    """

    def configure(self, side: SideInput, stream: StreamSettings) -> None:
        super().configure(side, stream)
        self.store.kept_writes, paths = side.max_rows, side.event_paths
        self._subjects = [*paths, *["+".join(paths)] * (len(paths) > 1)]
        self._kinds = Kinds(self.memory, side.kind_field)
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
        time_ms, kinds = record.time_ms, self._kinds.all
        amounts, texts = self._kinds.sort(record.fields or {}, time_ms)
        if time_ms == NO_TIME:
            return []
        named = list(self._named(record.key))
        is_new_pair = len(named) > len(record.key) and self.store.get(named[-1][1]) is None
        for place, (_, key) in enumerate(named):
            first_ms, tallies, recent, *_ = self.store.get(key) or (time_ms, dict[int, Any](), {})
            news = self._remember(recent, texts, time_ms)
            news += [NEW_PAIR] * (is_new_pair and place < len(record.key))
            for kind, amount in [*amounts, *((it, 1.0) for it in news)]:
                tallies[kind] = _with_one_more(tallies.get(kind), kinds[kind][1], time_ms, amount)
            live = {kind: it for kind, it in tallies.items() if kinds[kind]}
            parts = [it for _, it in named[:-1]] if place == len(record.key) else ()
            self.store.put(key, [min(first_ms, time_ms), live, recent, *parts])
        return []

    def erase(self, entities: Sequence[Mapping[str, str]]) -> None:
        """A partner that has had only the records of their pair goes too."""
        store = self.store
        keys = [key_of(*next(iter(it.items()))) for it in entities if len(it) == 1]
        keys += [key_of("", *key) for key in self.whole_keys(entities) if len(key) > 1]
        for _, tallies, _, *parts in filter(None, map(store.get, store.about(keys))):
            keys += [it for it in parts if (own := store.get(it)) and own[1][ANY] == tallies[ANY]]
        store.erase(keys)

    def _remember(self, recent: dict[int, Any], texts: dict[int, str], time_ms: int) -> list[int]:
        """Gives the kinds of the values that are new, where others have come before."""
        news = []
        for place, text in texts.items():
            mark, before = mark_of(text), recent.get(place, [])
            others = [it for it in before if it[0] != mark]
            kind = self._kinds.new_value(place, has_recurred=len(others) < len(before))
            if kind is not None and 0 < len(others) == len(before):
                news.append(kind)
            recent[place] = [[mark, time_ms // 1000], *others[: _RECENT_TEXTS - 1]]
        return news

    def describe(self, event: SideEvent) -> bool:
        count, now_ms = len(event.derived), event.time_ms
        for subject, key in self._named(event.key) if now_ms != NO_TIME else ():
            first_ms, tallies, recent, *_ = self.store.get(key) or (0, {}, {})
            if not tallies or first_ms > now_ms + _SKEW_MS:
                continue
            of = f"of {subject}{self._tag}"
            event.derived[f"first record {of}"] = age_in_words(now_ms - first_ms)
            self._describe_kinds(event, tallies, of)
            for place, marks in recent.items():
                ages = ((mark, now_ms - 1000 * seconds) for mark, seconds in marks)
                name = f"{self._kinds.fields[place]} {of}"
                event.known.texts[name] = {mark: age for mark, age in ages if age >= -_SKEW_MS}
        return len(event.derived) > count

    def _describe_kinds(self, event: SideEvent, tallies: dict[int, _Tally], of: str) -> None:
        features, latest = event.derived, dict[str, tuple[int, str]]()
        for kind, (last_ms, *rest) in tallies.items():
            if not self._kinds.all[kind] or (age_ms := event.time_ms - last_ms) < -_SKEW_MS:
                continue
            own_name, form, field = self._kinds.all[kind]
            name = f"{own_name} {of}"
            if form == DATE:
                if event.own_time_ms != NO_TIME:
                    features[name + DISTANCE] = distance(rest[0], event.own_time_ms)
                continue
            totals = rest[len(_SPANS) :] if form == NUMBER else rest
            for span, total, left in zip(_SPANS, totals, _left_after(age_ms), strict=False):
                features[f"{name}:in {span}"] = total * left
            if form == COUNT:
                features[name] = age_in_words(age_ms)
                if field is not None:
                    latest[field] = max(latest.get(field, (last_ms, "")), (last_ms, own_name))
                continue
            for span, total, count in zip(_SPANS, totals, rest, strict=False):
                features[f"{name}:mean of {span}"] = total / count
            features[f"{name}:latest"], before = rest[-2:]
            event.known.numbers[name] = own_name, rest[-2]
            if before is not None:
                features[f"{name}:change"] = signed_log(rest[-2] - before)
        for field, (_, own_name) in latest.items():
            features[f"{field} {of}:latest"] = own_name[len(field) + 1 :]


@functools.lru_cache(64)  # An entity's kinds often have the same age.
def _left_after(age_ms: int) -> list[float]:
    """By span, what is left of a count."""
    return [exp_of_minus(age_ms / it) if age_ms > 0 else 1.0 for it in _SPANS.values()]


def _with_one_more(tally: _Tally | None, form: str, time_ms: int, amount: float) -> _Tally:
    last_ms, *rest = tally or (time_ms, *_BLANK)
    if last_ms > time_ms + _SPANS["a month"]:  # A wrong time must not hide all that follows.
        last_ms = time_ms
    now_ms, is_latest = max(last_ms, time_ms), time_ms >= last_ms
    if form == DATE:
        return [now_ms, amount if is_latest else rest[0]]
    kept, added = _left_after(now_ms - last_ms), _left_after(now_ms - time_ms)
    counts = [count * left + one for count, left, one in zip(rest, kept, added, strict=False)]
    if form == COUNT:
        return [now_ms, *counts]
    by_span = zip(rest[len(_SPANS) :], kept, added, strict=False)
    sums = [total * left + amount * one for total, left, one in by_span]
    return [now_ms, *counts, *sums, *((amount, rest[-2]) if is_latest else rest[-2:])]
