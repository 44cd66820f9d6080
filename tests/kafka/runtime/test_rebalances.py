"""Partitions move between workers under load, and the outputs are those of one unbroken run."""

import re
from signal import SIGCONT, SIGSTOP

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException

from harness.logs import logged
from harness.processes import eventually
from tests.helpers import get


def holding(rig):
    return sorted(len(member.assignment.topic_partitions) for member in rig.members())


def test_scaling_from_one_to_three_and_back(rig):
    """A partition that stays with its worker keeps its model in memory."""
    rig.create(3).feed(300)
    with rig.load():
        a = rig.spawn()
        rig.await_end()
        b, c = rig.spawn(name="b"), rig.spawn(name="c")
        eventually(lambda: holding(rig) == [1, 1, 1], "a partition each")
        rig.feed(0).await_end()
        b.stop()
        c.stop()
        eventually(lambda: holding(rig) == [3], "one owner")
    rig.finish(a)
    assert "memory" in {entry["model_from"] for entry in a.logged("serving")}
    assert b.logged("serving")[0]["model_from"] == "snapshot"


def test_a_rolling_restart_causes_no_exit_and_no_cascade(rig):
    """Commits are not rejected, and each rebalance costs one restore (kafka-flow 938)."""
    rig.create(4).feed(200)
    with rig.load(300):
        workers = {name: rig.spawn(name=name) for name in "abc"}
        for name in "abc":
            eventually(lambda: holding(rig) == [1, 1, 2], "three owners")
            rig.await_end()
            workers[name].stop()
            workers[name] = rig.spawn(name=name)
            workers[name].await_log("serving")
    rig.finish(*workers.values())
    for worker in rig.workers:
        assert not worker.logged("commit-failed")
        given = sum(len(entry["partitions"]) for entry in worker.logged("assigned"))
        assert len(worker.logged("serving")) <= given


def test_revoking_an_idle_partition_commits_the_busy_one_whole(rig):
    """Its held outputs go with their offsets, although no commit was due (KAFKA-18943)."""
    rig.create(2).feed(100).run()
    a = rig.spawn("--commit-interval-ms", 60_000, "--metrics-port", 0)
    a.await_log("serving", 2)

    def learned():
        page = get(re.search(r'"port": (\d+)', a.text)[1], "/metrics")[1]
        return max(map(float, re.findall(r"bodl_model_step\{.*\} (.*)", page)), default=0)

    step = rig.progress()[0].model_step
    with rig.load(partitions=[0]):
        eventually(lambda: learned() > step, "outputs to be held")
        assert rig.committed()[rig.names.events] == [100, 100]
        b = rig.spawn(name="b")
        b.await_log("serving")
        assert rig.committed()[rig.names.events][0] > 100
    a.stop()
    rig.finish(b)


def test_a_restore_may_outlast_the_poll_interval_and_the_transaction_timeout(rig):
    """The worker keeps its place in the group, and has no transaction open (KAFKA-13295)."""
    rig.create().crash_with_journal().feed(200)
    limits = ("-X", "max.poll.interval.ms=2000", "-X", "transaction.timeout.ms=2000")
    worker = rig.spawn(*limits, slow_restore_s=3.5)
    assert worker.await_log("serving")[0]["restore_s"] > 3
    rig.await_end()
    assert len(worker.logged("assigned")) == 1
    rig.finish(worker)


def test_rebalances_during_slow_restores(rig):
    """Each newcomer interrupts a restore that would never have ended (quix-streams 1146)."""
    rig.create(4).crash_with_journal()
    with rig.load(200):
        workers = []
        for name in "abc":
            workers.append(rig.spawn(name=name, slow_restore_s=[3600]))
            workers[-1].await_log("assigned")
            workers[-1].await_log("slow-restore")
        workers.append(rig.spawn(name="d"))
    rig.finish(*workers)


def test_a_partition_revoked_while_paused_flows_when_it_comes_back(rig):
    """The client remembers a pause across assignments (arroyo 481)."""
    rig.create(2).crash_with_journal().feed(200)
    a = rig.spawn(slow_restore_s=1.0)
    a.await_log("assigned")
    b = rig.spawn(name="b", slow_restore_s=60)
    assert b.await_log("assigned")[0]["partitions"] == [1]
    b.stop()
    rig.finish(a)
    assert [entry["partitions"] for entry in a.logged("assigned")] == [[0, 1], [0], [0, 1]]


def test_a_rebalance_amid_large_batches_leaks_no_revoked_record(rig):
    """Records fetched before the revocation are not processed after it (confluent-kafka 1013)."""
    rig.create(2).feed(20_000)
    # Frozen early in the backlog until the other has asked to join, however long that takes.
    a = rig.spawn("-X", "session.timeout.ms=60000", trip=("committed", SIGSTOP, 1))
    a.await_freeze()
    b = rig.spawn(name="b")
    eventually(lambda: len(rig.members()) == 2, "the other worker to join")
    a.signal(SIGCONT)
    assert b.await_log("serving")[0]["offset"] < 20_000
    rig.finish(a, b)


def test_stop_at_end_waits_for_the_other_workers_partitions(rig):
    """It means that all input is committed, not only this worker's share."""
    rig.create(2).crash_with_journal().feed(200)
    stuck = rig.spawn(slow_restore_s=60)
    stuck.await_log("assigned")
    finisher = rig.spawn("--stop-at-end", name="b")
    [ours] = finisher.await_log("serving") and finisher.models
    for _ in range(3):  # It reaches the end of its share each time, and yet goes on.
        end = rig.feed(10, [ours]).offsets(rig.names.events)[ours]
        eventually(lambda end=end: rig.committed()[rig.names.events][ours] == end, "a commit")
    stuck.stop()
    assert finisher.wait() == 0
    rig.assert_exactly_once()


def test_a_consumer_that_never_joins_is_replaced(rig, monkeypatch):
    """The client can stop asking after a broker's restart. Here its first request is dropped."""
    subscriptions = []

    class Forgetful(Consumer):
        def subscribe(self, topics, **callbacks):
            subscriptions.append(topics)
            if len(subscriptions) > 1:
                super().subscribe(topics, **callbacks)

    monkeypatch.setattr("bodl.kafka.client.connection.Consumer", Forgetful)
    monkeypatch.setattr("bodl.kafka.runtime.membership._JOIN_GRACE_S", 0.5)
    assert logged(rig.create().feed(50).run().err, "join-stalled")
    rig.assert_exactly_once()


@pytest.mark.parametrize("failing", [1, 2, 3])
def test_a_partition_that_will_not_flow_is_asked_for_again(rig, monkeypatch, failing):
    """A seek fails once the client has let the partition go. Here no rebalance follows."""
    seeks = []

    class Reluctant(Consumer):
        def seek(self, place):
            seeks.append(place)
            if len(seeks) == failing:
                raise KafkaException(KafkaError(KafkaError._STATE))
            super().seek(place)

    monkeypatch.setattr("bodl.kafka.client.connection.Consumer", Reluctant)
    monkeypatch.setattr("bodl.kafka.runtime.membership._JOIN_GRACE_S", -1.0)
    assert logged(rig.create().feed(50).run().err, "seek-failed")
    rig.assert_exactly_once()
