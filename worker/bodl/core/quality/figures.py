"""The quality figures that a model reports while it runs. See docs/reference/quality.md."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

_DOMINANT_SHARE = 0.85

# In event time. An end is None if it lies among events that an older release has counted.
Period = tuple[int | None, int | None]


class Figure(NamedTuple):
    value: float
    low: float  # Of its 95% interval.
    high: float


class Quality(msgspec.Struct, frozen=True, kw_only=True):
    """None stands for a figure that is not known yet."""

    positive_class: str | None = None
    is_rare: bool = False  # Then its figures say more than accuracy does.
    flagged_share: float | None = None
    # Measured on the latest labels.
    labels: int = 0
    positives: int = 0
    accuracy: float | None = None  # Of all the classes.
    average_precision: float | None = None
    precision: float | None = None
    recall: float | None = None
    calibration_ratio: float | None = None
    calibration_error: float | None = None
    # Measured on the latest 1,000 labels, however few are positive.
    latest_accuracy: float | None = None
    log_loss: float | None = None
    # Estimated for the events that wait for their labels.
    estimated_accuracy: float | None = None
    estimated_precision: float | None = None
    estimated_recall: float | None = None
    # In place of all those but `labels`, where the label is a number.
    mean_absolute_error: float | None = None
    bias: float | None = None
    interval_coverage: float | None = None
    interval_width: float | None = None
    # For each figure that is known, by its name: the 95% interval, and the events that it covers.
    intervals: dict[str, tuple[float, float]] = {}
    periods: dict[str, Period] = {}
    latest_event_ms: int | None = None

    def with_figures(self, figures: Mapping[str, Figure | None], period: Period) -> "Quality":
        known = {
            name: Figure._make(map(float, it))
            for name, it in figures.items()
            if it and math.isfinite(sum(it))
        }
        return msgspec.structs.replace(
            self,
            intervals=self.intervals | {name: (it.low, it.high) for name, it in known.items()},
            periods=self.periods | dict.fromkeys(known, period),
            **{name: it.value for name, it in known.items()},
        )

    def age_s(self, figure: str) -> float | None:
        """From the last event that the figure covers to the model's latest, in event time."""
        _, last_ms = self.periods[figure]
        if last_ms is None or self.latest_event_ms is None:
            return None
        return max(self.latest_event_ms - last_ms, 0) / 1000

    def known_figures(self) -> dict[str, float]:
        fields = msgspec.structs.asdict(self)
        return {name: value for name, value in fields.items() if isinstance(value, float)}


def choose_positive(support: dict[str, float], flagged_classes: list[str]) -> tuple[str, bool]:
    """The class to report on, and whether it is rare, from the labels of at least two classes.

    It is the rarest one that the user flags, or else the second commonest.
    """
    ranked = sorted(support, key=lambda name: (-support[name], name))
    total = sum(support.values())
    if flagged := [name for name in ranked if name in flagged_classes]:
        return flagged[-1], support[flagged[-1]] < (1 - _DOMINANT_SHARE) * total
    return ranked[1], support[ranked[0]] > _DOMINANT_SHARE * total


class SideFigures(msgspec.Struct, frozen=True):
    """Of one side input, over the model's life."""

    role: str
    name: str
    records: int  # That were used.
    matches: int  # Events that its join had something for.
    rows: int  # Kept now.
