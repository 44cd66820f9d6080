"""The two shapes in which readers give rows. Each row comes with its line number."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

Line = tuple[int, str]
Row = tuple[int, list[str]]


class Nominal(NamedTuple):
    """A column that holds one of these values, however much they look like numbers."""

    values: list[str]


class Text(NamedTuple):
    """A column of free text."""


class Dated(NamedTuple):
    """A column of dates."""

    pattern: str  # For `strptime`.


Declaration = Nominal | Text | Dated


class Table(NamedTuple):
    """Cells of text, as many in each row as there are names."""

    names: list[str]
    rows: Iterator[Row]
    declared: Mapping[str, Declaration] = MappingProxyType({})  # What the file says of a column.


class Objects(NamedTuple):
    """Typed values, which may be nested, under keys that may differ from row to row."""

    rows: Iterator[tuple[int, dict[str, Any]]]
    unit: str = "line"  # What the numbers count.
