"""What it costs to hear only of the positives, and to have room for too few waiting events."""

from collections.abc import Iterable, Iterator
from datetime import timedelta

import numpy as np

from benchmarks.accuracy.history import long_span
from benchmarks.support.report import Run, percent, table
from bodl.core.settings import JoinSettings, StreamSettings
from bodl.evaluation import evaluate
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds
from bodl_producers import SourceOptions, open_source
from bodl_schemas import Event
from harness.protocols import DAY_S, HOUR_S, PROTOCOLS

_CARDS = ModelSettings(kinds=FieldKinds(time_field="time", entities=("customer", "terminal")))
_WEEK_S = 7 * DAY_S
# A window closes to within a thousandth of its length, and must outlast the latest label.
_SILENCE = StreamSettings(join=JoinSettings(timeout_label="0", label_timeout_s=_WEEK_S + HOUR_S))
_WEEK_LATE = {"label_delay": timedelta(seconds=_WEEK_S)}
_WAYS = {
    "Every label, 7 days late": _WEEK_LATE,
    "Only frauds, 7 days late": _WEEK_LATE | {"stream": _SILENCE},
    "Only frauds, 1 hour to 7 days late": {"label_time_field": "reported", "stream": _SILENCE},
}
_DELAYS = (400, 2000)  # In rows. The bound is a quarter of each.


def _reported(events: Iterable[Event]) -> Iterator[Event]:
    random = np.random.default_rng(0)
    for event in events:
        features = event["features"]
        time = features["time"] + int(random.integers(HOUR_S, _WEEK_S))
        yield event | {"features": features | {"reported": time}}


def _positives_row(way: str, rows: int) -> list[str]:
    protocol, options = PROTOCOLS["cards"], _WAYS[way]
    probabilities = np.zeros(protocol.end)

    def note(predictions: list[dict]) -> None:
        for each in predictions:
            probabilities[each["row"]] = each["probabilities"].get("1", 0.0)

    events = open_source("cards", SourceOptions(limit=rows))
    if "label_time_field" in options:
        events = _reported(events)
    evaluate(events, _CARDS, write_predictions=note, **options)
    level = (
        probabilities[rows // 2 : rows].mean() / protocol.columns["label"][rows // 2 : rows].mean()
    )
    scores = protocol.score(probabilities), long_span(protocol, probabilities[:rows])
    return [way, *(f"{it:.3f}" for it in scores), f"{level:.2f}"]


def _sampling_row(events: list[Event], delay: int) -> list[str]:
    whole, sampled = (
        evaluate(events, label_delay=delay, stream=StreamSettings(join=join))
        for join in (JoinSettings(), JoinSettings(max_pending=delay // 4))
    )
    learned = sampled.task.learner.model_step / whole.task.learner.model_step
    shares = learned, whole.scores.accuracy, sampled.scores.accuracy
    return [f"{delay:,}", f"{delay // 4:,}", *(percent(it, 1) for it in shares)]


def tables(run: Run) -> dict[str, str]:
    rows, weather = run.size(PROTOCOLS["cards"].end, 100_000), list(open_source("weather"))
    return {
        "positives-only": table(
            [
                "Labels",
                "Average precision",
                "Over the latter half",
                "Mean probability over the rate",
            ],
            [_positives_row(way, rows) for way in _WAYS],
        ),
        "sampling": table(
            [
                "Delay, rows",
                "Bound",
                "Labels learned, %",
                "Accuracy with no bound, %",
                "With it, %",
            ],
            [_sampling_row(weather, delay) for delay in _DELAYS],
            text_columns=0,
        ),
    }
