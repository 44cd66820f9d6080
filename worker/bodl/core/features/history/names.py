"""The names of the history features. Kernels know a feature by its code, an index into them.

The details are numbered: the fixed ones, a category for each length of run, a group for each
numeric field, then a group for each class. A code is `detail * fields + field`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.core.features.derived import Derived, derived_name, put
from bodl.native.jit import inlined
from bodl.read.batch import Features, FeatureValue, features_from_rows

LABEL_SPANS = (2, 8, 128)  # Each class's share is taken over about this many labels.
RUN_BINS_PER_DOUBLING = 4
RUN_BINS = 32 * RUN_BINS_PER_DOUBLING  # From a second to 136 years.

_FIXED = ("events", "age", "gap", "recent gap", "usual gap", "labels")
EVENTS, AGE, GAP, RECENT_GAP, USUAL_GAP, LABELS = range(len(_FIXED))
RUN = len(_FIXED)
_OF_NUMBER = ("mean", "distance", "recent distance")
MEAN, DISTANCE, RECENT_DISTANCE = range(len(_OF_NUMBER))
LATEST, LABEL_AGE, SHARE = range(3)
NUMBER_FEATURES, CLASS_FEATURES = len(_OF_NUMBER), SHARE + len(LABEL_SPANS)

_UNITS = (("y", 365.25 * 86_400), ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


class Output(NamedTuple):
    """Where the features of one entity of one event go."""

    derived: Derived
    row: int
    field: int
    fields: int


@inlined
def emit(output: Output, detail: int, value: float) -> None:
    put(output.derived, output.row, detail * output.fields + output.field, value)


@inlined
def number_details(column: int) -> int:
    return RUN + RUN_BINS + column * NUMBER_FEATURES


@inlined
def class_details(columns: int, label: int) -> int:
    return number_details(columns) + label * CLASS_FEATURES


def _run_length(run_bin: int) -> str:
    seconds = 2 ** (run_bin / RUN_BINS_PER_DOUBLING) - 1
    unit, size = next((unit for unit in _UNITS if seconds >= unit[1]), _UNITS[-1])
    return f"{seconds / size:.3g} {unit}"


def _of_class(name: str) -> list[tuple[str, FeatureValue]]:
    shares = [(f"label {name} share of {span}", 0.0) for span in LABEL_SPANS]
    return [("latest label", name), (f"label {name} age", 0.0), *shares]


class Names:
    """The table of names, which is extended as classes appear."""

    def __init__(self, fields: Sequence[str], numbers: Sequence[str]) -> None:
        self._fields = fields
        details: list[tuple[str, FeatureValue]] = [(detail, 0.0) for detail in _FIXED]
        details += [("label run", _run_length(run_bin)) for run_bin in range(RUN_BINS)]
        details += [(f"{number} {detail}", 0.0) for number in numbers for detail in _OF_NUMBER]
        self.table = self._named(details)
        self._classes = 0

    def _named(self, details: Sequence[tuple[str, FeatureValue]]) -> Features:
        return features_from_rows(
            {derived_name(field, detail): value}
            for detail, value in details
            for field in self._fields
        )

    def cover(self, classes: Sequence[str]) -> None:
        if len(classes) == self._classes:
            return
        new = self._named([each for name in classes[self._classes :] for each in _of_class(name)])
        self.table, self._classes = joined(self.table, new), len(classes)


def joined(old: Features, new: Features) -> Features:
    """One table of names after another."""
    spans = np.where(new.spans < 0, new.spans, new.spans + len(old.text))
    return Features(
        np.arange(old.rows + new.rows + 1),
        np.concatenate((old.keys, new.keys)),
        np.concatenate((old.values, new.values)),
        np.concatenate((old.spans, spans)),
        np.concatenate((old.text, new.text)),
    )
