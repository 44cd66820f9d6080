"""What kernels find for a batch's events, and how that becomes features.

A kernel handles no names. It gives a feature's form, and the numbers of the words that fill it in.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.core.side.ages import AGES, DISTANCE, SPANS
from bodl.native.arrays import Bytes, Int32s, Int64s, Structs
from bodl.native.jit import inlined, kernel, subroutine
from bodl.read.batch import FeatureRow, Features, category_key, features_from_rows

_FORMS: list[tuple[str, str | None]] = []  # Patterns of a name and of a category.


def _forms(names: Iterable[str], categories: Sequence[str | None] = (None,)) -> int:
    """The number of the first."""
    first = len(_FORMS)
    _FORMS.extend((name, category) for name in names for category in categories)
    return first


PLAIN, AGE = _forms(["{0}"]), _forms(["{0}"], AGES)
TIME_AFTER, CHANGE = _forms(["{0}" + DISTANCE]), _forms(["{0}:change"])
TOTAL, MEAN = (_forms(f"{{0}}:{word} {it}" for it in SPANS) for word in ("in", "mean of"))
LATEST, LATEST_KIND = _forms(["{0}:latest"]), _forms(["{0}:latest"], ["{1}"])
LESS, OVER, SAME = (_forms([f"{{0}}:{it} {{1}}"]) for it in ("less", "over", "same as"))
NEVER_EQUAL, LAST_EQUAL = (_forms(["{0}:last equal to {1}"], it) for it in (["never"], AGES))

ENTRY = np.dtype(
    [
        *((name, np.int32) for name in ("row", "form", "name")),
        ("other", np.uint32),
        ("span", np.int32, 2),  # Of a category that no form spells, in the stored values.
        ("value", np.float64),
    ]
)
NO_ENTRIES = np.zeros(0, ENTRY)
_WORD_BITS, _MOST_KEPT = 28, 1 << 16
_FILTER_BITS = 13


class Entries(NamedTuple):
    """A kernel's output, in the order of rows. It goes on counting when it is full."""

    items: Structs
    used: Int64s  # One number.


@subroutine
def put(out: Entries, row: int, form: int, name: int, other: int, value: float) -> None:
    if out.used[0] < len(out.items):
        it = out.items[out.used[0]]
        it["row"], it["form"], it["name"], it["other"], it["value"] = row, form, name, other, value
        it["span"][0] = it["span"][1] = -1
    out.used[0] += 1


@inlined
def set_span(out: Entries, start: int, end: int) -> None:
    """Of the last entry."""
    if out.used[0] <= len(out.items):
        span = out.items[out.used[0] - 1]["span"]
        span[0], span[1] = start, end


def collected(find: Callable[..., Any], inputs: Sequence[Any], *guesses: int) -> list[Structs]:
    """Call a kernel with these inputs and an output for each guess, and again if one was short."""
    while True:
        outputs = [Entries(np.empty(it, ENTRY), np.zeros(1, np.int64)) for it in guesses]
        find(*inputs, *outputs)
        guesses = tuple(it.used.item() for it in outputs)
        if all(count <= len(it.items) for count, it in zip(guesses, outputs, strict=True)):
            return [it.items[:count] for count, it in zip(guesses, outputs, strict=True)]


class NameBook:
    """It numbers words, and spells each feature once. It is no state: a new one does as well."""

    def __init__(self) -> None:
        self.words: list[str] = [""]
        self._numbers = {"": 0}
        # A row of `_names` and a number of its name for each code. They are sorted by code.
        self._codes, self._names = np.array([-1], np.int64), features_from_rows([{"": 0}])
        self._namesakes = np.zeros(1, np.int32)

    @property
    def is_full(self) -> bool:
        return max(len(self.words), len(self._codes)) > _MOST_KEPT

    def number(self, word: str) -> int:
        if (number := self._numbers.setdefault(word, len(self.words))) == len(self.words):
            self.words.append(word)
        return number

    def features(self, parts: Sequence[Structs], rows: int, values: Bytes) -> Features:
        """Of two entries with one name in a row, the first stands."""
        entries = np.concatenate([it.view(np.uint8) for it in (NO_ENTRIES, *parts)]).view(ENTRY)
        places, count = np.empty(len(entries), np.int64), len(entries)
        while missing := _look_up(entries, self._codes, places):
            self._spell(np.unique(places[:missing]))
        out = _room(rows, count, np.concatenate([self._names.text, values]))
        order = np.argsort(entries["row"], kind="stable")
        last_rows = np.full(len(self.words), -1, np.int32)
        size = _lay_out(entries, order, places, self._names, self._namesakes, last_rows, out)
        return _cut(out, size)

    def _spell(self, codes: Int64s) -> None:
        rows, namesakes = list[FeatureRow](), self._namesakes.tolist()
        for code in codes.tolist():
            words = [self.words[(code >> it) % (1 << _WORD_BITS)] for it in (_WORD_BITS, 0)]
            pattern, category = _FORMS[code >> 2 * _WORD_BITS]
            name = pattern.format(*words)
            rows.append({name: category.format(*words) if category else 0})
            namesakes.append(self.number(name))
        codes, old, new = np.append(self._codes, codes), self._names, features_from_rows(rows)
        order = codes.argsort()
        self._codes, self._namesakes = codes[order], np.array(namesakes, np.int32)[order]
        new.spans[new.spans >= 0] += len(old.text)
        self._names = Features(
            np.arange(len(codes) + 1),
            np.append(old.keys, new.keys)[order],
            np.zeros(len(codes)),
            np.vstack([old.spans, new.spans])[order],
            np.append(old.text, new.text),
        )


