"""Running figures about estimates."""

from collections.abc import Sequence

import numpy as np

from bodl.core.quality.certainty import clumping_of, ends_of, mean_of, period_of, share
from bodl.core.quality.figures import Figure, Quality
from bodl.core.quality.scoreboard import WINDOW, Scoreboard
from bodl.learner.numbers.estimates import FIELDS, estimates_in, numbers_of
from bodl.learner.steps import NONE, Results
from bodl.native.arrays import Doubles, Int64s
from bodl.read.batch import NO_TIME
from bodl.sections import Section

LEAST_LABELS = 20  # With fewer, nothing is reported.


class ErrorScoreboard(Scoreboard):
    def __init__(self) -> None:
        super().__init__()
        # For each of the latest labels: its estimate, the label and its weight; its event's time.
        self._scored: Doubles = np.zeros((0, len(FIELDS) + 2))
        self._times_ms: Int64s = np.zeros(0, np.int64)
        self._latest_event_ms = NO_TIME

    def _take_steps(
        self, rows: Int64s, results: Results, times_ms: Int64s, labels: Sequence[str | None]
    ) -> None:
        is_labelled, event_times_ms = results.labels != NONE, times_ms[rows != NONE]
        self._count_scored(int(is_labelled.sum()))
        if len(event_times_ms):
            self._latest_event_ms = int(event_times_ms[-1])
        if len(steps := np.flatnonzero(is_labelled & (results.predicted != NONE))):
            numbers = numbers_of([labels[step] for step in steps.tolist()])
            new = np.column_stack((estimates_in(results)[steps], numbers, results.weights[steps]))
            self._scored = np.concatenate((self._scored, new), dtype=float)[-WINDOW:]
            self._times_ms = np.append(self._times_ms, times_ms[steps])[-WINDOW:]

    def forget_recent(self) -> None:
        self._scored, self._times_ms = self._scored[:0], self._times_ms[:0]

    def with_latest(self, quality: Quality) -> Quality:
        if (count := len(self._scored)) < LEAST_LABELS:
            return quality
        value, mean, lower, upper, number, weights = self._scored.T
        held, weights = (lower <= number) & (number <= upper), weights / weights.mean()
        bias = mean_of((mean - number) * weights)
        figures = {
            "mean_absolute_error": mean_of(np.abs(value - number) * weights),
            "bias": Figure(bias.value, 2 * bias.value - bias.high, bias.high),
            "interval_coverage": share(held.sum(), count, count / clumping_of(held)),
            "interval_width": mean_of(upper - lower),
        }
        quality = Quality(labels=count, latest_event_ms=period_of(0, self._latest_event_ms)[1])
        return quality.with_figures(figures, period_of(*ends_of(self._times_ms)))

    def state(self) -> Section:
        facts, arrays = super().state()
        own = {"estimates": self._scored.copy(), "estimates_ms": self._times_ms.copy()}
        return Section(facts | {"latest_event_ms": self._latest_event_ms}, arrays | own)

    def restore(self, section: Section) -> None:
        super().restore(section)
        facts, arrays = section
        self._scored, self._times_ms = arrays["estimates"].copy(), arrays["estimates_ms"].copy()
        self._latest_event_ms = facts["latest_event_ms"]
