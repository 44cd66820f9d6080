"""The kinds of a context's records. Each has a number, under which an entity tallies it.

A record is of several kinds. It is a record, it has a value in each field that has few values, such
as `type=password.reset`, and it may bring a value that is new to its entity.
"""

import functools
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from bodl.core.side.own_fields import mark_of
from bodl.read.side_reader import date_ms, key_part
from bodl_schemas.fields import folded
from bodl_schemas.times import DAY_MS, epoch_ms

ANY, NEW_PAIR = 0, 1  # The first two kinds.
COUNT, NUMBER, DATE = "count", "number", "date"
_MOST_FIELDS, _MOST_VALUES, _MOST_KINDS, _MOST_CHARACTERS = 32, 32, 128, 64
_RECORDS_PER_VALUE = 8  # A field that has its most values sooner than this holds ids or free text.
_GIVEN_UP = -1
_LEAST_DATE, _NEAR_MS = 1e9, 400 * DAY_MS


class ContextKind(NamedTuple):
    name: str
    form: str = COUNT
    field: str | None = None  # Whose value it is.


_kind = functools.partial(tuple.__new__, ContextKind)  # The constructor is Python, and slow.

Sorted = tuple[list[tuple[int, float]], list[tuple[int, int]]]
"""A record's kinds, each with 1, its number or its date. Then the place and mark of each text."""


def _date_in(value: Any, now_ms: int) -> int | None:
    """A number since 1970 is taken for one if it lies near the record's own time."""
    if type(value) is str:
        return date_ms(value)
    if value < _LEAST_DATE:
        return None
    time_ms = epoch_ms(value)
    return time_ms if time_ms is not None and abs(time_ms - now_ms) < _NEAR_MS else None


@functools.lru_cache(1 << 10)
def _new_value_of(field: str) -> ContextKind:
    return ContextKind(f"new {field}")


class Kinds:
    def __init__(self, memory: dict[str, Any], kind_field: str | None) -> None:
        first = [list(ContextKind("record")), list(ContextKind("new pair"))]
        self.all: list[Any] = memory.setdefault("kinds", first)  # One that is given up is None.
        self.fields: list[str] = memory.setdefault("fields", [])
        self._records: list[int] = memory.setdefault("records", [])  # By field.
        # By kind: the subjects that every record with that value has named. None before the first.
        self._owners: list[list[int] | None] = memory.setdefault("owners", [[] for _ in first])
        # Events that came before a kind was given up may be described afterwards. So these have it
        # still, with how many records had been used by then.
        self.ever = [ContextKind(*it) if it else ContextKind("") for it in self.all]
        self.ended = [sys.maxsize if it else -1 for it in self.all]
        self.given_up = {number for number, it in enumerate(self.all) if not it}
        self.changes = 0
        self._numbers = {ContextKind(*it): number for number, it in enumerate(self.all) if it}
        self._places = {field: place for place, field in enumerate(self.fields)}
        self._chosen = kind_field and folded(kind_field)

    def sort(self, fields: Mapping[str, Any], now_ms: int, records_used: int) -> Sorted:
        amounts, marks = [(ANY, 1.0)], []
        for field, value in fields.items():
            is_chosen = self._chosen is not None and folded(field) == self._chosen
            if (place := self._places.get(field)) is None:
                if not is_chosen and len(self.fields) >= _MOST_FIELDS:
                    continue
                place = self._new_place(field)
            if not is_chosen and (time_ms := _date_in(value, now_ms)) is not None:
                number, amount = self._admitted(_kind((field, DATE, None))), float(time_ms)
            elif not is_chosen and type(value) in (int, float):
                number, amount = self._admitted(_kind((field, NUMBER, None))), float(value)
            else:
                if type(value) is str:
                    marks.append((place, mark_of(value)))
                number, amount = self._of_value(place, value, is_chosen, records_used), 1.0
            if number is not None:
                amounts.append((number, amount))
        return amounts, marks

    def note_owners(self, amounts: list[tuple[int, float]], subjects: Sequence[int]) -> None:
        for number, _ in amounts:
            if (owners := self._owners[number]) is None:
                self._owners[number] = list(subjects)
            elif owners:
                self._owners[number] = [it for it in owners if it in subjects]

    def erase(self, subjects: Sequence[int]) -> None:
        """A value that only one of them has had may say who they are, as an address does."""
        erased = set(subjects)
        for kind, number in list(self._numbers.items()):
            if not erased.isdisjoint(self._owners[number] or ()):
                self._give_up(kind, -1)
        self.ever = [ContextKind(*it) if it else ContextKind("") for it in self.all]
        self.changes += 1

    def new_value(self, place: int) -> int | None:
        """There is none until a value recurs, as the ids of the records themselves never do."""
        return self._numbers.get(_new_value_of(self.fields[place]))

    def note_recurrence(self, place: int) -> None:
        self._admitted(_new_value_of(self.fields[place]))

    def _new_place(self, field: str) -> int:
        self._places[field] = len(self.fields)
        self.fields.append(field)
        self._records.append(0)
        self.changes += 1
        return self._places[field]

    def _admitted(self, kind: ContextKind) -> int | None:
        if (number := self._numbers.get(kind)) is None and len(self._numbers) < _MOST_KINDS:
            number = self._numbers[kind] = len(self.all)
            self.all.append(list(kind))
            self._owners.append([] if kind.field is None else None)
            self.ever.append(kind)
            self.ended.append(sys.maxsize)
            self.changes += 1
        return number

    def _of_value(self, place: int, value: Any, is_chosen: bool, records_used: int) -> int | None:
        if self._records[place] == _GIVEN_UP or (self._chosen and not is_chosen):
            return None
        field = self.fields[place]
        self._records[place] += 1
        kind = _kind((f"{field}={key_part(value)[:_MOST_CHARACTERS]}", COUNT, field))
        if (number := self._numbers.get(kind)) is not None:
            return number
        if is_chosen:
            return self._admitted(kind)
        own = [it for it in self._numbers if it.field == field]
        number = self._admitted(kind) if len(own) < _MOST_VALUES else None
        if number is None and self._records[place] < len(own) * _RECORDS_PER_VALUE:
            for it in own:
                self._give_up(it, records_used)
            self.changes += 1
            self._records[place] = _GIVEN_UP
        return number

    def _give_up(self, kind: ContextKind, records_used: int) -> None:
        gone = self._numbers.pop(kind)
        self.all[gone], self._owners[gone], self.ended[gone] = None, [], records_used
        self.given_up.add(gone)
