"""Scores over any number of predictions, in memory that grows only with the classes."""

from typing import NamedTuple

import numpy as np

from bodl.core.quality.tables import average_precision
from bodl.evaluation.trends import log_odds_bins
from bodl.native.arrays import Doubles, Floats, Int32s, Int64s

CALIBRATION_BINS = 10
THRESHOLDS = np.array([0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 0.95])
_ODDS_BINS = 2048
_RANK_BINS = _ODDS_BINS + len(THRESHOLDS)  # Each threshold splits a bin, so its counts are exact.
_LOG_ODDS = 16.0
_LEAST_PROBABILITY = 1e-7  # What the log loss takes for a class that was not known yet.


class ClassScore(NamedTuple):
    """Callers of `evaluate` may unpack it, so it can take no more fields."""

    support: int
    precision: float  # 0 if the class was never predicted.
    recall: float
    f1: float
    pr_auc: float
    flagged_share: float
    calibration_ratio: float  # The sum of its probabilities over its rows. 1 is right.


class Threshold(NamedTuple):
    """What flagging each row whose probability reaches `threshold` would have done."""

    threshold: float
    flagged: int
    caught: int
    missed: int
    precision: float  # 0 if nothing is flagged.
    recall: float


class CalibrationBin(NamedTuple):
    rows: int
    confidence: float
    accuracy: float


class Scores:
    def __init__(self) -> None:
        self.scored = 0
        self._expected = np.zeros(0)  # By class, the sum of its probabilities.
        self._loss = 0.0
        self._counts = np.zeros((0, 3), np.int64)  # By class: labelled, predicted, both.
        self._ranks = np.zeros((0, 2, _RANK_BINS), np.int64)  # By class: others' rows, its own.
        self._calibration = np.zeros((3, CALIBRATION_BINS))  # Rows, confidence, right.

    def add(self, labels: Int32s, predicted: Int32s, probabilities: Floats) -> None:
        if not len(labels):
            return
        self._grow(max(probabilities.shape[1], int(labels.max()) + 1))
        classes, rows = len(self._counts), np.arange(len(labels))
        chances = np.zeros((len(labels), classes))
        chances[:, : probabilities.shape[1]] = probabilities
        self.scored += len(labels)
        self._loss -= float(np.log(np.maximum(chances[rows, labels], _LEAST_PROBABILITY)).sum())
        self._expected += chances.sum(axis=0)
        for column, counted in enumerate((labels, predicted, labels[labels == predicted])):
            self._counts[:, column] += np.bincount(counted, minlength=classes)
        is_own = labels[:, None] == np.arange(classes)
        places = (np.arange(classes) * 2 + is_own) * _RANK_BINS + _rank_bins(chances)
        np.add.at(self._ranks.reshape(-1), places.reshape(-1), 1)
        self._calibrate(labels, chances)

    def _grow(self, classes: int) -> None:
        if (more := classes - len(self._counts)) > 0:
            self._expected = np.pad(self._expected, (0, more))
            self._counts = np.pad(self._counts, ((0, more), (0, 0)))
            self._ranks = np.pad(self._ranks, ((0, more), (0, 0), (0, 0)))
            self._ranks[-more:, 0, 0] = self.scored  # Every earlier row gave the class nothing.

    def _calibrate(self, labels: Int32s, chances: Doubles) -> None:
        confidence, right = chances.max(axis=1), chances.argmax(axis=1) == labels
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
        for total, weights in zip(self._calibration, (None, confidence, right), strict=True):
            total += np.bincount(bins, weights, CALIBRATION_BINS)

    @property
    def accuracy(self) -> float:
        return int(self._counts[:, 2].sum()) / self.scored

    @property
    def log_loss(self) -> float:
        return self._loss / self.scored

    @property
    def calibration_error(self) -> float:
        rows, confidence, right = self._calibration
        return float(np.abs(confidence - right).sum() / max(rows.sum(), 1))

    def calibration(self) -> list[CalibrationBin]:
        return [
            CalibrationBin(int(rows), confidence / rows, right / rows)
            for rows, confidence, right in self._calibration.T.tolist()
            if rows
        ]

    def by_class(self) -> dict[int, ClassScore]:
        """For each class that some label named."""
        return {
            index: ClassScore(
                support,
                right / max(predicted, 1),
                right / support,
                2 * right / (support + predicted),
                average_precision(*self._ranks[index]),
                predicted / self.scored,
                float(self._expected[index] / support),
            )
            for index, (support, predicted, right) in enumerate(self._counts.tolist())
            if support
        }

    def thresholds(self, index: int) -> list[Threshold]:
        flagged, caught = self._from_the_top(index)[:, _rank_bins(THRESHOLDS)].tolist()
        support = int(self._counts[index, 0])
        return [
            Threshold(least, count, hits, support - hits, hits / max(count, 1), hits / support)
            for least, count, hits in zip(THRESHOLDS.tolist(), flagged, caught, strict=True)
        ]

    def precision_recall(self, index: int) -> tuple[Doubles, Doubles]:
        """Recall and precision as the threshold falls, at most every half percent of recall."""
        flagged, caught = self._from_the_top(index)[:, ::-1]
        recall = caught / caught[-1]
        first = np.unique(np.ceil(recall * 200), return_index=True)[1]
        first = first[caught[first] > 0]
        return recall[first], caught[first] / flagged[first]

    def class_calibration(self, index: int) -> list[CalibrationBin]:
        """The class's frequency against its probability, between each threshold and the next."""
        odds_bins = np.arange(_RANK_BINS) - _rank_bins(THRESHOLDS).searchsorted(
            np.arange(_RANK_BINS), "right"
        )
        log_odds = ((odds_bins + 0.5) / (_ODDS_BINS - 1) * 2 - 1) * _LOG_ODDS
        rows, own = self._ranks[index].sum(axis=0), self._ranks[index, 1]
        sums = np.add.reduceat(
            [rows, rows / (1 + np.exp(-log_odds)), own], [0, *_rank_bins(THRESHOLDS)], axis=1
        )
        return [
            CalibrationBin(int(count), expected / count, observed / count)
            for count, expected, observed in sums.T.tolist()
            if count
        ]

    def _from_the_top(self, index: int) -> Int64s:
        """For each bin, the rows in it or above it, and then those of the class among them."""
        others, own = self._ranks[index, :, ::-1].cumsum(axis=1)[:, ::-1]
        return np.array([others + own, own])


def _rank_bins(chances: Doubles) -> Int64s:
    return log_odds_bins(chances, _ODDS_BINS, _LOG_ODDS) + THRESHOLDS.searchsorted(chances, "right")
