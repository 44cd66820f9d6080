"""From the messages of side inputs to their keys, times, labels and fields. It keeps no state."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Flags
from bodl.read.batch import NO_TIME
from bodl.read.codec.keys import key_text
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.codec.wire import WireReader
from bodl.read.extractor import checked_id, class_named
from bodl.read.inputs import MAX_KEY_BYTES, Inputs, Rejection, RejectionCause
from bodl.read.merge import Batch
from bodl.read.records import Records
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping, Limits
from bodl.read.side_inputs import SideInput, side_names
from bodl_schemas import canonical_id
from bodl_schemas.connect import is_envelope
from bodl_schemas.fields import INSIDE, SCALARS, WORDS, FieldRoles, folded, matches
from bodl_schemas.framing import header
from bodl_schemas.ids import folded_id, folded_ids
from bodl_schemas.layout import HEADER_AS_ID, is_beside_value, value_at
from bodl_schemas.shapes import Place
from bodl_schemas.times import Ticks, TimeReading, epoch_ms, reading_of, seconds_in

Key = tuple[str, ...]
"""A value for each path of a join. One that is missing is empty."""

_Field = tuple[str, bool, bool]  # Its name, and whether the options call it a code, or a number.


class SideRecord(NamedTuple):
    key: Key = ()  # Of a label without a join, its event's id alone.
    time_ms: int = NO_TIME  # For whoever knows the events' unit to fill in, from `time`.
    label: str | None = None
    fields: Mapping[str, Any] | None = None  # None deletes a table's row.
    message_key: str = ""  # Of a table's row.
    time: TimeReading | None = None


side_record = functools.partial(tuple.__new__, SideRecord)  # The constructor is Python, and slow.


class SideRecords(NamedTuple):
    """What one input has in a batch, by position."""

    records: dict[int, SideRecord]
    events: dict[int, Key]  # The events' own values for its join.
    offered: int  # How many records its topic has, used or not.


class SideBatch(NamedTuple):
    by_input: list[SideRecords]
    is_side: Flags  # Whether a record is from a topic that only side inputs read.
    rejected: dict[int, Rejection]


def key_part(value: Any) -> str:
    """One spelling for an id, as entities have. Empty for any spelling of no value."""
    if isinstance(value, str):
        if (word := value.lower()) not in WORDS:
            return folded_id(value)
        value = WORDS[word]
    try:
        return "" if value is None else folded_id(canonical_id(value))
    except ValueError:
        return ""


def date_ms(value: Any) -> int | None:
    """Of text that begins as ISO 8601 does."""
    is_dated = type(value) is str and len(value) >= len("2024-01-31") and value[4] == "-"
    return epoch_ms(value) if is_dated else None


class _KeepingUnits(FieldRoles):
    """A number whose schema says that it is a date stays known as one."""

    def _plain(self, value: Any, place: Place | None) -> Any:
        is_time = place is not None and place.is_time
        return value if isinstance(value, Ticks) and not is_time else super()._plain(value, place)


class MessageReader:
    """Finds paths in messages of one layout. Its methods raise Rejection or RegistryUnavailable."""

    def __init__(
        self,
        fields: FieldMapping,
        limits: Limits,
        schemas: SchemaSource | None,
        paths: Sequence[str],
        time_field: str | None,
    ) -> None:
        self._wire = WireReader(fields, limits, schemas)
        self._beside = set(filter(is_beside_value, paths))
        self._roles = _KeepingUnits(
            label_field=None,
            id_field=None,
            features=(),
            ignore=(),
            wanted=(*paths, *filter(None, [time_field])),
            time_field=time_field,
            max_depth=limits.max_depth,
            max_features=limits.max_features,
        )

    def leaves(self, records: Records, at: int, is_label: bool = False) -> dict[str, Any]:
        """The values by path. A value that stands alone has the path ''."""
        value = self._wire.read(records.values[at], records.headers_at(at), is_label)
        if isinstance(value, dict):
            return self._roles.flatten(value)
        if type(value) not in SCALARS:
            raise Rejection(
                RejectionCause.UNDECODABLE,
                "The value is not a JSON object or an Avro record. Send one, with named fields.",
            )
        return {"": value}

    def key(self, records: Records, at: int, leaves: Mapping[str, Any], paths: Key) -> Key:
        key: Key = ()
        for path in paths:
            is_beside = path in self._beside
            key += (
                key_part(self.beside(records, at, path) if is_beside else value_at(leaves, path)),
            )
        return key

    def beside(self, records: Records, at: int, path: str) -> str | None:
        """The message's key, or a header."""
        key, headers = records.keys[at], records.headers_at(at)
        if path != KEY_AS_ID:
            key, headers = header(headers, path.removeprefix(HEADER_AS_ID)), None
        if key and len(key) <= MAX_KEY_BYTES and (key := self._wire.read_key(key, headers)):
            return key_text(key, verbatim=False)
        return None


