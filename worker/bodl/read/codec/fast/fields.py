"""From a record's values and their roles to its id, label, features, weight and kinds.

This is the compiled twin of `FieldRoles.split`, `KindReader.take` and `Extractor.extract`.
"""

import math
from typing import NamedTuple

import numpy as np

from bodl.native.arrays import (
    Bytes,
    Doubles,
    Flags,
    Int32s,
    Int64s,
    Keys,
    Struct,
    Structs,
    struct_of,
)
from bodl.native.jit import inlined, subroutine
from bodl.read.batch import NO_TIME, category_key
from bodl.read.codec.fast.spelling import fits, read_word, spell, spell_code
from bodl.read.codec.fast.text import DECLINED
from bodl.read.codec.fast.times import NO_ZONE, epoch_ms, seconds_in
from bodl.read.codec.fast.values import ARRAY, BOOLEAN, DOUBLE, LONG, NULL, OBJECT, TEXT
from bodl.read.inputs import MAX_CLASS_BYTES, MAX_ID_BYTES
from bodl.read.weights import LEAST_WEIGHT, MOST_WEIGHT

# Roles. To the plain code, those from FEATURE on are all features at first.
UNUSED, LEFT_OUT, ID, LABEL, UNSURE = range(5)
FEATURE, NUMERIC, CODE, TIME, ENTITY, FREE_TEXT, WEIGHT = range(5, 12)

# The marks of a top-level field. The last two tell Kafka Connect's envelope.
NOT_OURS, FOREIGN, IS_FEATURES, IS_LABEL, IS_SCHEMA, NOT_CONNECT = 1, 2, 4, 8, 16, 32
# The bits of a context.
ENVELOPED, ONLY_OURS = 1, 2

RULES = struct_of(
    np.int64,
    *("max_depth", "max_features", "reads_words", "chooses_fields", "id_from_key", "bare_labels"),
    *("verbatim_ids", "verbatim_values"),
    "class_bytes",  # With escapes.
)
# What is known of a record. The caller sets the first five, and the rest begin as 0.
ROW = struct_of(
    np.int64,
    *("start", "end", "plan", "label_only", "has_key"),
    *("is_read", "has_features", "time_ms", "id_start", "id_end", "label_start", "label_end"),
    "offset_ms",  # Of the time's zone.
)
_NO_CATEGORY = -1


class Found(NamedTuple):
    """Room for what the records of a batch hold."""

    keys: Keys  # These three are as in `Features`.
    values: Doubles
    spans: Int32s
    entities: Int32s  # [row, entity]: the start and end of its id.
    texts: Int64s  # The row, then the start and end of the name, and of the text.
    left_out: Int64s  # A key, and the start and end of its path.
    has_value: Flags  # For each of `FieldKinds.paths`.
    weights: Doubles  # For each row. They begin as NaN.


@inlined
def _is_vector(values: Structs, count: int, array: int) -> bool:
    for index in range(array + 1, count):
        kind = values[index].kind
        if values[index].parent == array and kind != TEXT and kind != OBJECT:
            return True
    return False


@subroutine
def find_context(
    values: Structs, count: int, places: Structs, nodes: Structs, rules: Struct
) -> int:
    """Whether the record is laid out as our events are, and whether it has only their fields."""
    marks, features = 0, 0
    for index in range(1, count):
        if values[index].parent == 0:
            own = int(np.int64(nodes[places[index].node].marks))
            marks |= own & ~IS_LABEL if values[index].kind == NULL else own
            features = index if own & IS_FEATURES else features
    if marks & IS_SCHEMA and not marks & NOT_CONNECT:
        return DECLINED
    context, kind = 0 if marks & NOT_OURS else ONLY_OURS, values[features].kind
    if not features or rules.chooses_fields or marks & FOREIGN:
        return context
    if context == ONLY_OURS:
        return context | ENVELOPED if kind == NULL or kind >= OBJECT else DECLINED
    if kind == ARRAY:
        return ENVELOPED if _is_vector(values, count, features) else 0
    if kind == NULL and marks & IS_LABEL:
        return DECLINED
    return ENVELOPED if kind == OBJECT else 0


