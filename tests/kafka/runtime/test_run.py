"""`bodl run` serves a stream from a real broker as one task would, and comes back as it left."""

import json
import socket
import time

import pytest
from confluent_kafka import Producer

from bodl.core.settings import StreamSettings
from bodl.kafka.client.instance_id import claim_instance_id
from bodl_schemas import decode_dead_letter, decode_prediction
from harness.commands import bodl
from harness.logs import logged
from harness.processes import eventually
from harness.rig import Rig


def predictions(rig, partition=0):
    return [decode_prediction(it.value()) for it in rig.read(rig.names.predictions, partition)]


@pytest.mark.parametrize("format", ["avro", "json"])
def test_the_outputs_are_those_of_the_task(rig, format):
    """Keys, timestamps and bytes, on all three topics."""
    rig.create(2).feed(2500).run("--output-format", format)
    rig.assert_exactly_once(StreamSettings(output_format=format))
    assert all(rig.emitted())


def test_the_user_may_allow_larger_messages_than_a_fetch_holds(rig):
    """The client would refuse that setting beside our fetch size."""
    rig.create().feed(50).run("-X", "message.max.bytes=50000000")
    rig.assert_exactly_once()


def test_missing_topics_are_created_to_suit_the_input(rig):
    """The state topic is compacted, and outputs may carry whatever timestamp the input allows."""
    lenient = {"message.timestamp.after.max.ms": str(2**62), "retention.ms": "-1"}
    rig.create(3, config=lenient).feed(20)
    next_year = int(time.time() + 365 * 86_400) * 1000
    rig.producer.produce(
        rig.names.events, b'{"features": {"x0": 1}}', partition=0, timestamp=next_year
    )
    rig.feed(0).run()
    topics = rig.admin.list_topics(timeout=10).topics
    assert {len(topics[name].partitions) for name in (*rig.names.outputs, rig.names.state)} == {3}
    assert rig.config(rig.names.state)["cleanup.policy"] == "compact"
    assert lenient.items() <= rig.config(rig.names.predictions).items()
    rig.assert_exactly_once()


def test_a_worker_stopped_halfway_and_restarted_emits_what_an_unbroken_one_does(rig):
    """SIGTERM commits, snapshots, and leaves the group at once."""
    rig.create(2).feed(1000)
    with rig.load():
        worker = rig.spawn("-X", "session.timeout.ms=120000")
        rig.await_end()
        worker.stop()
        assert not rig.members()
    assert [len(progress.journal) for progress in rig.progress().values()] == [1, 1]
    rig.feed(1000).run()
    rig.assert_exactly_once()


def test_a_snapshot_larger_than_a_message_survives(rig):
    """It is cut into chunks and put together again."""
    rig.create(width=784).feed(150).run()
    limit = int(rig.config(rig.names.state)["max.message.bytes"])
    assert rig.progress()[0].snapshot.size_bytes > limit
    rig.feed(150).run()
    rig.assert_exactly_once()


def test_an_idle_worker_snapshots_what_is_left_and_then_writes_nothing(rig):
    """Not even when it starts or stops."""
    rig.create(2).feed(100, [0])
    worker = rig.spawn("--snapshot-interval-s", 0.3)
    rig.await_end()

    def snapshot_by_timer(model, end):
        rig.feed(100, [model]).await_end()
        eventually(lambda: rig.progress()[model].journal == ((end,),), "the timer's snapshot")

    snapshot_by_timer(0, 200)
    ours = (*rig.names.outputs, rig.names.state)
    idle = [rig.offsets(topic)[0] for topic in ours]
    for end in (100, 200, 300):  # The other model's snapshots show that the timer has come round.
        snapshot_by_timer(1, end)
    written = [rig.offsets(topic) for topic in ours]
    assert [ends[0] for ends in written] == idle
    worker.stop()
    rig.run()
    assert [rig.offsets(topic) for topic in ours] == written


def test_the_worker_waits_for_its_input_topic(rig):
    """Unless it is to stop at the end: then a missing topic is a mistake."""
    outcome = rig.attempt()
    assert outcome.code == 1 and "does not exist" in outcome.err
    worker = rig.spawn()
    worker.await_log("no-input-topic")
    rig.create().feed(100).finish(worker)


