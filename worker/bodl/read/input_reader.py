"""From the bytes of messages to ids, features and labels."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Flags, Int64s, filled
from bodl.read.batch import NO_TIME
from bodl.read.codec.fast.framing import frame
from bodl.read.codec.fast.misread import Misread
from bodl.read.codec.fast.path_plan import knows_options
from bodl.read.codec.fast.reader import MAX_BATCH_BYTES, BatchReader, Read
from bodl.read.codec.keys import key_text
from bodl.read.codec.protobuf import ProtobufRecord
from bodl.read.codec.schema_source import RegistryUnavailable, SchemaSource
from bodl.read.codec.wire import WireReader
from bodl.read.extractor import BLANK, Extracted, Extractor, gather
from bodl.read.inputs import MAX_ID_BYTES, MAX_KEY_BYTES, Inputs, Rejection, RejectionCause
from bodl.read.merge import Batch
from bodl.read.readings import Readings
from bodl.read.records import Records
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping, Limits
from bodl_schemas.fields import MOST_LEFT_OUT, SCALARS
from bodl_schemas.framing import header
from bodl_schemas.layout import HEADER_AS_ID, is_beside_value
from bodl_schemas.times import WEEK_HOURS


class Decoded(NamedTuple):
    """The compiled reader takes records straight to features. Those that it declines are values."""

    compiled: Read | None  # Blank at `positions`.
    positions: Sequence[int]
    values: Iterator[Any]  # A value or a Rejection for each position, decoded when asked for.
    keys: Sequence[bytes | None]  # Of the whole batch: the keys or headers that hold ids, unframed.
    label_keys: Sequence[bytes | None]  # The same for --label-id-field.
    is_admitted: Flags  # Whether its key and its headers are as --where asks.


class Arrived(NamedTuple):
    """Inputs, with when and where each came."""

    inputs: Inputs
    times_ms: Sequence[int]  # Event time. Empty if the source has no clock.
    timestamps_ms: Sequence[int]  # The messages' own, or what stands in for them.
    partitions: Int64s | None = None  # None if all have the model's number.

    def taken(self, rows: Int64s) -> "Arrived":
        times_ms, timestamps_ms = ([it[row] for row in rows.tolist()] for it in self[1:3])
        partitions = None if self.partitions is None else self.partitions[rows]
        return Arrived(self.inputs.taken(rows), times_ms, timestamps_ms, partitions)


class InputReader:
    # An event's label may be no more than its Protobuf field's default, and is then dropped.
    trusts_default_labels = False
    default_labels = 0  # How many have been.
    _first_side: int | None = None

    def __init__(
        self,
        kinds: FieldKinds,
        fields: FieldMapping,
        limits: Limits,
        readings: Readings,
        schemas: SchemaSource | None = None,
        *,
        has_labels_topic: bool = False,
    ) -> None:
        kinds.check_against(fields)
        self._kinds, self._limits, self._label_field = kinds, limits, fields.label_field
        self._fields = fields = readings.added_to(fields)
        self._wire = WireReader(fields, limits, schemas, kinds)
        self.extractor = Extractor(fields, limits, kinds, readings.by_field)
        self.extractor.has_labels_among_events &= not has_labels_topic
        self._is_compiled = knows_options(fields) and not self.extractor.has_labels_among_events
        self._reader = BatchReader(fields, limits, kinds)
        # With an extractor of its own, as it may run on another thread.
        self._misread = Misread(Extractor(fields, limits, kinds, readings.by_field))
        self._ahead: tuple[Batch, Decoded] | None = None
        self._last_own: tuple[Batch, Batch, Int64s] | None = None

    def leave_to_side_inputs(self, first_side: int) -> None:
        """The records of this input and of all later ones come out blank, unread."""
        self._first_side = first_side

    def _own(self, batch: Batch) -> tuple[Batch, Int64s | None]:
        """Those that it reads, and where they are. A batch gets the same object again."""
        if (last := self._last_own) and last[0] is batch:
            return last[1:]
        if self._first_side is None or batch.sides is None:
            return batch, None
        if len(positions := np.flatnonzero(batch.sides < self._first_side)) == len(batch.sides):
            return batch, None
        self._last_own = last = batch, batch.taken(positions), positions
        return last[1:]

    @functools.cached_property
    def _blank(self) -> Inputs:
        return gather([BLANK], self.extractor.kind_reader)

    def read(self, batch: Batch, *, plainly: bool = False) -> Arrived:
        """May raise RegistryUnavailable. A few records are read sooner `plainly`."""
        own, positions = self._own(batch)
        inputs = self.extract(own, self.decode_plainly(own) if plainly else self.decode(own))
        if positions is not None:
            inputs = inputs.spread(positions, len(batch.is_label), self._blank)
        times_ms = timestamps_ms = batch.records.timestamps
        if kinds := inputs.kinds:
            # Two clocks are never mixed, but a time of day makes no clock.
            if not self._kinds.time_field or max(kinds.hours.tolist(), default=0) >= WEEK_HOURS:
                takes_timestamp = (kinds.hours >= WEEK_HOURS) | (not self._kinds.time_field)
                stamps = np.array(timestamps_ms, np.int64)[takes_timestamp]
                kinds.times_ms[takes_timestamp] = np.where(stamps < 0, NO_TIME, stamps)
            times_ms = kinds.times_ms.tolist() if self._kinds.time_field else times_ms
        return Arrived(inputs, times_ms, timestamps_ms, batch.partitions)

    def read_ahead(self, batch: Batch) -> None:
        """Decode the next batch, on any thread. It saves time, and changes no result."""
        with contextlib.suppress(RegistryUnavailable):  # `decode` will ask again.
            own, _ = self._own(batch)
            self._ahead = own, self.decode(own)

    def decode(self, batch: Batch) -> Decoded:
        """May raise RegistryUnavailable, and so may taking the values."""
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] is batch:
            return ahead[1]
        if not self._is_compiled:
            return self.decode_plainly(batch)
        framed = frame(batch.records, self._wire, self._limits.max_record_bytes)
        if not any(framed.encodings) or framed.size > MAX_BATCH_BYTES:
            return self.decode_plainly(batch)
        keys = self._keys(batch.records, self._fields.id_field)
        ids = self._ids(keys) if is_beside_value(self._fields.id_field) else None
        is_admitted = self._admitted(batch)
        declined = (batch.is_label & self._fields.has_label_layout) | ~is_admitted
        read = self._reader.read(framed, batch.is_label, ids, declined)
        if (is_misread := self._misread.rows(read)).any():
            is_passed = self._misread.passed_over(read.inputs)
            if ids is not None:
                ids = [None if it else id for it, id in zip(is_passed.tolist(), ids, strict=True)]
            read = self._reader.read(framed, batch.is_label, ids, declined | is_misread | is_passed)
            read = read._replace(declined=[at for at in read.declined if not is_passed[at]])
        values = self._values(batch, read.declined)
        label_keys = self._label_keys(batch.records)
        return Decoded(read, read.declined, values, keys, label_keys, is_admitted)

    def decode_plainly(self, batch: Batch) -> Decoded:
        """The reference: fastavro or msgspec, record by record."""
        positions, records = range(len(batch.is_label)), batch.records
        keys = self._keys(records, self._fields.id_field), self._label_keys(records)
        return Decoded(
            None, positions, self._values(batch, positions), *keys, self._admitted(batch)
        )

    def described(self, batch: Batch, positions: Sequence[int]) -> Iterator[dict[str, Any]]:
        """The usable records' values by path, with their keys and headers as ids would be."""
        for position, value in zip(positions, self._values(batch, positions), strict=True):
            record = batch.records.cut(position, position + 1)
            headers = (HEADER_AS_ID + name for name, _ in record.headers_at(0) or ())
            with contextlib.suppress(Rejection):
                if isinstance(value, dict):
                    leaves = self.extractor.roles.flatten(value)
                else:
                    leaves = {"": value} if type(value) in SCALARS else {}
                for path in (KEY_AS_ID, *headers):
                    leaves[path] = self._ids(self._keys(record, path))[0] or None
                yield leaves

    def _admitted(self, batch: Batch) -> Flags:
        is_admitted, layout = filled(len(batch.is_label), True, np.bool_), self.extractor.events
        if not layout.beside_conditions:
            return is_admitted
        for path in layout.beside_conditions:
            keys = self._keys(batch.records, path)
            fits = {
                it: layout.allows(path, it and key_text(it, verbatim=False)) for it in set(keys)
            }
            is_admitted &= np.fromiter(map(fits.__getitem__, keys), np.bool_, len(keys))
        is_admitted |= batch.is_label
        return is_admitted

    def _label_keys(self, records: Records) -> Sequence[bytes | None]:
        return self._keys(records, self._fields.label_id_field)

    def _keys(self, records: Records, id_field: str | None) -> Sequence[bytes | None]:
        if id_field is None or not is_beside_value(id_field):
            return [None] * len(records.keys)
        keys, headers = records.keys, records.headers
        if id_field != KEY_AS_ID:
            name, headers = id_field.removeprefix(HEADER_AS_ID), None
            keys = [header(it, name) for it in records.all_headers()]
        if self._wire.are_bare(keys, headers):
            return keys
        return [
            self._wire.read_key(key, headers[position] if headers else None)
            if len(key or b"") <= MAX_KEY_BYTES
            else key
            for position, key in enumerate(keys)
        ]

    def _ids(self, keys: Sequence[bytes | None]) -> list[str | None]:
        """The id in each key, or None if it can hold none."""
        present = [key or b"" for key in keys]
        joined = b"".join(present)
        is_plain = joined.isascii() and joined.decode().isprintable()
        if is_plain and max(map(len, present)) <= MAX_ID_BYTES:
            return list(map(bytes.decode, present))
        return list(map(self._id, keys))

    def _id(self, key: bytes | None) -> str | None:
        try:
            return self.extractor.id_in_key(key)
        except Rejection:
            return None

    def _values(self, batch: Batch, positions: Sequence[int]) -> Iterator[Any]:
        records, is_label = batch.records, batch.is_label.tolist()
        for position in positions:
            try:
                if len(records.keys[position] or b"") > MAX_KEY_BYTES:
                    raise Rejection(
                        RejectionCause.TOO_LARGE,
                        f"The key is over {MAX_KEY_BYTES} bytes long. Shorten it.",
                    )
                headers = records.headers_at(position)
                yield self._wire.read(records.values[position], headers, is_label[position])
            except Rejection as rejection:
                yield rejection

    def extract(self, batch: Batch, decoded: Decoded) -> Inputs:
        """Any fault of a record is in the result's `rejected`."""
        read, positions, values, *_ = decoded
        inputs = None if read is None else self._noted(read)
        if inputs is None or positions:
            is_label = batch.is_label.tolist()
            outcomes = (
                self._extract_one(value, decoded, position, is_label[position])
                for position, value in zip(positions, values, strict=True)
            )
            rest = gather(outcomes, self.extractor.kind_reader)
            inputs = rest if inputs is None else inputs.patched(list(positions), rest)
        return inputs

    def _noted(self, read: Read) -> Inputs:
        """What the compiled reader saw counts for the warnings as if the extractor had seen it."""
        left_out = self.extractor.left_out
        left_out.update(read.left_out[: max(MOST_LEFT_OUT - len(left_out), 0)])
        if reader := self.extractor.kind_reader:
            reader.unseen.difference_update(read.kinds_found)
        if weights := self.extractor.weights:
            weights.note(sum(read.inputs.has_features), read.inputs.weights is not None)
        return read.inputs

    def _extract_one(
        self, value: Any, decoded: Decoded, at: int, is_label: bool
    ) -> Extracted | Rejection:
        if not (decoded.is_admitted[at] or isinstance(value, dict)):
            return BLANK  # Records of other types need not be readable.
        if isinstance(value, Rejection):
            return value
        if isinstance(value, ProtobufRecord):
            is_trusted = is_label or self.trusts_default_labels
            self.default_labels += value.drop_default_label(self._label_field, is_trusted)
        try:
            return self.extractor.extract(
                value,
                decoded.keys[at],
                label_only=is_label,
                label_key=decoded.label_keys[at],
                is_admitted=bool(decoded.is_admitted[at]),
            )
        except Rejection as rejection:
            return rejection
