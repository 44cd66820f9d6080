"""From a file's rows to the records that they stand for, before any field is given a role."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, compress, islice
from typing import Any

from bodl_producers.errors import SourceError, quoted
from bodl_producers.formats.rows import Admitted, Objects, Record, TextTable, Unreadable
from bodl_producers.options import SourceOptions
from bodl_producers.profile.file_roles import LABEL_NAMES, given_roles
from bodl_producers.profile.first_rows import take_sample
from bodl_schemas.fields import ENVELOPE, folded
from bodl_schemas.layout import value_at
from bodl_schemas.rejection import Rejection
from bodl_schemas.shapes import from_json_text

_DEEPEST_WRAPPER = 3


def as_needed(table: TextTable, options: SourceOptions) -> TextTable | Objects:
    """A table whose cells hold JSON, or whose rows are not all events, is read row by row."""
    sample = take_sample(table.rows, lambda row: sum(map(len, row[1])) + len(table.names))
    table = table._replace(rows=chain(sample, table.rows))
    # A class may look like JSON, as the interval [0, 10] does.
    labels = [folded(it) for it in ([options.label_field] if options.label_field else LABEL_NAMES)]
    is_feature = [folded(name) not in labels for name in table.names]
    is_feature[-1] &= not all(is_feature) or options.unlabelled
    cells = chain.from_iterable(compress(cells, is_feature) for _, cells in sample)
    has_json = any(cell[:1] in "{[" and from_json_text(cell) is not cell for cell in cells)
    if not (has_json or options.where or options.labels):
        return table
    return Objects(
        (
            number,
            {name: cell.strip() or None for name, cell in zip(table.names, cells, strict=True)},
        )
        for number, cells in table.rows
    )


def without_wrappers(objects: Objects, options: SourceOptions) -> Objects:
    """As in {"Records": [...]}. Where each row has a label of its own, an array is line items."""
    first = list(islice(objects.rows, 2))
    rows, names = chain(first, objects.rows), [*filter(None, [options.label_field])] or LABEL_NAMES

    def has_label(record: dict[str, Any]) -> bool:
        with suppress(Rejection):
            leaves = given_roles(options).flatten(record)
            return any(folded(name) in map(folded, leaves) for name in names)
        return False

    path, items = _longest_array(first[0][1], _DEEPEST_WRAPPER) if first else ((), [])
    if not items or path == (ENVELOPE,) or has_label({**first[0][1], path[0]: None}):
        return objects._replace(rows=rows)
    is_named = any(folded(it).startswith(folded(path[0]) + ".") for it in names)
    if is_named or not (has_label(items[0]) or len(first) == 1 < len(items)):
        return objects._replace(rows=rows)

    def inner() -> Iterator[dict[str, Any]]:
        for number, record in rows:
            found: Any = record
            for name in path:
                found = found.get(name) if isinstance(found, dict) else None
            if not isinstance(found, list) or not all(isinstance(it, dict) for it in found):
                raise SourceError(
                    f"its events are in the array {quoted('.'.join(path))}, but {objects.unit} "
                    f"{number} has no such array of objects. Correct or remove it."
                )
            yield from map(Admitted, found) if isinstance(record, Admitted) else found

    return Objects(enumerate(inner(), 1), unit="record")


def _longest_array(record: dict[str, Any], depth: int) -> tuple[tuple[str, ...], list[Any]]:
    """Of objects, with the names that lead to it."""
    found: list[tuple[tuple[str, ...], list[Any]]] = [((), [])]
    for name, value in record.items():
        if isinstance(value, list) and all(isinstance(it, dict) for it in value):
            found.append(((name,), value))
        elif isinstance(value, dict) and depth > 1:
            path, items = _longest_array(value, depth - 1)
            found.append(((name, *path), items))
    return max(found, key=lambda it: len(it[1]))


def selected(objects: Objects, options: SourceOptions, skip: Callable[[], None]) -> Objects:
    """The events that --where names, and the labels, laid out as the events' own are."""
    events, labels, roles = options.events, options.labels, given_roles(options)
    id_field, label_field = options.id_field or "id", options.label_field or "label"

    def rows() -> Iterator[Record]:
        has_events = False
        for number, record in objects.rows:
            try:
                leaves = roles.flatten(record)
            except Rejection:
                leaves = None
            if leaves is None or isinstance(record, Unreadable):
                yield number, record
                continue
            is_admitted = isinstance(record, Admitted) or not events.beside_conditions
            is_selected = is_admitted and events.selects(leaves)
            filled = {folded(path) for path, value in leaves.items() if value is not None}
            if labels and not (events.where and is_selected) and labels.is_label(leaves):
                identifier, label = value_at(leaves, labels.id_field), labels.label_in(leaves)
                yield number, {id_field: identifier, label_field: label}
            elif is_selected or filled == {folded(id_field), folded(label_field)}:
                has_events |= is_selected
                yield number, record
            else:
                skip()
        if events.where and not has_events:
            hint = " Only a dump from `kcat -J` has keys and headers." * bool(
                events.beside_conditions
            )
            raise SourceError(f"no row has {' and '.join(events.where)}. Check --where.{hint}")

    return objects._replace(rows=rows()) if events.where or labels else objects
