"""History counts classes. Where the label is a number, it gets one of three, and the number too."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bodl.core.features.history.aggregates.levels import (
    FORMER,
    HIGHEST,
    LABEL_OPERANDS,
    LOWEST,
    NUMBER,
)
from bodl.learner.numbers.estimates import numbers_of
from bodl.learner.numbers.spread import Spread
from bodl.learner.steps import NONE, Steps
from bodl.native.arrays import Arrays, Doubles
from bodl.native.slot_table import SlotTable

CLASSES = ("middling", "low", "high")  # The first is the usual one, which gets no features.
_BY_RANK = np.array(["low", "middling", "high", None], object)
_NOTED = np.dtype([("number", np.float64), ("third", np.int64)])  # The third is from 1.


class LabelNumbers:
    def __init__(self) -> None:
        self._spread, self.noted = Spread(), SlotTable(_NOTED)

    def as_classes(self, steps: Steps) -> tuple[Steps, Doubles]:
        """The steps with each label's third of the latest labels, and their label operands."""
        numbers = numbers_of(steps.labels)
        is_counted = ~np.isnan(numbers) & (steps.weights is None or steps.weights != 0)
        placed = self._spread.take(numbers[is_counted])
        thirds, operands = (
            np.full(len(numbers), -1),
            np.full((len(numbers), LABEL_OPERANDS), np.nan),
        )
        thirds[is_counted] = placed.parts(len(CLASSES))
        operands[is_counted, NUMBER] = numbers[is_counted].clip(placed.lowest, placed.highest)
        operands[is_counted, LOWEST], operands[is_counted, HIGHEST] = placed.lowest, placed.highest
        self.noted.make_room(int(steps.slots.max(initial=-1)) + 1)
        noted = self.noted.rows
        noted[steps.slots[steps.rows != NONE]] = 0
        for step in np.flatnonzero(is_counted & (steps.slots != NONE)).tolist():
            former, third = noted[slot := steps.slots[step]].item()
            if third and former == operands[step, NUMBER]:  # Its window has closed.
                thirds[step] = third - 1
            elif third != thirds[step] + 1:  # History takes no correction within a class.
                operands[step, FORMER] = former if third else np.nan
                noted[slot] = operands[step, NUMBER], thirds[step] + 1
        return steps._replace(labels=_BY_RANK[thirds].tolist()), operands

    def stored(self) -> Arrays:
        return self._spread.stored("label_numbers")

    def restore(self, arrays: Mapping[str, Any]) -> None:
        self._spread.restore("label_numbers", arrays)
