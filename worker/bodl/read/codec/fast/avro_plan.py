"""Turns Avro schemas into the tables that the kernel reads their records by."""

from typing import Any

import numpy as np

from bodl.read.codec.avro import DECIMAL, DECIMAL_SCALE, TICKS_UNIT, AvroSchema
from bodl.read.codec.fast import avro_in
from bodl.read.codec.fast.avro_in import MEMBER, NOT_FIXED, TYPE, AvroTables
from bodl.read.codec.fast.text import DECLINED
from bodl_schemas.times import UNITS

_KINDS = {
    "null": avro_in.NULL_TYPE,
    "boolean": avro_in.BOOLEAN_TYPE,
    "int": avro_in.LONG_TYPE,
    "long": avro_in.LONG_TYPE,
    "float": avro_in.FLOAT_TYPE,
    "double": avro_in.DOUBLE_TYPE,
    "string": avro_in.STRING_TYPE,
    "enum": avro_in.ENUM_TYPE,
    "bytes": avro_in.BYTES_TYPE,
    "fixed": avro_in.BYTES_TYPE,
    "union": avro_in.UNION_TYPE,
    "record": avro_in.RECORD_TYPE,
    "error": avro_in.RECORD_TYPE,
    "map": avro_in.MAP_TYPE,
    "array": avro_in.ARRAY_TYPE,
}
_MOST_DECIMALS = 300
_MOST_FIXED_BYTES = 2**31


class AvroPlan:
    """The types of some schemas, in one pair of tables."""

    def __init__(self, schemas: tuple[AvroSchema, ...]) -> None:
        self.names = bytearray()
        self._types: list[tuple[int, ...]] = []
        self._members: list[tuple[int, ...]] = []
        self.roots = {schema: self._add_schema(schema) for schema in schemas}
        self.tables = AvroTables(np.array(self._types, TYPE), np.array(self._members, MEMBER))

    def _add_schema(self, schema: AvroSchema) -> int:
        self._named, self._indexes = schema.named, dict[str, int]()
        try:
            return self._add(schema.root)
        except (RecursionError, UnicodeError):
            return DECLINED

    def _add(self, node: Any) -> int:
        """Gives the type's index. A named type is added once, so it may hold itself."""
        if isinstance(node, list):
            node = {"type": "union", "branches": node}
        elif isinstance(node, str):
            node = self._named.get(node, {"type": node})
        if node.get("name") in self._indexes:
            return self._indexes[node["name"]]
        index = len(self._types)
        self._types.append((avro_in.OTHER_TYPE, 0, 0, NOT_FIXED, 0))
        if "name" in node:
            self._indexes[node["name"]] = index
        if (kind := _kind_of(node)) != avro_in.OTHER_TYPE:
            members = [(self._add(type), *self._add_name(name)) for name, type in _members(node)]
            size = node["size"] if node["type"] == "fixed" else NOT_FIXED
            scale = node.get(DECIMAL_SCALE, 0)
            if unit := UNITS.get(node.get(TICKS_UNIT, "")):
                scale = unit.per_day if unit.has_date else -1
            self._types[index] = (kind, len(self._members), len(members), size, scale)
            self._members += members
        return index

    def _add_name(self, name: object) -> tuple[int, int]:
        start = len(self.names)
        self.names += str(name).encode()
        return start, len(self.names)


def _kind_of(node: dict[str, Any]) -> int:
    size = node.get("size", 0)
    if type(size) is not int or not 0 <= size < _MOST_FIXED_BYTES:
        return avro_in.OTHER_TYPE
    if node.get("logicalType") == DECIMAL and 0 <= node[DECIMAL_SCALE] <= _MOST_DECIMALS:
        return avro_in.DECIMAL_TYPE
    return (
        avro_in.OTHER_TYPE
        if "logicalType" in node and TICKS_UNIT not in node
        else _KINDS[node["type"]]
    )


def _members(node: dict[str, Any]) -> list[tuple[object, Any]]:
    match node["type"]:
        case "record" | "error":
            return [(field["name"], field["type"]) for field in node["fields"]]
        case "union":
            return [("", branch) for branch in node["branches"]]
        case "enum":
            return [(symbol, "null") for symbol in node["symbols"]]
        case "map":
            return [("", node["values"])]
        case "array":
            return [("", node["items"])]
    return []
