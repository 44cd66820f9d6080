"""What a learner is asked to do with a batch, and what it answers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bodl.native.arrays import Doubles, Flags, Floats, Int32s, Int64s, Keys
from bodl.read.batch import Features

NONE = -1


class OpenWindows(NamedTuple):
    """Where silence is a label: real labels that have come, and are learned when windows close.

    The trees use them at once. They are no steps, and have no results.
    """

    timeout_label: str
    before: Int64s  # For each label, the step that it precedes, which may be one past the last.
    labels: Sequence[str | None]
    slots: Int64s
    weights: Doubles | None
    owners: Keys | None = None


class Steps(NamedTuple):
    """Steps, taken in order. Each is one of four kinds:

    | kind | row | label | slot |
    |---|---|---|---|
    | predict, then learn | a row of `features` | given | NONE |
    | predict | a row | None | NONE |
    | predict, and keep the record for its label | a row | None | where it is to wait |
    | learn a pending record, scoring the prediction made then | NONE | given | where it waits |

    Slots are small numbers that the caller hands out and reuses. Keeping overwrites a slot, and
    learning frees it. Which slot a record gets has no effect on any result.

    A weight says how much a record counts beside the others. A pending record keeps its own, unless
    the step with its label gives another. NaN gives none, and a record with none has the weight 1.
    At 0, the label is neither learned nor scored. A negative or infinite weight is a BodlError, and
    then no step is taken.
    """

    features: Features
    rows: Int64s
    labels: Sequence[str | None]
    slots: Int64s
    weights: Doubles | None = None
    keeps_slots: bool = False  # Learning then leaves a record in its slot, to be learned again.
    open_windows: OpenWindows | None = None
    owners: Keys | None = None  # By step, the signature of its record's entities.

    @classmethod
    def in_order(
        cls, features: Features, labels: Sequence[str | None], weights: Doubles | None = None
    ) -> "Steps":
        """Predict every row, and learn at once from those that have a label."""
        rows = np.arange(features.rows, dtype=np.int64)
        return cls(features, rows, labels, np.full(features.rows, NONE), weights)


class Results(NamedTuple):
    """One entry per step. Classes are indexes into `Learner.classes`, which only ever grows."""

    # The prediction that the step made or, for a pending record, the one that was made for it.
    predicted: Int32s  # NONE while no class is known.
    known_classes: Int32s  # How many classes were known when it was made.
    probabilities: Floats  # [step, class]. Zero past `known_classes`.
    model_steps: Int64s  # Labels learned before this step.
    labels: Int32s  # The class that the step learned, or NONE.
    adapted: Flags  # Whether learning it set off a bilevel step.
    weights: Floats  # The record's own: 1 if it was given none.

    @classmethod
    def blank(cls, labels: Int32s, classes: int) -> "Results":
        count = len(labels)
        return cls(
            predicted=np.empty(count, np.int32),
            known_classes=np.empty(count, np.int32),
            probabilities=np.zeros((count, classes), np.float32),
            model_steps=np.empty(count, np.int64),
            labels=labels,
            adapted=np.zeros(count, np.bool_),
            weights=np.empty(count, np.float32),
        )


class Pauses(Protocol):
    """Lets a caller use the model as it stands at chosen events, before it learns from them."""

    def span(self, results: Results, step: int) -> tuple[Floats, int]:
        """The probability by class from which to pause, and the step before which that holds."""

    def paused(self, results: Results, step: int) -> None:
        """The results are filled in up to this step. It may predict, but must not teach."""
