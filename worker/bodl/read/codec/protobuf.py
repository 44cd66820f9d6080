"""Reading Protobuf by its descriptors. The library is an extra, imported at its first use."""

import importlib.util
import io
from collections.abc import Callable
from typing import Any

import fastavro

from bodl.errors import SettingsError
from bodl.read.codec.avro import UnusableSchema
from bodl_schemas.decimals import decimal_number
from bodl_schemas.fields import folded
from bodl_schemas.rejection import Rejection, RejectionCause

_MAX_INDEXES = 100  # Protobuf nests no deeper.


def require_extra(needed_by: str, *modules: str) -> None:
    for module in ("google", "google.protobuf", *modules):
        if importlib.util.find_spec(module) is None:
            raise SettingsError(
                f"{needed_by} needs Protobuf support, which is not installed. "
                "Install bodl with its extra: pip install 'bodl-worker[protobuf]'."
            )


class ProtobufSchema:
    """The message types of a serialized FileDescriptorSet, whose last file is the main one."""

    def __init__(self, descriptor_set: bytes, *, counts_map_entries: bool = False) -> None:
        from google.protobuf import descriptor_pb2, descriptor_pool

        self._counts_map_entries = counts_map_entries  # What its producers likelier do.
        self._pool = descriptor_pool.DescriptorPool()
        try:
            files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
            for file in files:
                self._pool.AddSerializedFile(file.SerializeToString())
            self._main = files[-1]
        except Exception as error:  # DecodeError, TypeError and others, by the implementation.
            raise UnusableSchema(str(error)) from error

    def message_type(self, name: str | None) -> Any:
        """By its full name. It needs none if it is the only one in the main file."""
        names = [self._full_name(message.name) for message in self._main.message_type]
        if name is None and len(names) == 1:
            name = names[0]
        for spelling in (name, self._full_name(name)) if name else ():
            try:
                return self._pool.FindMessageTypeByName(spelling)
            except KeyError:
                continue
        fault = f"it has no message {name!r}" if name else "no message is chosen"
        raise UnusableSchema(f"{fault}; its main file has {', '.join(names[:20]) or 'none'}")

    def read(self, data: bytes, indexes_in_header: bytes | None, max_values: int) -> Any:
        """As `read_message`, by Confluent's message indexes, which otherwise begin the data."""
        if indexes_in_header is None:
            indexes, data = _split_indexes(data)
        else:
            indexes, _ = _split_indexes(indexes_in_header or b"\0")
        # A map is a nested type in a descriptor, but not in text. Some producers count it, and
        # Java's may not. Where both counts name a type, the bytes decide.
        counts = (self._counts_map_entries, not self._counts_map_entries)
        types = dict.fromkeys(filter(None, (self._type_at(indexes, it) for it in counts)))
        if len(types) > 1:
            return read_message(min(types, key=lambda it: _misfit(it, data)), data, max_values)
        [message_type] = types
        return read_message(message_type, data, max_values)

    def _type_at(self, indexes: list[int], counts_map_entries: bool) -> Any:
        names, choices = [], self._main.message_type
        for index in indexes:
            choices = [it for it in choices if counts_map_entries or not it.options.map_entry]
            if index >= len(choices) or choices[index].options.map_entry:
                return None
            names.append(choices[index].name)
            choices = choices[index].nested_type
        return self._pool.FindMessageTypeByName(self._full_name(".".join(names)))

    def _full_name(self, name: str) -> str:
        return f"{self._main.package}.{name}".removeprefix(".")


def _split_indexes(data: bytes) -> tuple[list[int], bytes]:
    """They are a count, then a position at each level of nesting. A count of 0 stands for [0]."""
    buffer = io.BytesIO(data)

    def number() -> int:
        value = fastavro.schemaless_reader(buffer, "long")  # The same zigzag varint.
        if not isinstance(value, int) or value < 0:
            raise ValueError("a message index is out of range")
        return value

    if (count := number()) >= _MAX_INDEXES:
        raise ValueError("there are too many message indexes")
    return [number() for _ in range(count)] or [0], buffer.read()


def _misfit(message_type: Any, data: bytes) -> int:
    """How many of the bytes the type has no field for."""
    from google.protobuf.message import DecodeError
    from google.protobuf.message_factory import GetMessageClass

    try:
        message = GetMessageClass(message_type).FromString(data)
    except DecodeError:
        return len(data) + 1
    message.DiscardUnknownFields()
    return len(data) - int(message.ByteSize())


