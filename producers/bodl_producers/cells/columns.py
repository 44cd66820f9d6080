"""What a column's text means. Its first rows decide, by one rule for every file format."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec

from bodl_producers.cells.dates import DateReader, date_readers, from_serial, may_be_serial
from bodl_producers.cells.numerals import Numeral, is_missing, read_numeral
from bodl_producers.cells.reading import Reading
from bodl_producers.cells.values import composed
from bodl_producers.errors import SourceError, Warn, listed, quoted
from bodl_producers.formats.rows import Declaration
from bodl_producers.options import SourceOptions
from bodl_producers.profile.file_roles import is_named
from bodl_schemas import canonical_id
from bodl_schemas.times import seconds_in

Value = float | str | bool | None
_BOOLEANS = {"true": True, "false": False}
_NO_TEXT = ("", "?")
_NO_NUMBER = frozenset({*_NO_TEXT, "NA"})
_PADDED = re.compile(r"0[0-9]+")
_JSON_NUMBERS = msgspec.json.Decoder(list[float])
_MINUS_ZERO = re.compile(r"-0(?![.0-9])")  # As an integer, it would lose its sign.
_BARE_NEGATIVE = re.compile(r"\(\d+\)|\d+-")
_NAMES_A_CODE = re.compile(
    r"(?i:zip|postal|code|(?<![a-z])(id|no|nr|plz|fips|sku|account|phone)\b)|[a-z]I[dD]\b"
)
_NAMES_A_DATE = re.compile(  # `sales_to_date` is an amount.
    r"(?i:(?<![a-z])(?<![\W_]to[\W_])(date(time)?|datum|fecha|when)(?![a-z]))|[a-z](?<!To)Date\b"
)
_NAMES_A_TIME = re.compile(rf"{_NAMES_A_DATE.pattern}|(?i:time|_at$|_on$)")
LAST_SERIAL = 3e6  # Just past the year 9999.
_SHORTEST_CODE = 5  # Fewer padded digits are as often an hour, a day of the year or an age.
_MOST_STAND_INS = 2  # Different words, such as "unknown", that may stand in for a value.
_ENOUGH_VALUES = 10  # Different ones, before they outweigh the stand-ins.
_MOST_WATCHED = 20  # A column with more different values is taken to be what it seems.


class Column:
    """Categories. The subclasses read numbers, booleans, dates and exact text."""

    kind = "categories"

    def __init__(self, name: str, warn: Warn) -> None:
        self.name = composed(name)
        self._warn = warn
        self._warned = False
        # Reads the usual cells as `read` does, and raises ValueError on the others.
        self.quick: Callable[[str], Value] = _category

    def read(self, cell: str, place: str) -> Value:
        """The cell's value. `place` is where it stands, as in "line 7"."""
        return self.quick(cell)

    def quick_all(self, cells: Sequence[str]) -> Sequence[Value]:
        """What `read` gives for each. Raises ValueError unless all are usual."""
        return list(map(self.quick, cells))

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


def _category(cell: str) -> str | None:
    cell = cell.strip()
    return None if cell in _NO_TEXT else cell


class Text(Column):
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

    def _quick(self, cell: str) -> Value:
        if (value := self._parse(cell.strip())) is None:
            raise ValueError(cell)
        return value


class Booleans(Parsed):
    def __init__(self, name: str, warn: Warn) -> None:
        super().__init__(name, warn, "booleans", lambda cell: _BOOLEANS.get(cell.lower()))

    def reading(self) -> Reading:
        return Reading("booleans")


def _serial(cell: str) -> float | None:
    try:
        return finite(float(cell.replace(",", ".")))
    except ValueError:
        return None


class Dates(Parsed):
    """Numbers among them count days, as in Excel: `any_number`, or those of the usual years."""

    def __init__(
        self, name: str, warn: Warn, read: DateReader | None, *, any_number: bool = False
    ) -> None:
        self._read, self._any_number = read, any_number
        super().__init__(name, warn, "dates", read or self._read_serial)

    def reading(self) -> Reading:
        form = vars(self._read) if self._read else {}
        return Reading("dates", **form, any_number=self._any_number)

    def read_number(self, number: float) -> float:
        is_serial = may_be_serial(number) or (self._any_number and abs(number) < LAST_SERIAL)
        return from_serial(number) if is_serial else number

    def _read_serial(self, cell: str) -> float | None:
        days = _serial(cell)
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


