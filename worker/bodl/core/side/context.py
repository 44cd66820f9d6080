"""Context: how lately and how often each kind of record has named an entity, and what it said."""

from collections.abc import Mapping, Sequence
from typing import Any

from bodl.core.features.history.fading import exp_of_minus
from bodl.core.settings import StreamSettings
from bodl.core.side.ages import SPANS_MS
from bodl.core.side.context_features import Wording, context_features
from bodl.core.side.entries import NameBook
from bodl.core.side.keeper import Described, Keeper, Met
from bodl.core.side.kinds import ANY, COUNT, DATE, NEW_PAIR, Kinds
from bodl.core.side.store import key_of
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord

_RECENT_TEXTS = 8
_WHOLE = 1.0, 1.0, 1.0

_Tally = list[Any]
"""The time of a kind's last record, and then by its form:

    count   its fading counts
    number  its fading counts and sums, the latest value, and the one before
    date    the latest
"""
_BLANK: _Tally = [*[0.0] * (2 * len(SPANS_MS)), None, None]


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
        self._worded: tuple[NameBook, int] | None = None

    def keys_read(self, events: Sequence[Key]) -> list[int]:
        count = len(self._subjects)
        keys = [0] * (count * len(events))
        for place, path in enumerate(self.side.event_paths):
            keys[place::count] = [key_of(path, it[place]) if it[place] else 0 for it in events]
        if count > 1:
            keys[count - 1 :: count] = [key_of("", *it) if all(it) else 0 for it in events]
        return keys

    def keys_written(self, events: Sequence[Key], records: Sequence[SideRecord]) -> list[int]:
        return self.keys_read([it.key for it in records])

    def take(self, record: SideRecord) -> list[str]:
        time_ms, kinds = record.time_ms, self._kinds.all
        amounts, marks = self._kinds.sort(record.fields or {}, time_ms, self.totals["records"])
        store, parts = self.store, []
        for path, part in zip(self._subjects, record.key, strict=False):
            if part:
                parts.append(key_of(path, part))
        pair = key_of("", *record.key) if len(parts) == len(record.key) > 1 else None
        keys = parts if pair is None else [*parts, pair]
        self._kinds.note_owners(amounts, keys)
        if time_ms == NO_TIME:
            return []
        is_new_pair = pair is not None and store.get(pair) is None
        for key in keys:
            before: list[Any] = store.get(key) or [time_ms, {}, {}]
            first_ms, tallies, recent = before[:3]
            news = self._remember(recent, marks, time_ms)
            if is_new_pair and key != pair:
                news.append((NEW_PAIR, 1.0))
            for kind, amount in amounts + news:
                tallies[kind] = _with_one_more(tallies.get(kind), kinds[kind][1], time_ms, amount)
            if not self._kinds.given_up.isdisjoint(tallies):
                tallies = {kind: it for kind, it in tallies.items() if kinds[kind]}
            value = [min(first_ms, time_ms), tallies, recent]
            store.put(key, value + parts if key == pair else value)
        return []

    def erase(self, entities: Sequence[Mapping[str, str]]) -> None:
        """A partner that has had only the records of their pair goes too."""
        store = self.store
        keys = [key_of(*next(iter(it.items()))) for it in entities if len(it) == 1]
        keys += [key_of("", *key) for key in self.whole_keys(entities) if len(key) > 1]
        for _, tallies, _, *parts in filter(None, map(store.get, store.about(keys))):
            keys += [it for it in parts if (own := store.get(it)) and own[1][ANY] == tallies[ANY]]
        store.erase(keys)
        self._kinds.erase(keys)

    def _remember(
        self, recent: dict[int, Any], marks: list[tuple[int, int]], time_ms: int
    ) -> list[tuple[int, float]]:
        """Gives the kinds of the values that are new, where others have come before."""
        news = []
        for place, mark in marks:
            texts = recent.setdefault(place, [])
            for at, text in enumerate(texts):
                if text[0] == mark:
                    del texts[at]
                    self._kinds.note_recurrence(place)
                    break
            else:
                if texts and (kind := self._kinds.new_value(place)) is not None:
                    news.append((kind, 1.0))
                del texts[_RECENT_TEXTS - 1 :]
            texts.insert(0, (mark, time_ms // 1000))
        return news

    def describe(self, met: Met, book: NameBook) -> Described:
        if self._worded != (worded := (book, self._kinds.changes)):
            subjects = [it + self._tag for it in self._subjects]
            self._worded, self._wording = worded, Wording.of(self._kinds, subjects, book)
        return context_features(met, self._wording)


@kernel
def _left_after(age_ms: float) -> tuple[float, float, float]:
    """By span, what is left of a count."""
    hour, day, month = SPANS_MS
    return exp_of_minus(age_ms / hour), exp_of_minus(age_ms / day), exp_of_minus(age_ms / month)


def _with_one_more(tally: _Tally | None, form: str, time_ms: int, amount: float) -> _Tally:
    """The three spans are written out, as this is most of what a record costs."""
    tally = tally or [time_ms, *_BLANK]
    # A wrong time must not hide all that follows.
    last_ms = time_ms if tally[0] > time_ms + SPANS_MS[-1] else tally[0]
    now_ms = time_ms if (is_latest := time_ms >= last_ms) else last_ms
    if form == DATE:
        return [now_ms, amount if is_latest else tally[1]]
    a, b, c = _left_after(float(now_ms - last_ms)) if now_ms > last_ms else _WHOLE
    x, y, z = _WHOLE if is_latest else _left_after(float(now_ms - time_ms))
    counts = [now_ms, tally[1] * a + x, tally[2] * b + y, tally[3] * c + z]
    if form == COUNT:
        return counts
    sums = tally[4] * a + amount * x, tally[5] * b + amount * y, tally[6] * c + amount * z
    return [*counts, *sums, *((amount, tally[-2]) if is_latest else tally[-2:])]
