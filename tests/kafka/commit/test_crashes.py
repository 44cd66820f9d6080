"""A worker that is killed or frozen at any point loses nothing and repeats nothing."""

import json
from dataclasses import replace
from signal import SIGCONT, SIGKILL, SIGSTOP

import pytest

from bodl.kafka.client.deadline import outlast_group
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds
from bodl_schemas import decode_features
from harness.cleanup import open_consumer
from harness.commands import bodl
from harness.processes import eventually
from harness.tripwire import COMMIT_STEPS, HANG
from tests.core.helpers import settings

SHORT_TRANSACTIONS = ("-X", "transaction.timeout.ms=2000")
EAGER_SNAPSHOTS = ("--snapshot-interval-s", 0.2)


@pytest.mark.parametrize("step", COMMIT_STEPS)
def test_a_kill_at_any_step_of_a_commit_changes_nothing(rig, step):
    """Whatever was learned but not committed is learned again, and only once (KAFKA-7192)."""
    rig.create(2, period=600).feed(500)
    with rig.load():
        first = rig.spawn(*EAGER_SNAPSHOTS)
        rig.await_end()
        first.trip(step, SIGKILL)
        assert first.wait() == -SIGKILL
        second = rig.spawn()
        second.await_log("serving", 2)
    rig.feed(500).finish(second)
    assert all(rig.emitted()), "The stream should give predictions, alerts and dead letters."


def test_a_kill_in_the_middle_of_a_chunked_snapshot_changes_nothing(rig):
    """The log then ends in an aborted transaction, which recovery reads past (faust issue 47)."""
    rig.create(width=784).feed(100).run()
    before = rig.progress()[0]
    assert before.snapshot.chunks > 1
    rig.feed(50)
    assert rig.spawn(*EAGER_SNAPSHOTS, trip=("first-chunk-sent", SIGKILL)).wait() == -SIGKILL
    last = rig.read(rig.names.state, isolation="read_uncommitted")[-1]
    assert b"/snapshot/" in last.key()
    assert rig.progress()[0].snapshot == before.snapshot
    rig.feed(50).run("--instance-id", "a")
    rig.assert_exactly_once()


def test_a_restart_under_the_same_identity_waits_for_no_timeout(rig):
    """The default identity, and timeouts of ten minutes: waiting one out would fail the test."""
    patient = ("-X", "session.timeout.ms=600000", "-X", "max.poll.interval.ms=600000")
    patient += ("-X", "transaction.timeout.ms=600000")
    rig.create().feed(300)
    with rig.load():
        first = rig.spawn(*patient, name=None)
        rig.await_end()
        first.trip("after-offsets", SIGKILL)
        first.wait()
        second = rig.spawn(*patient, name=None)
        second.await_log("serving")
    rig.finish(second)


@pytest.mark.parametrize("step", ["before-offsets", "after-offsets"])
def test_a_successor_waits_for_a_frozen_owner_that_may_yet_commit(rig, step):
    """Woken, it is refused before its offsets are in, and succeeds after (kafka-flow 732)."""
    rig.create().feed(300)
    with rig.load():
        owner = rig.spawn("-X", "transaction.timeout.ms=60000", *EAGER_SNAPSHOTS)
        rig.await_end()
        owner.trip(step, SIGSTOP)
        frozen = rig.read(rig.names.state, isolation="read_uncommitted")[-1]
        assert frozen.key().endswith(b"/progress")
        successor = rig.spawn(name="0-first-in-line")
        successor.await_log("assigned")
        successor.await_waiting(rig.names.state, "offsets to be settled")
        owner.signal(SIGCONT)
        successor.await_log("serving")
        owner.await_log("assigned", 2)
    rig.finish(owner, successor)
    if step == "before-offsets":
        assert owner.logged("commit-failed")
    # Even after a success, it may begin one more commit and be refused before it hears the news.
    committed = [it.offset() for it in rig.read(rig.names.state)]
    assert (frozen.offset() in committed) == (step == "after-offsets")


@pytest.mark.parametrize("step", ["amid-outputs", "before-offsets", "after-offsets"])
def test_an_owner_woken_after_another_has_taken_over_commits_nothing(rig, step):
    """Its transaction has timed out. It gets a new producer, and serves again."""
    rig.create(2).feed(300)
    with rig.load():
        owner = rig.spawn(*SHORT_TRANSACTIONS, *EAGER_SNAPSHOTS)
        rig.await_end()
        owner.trip(step, SIGSTOP)
        successor = rig.spawn(name="b")
        successor.await_log("serving", 2)
        rig.await_end()
        owner.signal(SIGCONT)
        owner.await_log("commit-failed")
        owner.await_log("serving", 3)
    rig.finish(owner, successor)


