"""JSON objects: one a line, spread over lines, or in one array of any size."""

import json
import re
from collections.abc import Iterator
from typing import Any

from bodl_producers.errors import SourceError, quoted
from bodl_producers.formats.rows import Line, Objects, Unreadable
from bodl_producers.formats.text import LONGEST_LINE
from bodl_schemas.rejection import Rejection, RejectionCause

_BETWEEN = re.compile(r"(?:[\s,\[\]\x1e]+|(?://|#|```).*)*")
_TOO_LONG = Rejection(
    RejectionCause.TOO_LARGE, f"The record is longer than {LONGEST_LINE:,} characters. Shorten it."
)
_TOO_DEEP = Rejection(
    RejectionCause.TOO_DEEP, "The record is nested too deeply to parse. Flatten it."
)
_DEEP_STAND_IN = '{"a":' * 201 + "0" + "}" * 201


def read_json(pieces: Iterator[Line]) -> Objects:
    return Objects(_objects(pieces))


def _objects(pieces: Iterator[Line]) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = json.JSONDecoder().raw_decode  # Unlike stricter parsers, it reads NaN.
    text, number = "", 1  # What is not read yet, and the line on which that starts.
    skipped = 0  # A line whose further pieces are of no use.
    for piece_number, piece in pieces:
        if piece_number == skipped:
            continue
        text, number = (text + piece, number) if text else (piece, piece_number)
        position = 0
        while (start := _skip(text, position)) < len(text):
            number += text.count("\n", position, start)
            position = start
            if text[start] != "{":
                raise SourceError(
                    f"line {number} has {quoted(text[start : start + 80].strip())} where a JSON "
                    'object should begin. Write each record as {"name": value, ...}.'
                )
            try:
                record, position = decode(text, start)
            except json.JSONDecodeError as error:
                unfinished = error.pos >= len(text) or not text.endswith("\n")
                if unfinished and len(text) - start < LONGEST_LINE:
                    break
                if not unfinished and (number != piece_number or len(text) - start < LONGEST_LINE):
                    raise _invalid(number, error.msg) from error
                record = Unreadable(_TOO_LONG, {"text": text})
            except RecursionError:
                record = Unreadable(_TOO_DEEP, decode(_DEEP_STAND_IN)[0])
            except ValueError as error:
                raise _invalid(number, "a number is too long") from error
            if isinstance(record, Unreadable):
                # Only where it has a line to itself is it known where the next record starts.
                if start or number != piece_number:
                    cause = record.rejection.message.partition(". ")[0]
                    raise SourceError(f"line {number} cannot be read. {cause}. Remove it.")
                position, skipped = len(text), number
            yield number, record
            number += text.count("\n", start, position)
        else:
            position = len(text)
        text = text[position:]
    if text:
        try:
            decode(text)
        except json.JSONDecodeError as error:
            raise _invalid(
                number, "it is cut short" if error.pos >= len(text) else error.msg
            ) from error


def _skip(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position


def _invalid(number: int, cause: str) -> SourceError:
    cause = cause.removesuffix(" at").removesuffix(" starting")
    return SourceError(
        f"the record at line {number} is not valid JSON ({cause}). Correct or remove it."
    )
