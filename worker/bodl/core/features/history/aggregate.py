"""The seam: an aggregate is something kept about a key. Each is one file in `aggregates/`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from bodl.core.features.history.walk import Walk
from bodl.native.arrays import Doubles, Structs
from bodl.native.binding import Bound
from bodl.text import printable

ENTITY_CELL_BYTES, LINK_CELL_BYTES = 24, 36
_LONGEST_VALUE = 60
_UNITS = (("years", 365.25 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60))


class Home(Enum):
    """Where an aggregate keeps its state."""

    HEAD = auto()  # In the fixed part of every entity's row. It is always kept, with no trial.
    ENTITY = auto()  # In a cell of the entity's row.
    LINK = auto()  # In the row of a code's value, or of a pair.
    NOWHERE = auto()


class Reads(Enum):
    """What a candidate's operand names."""

    NOTHING = auto()
    NUMBER = auto()
    PARTNER = auto()  # An entity field or a code.
    TIMES = auto()  # Its subject is a time too.


class Fields(NamedTuple):
    """What a stream has, by name."""

    entities: Mapping[str, str]  # For each entity field, the first that shares its history.
    numbers: Sequence[str]
    codes: Sequence[str]
    times: Sequence[str]
    label_is_number: bool = False

    @property
    def groups(self) -> list[str]:
        return sorted(set(self.entities.values()))


class Candidate(NamedTuple):
    family: str
    subject: str
    operand: str = ""


class Detail(NamedTuple):
    """One feature of an event, taken apart again."""

    template: str
    label: str
    category: str | None
    value: float


class Told(NamedTuple):
    """What one candidate has said of an event."""

    operand: str  # Ready to be shown.
    details: Sequence[Detail]
    own_value: float | None  # The operand's, if it is a number.

    @property
    def values(self) -> dict[str, float]:
        return {detail.template: detail.value for detail in self.details}


class Twins(NamedTuple):
    """The cells that two models have for the same keys."""

    newer: Structs
    older: Structs
    fading: Doubles  # [key, span]: what is left of the older one's counts at the newer one's time.


Kernel = Callable[[Bound[Walk], Structs, Structs, Structs], None]


class Aggregate(NamedTuple):
    name: str
    home: Home
    # Its features' names. They may hold {operand}, and {label} or {third} for a class.
    details: tuple[str, ...]
    take: Kernel  # Of a walk, its lanes, the cells and one blank cell.
    words: Callable[[Told], str]
    candidates: Callable[[Fields], Iterable[tuple[str, str]]] = lambda fields: ()
    reads: Reads = Reads.NOTHING
    cell: np.dtype[Any] = np.dtype([("unused", np.uint8)])
    merge: Callable[[Twins], Structs] = lambda twins: twins.newer
    counts_classes: bool = False  # Its cell depends on the order in which the classes came.
    is_presumed: bool = False  # Its features go together, and are given until they have failed.
    for_numbers: bool | None = None  # Whether it needs a label that is a number, or a class.


def cell_type(size: int, *fields: tuple[Any, ...]) -> np.dtype[Any]:
    spare = size - np.dtype(list(fields)).itemsize
    return np.dtype([*fields, *[("spare", np.uint8, spare)] * bool(spare)])


def each_group(fields: Fields) -> list[tuple[str, str]]:
    return [(group, "") for group in fields.groups]


def each_number(fields: Fields) -> list[tuple[str, str]]:
    return [(group, number) for group in fields.groups for number in fields.numbers]


def shown(text: str) -> str:
    return printable(text, _LONGEST_VALUE)


def number_in_words(value: float) -> str:
    return f"{value:,.2f}".removesuffix(".00") if 1 <= abs(value) < 1e15 else f"{value:.3g}"


def count_in_words(log_count: float, thing: str) -> str:
    count = round(math.expm1(log_count))
    return f"{count:,} {thing}{'s' * (count != 1)}"


def duration_in_words(log_seconds: float) -> str:
    seconds = math.expm1(abs(log_seconds))
    unit, size = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / size:.3g} {unit}"


def times_in_words(log_ratio: float) -> str:
    return f"{number_in_words(float(f'{math.exp(log_ratio):.2g}'))} times"


def listed(phrases: Sequence[str]) -> str:
    """The first and the last, since neighbours say much the same."""
    return " and ".join(dict.fromkeys((phrases[0], phrases[-1])))
