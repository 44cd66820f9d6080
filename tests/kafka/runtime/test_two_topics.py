"""Labels on a topic of their own are joined in a repeatable order, and survive every handover."""

import dataclasses
import json
import random
from signal import SIGKILL

import pytest
from confluent_kafka import Producer

from bodl.kafka.state.snapshots import fetch_snapshot
from bodl.snapshot import unpack
from bodl_schemas import decode_prediction
from harness.commands import bodl
from harness.logs import logged

SOURCE = "sea:seed=1,period=10000,rows=30000"


def replay(rig, *arguments):
    command = ("replay", SOURCE, *rig.target, "--labels-topic", rig.names.labels, *arguments)
    outcome = bodl(*command)
    assert outcome.code == 0, outcome.err


def send(rig, topic, rows, producer=None):
    producer = rig.producer if producer is None else producer
    for row in rows:
        x = random.Random(row).random()
        body = {"label": x > 0.5} if topic == rig.names.labels else {"features": {"x": x}}
        producer.produce(topic, json.dumps({"id": str(row), **body}), str(row))
    assert producer.flush(30) == 0
    return rig


def counters(rig, partition=0):
    _, snapshot = fetch_snapshot(rig.connection, rig.names, partition)
    sections = unpack(snapshot)
    return sections["join"].facts["totals"] | sections["decide"].facts


@pytest.mark.parametrize("topics", [1, 2])
def test_replay_with_a_label_delay_scores_what_evaluate_does(rig, topics):
    """With two topics, the labels run far ahead of the events in the fetches, and are held back."""
    rig.create(labels=topics == 2)
    second = ("--labels-topic", rig.names.labels) if topics == 2 else ()
    assert bodl("replay", SOURCE, *rig.target, *second, "--label-delay", 100).code == 0
    rig.run()
    offline = json.loads(bodl("evaluate", SOURCE, "--label-delay", 100, "--json").out)
    served = counters(rig)
    assert served["scored"] == offline["rows"] == 30_000
    assert served["correct"] / offline["scored"] == pytest.approx(offline["accuracy"], abs=1e-9)


def test_crashes_and_a_second_worker_leave_a_backfill_unchanged(rig):
    """Both inputs of a partition go to one worker, and a replay interleaves them as before."""
    replay(rig.create(2, labels=True), "--label-delay", 50)
    for step in ("after-offsets", "committed"):
        assert rig.spawn(trip=(step, SIGKILL, 3), keeps_journal=True).wait() == -SIGKILL
    assert any(len(progress.journal) > 1 for progress in rig.progress().values())
    workers = rig.spawn(), rig.spawn(name="b")
    rig.finish(*workers)
    assert not any(worker.logged("replay-mismatch") for worker in workers)


def test_events_that_wait_for_labels_survive_a_crash(rig):
    """So do labels that came early. Meanwhile an idle labels topic holds no prediction up."""
    events, labels = rig.create(labels=True).names.inputs
    worker = rig.spawn(keeps_journal=True)
    for topic, rows in ((events, range(100)), (events, range(100, 200)), (labels, range(200, 250))):
        send(rig, topic, rows).await_end()
    assert len(rig.read(rig.names.predictions)) == 200
    worker.kill()
    send(send(rig, labels, range(200)), events, range(200, 250)).run("--instance-id", "a")
    assert rig.progress()[0].model_step == counters(rig)["scored"] == 250
    offsets = [decode_prediction(it.value())["offset"] for it in rig.read(rig.names.predictions)]
    assert offsets == list(range(250))


def test_a_live_interleaving_is_replayed_as_it_happened(rig):
    """Here the order depends on when records arrive, so only the journal can tell it."""
    events, labels = rig.create(labels=True).names.inputs
    worker = rig.spawn(keeps_journal=True)
    worker.await_log("serving")
    for row in range(0, 600, 10):
        rig.producer.produce(labels, json.dumps({"id": str(row - 5), "label": 1}), timestamp=1000)
        send(send(rig, events, range(row, row + 10)), labels, range(row - 10, row - 6))
        if row % 100 == 0:
            rig.await_end()
    rig.await_end()
    worker.kill()
    assert len(rig.progress()[0].journal) > 3
    assert not logged(rig.run("--instance-id", "a").err, "replay-mismatch")


