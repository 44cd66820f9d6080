"""Sets what a side input knows of an event beside the event's own fields.

Two fields of text are compared once they have been seen to hold the same values, as a login's `ip`
and a payment's `device.ip` do. Two numbers are compared if their names end in the same word.
"""

import bisect
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bodl.core.features.history.fading import signed_log
from bodl.core.side.ages import age_number
from bodl.core.side.entries import (
    LAST_EQUAL,
    LESS,
    NEVER_EQUAL,
    OVER,
    PLAIN,
    SAME,
    Entries,
    NameBook,
    collected,
    put,
)
from bodl.core.side.own_fields import NO_MARK, OwnFields
from bodl.native.arrays import Int64s, Structs
from bodl.native.jit import kernel

_MOST_PAIRS, _MOST_ON_TRIAL = 32, 256
_LEAST_MATCHES, _REVIEW_EVENTS, _KEPT_AT_REVIEW = 3, 64, 255 / 256
_MOST_NAMESAKES = 3


class Known(NamedTuple):
    """The entries that one input has for the events. Their features begin with their names."""

    numbers: Structs  # The latest values. `other` is the last word of the field.
    # The latest texts of a name, the newest first. `other` is the mark, and `value` the age.
    texts: Structs  # A table's have no age.


class FieldMatcher:
    """One input's."""

    def __init__(self, memory: dict[str, Any]) -> None:
        blank = {"events": 0, "matches": {}, "pairs": []}
        self._memory: dict[str, Any] = memory.setdefault("comparison", blank)

    def describe(
        self, known: Known, own: OwnFields, book: NameBook, *, learns: bool
    ) -> Iterator[Structs]:
        """Each event is compared by the pairs that the events before it have shown."""
        yield from collected(_compare_numbers, (known.numbers, own), 2 * len(known.numbers))
        changes = [(0, self._memory["pairs"]), *(self._note(known, own, book) if learns else ())]
        ends = [start for start, _ in changes[1:]] + [len(known.texts)]
        for (start, pairs), end in zip(changes, ends, strict=True):
            if pairs:
                numbered = np.array([list(map(book.number, it)) for it in pairs], np.int64)
                inputs = known.texts[start:end], numbered, own
                yield from collected(_compare_texts, inputs, 2 * (end - start))

    def _note(self, known: Known, own: OwnFields, book: NameBook) -> Iterator[tuple[int, Any]]:
        """Gives each new list of pairs, after the first of the texts for which it holds."""
        memory, words, done = self._memory, book.words, 0
        rows, starts = (it.tolist() for it in np.unique(known.texts["row"], return_index=True))
        [equal] = collected(_find_equal, (known.texts, own), len(known.texts))
        columns = zip(*(equal[it].tolist() for it in ("row", "name", "other")), strict=True)
        met = sorted({(row, f"{words[name]}\0{words[other]}") for row, name, other in columns})
        while done < len(rows):
            events, matches, pairs = memory["events"], memory["matches"], memory["pairs"]
            due = 1 if events < _REVIEW_EVENTS else _REVIEW_EVENTS - events % _REVIEW_EVENTS
            some = rows[done : done + due]
            first, end = (bisect.bisect_left(met, (it,)) for it in (some[0], some[-1] + 1))
            for _, pair in met[first:end]:
                if pair in matches or (len(matches) < 2 * _MOST_ON_TRIAL and pair.count("\0") == 1):
                    matches[pair] = matches.get(pair, 0.0) + 1
            memory["events"], done = events + len(some), done + len(some)
            if len(some) == due:
                self._review()
            if memory["pairs"] != pairs and done < len(rows):
                yield starts[done], memory["pairs"]

    def _review(self) -> None:
        """The pairs that match most are compared. One stays until others need its place."""
        memory, matches = self._memory, self._memory["matches"]
        best = sorted(matches, key=lambda it: (-matches[it], it))[:_MOST_ON_TRIAL]
        held = set(map("\0".join, memory["pairs"]))
        proven = [it for it in best if it in held or round(matches[it]) >= _LEAST_MATCHES]
        memory["pairs"] = [it.split("\0") for it in sorted(proven[:_MOST_PAIRS])]
        memory["matches"] = {it: matches[it] * _KEPT_AT_REVIEW for it in best}


@kernel
def _compare_numbers(numbers: Structs, own: OwnFields, out: Entries) -> None:
    for it in numbers:
        row, theirs, last_rank = it["row"], it["value"], -1
        for _ in range(_MOST_NAMESAKES if it["other"] else 0):
            first = -1
            for at in range(own.starts[row], own.starts[row + 1]):
                is_left = own.last_words[at] == it["other"] and own.ranks[at] > last_rank
                if is_left and (first < 0 or own.ranks[at] < own.ranks[first]):
                    first = at
            if first < 0:
                break
            other, value, last_rank = own.names[first], own.values[first], own.ranks[first]
            put(out, row, LESS, it["name"], other, signed_log(theirs - value))
            put(out, row, OVER, it["name"], other, signed_log(theirs) - signed_log(value))


@kernel
def _find_equal(texts: Structs, own: OwnFields, out: Entries) -> None:
    for it in texts:
        for at in range(own.starts[it["row"]], own.starts[it["row"] + 1]):
            if own.marks[at] == it["other"]:
                put(out, it["row"], PLAIN, it["name"], own.names[at], 1.0)


@kernel
def _compare_texts(texts: Structs, pairs: Int64s, own: OwnFields, out: Entries) -> None:
    end = 0
    while end < len(texts):
        latest, row, name = end, texts[end]["row"], texts[end]["name"]
        while end < len(texts) and texts[end]["row"] == row and texts[end]["name"] == name:
            end += 1
        for pair in range(len(pairs)):
            other, has_other, equal = pairs[pair, 1], False, end
            for at in range(own.starts[row], own.starts[row + 1] if pairs[pair, 0] == name else 0):
                if own.names[at] == other and own.marks[at] != NO_MARK:
                    has_other = True
                    for text in range(equal - 1, latest - 1, -1):
                        equal = text if texts[text]["other"] == own.marks[at] else equal
            if has_other:
                put(out, row, SAME, name, other, 1.0 if equal == latest else 0.0)
            if has_other and not math.isnan(texts[latest]["value"]):
                age = age_number(texts[min(equal, end - 1)]["value"])
                put(out, row, LAST_EQUAL + age if equal < end else NEVER_EQUAL, name, other, 1.0)
