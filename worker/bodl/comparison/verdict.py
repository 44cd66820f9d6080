"""From paired predictions to figures, their differences, and which app is better."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from bodl.comparison.figures import METRICS, NUMBER_METRICS, Metric, Totals, totals_of
from bodl.comparison.jackknife import PERIODS, estimate
from bodl.comparison.pairs import Pairs
from bodl.core.quality.figures import choose_positive
from bodl.errors import BodlError
from bodl.native.arrays import Doubles

FEWEST_PAIRS = 10 * PERIODS
_FEWEST_POSITIVES = 30
_EIGHTHS_WITH_POSITIVES = 4  # One burst is one piece of evidence, however large it is.
_LATEST = PERIODS // 4
_FOR_RARE = ("average_precision", "log_loss", "precision", "recall", "flagged_share", "accuracy")
_FOR_OTHERS = ("accuracy", "log_loss")
# Labels that are still to come lower these alike for both apps. Log loss and accuracy would
# favour the app that expects too few.
_FOR_EARLY = ("average_precision", "precision", "recall", "flagged_share")


@dataclass(frozen=True, kw_only=True)
class Row:
    metric: str
    a: float
    b: float
    difference: float  # B less A.
    interval: tuple[float, float] | None  # 95%. None where there is too little to go by.
    p_value: float | None
    better: str | None  # The app's name, if the interval leaves out 0.
    latest_difference: float  # Over the last quarter of the events.


@dataclass(frozen=True, kw_only=True)
class Comparison:
    apps: tuple[str, str]
    events: dict[str, int]  # By outcome.
    first_ms: int | None = None  # In event time. None if there is only an early reading.
    last_ms: int | None = None
    positive_class: str | None = None  # Only if its figures lead.
    positives: int | None = None
    metrics: list[Row]  # The first decides.
    better: str | None = None
    summary: str
    early: "Comparison | None" = None  # With the events whose windows are still open.


def judge(
    apps: tuple[str, str], pairs: Pairs, flagged: Collection[str], chosen: str | None = None
) -> Comparison:
    """`flagged` are the classes with thresholds. A `chosen` class leads even if it is common."""
    counts = pairs.join()
    support, final = pairs.support(), None
    # The class may have come only in open windows so far.
    if counts["paired"] and (chosen in (None, *support) or not counts["window_open"]):
        positive = _positive(support, flagged, chosen)
        names = _FOR_OTHERS if positive is None else _FOR_RARE
        final = _compared(apps, pairs, counts, positive, names)
        if counts["window_open"] <= counts["paired"] * bool(final.metrics[0].interval):
            return final
    early = _early(apps, pairs, flagged, chosen) if counts["window_open"] else None
    if final:
        return replace(final, early=early)
    if not early:
        raise no_pairs(counts)
    summary = "There is no verdict yet, as too few events have passed the label timeout."
    return Comparison(apps=apps, events=counts, metrics=[], summary=summary, early=early)


def no_pairs(counts: dict[str, int]) -> BodlError:
    return BodlError(
        f"No labelled event has a prediction from both apps ({describe_counts(counts)}). "
        "Let both run until labels have come, and check --since."
    )


def _positive(
    support: dict[str, float], flagged: Collection[str], chosen: str | None
) -> str | None:
    if chosen is not None and chosen not in support:
        known = ", ".join(map(repr, sorted(support)[:10]))
        raise BodlError(f"No paired event has the class {chosen!r}. Give --class one of {known}.")
    if chosen is None and len(support) > 1:
        name, is_rare = choose_positive(support, list(flagged))
        return name if is_rare else None
    return chosen


def _early(
    apps: tuple[str, str], pairs: Pairs, flagged: Collection[str], chosen: str | None
) -> Comparison | None:
    """It is about a class that real labels name."""
    counts = pairs.take_open_windows()
    support = pairs.support()
    if not (real := sorted(support.keys() - {pairs.settings.timeout_label})):
        return None
    if (positive := _positive(support, flagged, chosen)) not in real:
        positive = max(real, key=support.__getitem__)
    found = _compared(apps, pairs, counts, positive, _FOR_EARLY)
    return replace(found, summary=f"Early reading: {found.summary}")


def _compared(
    apps: tuple[str, str],
    pairs: Pairs,
    counts: dict[str, int],
    positive: str | None,
    names: tuple[str, ...],
) -> Comparison:
    totals = totals_of(pairs.in_time_order(), counts["paired"], positive)
    is_enough = counts["paired"] >= FEWEST_PAIRS and len(pairs.support()) > 1
    return comparison_of(apps, counts, totals, names, is_enough, positive)


def comparison_of(
    apps: tuple[str, str],
    counts: dict[str, int],
    totals: Totals,
    names: tuple[str, ...],
    is_enough: bool,
    positive: str | None = None,
) -> Comparison:
    rows = [_row(name, apps, totals, is_enough) for name in names]
    return Comparison(
        apps=apps,
        events=counts,
        first_ms=totals.first_ms,
        last_ms=totals.last_ms,
        positive_class=positive,
        positives=None if positive is None else sum(totals.positives),
        metrics=rows,
        better=rows[0].better,
        summary=_summary(apps, rows, positive),
    )


def _row(name: str, apps: tuple[str, str], totals: Totals, is_enough: bool) -> Row:
    metric = METRICS[name]

    def difference(sums: Doubles) -> float:
        return metric.of(sums[1]) - metric.of(sums[0])

    found, whole = estimate(totals.sums, difference), totals.sums.sum(axis=0)
    is_enough = is_enough and (not metric.needs_positives or _has_positives(totals))
    is_clear = is_enough and metric.sign != 0 and (found.low > 0 or found.high < 0)
    return Row(
        metric=name,
        a=metric.of(whole[0]),
        b=metric.of(whole[1]),
        difference=found.value,
        interval=(found.low, found.high) if is_enough else None,
        p_value=found.p_value if is_enough else None,
        better=apps[found.value * metric.sign > 0] if is_clear else None,
        latest_difference=difference(totals.sums[-_LATEST:].sum(axis=0)),
    )


def _has_positives(totals: Totals) -> bool:
    by_eighth = np.reshape(totals.positives, (8, -1)).sum(axis=1)
    is_spread = np.count_nonzero(by_eighth) >= _EIGHTHS_WITH_POSITIVES
    return bool(by_eighth.sum() >= _FEWEST_POSITIVES and is_spread)


def _summary(apps: tuple[str, str], rows: list[Row], positive: str | None) -> str:
    lead, second = rows[:2]
    metric, title = METRICS[lead.metric], METRICS[lead.metric].title.lower()
    if lead.interval is None or lead.p_value is None:
        needed = f"{FEWEST_PAIRS} labelled events"
        needed += ", of more than one class" * (lead.metric not in NUMBER_METRICS)
        if positive is not None:
            needed += f", with {_FEWEST_POSITIVES} of class {positive} spread over the time"
        return f"It is too early to say which is better. That takes {needed}."
    if lead.better is None:
        reach = (lead.interval[1] - lead.interval[0]) / 2
        said = (
            f"Neither is clearly better in {title}. "
            f"A difference of under {reach:.4f} would not show yet."
            if reach
            else f"The apps have the same {title} in every period."
        )
    else:
        margin = f"{abs(lead.difference):.4f} ({p_text(lead.p_value)})"
        said = f"{lead.better} is better in {title}, by {margin}."
    if second.better not in (None, lead.better):
        said += f" {second.better} has the better {METRICS[second.metric].title.lower()}."
    if lead.better is not None and _favoured(apps, metric, lead.latest_difference) not in (
        None,
        lead.better,
    ):
        said += (
            " The other app leads over the latest quarter of the events. If it started later, "
            "leave out its first days with --since."
        )
    return said


def _favoured(apps: tuple[str, str], metric: Metric, difference: float) -> str | None:
    return apps[difference * metric.sign > 0] if difference else None


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def describe_counts(counts: dict[str, int]) -> str:
    words = {
        "not_answered_by_both": "not answered by both",
        "window_open": "still within the label timeout",
        "unlabelled": "without a label",
        "untrained": "from before an app could answer",
        "repeated": "that repeat or update an event",
    }
    parts = [f"{counts[name]:,} {text}" for name, text in words.items() if counts[name]]
    return f"left out: {', '.join(parts)}" if parts else "none left out"


def describe_time(time_ms: int) -> str:
    try:
        return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError, OSError):
        return f"{time_ms} ms"
