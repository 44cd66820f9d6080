"""The topics that the worker creates take whatever it will write to them."""

import dataclasses
import itertools
import time

import pytest
from confluent_kafka.admin import ConfigResource, ConfigSource, ResourceType

from bodl.kafka.client.retry import Retry
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.topics import configs
from bodl.kafka.topics.layout import Layout
from bodl.kafka.topics.manager import TopicManager
from bodl.kafka.topics.names import TopicNames
from bodl.kafka.topics.old_timestamps import with_lasting_timestamps
from bodl.read.records import Outgoing, Outputs
from harness.commands import bodl
from harness.logs import logged

DAY_MS = 86_400_000


def test_outputs_inherit_retention_whole_and_no_limit_that_they_would_break(rig):
    retention = {"retention.ms": "-1", "retention.bytes": "1000000000"}
    limits = {"max.message.bytes": "2000", "message.timestamp.before.max.ms": "60000"}
    rig.create(config=retention | limits)
    for _ in range(40):
        rig.feed(10)
    rig.run()
    rig.assert_exactly_once()
    for topic in rig.names.outputs:
        config = rig.config(topic)
        assert retention.items() <= config.items()
        assert int(config["max.message.bytes"]) > 1 << 20
        assert int(config["message.timestamp.before.max.ms"]) > 2**62


def test_new_topics_need_as_many_replicas_in_sync_as_the_events(rig):
    """One broker can have no more than one, so its default stands apart by not being set."""
    rig.create(config={"min.insync.replicas": "2"})
    TopicManager(rig.connection, rig.names, WorkerSettings()).prepare(Retry(60), wait=True)
    for topic in (*rig.names.outputs, rig.names.state):
        resource = ConfigResource(ResourceType.TOPIC, topic)
        entry = rig.admin.describe_configs([resource])[resource].result()["min.insync.replicas"]
        assert (entry.value, entry.source) == ("1", ConfigSource.DYNAMIC_TOPIC_CONFIG.value)
    assert configs.durability({"min.insync.replicas": "2"}, 3) == {"min.insync.replicas": "2"}


def test_outputs_take_what_the_labels_topic_allows():
    """Alerts and dead letters carry the timestamps and keys of labels too."""
    labels = {"message.timestamp.after.max.ms": str(DAY_MS), "max.message.bytes": "5000000"}
    events = {"message.timestamp.after.max.ms": "0"}
    assert configs.output_config([events, labels]) == {"cleanup.policy": "delete", **labels}


def test_a_setting_that_the_cluster_refuses_is_left_out(rig, monkeypatch):
    """As MSK Serverless refuses any segment.bytes, this broker refuses a tiny one."""
    monkeypatch.setitem(configs.STATE_CONFIG, "segment.bytes", "1")
    outcome = rig.create().feed(20).run()
    [entry] = logged(outcome.err, "topic-settings-refused")
    assert entry["settings"] == ["segment.bytes"]
    assert rig.config(rig.names.state)["cleanup.policy"] == "compact"


def test_a_refusal_that_names_no_setting_leaves_only_compaction():
    assert configs.without_refused(configs.STATE_CONFIG, "No.") == {"cleanup.policy": "compact"}


@pytest.mark.parametrize(
    ("retention_ms", "options", "warnings"),
    [(DAY_MS, (), 1), (DAY_MS, ("--output-timestamp", "now"), 0), (-1, (), 0)],
)
def test_asking_for_timestamps_that_would_expire_earns_a_warning(
    rig, retention_ms, options, warnings
):
    rig.create().create_topic(rig.names.predictions, config={"retention.ms": str(retention_ms)})
    timestamp = int(time.time() * 1000) - 2 * DAY_MS
    rig.producer.produce(rig.names.events, b'{"features": {"x0": 1}}', timestamp=timestamp)
    found = logged(rig.feed(0).run(*options).err, "outputs-expire")
    assert len(found) == warnings and all("--output-timestamp auto" in str(it) for it in found)


@pytest.mark.parametrize("managed", [True, False])
def test_a_backfills_outputs_last_as_long_as_live_ones(rig, managed):
    """On topics that exist already. A timestamp that costs nothing is kept."""
    names = rig.create(config={"retention.ms": "-1"}).names
    rig.create_topic(names.state, config={"cleanup.policy": "compact"})
    rig.create_topic(names.predictions, config={"retention.ms": str(DAY_MS)})
    rig.create_topic(names.dead_letters, config={"retention.ms": "-1"})
    rig.create_topic(names.alerts)
    began_ms = int(time.time() * 1000)
    old, live = began_ms - 20 * DAY_MS, began_ms + 1_800_000  # Live however slow the test is.
    for value, timestamp in itertools.product((b'{"x": 1}', b"junk"), (old, live)):
        rig.producer.produce(names.events, value, timestamp=timestamp)
    options = ("--state-dir", rig.feed(0).state_dir(), *["--no-manage-topics"] * (not managed))
    outcome = bodl("run", *rig.target, "--stop-at-end", *options)
    assert outcome.code == 0 and not logged(outcome.err, "outputs-expire"), outcome.err
    predictions, _, letters = ([it[2] for it in topic] for topic in rig.emitted())
    assert began_ms <= predictions[0] < predictions[1] == letters[1] == live
    assert letters[0] == old if managed else letters[0] >= began_ms


def test_every_kind_of_output_is_given_a_lasting_timestamp():
    names = dataclasses.replace(TopicNames.of("app"), logs_features=True)
    layout = Layout(names, dict.fromkeys(names.outputs), retention_ms={names.alerts: 100 * DAY_MS})
    now = 50 * DAY_MS
    sent = [DAY_MS, now - DAY_MS // 2, now - 1000]
    outputs = Outputs(*[Outgoing([None] * 3, [b""] * 3, sent)] * 5)
    renewed = [now, now, now - 1000]
    found = [it.timestamps for it in with_lasting_timestamps(outputs, layout, now)]
    assert found == [renewed, [now, *sent[1:]], renewed, sent, renewed]  # No explanations.
