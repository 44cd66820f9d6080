"""A table: the latest row for each key, whose fields join those of the events."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from bodl.core.settings import StreamSettings
from bodl.core.side.keeper import Keeper, SideEvent
from bodl.core.side.store import key_of
from bodl.read.batch import NO_TIME
from bodl.read.inputs import Rejection, RejectionCause
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord
from bodl_schemas.times import epoch_ms

# After a date's name. As for the event's own dates, it is the signed logarithm of the seconds.
_DISTANCE = ":time after the event"
_MOST_NAMES = 20_000
_DATE_LENGTH = len("2024-01-31")


def _alias_of(message_key: str) -> int:
    return key_of("", message_key)


class TableKeeper(Keeper):
    """A row is its owner, and then each field's number and value.

    A tombstone has only the message's key. Where that is not the row's key, it is the row's owner,
    and the store also holds the row's key under it.
    """

    def configure(self, side: SideInput, stream: StreamSettings) -> None:
        self.side, self._prefix = side, "+".join(side.event_paths) + "."
        self._names: list[str] = self.memory.setdefault("names", [])
        self.memory.setdefault("rows", 0)
        self._numbers = {name: number for number, name in enumerate(self._names)}

    def fetch(self, events: Iterable[Key], records: Iterable[SideRecord]) -> None:
        keys = [key_of(*it) for it in events]
        for it in records:
            keys += key_of(*it.key), key_of(it.message_key), _alias_of(it.message_key)
        self.store.fetch(keys)

    def take(self, record: SideRecord) -> list[str]:
        store, message_key = self.store, record.message_key
        key = key_of(*record.key) if record.fields is not None else None
        owner = _alias_of(message_key) if message_key and key != key_of(message_key) else 0
        is_new = key is not None and store.get(key) is None
        if is_new and self.memory["rows"] >= self.side.max_rows:
            raise Rejection(
                RejectionCause.TOO_LARGE,
                f"The table has its {self.side.max_rows:,} rows, so this new one is left out. "
                f"Raise max-rows in {self.side.title}, and send the row again.",
            )
        if message_key:
            self._delete_others(message_key, key)
        if key is not None and record.fields is not None:
            self.memory["rows"] += is_new
            if (former := (store.get(key) or [0])[0]) and former != owner:
                store.put(former, None)
            store.put(key, [owner, *self._row_of(record.fields)])
            if owner:
                store.put(owner, key)
        return []

    def _delete_others(self, message_key: str, kept: int | None) -> None:
        """Any other row that a message with this key has brought."""
        store, alias = self.store, _alias_of(message_key)
        for key, owner in ((store.get(alias), alias), (key_of(message_key), 0)):
            if key not in (None, kept) and (row := store.get(key)) and row[0] == owner:
                store.put(key, None)
                self.memory["rows"] -= 1
                if owner:
                    store.put(owner, None)

    def _row_of(self, fields: Mapping[str, Any]) -> list[Any]:
        row: list[Any] = []
        for name, value in fields.items():
            is_dated = type(value) is str and len(value) >= _DATE_LENGTH and value[4] == "-"
            if is_dated and (time_ms := epoch_ms(value)) is not None:
                name, value = name + _DISTANCE, time_ms
            if name not in self._numbers and len(self._names) < _MOST_NAMES:
                self._numbers[name] = len(self._names)
                self._names.append(name)
            if name in self._numbers:
                row += self._numbers[name], value
        return row

    def describe(self, event: SideEvent) -> bool:
        if not all(event.key) or (row := self.store.get(key_of(*event.key))) is None:
            return False
        for number, value in zip(row[1::2], row[2::2], strict=True):
            name = self._prefix + self._names[number]
            if not (name.endswith(_DISTANCE) and type(value) is int):
                event.fields.setdefault(name, value)
            elif event.own_time_ms != NO_TIME:
                seconds = (value - event.own_time_ms) / 1000
                event.derived.setdefault(name, math.copysign(math.log1p(abs(seconds)), seconds))
        return True
