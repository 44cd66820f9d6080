"""What a task has done, and how well: its totals and its figures. No outcome depends on them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from bodl.core.core import Core
from bodl.core.processed import Processed
from bodl.core.quality.figures import Quality
from bodl.learner.steps import NONE
from bodl.native.arrays import Flags
from bodl.sections import Section


class Accounts:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.scoreboard = core.target.scoreboard()
        self.rejections: Counter[str] = Counter()  # Dead letters by reason.
        self.last_rejection = ""
        self._predictions = self._alerts = self._explanations = self._skipped = 0

    def record(self, processed: Processed, is_label: Flags) -> None:
        """Before the repeats have steps of their own. `is_label` is the batch's."""
        rows, results = processed.steps.rows, processed.results
        self._predictions += int(np.count_nonzero(rows != NONE)) + len(processed.repeated)
        self._alerts += len(processed.alerts)
        self._explanations += len(processed.reasons)
        if self._core.stream.fields.where:
            records = enumerate(
                zip(processed.inputs.has_features, processed.inputs.labels, strict=True)
            )
            self._skipped += sum(
                it == (False, None) and at not in processed.rejected and not is_label[at]
                for at, it in records
            )
        scored = results._replace(labels=np.where(processed.scored, results.labels, np.int32(NONE)))
        inputs = len(processed.inputs.ids), list(processed.rejected), processed.steps.labels
        self.scoreboard.record(rows, scored, processed.event_times_ms, *inputs)
        for rejection in processed.rejected.values():
            self.rejections[rejection.reason.value] += 1
            self.last_rejection = f"{rejection.reason.value}: {rejection.message}"

    @property
    def counters(self) -> dict[str, int]:
        return {
            **self._core.join.counters,
            "predictions": self._predictions,
            "alerts": self._alerts,
            **self.scoreboard.counters,
            "dead_letters": self.rejections.total(),
            "explanations": self._explanations,
            "skipped_events": self._skipped,
        }

    def quality(self) -> dict[str, float]:
        """`pending`, `held`, `unmatched`, `sampled_share` and the known measures of quality."""
        join = self._core.join
        waiting = {
            "pending": join.pending,
            "held": join.windows.held_events,
            "unmatched": join.unmatched,
            "sampled_share": join.share,
        }
        figures = self.live_quality().known_figures()
        if "latest_accuracy" in figures:
            figures["accuracy"] = figures.pop("latest_accuracy")
        return figures | waiting

    def live_quality(self) -> Quality:
        """The positive class's figures on the latest labels, and estimates for waiting events."""
        core, flagged = self._core, sorted(self._core.thresholds)
        quality = self.scoreboard.live.read(core.learner.classes, flagged, core.join.pending)
        return self.scoreboard.with_latest(quality)

    @property
    def first_close_ms(self) -> int | None:
        """In event time, when a model that waits for its first window to close will start."""
        join = self._core.join
        has_started = self._core.learner.predicted_classes or join.counters["assumed_events"]
        return (
            None if has_started or not join.settings.timeout_label else join.windows.next_close_ms
        )

    def add_to(self, sections: dict[str, Section]) -> None:
        sections["learn"] = Section({"predictions": self._predictions, "alerts": self._alerts}, {})
        facts, arrays = self.scoreboard.state()
        facts |= {"rejections": dict(self.rejections), "last_rejection": self.last_rejection}
        sections["decide"].facts.update(
            facts, explanations=self._explanations, skipped=self._skipped
        )
        sections["decide"].arrays.update(arrays)

    def restore(self, sections: Mapping[str, Section]) -> None:
        learned, decided = sections["learn"].facts, sections["decide"].facts
        self._predictions, self._alerts = learned["predictions"], learned["alerts"]
        self._explanations, self.last_rejection = decided["explanations"], decided["last_rejection"]
        self.rejections, self._skipped = Counter(decided["rejections"]), decided["skipped"]
        self.scoreboard.restore(sections["decide"])
