"""A refit of the trees holds up no commit, and survives a kill."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.runtime.worker import Worker
from bodl.kafka.settings import WorkerSettings
from bodl.learner.learner import Learner
from bodl.learner.trees.refits import FIRST_LABELS
from bodl.snapshot import unpack
from bodl.storage.model_file import read_model
from harness.processes import eventually
from tests.learner.trees.helpers import HeldFits

WIDTH = 30  # The sample then takes more than one block.


def stored(rig, name):
    return getattr(rig.progress().get(0), name, 0)


def test_a_kill_with_a_refit_under_way_changes_nothing(rig, tmp_path):
    """Nor does a rollback or an export lose the sample or the trees."""
    first = rig.create(width=WIDTH, period=10**6).feed(FIRST_LABELS).spawn()
    rig.await_end()
    while (lacking := FIRST_LABELS + 50 - stored(rig, "model_step")) > 0:
        rig.feed(lacking + 10).await_end()
    first.kill()
    assert FIRST_LABELS < stored(rig, "model_step") < FIRST_LABELS + 250
    rig.feed(400).finish(rig.spawn())
    trees = rig.undisturbed_tasks[0].learner.model.trees
    assert trees.forest.depth

    rig.state("export", tmp_path / "model.bodl")
    exported = Learner.from_state(unpack(read_model(tmp_path / "model.bodl"))).model.trees
    assert exported.forest.nodes.tobytes() == trees.forest.nodes.tobytes()
    assert np.array_equal(exported.sample.rows, trees.sample.rows[: trees.sample.sizes[0]["rows"]])
    rig.state("rollback", "--yes")
    rig.feed(100).run()
    rig.assert_each_answered_once()


def test_a_model_that_waits_for_a_fit_holds_up_neither_its_commits_nor_another(rig, monkeypatch):
    fits = HeldFits(monkeypatch)
    rig.create(2, period=10**6).feed(6000, [0])
    worker = Worker(
        rig.connection, rig.names, TaskFactory(), WorkerSettings(state_dir=rig.state_dir())
    )
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(worker.run)
        try:
            eventually(lambda: stored(rig, "model_step") > FIRST_LABELS + 240, "the lead's end")
            rig.feed(100, [1])
            eventually(lambda: rig.committed()[rig.names.events][1] == 100, "the other model")
            assert rig.committed()[rig.names.events][0] < 6000
            eventually(lambda: worker.report().stalled_s == 0, "health to see no stall")
            before = stored(rig, "snapshot")
            fits.gate.set()
            rig.await_end()
            eventually(lambda: stored(rig, "snapshot") != before, "a snapshot with the trees")
        finally:
            fits.gate.set()
            worker.stop()
    running.result()
    rig.assert_exactly_once()