class Columns:
    """Tells each column's kind from a sample of its cells."""

    def __init__(
        self, sample: Mapping[str, Iterable[str]], options: SourceOptions, warn: Warn
    ) -> None:
        self._warn = warn
        self._options = options
        self._numeral = lru_cache(maxsize=4096)(read_numeral)
        judged = (name for name in sample if not is_named(options.as_text, name))
        self._cells = {name: _present(sample[name]) for name in judged}
        numerals = (self._numerals(cells) or () for cells in self._cells.values())
        self.mark = options.decimal_mark or _proven_mark(
            numeral for column in numerals for numeral in column
        )

    def column(self, name: str, declared: Declaration | None = None) -> Column:
        if is_named(self._options.as_text, name):
            return Text(name, self._warn)
        if is_named(self._options.excel_dates, name):
            readers = date_readers(self._beside_serials(name), self._options.day_first)
            read = readers[0] if len(readers) == 1 else None
            return Dates(name, self._warn, read, any_number=True)
        if isinstance(declared, DateReader):
            return Dates(name, self._warn, declared)
        if declared == "boolean":
            return Booleans(name, self._warn)
        if declared == "category":
            return Column(name, self._warn)
        cells = self._cells.get(name)
        if not cells:
            return Undecided(name, self._warn, self.mark, "")
        if declared is None and self._holds_codes(name, cells):
            return Column(name, self._warn)
        column = self._judge(name, cells)
        if declared is None and type(column) is Numbers:
            column = self._with_serials(name, cells) or column
        if type(column) is Column and self._may_be_stand_ins(cells):
            return Watched(name, self._warn, cells, partial(self._judge, name))
        return column

    def _beside_serials(self, name: str) -> list[str]:
        return [cell for cell in self._cells.get(name, ()) if not may_be_serial(_serial(cell))]

    def _with_serials(self, name: str, cells: Counter[str]) -> Column | None:
        """A spreadsheet writes a date that has lost its format as a count of days."""
        is_time = is_named(self._options.times, name) or _NAMES_A_TIME.search(name)
        if not (is_time or any(not self._numeral(cell) for cell in cells)):
            return None
        if others := self._beside_serials(name):
            readers = date_readers(others, self._options.day_first)
            if len(readers) == 1:
                return Dates(name, self._warn, readers[0])
        elif not is_named(self._options.numeric, name):
            found = f"{quoted(name)} has numbers such as {quoted(next(iter(cells)))}"
            if _NAMES_A_DATE.search(name):
                self._warn(
                    f"{found}, which are read as Excel's dates. If they are plain numbers, name "
                    "the column with --numeric."
                )
                return Dates(name, self._warn, None, any_number=True)
            self._warn(
                f"{found}, which could be Excel's dates. Name the column with --excel-dates to "
                "read them so, or with --numeric to confirm that they are plain numbers."
            )
        return None

    def _may_be_stand_ins(self, cells: Counter[str]) -> bool:
        """Dates in doubt and quantities in mixed units are categories for good."""
        if len(cells) > _MOST_WATCHED or date_readers(cells):
            return False
        return not any(numeral.unit for cell in cells if (numeral := self._numeral(cell)))

    def _holds_codes(self, name: str, cells: Counter[str]) -> bool:
        """Postal codes have leading zeros, but so have hours and fixed-width amounts."""
        padded = next(filter(_PADDED.fullmatch, cells), None)
        if not padded or is_named(self._options.numeric, name):
            return False
        if not all(cell.isdigit() for cell in cells if self._numeral(cell)):
            return False
        if _NAMES_A_CODE.search(name) or not self._numerals(cells):
            return True
        widths = [len(cell) for cell in cells if cell.isdigit()]
        recur = len(widths) <= max(_MOST_WATCHED, cells.total() / 10)
        are_codes = recur and min(widths) >= _SHORTEST_CODE
        if min(widths) > 2:
            self._warn(
                f"{quoted(name)} has leading zeros, as in {quoted(padded)}, and is read as "
                f"{'codes' if are_codes else 'numbers'}. Name it with --categorical if it holds "
                "codes, or with --numeric if it holds quantities."
            )
        return are_codes

    def _judge(self, name: str, cells: Counter[str]) -> Column:
        if numerals := self._numerals(cells):
            unit = next((numeral.unit for numeral in numerals if numeral.unit), "")
            mark = self._options.decimal_mark or _proven_mark(numerals) or self.mark
            return Numbers(name, self._warn, mark, unit)
        if all(cell.lower() in _BOOLEANS for cell in cells):
            return Booleans(name, self._warn)
        dates = [cell for cell in cells if not may_be_serial(_serial(cell))]
        readers = date_readers(dates, self._options.day_first) if dates else []
        if len(readers) == 1:
            return Dates(name, self._warn, readers[0])
        if readers:
            self._warn(
                f"dates such as {quoted(next(iter(cells)))} in {quoted(name)} could have the day "
                "or the month first, so they count as categories. Pass --day-first or "
                "--month-first. If the year is first, write all four of its digits."
            )
        return Column(name, self._warn)

    def _numerals(self, cells: Counter[str]) -> list[Numeral] | None:
        """The column's numbers, if most of its cells are numbers in a single unit."""
        found = {cell: numeral for cell in cells if (numeral := self._numeral(cell))}
        if len(cells) <= _MOST_WATCHED:  # The grade `2-` and the area `(212)` prove no quantity.
            found = {cell: it for cell, it in found.items() if not _BARE_NEGATIVE.fullmatch(cell)}
        units: Counter[str] = Counter()
        for cell, numeral in found.items():
            units[numeral.unit] += cells[cell]
        plain = units.pop("", 0)
        unit, with_unit = units.most_common(1)[0] if units else ("", 0)
        if len(units) > 1 or with_unit < plain:  # "3 months" beside "3 years" is no quantity.
            unit, with_unit = "", 0
        words = len(cells) - len(found)
        # However often it stands there, a word or two among many numbers is a stand-in for one.
        has_stand_ins = len(found) >= _ENOUGH_VALUES and words <= _MOST_STAND_INS and not units
        if 2 * (plain + with_unit) <= cells.total() and not has_stand_ins:
            return None
        return [numeral for numeral in found.values() if numeral.unit in ("", unit)]


