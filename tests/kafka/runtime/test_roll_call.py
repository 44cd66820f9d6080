"""A member that has died but stays in the group is removed, and a live one never is."""

import json
import re
import signal

from bodl.kafka.admin import status
from bodl.kafka.client import deadline
from harness.commands import bodl
from harness.processes import eventually
from tests.helpers import get

# As with a coordinator that has lost the member's session timer.
NEVER_EXPIRES = ("-X", "session.timeout.ms=290000")
ONE_SECOND = ("-X", "session.timeout.ms=1000")


def share_models(rig, *workers):
    eventually(lambda: all(len(it.models) == 1 for it in workers), "a model for each worker")
    rig.feed(20).await_end()


def removals(*workers):
    return [entry["instance_ids"] for it in workers for entry in it.logged("members-removed")]


def answers(rig, name):
    records = (it for model in range(rig.model_count) for it in rig.read(rig.names.state, model))
    return sum(it.key().endswith(f"/alive/{name}".encode()) for it in records)


def test_one_worker_removes_a_dead_member_and_its_model_is_served_exactly_once(rig):
    rig.create(3)
    dead, live = rig.spawn(*NEVER_EXPIRES), [rig.spawn(name=name) for name in "bc"]
    share_models(rig, dead, *live)
    dead.tripwire.arm("after-offsets", signal.SIGKILL)
    rig.feed(50)
    dead.wait()
    rig.transactional_producer("a")  # Spares the wait for its transaction to time out.
    rig.feed(50).finish(*live)
    assert removals(*live) == [["a"]]
    [shown] = live[0].logged("model-ownerless")
    assert (shown["model"], shown["assigned_to"]) == (0, "a")
    assert not any(it.logged("fenced") for it in live)


def test_dead_members_that_hold_up_a_rebalance_are_removed_together(rig):
    rig.create(4, labels=True, models=2).log_batches()
    dead = [rig.spawn(*NEVER_EXPIRES, name=name) for name in "ab"]
    share_models(rig, *dead)
    for worker in dead:
        worker.kill()
    live = rig.feed(50).spawn(*ONE_SECOND, name="c")
    rig.finish(live)
    assert removals(live) == [["a", "b"]]


def test_a_member_that_restores_for_long_answers_and_keeps_its_model(rig):
    rig.create(2).feed(20).run()
    slow, other = rig.spawn(*ONE_SECOND, slow_restore_s=600), rig.spawn(*ONE_SECOND, name="b")
    eventually(lambda: len(slow.models) == len(other.models) == 1, "a model for each worker")
    rig.feed(20)
    # Three answers take as long as a silent member is given.
    eventually(lambda: answers(rig, "b") > 4, "a silent member to be overdue")
    assert not (removals(slow, other) or slow.logged("fenced"))
    slow.stop()
    rig.finish(other)


def test_a_member_that_cannot_be_removed_shows_in_the_probes_the_metrics_and_status(
    rig, monkeypatch
):
    rig.create(2)
    worker = rig.spawn(*ONE_SECOND, "--metrics-port", 0)
    config = {"group.id": rig.names.app, "client.id": "a-stranger", "session.timeout.ms": 30_000}
    stranger = rig.connection.consumer(config)  # It has no instance id, and commits nothing.
    try:
        stranger.subscribe([rig.names.events])
        eventually(
            lambda: stranger.poll(0.05) is None and stranger.assignment() and worker.models,
            "a model for each",
        )
        [held] = (it.partition for it in stranger.assignment())
        rig.feed(20)
        worker.await_log("model-ownerless")
        port = int(re.search(r'"port": ?(\d+)', worker.text)[1])
        _, body = eventually(lambda: (it := get(port, "/readyz"))[0] == 503 and it, "the probe")
        assert (json.loads(body)["state"], json.loads(body)["ownerless"]) == ("ownerless", [held])
        assert get(port, "/healthz")[0] == 200
        assert "bodl_ownerless_models 1.0" in get(port, "/metrics")[1]
        monkeypatch.setattr(status, "_SECOND_LOOK_S", 0)
        shown = bodl("status", *rig.target).out
        assert re.findall(r"Model (\d) has input to read, but its owner a-str", shown) == [
            str(held)
        ]
    finally:
        deadline.close(stranger)
    rig.await_end()
    eventually(lambda: get(port, "/readyz")[0] == 200, "the worker to be ready again")
    assert not removals(worker)
