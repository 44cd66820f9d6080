"""Reads the cells of a column whose kind is known, alike for every file format."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from bodl_producers.cells.dates import DateReader, from_serial, may_be_serial, with_offset
from bodl_producers.cells.numerals import is_missing, read_numeral
from bodl_producers.cells.reading import Reading
from bodl_producers.cells.values import composed
from bodl_producers.errors import SourceError, Warn, quoted
from bodl_schemas import canonical_id
from bodl_schemas.times import seconds_in

Value = float | str | bool | None
BOOLEANS = {"true": True, "false": False}
NO_TEXT = ("", "?")
_NO_NUMBER = frozenset({*NO_TEXT, "NA"})
_JSON_NUMBERS = msgspec.json.Decoder(list[float])
_MINUS_ZERO = re.compile(r"-0(?![.0-9])")  # As an integer, it would lose its sign.
LAST_SERIAL = 3e6  # Just past the year 9999.


class Column:
    """Categories. The subclasses read numbers, booleans, dates and exact text."""

    kind = "categories"
    _no_text = frozenset(NO_TEXT)

    def __init__(self, name: str, warn: Warn) -> None:
        self.name = composed(name)
        self._warn = warn
        self._warned = False
        # Reads the usual cells as `read` does, and raises ValueError on the others.
        self.quick: Callable[[str], Value] = category_in

    def read(self, cell: str, place: str) -> Value:
        """The cell's value. `place` is where it stands, as in "line 7"."""
        return self.quick(cell)

    def quick_all(self, cells: Sequence[str]) -> Sequence[Value]:
        """What `read` gives for each. Raises ValueError unless all are usual."""
        texts = list(map(str.strip, cells))
        if self._no_text.isdisjoint(texts):
            return texts
        return [None if it in self._no_text else it for it in texts]

    def reading(self) -> Reading:
        """What `read_as` needs to read a cell as this column does by now."""
        return Reading("categories")

    def _misfit(self, cell: str, place: str) -> Value:
        if is_missing(cell):
            return None
        if not self._warned:
            self._warn(
                f"{place} has {quoted(cell)} among the {self.kind} of {quoted(self.name)}. "
                "Such cells count as categories."
            )
        self._warned = True
        return cell.strip()


def finite(number: float | None) -> float | None:
    """NaN and infinity are missing values, so that Avro carries just what JSON can."""
    try:
        return float(number) if number is not None and math.isfinite(number) else None
    except OverflowError:
        return None


def by_distinct_cell(read: Callable[[str], Value], cells: Sequence[str]) -> list[Value]:
    """Neighbouring rows often share a date or a word. An empty cell has no value."""
    values = {cell: read(cell) if cell else None for cell in set(cells)}
    return list(map(values.__getitem__, cells))


