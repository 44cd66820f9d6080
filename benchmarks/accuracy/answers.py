"""Flags and reasons on cards: the share that is flagged, the cause that is named, and the cost."""

import csv
import gzip
import os
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.support.report import Run, percent, table
from bodl import snapshot
from bodl.core.settings import AnswerSettings, StreamSettings
from bodl.evaluation import evaluate
from bodl.learner.settings import ModelSettings
from bodl.read.records import Records
from bodl.read.settings import FieldKinds
from bodl.task import ModelTask
from bodl_producers import SourceOptions, open_source

_MODEL = ModelSettings(kinds=FieldKinds(time_field="time", entities=("customer", "terminal")))
_RIGHT_FIELDS = {"amount": {"amount"}, "terminal": {"terminal"}, "customer": {"customer", "amount"}}
_SHARE, _WEEK_S, _TIMED_ROWS, _BATCH = 0.01, 7 * 86_400, 60_000, 1000
_WARM_UP_BATCHES = 10  # A task also profiles the fields of its first records.


def _settings(explain: int) -> StreamSettings:
    return StreamSettings(answers=AnswerSettings(flag_rates={"1": _SHARE}, explain=explain))


def _causes() -> dict[int, str]:
    with gzip.open(Path(os.environ["BODL_DATA_DIR"]) / "cards-causes.csv.gz", "rt") as lines:
        return {int(row["row"]): row["cause"] for row in csv.DictReader(lines)}


def _cost(stored: bytes, values: list[bytes]) -> str:
    """Two copies of one task take turns, a batch at a time. One of them explains."""
    tasks = [ModelTask.from_state(snapshot.unpack(stored)) for _ in range(2)]
    for task, explain in zip(tasks, (0, 3), strict=True):
        task.retune(_MODEL, _settings(explain))
    turns = []
    for start in range(0, len(values), _BATCH):
        batch = values[start : start + _BATCH]
        records = Records(list(range(len(batch))), [0] * len(batch), [None] * len(batch), batch)
        before, seconds = tasks[1].counters["explanations"], []
        for task in tasks:
            began = time.process_time()
            task.process(records)
            seconds.append(time.process_time() - began)
        turns.append((*seconds, tasks[1].counters["explanations"] - before, len(batch)))
    plain, explaining, explained, events = np.sum(turns[_WARM_UP_BATCHES:], axis=0)
    event_s, reason_s = plain / events, (explaining - plain) / explained
    loss = 1 - event_s / (event_s + _SHARE * reason_s)
    return (
        f"Without Kafka, an event takes {event_s * 1e6:.0f} µs of CPU time, and explaining one "
        f"takes {reason_s * 1e6:.0f} µs more (the mean of {explained:.0f}). So explaining "
        f"{_SHARE:.0%} of the events costs {loss:.0%} of the throughput."
    )


def tables(run: Run) -> dict[str, str]:
    rows, causes = run.size(610_000, 210_000), _causes()
    events = list(open_source("cards", SourceOptions(limit=rows + _TIMED_ROWS)))
    flagged, verdicts = np.zeros(rows, np.bool_), Counter()

    def note(predictions: list[dict]) -> None:
        for each in predictions:
            flagged[each["row"]] = "reasons" in each
            if "reasons" in each and (cause := causes.get(each["row"])):
                first = each["reasons"][0]["field"] if each["reasons"] else None
                verdicts[cause, first in _RIGHT_FIELDS[cause]] += 1

    delay = timedelta(days=7)
    outcome = evaluate(
        events[:rows], _MODEL, label_delay=delay, stream=_settings(3), write_predictions=note
    )
    times = np.array([event["features"]["time"] for event in events[:rows]])
    weeks = (times - times[0]) // _WEEK_S
    shares = [flagged[weeks == week].mean() for week in range(int(weeks[-1]))]

    stored = snapshot.pack(outcome.task.state())
    values = list(map(msgspec.json.encode, events[rows:]))
    named = [
        [cause, f"{total:,}", percent(verdicts[cause, True] / total, 1)]
        for cause in _RIGHT_FIELDS
        if (total := verdicts[cause, True] + verdicts[cause, False])
    ]
    return {
        "flag-rate": table(
            ["Week", *map(str, range(1, len(shares) + 1))],
            [["Flagged, %", *map(percent, shares)]],
        ),
        "reasons": table(["True cause", "Flagged frauds", "Named first, %"], named)
        + f"\n\n{_cost(stored, values)}",
    }
