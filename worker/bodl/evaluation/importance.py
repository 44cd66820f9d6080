"""Which fields matter most: their mean effect on a sample of the latest predictions."""

from collections import Counter, deque

import numpy as np

from bodl.core.core import Core
from bodl.core.processed import Processed
from bodl.native.arrays import Int32s, Int64s
from bodl.read.batch import Features
from bodl.read.kinds import KindColumns

SAMPLE_ROWS = 200
_MOST_FIELDS = 12  # Of one row.
_MOST_BATCHES, _MOST_ENTRIES = 32, 1_000_000


class LatestRows:
    """Keeps one task's last few batches, with the features that the learner got."""

    def __init__(self) -> None:
        self._batches: deque[tuple[Features, KindColumns | None, Int64s, Int32s]] = deque(
            maxlen=_MOST_BATCHES
        )

    def add(self, processed: Processed) -> None:
        rows, results, batches = processed.steps.rows, processed.results, self._batches
        made = processed.is_new_event & (results.known_classes > 1)
        if made.any():
            batches.append(
                (processed.features, processed.inputs.kinds, rows[made], results.predicted[made])
            )
        while len(batches) > 1 and sum(len(it[0].keys) for it in batches) > _MOST_ENTRIES:
            batches.popleft()

    def importance(self, core: Core, only: str | None) -> tuple[int, dict[str, float]]:
        """The rows in the sample, and each field's mean effect on the log odds of their classes.

        The sample is of the rows that were given the class `only`, or of all. The largest is first.
        """
        candidates = [
            (features, kinds, row, label)
            for features, kinds, rows, predicted in self._batches
            for row, label in zip(rows.tolist(), predicted.tolist(), strict=True)
            if only in (None, core.learner.classes[label])
        ]
        count = min(len(candidates), SAMPLE_ROWS)
        totals = Counter[str]()
        for at in np.linspace(0, len(candidates) - 1, count).astype(int).tolist():
            effects = core.target.explainer(
                core.learner, core.typical, *candidates[at]
            ).field_effects(_MOST_FIELDS)
            totals.update({field: effect / count for field, effect in effects.items()})
        return count, dict((+totals).most_common())
