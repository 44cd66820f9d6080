"""Both apps' figures, from sums that are kept for each period. Memory does not grow with events."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bodl.comparison.jackknife import PERIODS
from bodl.comparison.pairs import Pair
from bodl.native.arrays import Doubles

_BINS, _LOG_ODDS = 4096, 16.0  # Even steps of log odds keep the most confident predictions apart.
_LEAST_PROBABILITY = 1e-7
_WEIGHT, _RIGHT, _LOSS, _POSITIVE, _FLAGGED, _CAUGHT, _RANKS = range(7)


class Metric(NamedTuple):
    title: str
    of: Callable[[Doubles], float]  # From one app's sums.
    sign: int = 1  # Whether more is better (1), worse (-1) or neither (0).
    needs_positives: bool = False


def _ratio(part: int, whole: int) -> Callable[[Doubles], float]:
    return lambda sums: float(sums[part] / sums[whole]) if sums[whole] > 1e-9 else 0.0


def _average_precision(sums: Doubles) -> float:
    others, own = sums[_RANKS:].reshape(2, _BINS)[:, ::-1]
    precision = own.cumsum() / np.maximum((own + others).cumsum(), 1e-9)
    return float((own * precision).sum() / max(own.sum(), 1e-9))


METRICS = {
    "average_precision": Metric("Average precision", _average_precision, needs_positives=True),
    "log_loss": Metric("Log loss", _ratio(_LOSS, _WEIGHT), -1),
    "precision": Metric("Precision", _ratio(_CAUGHT, _FLAGGED), needs_positives=True),
    "recall": Metric("Recall", _ratio(_CAUGHT, _POSITIVE), needs_positives=True),
    "flagged_share": Metric("Flagged share", _ratio(_FLAGGED, _WEIGHT), 0),
    "accuracy": Metric("Accuracy", _ratio(_RIGHT, _WEIGHT)),
    # Of estimates, whose sums `numbers.py` makes.
    "mean_absolute_error": Metric("Mean absolute error", _ratio(1, _WEIGHT), -1),
    "interval_score": Metric("Interval score", _ratio(2, _WEIGHT), -1),
    "interval_coverage": Metric("Share in the interval", _ratio(3, _WEIGHT), 0),
    "interval_width": Metric("Interval width", _ratio(4, _WEIGHT), 0),
}
NUMBER_METRICS = ("mean_absolute_error", "interval_score", "interval_coverage", "interval_width")


class Totals(NamedTuple):
    sums: Doubles  # [period, app, sum]
    positives: list[int]  # Events of the positive class in each period, whatever their weight.
    first_ms: int
    last_ms: int


def totals_of(batches: Iterable[Sequence[Pair]], count: int, positive: str | None) -> Totals:
    """`count` pairs, in the order of time, are cut into periods with equally many."""
    sums, positives = np.zeros((PERIODS, 2, _RANKS + 2 * _BINS)), np.zeros(PERIODS, np.int64)
    done, first_ms, last_ms = 0, -1, -1
    for pairs in batches:
        periods = np.arange(done, done + len(pairs)) * PERIODS // count
        weights = np.array([pair.weight for pair in pairs])
        is_positive = np.array([pair.label == positive for pair in pairs])
        np.add.at(positives, periods, is_positive)
        for app in (0, 1):
            of_label = [pair.probabilities[app].get(pair.label, 0.0) for pair in pairs]
            scores = np.array([pair.probabilities[app].get(positive or "", 0.0) for pair in pairs])
            is_flagged = np.array([pair.predictions[app] == positive for pair in pairs])
            columns = (
                np.ones(len(pairs)),
                np.array([pair.predictions[app] == pair.label for pair in pairs]),
                -np.log(np.maximum(of_label, _LEAST_PROBABILITY)),
                is_positive,
                is_flagged,
                is_flagged & is_positive,
            )
            np.add.at(sums[:, app, :_RANKS], periods, np.column_stack(columns) * weights[:, None])
            np.add.at(
                sums[:, app], (periods, _RANKS + is_positive * _BINS + _bins(scores)), weights
            )
        first_ms, last_ms = first_ms if done else pairs[0].time_ms, pairs[-1].time_ms
        done += len(pairs)
    return Totals(sums, positives.tolist(), first_ms, last_ms)


def _bins(scores: Doubles) -> np.ndarray:
    with np.errstate(divide="ignore"):
        log_odds = np.log(scores) - np.log1p(-np.minimum(scores, 1))
    share = (np.clip(log_odds, -_LOG_ODDS, _LOG_ODDS) + _LOG_ODDS) / (2 * _LOG_ODDS)
    return np.asarray(share * (_BINS - 1), np.int64)
