"""Test-then-train runs, and the figures made from their predictions."""

import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from bodl.drift import Alert
from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import NONE
from harness.streams import Stream


def average_precision(is_positive: np.ndarray, scores: np.ndarray) -> float:
    """The area under the precision-recall curve, by steps. Tied scores share a threshold."""
    _, levels = np.unique(-scores, return_inverse=True)
    found = np.bincount(levels, is_positive)
    precisions = found.cumsum() / np.bincount(levels).cumsum()
    return float((found * precisions).sum() / found.sum())


@dataclass(frozen=True)
class Scores:
    """One entry per row of the stream. Classes are indexes into the stream's."""

    truth: np.ndarray
    predicted: np.ndarray  # NONE, which is wrong, while no class is known.
    probabilities: np.ndarray
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    alerts: tuple[tuple[int, Alert], ...] = ()  # Each with the row at which it fired.
    bilevel_steps: int = 0

    @property
    def wrong(self) -> np.ndarray:
        return self.predicted != self.truth

    @property
    def accuracy(self) -> float:
        return float(1 - self.wrong.mean())

    @property
    def cpu_microseconds(self) -> float:
        return 1e6 * self.cpu_seconds / len(self.truth)

    @property
    def records_per_second(self) -> float:
        return len(self.truth) / self.wall_seconds

    def _hit_rate(self, among: np.ndarray) -> np.ndarray:
        classes = self.probabilities.shape[1]
        hits = np.bincount(self.truth[~self.wrong], minlength=classes)
        return hits / np.maximum(np.bincount(among[among != NONE], minlength=classes), 1)

    @property
    def recalls(self) -> np.ndarray:
        return self._hit_rate(self.truth)

    @property
    def precisions(self) -> np.ndarray:
        return self._hit_rate(self.predicted)

    @property
    def f1s(self) -> np.ndarray:
        recalls, precisions = self.recalls, self.precisions
        return 2 * recalls * precisions / np.maximum(recalls + precisions, 1e-300)

    def average_precision(self, positive: int) -> float:
        return average_precision(self.truth == positive, self.probabilities[:, positive])

    def calibration_error(self, bins: int = 10) -> float:
        """Expected calibration error of the most probable class, in bins of equal width."""
        confidence = self.probabilities.max(axis=1)
        right = self.probabilities.argmax(axis=1) == self.truth
        bin_of = np.minimum((confidence * bins).astype(int), bins - 1)
        return float(np.abs(np.bincount(bin_of, right - confidence)).sum() / len(right))


def prequential(learner: Learner, stream: Stream, delay: int = 0) -> Scores:
    """Run a fresh `Learner` over a stream. The times are those of the learner and its fits."""
    predicted = np.full(len(stream), NONE, np.int32)
    probabilities = np.zeros((len(stream), len(stream.classes)), np.float32)
    alerts: list[tuple[int, Alert]] = []
    start, bilevel_steps, cpu, wall = 0, 0, 0.0, 0.0
    for steps in stream.batches(delay):
        cpu_before, wall_before = time.thread_time(), time.perf_counter()
        results, fired = learner.process(steps)
        results = decided(results, learner.classes, learner.settings)
        cpu += time.thread_time() - cpu_before
        wall += time.perf_counter() - wall_before
        predicts, end = steps.rows != NONE, start + steps.features.rows
        known = min(results.probabilities.shape[1], len(stream.classes))
        predicted[start:end] = results.predicted[predicts]
        probabilities[start:end, :known] = results.probabilities[predicts, :known]
        alerts += [(start + int(predicts[: alert.step + 1].sum()) - 1, alert) for alert in fired]
        bilevel_steps += int(results.adapted.sum())
        start = end
    cpu += learner.fits.fitter.cpu_s
    return Scores(stream.truth, predicted, probabilities, cpu, wall, tuple(alerts), bilevel_steps)


def score(stream: Stream, delay: int = 0, engine: str = "compiled", **settings: Any) -> Scores:
    """Run bodl with the given `ModelSettings` fields."""
    return prequential(Learner(ModelSettings(**settings), engine=engine), stream, delay)


def no_change(stream: Stream, delay: int = 0) -> Scores:
    """The baseline that repeats the last label it has been given."""
    predicted = np.concatenate((np.full(delay + 1, NONE), stream.truth))[: len(stream)]
    probabilities = predicted[:, None] == np.arange(len(stream.classes))
    return Scores(stream.truth, predicted, probabilities.astype(np.float32))


def on_all_cores(function: Callable[[Any], Any], jobs: Iterable[Any]) -> list[Any]:
    """For runs that are not timed. Threads will do, as kernels release the interpreter's lock."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, jobs))
