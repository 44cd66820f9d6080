"""`bodl serve --app` on a real broker."""

import contextlib
import json
import signal
import threading

from bodl.kafka.client.reader import LogReader
from bodl.kafka.state.block_reader import BlockReader
from bodl.serve.models import FollowedModels
from bodl_schemas import decode_prediction
from harness.commands import bodl_process
from harness.logs import logged
from harness.processes import eventually
from harness.rig import Rig
from harness.small_blocks import shrink_blocks
from tests.core.test_derive import payments
from tests.core.test_peek import FIELDS
from tests.serve.helpers import client_for, served

KINDS = ("--time-field", "time", "--entity", "card", "--flag-rate", "bad=0.1")
EVENTS = [{"id": id, **fields, "label": label} for id, fields, label in payments(400)]


def send(rig, events):
    for event in events:
        rig.producer.produce(rig.names.events, json.dumps(event), str(event["card"]))
    return rig.feed(0)


def await_steps(rig, client):
    steps = {number: it.model_step for number, it in rig.progress().items()}
    lines = [f'bodl_serve_model_step{{model="{n}"}} {step}.0' for n, step in steps.items()]
    eventually(lambda: all(it in client.get("/metrics").text for it in lines), "the server")


def test_the_command_answers_what_the_worker_then_emits_and_follows_a_rollback(
    bootstrap, app, tmp_path
):
    with contextlib.ExitStack() as stack:
        rig = stack.enter_context(contextlib.closing(Rig(bootstrap, app, tmp_path)))
        send(rig.create(4, models=2), EVENTS[:200]).run(*KINDS)
        log = tmp_path / "serve.log"
        options = ("serve", *rig.target, "--port", 0, "--key", "card")
        server = stack.enter_context(
            bodl_process(*options, stderr=stack.enter_context(log.open("w")))
        )
        [listening] = eventually(lambda: logged(log.read_text(), "listening"), "the port")
        client = stack.enter_context(client_for(listening["port"]))
        eventually(lambda: client.get("/readyz").status_code == 200, "the models", 280)
        send(rig, EVENTS[200:]).run(*KINDS)
        await_steps(rig, client)

        answers = client.post("/predict", json=EVENTS).json()
        firsts = {it["model"]: at for at, it in enumerate(answers)}  # One event for each model.
        assert firsts.keys() == {0, 1}
        event = EVENTS[firsts[1]]
        for query in (f"key={event['card']}", "partition=3"):
            assert client.post(f"/predict?{query}", json={"amount": 1}).json()["model"] == 1
        assert client.post("/predict", json={"Card": event["card"]}).json()["model"] == 1
        assert client.post("/predict", json={"amount": 1}).json()["error"] == "no-key"
        send(rig, [EVENTS[at] for at in firsts.values()]).run(*KINDS)
        emitted = {
            record["id"]: record
            for partition in range(4)
            for record in (
                decode_prediction(it.value()) for it in rig.read(rig.names.predictions, partition)
            )
        }
        for model, at in firsts.items():
            record = emitted[EVENTS[at]["id"]]
            assert record["partition"] % 2 == model
            assert [answers[at][name] for name in FIELDS] == [record[name] for name in FIELDS]

        rig.state("rollback", "--yes")
        await_steps(rig, client)
        again = client.post("/predict", json=event).json()
        assert again["model_step"] == answers[firsts[1]]["model_step"]
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0


def test_it_serves_on_while_kafka_is_away_and_says_how_stale_it_is(make_cluster, app, tmp_path):
    cluster, stop = make_cluster(), threading.Event()
    with (
        contextlib.closing(Rig(cluster.bootstrap, app, tmp_path)) as rig,
        LogReader(rig.connection, app) as reader,
        served(FollowedModels(reader, rig.names, None, stop), stop, max_stale_s=2) as client,
    ):
        assert client.post("/predict", json=EVENTS[0]).status_code == 503
        send(rig.create(), EVENTS[:200]).run(*KINDS)
        await_steps(rig, client)
        before = client.post("/predict", json=EVENTS[0]).json()
        cluster.kill()
        eventually(lambda: client.get("/readyz").json()["state"] == "stale", "staleness")
        during = client.post("/predict", json=EVENTS[0]).json()
        assert during["stale_s"] > 2
        assert during["probabilities"] == before["probabilities"]
        cluster.restart()
        send(rig, EVENTS[200:]).run(*KINDS)
        await_steps(rig, client)
        eventually(lambda: client.get("/readyz").status_code == 200, "readiness")


def test_no_request_waits_while_a_block_is_fetched(bootstrap, app, tmp_path, monkeypatch):
    shrink_blocks(monkeypatch.setattr, 4096)
    stop, fetching, arrived = (threading.Event() for _ in range(3))

    def slow_read(self, *arguments, read=BlockReader.read):
        fetching.set()
        arrived.wait(60)
        return read(self, *arguments)

    with (
        contextlib.closing(Rig(bootstrap, app, tmp_path)) as rig,
        LogReader(rig.connection, app) as reader,
    ):
        rig.create().send_reports(timeout_s=3600, max_pending=100_000).feed(1000).run()
        with served(FollowedModels(reader, rig.names, None, stop, tmp_path), stop) as client:
            await_steps(rig, client)
            monkeypatch.setattr(BlockReader, "read", slow_read)
            rig.feed(500).run()
            assert fetching.wait(60)
            answer = client.post("/predict", json={"card": 1, "x": 0.5})
            arrived.set()
            assert answer.status_code == 200


def test_a_copy_works_out_reasons_only_for_requests(bootstrap, app, tmp_path):
    stop = threading.Event()
    with (
        contextlib.closing(Rig(bootstrap, app, tmp_path)) as rig,
        LogReader(rig.connection, app) as reader,
    ):
        send(rig.create(), EVENTS[:200]).run(*KINDS, "--explain", 2)
        models = FollowedModels(reader, rig.names, None, stop, tmp_path)
        with served(models, stop) as client:
            await_steps(rig, client)
            copy = models.follower.followed.replicas[0]
            before = copy.task.counters["explanations"]
            send(rig, EVENTS[200:]).run(*KINDS, "--explain", 2)
            await_steps(rig, client)
            answers = client.post("/predict?explain=3", json=EVENTS[200:]).json()
        assert copy.task.counters["explanations"] == before
        assert len(rig.read(rig.names.explanations, 0)) > before
    assert any(it["reasons"] for it in answers)
    assert models.loads == 1 and not copy.differs
