"""A worker's report as Prometheus metrics. They are made on each scrape, off the hot path."""

import time
from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    InfoMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

import bodl
from bodl.kafka.runtime.stats import ModelReport, WorkerReport
from bodl.observe.health import State, assess

# Each is named after the report's field.
_TOTALS = {
    "records": "Input records committed.",
    "predictions": "Predictions committed.",
    "alerts": "Drift alerts committed.",
    "dead_letters": "Dead letters committed.",
    "explanations": "Explanations committed.",
    "failed_commits": "Transactions that failed, and were followed by a recovery.",
    "replay_mismatches": "Recoveries whose replay differed from what had been committed.",
    "skipped_offsets": "Offsets given up with --on-gap skip.",
    "removed_members": "Members removed from the group because they showed no sign of life.",
}
_TIMINGS = {
    "commit": "Time to commit a transaction.",
    "snapshot": "Time to take a snapshot.",
    "restore": "Time from a model's assignment until it serves.",
}
_GAUGES: dict[str, tuple[str, Callable[[ModelReport], float | None]]] = {
    "lag_offsets": ("Input offsets not yet committed.", lambda one: one.lag),
    "model_step": ("Labels that the model has learned from.", lambda one: one.model_step),
    "accuracy": ("Accuracy over the latest labels.", lambda one: one.quality.get("accuracy")),
    "log_loss": ("Log loss over the latest labels.", lambda one: one.quality.get("log_loss")),
    "estimated_accuracy": (
        "Estimated accuracy on the events that wait for a label.",
        lambda one: one.live_quality.estimated_accuracy,
    ),
    "mean_absolute_error": (
        "Mean absolute error of the estimates' values, over the latest labels.",
        lambda one: one.live_quality.mean_absolute_error,
    ),
    "bias": ("How far their means lay above those labels.", lambda one: one.live_quality.bias),
    "interval_coverage": (
        "Share of the latest labels that lay in their intervals.",
        lambda one: one.live_quality.interval_coverage,
    ),
    "interval_width": ("Mean width of those.", lambda one: one.live_quality.interval_width),
    "pending_events": ("Events waiting for a label.", lambda one: one.quality.get("pending")),
    "held_events": (
        "Events whose windows are held open past the timeout, while labels are silent.",
        lambda one: one.quality.get("held"),
    ),
    "unmatched_labels": ("Labels waiting for an event.", lambda one: one.quality.get("unmatched")),
    "sampled_share": (
        "Share of events with room to wait.",
        lambda one: one.quality.get("sampled_share"),
    ),
    "snapshot_size_bytes": ("Size of the newest snapshot.", lambda one: one.snapshot_bytes or None),
    "snapshot_age_seconds": (
        "Time since the newest snapshot.",
        lambda one: None if one.snapshot_at is None else max(0.0, time.time() - one.snapshot_at),
    ),
}
# Of the positive class. Each is named after its field of Quality.
_CLASS_GAUGES = {
    "flagged_share": "Share of the latest events that were predicted to be of the class.",
    "positives": "Labels of the class that the measured figures rest on.",
    "average_precision": "Average precision over the latest labels.",
    "precision": "Precision over the latest labels.",
    "recall": "Recall over the latest labels.",
    "calibration_ratio": "Positives that the probabilities promised, over those that came.",
    "calibration_error": "Mean gap between the class's probability and its frequency.",
    "estimated_precision": "Estimated precision on the events that wait for a label.",
    "estimated_recall": "Estimated recall on the events that wait for a label.",
}
# For each live figure, by its metric's name.
_ABOUT_FIGURES: dict[str, tuple[str, Callable[[ModelReport, str], float | None]]] = {
    "low": (
        "Lower end of the figure's 95% interval.",
        lambda one, name: one.live_quality.intervals[name][0],
    ),
    "high": (
        "Upper end of the figure's 95% interval.",
        lambda one, name: one.live_quality.intervals[name][1],
    ),
    "start_timestamp_seconds": (
        "Time of the first event that the figure covers.",
        lambda one, name: _seconds(one.live_quality.periods[name][0]),
    ),
    "end_timestamp_seconds": (
        "Time of the last event that the figure covers.",
        lambda one, name: _seconds(one.live_quality.periods[name][1]),
    ),
    "age_seconds": (
        "From the figure's last event to the model's latest.",
        lambda one, name: one.live_quality.age_s(name),
    ),
}
# The task's counters with names such as duplicate_labels and expired_events.
_OUTCOMES = {
    "labels": "Labels that came apart from their events, over the model's whole life.",
    "events": "Events with a known id, or whose wait ended with no label, over the model's life.",
}


