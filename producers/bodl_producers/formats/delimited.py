"""CSV and TSV. CleverCSV tells the dialect of the first lines, and the `csv` module reads it."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import NamedTuple

from bodl_producers.errors import SourceError, Warn
from bodl_producers.formats.layout import LAYOUT_LINES, is_all_data, table_of
from bodl_producers.formats.rows import Chunk, Line, Row, TextTable
from bodl_producers.formats.text import TextFile
from bodl_producers.options import SourceOptions
from bodl_producers.profile.first_rows import take_sample

_SEPARATORS = "\t;|, "
_SPACES = " "
_EXCEL_HINT = re.compile(r'"?sep=([^"\'\\\n])"?\n?', re.IGNORECASE)
_QUOTING = re.compile(r"""["'\\]""")
_TEXT_FORMULA = re.compile(r'^="([^"]*)"$')  # It keeps Excel from dropping leading zeros.


class _Dialect(NamedTuple):
    separator: str
    quote: str
    escape: str | None = None
    width: int = 0  # Of the table. 0 while the dialect is on trial.

    def read(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[list[str]]:
        return csv.reader(
            map(str.strip, lines) if self.separator == _SPACES else lines,
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )

    @property
    def cut_at(self) -> str | None:
        return None if self.separator == _SPACES else self.separator


def read_delimited(
    lines: Iterator[Line], file: TextFile | None, options: SourceOptions, warn: Warn
) -> TextTable:
    """With `file`, the lines are that file's own, so most can be taken from it by the chunk."""
    top = take_sample(lines, lambda line: len(line[1]), LAYOUT_LINES)
    hint = _EXCEL_HINT.fullmatch(top[0][1]) if top else None
    top = top[1:] if hint else top
    if file and (unsplit := _as_unsplit(top)):
        mark, rows = unsplit.separator, _rows(chain(top, lines), unsplit)
        inner = ((number, mark.join(cells).rstrip(mark) + "\n") for number, cells in rows)
        return read_delimited(inner, None, options, warn)
    dialect = _dialect_of(top, hint[1] if hint else _SEPARATORS)
    rows = _rows(chain(top, lines), dialect)
    if not file:
        return table_of(rows, options, warn, dialect.separator)
    table = table_of(rows, options, warn, dialect.separator)

    def split(lines: list[str]) -> Chunk:
        chunk = _chunk(lines, dialect)
        return chunk if is_all_data(chunk, table) else []

    return table._replace(chunk_after=lambda number: file.chunk_after(number, split))


def _as_unsplit(top: list[Line]) -> _Dialect | None:
    """A spreadsheet that did not split the rows has saved each of them as its first cell."""
    lines = [line for _, line in top]
    for mark in filter(lambda it: any(it in line for line in lines), _SEPARATORS.strip(" ")):
        with suppress(csv.Error):
            rows = list(_Dialect(mark, '"').read(lines))
            is_marked = sum(it.endswith((f"{mark}\n", '"\n')) for it in lines) >= 0.9 * len(lines)
            if is_marked and not any(any(cells[1:]) for cells in rows):
                return _Dialect(mark, '"', width=max(map(len, rows)))
    return None


def _dialect_of(top: list[Line], separators: str) -> _Dialect:
    dialect = _plain_dialect(top, separators) or _detected_dialect(top, separators)
    widths = Counter(len(cells) for _, cells in _rows(iter(top), dialect) if len(cells) > 1)
    return dialect._replace(width=max(widths, key=widths.__getitem__, default=1))


def _plain_dialect(top: list[Line], separators: str) -> _Dialect | None:
    """Every line has as many of the first line's only separator. CleverCSV may prefer another."""
    lines = [line for _, line in top]
    marks = [it for it in separators if lines and it in lines[0]]
    if len(marks) != 1 or marks == [_SPACES] or any(map(_QUOTING.search, lines)):
        return None
    return _Dialect(marks[0], '"') if len({it.count(marks[0]) for it in lines}) == 1 else None


def _detected_dialect(top: list[Line], separators: str) -> _Dialect:
    import clevercsv  # Slow to load, and most commands read no table.

    # Where several ways of quoting fit the rows alike, the header says which is the plainest.
    samples = ("".join(line for _, line in it) for it in (top, top[:1]))
    trials = (clevercsv.Detector().detect(it, delimiters=list(separators)) for it in samples)
    found = next(filter(None, trials), None)
    if found is None:
        raise SourceError(
            "its first lines could be split into cells in several ways. Name the separator in a "
            "first line such as sep=; or save it again with every text cell in double quotes."
        )
    quote, escape = "'" if found.quotechar == "'" else '"', found.escapechar == "\\"
    return _Dialect(found.delimiter or ",", quote, "\\" if escape else None)


def _rows(lines: Iterator[Line], dialect: _Dialect) -> Iterator[Row]:
    """The cells of each row that is not blank."""
    separator, quote, escape, width = dialect
    blank, cut_at, is_title = f"{separator}{quote} \t\n\xa0\x1a", dialect.cut_at, True
    unread: deque[Line] = deque()
    taken: list[Line] = []  # The lines of the row at hand.

    def take() -> str | None:
        if line := unread.popleft() if unread else next(lines, None):
            taken.append(line)
        return line[1] if line else None

    while first := unread.popleft() if unread else next(lines, None):
        number, line = first
        if not line.strip(blank) or line.startswith("```"):
            continue
        if number == 1 and not cut_at:  # As numpy.savetxt marks its header.
            line = line.removeprefix("# ")
        if quote not in line and not (escape and escape in line):
            cells = line.rstrip("\n").split(cut_at)
        else:
            taken[:] = [first]
            try:
                cells = next(dialect.read(chain([line], iter(take, None))))
                if len(taken) > 1 and _are_rows(taken[1:] if is_title else taken, dialect):
                    raise csv.Error
            except csv.Error:
                unread.extendleft(reversed(taken[1:]))
                cells = _with_stray_quote(first, dialect, is_title)
            if '="' in line:
                cells = [_TEXT_FORMULA.sub(r"\1", cell) for cell in cells]
        is_title = is_title and len(cells) != width
        yield number, cells


def _are_rows(lines: list[Line], dialect: _Dialect) -> bool:
    """Whether each line of one row would be a whole row alone. Prose has spaces after commas."""
    marks, texts = dialect.width - 1, [text for _, text in lines if text.strip()]
    if marks == 1 and any(dialect.separator + " " in text for text in texts):
        return False
    return marks * len(texts) > 4 and all(it.count(dialect.separator) == marks for it in texts)


def _with_stray_quote(line: Line, dialect: _Dialect, is_title: bool) -> list[str]:
    number, text = line
    if text.count(dialect.quote) % 2 == 0 and "\\" not in text and dialect.separator != "\t":
        with suppress(csv.Error):  # Only text after a closing quote is wrong, such as a space.
            return next(dialect.read([text], strict=False))
    if not dialect.width and dialect.separator != "\t":
        return [text]  # It counts against the dialect on trial.
    if is_title or dialect.separator == "\t":  # Most programs that write TSV quote nothing.
        return text.rstrip("\n").split(dialect.cut_at)
    raise SourceError(
        f"line {number} opens a quote that is not closed within its row, or within "
        f"{csv.field_size_limit():,} characters. Close it, and write a quote in a cell as "
        f"{2 * dialect.quote}."
    )


def _chunk(lines: list[str], dialect: _Dialect) -> Chunk:
    """The rows that `_rows` would give for these lines. Empty if any line is unusual."""
    text, quote, cut_at = "".join(lines), dialect.quote, dialect.cut_at
    chunk: Chunk = []
    if '="' in text or (dialect.escape and dialect.escape in text):
        return []
    if quote not in text:
        chunk = list(map(str.split, lines, repeat(cut_at)))
    else:
        quoted = dialect.read(line for line in lines if quote in line)
        with suppress(csv.Error, StopIteration):  # A cell of several lines leaves it short.
            chunk = [next(quoted) if quote in it else it.split(cut_at) for it in lines]
    return chunk if all(chunk) and all(map(str.strip, map(itemgetter(0), chunk))) else []
