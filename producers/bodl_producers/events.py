"""From a file's rows to events."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, compress
from operator import call
from typing import Any

from bodl_producers.columns import Columns, Numbers, Value, finite
from bodl_producers.errors import SourceError, Warn, quoted
from bodl_producers.fields import Fields, folded
from bodl_producers.formats.rows import Objects, Table
from bodl_producers.labels import Labels
from bodl_producers.nested import flatten
from bodl_producers.options import SourceOptions
from bodl_producers.sample import take_sample
from bodl_schemas import Event


def table_events(table: Table, options: SourceOptions, warn: Warn) -> Iterator[Event]:
    names = table.names
    fields = Fields(names, options)
    sample = take_sample(table.rows, lambda row: sum(map(len, row[1])) + len(names))
    if not sample:
        raise SourceError("it has a header but no rows. Check the export that made it.")
    cells_of = dict(zip(names, zip(*(cells for _, cells in sample), strict=True), strict=True))
    is_feature = [fields.is_feature(name) for name in names]
    features = list(compress(names, is_feature))
    kinds = Columns({name: cells_of[name] for name in features}, options.decimal_mark, warn)
    columns = [kinds.column(name) for name in features]
    quick = [column.quick() for column in columns]
    is_number = [isinstance(column, Numbers) for column in columns]
    labels = None
    if fields.label is not None and not options.unlabelled:
        _mention_guess(fields, warn)
        labels = Labels(fields.label, cells_of[fields.label], kinds.mark, warn)
        label_at = names.index(fields.label)
    id_at = None if fields.id is None else names.index(fields.id)
    rows = chain(sample, table.rows)
    del sample, cells_of, kinds

    for row, (line, cells) in enumerate(rows):
        try:
            values: list[Any] = list(map(call, quick, compress(cells, is_feature)))
            is_usual = math.isfinite(sum(compress(values, is_number)))
        except ValueError:
            is_usual = False
        if not is_usual:
            place, pairs = f"line {line}", zip(columns, compress(cells, is_feature), strict=True)
            values = [column.read(cell, place) for column, cell in pairs]
        yield {
            "id": str(row) if id_at is None else cells[id_at].strip() or f"row-{row}",
            "features": dict(zip(features, values, strict=True)),
            "label": labels.read(cells[label_at], "line", line) if labels else None,
        }


def object_events(objects: Objects, options: SourceOptions, warn: Warn) -> Iterator[Event]:
    unit = objects.unit
    flat = (
        (number, flatten(record, f"{unit} {number}", options)) for number, record in objects.rows
    )
    sample = take_sample(flat, lambda row: len(repr(row[1])))
    if not sample:
        raise SourceError("it has no rows. Check the export that made it.")
    values_of = defaultdict(list)
    for _, record in sample:
        for name, value in record.items():
            values_of[name].append(value)
    first = sample[0][1]  # Its last key counts as the last column.
    names = [*(name for name in values_of if name not in first), *first]
    # Late labels may begin after the sample. Any other unknown name is likelier a slip.
    has_ids = options.id_field is not None or "id" in names
    if has_ids and options.label_field == "label" and "label" not in map(folded, names):
        names.append("label")
    fields = Fields(names, options)
    texts = {
        name: _as_cells(values) for name, values in values_of.items() if fields.is_feature(name)
    }
    kinds = Columns(texts, options.decimal_mark, warn)
    columns = {name: kinds.column(name) for name in texts}
    is_feature = lru_cache(maxsize=1 << 16)(fields.is_feature)
    labels = None
    if fields.label is not None and not options.unlabelled:
        _mention_guess(fields, warn)
        labels = Labels(fields.label, list(map(_text, values_of[fields.label])), kinds.mark, warn)
    rows = chain(sample, flat)
    del sample, values_of, texts

    for row, (number, record) in enumerate(rows):
        if fields.label_is_guessed and "label" in record:
            raise SourceError(
                f"{unit} {number} is the first to have a 'label', so {quoted(fields.label or '')} "
                "was taken for the label. Pass --label-field to name the right one."
            )
        features: dict[str, Value] = {}
        for name, value in record.items():
            if is_feature(name):
                if isinstance(value, str):
                    column = columns.get(name) or kinds.column(name)
                    value = column.read(value, f"{unit} {number}")
                features[name] = finite(value) if type(value) in (int, float) else value
        label = labels.read(_text(record.get(fields.label or "")), unit, number) if labels else None
        given_id = _text(record.get(fields.id)).strip() if fields.id else str(row)
        # An id and a label alone are a late label, as on the events topic.
        is_late_label = not features and label is not None and fields.id in record
        yield {
            "id": given_id or f"row-{row}",
            "features": None if is_late_label else features,
            "label": label,
        }


def _mention_guess(fields: Fields, warn: Warn) -> None:
    if fields.label_is_guessed and fields.label:
        warn(f"its last column, {quoted(fields.label)}, is the label. --label-field names another.")


def _text(value: Any) -> str:
    return "" if value is None else str(value)


def _as_cells(values: list[Any]) -> list[str]:
    """Typed numbers show that a column is numeric, and say nothing of its decimal mark."""
    return ["0" if type(value) in (int, float) else _text(value) for value in values]
