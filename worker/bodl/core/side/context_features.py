"""From what context has stored of an event's subjects to the event's features."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.core.features.history.fading import exp_of_minus, signed_log
from bodl.core.side.ages import MINUTE_MS, SPANS_MS, age_number, distance
from bodl.core.side.comparison import Known
from bodl.core.side.entries import (
    AGE,
    CHANGE,
    LATEST,
    LATEST_KIND,
    MEAN,
    NO_ENTRIES,
    PLAIN,
    TIME_AFTER,
    TOTAL,
    Entries,
    NameBook,
    collected,
    put,
)
from bodl.core.side.keeper import Described, Met
from bodl.core.side.kinds import COUNT, DATE, NUMBER, Kinds
from bodl.core.side.own_fields import last_word
from bodl.core.side.unpacking import unpack
from bodl.native.arrays import Doubles, Flags, Int64s, Structs, struct_of
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME

_SKEW_MS = 5 * MINUTE_MS  # Context from further beyond an event's time has come out of its turn.
_FORMS = COUNT, NUMBER, DATE
_COUNT, _NUMBER, _DATE = range(3)
_SPANS = len(SPANS_MS)
_LONGEST_TALLY = 2 * _SPANS + 3
# `field` is the place of the field whose value it is, or -1. `word` is that value, or else the last
# word of its name. `rank` is by the alphabet, and `ended` as in `Kinds`.
_KIND = struct_of(np.int64, "form", "field", "word", "rank", "ended")


class Wording(NamedTuple):
    """The numbers of the words that begin a context's features."""

    kinds: Structs
    first_names: Int64s  # By subject.
    kind_names: Int64s  # By subject and kind.
    field_names: Int64s  # By subject and field.

    @classmethod
    def of(cls, kinds: Kinds, subjects: Sequence[str], book: NameBook) -> "Wording":
        def named(names: Sequence[str]) -> Int64s:
            numbers = [[book.number(f"{name} of {it}") for name in names] for it in subjects]
            return np.array(numbers, np.int64)

        names, described = [it.name for it in kinds.ever], []
        ranks = {name: rank for rank, name in enumerate(sorted(names))}
        for (name, form, field), ended in zip(kinds.ever, kinds.ended, strict=True):
            place = -1 if field is None else kinds.fields.index(field)
            word = last_word(name) if field is None else name[len(field) + 1 :]
            described.append((_FORMS.index(form), place, book.number(word), ranks[name], ended))
        firsts = named(["first record"]).ravel()
        return cls(np.array(described, _KIND), firsts, named(names), named(kinds.fields))


def context_features(met: Met, wording: Wording) -> Described:
    has_any = np.zeros(len(met.rows), np.bool_)
    fields = wording.field_names.shape[1]
    scratch = np.empty(_LONGEST_TALLY), np.empty(fields, np.int64), np.empty(fields)
    size = len(met.data)  # The guesses are what the shortest values would give.
    derived, *known = collected(
        _describe, (met, wording, has_any, *scratch), size // 7, size // 70, size // 10
    )
    return Described(NO_ENTRIES, derived, Known(*known), int(has_any.sum()))


@kernel
def _describe(
    met: Met,
    wording: Wording,
    has_any: Flags,
    tally: Doubles,
    latest_kinds: Int64s,
    latest_ms: Doubles,
    out: Entries,
    numbers: Entries,
    texts: Entries,
) -> None:
    data, kinds = met.data, wording.kinds
    for value in range(len(met.starts) - 1):
        event, subject = divmod(value, len(wording.first_names))
        if met.starts[value] == met.starts[value + 1] or met.times_ms[event] == NO_TIME:
            continue
        row, now_ms = met.rows[event], float(met.times_ms[event])
        _, first_ms, at = unpack(data, unpack(data, met.starts[value])[2])
        if first_ms > now_ms + _SKEW_MS:
            continue
        has_any[event] = True
        put(out, row, AGE + age_number(now_ms - first_ms), wording.first_names[subject], 0, 1.0)
        for field in range(len(latest_kinds)):
            latest_kinds[field] = -1
        _, tallies, at = unpack(data, at)
        for _tally in range(int(tallies)):
            _, number, at = unpack(data, at)
            _, length, at = unpack(data, at)
            for place in range(int(length)):
                _, tally[place], at = unpack(data, at)
            kind, name = kinds[int(number)], wording.kind_names[subject, int(number)]
            age_ms, form, field = now_ms - tally[0], kind["form"], kind["field"]
            if met.records[event] > kind["ended"] or age_ms < -_SKEW_MS:
                continue
            if form == _DATE:
                if met.own_times_ms[event] != NO_TIME:
                    after = distance(tally[1], float(met.own_times_ms[event]))
                    put(out, row, TIME_AFTER, name, 0, after)
                continue
            for span in range(_SPANS):
                left = exp_of_minus(age_ms / SPANS_MS[span]) if age_ms > 0 else 1.0
                total = tally[1 + span + _SPANS * (form == _NUMBER)]
                put(out, row, TOTAL + span, name, 0, total * left)
            if form == _COUNT:
                put(out, row, AGE + age_number(age_ms), name, 0, 1.0)
                if field >= 0 and (
                    latest_kinds[field] < 0
                    or (tally[0], kind["rank"])
                    > (latest_ms[field], kinds[latest_kinds[field]]["rank"])
                ):
                    latest_kinds[field], latest_ms[field] = int(number), tally[0]
                continue
            for span in range(_SPANS):
                put(out, row, MEAN + span, name, 0, tally[1 + _SPANS + span] / tally[1 + span])
            put(out, row, LATEST, name, 0, tally[-2])
            put(numbers, row, PLAIN, name, kind["word"], tally[-2])
            if not math.isnan(tally[-1]):
                put(out, row, CHANGE, name, 0, signed_log(tally[-2] - tally[-1]))
        for field in range(len(latest_kinds)):
            if latest_kinds[field] >= 0:
                word = kinds[latest_kinds[field]]["word"]
                put(out, row, LATEST_KIND, wording.field_names[subject, field], word, 1.0)
        _, fields, at = unpack(data, at)
        for _field in range(int(fields)):
            _, number, at = unpack(data, at)
            _, length, at = unpack(data, at)
            for _text in range(int(length)):
                _, mark, at = unpack(data, unpack(data, at)[2])
                _, seconds, at = unpack(data, at)
                age_ms = now_ms - 1000 * seconds
                if age_ms >= -_SKEW_MS:
                    name = wording.field_names[subject, int(number)]
                    put(texts, row, PLAIN, name, int(mark), age_ms)
