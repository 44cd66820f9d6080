"""A follower holds what the workers have committed, whatever is done to the app."""

import contextlib
import math
import shutil
from signal import SIGKILL

import pytest

from bodl.cli.importing import without_collections
from bodl.kafka.client import reader as log_reader
from bodl.kafka.client.reader import LogReader
from bodl.kafka.follow import replica
from bodl.kafka.follow.blocks import CopyFolders
from bodl.kafka.follow.follower import Follower
from bodl.kafka.follow.replica import Replaying
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.topics.names import TopicNames
from harness.logs import logged
from harness.processes import eventually
from harness.small_blocks import shrink_blocks


def in_small_parts(task, batch, *_):
    for start in range(0, len(batch.is_label), 7):
        task.step(batch.cut(start, start + 7))


@pytest.fixture
def follower(rig, monkeypatch):
    """It is told only the app's name, and takes batches in small parts, as a server does."""
    monkeypatch.setattr(replica, "_LOAD_MARGIN_S", math.inf)  # However slow the machine is.
    with LogReader(rig.connection, rig.names.app) as reader:
        names, replaying = TopicNames.of(rig.names.app), Replaying(in_small_parts)
        settings = WorkerSettings(state_dir=rig.state_dir())  # A worker's too.
        yield Follower(reader, names, TaskFactory(), settings, replaying)


def caught_up(rig, follower):
    """The tasks, once they are as the state topic says."""

    def is_level():
        follower.catch_up()
        held = {n: it.progress for n, it in follower.followed.replicas.items()}
        return held == {n: it for n, it in rig.progress().items() if it.snapshot}

    eventually(is_level, "the follower", 60)
    replicas = follower.followed.replicas.values()
    for it in replicas:
        assert (it.task.digest, it.task.learner.model_step) == (
            it.progress.digest,
            it.progress.model_step,
        )
    return [it.task for it in replicas]


def test_it_repeats_a_live_merge_and_passes_snapshots_without_loading_them(rig, follower):
    rig.create(3, labels=True, models=1).feed(50)
    follower.catch_up()
    assert f"There is no topic {rig.names.state}" in follower.problem
    worker = rig.spawn("--snapshot-interval-s", 0.3)
    rig.await_end()
    [task] = caught_up(rig, follower)
    snapshots = set()

    def has_passed_snapshots():
        follower.catch_up()
        snapshots.add(follower.followed.replicas[0].progress.snapshot.number)
        return len(snapshots) > 4

    with rig.load(100):
        eventually(has_passed_snapshots, "snapshots")
        worker.trip("progress-sent", SIGKILL)  # What it never commits must not be followed.
    rig.spawn()
    rig.await_end()
    assert caught_up(rig, follower) == [task]
    assert (follower.loads, follower.problem) == (1, None)
    assert len(rig.members()) == 1


def test_it_skips_to_a_snapshot_that_is_quicker_to_load(rig, follower, monkeypatch):
    rig.create().feed(100).run()
    caught_up(rig, follower)
    (folder := follower.replicas()[0].blocks.folder).mkdir(exist_ok=True)
    monkeypatch.setattr(replica, "_LOAD_MARGIN_S", -math.inf)
    rig.feed(100).run()
    with without_collections():
        caught_up(rig, follower)
        assert follower.loads == 2
        assert not folder.exists(), "The old copy may hold what has been erased."


def test_it_follows_settings_a_rollback_an_import_and_a_reset(rig, follower, tmp_path):
    rig.create().feed(100).run()
    [first] = caught_up(rig, follower)
    step = first.learner.model_step
    rig.state("export", tmp_path / "model.bodl")
    rig.feed(100).run("--threshold", "1=0.2")
    [changed] = caught_up(rig, follower)
    assert changed.core.thresholds == {"1": 0.2}
    later = changed.learner.model_step
    oldest = next(it for it in rig.progress()[0].snapshots if it.model_step == step)
    rig.state("rollback", "--snapshot", oldest.number, "--yes")
    assert caught_up(rig, follower)[0].learner.model_step == step < later
    rig.state("reset", "--yes")
    assert caught_up(rig, follower) == []
    rig.state("import", tmp_path / "model.bodl", "--yes")
    assert caught_up(rig, follower)[0].learner.model_step == step


def test_it_follows_a_change_in_the_number_of_models(rig, follower):
    rig.create(4, models=2)
    for partition in range(4):
        events = (b'{"x": %d, "label": %d}' % (row, row % 2) for row in range(20))
        for value in events:
            rig.producer.produce(rig.names.events, value, partition=partition)
    rig.feed(0).run()
    seen = set()
    for count in (2, 4, 1):
        rig.state("rescale", "--models", count, "--yes")
        with contextlib.closing(follower.step()) as part_of_a_round:
            for _ in part_of_a_round:
                seen.add((len(follower.followed.replicas), follower.followed.model_count))
        assert len(caught_up(rig, follower)) == count
        assert follower.followed[1:] == (count, 4)
    assert all(held == count for held, count in seen)


@pytest.mark.parametrize("same_disk", [True, False])
def test_it_leaves_a_workers_blocks_alone_and_fetches_few(rig, follower, monkeypatch, same_disk):
    def files(folder):
        return {path.name for path in folder.glob("*")}

    shrink_blocks(monkeypatch.setattr, 4096)
    owners = follower.owners_folder(0)
    rig.create().send_reports(timeout_s=3600, max_pending=100_000).feed(2000).run()
    before = files(owners)
    if not same_disk:
        shutil.rmtree(owners)
    [task] = caught_up(rig, follower)
    if same_disk:
        assert files(task.core.blocks.folder) == files(owners) == before
    else:
        assert not files(task.core.blocks.folder) & set(task.core.join.log.block_names)
    for _ in range(2):
        outcome = rig.feed(700).run()
        before = files(owners)
        assert caught_up(rig, follower) == [task]
        assert files(owners) == before
        assert not logged(outcome.err, "cache-damaged")
    assert task.accounts.quality()["pending"] == rig.progress()[0].waiting.events > 2500


@pytest.mark.parametrize("labels", [False, True])
def test_many_models_are_followed_with_one_fetch_for_each_topic(rig, follower, monkeypatch, labels):
    rig.create(6, labels=labels).feed(100).run()
    tasks = caught_up(rig, follower)
    rig.feed(100).run()
    assigned, assign = [], LogReader._assign

    def counted(self, index, starts, retry):
        assigned.append(starts)
        return assign(self, index, starts, retry)

    with monkeypatch.context() as patched:
        patched.setattr(LogReader, "_assign", counted)
        patched.setattr(log_reader, "_PREFETCH_S", 60)
        follower.catch_up()
    assert [len(starts) for starts in assigned] == [6] * (1 + len(rig.names.inputs))
    assert caught_up(rig, follower) == tasks


def test_a_followers_folder_goes_with_it_or_with_the_next_one(tmp_path):
    living = CopyFolders(tmp_path)
    (own := living.new()).mkdir()
    (abandoned := own.parent.with_name("crashed") / "0").mkdir(parents=True)
    CopyFolders(tmp_path)
    assert list(own.parent.parent.iterdir()) == [own.parent] and not abandoned.exists()
    del living
    assert not own.exists()
