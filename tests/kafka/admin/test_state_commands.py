"""`bodl state` and `--init` give people their models, and never emit or lose a record."""

import json
import random
import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from bodl import BODL
from bodl.kafka.admin.editor import open_editor
from bodl.kafka.client import connection
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl_schemas import decode_prediction
from harness.commands import bodl
from harness.logs import logged
from harness.processes import eventually

STEADY = 10**9


def listed(rig):
    return json.loads(rig.state("list", "--json").out)


def predictions(rig, partition=0):
    return [decode_prediction(it.value()) for it in rig.read(rig.names.predictions, partition)]


def accuracy(records):
    labelled = [it for it in records if it["label"] is not None]
    return sum(it["prediction"] == it["label"] for it in labelled) / len(labelled)


def test_a_spoiled_model_is_rolled_back_without_emitting_anything_again(rig):
    """From record 1,000 on the labels are upside down; then good ones come again."""
    rig.create(period=1000).feed(1000).run()
    good, before = rig.progress()[0], datetime.now(UTC).isoformat()
    rig.feed(500).run()
    rig.feed(500).run()
    assert f"step {good.model_step}" in rig.state("rollback", "--before", before, "--yes").out
    emitted = len(predictions(rig))
    rig.feed(40).run()
    rig.assert_each_answered_once()
    afterwards = predictions(rig)[emitted:]
    # The first record is the label of an event that has waited through the rollback.
    assert afterwards[0]["model_step"] == good.model_step + 1
    assert accuracy(afterwards) > 0.85


def test_a_rollback_and_a_reset_can_be_undone(rig):
    """The snapshot that they replace is kept."""
    rig.create().feed(200).run()
    rig.feed(200).run()
    newest = listed(rig)[0]
    assert newest["in_use"] and newest["model_step"] == rig.progress()[0].model_step
    assert "in use" in rig.state("list").out
    rig.state("rollback", "--yes")
    assert rig.progress()[0].model_step < newest["model_step"]
    rig.state("reset", "--yes")
    assert not any(row["in_use"] for row in listed(rig))
    rig.state("rollback", "--snapshot", newest["snapshot"], "--yes")
    assert rig.progress()[0].model_step == newest["model_step"]
    assert rig.progress()[0].position == (400,)


def test_each_rollback_goes_further_back(rig):
    """Also when no more can be kept, and when a worker has run in between."""
    retention = ("--snapshots-kept", 5, "--snapshot-spacing-s", 0)
    rig.create()
    for _ in range(5):
        rig.feed(20).run(*retention)
    snapshots = listed(rig)

    def roll_back(*arguments):
        rig.state("rollback", *arguments, "--yes")
        return rig.progress()[0].model_step

    assert roll_back(*retention) == snapshots[1]["model_step"]
    rig.feed(5).run("--unset", "snapshots-kept,snapshot-spacing-s")
    assert roll_back() == snapshots[1]["model_step"]
    assert roll_back() == snapshots[2]["model_step"]
    assert roll_back("--snapshot", snapshots[0]["snapshot"]) == snapshots[0]["model_step"]


def test_a_rollback_to_the_oldest_snapshot_kept_is_not_undone_by_the_next(rig):
    """The original is kept, and shows where the first one went."""
    rig.create()
    for _ in range(2):
        rig.feed(20).run("--snapshots-kept", 2)
    arguments = ("state", "rollback", *rig.target, "--snapshots-kept", 2, "--yes")
    assert bodl(*arguments).code == 0
    assert "no snapshot that old" in bodl(*arguments).err


def test_a_time_from_the_list_chooses_that_snapshot(rig, monkeypatch):
    """Though it is shown in whole seconds, and whatever the local zone."""
    rig.create().feed(20).run()
    step = rig.progress()[0].model_step
    shown = re.search(r"\S+Z", rig.state("list").out)[0]
    time.sleep(1)
    rig.feed(20).run()
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EAST-9")
            time.tzset()
            for moment in (shown, shown.removesuffix("Z")):
                assert f"step {step}." in rig.state("rollback", "--before", moment, "--yes").out
    finally:
        time.tzset()


def test_an_edit_keeps_as_many_snapshots_as_the_workers_did(rig):
    """Though the command was told to keep fewer."""
    rig.create()
    for _ in range(4):
        rig.feed(20).run()
    kept = len(listed(rig))
    rig.state("rollback", "--snapshots-kept", 2, "--yes")
    assert len(listed(rig)) == kept >= 4


def test_an_export_is_the_snapshot_and_loads_in_the_library(rig, tmp_path):
    """It can be taken from a running worker, and imported into another partition."""
    rig.create(2, period=STEADY).feed(800, [0]).feed(10, [1]).run()
    worker, file = rig.spawn(), tmp_path / "model.bodl"
    worker.await_log("serving")
    assert "--partition" in bodl("state", "export", file, *rig.target).err
    rig.state("export", file, "--partition", 0)
    worker.stop()
    assert file.stat().st_size == rig.progress()[0].snapshot.size_bytes
    features = {"x0": 1.5, "x1": 1.5, "x2": 0.0, "x3": 0.0, "colour": "red"}
    assert BODL.load(file).predict_one(features) == "1"
    rig.state("import", file, "--partition", 1, "--yes")
    rig.feed(60, [1]).run()
    assert predictions(rig, 1)[10]["model_step"] == rig.progress()[0].model_step
    assert accuracy(predictions(rig, 1)[10:]) > 0.85
    rig.assert_each_answered_once()


