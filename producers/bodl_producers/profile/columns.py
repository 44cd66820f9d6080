"""What a column's text means. Its first rows decide, by one rule for every file format."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial

from bodl_producers.cells.columns import (
    BOOLEANS,
    NO_TEXT,
    Booleans,
    Column,
    Dates,
    Numbers,
    Text,
    Undecided,
    Value,
    by_distinct_cell,
    category_in,
    serial_in,
)
from bodl_producers.cells.dates import DATE_SHAPE, DateReader, may_be_serial
from bodl_producers.cells.numerals import PADDED, Numeral, is_missing, read_numeral
from bodl_producers.cells.reading import Reading
from bodl_producers.errors import Warn, listed, quoted
from bodl_producers.formats.rows import Declaration
from bodl_producers.options import SourceOptions
from bodl_producers.profile.file_roles import is_named

_BARE_NEGATIVE = re.compile(r"\(\d+\)|\d+-")
_NAMES_A_CODE = re.compile(
    r"(?i:zip|postal|code|(?<![a-z])(id|no|nr|plz|fips|sku|account|phone)\b)|[a-z]I[dD]\b"
)
_NAMES_A_DATE = re.compile(  # `sales_to_date` is an amount.
    r"(?i:(?<![a-z])(?<![\W_]to[\W_])(date(time)?|datum|fecha|when)(?![a-z]))|[a-z](?<!To)Date\b"
)
_NAMES_A_TIME = re.compile(rf"{_NAMES_A_DATE.pattern}|(?i:time|_at$|_on$)")
_SHORTEST_CODE = 5  # Fewer padded digits are as often an hour, a day of the year or an age.
_MOST_STAND_INS = 2  # Different words, such as "unknown", that may stand in for a value.
_ENOUGH_VALUES = 10  # Different ones, before they outweigh the stand-ins.
_MOST_WATCHED = 20  # A column with more different values is taken to be what it seems.
_YEAR_FIRST = re.compile(r"(1[3-9]|2[0-7])[-/.]\d\d?[-/.]([0-2]\d|3[01])(?!\d)")
_NEARLY_ALL = 0.9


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
        column, time_field = self._column(name, declared), self._options.time_field
        if isinstance(column, Dates) and time_field and is_named([time_field], name):
            column.keep_offset()
        return column

    def _column(self, name: str, declared: Declaration | None) -> Column:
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
        return [cell for cell in self._cells.get(name, ()) if not may_be_serial(serial_in(cell))]

    def _with_serials(self, name: str, cells: Counter[str]) -> Column | None:
        """A spreadsheet writes a date that has lost its format as a count of days."""
        is_time = is_named(self._options.times, name)
        if not (
            is_time or _NAMES_A_TIME.search(name) or any(not self._numeral(cell) for cell in cells)
        ):
            return None
        if others := self._beside_serials(name):
            readers = date_readers(others, self._options.day_first)
            if len(readers) == 1:
                return Dates(name, self._warn, readers[0])
        elif not is_named(self._options.numeric, name):
            found = f"{quoted(name)} has numbers such as {quoted(next(iter(cells)))}"
            if is_time or _NAMES_A_DATE.search(name):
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
        padded = next(filter(PADDED.fullmatch, cells), None)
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
        if all(cell.lower() in BOOLEANS for cell in cells):
            return Booleans(name, self._warn)
        dates = [cell for cell in cells if not may_be_serial(serial_in(cell))]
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
        self._known = {*sample, *NO_TEXT}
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
            return category_in(text)
        return self._successor.read(text, place)

    def quick_all(self, cells: Sequence[str]) -> Sequence[Value]:
        return by_distinct_cell(self._quick, cells)

    def _quick(self, cell: str) -> Value:
        text = cell.strip()
        if self._successor or not (self._is_settled or text in self._known or is_missing(text)):
            raise ValueError(cell)
        return None if text in NO_TEXT else text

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


def _present(cells: Iterable[str]) -> Counter[str]:
    present: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        if not is_missing(cell):
            present[cell.strip()] += count
    return present


def _proven_mark(numerals: Iterable[Numeral]) -> str | None:
    marks = Counter(numeral.mark for numeral in numerals)
    return None if marks["."] == marks[","] else "." if marks["."] > marks[","] else ","


def date_readers(cells: Collection[str], day_first: bool | None = None) -> list[DateReader]:
    """A reader, if nearly all of the cells are dates. Two, if day and month are in doubt."""
    dates = {
        cell: match for cell in cells if (match := DATE_SHAPE.match(" ".join(cell[:99].split())))
    }
    # With dots the day is first, unless the cells rule that out.
    is_dotted = all(match["dotted"] for match in dates.values())
    orders = (True, False) if day_first is None or is_dotted else (day_first,)
    readers = list(map(DateReader, orders))
    fits = [sum(read(cell) is not None for cell in dates) for read in readers]
    if max(fits) < _NEARLY_ALL * len(cells):
        return []
    if day_first is None and _may_start_with_year(dates):
        return readers
    best = [read for read, count in zip(readers, fits, strict=True) if count == max(fits)]
    return best if any(match["lead"] for match in dates.values()) else best[:1]


def _may_start_with_year(cells: Collection[str]) -> bool:
    """In 24/01/05, 24/01/06 and so on, the last number changes as a day does."""
    found = list(filter(None, map(_YEAR_FIRST.match, cells)))
    return len(found) == len(cells) and len({it[1] for it in found}) < len({it[2] for it in found})
