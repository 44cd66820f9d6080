"""JSON objects: one a line, spread over lines, or in one array of any size."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from bodl_producers.errors import SourceError, quoted
from bodl_producers.formats.rows import Line, Objects, Unreadable
from bodl_producers.formats.text import LONGEST_LINE
from bodl_schemas.rejection import Rejection, RejectionCause
from bodl_schemas.shapes import from_json_text

_BETWEEN = re.compile(r"(?:[\s,\[\]\x1e]+|(?://|#|```).*)*")
_TOO_LONG = Rejection(
    RejectionCause.TOO_LARGE, f"The record is longer than {LONGEST_LINE:,} characters. Shorten it."
)
_TOO_DEEP = Rejection(
    RejectionCause.TOO_DEEP, "The record is nested too deeply to parse. Flatten it."
)
_LONG_RECORD = 1 << 16
_DEEP_STAND_IN = '{"a":' * 201 + "0" + "}" * 201


def read_json(pieces: Iterator[Line]) -> Objects:
    return Objects(_objects(pieces))


def _objects(pieces: Iterator[Line]) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = json.JSONDecoder().raw_decode  # Unlike stricter parsers, it reads NaN.
    text, number = "", 1  # What is not read yet, and the line on which that starts.
    skipped = 0  # A line whose further pieces are of no use.
    retry_at = 0  # A long record of many lines is not parsed anew for each.
    for piece_number, piece in chain(pieces, [(-1, "")]):
        if piece_number == skipped:
            continue
        number = number if text else piece_number
        text += piece
        if piece and len(text) < retry_at:
            continue
        position = 0
        while (start := _skip(text, position)) < len(text):
            number += text.count("\n", position, start)
            position = start
            if not text.startswith(("{", '"{', '"\\"'), start):
                raise _not_an_object(number, text[start:])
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
            if not isinstance(record := from_json_text(record), dict):
                raise _not_an_object(number, text[start:])
            if isinstance(record, Unreadable):
                # Only where it has a line to itself is it known where the next record starts.
                if start or number != piece_number:
                    cause = record.rejection.message.partition(". ")[0]
                    raise SourceError(
                        f"line {number} cannot be read. {cause}. Remove it or, if it wraps the "
                        "events in an array, write those one to a line."
                    )
                position, skipped = len(text), number
            yield number, record
            number += text.count("\n", start, position)
        else:
            position = len(text)
        text = text[position:]
        retry_at = min(2 * len(text), LONGEST_LINE) if len(text) > _LONG_RECORD else 0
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


def _not_an_object(number: int, text: str) -> SourceError:
    return SourceError(
        f"line {number} has {quoted(text[:80].strip())} where a JSON object should begin. "
        'Write each record as {"name": value, ...}.'
    )


def _invalid(number: int, cause: str) -> SourceError:
    cause = cause.removesuffix(" at").removesuffix(" starting")
    return SourceError(
        f"the record at line {number} is not valid JSON ({cause}). Correct or remove it."
    )