def test_a_call_that_the_client_never_answers_is_left_behind(rig):
    """It does no harm if it wakes, and does not keep the worker from exiting (librdkafka 5456)."""
    rig.create(2).feed(300)
    with rig.load():
        worker = rig.spawn(*SHORT_TRANSACTIONS)
        rig.await_end()
        worker.trip("before-offsets", HANG)
        assert "sending the offsets" in worker.await_log("commit-failed")[0]["cause"]
        rig.await_end()
        worker.tripwire.release()
        worker.await_log("past-tripwire")
        worker.trip("after-offsets", HANG)
        worker.await_log("commit-failed", 2)
    rig.finish(worker)


def test_a_stale_snapshot_with_no_new_offsets_is_refused(rig):
    """A transaction that moves no offset is fenced all the same, or it would undo newer state."""
    rig.create().feed(200)
    owner = rig.spawn("--snapshot-interval-s", 1.5)
    rig.await_end()

    def frozen_in_the_timers_snapshot():
        """On a slow machine the snapshot may come before the tripwire is armed."""
        owner.tripwire.disarm()
        rig.feed(200).await_end()
        owner.tripwire.arm("begun", SIGSTOP)
        eventually(
            lambda: not owner.tripwire.armed or not rig.progress()[0].journal[1:], "a snapshot"
        )
        return not owner.tripwire.armed

    eventually(frozen_in_the_timers_snapshot, "a snapshot with no input since the last commit")
    rig.feed(200).run("--instance-id", "b")
    newest = rig.progress()[0]
    owner.signal(SIGCONT)
    owner.await_log("commit-failed")
    owner.await_log("serving", 2)
    assert b"/snapshot/" in rig.read(rig.names.state, isolation="read_uncommitted")[-2].key()
    assert rig.progress()[0] == newest
    rig.feed(200).finish(owner)


def test_a_second_worker_with_the_same_identity_replaces_the_first(rig):
    """The first stops and says why, rather than the two fencing each other for ever."""
    rig.create().feed(300)
    with rig.load():
        first = rig.spawn()
        rig.await_end()
        second = rig.spawn()
        assert first.wait() == 1
    assert "--instance-id of its own" in first.text
    rig.finish(second)


def test_a_worker_that_is_fenced_once_joins_again(rig):
    """A stale request can do that after an outage. Here a passing consumer takes its identity."""
    rig.create().feed(300)
    with rig.load():
        worker = rig.spawn(name="a")
        rig.await_end()
        config = {"group.id": rig.names.app, "group.instance.id": "a"}
        with open_consumer(rig.connection.consumer_config(config)) as other:
            other.subscribe([rig.names.events], on_assign=outlast_group, on_revoke=outlast_group)
            worker.await_log("fenced")
        worker.await_log("serving", 2)
    rig.finish(worker)


def test_history_flag_rates_reasons_and_logged_features_survive_kills(rig):
    """Each is state, so the worker must emit what a task that was never stopped does."""
    options = ("--time-field", "time", "--entity", "card", "--flag-rate", "1=0.05", "--explain", 2)
    options += ("--log-features",)
    rig.model = ModelSettings(kinds=FieldKinds(time_field="time", entities=("card",)))
    rig.names = replace(rig.names, explains=True, logs_features=True)
    rig.create(2, raw=True).feed(1500)
    with rig.load(per_s=50):
        for step in ("amid-outputs", "after-offsets"):
            worker = rig.spawn(*options, *EAGER_SNAPSHOTS)
            worker.await_log("serving", 2)
            rig.await_end()
            worker.trip(step, SIGKILL)
            assert worker.wait() == -SIGKILL
    rig.feed(300).run(*options, "--instance-id", "a")
    rig.assert_exactly_once(settings(flag_rates={"1": 0.05}, explain=2, log_features=True))
    shown = bodl("tail", "explanations", "--stop-at-end", *rig.target).out.splitlines()
    assert len(shown) == len(rig.emitted(0)[3] + rig.emitted(1)[3]) > 100
    assert all("predicted 1" in line for line in shown)
    logged = decode_features(rig.emitted(1)[4][700][1])
    assert "card:events" in logged["features"]
    for output in ("features", "predictions"):
        asked = ("tail", output, "--id", logged["id"], "--json", "--stop-at-end", *rig.target)
        [found] = map(json.loads, bodl(*asked).out.splitlines())
        assert (found["partition"], found["offset"]) == (1, logged["offset"])
    assert "have no id" in bodl("tail", "alerts", "--id", "p1", *rig.target).err
