"""Writing Predictions end to end in one buffer, which the caller has made large enough.

Strings arrive ready-made and separated, by NULs for Avro and as JSON Lines for JSON. So do JSON's
probabilities: escaping text and finding a double's shortest digits stay msgspec's work.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.steps import NONE
from bodl.native.arrays import Bytes, Floats, Int32s, Int64s
from bodl.native.jit import kernel
from bodl.read.codec.fast.text import constant

FIXED_BYTES = 200  # Above what a record needs beside its strings and its probabilities.
ENTRY_BYTES = 16  # Above what a probability needs beside its class and, in JSON, its digits.

_NULL_BRANCH, _STRING_BRANCH = 0, 2
_NEWLINE, _COLON, _COMMA, _MINUS, _ZERO = b"\n:,-0"
_ID, _PARTITION, _OFFSET = map(constant, (b'{"id":', b',"partition":', b',"offset":'))
_PREDICTION, _PROBABILITIES = map(constant, (b',"prediction":', b',"probabilities":{'))
_LABEL, _MODEL_STEP = map(constant, (b'},"label":', b',"model_step":'))
_NULL, _CLOSE = map(constant, (b"null", b"}\n"))


class PredictionColumns(NamedTuple):
    partitions: Int64s
    ids: Bytes
    labels: Bytes
    classes: Bytes
    class_starts: Int64s
    offsets: Int64s
    predicted: Int32s
    known_classes: Int32s
    model_steps: Int64s


@kernel
def _put(out: Bytes, at: int, word: Bytes) -> int:
    for index in range(len(word)):
        out[at + index] = word[index]
    return at + len(word)


@kernel
def _put_long(out: Bytes, at: int, number: int) -> int:
    zigzag = np.uint64(np.int64(number) << 1 ^ np.int64(number) >> 63)
    while zigzag >= np.uint64(0x80):
        out[at] = zigzag & np.uint64(0x7F) | np.uint64(0x80)
        zigzag >>= np.uint64(7)
        at += 1
    out[at] = zigzag
    return at + 1


@kernel
def _put_string(out: Bytes, at: int, texts: Bytes, start: int) -> tuple[int, int]:
    """Write the string that runs to the next NUL. Also gives the start of the one after it."""
    end = start
    while texts[end]:
        end += 1
    at = _put_long(out, at, end - start)
    for position in range(start, end):
        out[at] = texts[position]
        at += 1
    return at, end + 1


@kernel
def _put_optional(out: Bytes, at: int, texts: Bytes, start: int) -> tuple[int, int]:
    """The same as a union, in which the empty string is null."""
    if texts[start] == 0:
        out[at] = _NULL_BRANCH
        return at + 1, start + 1
    out[at] = _STRING_BRANCH
    return _put_string(out, at + 1, texts, start)


@kernel
def write_avro(
    columns: PredictionColumns, probabilities: Floats, prefix: Bytes, out: Bytes, ends: Int64s
) -> None:
    at = next_id = next_label = 0
    for row in range(len(ends)):
        at = _put(out, at, prefix)
        at, next_id = _put_optional(out, at, columns.ids, next_id)
        at = _put_long(out, at, columns.partitions[row])
        at = _put_long(out, at, columns.offsets[row])
        predicted, known = columns.predicted[row], int(np.int64(columns.known_classes[row]))
        if predicted == NONE:
            out[at] = _NULL_BRANCH
            at += 1
        else:
            start = columns.class_starts[predicted]
            at, _ = _put_optional(out, at, columns.classes, start)
        if known:
            at = _put_long(out, at, known)
        for index in range(known):
            start = columns.class_starts[index]
            at, _ = _put_string(out, at, columns.classes, start)
            bits = np.float64(probabilities[row, index]).view(np.uint64)
            for byte in range(8):
                out[at + byte] = bits >> np.uint64(8 * byte) & np.uint64(0xFF)
            at += 8
        out[at] = 0  # The map's end.
        at, next_label = _put_optional(out, at + 1, columns.labels, next_label)
        at = ends[row] = _put_long(out, at, columns.model_steps[row])


@kernel
def _put_line(out: Bytes, at: int, lines: Bytes, start: int) -> tuple[int, int]:
    """Copy the value that runs to the next newline. Also gives the start of the one after it."""
    while lines[start] != _NEWLINE:
        out[at] = lines[start]
        at += 1
        start += 1
    return at, start + 1


@kernel
def _put_decimal(out: Bytes, at: int, number: int) -> int:
    if number < 0:
        out[at] = _MINUS
        at, number = at + 1, -number
    length, rest = 1, number // 10
    while rest:
        length, rest = length + 1, rest // 10
    for position in range(at + length - 1, at - 1, -1):
        out[position] = _ZERO + number % 10
        number //= 10
    return at + length


@kernel
def write_json(columns: PredictionColumns, probabilities: Bytes, out: Bytes) -> int:
    """Write JSON Lines, and give their length."""
    at = next_id = next_label = next_probability = 0
    for row in range(len(columns.offsets)):
        at, next_id = _put_line(out, _put(out, at, _ID), columns.ids, next_id)
        at = _put_decimal(out, _put(out, at, _PARTITION), columns.partitions[row])
        at = _put_decimal(out, _put(out, at, _OFFSET), columns.offsets[row])
        at = _put(out, at, _PREDICTION)
        if columns.predicted[row] == NONE:
            at = _put(out, at, _NULL)
        else:
            at, _ = _put_line(
                out, at, columns.classes, columns.class_starts[columns.predicted[row]]
            )
        at = _put(out, at, _PROBABILITIES)
        for index in range(columns.known_classes[row]):
            if index:
                out[at] = _COMMA
                at += 1
            at, _ = _put_line(out, at, columns.classes, columns.class_starts[index])
            out[at] = _COLON
            at, next_probability = _put_line(out, at + 1, probabilities, next_probability)
        at, next_label = _put_line(out, _put(out, at, _LABEL), columns.labels, next_label)
        at = _put_decimal(out, _put(out, at, _MODEL_STEP), columns.model_steps[row])
        at = _put(out, at, _CLOSE)
    return at
