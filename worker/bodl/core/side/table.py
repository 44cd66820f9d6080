"""A table: the latest row for each key, whose fields join those of the events."""

from collections.abc import Mapping, Sequence
from typing import Any

from bodl.core.settings import StreamSettings
from bodl.core.side.ages import DISTANCE
from bodl.core.side.entries import NameBook
from bodl.core.side.keeper import Described, Keeper, Met
from bodl.core.side.store import key_of
from bodl.core.side.table_features import ADDED, CHANGED, PART, table_features, wording_of
from bodl.read.batch import NO_TIME
from bodl.read.inputs import Rejection, RejectionCause
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord, date_ms

_MOST_NAMES = 20_000


def _alias_of(message_key: str) -> int:
    return key_of("", message_key)


class TableKeeper(Keeper):
    """A row is its owner, and then each field's number and value.

    Once events have begun, it also notes when it was added, and when each field last changed. The
    times of the rows before that tell only how the table was loaded.

    A tombstone has only the message's key. Where that is not the row's key, it is the row's owner,
    and the store also holds the row's key under it.
    """

    def configure(self, side: SideInput, stream: StreamSettings) -> None:
        super().configure(side, stream)
        self._prefix = "+".join(side.event_paths) + "."
        self._names: list[str] = self.memory.setdefault("names", [])
        self.memory.setdefault("rows", 0)
        self.memory.setdefault("has_events", False)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._worded: tuple[NameBook, int] | None = None

    def keys_read(self, events: Sequence[Key]) -> list[int]:
        return [key_of(*it) if all(it) else 0 for it in events]

    def keys_written(self, events: Sequence[Key], records: Sequence[SideRecord]) -> list[int]:
        keys = [key_of(*it.key) for it in records]
        for it in records:
            if it.message_key:
                keys += key_of(it.message_key), _alias_of(it.message_key)
        return keys

    def take(self, record: SideRecord) -> list[str]:
        store, message_key = self.store, record.message_key
        key = key_of(*record.key) if record.fields is not None else None
        owner = _alias_of(message_key) if message_key and key != key_of(message_key) else 0
        before = None if key is None else store.get(key)
        is_new = key is not None and before is None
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
            if before and before[0] not in (0, owner):
                store.put(before[0], None)
            values = _stored(record.fields)
            if self.memory["has_events"] and record.time_ms != NO_TIME:
                values |= _times(
                    self._values(before[1:]) if before else None, values, record.time_ms
                )
            row = self._row_of(owner, values)
            if len(record.key) > 1:
                for part in zip(self.side.event_paths, record.key, strict=True):
                    row += PART, key_of(*part)
            store.put(key, row)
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

    def _row_of(self, owner: int, values: Mapping[str, Any]) -> list[Any]:
        row: list[Any] = [owner]
        for name, value in values.items():
            if (number := self._numbers.get(name)) is None:
                if len(self._names) >= _MOST_NAMES:
                    continue
                number = self._numbers[name] = len(self._names)
                self._names.append(name)
            row += number, value
        return row

    def _values(self, row: list[Any]) -> dict[str, Any]:
        fields = zip(row[::2], row[1::2], strict=True)
        return {self._names[it]: value for it, value in fields if it != PART}

    def erase(self, entities: Sequence[Mapping[str, str]]) -> None:
        keys = [key_of(*key) for key in self.whole_keys(entities)]
        keys += [key_of(*next(iter(it.items()))) for it in entities if len(it) == 1]
        rows = [it for it in self.store.about(keys) if isinstance(self.store.get(it), list)]
        self.memory["rows"] -= len(rows)
        self.store.erase([*keys, *rows])  # Its owner holds a row's key, and so goes with it.

    def describe(self, met: Met, book: NameBook) -> Described:
        if self._worded != (worded := (book, len(self._names))):
            self._worded, self._wording = worded, wording_of(self._names, self._prefix, book)
        return table_features(met, self._wording)

    def note(self, ids: Sequence[str], keys: Sequence[Key], times_ms: Sequence[int]) -> None:
        self.memory["has_events"] = True


def _stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in fields.items():
        if type(value) is str and (time_ms := date_ms(value)) is not None:
            values[name + DISTANCE] = time_ms
        else:
            values[name] = value
    return values


def _is_note(name: str, value: Any) -> bool:
    return name.endswith((CHANGED, ADDED)) and type(value) is int


def _times(before: Mapping[str, Any] | None, now: Mapping[str, Any], ms: int) -> dict[str, int]:
    if before is None:
        return {ADDED: ms}
    times = {name: it for name, it in before.items() if _is_note(name, it)}
    changed = (it for it in {**before, **now} if before.get(it) != now.get(it) and it not in times)
    return times | {it.removesuffix(DISTANCE) + CHANGED: ms for it in changed}