@pytest.mark.parametrize("partitioner", ["consistent_random", "murmur2_random"])
def test_a_partitioner_mismatch_is_named(rig, partitioner):
    """Python's and Java's producers place the same key differently (confluent-kafka 1481)."""
    events, labels = rig.create(4, labels=True).names.inputs
    other = Producer({"bootstrap.servers": rig.connection.bootstrap, "partitioner": partitioner})
    outcome = send(send(rig, events, range(400)), labels, range(400), other).attempt()
    warning = f"{events} is partitioned by murmur2 (Java's default) and {labels} by CRC32"
    assert (
        (warning in outcome.err)
        == bool(logged(outcome.err, "partitioner-mismatch"))
        == ("do not reach the models that hold their events" in outcome.err)
        == bool(outcome.code)
        == (partitioner != "murmur2_random")
    )


def test_a_new_app_stops_if_labels_are_joined_by_an_id_of_their_own(rig):
    events, labels = rig.create(labels=True).names.inputs
    for own_id, row in enumerate(random.Random(1).sample(range(100), 60)):
        rig.producer.produce(labels, json.dumps({"id": own_id, "payment_id": row, "label": 1}))
    outcome = send(rig, events, range(100)).attempt()
    assert outcome.code and "--label-id-field payment_id" in outcome.err
    rig.run("--label-id-field", "id")


def test_inputs_with_different_partition_counts_are_refused(rig):
    """Labels would not meet their events."""
    rig.create(2).create_topic(f"{rig.names.app}.labels", 3)
    outcome = rig.attempt("--labels-topic", f"{rig.names.app}.labels")
    assert outcome.code == 1 and "same number" in outcome.err


def test_a_labels_topic_may_be_added_and_left_out_again(rig):
    """State commands keep its position even when they are not told of it."""
    labels = f"{rig.names.app}.labels"
    send(rig.create(), rig.names.events, range(100)).run()
    rig.create_topic(labels)
    for row in range(100):
        rig.producer.produce(labels, json.dumps({"id": str(row), "label": row % 2}), str(row))
    rig.feed(0).run("--labels-topic", labels)
    rig.state("reset", "--keep-model", "--yes")
    assert rig.progress()[0].position == (100, 100)
    assert logged(rig.run("--unset", "labels-topic").err, "setting-changed")
    assert rig.progress()[0].position == (100,)
    rig.run("--labels-topic", labels)
    assert rig.progress()[0].position == (100, 100)
    assert counters(rig)["joined_labels"] == 100 and counters(rig)["duplicate_labels"] == 0


def test_a_crashed_worker_may_come_back_at_once_with_a_labels_topic(rig):
    """The group first hands it its former assignment, which has no labels."""
    patient = ("-X", "session.timeout.ms=60000", "--instance-id", "a")
    worker = send(rig.create(), rig.names.events, range(100)).spawn(*patient)
    rig.await_end()
    worker.kill()
    rig.names = dataclasses.replace(rig.names, labels=f"{rig.names.app}.labels")
    rig.create_topic(rig.names.labels)
    send(rig, rig.names.labels, range(100)).run(*patient)
    assert rig.progress()[0].model_step == 100


@pytest.mark.parametrize("options", [(), ("--no-manage-topics",)], ids=["by id", "by length"])
@pytest.mark.parametrize("side", [0, 1], ids=["events", "labels"])
def test_the_remedy_for_a_recreated_input_leaves_the_other_where_it_is(rig, side, options):
    """No event is predicted twice, and no label is read twice."""
    events, labels = inputs = rig.create(labels=True).names.inputs
    send(send(rig, events, range(100)), labels, range(80)).run()
    rig.delete_topic(inputs[side])
    rig.create_topic(inputs[side])
    send(send(rig, events, range(100, 110)), labels, range(80, 110))
    rig.follow(rig.attempt(*options).err.splitlines()[-1], *options)
    assert rig.progress()[0].position == [(0, 80), (100, 0)][side]
    rig.run(*options)
    assert [int(it.key()) for it in rig.read(rig.names.predictions)] == list(range(110))
    assert rig.progress()[0].model_step == 110 and counters(rig)["duplicate_labels"] == 0


def test_another_labels_topic_brings_labels_for_events_that_no_snapshot_held(rig):
    """After a crash, the journal is replayed in the input that is intact."""
    events, labels = rig.create(labels=True).names.inputs
    worker = rig.spawn(keeps_journal=True)
    for topic, rows in ((events, range(50)), (events, range(50, 100)), (labels, range(10))):
        send(rig, topic, rows).await_end()
    worker.kill()
    rig.names = dataclasses.replace(rig.names, labels=f"{labels}-2")
    rig.create_topic(rig.names.labels)
    send(rig, rig.names.labels, range(10, 100)).await_empty_group()
    rig.follow(rig.attempt().err.splitlines()[-1])
    rig.run()
    assert len(rig.read(rig.names.predictions)) == 100
    assert rig.progress()[0].model_step == 90
