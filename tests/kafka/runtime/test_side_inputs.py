"""Side inputs through a real broker: kills, compaction, a lost disk, and changes at a restart."""

import csv
import json
import random
import shutil
from signal import SIGKILL

import pytest

from bodl.kafka.runtime.task_factory import exported_task
from bodl_schemas import decode_prediction
from harness import side_traffic
from harness.commands import bodl
from harness.logs import logged
from harness.processes import eventually
from tests.kafka.follow.test_follower import caught_up, follower  # noqa: F401

START_S = 1_760_000_000


def test_kills_compaction_and_a_lost_disk_change_nothing(rig, follower):  # noqa: F811
    """Two models share each side input, on one worker and then on two."""
    rig.create(2, models=2).log_batches().send_reports(timeout_s=2, max_pending=5000, latest=150)
    table = rig.add_side_inputs().feed(400).names.inputs[-1]
    worker = rig.spawn()
    rig.await_end()
    caught_up(rig, follower)
    for _ in range(3):
        rig.feed(60).await_end()
    caught_up(rig, follower)
    worker.kill()
    needed = {(it.partition, it.offset) for it in rig.progress()[0].table_records}

    def has_lost_some():
        rig.feed(30)
        left = {
            (n, it.offset()) for n in range(side_traffic.PARTITIONS) for it in rig.read(table, n)
        }
        return needed - left

    eventually(has_lost_some, "compaction to remove what a replay needs", every_s=0.3)
    shutil.rmtree(rig.state_dir())
    assert rig.spawn(trip=("after-offsets", SIGKILL, 0)).wait() == -SIGKILL
    workers = rig.spawn(), rig.spawn(name="b")
    workers[1].await_log("serving")
    rig.feed(100).finish(*workers)
    assert not any(it.logged("replay-mismatch") for it in rig.workers)
    assert all(
        it.matches
        for task in caught_up(rig, follower)
        for it in task.core.side_joiner.figures()[1:]
    )


def takeovers(count=1500):
    """Each topic's records, in order. A fraud follows a reset, or is a new user's."""
    rng, topics = random.Random(0), {"events": [], "logins": [], "users": [], "disputes": []}
    for number in range(count):
        at, user, draw = START_S + 600 * number, f"u{number}", rng.random()
        topics["users"].append(
            {"user_id": user, "t": at - 300, "tier": "new" if draw < 0.05 else "old"}
        )
        topics["logins"].append(
            {"who": user, "t": at - 60, "type": "reset" if draw > 0.95 else "ok"}
        )
        topics["events"].append({"pay": f"p{number}", "t": at, "user": user, "x": rng.random()})
        if not 0.05 <= draw <= 0.95:
            topics["disputes"].append({"id": f"d{number}", "payment": f"p{number}", "t": at + 900})
    return topics


def config(folder, app, *names):
    tables = {
        "disputes": ("labels", 'id-field = "payment"\nvalue = "fraud"'),
        "logins": ("context", 'join = { who = "user" }'),
        "users": ("tables", 'join = { user_id = "user" }'),
    }
    text = 'id-field = "pay"\ntime-field = "t"\nignore = ["user"]\n'
    text += 'timeout-label = "legit"\nlabel-timeout-s = 6000\n'
    for name in names:
        text += f'[[{tables[name][0]}]]\ntopic = "{app}.{name}"\nfile = "{folder / name}.csv"\n'
        text += f'time-field = "t"\n{tables[name][1]}\n'
    (folder / "app.toml").write_text(text)
    return "--config", folder / "app.toml"


@pytest.fixture
def loaded(rig):
    """One topic after the other, with the time of loading. The same are files too."""
    rig.create()
    for name, records in takeovers().items():
        if name != "events":
            rig.create_topic(f"{rig.names.app}.{name}", 2)
        for number, record in enumerate(records):
            partition = 0 if name == "events" else number % 2
            rig.producer.produce(f"{rig.names.app}.{name}", json.dumps(record), None, partition)
        with (rig.folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
    assert rig.producer.flush(30) == 0
    return rig


def test_the_worker_merges_by_time_fields_and_gives_what_evaluate_does(loaded):
    rig, path = loaded, loaded.folder / "predictions.jsonl"
    options = config(rig.folder, rig.names.app, "disputes", "logins", "users")
    rig.run(*options)
    offline = bodl("evaluate", rig.folder / "events.csv", *options, "--json", "--predictions", path)
    assert offline.code == 0, offline.err
    assert json.loads(offline.out)["average_precision"] > 0.8
    served = [decode_prediction(it.value()) for it in rig.read(rig.names.predictions)]
    expected = list(map(json.loads, path.read_text().splitlines()))
    for one, other in zip(served, expected, strict=True):
        assert one["probabilities"] == pytest.approx(other["probabilities"], abs=1e-6)


def test_inputs_are_remembered_added_dropped_and_read_again_for_a_new_model(loaded):
    rig, app = loaded, loaded.names.app

    def used():
        rig.state("export", rig.folder / "model", "--yes")
        with exported_task(rig.folder / "model") as task:
            return {it.name.split(".")[1]: it.records for it in task.core.side_joiner.figures()}

    rig.run(*config(rig.folder, app, "disputes", "users"))
    first = used()
    rig.run(*config(rig.folder, app, "disputes", "logins", "users"))
    assert used() == first | {"logins": 1500} and first["users"] == 1500
    assert not logged(rig.run("--unset", "context").err, "replay-mismatch")
    assert used() == first
    [status] = json.loads(bodl("status", *rig.target, "--json").out)
    assert status["lag_by_input"] == {f"{app}.{it}": 0 for it in ("events", "disputes", "users")}
    rig.state("reset", "--yes")
    rig.run()
    assert used() == {"disputes": 0, "users": 1500}
    assert len(rig.read(rig.names.predictions)) == 1500
