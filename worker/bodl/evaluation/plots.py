"""The scales and coordinates of the report's plots, which `templates/plots.svg` draws."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bodl.evaluation.history import History
from bodl.evaluation.scores import CalibrationBin
from bodl.evaluation.trends import Trend

_WINDOW_SPANS = 12
_LEAST_WINDOW_ROWS = 50
MOST_MARKS = 200  # Of alerts, and of true changes.


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    is_share: bool = True
    most_ticks: int = 6
    is_whole: bool = True  # If it is no share.

    def share(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def ticks(self) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / self.most_ticks
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough - 1e-12)
        step = max(step, 0.0001 if self.is_share else self.is_whole)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        values = [index * step for index in range(first, last + 1)]
        return [
            (value, f"{100 * value:.4g}%" if self.is_share else _short(value)) for value in values
        ]


def _short(rows: float) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if rows >= unit:
            return f"{rows / unit:g}{suffix}"
    return f"{rows:g}"


class Frame:
    """Maps values to the pixels inside a plot's margins."""

    def __init__(self, width: int, across: Axis, up: Axis, height: int = 290) -> None:
        self.width, self.height, self.across, self.up = width, height, across, up
        self.left, self.right, self.top, self.bottom = 46, width - 20, 16, height - 40

    def x(self, value: float) -> float:
        return round(self.left + self.across.share(value) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        return round(self.bottom - self.up.share(value) * (self.bottom - self.top), 1)

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        known = ((x, y) for x, y in zip(xs, ys, strict=True) if not math.isnan(y))
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in known)


class RollingAccuracy(NamedTuple):
    frame: Frame
    window_rows: int
    rows: np.ndarray
    accuracy: np.ndarray
    no_change: np.ndarray


def _rolling(history: History) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    spans = max(_WINDOW_SPANS, math.ceil(_LEAST_WINDOW_ROWS / history.span_rows))
    series = history.rolling(spans)
    # The first few rows swing between 0 and 100%, and would flatten all the rest.
    ends, accuracy, no_change = (one[min(spans // 2, len(one) // 4) :] for one in series)
    return spans * history.span_rows, ends, accuracy, no_change


def rolling_errors(history: History, rows: int) -> RollingAccuracy:
    window_rows, ends, errors, baseline = _rolling(history)
    # One absurd label would flatten all the rest.
    high = min(max(errors.max(), baseline.max()), 4 * np.median(baseline)) or errors.max() or 1
    frame = Frame(1040, Axis(0, rows, False, 10), Axis(0, 1.05 * high, False, is_whole=False))
    return RollingAccuracy(frame, window_rows, ends, errors, baseline)


def rolling_coverage(history: History, rows: int, share: float) -> RollingAccuracy:
    window_rows, ends, held, _ = _rolling(history)
    low = min(math.floor(min(held.min(), share) * 20) / 20, 0.95)
    frame = Frame(1040, Axis(0, rows, False, 10), Axis(low, 1, most_ticks=4), 180)
    return RollingAccuracy(frame, window_rows, ends, held, np.full(len(ends), share))


def rolling_accuracy(history: History, rows: int) -> RollingAccuracy:
    window_rows, ends, accuracy, no_change = _rolling(history)
    low = min(math.floor(min(accuracy.min(), no_change.min()) * 20) / 20, 0.95)
    frame = Frame(1040, Axis(0, rows, False, 10), Axis(low, 1))
    return RollingAccuracy(frame, window_rows, ends, accuracy, no_change)


def trend_frames(trend: Trend, rows: int) -> tuple[Frame, Frame]:
    """For the class's quality over time, and for its flagged and true shares."""
    across, most = Axis(0, rows, False, 10), max(trend.flagged_share.max(), trend.true_share.max())
    shares = Axis(0, min(1.1 * most, 1), most_ticks=4)
    return Frame(1040, across, Axis(0, 1), 250), Frame(1040, across, shares, 150)


def unit_frame(width: int) -> Frame:
    return Frame(width, Axis(0, 1, most_ticks=5), Axis(0, 1, most_ticks=5))


class Band(NamedTuple):
    depth: int
    colour: str
    points: str
    last_weight: float


def hedge_bands(history: History, rows: int) -> tuple[Frame, list[Band]]:
    """Stacked from pale green at the first layer to deep blue at the last."""
    frame, bands = Frame(620, Axis(0, rows, False), Axis(0, 1)), []
    times = [0, *(time for time, _ in history.weights), rows]
    weights = np.array([weights for _, weights in history.weights])
    weights /= weights.sum(axis=1, keepdims=True)
    for index, tops in enumerate(np.cumsum(weights, axis=1).T):
        shade = index / max(weights.shape[1] - 1, 1)
        colour = f"hsl({150 + 85 * shade:.0f} 55% {76 - 48 * shade:.0f}%)"
        bands.append(
            Band(index + 1, colour, frame.points(times, [0, *tops, 0]), weights[-1, index])
        )
    return frame, bands


def calibration_frame(bins: Sequence[CalibrationBin]) -> Frame:
    low = min((min(one.confidence, one.accuracy) for one in bins), default=0.0)
    axis = Axis(min(math.floor(low * 10) / 10, 0.5), 1, most_ticks=5)
    return Frame(380, axis, axis)
