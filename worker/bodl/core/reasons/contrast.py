"""An event beside the typical ones: which field each feature speaks of, and what a swap changes."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bodl.core.features import lists
from bodl.core.features.derived import SEPARATOR
from bodl.core.reasons import swaps
from bodl.core.reasons.event import SIDE, Entry, Origin, entries_of
from bodl.core.reasons.typical import KeptEvent, TypicalEvents, stacked
from bodl.native.arrays import Doubles, Int64s, Keys
from bodl.read.batch import Features, features_from_rows
from bodl.read.settings import FieldKinds

Score = Callable[[Features], Doubles]  # By row, what is to be explained.
_IN_A_LIST = re.compile(rf"\.\d{{1,4}}(?=\.)|{SEPARATOR}({'|'.join(lists.DETAILS)})$")
_OF_OPERAND = ("{operand} distance", "{operand} change")


class Aspect(NamedTuple):
    """Features that go together: a field's own value, or one part of its history."""

    field: str
    family: str
    operand: str
    partner: str  # The field whose value they judge by the entity's past, if there is one.


@lru_cache(maxsize=4096)
def field_of(name: str) -> str:
    """The members of a list's objects count as one field, whatever their position."""
    return _IN_A_LIST.sub("", name)


def aspect_of(entry: Entry) -> Aspect:
    return _aspect(*entry[:3])


@lru_cache(maxsize=4096)
def _aspect(field: str, detail: str, origin: Origin) -> Aspect:
    family, operand, template, _ = origin
    is_shared = family in ("pairs", "pair levels") or template in _OF_OPERAND
    operand = detail if family == SIDE else operand  # Each stands alone.
    return Aspect(field_of(field), family, operand, field_of(operand) if is_shared else "")


class _Typical(NamedTuple):
    """What every explanation needs of the kept events."""

    made_from: tuple[Sequence[KeptEvent], FieldKinds]
    features: Features
    aspects: dict[Aspect, int]
    aspect_of_entry: Int64s
    shared_values: dict[str, set[tuple[int, float]]]  # Of the fields on which all of them agree.
    entity_keys: list[list[int]]


_PREPARED: WeakKeyDictionary[TypicalEvents, _Typical] = WeakKeyDictionary()


def _own_values(entries: list[Entry], keys: Keys) -> dict[str, set[tuple[int, float]]]:
    values: dict[str, set[tuple[int, float]]] = {}
    for entry, key in zip(entries, keys.tolist(), strict=True):
        if not entry.detail:
            values.setdefault(field_of(entry.field), set()).add((key, entry.value))
    return values


def _prepared(typical: TypicalEvents, kinds: FieldKinds) -> _Typical:
    known, events = _PREPARED.get(typical), typical.events
    if known and known.made_from[0] is events and known.made_from[1] is kinds:
        return known
    # A model that has just come from an older release has none, and so a field is taken away.
    rows = [it.features for it in events] or [features_from_rows([{}])]
    entries, aspects = [entries_of(row, 0, kinds) for row in rows], dict[Aspect, int]()
    codes = [aspects.setdefault(aspect_of(it), len(aspects)) for row in entries for it in row]
    first, *others = (_own_values(it, row.keys) for it, row in zip(entries, rows, strict=True))
    shared = {name: own for name, own in first.items() if all(it.get(name) == own for it in others)}
    by_entry, keys = np.array(codes, np.int64), [it.entity_keys.tolist() for it in events]
    known = _Typical((events, kinds), stacked(rows), aspects, by_entry, shared, keys)
    _PREPARED[typical] = known
    return known


class Contrast:
    """Its entries are the event's, and then those of each typical event."""

    def __init__(
        self,
        features: Features,
        row: int,
        entity_keys: Keys,
        typical: TypicalEvents,
        kinds: FieldKinds,
    ) -> None:
        known, part = _prepared(typical, kinds), slice(*features.starts[row : row + 2].tolist())
        self.entries = entries_of(features, row, kinds)  # The event's.
        self._pool = swaps.pooled(features, row, known.features)
        self.typical_events = known.features.rows
        aspects = known.aspects.copy()
        own = [aspects.setdefault(aspect_of(it), len(aspects)) for it in self.entries]
        self.aspects, self.own_aspects = list(aspects), set(own)
        self.aspect_of_entry = np.concatenate((np.array(own, np.int64), known.aspect_of_entry))

        values = _own_values(self.entries, features.keys[part]) if known.shared_values else {}
        self._constant = {it for it, same in known.shared_values.items() if values.get(it) == same}
        others, own_keys = known.entity_keys, entity_keys.tolist()
        for at, (field, key) in enumerate(zip(kinds.entities, own_keys, strict=False)):
            if others and all(keys[at : at + 1] == [key] for keys in others):
                self._constant.add(field)
        seen = {it.field for it in self.entries if it.detail == "events" and it.value}
        self._entities, self._unseen = kinds.entities, set(kinds.entities) - seen
        named = (it for it, key in zip(kinds.entities, own_keys, strict=False) if key)
        self.new_entities = [it for it in named if it in self._unseen]

    def owners(self, aspect: Aspect) -> list[str]:
        """A value that is unusual for an entity counts for its own field, unless the entity is new.

        Entities that are new together go with the first of them, since a new customer with an old
        card is unlike any real event. A field that is the same in all the events has nothing,
        as its history is the stream's.
        """
        field, partner = aspect.field, aspect.partner
        if not partner or partner in self._constant:
            owners = [field]
        elif partner in self._entities:
            owners = [it for it in (field, partner) if it in self._unseen] or [field, partner]
        else:
            owners = [field if field in self._unseen else partner]
        owners = [self.new_entities[0] if it in self.new_entities else it for it in owners]
        return [it for it in owners if it not in self._constant]

    def is_usual(self, entries: Int64s) -> list[bool]:
        """Whether most of the typical events have the same category or word."""
        keys, others = self._pool.keys[entries], np.sort(self._pool.keys[len(self.entries) :])
        counts = others.searchsorted(keys, "right") - others.searchsorted(keys)
        is_usual: list[bool] = (2 * counts > self.typical_events).tolist()
        return is_usual

    def swapped(self, score: Score, groups: Int64s, count: int, typical: range) -> Doubles:
        """For each of those typical events and each group, how much the event's entries add.

        `groups` has rows with each entry's group, or -1. The swap is made in the event for half
        of the typical events, and in the typical event for the others. The first way alone would
        miss two fields that say the same, and the second two that only count together.
        """
        scores = score(swaps.variants(self._pool, groups, count, typical))
        scores = scores.reshape(len(typical), -1)
        signs = np.array([[1.0 if number % 2 else -1.0] for number in typical])
        effects: Doubles = signs * (scores[:, :-1] - scores[:, -1:])
        return effects
