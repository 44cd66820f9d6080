"""Each class's precision, recall and average precision along a stream, in bounded memory."""

from typing import NamedTuple

import numpy as np

from bodl.core.quality.tables import MOST_CLASSES, average_precision
from bodl.native.arrays import Doubles, Floats, Int32s, Int64s

_SPANS = 128
_BINS, _LOG_ODDS = 96, 12.0
_WINDOW_POSITIVES = 150
_LEAST_WINDOW_SPANS = 3


class Trend(NamedTuple):
    """One entry for each window. A figure is NaN where the window cannot give it."""

    window_rows: int
    rows: Int64s  # At each window's end.
    average_precision: Doubles
    precision: Doubles
    recall: Doubles
    flagged_share: Doubles
    true_share: Doubles


class Trends:
    def __init__(self) -> None:
        self._span_rows = 1
        # By class, span, whether flagged, whether of the class, and score.
        self._counts = np.zeros((0, _SPANS, 2, 2, _BINS), np.int32)

    def add(self, rows: Int64s, labels: Int32s, predicted: Int32s, chances: Floats) -> None:
        chances = chances[:, :MOST_CLASSES]
        if (more := chances.shape[1] - len(self._counts)) > 0:
            self._counts = np.pad(self._counts, [(0, more)] + [(0, 0)] * 4)
        while len(rows) and rows.max() >= self._span_rows * _SPANS:
            halved = self._counts[:, 0::2] + self._counts[:, 1::2]
            self._counts = np.hstack([halved, np.zeros_like(halved)])
            self._span_rows *= 2
        classes = np.arange(chances.shape[1])
        places = classes * _SPANS + (rows // self._span_rows)[:, None]
        places = (places * 2 + (predicted[:, None] == classes)) * 2 + (labels[:, None] == classes)
        places = places * _BINS + log_odds_bins(chances.astype(np.float64), _BINS, _LOG_ODDS)
        np.add.at(self._counts.reshape(-1), places.reshape(-1), np.int32(1))

    def of(self, index: int) -> Trend | None:
        """The window is as long as it takes to hold enough of the class, on average."""
        if index >= len(self._counts) or not self._counts[index, :, :, 1].any():
            return None
        counts = self._counts[index].astype(np.int64)
        used = np.flatnonzero(counts.any(axis=(1, 2, 3)))
        wanted = int(np.ceil(_WINDOW_POSITIVES * len(used) / counts[:, :, 1].sum()))
        spans = max(min(wanted, len(used) // 4), _LEAST_WINDOW_SPANS)
        windows = counts.cumsum(axis=0)
        windows[spans:] -= windows[:-spans].copy()
        used = used[min(spans // 2, len(used) - 1) :]
        windows = windows[used]
        outcomes = windows.sum(axis=3)
        caught, flagged, own = outcomes[:, 1, 1], outcomes[:, 1].sum(1), outcomes[:, :, 1].sum(1)
        scored = outcomes.sum(axis=(1, 2))
        with np.errstate(invalid="ignore"):
            return Trend(
                spans * self._span_rows,
                (used + 1) * self._span_rows,
                np.array([average_precision(*window.sum(axis=0)) for window in windows]),
                caught / flagged,
                caught / own,
                flagged / scored,
                own / scored,
            )


def log_odds_bins(chances: Doubles, bins: int, furthest: float) -> Int64s:
    """Even steps of log odds, so that the most confident predictions stay apart."""
    with np.errstate(divide="ignore"):
        log_odds = np.log(chances) - np.log1p(-np.minimum(chances, 1))
    share = (np.clip(log_odds, -furthest, furthest) + furthest) / (2 * furthest)
    found: Int64s = (share * (bins - 1)).astype(np.int64)
    return found
