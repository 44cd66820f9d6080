"""Names each value of a record, and finds its path in the tree of paths whose roles are known.

Most names are of no interest to any option. All such names under one parent share one node, so
the tree stays small however many names a stream has.
"""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Bytes, Flags, Int32s, Struct, Structs, struct_of
from bodl.native.jit import inlined, kernel, subroutine
from bodl.read.batch import number_key
from bodl.read.codec.fast.spelling import MOST_SPELLED_BYTES
from bodl.read.codec.fast.text import (
    DECLINED,
    POINT,
    are_equal,
    byte_at,
    count_characters,
    put_copy,
    put_decimal,
)
from bodl.read.codec.fast.values import ITEM
from bodl_schemas.fields import MAX_PATH_LENGTH

ROOT, UNKNOWN = 0, -1  # Nodes.
NEW_PATHS, NO_ROOM = -2, -3  # What, beside DECLINED, stops the reading of a record.

# Which of a node's children share its node `others`.
NO_NAME, UNMENTIONED_NAMES, EVERY_NAME = range(3)
CONTEXTS = 4  # A path's role depends on the record around it: see `fields.find_context`.

NODE = np.dtype(
    (
        np.record,
        [
            *((name, np.int32) for name in ("parent", "name_start", "name_end", "others")),
            ("kind_path", np.int32),  # Its place in `FieldKinds.paths`.
            ("entity", np.int32),
            ("longest_path", np.int16),  # Of a child, in characters, less `features.`.
            ("roles", np.int8, CONTEXTS),
            ("shares", np.int8),
            ("marks", np.int8),  # Of a top-level field: what it says about the record's layout.
            ("names_itself", np.bool_),  # Whether its children's names start with its own.
            ("in_features", np.bool_),
            ("opens", np.bool_),  # Whether a value here may stand for another.
            ("opens_whole", np.bool_),  # Whether any map or array here may: a time, or codes.
        ],
    )
)
# One for each value of the latest record. The next record usually has the very same names.
PLACE = np.dtype(
    (
        np.record,
        [
            *((name, np.int64) for name in ("parent", "name_start", "name_end", "node")),
            ("path_start", np.int64),  # The path, less `features.`: a feature's name.
            ("path_end", np.int64),
            ("key", np.uint64),
        ],
    )
)
# How much of each array a batch has filled, and how many places are those of the latest record.
USED = struct_of(np.int64, "text", "entries", "texts", "left_out", "places", "checked_context")

FILTER_SIZE = 1 << 14
_LONGEST_PATH_BYTES = 4 * MAX_PATH_LENGTH


class PathTree(NamedTuple):
    nodes: Structs
    names: Bytes
    slots: Int32s  # A hash table of the nodes that have a name of their own. ROOT is a free slot.
    mentioned: Flags  # By `filter_index`: whether an option may hold that name.


@inlined
def filter_index(text: Bytes, start: int, end: int) -> int:
    """The same for a name in any case. Declines a name that has other spellings, or a dot."""
    index = 0
    for position in range(start, end):
        byte = byte_at(text, position)
        if not 0x20 < byte < 0x7F or byte == POINT:
            return DECLINED
        index = (index * 33 + (byte | 0x20)) & (FILTER_SIZE - 1)
    return index


@kernel
def find_slot(tree: PathTree, parent: int, text: Bytes, start: int, end: int) -> int:
    """Where the parent's child of that name stands, or would stand."""
    mask = len(tree.slots) - 1
    slot = (int(np.int64(number_key(text, start, end) >> np.uint64(8))) + 40_503 * parent) & mask
    while tree.slots[slot] != ROOT:
        node = tree.nodes[tree.slots[slot]]
        is_alike = node.parent == parent and node.name_end - node.name_start == end - start
        if is_alike and are_equal(text, start, tree.names, node.name_start, end - start):
            break
        slot = (slot + 1) & mask
    return slot


@inlined
def is_shared(shares: int, mentioned: Flags, text: Bytes, start: int, end: int) -> bool:
    if shares != UNMENTIONED_NAMES:
        return shares == EVERY_NAME
    index = filter_index(text, start, end)
    return index != DECLINED and not mentioned[index]


@inlined
def _find_child(tree: PathTree, parent: int, text: Bytes, start: int, end: int) -> int:
    if is_shared(tree.nodes[parent].shares, tree.mentioned, text, start, end):
        return int(np.int64(tree.nodes[parent].others))
    child = int(np.int64(tree.slots[find_slot(tree, parent, text, start, end)]))
    return UNKNOWN if child == ROOT else child


@inlined
def _is_same(text: Bytes, value: Struct, place: Struct) -> bool:
    if value.parent != place.parent:
        return False
    if value.name_start == place.name_start or min(value.name_start, place.name_start) == ITEM:
        return bool(value.name_start == place.name_start and value.name_end == place.name_end)
    length = value.name_end - value.name_start
    return bool(length == place.name_end - place.name_start) and are_equal(
        text, value.name_start, text, place.name_start, length
    )


@inlined
def _write_path(
    text: Bytes, place: Struct, parent: Struct, names_itself: bool, used: Struct
) -> int:
    """Gives where the value's own name starts. A path that is only that name is not copied."""
    if not names_itself and place.name_start != ITEM:
        place.path_start, place.path_end = place.name_start, place.name_end
        return int(place.name_start)
    own_start = place.path_start = used.text
    if names_itself:
        own_start = put_copy(text, used.text, text, parent.path_start, parent.path_end) + 1
        text[own_start - 1] = POINT
    if place.name_start == ITEM:
        used.text = put_decimal(text, own_start, place.name_end, 0)
    else:
        used.text = put_copy(text, own_start, text, place.name_start, place.name_end)
    place.path_end = used.text
    return int(own_start)


@inlined
def _is_too_long(text: Bytes, place: Struct, most: int) -> bool:
    start, end = place.path_start, place.path_end
    return bool(end - start > most and count_characters(text, start, end) > most)


@subroutine
def find_places(
    text: Bytes, values: Structs, count: int, places: Structs, tree: PathTree, used: Struct
) -> int:
    """Fill in `places`. Gives 0, DECLINED, NEW_PATHS or NO_ROOM."""
    first = 1
    while first < min(count, used.places) and _is_same(text, values[first], places[first]):
        first += 1
    if first < count:
        used.places, used.checked_context = first, DECLINED
    outcome = 0
    for index in range(first, count):
        value, place = values[index], places[index]
        parent = places[value.parent]
        place.parent, place.node = value.parent, UNKNOWN
        place.name_start, place.name_end = value.name_start, value.name_end
        if value.name_start != ITEM and value.name_end - value.name_start > _LONGEST_PATH_BYTES:
            return DECLINED
        if len(text) - used.text < 2 * _LONGEST_PATH_BYTES + 1:
            return NO_ROOM
        if parent.node == UNKNOWN:
            continue
        node = tree.nodes[parent.node]
        own_start = _write_path(text, place, parent, node.names_itself, used)
        if _is_too_long(text, place, node.longest_path):
            return DECLINED
        place.key = number_key(text, place.path_start, place.path_end)
        place.node = _find_child(tree, parent.node, text, own_start, place.path_end)
        if place.node == UNKNOWN:
            outcome = NEW_PATHS
    if outcome == 0:
        used.places = max(used.places, count)
        if len(text) - used.text < MOST_SPELLED_BYTES * count:
            return NO_ROOM
    return outcome
