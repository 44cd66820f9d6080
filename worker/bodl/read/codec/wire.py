"""One message's bytes to a Python value: the reference path, for every encoding and schema."""

import contextlib
import json
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from bodl.read.codec.avro import AvroSchema
from bodl.read.codec.json_schema import JsonSchema
from bodl.read.codec.keys import key_as_id
from bodl.read.codec.protobuf import ProtobufSchema, read_message
from bodl.read.codec.schema_files import schema_files
from bodl.read.codec.schema_source import SchemaSource, UnknownSchema
from bodl.read.headers import may_have
from bodl.read.inputs import Rejection, RejectionCause
from bodl.read.records import Headers
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_schemas import EVENT, LABEL, connect, framing
from bodl_schemas.decimals import BadDecimal
from bodl_schemas.fields import SPARE_FIELDS, folded, too_deep
from bodl_schemas.shapes import from_json_text

_OURS = (AvroSchema(EVENT.text), AvroSchema(LABEL.text))
_OPEN_BRACE = ord("{")


class Encoding(NamedTuple):
    """How to read a message that needs no more than its syntax."""

    schema: AvroSchema | None  # None is JSON.
    prefix_bytes: int = 0


class WireReader:
    """Tells a message's encoding from its header or its first bytes, and reads it."""

    def __init__(
        self,
        fields: FieldMapping,
        limits: Limits,
        registry: SchemaSource | None,
        kinds: FieldKinds | None = None,
    ) -> None:
        self._limits = limits
        self._max_values = limits.max_features + SPARE_FIELDS
        self._registry = registry
        self._files = schema_files(fields)
        self._has_files = any(self._files)
        self._literal, self._verbatim_ids = fields.literal, fields.verbatim_ids
        paths = (fields.label_field, fields.id_field, fields.weight_field or "", *fields.features)
        paths += (*fields.ignore, *fields.numeric, *(kinds.paths if kinds else ()))
        self._from_envelope = next((it for it in paths if folded(it).startswith("payload.")), None)
        self._by_prefix = {it.prefix: it for it in (*_OURS, self._files.avro) if it}
        # By a value's first byte: how many of its bytes decide its encoding.
        self.deciding_bytes = [1] * 256
        self.deciding_bytes[framing.SINGLE_OBJECT_MARKER[0]] = framing.SINGLE_OBJECT_PREFIX_BYTES
        if registry is not None or not self._files.avro:
            self.deciding_bytes[framing.REGISTRY_MARKER[0]] = framing.REGISTRY_PREFIX_BYTES

    def read(self, value: bytes | None, headers: Headers | None, is_label: bool = False) -> Any:
        """Raises Rejection, or RegistryUnavailable."""
        if not value:
            raise _no_value()
        if len(value) > self._limits.max_record_bytes:
            raise Rejection(
                RejectionCause.TOO_LARGE,
                f"The value has {len(value)} bytes, and the limit is "
                f"{self._limits.max_record_bytes}. Raise --max-record-bytes to take it.",
            )
        try:
            record = from_json_text(self._read_any(value, headers, is_label))
            return self._open_envelope(record) if connect.is_envelope(record) else record
        except RecursionError:
            raise too_deep(self._limits.max_depth) from None
        except BadDecimal as error:
            raise Rejection(
                RejectionCause.UNDECODABLE,
                f"The value does not fit its schema: {error}. Check the producer's converter.",
            ) from None

    def read_key(self, key: bytes | None, headers: Headers | None) -> bytes | None:
        """The id in a key, without its schema or schema id. Raises RegistryUnavailable.

        A binary number can begin like a framed key, so one that cannot be decoded is kept as it is.
        """
        # The events that wait in a model of format version 1 have their whole key as their id.
        if key is None or self._literal:
            return key
        verbatim = self._verbatim_ids
        try:
            if self._registry is not None:
                if named := _named_in_header(headers, framing.KEY_SCHEMA_ID_HEADER):
                    return key_as_id(self._read_registered(named[0], key, named[1]), verbatim)
                prefixed = _named_in_prefix(key)
                if prefixed and prefixed[0] != 0:  # No registry gives out the id 0.
                    return key_as_id(self._read_registered(*prefixed), verbatim)
            if b'"payload"' in key and connect.is_envelope(envelope := _read_json(key)):
                return key_as_id(connect.payload_of(envelope), verbatim)
            if key.startswith((b'"', b"{")) and not verbatim:
                return key_as_id(_read_json(key), verbatim)
        except (Rejection, ValueError, RecursionError):
            pass
        return key

    def are_bare(
        self, keys: Sequence[bytes | None], headers: Sequence[Headers | None] | None
    ) -> bool:
        """Whether `read_key` would surely give every one of these keys back as it is."""
        joined = b"".join(filter(None, keys))
        if self._registry is not None:
            column = headers if may_have(headers, framing.KEY_SCHEMA_ID_HEADER) else None
            names = {name for pairs in column or () if pairs for name, _ in pairs}
            if framing.REGISTRY_MARKER in joined or framing.KEY_SCHEMA_ID_HEADER in names:
                return False
        return b'"' not in joined

    def _open_envelope(self, envelope: dict[str, Any]) -> Any:
        payload = connect.payload_of(envelope)
        if self._literal:  # The model knows its features by their paths in the envelope.
            return envelope | {connect.PAYLOAD: payload}
        if payload is None:
            raise _no_value()
        if self._from_envelope and isinstance(payload, dict) and connect.PAYLOAD not in payload:
            raise Rejection(  # Or the label, or a field to ignore, would pass for a feature.
                RejectionCause.UNDECODABLE,
                f"An option names {self._from_envelope!r}, but paths start inside the payload of "
                "Connect's envelope. Leave out 'payload.'.",
            )
        return from_json_text(payload)

    def _read_any(self, value: bytes, headers: Headers | None, is_label: bool) -> Any:
        if value[0] == _OPEN_BRACE and not (headers or self._has_files):  # The usual case.
            return _read_json(value)
        named = _named_in_header(headers, framing.SCHEMA_ID_HEADER)
        if named and self._registry:
            return self._read_registered(named[0], value, named[1])
        if schema := self._by_prefix.get(value[: framing.SINGLE_OBJECT_PREFIX_BYTES]):
            return _read_avro(schema, value[framing.SINGLE_OBJECT_PREFIX_BYTES :])
        avro = self._files.avro
        if self._registry is None and avro:
            return _read_bare_avro(avro, value)
        if prefixed := _named_in_prefix(value):
            return self._read_registered(*prefixed)
        if avro:
            return _read_bare_avro(avro, value)
        if message_type := self._files.protobuf_label if is_label else self._files.protobuf_event:
            return self._read_bare_protobuf(message_type, value)
        if named and not framing.looks_like_json(value):
            return self._read_registered(named[0], value, named[1])
        return _read_unframed(value)

    def encoding(self, start: bytes, schema_id_header: bytes | None) -> Encoding | None:
        """What `read` tries first for a value that starts so. Raises RegistryUnavailable.

        None where there is more to do: Protobuf, decimals in JSON, or an error to word.
        """
        if not start:
            return None
        named = framing.split_registry_prefix(schema_id_header or b"")
        if named and self._registry:
            return self._registered_encoding(named[0], 0)
        if schema := self._by_prefix.get(start):
            return Encoding(schema, framing.SINGLE_OBJECT_PREFIX_BYTES)
        if prefixed := _named_in_prefix(start):
            return self._registered_encoding(prefixed[0], framing.REGISTRY_PREFIX_BYTES)
        if self._files.avro:
            return Encoding(self._files.avro)
        return None if self._files.protobuf_event or (named and start != b"{") else Encoding(None)

    def _registered_encoding(self, schema_id: int | uuid.UUID, prefix: int) -> Encoding | None:
        try:
            schema = self._registry.writer_schema(schema_id) if self._registry else None
        except UnknownSchema:
            return None
        if isinstance(schema, JsonSchema) and not schema.converts:
            return Encoding(None, prefix)
        return Encoding(schema, prefix) if isinstance(schema, AvroSchema) else None

    def _read_bare_protobuf(self, message_type: Any, value: bytes) -> Any:
        """Protobuf skips what it does not know, so a JSON object could pass for it."""
        if framing.looks_like_json(value):
            with contextlib.suppress(Rejection):
                return _read_json(value)
        try:
            return _fitted("Protobuf", read_message, message_type, value, self._max_values)
        except Rejection:
            with contextlib.suppress(Rejection):
                return _read_json(value)  # A label alone, such as true.
            raise

    def _read_registered(
        self, schema_id: int | uuid.UUID, payload: bytes, rest_of_header: bytes | None = None
    ) -> Any:
        if self._registry is None:
            raise Rejection(
                RejectionCause.UNKNOWN_SCHEMA,
                f"The message names schema {schema_id} of a Schema Registry, and none is "
                "configured. Give --registry-url.",
            )
        try:
            schema = self._registry.writer_schema(schema_id)
        except UnknownSchema as error:
            raise Rejection(RejectionCause.UNKNOWN_SCHEMA, str(error)) from None
        if isinstance(schema, JsonSchema):
            return schema.with_numbers(_read_json(payload))
        if isinstance(schema, ProtobufSchema):
            return _fitted("Protobuf", schema.read, payload, rest_of_header, self._max_values)
        return _read_avro(schema, payload)