def test_a_warm_start_applies_only_to_partitions_without_state(rig, tmp_path):
    """The model comes from `bodl evaluate --save`."""
    file = tmp_path / "model.bodl"
    assert bodl("evaluate", "sea", "--limit", 700, "--save", file).code == 0
    rig.create(2).feed(100, [0]).run()
    step = rig.progress()[0].model_step
    rig.feed(1)
    assert "seed is 3, but the model has 0" in rig.attempt("--init", file, "--seed", 3).err
    log = rig.run("--init", file).err
    assert [it["model_from"] for it in logged(log, "serving")] == ["snapshot", "init"]
    assert [it["partition"] for it in logged(log, "init-unused")] == [0]
    assert [predictions(rig, n)[-1]["model_step"] for n in (0, 1)] == [step, 700]


def test_a_model_trained_on_a_files_dates_is_served_with_numeric(rig, tmp_path):
    """`evaluate` reads an ISO date as a number, and the worker does when it is told to."""
    rng = random.Random(0)
    days = [rng.randrange(1000) for _ in range(1200)]
    rows = [((datetime(2020, 1, 1) + timedelta(day)).isoformat(), day < 500) for day in days]
    history, file = tmp_path / "history.csv", tmp_path / "model.bodl"
    history.write_text("time,label\n" + "".join(f"{at},{int(old)}\n" for at, old in rows[200:]))
    assert bodl("evaluate", history, "--save", file).code == 0
    rig.create()
    for at, old in rows[:200]:
        event = {"features": {"time": at}, "label": int(old)}
        rig.producer.produce(rig.names.events, json.dumps(event))
    rig.feed(0).run("--init", file, "--frozen", "--numeric", "time")
    assert accuracy(predictions(rig)) > 0.9


@pytest.mark.parametrize("command", ["reset", "rollback", "import"])
def test_commands_that_write_ask_first_and_refuse_beside_a_worker(rig, tmp_path, command):
    """Either way nothing changes."""
    rig.create().feed(100).run()
    rig.feed(100).run()
    rig.state("export", tmp_path / "model.bodl")
    arguments = ("state", command, *rig.target, *[tmp_path / "model.bodl"] * (command == "import"))
    before, worker = rig.progress(), rig.spawn()
    worker.await_log("serving")
    assert "are running (a)" in bodl(*arguments, "--yes").err
    worker.stop()
    for answer in ("", "n\n"):
        outcome = bodl(*arguments, stdin=answer)
        assert outcome.code == 1 and "[y/N]" in outcome.err
    assert rig.progress() == before
    assert bodl(*arguments, stdin="y\n").code == 0
    assert rig.progress() != before


def test_a_worker_that_starts_during_an_edit_waits_for_it(rig):
    """The editor holds the partitions as a member of the group."""
    rig.create().feed(100).run()
    rig.feed(100)
    with open_editor(rig.connection, rig.names, TaskFactory(), WorkerSettings()) as editor:
        worker = rig.spawn()
        eventually(lambda: len(rig.members()) == 2, "the worker to join")
        editor.reset(None, "state", keep_model=False)
    assert worker.await_log("serving")[0]["model_step"] == 0
    rig.await_end()
    rig.assert_each_answered_once()


def test_keeping_the_model_after_a_crash_keeps_what_no_snapshot_held(rig):
    """The journal is replayed first."""
    rig.create().crash_with_journal().await_empty_group()
    rig.state("reset", "--keep-model", "--yes")
    rig.feed(100).run()
    rig.assert_exactly_once()


def test_a_reset_to_latest_lets_a_new_app_skip_the_backlog(rig):
    """No worker need have run before, and no topic is made but the state's."""
    rig.create().feed(100).state("reset", "--to", "latest", "--yes")
    rig.state("reset", "--keep-model", "--no-manage-topics", "--yes")
    assert not rig.admin.list_topics(timeout=10).topics.keys() & set(rig.names.outputs)
    rig.feed(1).run()
    assert [it["offset"] for it in predictions(rig)] == [100]


def test_mistakes_get_a_cause_and_a_remedy(rig, tmp_path):
    """And no traceback."""
    (tmp_path / "notes.txt").write_text("not a model")
    assert "has no snapshot" in bodl("state", "list", *rig.target).err
    rig.create().feed(10).run()
    for arguments, words in [
        (("import", tmp_path / "notes.txt"), "not a bodl snapshot"),
        (("import", tmp_path / "absent"), "Check the path"),
        (("export", tmp_path / "absent" / "model"), "Choose another path"),
        (("rollback", "--before", "yesterday"), "such as 90m"),
        (("rollback", "--before", "2h"), "no snapshot that old"),
        (("rollback", "--snapshot", 99), "keeps no snapshot 99"),
        (("reset", "--to", "earliest", "--input", "labels"), "has no labels topic"),
        (("reset", "--to", "earliest", "--input", "replaced"), "known to have been replaced"),
        (("reset", "--partition", 4), "has no partition 4"),
    ]:
        outcome = bodl("state", *arguments, *rig.target, "--yes")
        assert outcome.code != 0 and words in outcome.err, outcome.err
    assert bodl("state", "export", tmp_path / "notes.txt", *rig.target).code == 1
    assert (tmp_path / "notes.txt").read_text() == "not a model"


def test_an_edit_may_outlast_the_poll_interval(rig, monkeypatch):
    rig.create().feed(100).run()
    for name in ("max.poll.interval.ms", "session.timeout.ms"):
        monkeypatch.setitem(connection._CONSUMER, name, 2000)
    monkeypatch.setitem(connection._CONSUMER, "heartbeat.interval.ms", 100)
    with open_editor(rig.connection, rig.names, TaskFactory(), WorkerSettings()) as editor:
        time.sleep(5.5)
        editor.reset(None, "group", keep_model=False)
    assert rig.progress()[0].snapshot is None
