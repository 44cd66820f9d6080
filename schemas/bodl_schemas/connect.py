"""The envelope of Kafka Connect's JSON converter: {"schema": ..., "payload": ...}."""

from typing import Any

from bodl_schemas.decimals import (
    CONNECT_DECIMAL,
    VARIABLE_SCALE_DECIMAL,
    decimal_in_json,
    variable_scale_in_json,
)
from bodl_schemas.times import Ticks

SCHEMA, PAYLOAD = "schema", "payload"
FIELDS = {SCHEMA, PAYLOAD}
_TYPES = (
    *("struct", "array", "map", "string", "bytes", "boolean"),
    *("int8", "int16", "int32", "int64", "float", "double"),
)


def is_envelope(record: Any) -> bool:
    if type(record) is not dict or record.keys() != FIELDS:
        return False
    schema = record["schema"]
    return schema is None or (isinstance(schema, dict) and schema.get("type") in _TYPES)


def payload_of(envelope: dict[str, Any]) -> Any:
    """The payload, with its decimals as numbers and its times' units. Raises BadDecimal."""
    return _with_numbers(envelope[PAYLOAD], envelope["schema"])


def _with_numbers(value: Any, schema: Any) -> Any:
    if not isinstance(value, int | str | dict | list) or not isinstance(schema, dict):
        return value
    name = schema.get("name")
    if isinstance(value, int):
        return Ticks.of(value, name)
    if name == CONNECT_DECIMAL:
        parameters = schema.get("parameters")
        return decimal_in_json(value, parameters.get("scale") if type(parameters) is dict else None)
    if name == VARIABLE_SCALE_DECIMAL:
        return variable_scale_in_json(value)
    match schema.get("type"), value:
        case "struct", dict() if isinstance(fields := schema.get("fields"), list):
            by_name = {str(it.get("field")): it for it in fields if isinstance(it, dict)}
            return {key: _with_numbers(item, by_name.get(key)) for key, item in value.items()}
        case "array", list():
            return [_with_numbers(item, schema.get("items")) for item in value]
        case "map", dict():
            return {key: _with_numbers(item, schema.get("values")) for key, item in value.items()}
        case "map", list():  # Where its keys are not text, a map is written as pairs.
            sides = (schema.get("keys"), schema.get("values"))
            return [
                list(map(_with_numbers, pair, sides)) if type(pair) is list else pair
                for pair in value
            ]
    return value
