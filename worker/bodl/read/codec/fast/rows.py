"""The loop over a batch. It stops at a record that needs new paths or more room, and can go on."""

import math
from typing import NamedTuple

from bodl.native.arrays import Bytes, Int64s, Keys, Struct, Structs
from bodl.native.jit import inlined, kernel
from bodl.read.batch import NO_TIME
from bodl.read.codec.fast.avro_in import AvroTables, read_avro
from bodl.read.codec.fast.fields import (
    Found,
    find_context,
    has_distinct_paths,
    is_label_alone,
    take_fields,
    take_label,
)
from bodl.read.codec.fast.json_in import read_json
from bodl.read.codec.fast.paths import NO_ROOM, PathTree, find_places
from bodl.read.codec.fast.spelling import MOST_SPELLED_BYTES
from bodl.read.codec.fast.text import DECLINED, put_copy
from bodl.read.codec.fast.unusual import is_unusual, is_unusual_alone
from bodl.read.codec.fast.values import OBJECT, TEXT

JSON = -2  # A row's plan is this, DECLINED, or the index of its Avro type.
READ = 0


class RowBuffer(NamedTuple):
    """Room for one record."""

    values: Structs
    places: Structs
    seen: Keys


@inlined
def _list_values(
    text: Bytes, row: Struct, avro: AvroTables, values: Structs, rules: Struct, used: Struct
) -> int:
    if row.plan == JSON:
        return read_json(text, row.start, row.end, values, rules.max_depth, used)
    return read_avro(text, row.start, row.end, avro, row.plan, values, rules.max_depth, used)


@inlined
def _read_row(
    text: Bytes,
    row: Struct,
    number: int,
    avro: AvroTables,
    tree: PathTree,
    rules: Struct,
    scratch: RowBuffer,
    found: Found,
    used: Struct,
) -> tuple[int, int]:
    """Gives READ or what stopped it, and how many values the record has."""
    values, places, nodes = scratch.values, scratch.places, tree.nodes
    if len(text) - used.text < 2 * (row.end - row.start) + MOST_SPELLED_BYTES:
        return NO_ROOM, 0
    count = _list_values(text, row, avro, values, rules, used)
    if count < 0:
        return count, 0
    if values[0].kind != OBJECT:
        is_bare = values[0].kind < OBJECT and rules.bare_labels != 0 and row.label_only != 0
        is_bare = is_bare and not (values[0].kind == TEXT and is_unusual_alone(text, values[0]))
        is_read = is_bare and take_label(text, values[0], row, rules, used) and is_label_alone(row)
        return READ if is_read else DECLINED, count
    has_texts = len(found.texts) > 0
    if count > len(found.keys) - used.entries or (
        has_texts and count > len(found.texts) - used.texts
    ):
        return NO_ROOM, count
    outcome = find_places(text, values, count, places, tree, used)
    if outcome != READ:
        return outcome, count
    context = find_context(values, count, places, nodes, rules)
    if context == DECLINED or is_unusual(text, values, count, places, nodes):
        return DECLINED, count
    if context != used.checked_context:
        if not has_distinct_paths(count, places, nodes, context, scratch.seen):
            return DECLINED, count
        used.places, used.checked_context = count, context
    is_read = take_fields(
        text, values, count, places, nodes, context, rules, row, number, found, used
    )
    return READ if is_read else DECLINED, count


@inlined
def _blank(row: Struct, number: int, found: Found) -> None:
    row.has_features, row.time_ms, found.weights[number] = 0, NO_TIME, math.nan
    row.id_start = row.id_end = row.label_start = row.label_end = 0
    for entity in range(found.entities.shape[1]):
        found.entities[number, entity, 0] = found.entities[number, entity, 1] = 0


@kernel
def read_rows(
    text: Bytes,
    rows: Structs,
    first: int,
    avro: AvroTables,
    tree: PathTree,
    rules: Structs,
    scratch: RowBuffer,
    found: Found,
    starts: Int64s,
    usage: Structs,
) -> tuple[int, int, int]:
    """Gives the row at which it stopped, why, and how many values that row has."""
    used = usage[0]
    for number in range(first, len(rows)):
        row, entries, texts = rows[number], used.entries, used.texts
        row.time_ms = NO_TIME
        outcome, count = DECLINED, 0
        if row.plan != DECLINED:
            outcome, count = _read_row(
                text, row, number, avro, tree, rules[0], scratch, found, used
            )
        if outcome == READ:
            row.is_read = 1
        elif outcome == DECLINED:
            used.entries, used.texts = entries, texts
            _blank(row, number, found)
        else:
            return number, outcome, count
        starts[number + 1] = used.entries
    return len(rows), READ, 0


@kernel
def collect_ids_and_labels(text: Bytes, rows: Structs, packed: Bytes) -> int:
    """Copy each record's id and label, with a NUL after each. Gives how many bytes that took."""
    at = 0
    for row in rows:
        at = put_copy(packed, at, text, row.id_start, row.id_end)
        packed[at] = 0
        at = put_copy(packed, at + 1, text, row.label_start, row.label_end)
        packed[at] = 0
        at += 1
    return at
