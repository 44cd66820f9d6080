"""Which numbers, codes and times a stream has, and their values in each event."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bodl.core.features.history.aggregate import Fields
from bodl.core.features.history.walk import is_usable
from bodl.core.features.lists import has_index
from bodl.native.arrays import Doubles, Int64s, Keys, Structs
from bodl.native.jit import inlined, kernel
from bodl.read.batch import Features, is_category, number_key
from bodl.read.codec.fast.times import seconds_in
from bodl_schemas.times import UNITS_PER_SECOND

MOST_FIELDS = 256
MOST_TIMES = 8
MOST_ADMISSIONS = 16  # Between two reviews. Each one makes a new plan.
_PRESENCE_KEPT = 1 / 2  # At each review.
_LEAST_PRESENCE = 2.0**-12
_YEAR_S = 365.25 * 86_400
_EARLIEST_S, _NEAR_S = 1e8, 20 * _YEAR_S
_DATE_BYTES, _DASH = len("2024-01-31"), ord("-")

FIELD = np.dtype(
    [
        ("key", np.uint64),  # Its name's, and odd if it holds text.
        # Fading counts of the events that had it, and of those in which it looked like a time.
        ("presence", np.float64),
        ("as_time", np.float64),
        ("is_time", np.bool_),
    ]
)
CENSUS_FIELDS = [
    ("admissions", np.int64),  # Since the last review.
    ("turned_away", np.bool_),
    ("last_admitted", np.uint64),
]


class FieldValues(NamedTuple):
    """Where the values of a run of steps go."""

    operand_places: Int64s  # By field, or -1 if no lane reads it.
    source_places: Int64s
    operands: Doubles  # [step, place]
    sources: Keys  # [step, place]. The entities come first.


@inlined
def as_seconds(number: float) -> float:
    """Since 1970. Size tells the unit."""
    for below, per_second in UNITS_PER_SECOND:
        if abs(number) < below:
            return float(number / per_second)
    return math.nan


@inlined
def _field_key(features: Features, entry: int) -> np.uint64:
    key, span = features.keys[entry], features.spans[entry]
    if is_category(key):
        return number_key(features.text, span[0], span[1]) | np.uint64(1)
    return np.uint64(key)


@inlined
def _place_of(fields: Structs, key: np.uint64) -> int:
    low, high = 0, len(fields)
    while low < high:
        middle = (low + high) // 2
        if fields[middle]["key"] == key:
            return middle
        low, high = (middle + 1, high) if fields[middle]["key"] < key else (low, middle)
    return -1


@inlined
def _number_in(features: Features, entry: int) -> float:
    """Text is a number only if it is a date."""
    start, end = features.spans[entry, 2], features.spans[entry, 3]
    if not is_category(features.keys[entry]):
        return float(features.values[entry])
    is_date = end - start >= _DATE_BYTES and features.text[start + 4] == _DASH
    return (
        seconds_in(features.text, int(np.int64(start)), int(np.int64(end)))[0]
        if is_date
        else math.nan
    )


@inlined
def _is_newcomer(fields: Structs, features: Features, entry: int) -> bool:
    """An array's members are left to `lists.py`, which adds them up."""
    if not is_usable(features.values[entry]) or _place_of(fields, _field_key(features, entry)) >= 0:
        return False
    return not has_index(features.text, features.spans[entry, 0], features.spans[entry, 1])


@kernel
def _mark_newcomers(fields: Structs, features: Features, first: int, keys: Keys) -> None:
    for at in range(len(keys)):
        if _is_newcomer(fields, features, first + at):
            keys[at] = _field_key(features, first + at)


@kernel
def find_newcomer(fields: Structs, features: Features, rows: Int64s) -> int:
    """The first step whose event has a field that the census lacks, or the number of steps."""
    for at, row in enumerate(rows):
        for entry in range(features.starts[row], features.starts[row + 1] if row >= 0 else 0):
            if _is_newcomer(fields, features, entry):
                return at
    return len(rows)


