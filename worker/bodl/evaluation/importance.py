"""Which fields matter most: their mean effect on a sample of the latest predictions."""

from collections import Counter, deque

import numpy as np

from bodl.core.processed import Processed
from bodl.core.reasons import Explainer
from bodl.learner.learner import Learner
from bodl.native.arrays import Int32s, Int64s
from bodl.read.batch import Features

SAMPLE_ROWS = 200
_MOST_BATCHES, _MOST_ENTRIES = 32, 1_000_000


class LatestRows:
    """Keeps one task's last few batches, with the features that the learner got."""

    def __init__(self) -> None:
        self._batches: deque[tuple[Features, Int64s, Int32s]] = deque(maxlen=_MOST_BATCHES)

    def add(self, processed: Processed) -> None:
        rows, results, batches = processed.steps.rows, processed.results, self._batches
        made = processed.is_new_event & (results.known_classes > 1)
        if made.any():
            batches.append((processed.features, rows[made], results.predicted[made]))
        while len(batches) > 1 and sum(len(it[0].keys) for it in batches) > _MOST_ENTRIES:
            batches.popleft()

    def importance(self, learner: Learner, only: str | None) -> tuple[int, dict[str, float]]:
        """The rows in the sample, and each field's mean effect on the log odds of their classes.

        The sample is of the rows that were given the class `only`, or of all. The largest is first.
        """
        candidates = [
            (features, row, label)
            for features, rows, predicted in self._batches
            for row, label in zip(rows.tolist(), predicted.tolist(), strict=True)
            if only in (None, learner.classes[label])
        ]
        count = min(len(candidates), SAMPLE_ROWS)
        explainer, totals = Explainer(learner), Counter[str]()
        for at in np.linspace(0, len(candidates) - 1, count).astype(int).tolist():
            effects = explainer.field_effects(*candidates[at])
            totals.update({field: abs(effect) / count for field, effect in effects.items()})
        return count, dict(totals.most_common())
