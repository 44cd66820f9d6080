"""The two shapes in which readers give rows. Each row comes with its line number."""

from collections.abc import Callable, Collection, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from bodl_producers.cells.dates import DateReader
from bodl_schemas.rejection import Rejection

Line = tuple[int, str]
Row = tuple[int, list[str]]
Chunk = list[list[str]]  # The rows of consecutive lines.
Record = tuple[int, dict[str, Any]]
# What a file says that a column holds, whatever its cells look like.
Declaration = Literal["number", "boolean", "category"] | DateReader


class TextTable(NamedTuple):
    """Cells of text, as many in each row as there are names."""

    names: list[str]
    rows: Iterator[Row]
    declared: Mapping[str, Declaration | None] = MappingProxyType({})
    header: list[str] | None = None  # As the file has it.
    # Takes out of `rows` some that follow the line just given, if there is nothing odd about them.
    chunk_after: Callable[[int], Chunk] | None = None


class Unreadable(dict[str, Any]):
    """For a record that cannot be parsed: fields that a worker rejects for the same cause."""

    def __init__(self, rejection: Rejection, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.rejection = rejection


class Stamped(dict[str, Any]):
    """A record or an event from a dump, which knows its message's timestamp."""

    timestamp_ms: int | None = None

    def at(self, timestamp_ms: int | None) -> "Stamped":
        self.timestamp_ms = timestamp_ms
        return self


class Admitted(Stamped):
    """A record from a dump, whose message has the key and the headers that --where asks for."""


class Objects(NamedTuple):
    """Typed values, which may be nested, under keys that may differ from row to row."""

    rows: Iterator[Record]
    unit: str = "line"  # What the numbers count.
    codes: Collection[str] = ()  # Columns that the file calls categories. Known by the first row.
