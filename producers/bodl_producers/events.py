"""From a file's rows to events. `FieldRoles` says what each field is, as it does on a topic."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, compress
from operator import call
from typing import Any, TypeVar

from bodl_producers.cells.columns import Column, Dates, Numbers, Text, finite
from bodl_producers.cells.dates import may_be_serial
from bodl_producers.cells.reading import Reading
from bodl_producers.cells.values import composed
from bodl_producers.errors import SourceError, Warn, listed, quoted
from bodl_producers.formats.connect import without_envelopes
from bodl_producers.formats.records import selected, without_wrappers
from bodl_producers.formats.rows import Chunk, Objects, Record, Stamped, TextTable, Unreadable
from bodl_producers.options import SourceOptions
from bodl_producers.profile.columns import Columns
from bodl_producers.profile.file_roles import (
    LABEL_NAMES,
    find_roles,
    given_roles,
    is_guess,
    is_named,
    mention_guess,
)
from bodl_producers.profile.first_rows import take_sample
from bodl_producers.profile.label_column import Labels
from bodl_producers.runs import EventRun
from bodl_schemas import Event, canonical_id
from bodl_schemas.fields import ENVELOPE, folded
from bodl_schemas.rejection import Rejection

T = TypeVar("T")
_FEWEST_ROWS = 16  # A chunk of fewer is read faster by cell than by column.
_MOST_READINGS = 20_000  # Of a file whose rows choose their own keys.


class ColumnsRead:
    """The features' columns, by name, filled in as a file is read."""

    def __init__(self) -> None:
        self.columns: dict[str, Column] = {}
        self.is_table = False
        self.codes: set[str] = set()  # Typed columns whose numbers are categories.
        self.skipped_rows = 0  # By --where.
        self.in_runs = False  # Whether a table may give an `EventRun` in place of its events.

    def skip(self) -> None:
        self.skipped_rows += 1

    def readings(self) -> dict[str, Reading]:
        found = {name: column.reading() for name, column in self.columns.items()}
        return {
            name: reading._replace(
                spells_numbers=(self.is_table or name in self.codes)
                and reading.kind == "categories"
            )
            for name, reading in found.items()
        }


def table_events(
    table: TextTable, options: SourceOptions, warn: Warn, read: ColumnsRead
) -> Iterator[Event]:
    names = table.names
    # Every row has the same fields, so one record of column numbers is split for all of them.
    roles = find_roles(names, options)
    # With a field `features`, the columns `x` and `features.x` are kept apart.
    header: dict[str, Any] = {ENVELOPE: [], **{name: at for at, name in enumerate(names)}}
    id_at = header[roles.id_field] if roles.id_field else None
    # A column has one spelling, so beside the id `X`, `x` is a feature.
    _, found, label_at = replace(roles, id_field=None).split(header)
    places = {name: at for name, at in (found or {}).items() if at != id_at}
    places = dict(sorted(places.items(), key=lambda feature: feature[1]))
    features, taken = tuple(places), set(places.values())
    is_feature = [at in taken for at in range(len(names))]
    sample = take_sample(table.rows, lambda row: sum(map(len, row[1])) + len(names))
    if not sample:
        raise SourceError("it has a header but no rows. Check the export that made it.")
    cells_of = list(zip(*(cells for _, cells in sample), strict=True))
    kinds = Columns({name: cells_of[at] for name, at in places.items()}, options, warn)
    columns = [kinds.column(name, table.declared.get(names[at])) for name, at in places.items()]
    read.columns = dict(zip(features, columns, strict=True))
    quick = [column.quick for column in columns]
    is_number = [isinstance(column, Numbers) for column in columns]
    labels = None
    if label_at is not None and not options.unlabelled:
        label = names[label_at]
        # Weka takes the last attribute. In other tables the label is usually first or last.
        is_inside = label_at > 1 and folded(label) != LABEL_NAMES[0]
        is_unusual = bool(table.declared or is_inside) and is_feature[-1]
        mention_guess(label, features, options, warn, names[-1] if is_unusual else None)
        labels = Labels(
            label,
            cells_of[label_at],
            kinds.mark,
            options,
            warn,
            is_declared=table.declared.get(label) in ("category", "boolean"),
        )
    rows = chain(sample, table.rows)
    del sample, cells_of, kinds

    def by_cell(line: int, cells: list[str]) -> dict[str, Any]:
        try:
            values: list[Any] = list(map(call, quick, compress(cells, is_feature)))
            is_usual = math.isfinite(sum(compress(values, is_number)))
        except ValueError:
            is_usual = False
        if not is_usual:
            place, pairs = f"line {line}", zip(columns, compress(cells, is_feature), strict=True)
            values = [column.read(cell, place) for column, cell in pairs]
            quick[:] = [column.quick for column in columns]  # One may have found its decimal mark.
        return dict(zip(features, values, strict=True))

    def event_of(row: int, line: int, cells: list[str], values: dict[str, Any]) -> Event:
        return {
            "id": str(row) if id_at is None else cells[id_at].strip() or f"row-{row}",
            "features": values,
            "label": labels.read(cells[label_at], "line", line) if labels else None,
        }

    def by_column(first_row: int, first_line: int, chunk: Chunk) -> Iterable[Any]:
        """Odd cells are read only when their row is asked for, as they may warn or fail."""
        found: Iterator[dict[str, Any]] = map(by_cell, itertools.count(first_line), chunk)
        if columns and len(chunk) >= _FEWEST_ROWS:
            cells = list(zip(*chunk, strict=True))
            with suppress(ValueError):
                pairs = zip(columns, compress(cells, is_feature), strict=True)
                values = [column.quick_all(it) for column, it in pairs]
                ids = _ids(first_row, len(chunk), None if id_at is None else cells[id_at])
                unlabelled: list[str | None] = [None] * len(chunk)
                classes = labels.read_known(cells[label_at]) if labels else unlabelled
                run = EventRun(ids, features, values, classes or [])
                if classes:
                    return [run] if read.in_runs else run.events()
                found = run.features()
        return map(event_of, itertools.count(first_row), itertools.count(first_line), chunk, found)

    row = 0
    for line, cells in rows:
        yield event_of(row, line, cells, by_cell(line, cells))
        row += 1
        while table.chunk_after and (chunk := table.chunk_after(line)):
            yield from by_column(row, line + 1, chunk)
            row, line = row + len(chunk), line + len(chunk)
            del chunk  # Before the next is read.


