"""Writes each row's prediction to a file: JSON lines, or CSV for a name that ends in .csv."""

import codecs
import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from bodl.files import writing_whole
from bodl_schemas import Estimate, Prediction

Writer = Callable[[list[dict[str, Any]]], object]
# Some spreadsheets skip blanks before a formula, or take its sign in full width. An apostrophe of
# the text's own is marked too, so that taking one away always gives the text back.
_NEEDS_MARK = re.compile(r"['\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def spreadsheet_cell(value: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running users' text as a formula."""
    if isinstance(value, dict | list):
        return msgspec.json.encode(value).decode()
    if isinstance(value, str) and _NEEDS_MARK.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


@contextmanager
def prediction_writer(path: Path, *, regression: bool = False) -> Iterator[Writer]:
    fields = (Estimate if regression else Prediction).__annotations__
    columns = ["row", *fields, "reasons", "rejected"]
    with writing_whole(path) as file:
        if path.suffix.lower() == ".csv":
            table = csv.writer(codecs.getwriter("utf-8")(file))
            table.writerow(columns)
            yield lambda rows: table.writerows(
                [spreadsheet_cell(row.get(name)) for name in columns] for row in rows
            )
        else:
            encoder = msgspec.json.Encoder()
            yield lambda rows: file.write(encoder.encode_lines(rows))
