"""Tells the fields that only say what time it is, whose changes are no drift.

Such a field has the same value in record after record. In its first round, its steps look like
those of a version number or a switch, so its name or its values must speak of time too.
"""

import re
from collections.abc import Sequence

from bodl.native.arrays import Struct

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TIME_WORD = re.compile(
    r"(hour|time|part)ofday|dayof(week|month)|hour|hr|hod|day|weekday|wday|dow|(is)?weekend"
    r"|night|date|week|month"
)
_DAY_TEXT = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|\d{4}-\d\d-\d\d.*", re.IGNORECASE
)
_SMALL_NUMBER = re.compile(r"\D?[0-3]?\d(\.0|:00|h)?")
_LARGEST_NUMBER = 53
_MOST_SWITCHES = 0.1  # As a share of the records that set the column.
_LEAST_STEPS = 4


def moves_in_step(column: Struct) -> bool:
    return bool(column.switches <= 1 + _MOST_SWITCHES * column.seen)


def tells_the_time(
    name: str, category: str | None, column: Struct, categories_in_step: Sequence[str]
) -> bool:
    """`categories_in_step` are those of the same field whose columns move in step."""
    if not moves_in_step(column):
        return False
    is_named = any(_TIME_WORD.fullmatch(word.lower()) for word in _WORDS.findall(name))
    if category is None:
        value = float(column.previous)
        counts_on = value.is_integer() and value > 0 and column.switches >= _LEAST_STEPS
        return abs(value) <= _LARGEST_NUMBER and (is_named or bool(counts_on))
    numbers = sum(bool(_SMALL_NUMBER.fullmatch(text)) for text in categories_in_step)
    return is_named or bool(_DAY_TEXT.fullmatch(category)) or numbers >= _LEAST_STEPS
