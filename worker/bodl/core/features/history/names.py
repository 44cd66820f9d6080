"""The names of the features that every entity has. Kernels know one by its index, or code.

The details are numbered: the fixed ones, a category for each length of run, then a group for each
class. A code is `detail * fields + field`.
"""

from collections.abc import Sequence

import numpy as np

from bodl.core.features.derived import derived_name
from bodl.native.jit import inlined
from bodl.read.batch import Features, FeatureValue, features_from_rows

LABEL_SPANS = (2, 8, 128)  # Each class's share is taken over about this many labels.
RUN_BINS_PER_DOUBLING = 4
RUN_BINS = 32 * RUN_BINS_PER_DOUBLING  # From a second to 136 years.

_FIXED = ("events", "age", "gap", "recent gap", "usual gap", "labels")
EVENTS, AGE, GAP, RECENT_GAP, USUAL_GAP, LABELS = range(len(_FIXED))
RUN = len(_FIXED)
LATEST, LABEL_AGE, SHARE = range(3)
CLASS_FEATURES = SHARE + len(LABEL_SPANS)

_UNITS = (("y", 365.25 * 86_400), ("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


@inlined
def class_details(label: int) -> int:
    return RUN + RUN_BINS + label * CLASS_FEATURES


def _run_length(run_bin: int) -> str:
    seconds = 2 ** (run_bin / RUN_BINS_PER_DOUBLING) - 1
    unit, size = next((unit for unit in _UNITS if seconds >= unit[1]), _UNITS[-1])
    return f"{seconds / size:.3g} {unit}"


def _of_class(name: str) -> list[tuple[str, FeatureValue]]:
    shares = [(f"label {name} share of {span}", 0.0) for span in LABEL_SPANS]
    return [("latest label", name), (f"label {name} age", 0.0), *shares]


class Names:
    """The table of names, which is extended as classes appear."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        details: list[tuple[str, FeatureValue]] = [(detail, 0.0) for detail in _FIXED]
        details += [("label run", _run_length(run_bin)) for run_bin in range(RUN_BINS)]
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