def test_a_stream_of_mostly_dead_letters_is_reported_loudly(rig):
    """As an error, with the latest reason, and the worker goes on."""
    rig.create()
    for _ in range(50):
        rig.producer.produce(rig.names.events, b"\xff\xfe")
    outcome = rig.feed(10).run()
    [entry] = [json.loads(line) for line in outcome.err.splitlines() if "mostly-dead" in line]
    assert entry["level"] == "error" and "dead letters" in entry["event"]
    rig.assert_exactly_once()


def test_a_frozen_worker_predicts_without_learning(rig):
    """The replay after a crash still learns, as the settings of its time said."""
    rig.create().crash_with_journal()
    step = rig.progress()[0].model_step
    learned = len(predictions(rig))
    outcome = rig.feed(300).run("--frozen", "--instance-id", "a")
    assert not logged(outcome.err, "replay-mismatch")
    assert {it["model_step"] for it in predictions(rig)[learned:]} == {step}
    rig.feed(100).run("--no-frozen")
    assert rig.progress()[0].model_step > step


def test_an_output_that_the_broker_refuses_stops_the_worker(rig):
    """It is not swallowed, and nothing is lost once the topic's limit is raised."""
    rig.create().create_topic(rig.names.predictions, config={"max.message.bytes": "200"})
    outcome = rig.feed(200).attempt()
    assert outcome.code == 1 and "Raise max.message.bytes" in outcome.err
    rig.configure(rig.names.predictions, {"max.message.bytes": "1048588"})
    rig.run()
    rig.assert_exactly_once()


def test_without_managing_topics_it_says_what_to_create(rig):
    """And then runs on them, whatever the outputs' partition count."""
    outcome = rig.create(2).feed(100).attempt("--no-manage-topics")
    assert outcome.code == 1
    assert all(topic in outcome.err for topic in (*rig.names.outputs, rig.names.state))
    for topic in rig.names.outputs:
        rig.create_topic(topic, 1)
    rig.create_topic(rig.names.state, 2, {"cleanup.policy": "compact"})
    rig.run("--no-manage-topics")
    rig.feed(100).run("--no-manage-topics")
    expected = rig.undisturbed(0)[0] + rig.undisturbed(1)[0]
    rig.partitions = 1
    assert sorted(rig.emitted()[0]) == sorted(expected)


def test_the_same_option_serves_the_mock_cluster(app, tmp_path):
    """The demo's last resort has no topic administration. This shows no guarantee."""
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = host.list_topics(timeout=5).brokers.values()
    rig = Rig(f"{broker.host}:{broker.port}", app, tmp_path)
    creator = Producer({"bootstrap.servers": rig.connection.bootstrap})
    for topic in (*rig.names.inputs, *rig.names.outputs, rig.names.state):
        rig.partitions = len(creator.list_topics(topic, 5).topics[topic].partitions)
    rig.feed(100).run("--no-manage-topics", "-X", "session.timeout.ms=10000")
    assert len(rig.read(rig.names.predictions)) == len(rig.undisturbed()[0])


def test_default_identities_are_distinct_while_held_and_then_used_again(app):
    """Two workers on one host differ, and a restarted one is who it was."""
    with claim_instance_id(app) as first:
        with claim_instance_id(app) as second:
            assert first != second
        with claim_instance_id(app) as again:
            assert again == second
    assert first == f"{socket.gethostname()}-0"


def test_a_stream_scores_through_kafka_what_it_scores_offline(rig):
    """Every row gets one committed prediction, and drift is reported."""
    source = "sea:seed=1,period=5000,rows=20000"
    assert bodl("replay", source, *rig.target, "--partitions", 1).code == 0
    rig.partitions = 1
    rig.run()
    offline = json.loads(bodl("evaluate", source, "--json").out)
    served = predictions(rig)
    accuracy = sum(it["prediction"] == it["label"] for it in served) / offline["scored"]
    assert len(served) == 20_000
    assert accuracy == pytest.approx(offline["accuracy"], abs=1e-9)
    assert accuracy > offline["no_change_accuracy"]
    assert len(rig.read(rig.names.alerts)) == len(offline["alerts"]) > 0


def test_a_header_name_that_is_not_text_stops_nothing(rig):
    """The client cannot read such headers, so the dead letter goes without them."""
    rig.create()
    rig.producer.produce(rig.names.events, b"junk", partition=0, headers=[(b"\xff\xfe", b"x")])
    rig.feed(20).run()
    assert decode_dead_letter(rig.read(rig.names.dead_letters)[0].value())["value"] == b"junk"
    rig.assert_exactly_once()
