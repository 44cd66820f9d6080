"""The decode stage: from the bytes of messages to values."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bodl.core.settings import StreamSettings
from bodl.core.stages.stage import Stage
from bodl.learner.settings import ModelSettings
from bodl.read.codec.fast.framing import frame
from bodl.read.codec.fast.misread import Misread
from bodl.read.codec.fast.path_plan import knows_options
from bodl.read.codec.fast.reader import MAX_BATCH_BYTES, BatchReader, Read
from bodl.read.codec.schema_source import RegistryUnavailable, SchemaSource
from bodl.read.codec.wire import WireReader
from bodl.read.extractor import Extractor, id_in_key
from bodl.read.inputs import MAX_ID_BYTES, MAX_KEY_BYTES, Rejection, RejectionCause
from bodl.read.merge import Batch
from bodl.read.records import Records
from bodl.read.settings import KEY_AS_ID


class Decoded(NamedTuple):
    """The compiled reader takes records straight to features. Those that it declines are values."""

    compiled: Read | None  # Blank at `positions`.
    positions: Sequence[int]
    values: Iterator[Any]  # A value or a Rejection for each position, decoded when asked for.
    keys: Sequence[bytes | None]  # Of the whole batch. Where they are ids, less their framing.


class DecodeStage(Stage):
    section = "decode"
    setting_names = ("limits",)

    def __init__(self, registry: SchemaSource | None = None) -> None:
        self._registry = registry

    def use_model(self, model: ModelSettings) -> None:
        self._kinds = model.kinds

    def configure(self, settings: StreamSettings) -> None:
        self._limits = settings.limits
        self._key_is_id = settings.fields.id_field == KEY_AS_ID
        self._wire = WireReader(settings.fields, settings.limits, self._registry, self._kinds)
        self._is_compiled = knows_options(settings.fields)
        fields, readings = settings.readings.added_to(settings.fields), settings.readings.by_field
        self._reader = BatchReader(fields, settings.limits, self._kinds)
        self._misread = Misread(Extractor(fields, settings.limits, self._kinds, readings))
        self._ahead: tuple[Batch, Decoded] | None = None

    def read_ahead(self, batch: Batch) -> None:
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
