"""Listing the values of one record in Avro, by the plan that was made of its schema."""

import math
from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Bytes, Struct, Structs, struct_of
from bodl.native.jit import inlined, subroutine
from bodl.read.codec.fast.numbers import scale
from bodl.read.codec.fast.text import DECLINED, byte_at, constant, is_utf8
from bodl.read.codec.fast.values import (
    ARRAY,
    BOOLEAN,
    DOUBLE,
    ITEM,
    LONG,
    MORE_VALUES,
    NO_PARENT,
    NULL,
    OBJECT,
    TEXT,
)

# Avro's types. An int is read as a long. What the kernel cannot read is OTHER_TYPE.
NULL_TYPE, BOOLEAN_TYPE, LONG_TYPE, FLOAT_TYPE, DOUBLE_TYPE, STRING_TYPE, ENUM_TYPE = range(7)
BYTES_TYPE, DECIMAL_TYPE, UNION_TYPE, RECORD_TYPE, MAP_TYPE, ARRAY_TYPE, OTHER_TYPE = range(7, 14)
NOT_FIXED = -1

# A type's members are its fields, its branches, its symbols, or the one type of its items.
TYPE = struct_of(np.int64, "kind", "first_member", "members", "fixed_bytes", "scale")
MEMBER = struct_of(np.int64, "type", "name_start", "name_end")

_CLOSED = -1
_HEX_DIGITS = constant(b"0123456789abcdef")


class AvroTables(NamedTuple):
    types: Structs
    members: Structs  # Their names stand at the start of the batch's text.


@inlined
def _read_long(text: Bytes, at: int, end: int) -> tuple[int, int]:
    zigzag, shift = np.uint64(0), 0
    while 0 <= at < end and (shift < 63 or byte_at(text, at) <= 1):
        byte = byte_at(text, at)
        zigzag |= np.uint64(byte & 0x7F) << np.uint64(shift)
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            half = int(np.int64(zigzag >> np.uint64(1)))
            return at, -half - 1 if zigzag & np.uint64(1) else half
    return DECLINED, 0


@inlined
def _read_bytes(text: Bytes, at: int, end: int, length: int) -> tuple[int, int]:
    """The position after them, and that of the first."""
    if length == NOT_FIXED:
        at, length = _read_long(text, at, end)
    return (at + length, at) if at != DECLINED and 0 <= length <= end - at else (DECLINED, 0)


@inlined
def _read_string(text: Bytes, at: int, end: int) -> tuple[int, int]:
    at, start = _read_bytes(text, at, end, NOT_FIXED)
    return at if is_utf8(text, start, at) else DECLINED, start


@inlined
def _little_endian(text: Bytes, at: int, length: int) -> np.uint64:
    bits = np.uint64(0)
    for index in range(length):
        bits |= np.uint64(byte_at(text, at + index)) << np.uint64(8 * index)
    return bits


@subroutine
def _set_hexadecimal(text: Bytes, start: int, end: int, value: Struct, used: Struct) -> None:
    value.kind, value.start = TEXT, used.text
    for position in range(start, end):
        text[used.text] = _HEX_DIGITS[byte_at(text, position) >> 4]
        text[used.text + 1] = _HEX_DIGITS[byte_at(text, position) & 0xF]
        used.text += 2
    value.end = used.text


@subroutine
def _set_decimal(text: Bytes, start: int, end: int, decimals: int, value: Struct) -> bool:
    """From digits that are big-endian and in two's complement, if they fit a long."""
    whole = -1 if start < end and byte_at(text, start) >= 0x80 else 0
    for position in range(start, end):
        if not -(2**54) <= whole < 2**54:
            return False
        whole = whole << 8 | byte_at(text, position)
    value.kind, value.whole, value.start = DOUBLE if decimals else LONG, whole, 0
    value.number = math.copysign(scale(np.uint64(abs(whole)), -decimals), whole)
    return not math.isnan(value.number)


@inlined
def _read_rarer(
    text: Bytes, at: int, end: int, members: Structs, type: Struct, value: Struct, used: Struct
) -> int:
    if type.kind == ENUM_TYPE:
        at, index = _read_long(text, at, end)
        if not 0 <= index < type.members:
            return DECLINED
        symbol = members[type.first_member + index]
        value.kind, value.start, value.end = TEXT, symbol.name_start, symbol.name_end
        return at
    at, start = _read_bytes(text, at, end, type.fixed_bytes)
    if type.kind == BYTES_TYPE and value.name_start != ITEM:  # `is_ours` tells these from text.
        _set_hexadecimal(text, start, at, value, used)
        return at
    is_read = type.kind == DECIMAL_TYPE and at - start <= 100
    return at if is_read and _set_decimal(text, start, at, type.scale, value) else DECLINED


