"""The classes and the reasons of one batch's events.

A reason must come from the model as it stood at the event. So the learner pauses at each event
that may be selected, and asks here how far it may go before the thresholds change.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import numpy as np

from bodl.core.decide.flag_rate import FlagRate
from bodl.core.reasons import Explainer, TypicalEvents
from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE, Results, Steps
from bodl.native.arrays import Floats, Int32s, Int64s
from bodl.read.kinds import KindColumns
from bodl_schemas import Reason

_LEAST_THRESHOLD = 1e-30
_ROUNDING = 0.999  # Lowers the bounds, so that float32 hides no selected event.


def usable_threshold(threshold: float) -> float:
    """A flag rate's may be 0 or 1, which a model's settings do not take."""
    return min(max(threshold, _LEAST_THRESHOLD), 1 - 1e-9)


def _sliced(results: Results, part: slice) -> Results:
    return Results._make(column[part] for column in results)


class BatchDecisions:
    def __init__(
        self,
        learner: Learner,
        typical: TypicalEvents,
        steps: Steps,
        columns: KindColumns | None,
        now_ms: Int64s,
        flag_rates: Mapping[str, FlagRate],
        class_counts: Counter[str],
        reason_count: int,
    ) -> None:
        """`now_ms` is the clock by row. The flag rates and the counts are updated in place."""
        self.reasons: dict[int, list[Reason]] = {}  # By step.
        self._learner, self._steps, self._columns = learner, steps, columns
        self._typical = typical
        self._rates, self._counts, self._reason_count = flag_rates, class_counts, reason_count
        self._events = np.flatnonzero(steps.rows != NONE)
        self._now_ms = now_ms[steps.rows[self._events]]
        self._predicted: Int32s = np.empty(len(steps.rows), np.int32)
        self._settings = learner.settings
        self._start = self._end = 0  # Of the steps that share their thresholds.
        self._commonest = ""

    def span(self, results: Results, step: int) -> tuple[Floats, int]:
        """The probabilities by class at which to pause, and the step up to which they hold."""
        if step >= self._end:
            self._settle(results)
            self._begin()
        return self._bounds, self._end

    def paused(self, results: Results, step: int) -> None:
        classes = self._learner.classes
        one = _sliced(results, slice(step, step + 1))
        label = int(decided(one, classes, self._settings).predicted[0])
        if thresholds := self._settings.thresholds:
            selected = float(one.probabilities[0, label]) >= thresholds.get(classes[label], np.inf)
        else:
            selected = classes[label] != self._commonest and one.known_classes[0] > 1
        if selected:
            self._typical.reach(step)
            event = self._steps.features, self._columns, int(self._steps.rows[step]), label
            explainer = Explainer(self._learner, self._typical, *event)
            self.reasons[step] = explainer.reasons(self._reason_count)

    def finish(self, results: Results) -> Results:
        """The results with the class that was decided at each step."""
        self._settle(results)
        while self._end < len(self._predicted):
            self._begin()
            self._settle(results)
        return results._replace(predicted=self._predicted)

    def _begin(self) -> None:
        self._start, self._end = self._end, len(self._predicted)
        first = self._events.searchsorted(self._start)
        if first < len(self._events):
            for rate in self._rates.values():
                last = first + rate.span(self._now_ms[first:])
                if last < len(self._events):
                    self._end = min(self._end, int(self._events[last]))
        if self._rates:
            moving = {name: usable_threshold(rate.threshold) for name, rate in self._rates.items()}
            thresholds = {**self._learner.settings.thresholds, **moving}
            self._settings = dataclasses.replace(self._settings, thresholds=thresholds)
        if self._counts_classes:
            ranked = sorted(self._counts.items(), key=lambda pair: (-pair[1], pair[0]))
            (self._commonest, most), (_, second) = [*ranked, ("", 0), ("", 0)][:2]
            # A step counts twice at most, so no other class can draw level before this one.
            self._end = min(self._end, self._start + max((most - second) // 2, 1))
        if self._reason_count:
            self._bounds = self._pause_bounds(self._settings)

    @property
    def _counts_classes(self) -> bool:
        return bool(self._reason_count) and not self._settings.thresholds

    def _pause_bounds(self, settings: ModelSettings) -> Floats:
        classes = self._learner.classes
        if settings.thresholds:
            bounds = np.array([settings.thresholds.get(name, np.inf) for name in classes])
        else:
            # The least probability with which a class can have the highest weighted one.
            inverse = np.array([1 / settings.class_weights.get(name, 1.0) for name in classes])
            is_commonest = np.array([name == self._commonest for name in classes], np.bool_)
            bounds = np.where(is_commonest, np.inf, inverse / inverse.sum())
        return np.array(bounds * _ROUNDING, np.float32)

    def _settle(self, results: Results) -> None:
        if self._start == self._end:
            return
        part, classes = slice(self._start, self._end), self._learner.classes
        self._start = self._end
        stretch = _sliced(results, part)
        predicted = self._predicted[part] = decided(stretch, classes, self._settings).predicted
        first, last = self._events.searchsorted([part.start, part.stop])
        events = self._events[first:last]
        for name, rate in self._rates.items() if len(events) else ():
            scores = np.zeros(0, np.float32)
            if name in classes:
                label = classes.index(name)
                scores = results.probabilities[events[results.known_classes[events] > label], label]
            rate.add(scores)
        if self._counts_classes:
            # Predictions count too, as there may be no labels yet, or labels of one class only.
            seen = np.concatenate((predicted[events - part.start], stretch.labels))
            counts = np.bincount(seen[(seen != NONE) & (seen < len(classes))]).tolist()
            self._counts.update({name: n for name, n in zip(classes, counts, strict=False) if n})
