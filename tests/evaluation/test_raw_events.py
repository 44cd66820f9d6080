"""`evaluate` on raw events writes the very predictions that the worker emits."""

import csv
import json
import threading

import pytest

from bodl.kafka.client.subscriber import Subscriber, Subscription
from bodl_schemas import decode_prediction
from tests.cli.helpers import bodl

SOURCE = "payments:rows=4000,days=6"
KINDS = ("--time-field", "time", "--entity", "customer,terminal")


def offline(path, *options, source=SOURCE):
    done = bodl("evaluate", source, "--predictions", path, "--json", *options)
    assert done.code == 0, done.err
    return json.loads(done.out), [json.loads(line) for line in path.read_text().splitlines()]


def essence(prediction):
    names = ("id", "partition", "offset", "prediction", "model_step")
    return [prediction[name] for name in names], prediction["probabilities"]


@pytest.mark.parametrize("partitions", [1, 3])
def test_the_worker_emits_what_evaluate_writes(connection, app, tmp_path, partitions):
    dealt = (*KINDS, "--label-delay", "6h", "--key", "customer", "--partitions", partitions)
    summary, wanted = offline(tmp_path / "out.jsonl", *dealt)
    assert [row["row"] for row in wanted] == list(range(4000))
    assert summary["scored"] == sum(row["prediction"] is not None for row in wanted)
    assert summary["unpredicted"] == 4000 - summary["scored"] > 0

    where = ("--bootstrap", connection.bootstrap, "--app", app)
    assert bodl("replay", SOURCE, *dealt, "--format", "json", *where).code == 0
    assert bodl("run", "--stop-at-end", *KINDS, *where).code == 0
    subscription = Subscription(topic=f"{app}.predictions", group=f"{app}.test", stop_at_end=True)
    reader = Subscriber(connection, subscription, decode_prediction, threading.Event())
    found = sorted((received.record for received in reader), key=lambda it: int(it["id"]))
    assert list(map(essence, found)) == list(map(essence, wanted))

    refused = bodl("run", "--stop-at-end", "--time-field", "amount", *where)
    assert refused.code != 0 and "the model has time" in refused.err
    assert bodl("run", "--stop-at-end", *where).code == 0


def test_one_model_over_many_partitions_predicts_as_one_partition_does(tmp_path):
    def chances(*options):
        _, rows = offline(tmp_path / "out.jsonl", *KINDS, "--label-delay", "6h", *options)
        return [row["probabilities"] for row in rows]

    alone = chances()
    assert chances("--partitions", 12, "--models", 1) == alone
    assert chances("--partitions", 12, "--models", 3) != alone


def test_every_row_is_written_even_a_rejected_one(tmp_path):
    (source := tmp_path / "in.csv").write_text("id,x,label\na,1,y\n" + "b" * 2000 + ",2,n\nc,3,y\n")
    _, rows = offline(tmp_path / "out.jsonl", source=source)
    assert [(row["row"], "rejected" in row) for row in rows] == [(0, False), (1, True), (2, False)]
    assert bodl("evaluate", source, "--predictions", tmp_path / "out.csv").code == 0
    last = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))[-1]
    assert (last["row"], last["id"], last["prediction"], last["label"]) == ("2", "c", "y", "y")
    assert json.loads(last["probabilities"]) == rows[-1]["probabilities"] == {"y": 1.0}


def test_replay_says_when_retention_would_delete_the_events(connection, app):
    where = ("--bootstrap", connection.bootstrap, "--app", app, "--limit", 5)
    fresh = bodl("replay", SOURCE, *KINDS, *where, "--events-topic", f"{app}.new")
    again = bodl("replay", SOURCE, *KINDS, *where, "--events-topic", f"{app}.new")
    assert fresh.code == again.code == 0 and "retention" not in fresh.err + again.err
    bodl("replay", SOURCE, *where)
    assert "retention.ms to -1" in bodl("replay", SOURCE, *KINDS, *where).err
