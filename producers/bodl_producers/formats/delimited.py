"""CSV and TSV as people save them. The `csv` module reads, in the dialect that fits the table."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter

from bodl_producers.errors import SourceError, Warn
from bodl_producers.formats.layout import LAYOUT_LINES, is_all_data, table_of
from bodl_producers.formats.rows import Chunk, Line, Row, Table
from bodl_producers.formats.text import TextFile
from bodl_producers.infer.numerals import is_numeral
from bodl_producers.infer.sample import take_sample
from bodl_producers.options import SourceOptions

# On a tie the first wins: a comma is the likeliest to stand inside a cell.
_SEPARATORS = "\t;|,"
_SPACES = " "
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n?', re.IGNORECASE)
_ONE_CELL = re.compile(r'"((?:[^"]|"")*+)"\n?')
_TEXT_FORMULA = re.compile(r'^="([^"]*)"$')  # It keeps Excel from dropping leading zeros.
_NEARLY_ALL = 0.9


def read_delimited(
    lines: Iterator[Line], file: TextFile, options: SourceOptions, warn: Warn
) -> Table:
    first = take_sample(lines, lambda line: len(line[1]), LAYOUT_LINES)
    hint = _EXCEL_HINT.fullmatch(first[0][1])
    if hint:
        del first[0]
    if padding := _find_padding(first):
        first, lines = list(_without(padding, iter(first))), _without(padding, lines)
    is_wrapped = sum(bool(_ONE_CELL.fullmatch(it)) for _, it in first) > _NEARLY_ALL * len(first)
    if is_wrapped:
        first, lines = list(_unwrapped(iter(first))), _unwrapped(lines)
    separator = hint[1] if hint else _find_separator(first)
    splitter = _Splitter(separator, _find_quote(first, separator), warn)
    table = table_of(splitter.rows(chain(first, lines)), options, warn, separator)
    if padding or is_wrapped:
        return table

    def split(lines: list[str]) -> Chunk:
        chunk = splitter.chunk(lines)
        return chunk if is_all_data(chunk, table) else []

    return table._replace(chunk_after=lambda number: file.chunk_after(number, split))


def _find_padding(lines: list[Line]) -> str | None:
    """A separator that only ends the lines, as a spreadsheet with another one leaves it."""
    texts = [text for _, line in lines if (text := line.rstrip(" \n"))]
    for mark in _SEPARATORS:
        ended = [text for text in texts if text.endswith(mark) and mark not in text.rstrip(mark)]
        if not ended or len(ended) < min(_NEARLY_ALL * len(texts), len(texts) - 1):
            continue
        # In a table of two columns whose second is mostly empty, no other separator is in each row.
        marked = [text for text in texts if mark in text]
        if mark in texts[0].rstrip(mark):  # The header names that second column.
            continue
        if any(all(other in text for text in marked) for other in _SEPARATORS.replace(mark, "")):
            return mark
    return None


def _without(padding: str, lines: Iterator[Line]) -> Iterator[Line]:
    return ((number, line.rstrip(padding + " \n") + "\n") for number, line in lines)


def _unwrapped(lines: Iterator[Line]) -> Iterator[Line]:
    """A spreadsheet that did not split the rows saves each of them as one quoted cell."""
    for number, line in lines:
        cell = _ONE_CELL.fullmatch(line)
        yield number, cell[1].replace('""', '"') + "\n" if cell else line


def _find_quote(lines: list[Line], separator: str) -> str:
    """Single quotes count only around a whole cell: text is full of apostrophes."""
    cell = re.compile("(?:^|{0}) *'(?:[^']|'')*+' *(?:{0}|$)".format(re.escape(separator)))
    single = sum("'" in it and '"' not in it and bool(cell.search(it)) for _, it in lines)
    return "'" if 2 * single > sum(bool(line.strip()) for _, line in lines) else '"'


def _find_separator(lines: list[Line]) -> str:
    """The one that cuts the most lines into the same number of cells."""

    def agreement(separator: str) -> float:
        widths: Counter[int] = Counter()
        quote = _find_quote(lines, separator)
        with suppress(SourceError):  # The real reading reports it.
            for _, cells in _Splitter(separator, quote, lambda _: None).rows(iter(lines)):
                widths[len(cells)] += 1
        alike = max((count for width, count in widths.items() if width > 1), default=0)
        return alike / max(widths.total(), 1)

    best = max(_SEPARATORS, key=agreement)
    return best if agreement(best) > 0.25 or agreement(_SPACES) < _NEARLY_ALL else _SPACES


class _Splitter:
    """Where a line can be read in several ways, the one as wide as the row before it wins."""

    def __init__(self, separator: str, quote: str, warn: Warn) -> None:
        self._separator, self._quote, self._warn = separator, quote, warn
        self._unread: list[Line] = []  # Those that a stray quote had swallowed, last first.
        self._width = 0

    def rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """The cells of each row that is not blank."""
        quote, unread, waiting = self._quote, self._unread, list[str]()
        cut_at = None if self._separator == _SPACES else self._separator
        usual = self._reader(iter(waiting.pop, None), quote)  # Making one costs more than a row.
        for number, line in lines:
            if quote not in line:
                cells = line.rstrip("\n").split(cut_at)
            else:
                waiting.append(line)
                try:
                    cells = [] if '="' in line or not cut_at else next(usual)
                except (csv.Error, IndexError):  # It asked for a second line.
                    cells = []
                waiting.clear()
            if len(cells) == self._width > 1 and cells[0].strip():
                yield number, cells
                continue
            unread.append((number, line))
            while unread:
                number, line = unread.pop()
                if cells := self._unusual(number, line, lines):
                    self._width = len(cells)
                    yield number, cells

    def chunk(self, lines: list[str]) -> Chunk:
        """The rows that `rows` would give for these lines. Empty if any line is unusual."""
        text, quote = "".join(lines), self._quote
        cut_at = None if self._separator == _SPACES else self._separator
        chunk: Chunk = []
        if quote not in text:
            chunk = list(map(str.split, text[:-1].split("\n"), repeat(cut_at)))
        elif cut_at and '="' not in text:
            quoted = self._reader((line for line in lines if quote in line), quote)
            with suppress(csv.Error, StopIteration):  # A cell of several lines leaves it short.
                chunk = [next(quoted) if quote in it else it[:-1].split(cut_at) for it in lines]
        is_regular = self._width > 1 and set(map(len, chunk)) == {self._width}
        if is_regular and all(map(str.strip, map(itemgetter(0), chunk))):
            return chunk
        return []

    def _unusual(self, number: int, line: str, lines: Iterator[Line]) -> list[str]:
        separator = self._separator
        if not line.strip(f"{separator} \t\n\xa0{self._quote}\x1a") or line.startswith("```"):
            return []
        if separator == _SPACES:  # The mark of a header is no cell of it.
            line = (line.removeprefix("# ") if number == 1 else line).strip() + "\n"
        if self._quote not in line and len(cells := self._plain(line)) == self._width:
            return cells
        cells = self._one_line(line) or self._several_lines(number, line, lines)
        return [_TEXT_FORMULA.sub(r"\1", cell) for cell in cells] if '="' in line else cells

    def _plain(self, line: str) -> list[str]:
        return line.rstrip("\n").split(None if self._separator == _SPACES else self._separator)

    def _reader(
        self, lines: Iterator[str], quote: str, escape: str | None = None, *, strict: bool = True
    ) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self._separator,
            quotechar=quote,
            escapechar=escape,
            skipinitialspace=True,
            strict=strict,
        )

    def _one_line(self, line: str) -> list[str] | None:
        """None if a quote is left open, or stands where none should."""
        cells = None if self._quote in line else self._plain(line)
        quotes = [it for it in dict.fromkeys(self._quote + "\"'") if it in line] or ['"']
        for escape in (None, "\\") if "\\" in line else (None,):
            for quote in quotes:
                with suppress(csv.Error):
                    found = next(self._reader(iter([line]), quote, escape))
                    if len(found) == self._width and (cells or quote == self._quote):
                        return found
                    # A backslash is text, unless as an escape it makes the row fit.
                    if cells is None and quote == self._quote and not (escape and self._width > 1):
                        cells = found
        if cells and self._separator == "\t" and len(self._plain(line)) == self._width:
            return self._plain(line)  # Most programs that write TSV quote nothing.
        return cells

    def _several_lines(self, number: int, line: str, lines: Iterator[Line]) -> list[str]:
        taken: list[Line] = []

        def feed() -> Iterator[str]:
            yield line
            while following := self._unread.pop() if self._unread else next(lines, None):
                taken.append(following)
                yield following[1]

        try:
            cells = next(self._reader(feed(), self._quote, strict=False))
            if not taken and line.count(self._quote) != 1:
                return cells
            # A stray quote would swallow the rows after it, so be strict here.
            next(self._reader(iter([line, *(text for _, text in taken)]), self._quote))
            if line.count(self._quote) > 1 or not self._are_rows(line, taken):
                return cells
        except csv.Error as error:
            if self._separator != "\t" or len(self._plain(line)) != self._width:
                raise SourceError(
                    f"line {number} opens a quote that is not closed, or not within "
                    f"{csv.field_size_limit():,} characters. Close it, and write a quote in a "
                    f"cell as {2 * self._quote}."
                ) from error
        if self._separator != "\t":
            self._warn(
                f"line {number} opens a quote that would put the rows up to line {taken[-1][0]} "
                "in one cell. They look like rows, so the quote is read as text."
            )
        self._unread += reversed(taken)
        return self._plain(line)

    def _are_rows(self, line: str, following: list[Line]) -> bool:
        """Whether the lines of one quoted cell are, each alone, rows like the line it opens on."""
        first = self._plain(line)
        rows = [self._plain(text) for _, text in following if text.strip()]
        full = [cells for cells in rows if _shape(cells) == _shape(first)]
        if len(first) != self._width or not full or len(full) < _NEARLY_ALL * len(rows):
            return False
        numeric = [at for at, cell in enumerate(first) if is_numeral(cell)]
        if numeric and not any(is_numeral(cells[at]) for cells in full for at in numeric):
            return False
        return self._separator == "\t" or (self._width - 1) * len(full) > 3


def _shape(cells: list[str]) -> tuple[int, bool, bool]:
    """Unlike a row, prose is indented with tabs, and has a space after its commas."""
    return len(cells), not cells[0], "".join(cells[1:2]).startswith(" ")
