"""One sheet of an Excel or OpenDocument workbook. Needs the `excel` extra."""

from collections.abc import Iterator
from typing import IO

from bodl_producers.cells.values import composed
from bodl_producers.errors import SourceError, Warn, listed, quoted
from bodl_producers.formats.layout import table_of
from bodl_producers.formats.rows import Row, TextTable
from bodl_producers.options import SourceOptions


def read_workbook(file: IO[bytes], options: SourceOptions, warn: Warn) -> TextTable:
    return table_of(_rows(file, options.sheet, warn), options, warn)


def _rows(file: IO[bytes], wanted: str | None, warn: Warn) -> Iterator[Row]:
    try:
        import python_calamine as calamine
    except ImportError:
        raise SourceError(
            "it is an Excel workbook, which needs an extra. Save it as CSV, or run: "
            "pip install 'bodl-worker[excel]'"
        ) from None
    try:
        file.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(file)
        if wanted is not None and wanted not in book.sheet_names:
            raise SourceError(
                f"it has no sheet {quoted(wanted)}. Choose among {listed(book.sheet_names)}."
            )
        shown = calamine.SheetVisibleEnum.Visible
        names = [wanted] if wanted else [s.name for s in book.sheets_metadata if s.visible == shown]
        heights = {name: rows for name in names if (rows := book.get_sheet_by_name(name).height)}
        if not heights:
            return
        sheet = book.get_sheet_by_name(max(heights, key=heights.__getitem__))
    except calamine.CalamineError as error:
        raise SourceError(
            f"it starts as an Excel workbook, but cannot be read ({quoted(str(error))}). "
            "Save it as CSV."
        ) from error
    if len(heights) > 1:
        warn(
            f"of the sheets {listed(heights)}, the longest is read: {quoted(sheet.name)}. "
            "--sheet names another."
        )
    for number, values in enumerate(sheet.iter_rows(), 1):
        if any(cells := list(map(_text, values))):
            yield number, cells


def _text(value: object) -> str:
    """A workbook has only doubles, also for ids and for the names of columns."""
    return composed(repr(value).removesuffix(".0") if type(value) is float else str(value))