@subroutine
def has_distinct_paths(
    count: int, places: Structs, nodes: Structs, context: int, seen: Keys
) -> bool:
    """Also false if `price` and `features.price` would be one feature. `seen` is a hash set."""
    size = 4
    while size < 2 * count:
        size *= 2
    for slot in range(size):
        seen[slot] = 0
    for index in range(1, count):
        node, key = nodes[places[index].node], places[index].key
        if not node.in_features and node.roles[context] < FEATURE:
            key |= np.uint64(1)
        slot = int(np.int64(key >> np.uint64(1))) & (size - 1)
        while seen[slot]:
            if seen[slot] == key:
                return False
            slot = (slot + 1) & (size - 1)
        seen[slot] = key
    return True


@inlined
def _put_feature(text: Bytes, value: Struct, place: Struct, found: Found, entry: int) -> None:
    spans = found.spans
    spans[entry, 0], spans[entry, 1] = place.path_start, place.path_end
    if value.kind == TEXT:
        found.keys[entry] = category_key(place.key, text, value.start, value.end)
        found.values[entry], spans[entry, 2], spans[entry, 3] = 1.0, value.start, value.end
    else:
        found.keys[entry], found.values[entry] = place.key, value.number
        spans[entry, 2], spans[entry, 3] = _NO_CATEGORY, _NO_CATEGORY


@inlined
def _read_feature(text: Bytes, value: Struct, role: int, rules: Struct) -> bool:
    """Give text the value that it stands for, if any."""
    if rules.reads_words:
        read_word(text, value)
    if role == NUMERIC and value.kind == TEXT:
        value.kind, value.number = DOUBLE, seconds_in(text, value.start, value.end)[0]
        return not math.isnan(value.number)
    return True


@subroutine
def _time_in(text: Bytes, value: Struct, row: Struct, rules: Struct) -> int:
    read_word(text, value)
    row.offset_ms = 0
    if value.kind <= BOOLEAN:
        return NO_TIME
    if value.kind != TEXT:
        has_unit = value.kind == LONG and not rules.verbatim_values
        return epoch_ms(value.number, value.start if has_unit else 0)
    seconds, zone = seconds_in(text, value.start, value.end)
    if zone != NO_ZONE and not rules.verbatim_values:
        row.offset_ms = 1000 * zone
    return DECLINED if math.isnan(seconds) else epoch_ms(seconds, 0 if zone == NO_ZONE else 86_400)


@inlined
def _take_kind(
    text: Bytes,
    value: Struct,
    place: Struct,
    node: Struct,
    role: int,
    rules: Struct,
    row: Struct,
    number: int,
    found: Found,
    used: Struct,
) -> bool:
    """Read a time, a code, an entity or a text. One that is missing becomes NULL."""
    if role == TIME:
        row.time_ms = _time_in(text, value, row, rules)
        found.has_value[node.kind_path] |= row.time_ms >= 0
        return bool(row.time_ms != DECLINED)
    folds = not rules.verbatim_ids
    if not (role == FREE_TEXT and value.kind == TEXT) and not spell_code(text, value, used, folds):
        return False
    if role == ENTITY:
        found.entities[number, node.entity, 0] = value.start
        found.entities[number, node.entity, 1] = value.end
    if value.start == value.end:
        value.kind = NULL
        return True
    found.has_value[node.kind_path] = True
    if role == FREE_TEXT:
        texts, at = found.texts, used.texts
        texts[at, 0], texts[at, 1], texts[at, 2] = number, place.path_start, place.path_end
        texts[at, 3], texts[at, 4] = value.start, value.end
        used.texts += 1
    return True


@subroutine
def _take_weight(text: Bytes, value: Struct, number: int, found: Found) -> bool:
    if value.kind == TEXT:
        read_word(text, value)
    if value.kind == TEXT or value.kind == NULL or math.isnan(value.number):
        return bool(value.kind != TEXT)
    weight = value.number
    found.weights[number] = weight if weight == 0 else min(max(weight, LEAST_WEIGHT), MOST_WEIGHT)
    return bool(0 <= weight < math.inf)