@kernel
def _look_up(entries: Structs, codes: Int64s, places: Int64s) -> int:
    """Says how many codes are missing. If any are, `places` begins with those."""
    missing = 0
    for at in range(len(entries)):
        it, low, width = entries[at], 0, len(codes)
        code = (np.int64(it["form"]) << _WORD_BITS | it["name"]) << _WORD_BITS | it["other"]
        while width > 1:
            low += width // 2 * (codes[low + width // 2] <= code)
            width -= width // 2
        places[at] = low
        if codes[low] != code:
            places[missing] = code
            missing += 1
    return missing


@inlined
def _copy(source: Features, entry: int, out: Features, at: int, text_start: int) -> None:
    out.keys[at], out.values[at] = source.keys[entry], source.values[entry]
    for edge in range(4):
        position = source.spans[entry, edge]
        out.spans[at, edge] = position + text_start if position >= 0 else position


@kernel
def _lay_out(
    entries: Structs,
    order: Int64s,
    places: Int64s,
    names: Features,
    namesakes: Int32s,
    last_rows: Int32s,
    out: Features,
) -> int:
    size = 0
    for at in order:
        it, place = entries[at], places[at]
        if last_rows[namesakes[place]] == it["row"]:
            continue
        last_rows[namesakes[place]] = it["row"]
        _copy(names, place, out, size, 0)
        out.values[size] = it["value"]
        if it["span"][0] >= 0:
            start, end = it["span"][0] + len(names.text), it["span"][1] + len(names.text)
            out.spans[size, 2], out.spans[size, 3] = start, end
            out.keys[size] = category_key(names.keys[place], out.text, start, end)
        size += 1
        out.starts[it["row"] + 1] = size
    for row in range(1, len(out.starts)):
        out.starts[row] = max(out.starts[row], out.starts[row - 1])
    return size


@kernel
def _extend(own: Features, more: Features, last_rows: Int32s, out: Features) -> int:
    """`last_rows` is a filter by a key's top bits, which spares most keys the search."""
    size, shift = 0, np.uint64(64 - _FILTER_BITS)
    for row in range(len(own.starts) - 1):
        for entry in range(own.starts[row], own.starts[row + 1]):
            last_rows[own.keys[entry] >> shift] = row
            _copy(own, entry, out, size, 0)
            size += 1
        for entry in range(more.starts[row], more.starts[row + 1]):
            is_taken = False
            if last_rows[more.keys[entry] >> shift] == row:
                for other in range(own.starts[row], own.starts[row + 1]):
                    is_taken |= own.keys[other] == more.keys[entry]
            if not is_taken:
                _copy(more, entry, out, size, len(own.text))
                size += 1
        out.starts[row + 1] = size
    return size


def extended(features: Features, more: Features) -> Features:
    """Each row, followed by those features of the same row of `more` that it lacks."""
    if not len(more.keys):
        return features
    text = np.concatenate([features.text, more.text])
    out = _room(features.rows, len(features.keys) + len(more.keys), text)
    return _cut(out, _extend(features, more, np.full(1 << _FILTER_BITS, -1, np.int32), out))


def _room(rows: int, size: int, text: Bytes) -> Features:
    starts, keys = np.zeros(rows + 1, np.int64), np.empty(size, np.uint64)
    return Features(starts, keys, np.empty(size), np.empty((size, 4), np.int32), text)


def _cut(out: Features, size: int) -> Features:
    return Features(out.starts, out.keys[:size], out.values[:size], out.spans[:size], out.text)