class Undecided(Numbers):
    """A column with no value in the first rows. Each cell speaks for itself."""

    def reading(self) -> Reading:
        return Reading("undecided", self._mark)

    def _misfit(self, cell: str, place: str) -> Value:
        return None if is_missing(cell) else _BOOLEANS.get(cell.strip().lower(), cell.strip())


class Watched(Column):
    """A few categories in the first rows, which may stand in for numbers or dates to come."""

    def __init__(
        self,
        name: str,
        warn: Warn,
        sample: Collection[str],
        judge: Callable[[Counter[str]], Column],
    ) -> None:
        super().__init__(name, warn)
        self._words = [cell for cell in sample if not read_numeral(cell)]
        self._judge = judge
        self._known = {*sample, *_NO_TEXT}
        self._new: Counter[str] = Counter()
        self._is_settled = False
        self._successor: Column | None = None
        self.quick = self._quick

    def read(self, cell: str, place: str) -> Value:
        text = cell.strip()
        if not (self._is_settled or text in self._known or is_missing(text)):
            self._known.add(text)
            self._new[text] = 1
            if len(self._new) == _ENOUGH_VALUES:
                self._settle(place)
        if self._successor is None or text in self._words:
            return _category(text)
        return self._successor.read(text, place)

    def _quick(self, cell: str) -> Value:
        text = cell.strip()
        if self._successor or not (self._is_settled or text in self._known or is_missing(text)):
            raise ValueError(cell)
        return None if text in _NO_TEXT else text

    def reading(self) -> Reading:
        if self._successor is None:
            return super().reading()
        return self._successor.reading()._replace(words=tuple(self._words))

    def _settle(self, place: str) -> None:
        self._is_settled = True
        column = self._judge(self._new)
        if (kind := column.kind) not in ("numbers", "dates"):
            return
        outcome = "They count as categories"
        if len(self._words) <= _MOST_STAND_INS:
            self._successor, outcome = column, f"They count as {kind} only from there on"
        self._warn(
            f"{quoted(self.name)} begins with {listed(self._words, 3)}, but by {place} it holds "
            f"{kind}. {outcome}. To have all read as {kind}, leave cells with no value empty."
        )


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
    return Dates("", _no_warning, read if has_text else None, any_number=reading.any_number)


def _no_warning(sentence: str) -> None:
    pass


def _present(cells: Iterable[str]) -> Counter[str]:
    present: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        if not is_missing(cell):
            present[cell.strip()] += count
    return present


def _proven_mark(numerals: Iterable[Numeral]) -> str | None:
    marks = Counter(numeral.mark for numeral in numerals)
    return None if marks["."] == marks[","] else "." if marks["."] > marks[","] else ","
