"""Finding the column names among the first rows of a table, or finding that it has none."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from bodl_producers.cells.numerals import is_missing, is_numeral
from bodl_producers.errors import SourceError, Warn, listed, quoted
from bodl_producers.formats.rows import Row
from bodl_producers.options import SourceOptions
from bodl_producers.profile.file_roles import LABEL_NAMES
from bodl_schemas.fields import folded

_MOST_ROWS_ABOVE = 50
_DASHES = re.compile("[-\u2013\u2014=:]+")  # No unit, or a rule under the header.


class TableHeader(NamedTuple):
    names: list[str]
    cells: list[str] | None  # As written; None if the table has no header.
    data_start: int  # An index into the rows.


class _Body:
    """What the data looks like, judged by the later half of the first rows."""

    def __init__(self, rows: list[Row]) -> None:
        later = [cells for _, cells in rows[len(rows) // 2 :]]
        self.width = Counter(map(len, later)).most_common(1)[0][0]
        full = [cells for _, cells in rows if len(cells) == self.width]
        self._counts = [Counter(map(str.strip, column)) for column in zip(*full, strict=True)]
        columns = list(zip(*(cells for cells in later if len(cells) == self.width), strict=True))
        self._numeric = {i for i, column in enumerate(columns) if _mostly_numbers(column)}
        self.used_width = max(
            (i + 1 for i, c in enumerate(columns) if "".join(c).strip()), default=1
        )

    def holds(self, cells: list[str]) -> bool:
        """Whether the row looks like data: numbers where the others have them, or their words."""
        filled = [(i, cell.strip()) for i, cell in enumerate(cells[: self.width]) if cell.strip()]
        if 2 * len(cells) <= self.width:
            return False
        votes = [is_numeral(c) or is_missing(c) for i, c in filled if i in self._numeric]
        if votes:
            return 2 * sum(votes) > len(votes) or (any(votes) and self._recurs(filled))
        return self._recurs(filled)

    def has_words_for_numbers(self, cells: list[str]) -> bool:
        """Whether it is a row of units: no number and no word that the data uses."""
        filled = [(i, cell.strip()) for i, cell in enumerate(cells[: self.width]) if cell.strip()]
        if self._numeric and len(filled) > 1 and all(_DASHES.fullmatch(c) for _, c in filled):
            return True
        present = [cell for i, cell in filled if i in self._numeric and not is_missing(cell)]
        return bool(present) and not any(map(is_numeral, present)) and not self._recurs(filled)

    def _recurs(self, filled: list[tuple[int, str]]) -> bool:
        return any(self._counts[index][cell] > 1 for index, cell in filled)


def _mostly_numbers(column: tuple[str, ...]) -> bool:
    present = [cell for cell in column[:30] if not is_missing(cell)]
    return 2 * sum(map(is_numeral, present)) > len(present)


def find_header(rows: list[Row], options: SourceOptions, warn: Warn, separator: str) -> TableHeader:
    body = _Body(rows)
    top = [cells for _, cells in rows[:_MOST_ROWS_ABOVE]]
    is_data = [body.holds(cells) for cells in top]
    # A lone row of numbers may be part of a title block. Three in a row are the data.
    start = next((i for i in range(len(top)) if all(is_data[i : i + 3])), len(top))
    at = None if options.header is False else _header_row(top, start, body, options)

    if at is None:
        start = next((i for i, cells in enumerate(top) if len(_filled(cells)) > 1), 0)
        names = [f"column{index + 1}" for index in range(body.used_width)]
        if options.header is None and len(names) > 1:
            warn(
                f"line {rows[start][0]} looks like data, so the columns are named column1 to "
                f"{names[-1]}. If it is a header, pass --header."
            )
        return TableHeader(names, None, start)

    names = _names(rows[at], body, [cells[0] for _, cells in rows[at + 1 :]], separator, warn)
    names = _told_apart(rows[at][0], names, options, warn)
    start = at + 1
    if start < len(top) - 1 and body.has_words_for_numbers(top[start]) and is_data[start + 1]:
        warn(f"line {rows[start][0]} has words where numbers belong, as units do. It is left out.")
        start += 1
    if any(is_data[i] and len(_filled(top[i])) >= body.used_width for i in range(at)):
        warn(f"line {rows[at][0]} is taken as the header, and the lines above it are left out.")
    return TableHeader(names, top[at], start)


def _header_row(
    top: list[list[str]], start: int, body: _Body, options: SourceOptions
) -> int | None:
    label_names = {*LABEL_NAMES, folded(options.label_field or LABEL_NAMES[0])}

    def names_label(cells: list[str]) -> bool:
        return any(folded(cell) in label_names and not is_numeral(cell) for cell in cells)

    def fitness(index: int) -> tuple[bool, bool, int]:
        cells = top[index]
        spans = len(_filled(cells)) >= body.used_width - 1
        return spans, names_label(cells), len(set(_filled(cells)))

    # Columns named by numbers make a header look like data.
    if start < len(top):
        first = _filled(top[start])
        counts_up = len(first) > 2 and first[:-1] == [str(i) for i in range(len(first) - 1)]
        unique = not any(names_label(cells) and cells != top[start] for cells in top[start:])
        if (names_label(first) and unique) or (counts_up and first[-1] == str(len(first) - 1)):
            return start
    above = [
        index
        for index, cells in enumerate(top[:start])
        if len(_filled(cells)) > 1 and (len(cells) == body.width or not cells[0].startswith("#"))
    ]
    if above:
        return max(above, key=fitness)
    return start if options.header and start < len(top) else None


def _names(row: Row, body: _Body, below: list[str], separator: str, warn: Warn) -> list[str]:
    number, cells = row
    names = [cell.strip() for cell in cells]
    names[0] = names[0].removeprefix("# ")  # As numpy.savetxt writes it.
    while len(names) > body.used_width and not names[-1]:
        names.pop()
    if len(names) == body.used_width - 1 and _are_row_names(below, separator):
        warn(
            f"line {number} has one name too few, as R writes it, so the first cell of each row is "
            "taken for the row's name and left out. If it is data, give its column a name."
        )
        names.insert(0, "")
    if not body.used_width <= len(names) <= body.width:
        raise SourceError(
            f"line {number} names {len(names)} columns, but the rows below it have {body.width} "
            "cells. Name every column, and put quotes around any cell that holds the separator."
        )
    return [name or (f"column{i + 1}" if i else "") for i, name in enumerate(names)]


def _are_row_names(cells: list[str], separator: str) -> bool:
    """Among commas, numbers must count up: a decimal comma also gives a row one cell too many."""
    if len(set(cells)) < len(cells):
        return False
    if separator != "," or not any(map(is_numeral, cells)):
        return True
    return all(map(str.isdecimal, cells)) and cells == sorted(cells, key=lambda it: (len(it), it))


def _told_apart(number: int, names: list[str], options: SourceOptions, warn: Warn) -> list[str]:
    """The second column called `x` becomes `x_2`."""
    labels = {folded(options.label_field)} if options.label_field else LABEL_NAMES
    names, taken = names.copy(), set(names)
    for name, count in Counter(names).items():
        if count == 1:
            continue
        if folded(name) in labels or (name == names[-1] and not options.label_field):
            raise SourceError(
                f"line {number} names {count} columns {quoted(name)}, so the label is in doubt. "
                "Give each its own name, or pass --no-header if the line is data."
            )
        free = (new for copy in itertools.count(2) if (new := f"{name}_{copy}") not in taken)
        places = [at for at, other in enumerate(names) if other == name][1:]
        for at in places:
            names[at] = next(free)
        warn(
            f"line {number} names {count} columns {quoted(name)}, so the later ones are called "
            f"{listed(names[at] for at in places)}. If the line is data, pass --no-header."
        )
    return names


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]