def _ids(first_row: int, count: int, cells: Sequence[str] | None) -> list[str]:
    if cells is None:
        return [f"{row}" for row in range(first_row, first_row + count)]
    return [cell.strip() or f"row-{row}" for row, cell in enumerate(cells, first_row)]


def object_events(
    objects: Objects, options: SourceOptions, warn: Warn, read: ColumnsRead
) -> Iterator[Event]:
    objects = without_wrappers(without_envelopes(objects, warn, options), options)
    objects = selected(objects, options, read.skip)
    unit, given = objects.unit, given_roles(options)

    sample = take_sample(objects.rows, _size)
    flat = [
        (*row, it) for row in sample if not isinstance(it := _try(given.flatten, row), Rejection)
    ]
    if not flat:
        if sample and isinstance(rejection := _try(given.flatten, sample[0]), Rejection):
            raise SourceError(f"no row can be read. At {unit} {sample[0][0]}: {rejection.message}")
        raise SourceError("it has no rows. Check the export that made it.")
    first = flat[0][2]  # Its last key counts as the last column.
    paths = [*{path: 0 for *_, leaves in flat for path in leaves if path not in first}, *first]
    has_events = any(row[1].get(ENVELOPE) is not None and given.is_ours(row[1]) for row in flat)
    # Late labels may begin after the sample. Any other unknown name is likelier a slip.
    if options.label_field is None:
        is_awaited = has_events and not any(folded(path) in LABEL_NAMES for path in paths)
    else:
        has_ids = options.id_field is not None or "id" in paths
        is_awaited = options.label_field == "label" and (has_ids or has_events)
    label_field = options.label_field or "label"
    if (is_awaited or options.labels) and folded(label_field) not in map(folded, paths):
        paths.append(label_field)
    roles = find_roles(paths, options)

    def split(record: dict[str, Any]) -> tuple[Any, dict[str, Any] | None, Any]:
        if not has_events and record.get(ENVELOPE) is None:
            record.pop(ENVELOPE, None)  # Among no events of ours, a null there marks no late label.
        return roles.split(record)

    cells_of, label_cells = defaultdict(list), []
    for row in flat:
        if isinstance(parts := _try(split, row[:2]), Rejection):
            continue
        _, found, label = parts
        label_cells.append(_text(label))
        for name, value in (found or {}).items():
            # A typed number shows that its column is numeric, and nothing of its decimal mark.
            cells_of[name].append(_whole(value) if type(value) in (int, float) else _text(value))
    kinds = Columns(cells_of, options, warn)
    quantities = (*options.numeric, *options.times)
    read.codes = {name for name in objects.codes if not is_named(quantities, name)}
    columns = {it: kinds.column(it, "category" if it in read.codes else None) for it in cells_of}
    if len(columns) <= _MOST_READINGS:  # Else only those that turn out to hold text.
        read.columns |= columns
    late_column = lru_cache(maxsize=1 << 16)(kinds.column)
    labels, guess = None, None
    if roles.label_field is not None and not options.unlabelled:
        mention_guess(roles.label_field, () if has_events else cells_of, options, warn)
        labels = Labels(roles.label_field, label_cells, kinds.mark, options, warn)
        guess = roles.label_field if is_guess(roles.label_field, options) else None
    rows = chain(sample, objects.rows)
    del flat, sample, cells_of, label_cells
    roles.left_out.clear()
    reported: set[str] = set()

    for count, (number, record) in enumerate(rows):
        if isinstance(parts := _try(split, (number, record)), Rejection):
            cause = parts.message.partition(". ")[0]
            warn(f"{unit} {number} is left out. {cause}.")
            if options.max_depth is not None:
                yield {"id": f"row-{count}", "features": _unread(record), "label": None}
            continue
        identifier, found, label = parts
        if guess is not None and not isinstance(record.get("label", {}), dict | list):
            raise SourceError(
                f"{unit} {number} is the first to have a 'label', so {quoted(guess)} "
                "was taken for the label. Pass --label-field to name the right one."
            )
        if roles.left_out and (left_out := sorted(roles.left_out - reported)):
            reported.update(left_out)
            warn(
                f"{unit} {number} is laid out as bodl's own events are, so only what is in "
                f"{quoted(ENVELOPE)} is learned from, and not {listed(left_out)}. Pass "
                "--features '*' to learn from every field, or --ignore those to confirm it."
            )
        features, place = {}, f"{unit} {number}"
        for name, value in (found or {}).items():
            column = columns.get(name) or late_column(name)
            if type(value) is str:
                value = column.read(composed(value), place)
                if name not in read.columns and len(read.columns) < _MOST_READINGS:
                    read.columns[name] = column
            elif type(column) is Dates and type(value) in (int, float):
                value = column.read_number(value)
            elif type(column) is Text or name in read.codes:
                value = _exact_text(value) or None
            features[column.name] = finite(value) if type(value) in (int, float) else value
        label = labels.read(_text(label), unit, number) if labels else None
        # An id and a label, alone or with a time, are a late label, as on the events topic.
        is_time_alone = len(columns) > 1 and len(features) == 1 and ENVELOPE not in record
        is_time_alone = is_time_alone and is_named([options.time_field or "."], *features)
        is_late_label = (
            (found is None or is_time_alone) and label is not None and identifier is not None
        )
        event: Any = {
            "id": (_exact_text(identifier) or f"row-{count}") if roles.id_field else str(count),
            "features": None if is_late_label else features,
            "label": label,
        }
        if isinstance(record, Stamped):
            event = Stamped(event).at(record.timestamp_ms)
        yield event


def _size(row: Record) -> int:
    return 0 if isinstance(row[1], Unreadable) else len(repr(row[1]))


def _try(read: Callable[[dict[str, Any]], T], row: Record) -> T | Rejection:
    try:
        return row[1].rejection if isinstance(row[1], Unreadable) else read(row[1])
    except Rejection as rejection:
        return rejection


def _unread(record: dict[str, Any]) -> dict[str, Any]:
    """Features that are past the same limit as the record. Our own event is sent as it was."""
    is_event = record.keys() <= {"id", ENVELOPE, "label"} and type(record.get(ENVELOPE)) is dict
    return record[ENVELOPE] if is_event else dict(record)


def _exact_text(value: Any) -> str:
    """As the worker spells an id, so that 7 and 7.0 are one and no digit is lost."""
    try:
        return composed(canonical_id(value))
    except ValueError:  # Null, NaN or infinite.
        return ""


def _whole(number: float) -> str:
    return str(int(number)) if may_be_serial(number) else "0"


def _text(value: Any) -> str:
    return "" if value is None else composed(str(value))
