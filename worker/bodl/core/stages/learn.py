"""The learn stage: the learner predicts each event, and learns each label."""

import time
from collections.abc import Sequence

import numpy as np

from bodl.core.join.plan import Plan, Recalled
from bodl.core.quality.diagnostics import (
    about_class_spellings,
    about_missing_labels,
    about_wide_records,
)
from bodl.core.quality.label_warnings import about_only_timeouts
from bodl.core.settings import StreamSettings
from bodl.core.stages.stage import Stage
from bodl.drift import Alert
from bodl.learner import pending_bytes
from bodl.learner.learner import Learner
from bodl.learner.steps import NONE, Pauses, Results, Steps
from bodl.native.arrays import Int64s
from bodl.native.byte_rows import ByteRows
from bodl.sections import Section
from bodl_producers.profile.labels import (
    about_label_values,
    about_one_class,
    about_unknown_classes,
)


class LearnStage(Stage):
    """The learner stores itself, in the sections that a model file has too."""

    section = "learn"
    setting_names = ("frozen",)

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._counters = {"predictions": 0, "alerts": 0}
        # The rest are for reports, and are not stored.
        self.seconds = 0.0
        self._most_features = 0
        # Since the first label, so that a long delay does not look like events that get none.
        self._recent_events = self._recent_labels = 0

    def configure(self, settings: StreamSettings) -> None:
        self._frozen = settings.frozen
        self._has_timeout_label = settings.join.timeout_label is not None

    def learn(
        self, plan: Plan, steps: Steps, times_ms: Sequence[int], pauses: Pauses | None
    ) -> tuple[Results, list[Alert]]:
        """`steps` are the plan's, with derived features. Alerts watch only the user's own."""
        started = time.perf_counter()
        results, alerts = self.learner.process(
            steps,
            frozen=self._frozen,
            watched=plan.steps.features,
            pauses=pauses,
            times_ms=times_ms,
        )
        self.seconds += time.perf_counter() - started
        widths = np.diff(plan.steps.features.starts)
        self._most_features = int(widths.max(initial=self._most_features))
        self._counters["predictions"] += int(np.count_nonzero(plan.steps.rows != NONE))
        self._counters["predictions"] += int(np.count_nonzero(plan.first_answers != NONE))
        self._count_since_first_label(plan.steps)
        self._counters["alerts"] += len(alerts)
        return results, alerts

    def _count_since_first_label(self, steps: Steps) -> None:
        labels = len(steps.labels) - steps.labels.count(None)
        if labels or self._recent_labels:
            first = (
                0
                if self._recent_labels
                else next(at for at, it in enumerate(steps.labels) if it is not None)
            )
            self._recent_events += int(np.count_nonzero(steps.rows[first:] != NONE))
            self._recent_labels += labels

    def load_waiting(self, recalled: Recalled) -> None:
        model = self.learner.model
        slots, parts, other_model, _ = recalled
        pending = pending_bytes.with_records(model.pending, slots, parts, other_model)
        self.learner.model = model._replace(pending=pending)

    def export_waiting(self, slots: Int64s) -> dict[str, ByteRows]:
        return pending_bytes.export_records(self.learner.model.pending, slots)

    def clear_waiting(self, slots: int) -> None:
        pending_bytes.clear(self.learner.model.pending, slots)

    def state(self) -> Section:
        return Section(dict(self._counters), {})

    def restore(self, section: Section) -> None:
        self._counters = {name: section.facts[name] for name in self._counters}

    @property
    def counters(self) -> dict[str, int]:
        return self._counters

    def warnings(self) -> dict[str, str | None]:
        learner, events = self.learner, self._counters["predictions"]
        classes, labels = learner.classes, learner.model_step
        share = self._recent_labels / self._recent_events if self._recent_events else 1.0
        named = (*learner.settings.thresholds, *learner.settings.class_weights)
        if not self._has_timeout_label:
            no_labels = about_missing_labels(events, len(classes))
            one_class = about_one_class(classes, labels, share)
        else:
            no_labels, one_class = None, about_only_timeouts(classes, labels)
        return {
            "class-spellings": about_class_spellings(classes),
            "no-labels": no_labels,
            "label-not-a-class": about_label_values(classes, labels),
            "one-class": one_class,
            "unknown-class": about_unknown_classes(named, classes, labels),
            "too-wide": about_wide_records(self._most_features, learner.settings.max_inputs),
        }