class WorkerCollector(Collector):
    def __init__(self, report: Callable[[], WorkerReport]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report = self._report()
        yield from _worker_metrics(report)
        # Without --models a model is a partition, and queries know it by that label.
        label = "model" if report.models_chosen else "partition"
        yield from _model_metrics([it for it in report.models if it.phase != "restoring"], label)


def _worker_metrics(report: WorkerReport) -> Iterator[Metric]:
    yield InfoMetricFamily("bodl_build", "The release.", {"version": bodl.__version__})
    current = assess(report, time.monotonic()).state
    states = GaugeMetricFamily("bodl_state", "1 for the worker's state.", labels=["state"])
    for state in get_args(State):
        states.add_metric([state], state == current)
    yield states
    partitions = sum(len(one.partitions) for one in report.models)
    yield GaugeMetricFamily("bodl_partitions", "Partitions of the events assigned.", partitions)
    yield GaugeMetricFamily("bodl_models", "Models assigned.", len(report.models))
    meaning = "Models of the app that have input to read and no live owner."
    yield GaugeMetricFamily("bodl_ownerless_models", meaning, len(report.ownerless))
    for name, meaning in _TOTALS.items():
        yield CounterMetricFamily(f"bodl_{name}", meaning, getattr(report, name))
    for name, meaning in _TIMINGS.items():
        timings = getattr(report, f"{name}s")
        yield SummaryMetricFamily(f"bodl_{name}_seconds", meaning, timings.count, timings.total_s)


def _model_metrics(models: list[ModelReport], label: str) -> Iterator[Metric]:
    for name, (meaning, read) in _GAUGES.items():
        gauge = GaugeMetricFamily(f"bodl_{name}", meaning, labels=[label])
        for one in models:
            if (value := read(one)) is not None:
                gauge.add_metric([str(one.model)], value)
        yield gauge
    meaning = "The probability from which a class is predicted."
    thresholds = GaugeMetricFamily("bodl_threshold", meaning, labels=[label, "class"])
    for one in models:
        for name, threshold in one.thresholds.items():
            thresholds.add_metric([str(one.model), name], threshold)
    yield thresholds
    for name, meaning in _CLASS_GAUGES.items():
        gauge = GaugeMetricFamily(f"bodl_{name}", meaning, labels=[label, "class"])
        for one in models:
            positive, value = one.live_quality.positive_class, getattr(one.live_quality, name)
            if positive is not None and value is not None:
                gauge.add_metric([str(one.model), positive], value)
        yield gauge
    yield from _about_figures(models, label)
    yield from _side_metrics(models, label)
    for noun, meaning in _OUTCOMES.items():
        counter = CounterMetricFamily(f"bodl_join_{noun}", meaning, labels=[label, "outcome"])
        for one in models:
            for name, count in one.counters.items():
                if name.endswith(f"_{noun}"):
                    counter.add_metric([str(one.model), name.removesuffix(f"_{noun}")], count)
        yield counter


def _about_figures(models: list[ModelReport], label: str) -> Iterator[Metric]:
    for name, (meaning, read) in _ABOUT_FIGURES.items():
        gauge = GaugeMetricFamily(f"bodl_figure_{name}", meaning, labels=[label, "figure"])
        for one in models:
            # The metric called accuracy is that of the latest labels.
            for figure in sorted(one.live_quality.periods.keys() - {"accuracy"}):
                if (value := read(one, figure)) is not None:
                    gauge.add_metric([str(one.model), figure.removeprefix("latest_")], value)
        yield gauge


def _seconds(time_ms: int | None) -> float | None:
    return None if time_ms is None else time_ms / 1000


def _side_metrics(models: list[ModelReport], label: str) -> Iterator[Metric]:
    labels = [label, "input", "role", "topic"]
    families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {
        "records": CounterMetricFamily(
            "bodl_input_records", "Records of a side input that were used.", labels=labels
        ),
        "matches": CounterMetricFamily(
            "bodl_input_matches",
            "Events that a side input's join had something for.",
            labels=labels,
        ),
        "rows": GaugeMetricFamily(
            "bodl_input_rows", "Rows that are kept of a side input.", labels=labels
        ),
    }
    for name, family in families.items():
        for one in models:
            for number, it in enumerate(one.side_inputs, 1):
                family.add_metric(
                    [str(one.model), str(number), it.role, it.name], getattr(it, name)
                )
        yield family