def read_message(message_type: Any, data: bytes, max_values: int) -> Any:
    """Plain values. Raises Rejection, or what the library raises if the bytes do not fit."""
    from google.protobuf.message_factory import GetMessageClass

    message = GetMessageClass(message_type).FromString(data)
    # Unknown fields are skipped, so a message of another type would pass for one of all zeros.
    if message.ByteSize() and not message.ListFields():
        raise ValueError("none of its fields is in the schema")
    values = _Converter(max_values).message(message)
    return ProtobufRecord(values, message) if isinstance(values, dict) else values


class ProtobufRecord(dict[str, Any]):
    """A message's values. The message itself tells a label from the default of its field."""

    def __init__(self, values: dict[str, Any], message: Any) -> None:
        super().__init__(values)
        self._message = message

    def as_key(self) -> dict[str, Any]:
        """Its first field and those that were sent, so that a newer field changes no key."""
        fields = sorted(self._message.DESCRIPTOR.fields, key=lambda it: it.number)
        sent = [field for field, _ in self._message.ListFields()]
        return {it.name: self[it.name] for it in fields if it is fields[0] or it in sent}

    def drop_default_label(self, path: str, is_trusted: bool) -> bool:
        """An enum's UNSPECIFIED is no label. Nor is an untrusted zero that may be unsent.

        Says whether it dropped such a zero.
        """
        values: Any = self
        message = self._message
        for name in path.split("."):
            if not isinstance(values, dict) or (field := _field_named(message, name)) is None:
                return False
            if field.is_repeated or field.name not in values:
                return False
            holder, values, message = values, values[field.name], getattr(message, field.name)
        if field.message_type or message != field.default_value or values == "":
            return False
        is_unspecified = field.enum_type and str(values).upper().endswith("UNSPECIFIED")
        may_be_unsent = not (is_unspecified or is_trusted or field.has_presence)
        if is_unspecified or may_be_unsent:
            holder[field.name] = None
        return may_be_unsent


def _field_named(message: Any, name: str) -> Any:
    """As options name fields: in any letter case, and the exact spelling wins."""
    fields = message.DESCRIPTOR.fields_by_name
    alike = (field for field in fields.values() if folded(field.name) == folded(name))
    return fields.get(name) or next(alike, None)


def _seconds(message: Any) -> float:
    return float(message.seconds + message.nanos / 1e9)


def _decimal(message: Any) -> float:
    return decimal_number(message.value, message.scale)


_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_SINGLE_VALUES: dict[str, Callable[[Any], Any]] = {
    "google.protobuf.Timestamp": _seconds,
    "google.protobuf.Duration": _seconds,
    "confluent.type.Decimal": _decimal,
    "google.type.Decimal": lambda message: float(message.value or 0),
    **{f"google.protobuf.{kind}Value": lambda message: message.value for kind in _WRAPPED},
}


class _Converter:
    """Unlike Protobuf's JSON mapping, it keeps 64-bit integers, times and decimals as numbers."""

    def __init__(self, max_values: int) -> None:
        self._values_left = max_values

    def message(self, message: Any) -> Any:
        kind = message.DESCRIPTOR
        if single := _SINGLE_VALUES.get(kind.full_name):
            return single(message)
        # Connect's converter declares this one anew in each schema, under the topic's package.
        if kind.name == "VariableScaleDecimal" and set(kind.fields_by_name) == {"scale", "value"}:
            return _decimal(message)
        self._count(len(kind.fields))
        values = {field.name: self._field(message, field) for field in kind.fields}
        match kind.full_name:
            case "google.protobuf.Struct":
                return values["fields"]
            case "google.protobuf.ListValue":
                return values["values"]
            case "google.protobuf.Value":
                chosen = message.WhichOneof("kind")
                return None if chosen in (None, "null_value") else values[chosen]
        return values

    def _field(self, message: Any, field: Any) -> Any:
        if field.has_presence and not message.HasField(field.name):
            return None
        value = getattr(message, field.name)
        if not field.is_repeated:
            return self._value(value, field)
        self._count(len(value))
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = field.message_type.fields_by_name["value"]
            # A map's own order differs from one process to the next.
            return {str(key): self._value(value[key], inner) for key in sorted(value)}
        return [self._value(item, field) for item in value]

    def _value(self, value: Any, field: Any) -> Any:
        if field.message_type:
            return self.message(value)
        if field.enum_type:
            known = field.enum_type.values_by_number.get(value)
            return known.name if known else str(value)
        return value

    def _count(self, values: int) -> None:
        """Two bytes can stand for a message with hundreds of default values."""
        self._values_left -= values
        if self._values_left < 0:
            raise Rejection(
                RejectionCause.TOO_MANY_FEATURES,
                "The message has far more fields than the limit on features. "
                "Raise --max-features to take it.",
            )