def _no_value() -> Rejection:
    return Rejection(
        RejectionCause.EMPTY,
        "The message has no value. If it is a tombstone, which marks its key as deleted, there is "
        "nothing to mend. Otherwise send JSON, Avro or Protobuf.",
    )


def _named_in_header(headers: Headers | None, name: str) -> tuple[int | uuid.UUID, bytes] | None:
    header = framing.header(headers, name) if headers else None
    return framing.split_registry_prefix(header) if header else None


def _named_in_prefix(data: bytes) -> tuple[int | uuid.UUID, bytes] | None:
    return framing.split_registry_prefix(data) if data.startswith(framing.REGISTRY_MARKER) else None


def _read_bare_avro(schema: AvroSchema, value: bytes) -> Any:
    """Bare Avro may begin with any byte, so it is tried before the first bytes are believed."""
    try:
        return _read_avro(schema, value)
    except Rejection:
        if framing.looks_like_json(value) or value.startswith(framing.SINGLE_OBJECT_MARKER):
            return _read_unframed(value)
        raise


def _read_unframed(value: bytes) -> Any:
    if value.startswith(framing.SINGLE_OBJECT_MARKER):
        raise Rejection(
            RejectionCause.UNKNOWN_SCHEMA,
            f"The value is single-object Avro with the fingerprint {value[2:10].hex()}, which is "
            "of no schema known here. Give the producer's .avsc file with --avro-schema.",
        )
    return _read_json(value)


def _read_avro(schema: AvroSchema, datum: bytes) -> Any:
    return _fitted("Avro", schema.read, datum)


def _fitted(encoding: str, read: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return read(*arguments)
    except (RecursionError, Rejection):
        raise
    except Exception:
        # The libraries raise many built-in exceptions. Their text is left out: it can hold memory
        # addresses, and a dead letter must come out the same in every run.
        raise Rejection(
            RejectionCause.UNDECODABLE,
            f"The value is cut short, or does not fit its {encoding} schema. "
            "Check that the producer writes with the schema that it names.",
        ) from None


def _read_json(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        complaint = str(error)[:200]
    try:  # Python's own reader also takes NaN, Infinity, 1e999 and a byte order mark.
        return json.loads(text)
    except ValueError:
        raise Rejection(
            RejectionCause.UNDECODABLE,
            f"The value is neither JSON nor framed Avro ({complaint}). If it is bare Avro or "
            "Protobuf, give its schema with --avro-schema or --protobuf-descriptor.",
        ) from None
