"""Sets what a side input knows of an event beside the event's own fields.

Two fields of text are compared once they have been seen to hold the same values, as a login's `ip`
and a payment's `device.ip` do. Two numbers are compared if their names end in the same word.
"""

import functools
import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from bodl.core.features.history.fading import signed_log
from bodl.core.side.ages import age_in_words
from bodl.read.batch import Features, FeatureValue

_MOST_PAIRS, _MOST_ON_TRIAL = 32, 256
_LEAST_MATCHES, _REVIEW_EVENTS, _KEPT_AT_REVIEW = 3, 64, 255 / 256
_MOST_NAMESAKES = 3
_LARGEST = 2.0**63
_POSITION = re.compile(r"\.\d{1,4}(?=\.|$)")
_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+")


def mark_of(text: str) -> int:
    """Short, since an entity keeps several for each field."""
    return zlib.crc32(text.casefold().encode(errors="surrogatepass"))


@functools.lru_cache(1 << 12)
def _last_word(field: str) -> str:
    words: list[str] = _WORD.findall(field)
    word = words[-1].lower() if words else ""
    return "" if word == "id" else word


@functools.lru_cache(1 << 15)
def _name_of(encoded: bytes) -> tuple[str, bool]:
    """Without the positions in arrays, and whether it had any."""
    name, positions = _POSITION.subn("", encoded.decode(errors="surrogatepass"))
    return name, positions > 0


class OwnFields:
    """An event's, which are decoded only if some input knows the event."""

    def __init__(self, parts: Sequence[tuple[Features, bytes]], row: int) -> None:
        self._parts, self._row = parts, row

    @functools.cached_property
    def values(self) -> tuple[dict[str, list[int]], dict[str, list[tuple[str, float]]]]:
        """By field the marks of its texts, and by their last word the numbers."""
        marks, numbers = dict[str, list[int]](), dict[str, list[tuple[str, float]]]()
        for features, text in self._parts:
            entries = slice(*features.starts[self._row : self._row + 2].tolist())
            spans, values = features.spans[entries].tolist(), features.values[entries].tolist()
            for (start, end, first, last), value in zip(spans, values, strict=True):
                name, is_member = _name_of(text[start:end])
                if first < last:
                    mark = mark_of(text[first:last].decode(errors="surrogatepass"))
                    marks.setdefault(name, []).append(mark)
                elif first < 0 and abs(value) < _LARGEST:
                    if value.is_integer():  # The other side may have it as a code.
                        marks.setdefault(name, []).append(mark_of(str(int(value))))
                    if not is_member and (word := _last_word(name)):
                        numbers.setdefault(word, []).append((name, value))
        return marks, numbers


class Known(NamedTuple):
    """What one input has for one event, by the name that its features begin with."""

    numbers: dict[str, tuple[str, float]]  # Its field, and the latest value.
    # The marks of the latest texts, the newest first. A table's have no age.
    texts: dict[str, dict[int, int | None]]


class Comparison:
    """One input's."""

    def __init__(self, memory: dict[str, Any]) -> None:
        blank = {"events": 0, "matches": {}, "pairs": []}
        self._memory: dict[str, Any] = memory.setdefault("comparison", blank)

    def describe(self, known: Known, own: OwnFields, features: dict[str, FeatureValue]) -> None:
        marks, numbers = own.values
        for name, (field, theirs) in known.numbers.items():
            for other, value in sorted(numbers.get(_last_word(field), ()))[:_MOST_NAMESAKES]:
                features[f"{name}:less {other}"] = signed_log(theirs - value)
                features[f"{name}:over {other}"] = signed_log(theirs) - signed_log(value)
        for name, other in self._memory["pairs"]:
            if (ages := known.texts.get(name)) and (its := marks.get(other)):
                latest = next(iter(ages))
                features[f"{name}:same as {other}"] = latest in its
                if ages[latest] is not None:
                    age_ms = next((age for mark, age in ages.items() if mark in its), None)
                    last = "never" if age_ms is None else age_in_words(age_ms)
                    features[f"{name}:last equal to {other}"] = last

    def note(self, known: Known, own: OwnFields) -> None:
        memory, matches = self._memory, self._memory["matches"]
        holders: dict[int, set[str]] = {}
        for other, marks in own.values[0].items():
            for mark in marks:
                holders.setdefault(mark, set()).add(other)
        met = {
            f"{name}\0{other}"
            for name, marks in known.texts.items()
            for mark in marks
            for other in holders.get(mark, ())
        }
        for pair in sorted(met):
            if pair in matches or (len(matches) < 2 * _MOST_ON_TRIAL and pair.count("\0") == 1):
                matches[pair] = matches.get(pair, 0.0) + 1
        memory["events"] += 1
        if memory["events"] < _REVIEW_EVENTS or not memory["events"] % _REVIEW_EVENTS:
            self._review()

    def _review(self) -> None:
        """The pairs that match most are compared. One stays until others need its place."""
        memory, matches = self._memory, self._memory["matches"]
        best = sorted(matches, key=lambda it: (-matches[it], it))[:_MOST_ON_TRIAL]
        held = set(map("\0".join, memory["pairs"]))
        proven = [it for it in best if it in held or round(matches[it]) >= _LEAST_MATCHES]
        memory["pairs"] = [it.split("\0") for it in sorted(proven[:_MOST_PAIRS])]
        memory["matches"] = {it: matches[it] * _KEPT_AT_REVIEW for it in best}
