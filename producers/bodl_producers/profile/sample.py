"""A bounded sample of a stream, kept by field."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

Value = float | int | str  # A boolean is an int.

MOST_FIELDS = 5_000
_LONGEST_TEXT = 300
_CHARACTERS_IN_A_CELL = 50  # Longer text counts as several cells.
_MOST_CLASSES = 5_000
_LARGEST = 1e300


@dataclass
class FieldSample:
    """The values that one field has, each with its row. Missing ones are left out."""

    rows: list[int] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)


class Sample:
    def __init__(self, most_rows: int, most_cells: int) -> None:
        self.columns: dict[str, FieldSample] = {}
        self.labels: list[str | None] = []  # One for each row.
        self.classes: Counter[str] = Counter()  # Also of the labels whose events are not here.
        self.labelled_rows = 0
        self._unlabelled: dict[str, int] = {}  # Rows by id.
        self._most_rows = most_rows
        self._cells_left = most_cells

    @property
    def rows(self) -> int:
        return len(self.labels)

    @property
    def rows_left(self) -> int:
        return self._most_rows - self.rows if self._cells_left > 0 else 0

    @property
    def awaits_labels(self) -> bool:
        return bool(self._unlabelled)

    def add_event(
        self, identifier: str, fields: Iterable[tuple[str, Value | None]], label: str | None
    ) -> None:
        row = self.rows
        for name, value in fields:
            self._cells_left -= 1
            column = self.columns.get(name)
            if column is None:
                if len(self.columns) == MOST_FIELDS:
                    continue
                column = self.columns[name] = FieldSample()
            if isinstance(value, str):
                value = _shortened(value)
                self._cells_left -= len(value) // _CHARACTERS_IN_A_CELL
            elif value is None or not abs(value) < _LARGEST:  # NaN is missing too.
                continue
            column.rows.append(row)
            column.values.append(value)
        self.labels.append(label)
        if label is not None:
            self.labelled_rows += 1
            self._count(label)
        elif identifier:
            self._unlabelled[identifier] = row

    def add_label(self, identifier: str, label: str) -> None:
        self._count(label)
        if (row := self._unlabelled.pop(identifier, None)) is not None:
            self.labels[row] = label
            self.labelled_rows += 1

    def _count(self, label: str) -> None:
        if len(self.classes) < _MOST_CLASSES or label in self.classes:
            self.classes[label] += 1


def ranks_of(values: Sequence[Value]) -> list[int]:
    """Each value's place among the distinct ones, with numbers before texts."""
    distinct = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    rank_of = {value: rank for rank, value in enumerate(distinct)}
    return [rank_of[value] for value in values]


def _shortened(text: str) -> str:
    """The checksum keeps apart texts that begin alike."""
    if len(text) <= _LONGEST_TEXT:
        return text
    return f"{text[:_LONGEST_TEXT]}{zlib.crc32(text.encode(errors='surrogatepass')):08x}"
