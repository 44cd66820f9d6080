"""Labels that are silent, or were loaded in bulk, teach a worker nothing wrong."""

import json
import random

import pytest

from bodl.core.join import label_join
from harness.commands import bodl
from tests.kafka.runtime.test_two_topics import counters

START_S, COUNT = 1_700_000_000, 12_000
OPTIONS = ("--time-field", "at", "--timeout-label", 0, "--label-timeout-s", 60_000)
FRAUDS = sorted(random.Random(0).sample(range(COUNT), 600))


def send(rig, topic, records, *, stamped):
    """`records` are pairs of a minute and a body. Unless `stamped`, they are stamped today."""
    for minute, record in records:
        timestamp = 1000 * (START_S + 60 * minute) * stamped
        rig.producer.produce(topic, json.dumps(record), timestamp=timestamp)
    assert rig.producer.flush(30) == 0


def events():
    return [(n, {"id": n, "at": START_S + 60 * n, "x": int(n in FRAUDS)}) for n in range(COUNT)]


def labels():
    return [(n + 100, {"id": n, "label": 1}) for n in FRAUDS]


def test_held_windows_are_in_the_log_and_in_status(rig):
    rig.create(labels=True, config={"retention.ms": "-1"})
    send(rig, rig.names.events, events(), stamped=True)
    send(rig, rig.names.labels, labels()[:300], stamped=True)
    assert '"problem": "labels-silent"' in rig.run(*OPTIONS).err
    assert "open past the timeout" in bodl("status", *rig.target).out
    [row] = json.loads(bodl("status", *rig.target, "--json").out)
    assert row["waiting"]["held_events"] > 4000


@pytest.mark.parametrize("order", [1, -1], ids=["events first", "labels first"])
def test_a_bulk_load_is_learned_with_all_its_labels(rig, order):
    rig.create(labels=True)
    for topic, records in [(rig.names.events, events()), (rig.names.labels, labels())][::order]:
        send(rig, topic, records, stamped=False)
    rig.run(*OPTIONS)
    found = counters(rig)
    assert found["joined_labels"] == len(FRAUDS) and found["scored"] > COUNT - 1050


def test_the_worker_stops_at_more_loaded_labels_than_can_wait(rig, monkeypatch):
    monkeypatch.setattr(label_join, "MOST_EARLY_LABELS", 50)
    rig.create(labels=True)
    send(rig, rig.names.labels, labels(), stamped=False)
    send(rig, rig.names.events, events(), stamped=False)
    outcome = rig.attempt(*OPTIONS)
    assert outcome.code == 1 and "timestamp" in outcome.err and "--init" in outcome.err
    assert not any(progress.model_step for progress in rig.progress().values())
