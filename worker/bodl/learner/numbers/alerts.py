"""Drift alerts for estimates. The monitor counts wrong answers, so a large error counts as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bodl.drift import Alert, Monitor
from bodl.drift.summary import summarise
from bodl.learner.numbers.estimates import VALUE, estimates_in
from bodl.learner.numbers.spread import KEPT, Spread
from bodl.learner.steps import NONE, Results, Steps
from bodl.native.arrays import Arrays, Doubles, Flags

_LARGE = 0.8  # The rank among the latest errors.
_OUTCOMES = ("small error", "large error")


def _sharpest_rise(errors: Doubles, longest: int) -> int:
    """Over how many of the last errors it was. Their sizes tell that better than their count."""
    excess = (errors[::-1][:longest] - errors[:-longest].mean()).cumsum()
    return int((excess / np.sqrt(np.arange(1, longest + 1))).argmax()) + 1


class ErrorSizes:
    def __init__(self) -> None:
        self._errors = Spread()

    def alerts(
        self,
        monitor: Monitor,
        steps: Steps,
        numbers: Doubles,
        results: Results,
        drifted: Flags,
        times_ms: Sequence[int],
    ) -> list[Alert]:
        """Their errors before and after are mean absolute errors."""
        scored = np.flatnonzero((results.labels != NONE) & (results.predicted != NONE))
        errors = np.abs(numbers[scored] - estimates_in(results)[scored, VALUE])
        earlier, count = self._errors.latest, len(results.labels)
        labels, chances = np.full(count, NONE, np.int32), np.zeros((count, 2), np.float32)
        labels[scored], chances[scored, 1] = 0, self._errors.take(errors).ranks > _LARGE
        known = np.full(count, len(_OUTCOMES), np.int32)
        outcomes = results._replace(labels=labels, known_classes=known, probabilities=chances)
        found = []
        for alert in monitor.observe(steps, outcomes, _OUTCOMES, drifted, times_ms):
            so_far = np.append(earlier, errors[: scored.searchsorted(alert.step, "right")])[-KEPT:]
            since = min(alert.records_since_onset, len(so_far) // 2)
            alert = replace(alert, classes=(), error_before=None, error_after=None)
            # A feature alert's onset is in events, whose labels may be far from due.
            if alert.kind == "error" and since:
                since = _sharpest_rise(so_far, since)
                alert = replace(alert, records_since_onset=since)
                before, after = (float(it.mean()) for it in (so_far[:-since], so_far[-since:]))
                alert = replace(alert, error_before=before, error_after=after)
            found.append(replace(alert, summary=summarise(alert, is_of_numbers=True)))
        return found

    def stored(self) -> Arrays:
        return self._errors.stored("errors")

    def restore(self, arrays: Mapping[str, Any]) -> None:
        self._errors.restore("errors", arrays)
