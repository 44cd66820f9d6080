"""From rows of cells to a table: what stands above the data and below it is left out."""

from collections.abc import Iterator
from itertools import chain, filterfalse

from bodl_producers.cells.numerals import is_numeral
from bodl_producers.errors import SourceError, Warn, quoted
from bodl_producers.formats.rows import Chunk, Row, TextTable
from bodl_producers.options import SourceOptions
from bodl_producers.profile.first_rows import take_sample
from bodl_producers.profile.header import find_header

LAYOUT_LINES = 200
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "summe", "gesamt"})


def table_of(
    rows: Iterator[Row], options: SourceOptions, warn: Warn, separator: str = ""
) -> TextTable:
    top = take_sample(rows, lambda row: sum(map(len, row[1])), LAYOUT_LINES)
    if not top:
        raise SourceError("it has no rows. Check the export that made it.")
    names, header, start = find_header(top, options, warn, separator)
    return TextTable(
        names, _body(chain(top[start:], rows), len(names), header, warn), header=header
    )


def is_all_data(chunk: Chunk, table: TextTable) -> bool:
    """Whether the table's body would have each of these rows, at once and as it is."""
    return (
        set(map(len, chunk)) == {len(table.names)}
        and table.header not in chunk
        and not any(map(_may_be_footer, filterfalse(all, chunk)))
    )


def _body(rows: Iterator[Row], width: int, header: list[str] | None, warn: Warn) -> Iterator[Row]:
    """The data rows, without repeats of the header and without notes or totals at the end."""
    footer: list[Row] = []
    for row in rows:
        cells = row[1]
        if cells == header:
            continue
        if len(cells) == width > 1 and all(cells) and not footer:  # As nearly every row is.
            yield row
            continue
        if len(cells) != width and cells[0].startswith("#"):
            if any(map(is_numeral, cells[1:])):
                warn(f"line {row[0]} starts with #, and is left out as a comment.")
            continue
        if len(footer) < 20 and _may_be_footer(cells):
            footer.append(row)
            continue
        if footer:  # More data follows, so those were meant as data.
            yield from (_fitted(held, width) for held in footer)
            footer.clear()
        yield row if len(cells) == width else _fitted(row, width)
    for number, cells in footer:
        warn(f"line {number} ({quoted(cells[0])}) looks like a note or a total, and is left out.")


def _may_be_footer(cells: list[str]) -> bool:
    if cells[0].strip(" :").lower() in _TOTALS:
        return len(cells) == 1 or not all(cells)
    is_alone = len(cells) > 2 and not cells[1] and not any(cells[2:])
    return len(cells) == 1 or (is_alone and not is_numeral(cells[0]))


def _fitted(row: Row, width: int) -> Row:
    number, cells = row
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        remedy = (
            "Add the missing separators, or remove the line if it was cut short."
            if len(cells) < width
            else "Put quotes around any cell that holds the separator."
        )
        raise SourceError(
            f"line {number} has {len(cells)} cells, but the table has {width} columns. {remedy}"
        )
    return number, cells[:width]