def category_in(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell in NO_TEXT else cell


class Text(Column):
    _no_text = frozenset({""})

    def __init__(self, name: str, warn: Warn) -> None:
        super().__init__(name, warn)
        self.quick = lambda cell: cell.strip() or None

    def reading(self) -> Reading:
        return Reading("text")


class Parsed(Column):
    """Booleans or dates: `parse` gives None for a cell that is not of the `kind`."""

    def __init__(self, name: str, warn: Warn, kind: str, parse: Callable[[str], Value]) -> None:
        super().__init__(name, warn)
        self.kind, self._parse, self.quick = kind, parse, self._quick

    def read(self, cell: str, place: str) -> Value:
        value = self._parse(cell.strip())
        return self._misfit(cell, place) if value is None else value

    def quick_all(self, cells: Sequence[str]) -> Sequence[Value]:
        return by_distinct_cell(self._quick, cells)

    def _quick(self, cell: str) -> Value:
        if (value := self._parse(cell.strip())) is None:
            raise ValueError(cell)
        return value


class Booleans(Parsed):
    def __init__(self, name: str, warn: Warn) -> None:
        super().__init__(name, warn, "booleans", lambda cell: BOOLEANS.get(cell.lower()))

    def reading(self) -> Reading:
        return Reading("booleans")


def serial_in(cell: str) -> float | None:
    try:
        return finite(float(cell.replace(",", ".")))
    except ValueError:
        return None


class Dates(Parsed):
    """Numbers among them count days, as in Excel: `any_number`, or those of the usual years."""

    def __init__(
        self, name: str, warn: Warn, read: DateReader | None, *, any_number: bool = False
    ) -> None:
        self._read, self._any_number, self._keeps_offset = read, any_number, False
        super().__init__(name, warn, "dates", read or self._read_serial)

    def reading(self) -> Reading:
        form = vars(self._read) if self._read else {}
        return Reading(
            "dates", **form, any_number=self._any_number, keeps_offset=self._keeps_offset
        )

    def keep_offset(self) -> None:
        if read := self._read:
            self._keeps_offset = True
            self._parse = lambda cell: None if (it := read(cell)) is None else with_offset(cell, it)

    def read_number(self, number: float) -> float:
        is_serial = may_be_serial(number) or (self._any_number and abs(number) < LAST_SERIAL)
        return from_serial(number) if is_serial else number

    def _read_serial(self, cell: str) -> float | None:
        days = serial_in(cell)
        return None if days is None or (moment := self.read_number(days)) == days else moment

    def _misfit(self, cell: str, place: str) -> Value:
        moment = self._read_serial(cell)
        return super()._misfit(cell, place) if moment is None else moment


class Numbers(Column):
    kind = "numbers"
    quick: Callable[[str], float]

    def __init__(self, name: str, warn: Warn, mark: str | None, unit: str) -> None:
        super().__init__(name, warn)
        self._unit = unit
        self._use_mark(mark)

    def reading(self) -> Reading:
        return Reading("numbers", self._mark, self._unit)

    def _use_mark(self, mark: str | None) -> None:
        self._mark = mark
        # With a decimal comma, a point needs the full rules.
        self.quick = (
            (lambda it: float(it.replace(".", "!").replace(",", "."))) if mark == "," else float
        )

    def quick_all(self, cells: Sequence[str]) -> Sequence[Value]:
        """Most numbers are spelled as in JSON, whose parser is four times as fast as `float`."""
        quick = self.quick
        if quick is float and not _MINUS_ZERO.search(text := ",".join(cells)):
            with suppress(msgspec.DecodeError):
                if len(numbers := _JSON_NUMBERS.decode(f"[{text}]")) == len(cells):
                    return numbers
        return [None if cell in _NO_NUMBER else finite(quick(cell)) for cell in cells]

    def read(self, cell: str, place: str) -> Value:
        if self._mark != "," or "." not in cell:
            try:
                return finite(float(cell.replace(",", ".") if self._mark == "," else cell))
            except ValueError:
                pass
        numeral = read_numeral(cell)
        if numeral is None or numeral.unit not in ("", self._unit):
            return self._misfit(cell, place)
        mark = numeral.mark or self._mark
        if mark is None and "," in cell:
            raise SourceError(
                f"{place} has {quoted(cell)} in {quoted(self.name)}, which could be "
                f"{numeral.with_point:g} or {numeral.with_comma:g}. Pass --decimal-mark . for "
                "the first or --decimal-mark , for the second."
            )
        if self._mark is None:
            self._use_mark(numeral.mark)
        return finite(numeral.with_comma if mark == "," else numeral.with_point)


class Undecided(Numbers):
    """A column with no value in the first rows. Each cell speaks for itself."""

    def reading(self) -> Reading:
        return Reading("undecided", self._mark)

    def _misfit(self, cell: str, place: str) -> Value:
        return None if is_missing(cell) else BOOLEANS.get(cell.strip().lower(), cell.strip())


def read_as(reading: Reading, value: Any) -> Any:
    """A record's value, as the column of this reading gave it. No call affects another."""
    if type(value) is str:
        text = composed(value)
        if reading.kind == "numbers or dates":
            return value if (number := finite(seconds_in(text))) is None else number
        try:
            return text if text in reading.words else _column_of(reading).read(text, "")
        except SourceError:  # The file had no number that showed its decimal mark.
            return text
    if type(value) not in (int, float) or finite(value) is None:
        return value
    if reading.spells_numbers:
        return canonical_id(value)
    return _dates_of(reading).read_number(value) if reading.kind == "dates" else value


def _column_of(reading: Reading) -> Column:
    if reading.kind == "dates":
        return _dates_of(reading)
    if reading.kind in ("numbers", "undecided"):
        numbers = Numbers if reading.kind == "numbers" else Undecided
        return numbers("", _no_warning, reading.mark, reading.unit)
    return {"categories": Column, "text": Text, "booleans": Booleans}[reading.kind]("", _no_warning)


@lru_cache(maxsize=64)
def _dates_of(reading: Reading) -> Dates:
    read = DateReader(reading.day_first, reading.pattern)
    has_text = read != DateReader()
    dates = Dates("", _no_warning, read if has_text else None, any_number=reading.any_number)
    if reading.keeps_offset:
        dates.keep_offset()
    return dates


def _no_warning(sentence: str) -> None:
    pass
