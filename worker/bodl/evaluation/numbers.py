"""An evaluation whose labels are numbers."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bodl.core.processed import Processed
from bodl.core.target import number_in
from bodl.evaluation.feature_table import FeatureTable
from bodl.evaluation.history import History
from bodl.evaluation.outcome import Evaluation
from bodl.evaluation.scorer import Guesses, Scorer
from bodl.learner.numbers.estimates import estimates_in, numbers_of
from bodl.learner.numbers.spread import Spread
from bodl.learner.steps import NONE
from bodl.native.arrays import Doubles, Int32s, Int64s
from bodl.read.extractor import class_named
from bodl.task import ModelTask

_MEANS = (
    "mean_absolute_error",
    "baseline_error",  # Of the median of the latest labels.
    "root_mean_squared_error",  # This and the bias are of the estimates' means.
    "bias",
    "interval_coverage",
    "interval_width",
    "interval_score",
)


@dataclass
class NumberEvaluation(Evaluation):
    """Its `history` has the absolute errors, the model's and the baseline's."""

    count: int = 0
    sums: Doubles = field(default_factory=lambda: np.zeros(len(_MEANS)))
    intervals: History = field(default_factory=History)  # Whether each held, and its width.

    @property
    def scored(self) -> int:
        return self.count

    @property
    def label_names(self) -> None:
        return None

    def add(self, numbers: Doubles, rows: Int64s, baselines: Doubles, estimates: Doubles) -> None:
        (value, mean, lower, upper), share = estimates.T, self.task.learner.settings.interval
        errors = np.abs(value - numbers), np.abs(baselines - numbers)
        outside = np.maximum(lower - numbers, 0) + np.maximum(numbers - upper, 0)
        held, widths = outside == 0, upper - lower
        of_means = (mean - numbers) ** 2, mean - numbers
        scores = widths + 2 / (1 - share) * outside
        self.sums += [it.sum() for it in (*errors, *of_means, held, widths, scores)]
        self.count += len(numbers)
        self.history.add(rows, *errors)
        self.intervals.add(rows, held, widths)

    def _figures(self) -> dict[str, Any]:
        means = dict(zip(_MEANS, (self.sums / self.count).tolist(), strict=True))
        means["root_mean_squared_error"] = math.sqrt(means["root_mean_squared_error"])
        return means | {"interval": self.task.learner.settings.interval}


class NumberScorer(Scorer):
    _evaluation: NumberEvaluation

    def __init__(self, evaluation: Evaluation, task: ModelTask, table: FeatureTable | None) -> None:
        super().__init__(evaluation, task, table)
        self._learned = Spread()

    def _truth_of(self, label: Any) -> float | None:
        text = class_named(label)
        return None if text is None or self._evaluation.is_unknown(text) else number_in(text)

    def _guesses(self, processed: Processed, steps: Int64s, truths: list[Any]) -> Guesses:
        results, numbers = processed.results, numbers_of(processed.steps.labels)
        is_learned = results.labels != NONE
        medians = self._learned.take(numbers[is_learned]).medians
        baselines = np.append(medians, self._learned.median)[is_learned.cumsum() - is_learned]
        truth = np.array([self._truth_of(it) for it in truths], np.float64)
        # Its label may have come before it.
        truth = np.where(np.isnan(truth) & is_learned[steps], numbers[steps], truth)
        made = results.predicted[steps], baselines[steps], estimates_in(results)[steps]
        return Guesses(truth, ~np.isnan(truth), *made)

    def _stacked(self, answers: Any) -> Any:
        return np.array(answers)

    def _count(self, truth: Any, rows: Int64s, _: Int32s, baselines: Any, answers: Any) -> None:
        self._evaluation.add(truth, rows, baselines, answers)
