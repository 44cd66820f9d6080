"""The two shapes in which readers give rows. Each row comes with its line number."""

from collections.abc import Iterator
from typing import Any, NamedTuple

Line = tuple[int, str]
Row = tuple[int, list[str]]


class Table(NamedTuple):
    """Cells of text, as many in each row as there are names."""

    names: list[str]
    rows: Iterator[Row]


class Objects(NamedTuple):
    """Typed values, which may be nested, under keys that may differ from row to row."""

    rows: Iterator[tuple[int, dict[str, Any]]]
    unit: str = "line"  # What the numbers count.
