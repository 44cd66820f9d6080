"""Reading Avro of any design, safely, with fastavro."""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro
from fastavro import _read_py
from fastavro.read import LOGICAL_READERS

from bodl_schemas.contracts import single_object_prefix
from bodl_schemas.decimals import CONNECT_DECIMAL, VARIABLE_SCALE_DECIMAL, decimal_number
from bodl_schemas.times import UNITS, Ticks

# Logical types under names of our own, so that other users of fastavro see no change.
DECIMAL, _BIG_DECIMAL, _VARIABLE_SCALE = "bodl-decimal", "bodl-big-decimal", "bodl-variable-scale"
DECIMAL_SCALE = "bodl.scale"
TICKS, TICKS_UNIT = "bodl-ticks", "bodl.unit"
_SHAPE = ("type", "name", "namespace", "size", "symbols")
_BIG_DECIMAL_PARTS = fastavro.parse_schema(
    {
        "type": "record",
        "name": "BigDecimal",
        "fields": [{"name": "value", "type": "bytes"}, {"name": "scale", "type": "int"}],
    }
)


class UnusableSchema(ValueError):
    """The text is not a schema that records can be read with."""


class AvroSchema:
    """A writer's schema. `references` are the texts of the types that it names, innermost first."""

    def __init__(self, text: str, references: Sequence[str] = ()) -> None:
        named: dict[str, Any] = {}
        try:
            for part in references:
                fastavro.parse_schema(_for_reading(json.loads(part)), named)
            schema = _for_reading(json.loads(text))
            # fastavro remembers referenced types only for a record. One around the schema adds no
            # bytes, and lets it be a union of references, or anything else.
            root = {"type": "record", "name": "_bodl", "fields": [{"name": "it", "type": schema}]}
            self._parsed = fastavro.parse_schema(root, named)
            survey = _Survey(named)
            survey.takes_bytes(self._parsed)
            # Single-object encoding has no references.
            self.prefix = b"" if references else single_object_prefix(schema)
        except Exception as error:  # fastavro answers a bad schema with many built-in exceptions.
            raise UnusableSchema(str(error)) from error
        # The parsed type of a record, and the types that it may name.
        self.root: Any = self._parsed["fields"][0]["type"]  # type: ignore[call-overload,index]
        self.named = named
        # Compiled, fastavro recurses on the C stack, which a long linked list would overflow.
        self._reader: Any = (_read_py if survey.recursive else fastavro).schemaless_reader

    def read(self, datum: bytes) -> Any:
        """Raises whatever fastavro raises if the bytes are not exactly one record."""
        buffer = io.BytesIO(datum)
        root = self._reader(buffer, self._parsed)
        if buffer.read(1):
            raise ValueError("bytes are left over after the record")
        return root["it"]


def _for_reading(node: Any, namespace: str = "") -> Any:
    """A schema with only what decides how its bytes are read.

    Defaults and aliases go, as fastavro is stricter about them than Java. So do all logical types
    but decimals: dates and times stay the numbers on the wire, with their unit noted.
    """
    if isinstance(node, list):
        return [_for_reading(branch, namespace) for branch in node]
    if not isinstance(node, dict):
        return node
    kept = {key: node[key] for key in _SHAPE if key in node}
    match node["type"]:
        case "record" | "error":
            prefix, _, name = node["name"].rpartition(".")
            namespace = prefix or node.get("namespace", namespace)
            kept["fields"] = [
                {"name": field["name"], "type": _for_reading(field["type"], namespace)}
                for field in node["fields"]
            ]
            if VARIABLE_SCALE_DECIMAL in (f"{namespace}.{name}", node.get("connect.name")):
                kept["logicalType"] = _VARIABLE_SCALE
        case "array":
            kept["items"] = _for_reading(node["items"], namespace)
        case "map":
            kept["values"] = _for_reading(node["values"], namespace)
        case "bytes" | "fixed":
            kept |= _decimal_attributes(node)
        case "int" | "long" if unit := _time_unit(node):
            kept |= {"logicalType": TICKS, TICKS_UNIT: unit}
        case "enum":
            pass
        case other:  # A primitive, or a name that Java lets stand as {"type": NAME}.
            return _for_reading(other, namespace)
    return kept


def _time_unit(node: dict[str, Any]) -> str | None:
    names = (str(node.get(it)) for it in ("logicalType", "connect.name"))
    return next((name for name in names if name in UNITS), None)


def _decimal_attributes(node: dict[str, Any]) -> dict[str, Any]:
    if node.get("logicalType") == "big-decimal":
        return {"logicalType": _BIG_DECIMAL}
    parameters = node.get("connect.parameters", {})
    if node.get("logicalType") == "decimal" or node.get("connect.name") == CONNECT_DECIMAL:
        scale = node.get("scale", parameters.get("scale", 0))
        return {"logicalType": DECIMAL, DECIMAL_SCALE: int(scale)}
    return {}


def _read_decimal(digits: bytes, schema: Any, _: Any = None) -> float:
    """fastavro's own shares one precision between threads, and is very slow on a huge number."""
    return decimal_number(digits, schema[DECIMAL_SCALE])


def _read_ticks(number: int, schema: Any, _: Any = None) -> Any:
    return Ticks.of(number, schema[TICKS_UNIT])


def _read_variable_scale(parts: Any, *_: Any) -> float:
    return decimal_number(parts["value"], parts["scale"])


def _read_big_decimal(datum: bytes, *_: Any) -> float:
    return _read_variable_scale(fastavro.schemaless_reader(io.BytesIO(datum), _BIG_DECIMAL_PARTS))


LOGICAL_READERS[f"bytes-{DECIMAL}"] = LOGICAL_READERS[f"fixed-{DECIMAL}"] = _read_decimal
LOGICAL_READERS[f"int-{TICKS}"] = LOGICAL_READERS[f"long-{TICKS}"] = _read_ticks
LOGICAL_READERS[f"bytes-{_BIG_DECIMAL}"] = _read_big_decimal
LOGICAL_READERS[f"record-{_VARIABLE_SCALE}"] = _read_variable_scale


class _Survey:
    """Finds recursive types, and arrays in which a few bytes could stand for endless items."""

    def __init__(self, named: dict[str, Any]) -> None:
        self.recursive = False
        self._named = named
        self._records: dict[str, bool | None] = {}  # None while it is being walked.

    def takes_bytes(self, node: Any) -> bool:
        if isinstance(node, list):
            for branch in node:
                self.takes_bytes(branch)
            return True
        if isinstance(node, str):
            return self.takes_bytes(self._named[node]) if node in self._named else node != "null"
        match node["type"]:
            case "record" | "error":
                return self._record_takes_bytes(node)
            case "array":
                if not self.takes_bytes(node["items"]):
                    raise ValueError("it has an array whose items are always empty")
                return True
            case "map":
                self.takes_bytes(node["values"])
                return True
            case "fixed":
                return bool(node["size"])
            case other:
                return self.takes_bytes(other)

    def _record_takes_bytes(self, node: dict[str, Any]) -> bool:
        name = node["name"]
        if name not in self._records:
            self._records[name] = None
            fields = [self.takes_bytes(field["type"]) for field in node["fields"]]
            self._records[name] = any(fields)
        if self._records[name] is None:
            self.recursive = True
        return self._records[name] is not False