class _InputReader:
    def __init__(
        self, side: SideInput, app: FieldMapping, limits: Limits, schemas: SchemaSource | None
    ) -> None:
        self._side, self._most_fields = side, limits.max_features
        id_field = side.id_field or app.label_id_field or app.id_field
        self._paths = tuple(own for own, _ in side.join) or (id_field,)
        self._label_field = side.label_field or app.label_field
        named = (*self._paths, *side.layout.conditions)
        encoding = app if side.is_among_events else side.encoding
        self.messages = MessageReader(encoding, limits, schemas, named, side.time_field)
        self._taken = {folded(it) for it in (*self._paths, side.time_field or "")}
        self._field_at = functools.lru_cache(1 << 15)(self._find_field)
        self._is_table, self._is_labels = side.role == "tables", side.role == "labels"
        self._is_usable = any if side.role == "context" else all

    def _find_field(self, path: str) -> _Field | None:
        side, name = self._side, path.removeprefix(INSIDE)
        if folded(name) in self._taken or matches(side.ignore, name):
            return None
        return _valid(name) or "value", matches(side.categorical, name), matches(side.numeric, name)

    def read(self, records: Records, at: int) -> SideRecord | None:
        """None for a record that `where` passes over."""
        side, messages, message_key = self._side, self.messages, ""
        if self._is_table and records.keys[at]:
            message_key = key_part(messages.beside(records, at, KEY_AS_ID))
            if message_key and _is_tombstone(records.values[at]):
                return SideRecord(message_key=message_key)
        if not side.where:
            leaves = messages.leaves(records, at)
        elif not (
            side.layout.admits(functools.partial(messages.beside, records, at))
            and side.layout.selects(leaves := messages.leaves(records, at))
        ):
            return SideRecord(message_key=message_key) if message_key else None
        key = messages.key(records, at, leaves, self._paths)
        if not self._is_usable(key):
            raise Rejection(
                RejectionCause.BAD_ID,
                f"The record has nothing in {self._paths[key.index('')]!r} to join it by. Check "
                f"{'join' if side.join else 'id-field'} and where in {side.title}.",
            )
        time = reading_of(value_at(leaves, side.time_field)) if side.time_field else None
        if self._is_labels:
            return side_record((key, NO_TIME, self._label(leaves, key), None, message_key, time))
        return side_record((key, NO_TIME, None, self._fields(leaves), message_key, time))

    def _label(self, leaves: Mapping[str, Any], key: Key) -> str:
        side = self._side
        label = class_named(side.value or leaves.get("", value_at(leaves, self._label_field)))
        if label is None:
            raise Rejection(
                RejectionCause.BAD_LABEL,
                f"The record has no class in {self._label_field!r}. Give {side.title} a "
                "label-field or a value, or pass such records over with where.",
            )
        if not side.join:
            checked_id(key[0])
        return label

    def _fields(self, leaves: Mapping[str, Any]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for path in sorted(leaves):
            if (field := self._field_at(path)) is None:
                continue
            (name, is_code, is_number), value = field, leaves[path]
            if is_code:
                value = _valid(key_part(value)) or None
            elif type(value) is str:
                value = seconds_in(value) if is_number else WORDS.get(value.lower(), _valid(value))
            elif isinstance(value, Ticks):
                value = value.as_text() if value.unit.has_date else int(value)
            elif value is not None and type(value) is not bool:
                value = value if abs(value) < 2**63 else None  # False for NaN.
            if value is not None:
                fields[name] = value
        if len(fields) > self._most_fields:
            raise Rejection(
                RejectionCause.TOO_MANY_FEATURES,
                f"The record has {len(fields)} fields, and the limit is {self._most_fields}. "
                f"Raise --max-features, or give {self._side.title} an ignore.",
            )
        return fields


def _valid(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _is_tombstone(value: bytes | None) -> bool:
    """Connect's JSON converter may write one as null, with or without its envelope."""
    if not value or value == b"null":
        return True
    if b"null" not in value[-16:]:
        return False
    with contextlib.suppress(ValueError, RecursionError):
        return is_envelope(record := json.loads(value)) and record["payload"] is None
    return False


class SideReader:
    def __init__(
        self,
        inputs: Sequence[SideInput],
        first_side: int,
        kinds: FieldKinds,
        fields: FieldMapping,
        limits: Limits,
        schemas: SchemaSource | None = None,
    ) -> None:
        """`first_side` is the place, among the app's topics, of the first that is theirs alone."""
        self.inputs, self.first_side, self.names = inputs, first_side, side_names(inputs)
        self.sides = [
            0 if it.is_among_events else first_side + self.names.index(it.name) for it in inputs
        ]
        self._readers = [_InputReader(it, fields, limits, schemas) for it in inputs]
        self._paths = tuple(dict.fromkeys(path for it in inputs for path in it.event_paths))
        self._events = MessageReader(fields, limits, schemas, self._paths, None)
        self._entities = [folded(it) for it in kinds.entities]

    def read(self, batch: Batch, inputs: Inputs) -> SideBatch:
        """`inputs` are what the events' reader has made of it. May raise RegistryUnavailable."""
        sides, records = batch.all_sides, batch.records
        rejected = dict(inputs.rejected)
        own_rejected, by_input = set(rejected), []
        columns = self._event_columns(records, inputs)
        for side, number, reader in zip(self.inputs, self.sides, self._readers, strict=True):
            found, offered = {}, np.flatnonzero(sides == number).tolist()
            read, is_labels = reader.read, side.role == "labels"
            for at in offered:
                if at in own_rejected or (is_labels and inputs.has_features[at]):
                    continue
                try:
                    if record := read(records, at):
                        found[at] = record
                except Rejection as rejection:
                    if not inputs.has_features[at]:  # An event gets its prediction all the same.
                        rejected.setdefault(at, Rejection(rejection.reason, rejection.message))
            keys = zip(*(columns[path] for path in side.event_paths), strict=True)
            events = dict(zip(columns[None], keys, strict=False))
            by_input.append(SideRecords(found, events, len(offered)))
        for at in [it for it in rejected if any(it in each.records for each in by_input)]:
            del rejected[at]  # One of the inputs that share its topic has a use for it.
        return SideBatch(by_input, sides >= self.first_side, rejected)

    def _event_columns(self, records: Records, inputs: Inputs) -> dict[str | None, Sequence[Any]]:
        """The events' values by path, and under None their positions."""
        positions = np.flatnonzero(inputs.has_features).tolist()
        columns: dict[str | None, Sequence[Any]] = {None: positions}
        if kinds := inputs.kinds:  # Entities have been read already.
            text = kinds.entity_ids.text.tobytes()
            spans = kinds.entity_ids.spans.reshape(*kinds.entity_keys.shape, 4)
            for path in (it for it in self._paths if folded(it) in self._entities):
                ids = spans[positions, self._entities.index(folded(path)), 2:].tolist()
                columns[path] = folded_ids(
                    [text[start:end].decode("utf-8", "surrogatepass") for start, end in ids]
                )
        if paths := tuple(it for it in self._paths if it not in columns):
            keys = [self._event_key(records, at, paths) for at in positions]
            columns |= {path: [key[at] for key in keys] for at, path in enumerate(paths)}
        return columns

    def _event_key(self, records: Records, at: int, paths: Key) -> Key:
        try:
            return self._events.key(records, at, self._events.leaves(records, at), paths)
        except Rejection:
            return ("",) * len(paths)
