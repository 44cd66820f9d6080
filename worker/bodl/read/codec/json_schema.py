"""What a registered JSON Schema says that its JSON does not: which values are decimals or dates."""

import contextlib
import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from bodl_schemas.decimals import (
    CONNECT_DECIMAL,
    VARIABLE_SCALE_DECIMAL,
    decimal_in_json,
    variable_scale_in_json,
)
from bodl_schemas.times import UNITS, Ticks

# A timestamp's size tells its unit, which keeps the usual topic with the compiled reader.
_TITLES = (
    *(CONNECT_DECIMAL, VARIABLE_SCALE_DECIMAL),
    *(name for name in UNITS if name.endswith(("Date", "Time"))),
)


class _Node(NamedTuple):
    schema: dict[str, Any]
    document: Any  # What a "$ref" that starts with "#" is relative to.


class JsonSchema:
    """Nothing is validated. `references` are the texts of other schemas, by their "$ref"."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._documents: dict[str, Any] = {}
        self._expanded: dict[int, list[_Node]] = {}
        texts = {**references, "": text}
        if any(f'"{title}"' in text for text in texts.values() for title in _TITLES):
            with contextlib.suppress(ValueError, RecursionError):  # The JSON can still be read.
                self._documents = {name: json.loads(text) for name, text in texts.items()}

    @property
    def converts(self) -> bool:
        return bool(self._documents)

    def with_numbers(self, value: Any) -> Any:
        """The value with its decimals as numbers. Raises BadDecimal."""
        root = self._documents.get("")
        return self._convert(value, self._expand(root, root))

    def _convert(self, value: Any, nodes: list[_Node]) -> Any:
        if not nodes:
            return value
        if type(value) is int:
            return functools.reduce(Ticks.of, (it.get("title") for it, _ in nodes), value)
        if isinstance(value, str):
            scales = {
                _scale(it) for it, _ in nodes if _is_decimal(it) or it.get("type") == "string"
            }
            # Where branches disagree, only validation could tell which one the producer meant.
            if len(scales) == 1 and None not in scales:
                return decimal_in_json(value, *scales)
        elif any(schema.get("title") == VARIABLE_SCALE_DECIMAL for schema, _ in nodes):
            return variable_scale_in_json(value)
        if isinstance(value, list):
            items = self._inside(nodes, None)
            return [self._convert(item, items) for item in value]
        if isinstance(value, dict):
            return {
                name: self._convert(item, self._inside(nodes, name))
                if isinstance(item, int | str | dict | list)
                else item
                for name, item in value.items()
            }
        return value

    def _inside(self, nodes: list[_Node], name: str | None) -> list[_Node]:
        """The schemas that may describe an object's member or, with no name, an array's items."""
        found = {}
        for schema, document in nodes:
            if name is None:
                inner = schema.get("items")
            elif (inner := _member(schema.get("properties"), name)) is None:
                inner = schema.get("additionalProperties")
            for node in self._expand(inner, document):
                found[id(node.schema)] = node
        return list(found.values())

    def _expand(self, schema: Any, document: Any) -> list[_Node]:
        """A schema, and all that it reaches through "$ref", "oneOf", "anyOf" and "allOf"."""
        if id(schema) not in self._expanded:
            found: dict[int, _Node] = {}
            waiting = [(schema, document)]
            while waiting:
                inner, document = waiting.pop()
                if not isinstance(inner, dict) or id(inner) in found:
                    continue
                found[id(inner)] = _Node(inner, document)
                if isinstance(reference := inner.get("$ref"), str):
                    waiting.append(self._follow(reference, document))
                for keyword in ("oneOf", "anyOf", "allOf"):
                    if isinstance(branches := inner.get(keyword), list):
                        waiting += [(branch, document) for branch in branches]
            self._expanded[id(schema)] = list(found.values())
        return self._expanded[id(schema)]

    def _follow(self, reference: str, document: Any) -> tuple[Any, Any]:
        name, _, pointer = reference.partition("#")
        schema = document = self._documents.get(name) if name else document
        for step in unquote(pointer).split("/")[1:]:
            schema = _member(schema, step.replace("~1", "/").replace("~0", "~"))
        return schema, document


def _is_decimal(schema: dict[str, Any]) -> bool:
    return schema.get("title") == CONNECT_DECIMAL


def _scale(schema: dict[str, Any]) -> str | None:
    return str(_member(schema.get("connect.parameters"), "scale")) if _is_decimal(schema) else None


def _member(container: Any, name: str) -> Any:
    return container.get(name) if isinstance(container, dict) else None
