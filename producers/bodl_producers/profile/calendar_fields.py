"""Tells the fields that only say what time it is, whose changes are no drift.

Such a field has the same value in record after record. In its first round, its steps look like
those of a version number or a switch, so its name or its values must speak of time too.
"""

import re
from collections.abc import Sequence

from bodl_producers.profile.names import words_of

_TIME_WORD = re.compile(
    r"(hour|time|part)ofday|dayof(week|month)|hour|hr|hod|day|weekday|wday|dow|(is)?weekend"
    r"|night|date|week|month"
)
_DAY_TEXT = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?|\d{4}-\d\d-\d\d.*", re.IGNORECASE
)
_SMALL_NUMBER = re.compile(r"\D?[0-3]?\d(\.0|:00|h)?")
_LARGEST_NUMBER = 53
_LEAST_STEPS = 4


def tells_the_time(
    name: str, category: str | None, value: float, switches: int, categories_in_step: Sequence[str]
) -> bool:
    """For a column that moves in step, as do the field's `categories_in_step`."""
    is_named = any(map(_TIME_WORD.fullmatch, words_of(name)))
    if category is None:
        counts_on = value.is_integer() and value > 0 and switches >= _LEAST_STEPS
        return abs(value) <= _LARGEST_NUMBER and (is_named or counts_on)
    numbers = sum(bool(_SMALL_NUMBER.fullmatch(text)) for text in categories_in_step)
    return is_named or bool(_DAY_TEXT.fullmatch(category)) or numbers >= _LEAST_STEPS
