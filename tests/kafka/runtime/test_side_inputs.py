"""Side inputs through a real broker: kills, compaction, a lost disk, and changes at a restart."""

import contextlib
import csv
import json
import random
import shutil
import threading
from signal import SIGKILL

import pytest

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.registry import Registry, RegistrySettings
from bodl.kafka.runtime.task_factory import exported_task
from bodl.serve.models import FollowedModels
from bodl_schemas import decode_prediction
from harness import side_traffic
from harness.commands import bodl
from harness.logs import logged
from harness.processes import eventually
from harness.rig import QUICK
from tests.core.registry_server import RegistryServer
from tests.kafka.follow.test_follower import caught_up, follower  # noqa: F401
from tests.read.codec.helpers import avro, compiled, message_class, record
from tests.serve.helpers import served
from tests.serve.test_following import await_steps

START_S = 1_760_000_000


def test_kills_compaction_and_a_lost_disk_change_nothing(rig, follower):  # noqa: F811
    """Two models share each side input, on one worker and then on two."""
    rig.create(2, models=2).log_batches().send_reports(timeout_s=2, max_pending=5000, latest=150)
    table = rig.add_side_inputs().feed(400).names.inputs[-1]
    worker = rig.spawn(keeps_journal=True)
    rig.await_end()
    caught_up(rig, follower)
    for _ in range(3):
        rig.feed(60).await_end()
    caught_up(rig, follower)
    worker.kill()
    needed = {(it.partition, it.offset) for it in rig.progress()[0].table_records}
    assert needed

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
        for number, it in enumerate(records):
            partition = 0 if name == "events" else number % 2
            rig.producer.produce(f"{rig.names.app}.{name}", json.dumps(it), None, partition)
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


LOGIN = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Login {
  enum Type { ok = 0; reset = 1; }
  string who = 1;
  google.protobuf.Timestamp t = 2;
  Type type = 3;
}
"""
STAMP = {"type": "long", "logicalType": "timestamp-micros"}
SCHEMAS = {
    "users": record("User", user_id="string", t=STAMP, tier="string"),
    "disputes": record("Dispute", id="string", payment="string", t=STAMP),
    "keys": record("Key", user_id="string"),
}


def send_encoded(rig, registry, topics):
    """Logins are bare Protobuf, and users and disputes are registered Avro, as are their keys."""

    def framed(name, value):
        number = registry.register(name, {"schema": json.dumps(SCHEMAS[name])})
        return b"\0" + number.to_bytes(4) + avro(SCHEMAS[name], value)

    login = message_class(LOGIN, "Login")
    for name, records in topics.items():
        for number, it in enumerate(records):
            key, value = framed("keys", it) if name == "users" else None, json.dumps(it)
            if name == "logins":
                value = login(**it | {"t": {"seconds": it["t"]}}).SerializeToString()
            elif name in SCHEMAS:
                value = framed(name, it | {"t": it["t"] * 10**6}) if len(it) > 2 else None
            place = {"partition": number % 2, "timestamp": it["t"] * 1000}
            rig.producer.produce(f"{rig.names.app}.{name}", value, key, **place)
    assert rig.producer.flush(30) == 0


def test_avro_and_protobuf_inputs_are_compared_rescaled_and_served(rig):
    app, topics, stop = rig.names.app, takeovers(), threading.Event()
    rig.create(2, models=2, config={"retention.ms": "-1"})
    for name in ("disputes", "logins", "users"):
        rig.create_topic(f"{app}.{name}", 2, {"retention.ms": "-1"})
    (rig.folder / "login.pb").write_bytes(compiled(LOGIN))
    with contextlib.closing(RegistryServer()) as registry, LogReader(rig.connection, app) as reader:
        send_encoded(rig, registry, topics)
        asked = ("--bootstrap", rig.connection.bootstrap, "--registry-url", registry.url)
        blind = ("--app", f"{app}-blind", "--events-topic", rig.names.events, "--stop-at-end")
        assert bodl("run", *config(rig.folder, app, "disputes"), *blind, *asked, *QUICK).code == 0
        options = config(rig.folder, app, "disputes", "users", "logins")
        with options[1].open("a") as file:
            file.write(f'protobuf-descriptor = "{rig.folder / "login.pb"}"')
        rig.run(*options, *asked[2:])
        assert not any(rig.offsets(rig.names.dead_letters))
        assert f"{app} is better" in bodl("compare", f"{app}-blind", app, *asked).out

        rig.models, now = 1, topics["events"][-1]["t"] + 600
        rig.state("rescale", "--models", 1, "--yes", *asked[2:])
        users = [{"user_id": it, "t": now, "tier": "old"} for it in ("honest", "robbed")]
        users += [{"user_id": "fresh", "t": now, "tier": "new"}]
        logins = [{"who": it["user_id"], "t": now, "type": "ok"} for it in users]
        logins[1]["type"], users = "reset", [*users, {"user_id": "u0", "t": now}]
        send_encoded(rig, registry, {"users": users, "logins": logins})
        rig.run(*asked[2:])
        schemas = Registry(RegistrySettings(url=registry.url), rig.names)
        with served(models := FollowedModels(reader, rig.names, schemas, stop), stop) as client:
            await_steps(rig, client)
            events = [{"t": now + 60, "user": it["who"], "x": 0.5} for it in logins]
            answers = client.post("/predict", json=events).json()
            assert [it["prediction"] for it in answers] == ["legit", "fraud", "fraud"]
            assert models.served().scorers[0].core.side_joiner.figures()[-1].rows == 1502