@inlined
def _read_value(
    text: Bytes, at: int, end: int, tables: AvroTables, type_index: int, value: Struct, used: Struct
) -> int:
    """A scalar, or nothing yet of one that holds others. That one notes its type in `start`."""
    type = tables.types[type_index]
    while type.kind == UNION_TYPE:
        at, branch = _read_long(text, at, end)
        if at == DECLINED or not 0 <= branch < type.members:
            return DECLINED
        type_index = tables.members[type.first_member + branch].type
        type = tables.types[type_index]
    if type.kind == DOUBLE_TYPE and at + 8 <= end:
        value.kind, value.number = DOUBLE, np.uint64(_little_endian(text, at, 8)).view(np.float64)
        return at + 8
    if type.kind == STRING_TYPE:
        at, value.start = _read_string(text, at, end)
        value.kind, value.end = TEXT, at
    elif type.kind == LONG_TYPE:
        at, value.whole = _read_long(text, at, end)
        value.kind, value.number, value.start = LONG, float(value.whole), type.scale
    elif type.kind == NULL_TYPE:
        value.kind = NULL
    elif RECORD_TYPE <= type.kind <= ARRAY_TYPE:
        value.kind = ARRAY if type.kind == ARRAY_TYPE else OBJECT
        value.start, value.end, value.whole = type_index, 0, 0
    elif type.kind == FLOAT_TYPE and at + 4 <= end:
        value.kind, value.number = DOUBLE, np.uint32(_little_endian(text, at, 4)).view(np.float32)
        at += 4
    elif type.kind == BOOLEAN_TYPE and at < end and byte_at(text, at) <= 1:
        value.kind, value.number = BOOLEAN, float(byte_at(text, at))
        at += 1
    else:
        at = _read_rarer(text, at, end, tables.members, type, value, used)
    return at


@inlined
def _read_block_start(text: Bytes, at: int, end: int) -> tuple[int, int]:
    """Also gives the block's count of items. Each takes a byte or more."""
    at, count = _read_long(text, at, end)
    if not at - end <= count <= end - at:
        return DECLINED, 0
    return _read_long(text, at, end)[0] if count < 0 else at, abs(count)


@inlined
def _name_next(
    text: Bytes, at: int, end: int, tables: AvroTables, container: Struct, value: Struct
) -> tuple[int, int]:
    """Name the container's next value, and give its type. `container.end` is its block's end."""
    type, index = tables.types[container.start], container.whole
    container.whole += 1
    if type.kind == RECORD_TYPE:
        if index == type.members:
            return at, _CLOSED
        field = tables.members[type.first_member + index]
        value.name_start, value.name_end = field.name_start, field.name_end
        return at, field.type
    if index == container.end:
        at, count = _read_block_start(text, at, end)
        if count == 0:
            return at, _CLOSED
        container.end += count
    if type.kind == MAP_TYPE:
        at, value.name_start = _read_string(text, at, end)
        value.name_end = at
    else:
        value.name_start, value.name_end = ITEM, index
    return at, tables.members[type.first_member].type


@subroutine
def read_avro(
    text: Bytes,
    at: int,
    end: int,
    tables: AvroTables,
    type_index: int,
    values: Structs,
    max_depth: int,
    used: Struct,
) -> int:
    """Gives how many values there are."""
    parent, depth = NO_PARENT, 0
    for index in range(len(values) - 1):
        value = values[index]
        value.parent = parent
        at = _read_value(text, at, end, tables, type_index, value, used)
        if at == DECLINED or (value.kind >= OBJECT and depth == max_depth):
            return DECLINED
        if value.kind >= OBJECT:
            parent, depth = index, depth + 1
        while parent != NO_PARENT:
            at, type_index = _name_next(text, at, end, tables, values[parent], values[index + 1])
            if type_index != _CLOSED:
                break
            parent, depth = values[parent].parent, depth - 1
        if at == DECLINED or parent == NO_PARENT:
            return index + 1 if at == end else DECLINED
    return MORE_VALUES
