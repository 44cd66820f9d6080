"""The report's plots, as inline SVG. Their colours come from the page's style sheet."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from bodl.evaluation.history import History
from bodl.evaluation.scores import CalibrationBin
from bodl.text import printable

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 20, 16, 40
_WINDOW_SPANS = 12
_LEAST_WINDOW_ROWS = 50
MOST_MARKED_ALERTS = 200


def as_text(text: str) -> str:
    """Text from the data, which a browser shows and never obeys."""
    return escape(printable(text))


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    is_share: bool = True
    most_ticks: int = 6

    def share(self, value: float) -> float:
        return min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))

    def ticks(self) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / self.most_ticks
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough - 1e-12)
        step = max(step, 0.01 if self.is_share else 1)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        values = [index * step for index in range(first, last + 1)]
        return [(value, f"{value:.0%}" if self.is_share else _short(value)) for value in values]


def _short(rows: float) -> str:
    for unit, suffix in ((1e6, "M"), (1e3, "k")):
        if rows >= unit:
            return f"{rows / unit:g}{suffix}"
    return f"{rows:g}"


@dataclass(frozen=True)
class _Frame:
    width: int
    height: int
    across: _Axis
    up: _Axis

    def x(self, value: float) -> float:
        return round(_LEFT + self.across.share(value) * (self.width - _LEFT - _RIGHT), 1)

    def y(self, value: float) -> float:
        return round(_TOP + (1 - self.up.share(value)) * (self.height - _TOP - _BOTTOM), 1)

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))

    def upright(self, value: float, style: str) -> str:
        x = self.x(value)
        return f'<path class="{style}" d="M{x} {_TOP}V{self.height - _BOTTOM}"/>'

    def svg(self, description: str, caption: str, marks: Iterable[str]) -> str:
        floor, middle = self.height - _BOTTOM, (self.width + _LEFT - _RIGHT) / 2
        axes = [
            f'<path class="grid" d="M{_LEFT} {self.y(value)}H{self.width - _RIGHT}"/>'
            f'<text x="{_LEFT - 8}" y="{self.y(value) + 4}" text-anchor="end">{label}</text>'
            for value, label in self.up.ticks()
        ] + [
            f'<text x="{self.x(value)}" y="{floor + 17}" text-anchor="middle">{label}</text>'
            for value, label in self.across.ticks()
        ]
        return (
            f'<svg viewBox="0 0 {self.width} {self.height}" role="img" aria-label="{description}">'
            f"{''.join(axes)}{''.join(marks)}"
            f'<text x="{middle}" y="{floor + 35}" text-anchor="middle">{caption}</text></svg>'
        )


def window_spans(history: History) -> int:
    return max(_WINDOW_SPANS, math.ceil(_LEAST_WINDOW_ROWS / history.span_rows))


def accuracy_plot(
    history: History, rows: int, alerts: Sequence[dict[str, Any]], change_points: Sequence[int]
) -> str:
    spans = window_spans(history)
    ends, accuracy, no_change = history.rolling(spans)
    # The first few rows swing between 0 and 100%, and would flatten all the rest.
    skipped = min(spans // 2, len(ends) // 4)
    ends, accuracy, no_change = ends[skipped:], accuracy[skipped:], no_change[skipped:]
    low = min(math.floor(min(accuracy.min(), no_change.min()) * 20) / 20, 0.95)
    frame = _Frame(1040, 290, _Axis(0, rows, False, 10), _Axis(low, 1))
    marks = [frame.upright(row, "change") for row in change_points[:MOST_MARKED_ALERTS]]
    marks += [
        f'<a href="#alert-{number}" class="{alert["kind"]}">'
        f"<title>Row {alert['row']:,}: {as_text(alert['summary'])}</title>"
        f"{frame.upright(alert['row'], 'alert')}"
        f'<path class="flag" d="M{frame.x(alert["row"])} {_TOP}l-5 -9h10z"/></a>'
        for number, alert in enumerate(alerts[:MOST_MARKED_ALERTS], 1)
    ]
    marks.append(f'<polyline class="baseline" points="{frame.points(ends, no_change)}"/>')
    marks.append(f'<polyline class="model" points="{frame.points(ends, accuracy)}"/>')
    return frame.svg("Rolling accuracy, with alerts marked", "row", marks)


def depth_colour(index: int, count: int) -> str:
    """From pale green at the first layer to deep blue at the last."""
    depth = index / max(count - 1, 1)
    return f"hsl({150 + 85 * depth:.0f} 55% {76 - 48 * depth:.0f}%)"


def hedge_plot(history: History, rows: int) -> str:
    frame = _Frame(620, 290, _Axis(0, rows, False), _Axis(0, 1))
    times = [time for time, _ in history.weights]
    weights = np.array([weights for _, weights in history.weights])
    weights /= weights.sum(axis=1, keepdims=True)
    tops = np.cumsum(weights, axis=1)
    depths = weights.shape[1]
    # Painted from the top down, each band covers the lower part of the one before it.
    bands = [
        f'<polygon class="band" fill="{depth_colour(depth, depths)}" '
        f'points="{frame.points([0, *times, rows], [0, *tops[:, depth], 0])}">'
        f"<title>Depth {depth + 1}: {weights[-1, depth]:.1%} at the end</title></polygon>"
        for depth in reversed(range(depths))
    ]
    return frame.svg("Hedge weights by depth over time", "row", bands)


def calibration_plot(bins: Sequence[CalibrationBin]) -> str:
    low = min((min(one.confidence, one.accuracy) for one in bins), default=0.0)
    axis = _Axis(min(math.floor(low * 10) / 10, 0.5), 1, most_ticks=5)
    frame = _Frame(380, 290, axis, axis)
    largest = max((one.rows for one in bins), default=1)
    curve = frame.points((one.confidence for one in bins), (one.accuracy for one in bins))
    marks = [
        f'<polyline class="change" points="{frame.points((axis.low, 1), (axis.low, 1))}"/>',
        f'<polyline class="model" points="{curve}"/>',
    ]
    marks += [
        f'<circle class="dot" cx="{frame.x(one.confidence)}" cy="{frame.y(one.accuracy)}" '
        f'r="{2.5 + 6 * math.sqrt(one.rows / largest):.1f}"><title>{one.rows:,} rows: '
        f"{one.confidence:.1%} sure, {one.accuracy:.1%} right</title></circle>"
        for one in bins
    ]
    return frame.svg("Accuracy against confidence", "confidence", marks)
