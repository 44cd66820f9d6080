"""What an evaluation found."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta
from statistics import fmean
from typing import Any

import msgspec
import numpy as np

from bodl import snapshot
from bodl.core.quality.figures import Quality, choose_positive
from bodl.errors import BodlError
from bodl.evaluation.history import History
from bodl.evaluation.importance import LatestRows
from bodl.evaluation.label_horizon import LabelHorizon
from bodl.evaluation.score_from import ScoreFrom
from bodl.evaluation.scores import ClassScore, Scores
from bodl.evaluation.trends import Trends
from bodl.learner.steps import NONE
from bodl.native.arrays import Int32s
from bodl.read.extractor import class_named
from bodl.read.readings import Readings
from bodl.task import ModelTask
from bodl_producers.profile.keys import about_split_entities
from bodl_producers.replay.schedule import Schedule

MOST_ALERTS = 10_000  # Later ones are only counted.
# `warnings` says these in a file's terms, or `evaluate` fails on them.
_TOPIC_WARNINGS = ("mostly-dead-letters", "unmatched-labels", "no-labels", "sampling")


@dataclass
class Evaluation:
    tasks: list[ModelTask]  # One for each model.
    schedule: Schedule
    partitions: int = 1
    rows: int = 0
    unpredicted: int = 0  # Labelled rows that came before their model could predict. Not scored.
    right_by_no_change: int = 0
    scores: Scores = field(default_factory=Scores)
    history: History = field(default_factory=History)
    latest_rows: LatestRows = field(default_factory=LatestRows)  # The first model's.
    trends: Trends = field(default_factory=Trends)
    live_quality: Quality = field(default_factory=Quality)  # The first model's, at the last row.
    alerts: list[dict[str, Any]] = field(default_factory=list)  # DriftAlert's fields, and `row`.
    first_rejection: str | None = None
    class_names: dict[str, int] = field(default_factory=dict)  # The index of each in the scores.
    readings: Readings = field(default_factory=Readings)  # How the rows' file was read.
    score_from: ScoreFrom = field(default_factory=ScoreFrom)
    before_score_from: int = 0  # Labelled rows. Learned, but not scored.
    horizon: LabelHorizon = field(default_factory=LabelHorizon)
    window_open: int = 0  # Rows past the horizon, where silence is a label. Not scored.

    @property
    def task(self) -> ModelTask:
        """The first model's."""
        return self.tasks[0]

    @property
    def scored(self) -> int:
        return self.scores.scored

    @property
    def label_names(self) -> list[str] | None:
        """By index. None where the labels are numbers."""
        return list(self.class_names)

    @property
    def label_delay(self) -> int:
        """In rows. 0 where the delay is a time."""
        delay = self.schedule.label_delay
        return 0 if isinstance(delay, timedelta) else delay or 0

    @property
    def counters(self) -> Counter[str]:
        return sum((Counter(task.counters) for task in self.tasks), Counter())

    @property
    def sampled_share(self) -> float:
        """Of the rows, how many were not given up for lack of room."""
        return 1 - self.counters["evicted_events"] / max(self.counters["predictions"], 1)

    def class_index(self, name: str) -> int:
        return self.class_names.setdefault(name, len(self.class_names))

    def is_unknown(self, label: Any) -> bool:
        unknown = self.task.stream.join.unknown_label
        return unknown is not None and class_named(label) == unknown

    def truth_index(self, label: Any) -> int:
        """The class that a source's label names, or NONE if no task could take it for one."""
        if type(label) is str and label in self.class_names:
            return self.class_names[label]
        name = class_named(label)
        is_full = len(self.class_names) >= self.task.stream.limits.max_classes
        if name is None or self.is_unknown(name) or (is_full and name not in self.class_names):
            return NONE
        return self.class_index(name)

    def truth_indices(self, labels: list[Any]) -> Int32s:
        try:
            return np.fromiter(map(self.class_names.__getitem__, labels), np.int32, len(labels))
        except (KeyError, TypeError):  # Not all are the names of known classes.
            return np.fromiter(map(self.truth_index, labels), np.int32, len(labels))

    def classes(self) -> dict[str, ClassScore]:
        """By name, the commonest first."""
        names = list(self.class_names)
        scores = [(names[index], score) for index, score in self.scores.by_class().items()]
        return dict(sorted(scores, key=lambda pair: (-pair[1].support, pair[0])))

    def positive_class(self) -> tuple[str, bool]:
        """The class whose figures are reported, and whether it is so rare that they lead."""
        support = {name: float(score.support) for name, score in self.classes().items()}
        if len(support) == 1:
            return next(iter(support)), False
        return choose_positive(support, sorted(self.task.core.thresholds))

    def _figures(self) -> dict[str, Any]:
        classes, scores = self.classes(), self.scores
        each = list(classes.values())
        recall = fmean(score.recall for score in each)
        positive, is_rare = self.positive_class()
        own, thresholds = classes[positive], scores.thresholds(self.class_names[positive])
        return {
            "positive_class": positive,
            "is_rare": is_rare,
            "average_precision": own.pr_auc,
            "precision": own.precision,
            "recall": own.recall,
            "flagged_share": own.flagged_share,
            "calibration_ratio": own.calibration_ratio,
            "thresholds": [row._asdict() for row in thresholds],
            "accuracy": scores.accuracy,
            "no_change_accuracy": self.right_by_no_change / scores.scored,
            "balanced_accuracy": recall,
            "precision_macro": fmean(score.precision for score in each),
            "recall_macro": recall,
            "f1_macro": fmean(score.f1 for score in each),
            # Of two classes the rarer is the one worth finding.
            "pr_auc": each[1].pr_auc if len(each) == 2 else fmean(one.pr_auc for one in each),
            "log_loss": scores.log_loss,
            "calibration_error": scores.calibration_error,
            "classes": {name: score._asdict() for name, score in classes.items()},
        }

    def summary(self) -> dict[str, Any]:
        """What `bodl evaluate --json` prints."""
        if self.window_open and not self.scored:
            raise BodlError(
                f"No row could be scored, as the last {self.window_open:,} may yet get a label. "
                "Give more rows, or a shorter --label-timeout-s."
            )
        if not self.scored:
            raise BodlError(
                f"No row could be scored, as all {self.unpredicted:,} came before the first label "
                "was learned. Give more rows, or a shorter --label-delay or --label-timeout-s."
            )
        learner, delay = self.task.learner, self.schedule.label_delay
        return {
            "rows": self.rows,
            "scored": self.scored,
            "rejected": self.counters["dead_letters"],
            "unpredicted": self.unpredicted,
            "before_score_from": self.before_score_from,
            "window_open": self.window_open,
            **self._figures(),
            "live_quality": msgspec.structs.asdict(self.live_quality),
            "alert_count": self.counters["alerts"],
            "alerts": self.alerts,
            "learner_seconds": sum(task.core.learner_seconds for task in self.tasks),
            "preset": learner.settings.preset,
            "engine": learner.engine,
            "seed": learner.settings.seed,
            "label_inputs": sum(it.role == "labels" for it in self.task.stream.side_inputs),
            "label_delay": self.label_delay,
            "label_delay_s": delay.total_seconds() if isinstance(delay, timedelta) else None,
            "label_time_field": self.schedule.label_time_field,
            "timeout_label": self.schedule.timeout_label,
            "learned": sum(task.learner.model_step for task in self.tasks),
            "sampled_share": self.sampled_share,
            "partitions": self.partitions,
            "models": len(self.tasks),
        }

    def warnings(self) -> list[str]:
        """Sentences on the rows that were left out, and on the stream."""
        counters, sentences = self.counters, []
        if rejected := counters["dead_letters"]:
            sentences.append(
                f"{rejected:,} records were rejected, which a worker would send to its "
                f"dead-letter topic. The first, {self.first_rejection}"
            )
        if repeated := counters["repeated_events"]:
            sentences.append(
                f"{repeated:,} rows repeat an earlier row, with its id. They got that row's "
                "prediction, and were neither scored nor learned again."
            )
        if evicted := counters["evicted_events"]:
            sentences.append(
                f"{evicted:,} rows found no room to wait for their labels, so a sample of "
                f"{self.sampled_share:.1%} was kept. To learn from all, raise --max-pending and "
                "--max-pending-bytes."
            )
        if expired := counters["expired_labels"]:
            sentences.append(
                f"{expired:,} labels came after the timeout, too late to be learned in their "
                "place. Raise --label-timeout-s above the delay."
            )
        told = {code: text for task in self.tasks for code, text in task.watch.warnings().items()}
        split = {name for task in self.tasks for name in task.watch.split_entities()}
        if sentence := about_split_entities(sorted(split), len(self.tasks)):
            sentences.append(sentence)
        return sentences + [text for code, text in told.items() if code not in _TOPIC_WARNINGS]

    def model_bytes(self) -> bytes:
        """The trained model, for `bodl run --init` and `bodl.BODL.load`."""
        best_trained = max(self.tasks, key=lambda task: task.learner.model_step)
        sections = best_trained.model_state()
        sections["extract"].facts["settings"]["readings"] = self.readings.facts()
        return snapshot.pack(sections)
