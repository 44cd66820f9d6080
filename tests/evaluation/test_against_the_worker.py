"""`replay` and then `run` score exactly what `evaluate` does, however late the labels."""

import threading
from statistics import fmean

import pytest

from bodl.evaluation import evaluate
from bodl.kafka.client.subscriber import Subscriber, Subscription
from bodl_producers import open_source
from bodl_schemas import decode_prediction
from tests.cli.helpers import bodl
from tests.producers.helpers import delay_labels


@pytest.fixture
def source(tmp_path):
    """A drifting stream with a category, gaps and values that JSON cannot carry."""
    lines = ["x1,x2,x3,x4,label"]
    for row, event in enumerate(open_source("recurring:rows=2000,period=1500")):
        x1, x2, x3, x4 = event["features"].values()
        x3 = ("nan", "", "inf")[row % 3] if row % 50 == 0 else x3
        lines.append(f"{x1},{x2},{x3},part {int(5 * x4)} of 5,{event['label']}")
    (tmp_path / "data.csv").write_text("\n".join(lines))
    return tmp_path / "data.csv"


@pytest.mark.parametrize(
    ("delay", "two_topics", "format", "replays"),
    [(0, False, "avro", 1), (50, False, "json", 2), (50, True, "avro", 2)],
)
def test_the_offline_score_is_the_workers(
    connection, app, source, delay, two_topics, format, replays
):
    where = ["--bootstrap", connection.bootstrap, "--app", app]
    where += ["--labels-topic", f"{app}.labels"] if two_topics else []
    for _ in range(replays):
        assert bodl("replay", source, "--label-delay", delay, "--format", format, *where).code == 0
    assert bodl("run", "--stop-at-end", *where).code == 0

    subscription = Subscription(topic=f"{app}.predictions", group=f"{app}.test", stop_at_end=True)
    reader = Subscriber(connection, subscription, decode_prediction, threading.Event())
    predictions = [received.record for received in reader]
    events = list(open_source(source))
    offline = evaluate(replays * list(delay_labels(events, delay)))
    assert [one["id"] for one in predictions] == replays * [event["id"] for event in events]

    def accuracy(some):
        made = [one for one in some if one["prediction"] is not None]
        return fmean(one["prediction"] == events[int(one["id"])]["label"] for one in made)

    assert accuracy(predictions) == offline.summary()["accuracy"]
    once = evaluate(events, label_delay=delay).summary()["accuracy"]
    assert accuracy(predictions[: len(events)]) == once
