"""The schemas that a user gives as files, for topics that have no registry."""

import base64
from typing import Any, NamedTuple

from bodl.errors import SettingsError
from bodl.read.codec.avro import AvroSchema, UnusableSchema
from bodl.read.codec.protobuf import ProtobufSchema, require_extra
from bodl.read.settings import FieldMapping


class SchemaFiles(NamedTuple):
    avro: AvroSchema | None = None
    protobuf_event: Any = None  # The message types of the events topic and the labels topic.
    protobuf_label: Any = None


def schema_files(fields: FieldMapping) -> SchemaFiles:
    """Raises SettingsError."""
    if fields.protobuf_descriptor is not None:
        if fields.avro_schema is not None:
            raise SettingsError(
                "Both --avro-schema and --protobuf-descriptor are given, but bare Avro and bare "
                "Protobuf cannot be told apart. Give one."
            )
        return _protobuf(base64.b64decode(fields.protobuf_descriptor), fields)
    if fields.protobuf_message or fields.protobuf_label_message:
        raise SettingsError("A Protobuf message is named, but no file. Add --protobuf-descriptor.")
    try:
        return SchemaFiles(None if fields.avro_schema is None else AvroSchema(fields.avro_schema))
    except UnusableSchema as error:
        raise SettingsError(
            f"--avro-schema cannot be used: {error}. Give the producer's .avsc file."
        ) from error


def _protobuf(descriptor_set: bytes, fields: FieldMapping) -> SchemaFiles:
    require_extra("--protobuf-descriptor")
    try:
        schema = ProtobufSchema(descriptor_set)
    except UnusableSchema as error:
        raise SettingsError(
            f"--protobuf-descriptor is not a complete descriptor set ({error}). Make one with "
            "`protoc --include_imports --descriptor_set_out=FILE your.proto`."
        ) from error

    def message_type(name: str | None, option: str) -> Any:
        try:
            return schema.message_type(name)
        except UnusableSchema as error:
            raise SettingsError(
                f"--protobuf-descriptor cannot be used: {error}. Name one with {option}."
            ) from error

    event = label = message_type(fields.protobuf_message, "--protobuf-message")
    if fields.protobuf_label_message:
        label = message_type(fields.protobuf_label_message, "--protobuf-label-message")
    return SchemaFiles(None, event, label)
