"""The worker waits for a broker that is away, and carries on by itself."""

import contextlib
import time
from signal import SIGCONT, SIGSTOP

import pytest

from tests.kafka.rig import Rig


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster()


@pytest.fixture
def rig(cluster, app, tmp_path):
    with contextlib.closing(Rig(cluster.bootstrap, app, tmp_path)) as rig:
        yield rig


def test_a_broker_away_for_longer_than_the_transaction_timeout(rig, cluster):
    """It goes while a transaction is open, whose outcome the worker cannot know."""
    rig.create(2).feed(300)
    with rig.load(200):
        worker = rig.spawn("-X", "transaction.timeout.ms=2000")
        rig.await_end()
        worker.trip("after-offsets", SIGSTOP)
        cluster.kill()
        worker.signal(SIGCONT)
        worker.await_log("a commit failed")
        cluster.restart()
    rig.feed(300).finish(worker)


def test_a_broker_restart_during_recovery_gives_no_blank_model(rig, cluster):
    """No error may be read as "no offset" or "no state" (KAFKA-20416). Another app serves on."""
    with contextlib.closing(Rig(cluster.bootstrap, f"{rig.names.app}-2", rig.folder)) as busy:
        busy.create().feed(300)
        rig.create(3).crash_with_journal().feed(200)
        with busy.load(200):
            serving, restoring = busy.spawn(), rig.spawn(slow_restore_s=1.0)
            restoring.await_log("a slow restore begins")
            cluster.restart()
        rig.finish(restoring)
        busy.finish(serving)
    assert "new" not in {entry["model_from"] for entry in restoring.logged("serving")}


def test_with_three_brokers_the_leader_may_be_killed(make_cluster, app, tmp_path):
    """The topics that the worker creates are replicated as its input is."""
    cluster = make_cluster(3)
    with contextlib.closing(Rig(cluster.bootstrap, app, tmp_path)) as rig:
        worker = rig.create(3).feed(300).spawn("-X", "session.timeout.ms=10000")
        rig.await_end()
        with rig.load(200):
            state = rig.admin.list_topics(timeout=10).topics[rig.names.state].partitions[0]
            assert len(state.replicas) == 3
            cluster.kill(state.leader)
            time.sleep(1)
        rig.feed(300).finish(worker)