@kernel
def read_fields(
    fields: Structs, features: Features, rows: Int64s, times_ms: Int64s, to: FieldValues, peek: bool
) -> None:
    for at, row in enumerate(rows):
        for entry in range(features.starts[row], features.starts[row + 1] if row >= 0 else 0):
            place = _place_of(fields, _field_key(features, entry))
            if place < 0 or not is_usable(features.values[entry]):
                continue
            number = _number_in(features, entry)
            if to.operand_places[place] >= 0:
                to.operands[at, to.operand_places[place]] = number
            if to.source_places[place] >= 0:
                to.sources[at, to.source_places[place]] = features.keys[entry]
            if not peek:
                is_near = abs(as_seconds(number) - times_ms[at] / 1000) < _NEAR_S
                is_date = is_category(features.keys[entry]) and is_usable(number)
                fields[place]["presence"] += 1
                fields[place]["as_time"] += is_date or (is_near and number >= _EARLIEST_S)


class Census:
    """The fields are in the order of their keys."""

    def __init__(self, fields: Structs, names: list[str]) -> None:
        self.fields, self.names = fields, names

    def is_open(self, stream: Structs) -> bool:
        return len(self.names) < MOST_FIELDS and bool(stream[0]["admissions"] < MOST_ADMISSIONS)

    def admit(self, features: Features, row: int, stream: Structs) -> None:
        """Take in as many of the row's fields as fit."""
        first, end = features.starts[row : row + 2].tolist()
        keys = np.zeros(end - first, np.uint64)
        _mark_newcomers(self.fields, features, first, keys)
        new = np.flatnonzero(keys)
        # Admission goes round the keys, so that each of very many fields gets its turn.
        new = new[np.argsort(keys[new] - stream["last_admitted"] - np.uint64(1))]
        new = new[: MOST_FIELDS - len(self.names)]
        stream["last_admitted"] = keys[new[-1]]
        stream["admissions"] += 1
        spans, text = features.spans[first + new, :2].tolist(), features.text
        names = [text[start:end].tobytes().decode(errors="surrogatepass") for start, end in spans]
        added = np.zeros(len(new), FIELD)
        added["key"] = keys[new]
        self._add(added, names)

    def _add(self, added: Structs, names: list[str]) -> None:
        self.fields, self.names = np.concatenate((self.fields, added)), self.names + names
        self._keep(np.argsort(self.fields["key"]))

    def absorb(self, other: "Census") -> None:
        new = np.flatnonzero(~np.isin(other.fields["key"], self.fields["key"]))
        new = new[np.argsort(-other.fields["presence"][new], kind="stable")]
        new = new[: max(MOST_FIELDS - len(self.names), 0)]
        self._add(other.fields[new], [other.names[it] for it in new.tolist()])

    def review(self, stream: Structs, needed: Callable[[], set[str]]) -> None:
        """Absent fields leave. If some were turned away, so do those that are not `needed`."""
        fields = self.fields
        # Once a time, it takes far fewer to stay one.
        least = fields["presence"] * np.where(fields["is_time"], 1 / 16, 1 / 3)
        fields["is_time"] = np.where(least > 0, fields["as_time"] > least, fields["is_time"])
        stays = fields["presence"] >= _LEAST_PRESENCE
        if stream[0]["turned_away"]:
            stays &= np.array(list(map(needed().__contains__, self.names)), np.bool_)
        self._keep(np.flatnonzero(stays))
        self.fields["presence"] *= _PRESENCE_KEPT
        self.fields["as_time"] *= _PRESENCE_KEPT
        stream["admissions"], stream["turned_away"] = 0, False

    def _keep(self, places: Int64s) -> None:
        self.fields, self.names = self.fields[places], [self.names[it] for it in places.tolist()]

    def places(self) -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
        """Of the numbers, the codes and the times, by name."""
        numbers, codes, times = found = dict[str, int](), dict[str, int](), dict[str, int]()
        for place, (key, is_time) in enumerate(self.fields[["key", "is_time"]].tolist()):
            is_time = is_time and len(times) < MOST_TIMES
            (times if is_time else codes if key % 2 else numbers)[self.names[place]] = place
        return found

    def listed(self, entities: Mapping[str, str]) -> Fields:
        numbers, codes, times = (sorted(it.keys() - entities.keys()) for it in self.places())
        return Fields(entities, numbers, codes, times)