@inlined
def _note_left_out(place: Struct, left_out: Int64s, used: Struct) -> None:
    key = np.int64(place.key >> np.uint64(1))
    for index in range(used.left_out):
        if left_out[index, 0] == key:
            return
    at = used.left_out
    if at < len(left_out):
        left_out[at, 0], left_out[at, 1], left_out[at, 2] = key, place.path_start, place.path_end
        used.left_out += 1


@subroutine
def _take_id(text: Bytes, value: Struct, row: Struct, used: Struct) -> bool:
    is_usable = spell(text, value, used) and fits(text, value, MAX_ID_BYTES, 6 * MAX_ID_BYTES)
    row.id_start, row.id_end = value.start, value.end
    return is_usable


@subroutine
def take_label(text: Bytes, value: Struct, row: Struct, rules: Struct, used: Struct) -> bool:
    if value.kind == TEXT and rules.reads_words:
        read_word(text, value)
        value.kind = NULL if value.kind == NULL else TEXT  # "True" keeps its spelling as a class.
    elif value.kind == DOUBLE and math.isnan(value.number):
        value.kind = NULL
    is_usable = spell(text, value, used) and fits(text, value, MAX_CLASS_BYTES, rules.class_bytes)
    row.label_start, row.label_end = value.start, value.end
    return is_usable


@inlined
def is_label_alone(row: Struct) -> bool:
    return bool(row.label_end > row.label_start and (row.has_key or row.id_end > row.id_start))


@inlined
def _says_only_when(found: Found, number: int, used: Struct) -> bool:
    """Whether the record has no entity and no text."""
    for entity in range(found.entities.shape[1]):
        if found.entities[number, entity, 1] > found.entities[number, entity, 0]:
            return False
    return bool(used.texts == 0 or found.texts[used.texts - 1, 0] != number)


@subroutine
def take_fields(
    text: Bytes,
    values: Structs,
    count: int,
    places: Structs,
    nodes: Structs,
    context: int,
    rules: Struct,
    row: Struct,
    number: int,
    found: Found,
    used: Struct,
) -> bool:
    """Says whether the record was read. If not, the caller takes back what was written."""
    entry, identifier, label = used.entries, 0, 0
    features, kinds, weights, has_features, has_container = 0, 0, 0, False, False
    for index in range(1, count):
        value, place = values[index], places[index]
        node = nodes[place.node]
        role = int(np.int64(node.roles[context]))
        if role == UNSURE:
            return False
        if value.kind >= OBJECT or node.marks & IS_FEATURES:
            has_container |= value.kind >= OBJECT and node.marks & IS_FEATURES != 0
            if value.kind >= OBJECT or value.kind == NULL:
                continue
        has_features |= role >= FEATURE
        if value.kind == NULL:
            continue
        if role == WEIGHT:
            weights += 1
            if weights > 1 or not _take_weight(text, value, number, found):
                return False
            continue
        if role >= CODE:
            kinds += 1
            if not _take_kind(text, value, place, node, role, rules, row, number, found, used):
                return False
        if FEATURE <= role <= CODE:
            features += 1
            if value.kind == TEXT and not _read_feature(text, value, role, rules):
                return False
            if value.kind != NULL:
                _put_feature(text, value, place, found, entry)
                entry += 1
        elif (role == ID and identifier) or (role == LABEL and label):
            return False  # The plain code knows which of two spellings wins.
        elif role == ID:
            identifier = index
        elif role == LABEL:
            label = index
        elif role == LEFT_OUT:
            _note_left_out(place, found.left_out, used)

    if identifier and not _take_id(text, values[identifier], row, used):
        return False
    if label and not take_label(text, values[label], row, rules, used):
        return False
    is_late_label = label != 0 and (identifier != 0 or rules.id_from_key != 0)
    has_features |= has_container
    may_be_label = is_late_label and not features and (not has_container if kinds else weights > 0)
    if may_be_label and _says_only_when(found, number, used):
        has_features, row.time_ms = False, NO_TIME
    if row.label_only or not has_features:
        return is_label_alone(row)
    row.has_features, used.entries = 1, entry
    return bool(features <= rules.max_features)
