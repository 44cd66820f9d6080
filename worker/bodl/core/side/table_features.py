"""From a table's stored rows to the features of the events that they belong to."""

import math
from collections.abc import Sequence

import numpy as np

from bodl.core.side.ages import DISTANCE, distance
from bodl.core.side.comparison import Known
from bodl.core.side.entries import PLAIN, TIME_AFTER, Entries, NameBook, collected, put, set_span
from bodl.core.side.keeper import Described, Met
from bodl.core.side.own_fields import last_word, marks_of
from bodl.core.side.unpacking import FLAG, TEXT, WHOLE, unpack
from bodl.native.arrays import Structs, struct_of
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME

# A name may end in one of these, or in DISTANCE for a date. Its value is then a time.
CHANGED, ADDED = ":changed", "row:added"
PART = -1  # As a field's number: the value is a hash of one part of the key, to erase the row by.
# `note` names the time of a change, and is 0 for any other field.
_FIELD = struct_of(np.int64, "name", "last_word", "note", "is_date")


def wording_of(fields: Sequence[str], prefix: str, book: NameBook) -> Structs:
    """The numbers of the words in the fields' features."""
    described = []
    for field in fields:
        name = prefix + field
        note = " ".join(name.rsplit(":", 1)) if field.endswith((CHANGED, ADDED)) else ""
        described.append(
            (*map(book.number, (name, last_word(field), note)), name.endswith(DISTANCE))
        )
    return np.array(described, _FIELD)


def table_features(met: Met, wording: Structs) -> Described:
    guesses = [len(met.data) // 6] * 4
    fields, derived, numbers, texts = collected(_describe, (met, wording), *guesses)
    texts["other"] = marks_of(met.data, texts["span"])
    matches = int(np.count_nonzero(np.diff(met.starts)))
    return Described(fields, derived, Known(numbers, texts), matches)


@kernel
def _describe(
    met: Met, wording: Structs, fields: Entries, derived: Entries, numbers: Entries, texts: Entries
) -> None:
    for event in range(len(met.rows)):
        row, at, end = met.rows[event], met.starts[event], met.starts[event + 1]
        now_ms, own_ms = met.times_ms[event], met.own_times_ms[event]
        if at < end:
            at = unpack(met.data, unpack(met.data, at)[2])[2]  # Past the owner.
        while at < end:
            _, number, at = unpack(met.data, at)
            kind, value, at = unpack(met.data, at)
            if number == PART:
                break
            field = wording[int(number)]
            if kind == WHOLE and field["note"]:
                if now_ms != NO_TIME:
                    after = distance(min(value, float(now_ms)), float(now_ms))
                    put(derived, row, TIME_AFTER, field["note"], 0, after)
            elif kind == WHOLE and field["is_date"]:
                if own_ms != NO_TIME:
                    put(derived, row, PLAIN, field["name"], 0, distance(value, float(own_ms)))
            elif kind == TEXT:
                start, at = at, at + int(value)
                put(fields, row, PLAIN, field["name"], 0, 1.0)
                set_span(fields, start, at)
                put(texts, row, PLAIN, field["name"], 0, math.nan)
                set_span(texts, start, at)
            else:
                put(fields, row, PLAIN, field["name"], 0, value)
                if kind != FLAG:
                    put(numbers, row, PLAIN, field["name"], field["last_word"], value)
