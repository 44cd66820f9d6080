"""From the bytes of messages to ids, features and labels."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bodl.native.arrays import Int64s
from bodl.read.codec.fast.framing import frame
from bodl.read.codec.fast.misread import Misread
from bodl.read.codec.fast.path_plan import knows_options
from bodl.read.codec.fast.reader import MAX_BATCH_BYTES, BatchReader, Read
from bodl.read.codec.protobuf import ProtobufRecord
from bodl.read.codec.schema_source import RegistryUnavailable, SchemaSource
from bodl.read.codec.wire import WireReader
from bodl.read.extractor import Extracted, Extractor, gather, id_in_key
from bodl.read.inputs import MAX_ID_BYTES, MAX_KEY_BYTES, Inputs, Rejection, RejectionCause
from bodl.read.merge import Batch
from bodl.read.readings import Readings
from bodl.read.records import Records
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping, Limits
from bodl_schemas.fields import MOST_LEFT_OUT

_BOOLEANS: dict[str | None, str] = {
    spelling: name for name in ("true", "false") for spelling in (name.title(), name.upper())
}


class Decoded(NamedTuple):
    """The compiled reader takes records straight to features. Those that it declines are values."""

    compiled: Read | None  # Blank at `positions`.
    positions: Sequence[int]
    values: Iterator[Any]  # A value or a Rejection for each position, decoded when asked for.
    keys: Sequence[bytes | None]  # Of the whole batch. Where they are ids, less their framing.


class Arrived(NamedTuple):
    """Inputs, with when and where each came."""

    inputs: Inputs
    times_ms: Sequence[int]  # Event time. Empty if the source has no clock.
    timestamps_ms: Sequence[int]  # The messages' own, or what stands in for them.
    partitions: Int64s | None = None  # None if all have the model's number.


class InputReader:
    # A model that learned a file's True as the class "true" takes a topic's "True" for it.
    boolean_classes = False
    labels_come_later = False  # So an event's own label may be no more than its field's default.

    def __init__(
        self,
        kinds: FieldKinds,
        fields: FieldMapping,
        limits: Limits,
        readings: Readings,
        schemas: SchemaSource | None = None,
    ) -> None:
        kinds.check_against(fields)
        self._kinds, self._limits, self._label_field = kinds, limits, fields.label_field
        self._key_is_id, self._is_compiled = fields.id_field == KEY_AS_ID, knows_options(fields)
        self._wire = WireReader(fields, limits, schemas, kinds)
        fields = readings.added_to(fields)
        self.extractor = Extractor(fields, limits, kinds, readings.by_field)
        self._reader = BatchReader(fields, limits, kinds)
        # With an extractor of its own, as it may run on another thread.
        self._misread = Misread(Extractor(fields, limits, kinds, readings.by_field))
        self._ahead: tuple[Batch, Decoded] | None = None

    def read(self, batch: Batch, *, plainly: bool = False) -> Arrived:
        """May raise RegistryUnavailable. A few records are read sooner `plainly`."""
        decoded = self.decode_plainly(batch) if plainly else self.decode(batch)
        inputs, timestamps_ms = self.extract(batch, decoded), batch.records.timestamps
        times_ms = timestamps_ms
        if inputs.kinds and self._kinds.time_field:
            times_ms = inputs.kinds.times_ms.tolist()  # Two clocks are never mixed.
        elif inputs.kinds:
            inputs.kinds.times_ms[:] = timestamps_ms
        return Arrived(inputs, times_ms, timestamps_ms, batch.partitions)

    def read_ahead(self, batch: Batch) -> None:
        """Decode the next batch, on any thread. It saves time, and changes no result."""
        with contextlib.suppress(RegistryUnavailable):  # `decode` will ask again.
            self._ahead = batch, self.decode(batch)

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
        keys = self._keys(batch.records)
        ids = _ids(keys) if self._key_is_id else None
        read = self._reader.read(framed, batch.is_label, ids)
        if (is_misread := self._misread.rows(read.inputs)).any():
            read = self._reader.read(framed, batch.is_label, ids, declined=is_misread)
        return Decoded(read, read.declined, self._values(batch, read.declined), keys)

    def decode_plainly(self, batch: Batch) -> Decoded:
        """The reference: fastavro or msgspec, record by record."""
        positions = range(len(batch.is_label))
        return Decoded(None, positions, self._values(batch, positions), self._keys(batch.records))

    def _keys(self, records: Records) -> Sequence[bytes | None]:
        if not self._key_is_id or self._wire.are_bare(records.keys, records.headers):
            return records.keys
        return [
            self._wire.read_key(key, records.headers_at(position))
            if len(key or b"") <= MAX_KEY_BYTES
            else key
            for position, key in enumerate(records.keys)
        ]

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
        read, positions, values, keys = decoded
        inputs = None if read is None else self._noted(read)
        if inputs is None or positions:
            is_label = batch.is_label.tolist()
            outcomes = (
                self._extract_one(value, keys[position], is_label[position])
                for position, value in zip(positions, values, strict=True)
            )
            rest = gather(outcomes, self.extractor.kind_reader)
            inputs = rest if inputs is None else inputs.patched(list(positions), rest)
        if self.boolean_classes:
            inputs = inputs._replace(labels=[_BOOLEANS.get(it, it) for it in inputs.labels])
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

    def _extract_one(self, value: Any, key: bytes | None, is_label: bool) -> Extracted | Rejection:
        if isinstance(value, Rejection):
            return value
        if isinstance(value, ProtobufRecord):
            comes_later = self.labels_come_later and not is_label
            value.drop_default_label(self._label_field, comes_later=comes_later)
        try:
            return self.extractor.extract(value, key, label_only=is_label)
        except Rejection as rejection:
            return rejection


def _ids(keys: Sequence[bytes | None]) -> list[str | None]:
    """The id in each key, or None if it can hold none."""
    present = [key or b"" for key in keys]
    joined = b"".join(present)
    is_plain = joined.isascii() and joined.decode().isprintable()
    if is_plain and max(map(len, present)) <= MAX_ID_BYTES:
        return list(map(bytes.decode, present))
    return list(map(_id, keys))


def _id(key: bytes | None) -> str | None:
    try:
        return id_in_key(key)
    except Rejection:
        return None
