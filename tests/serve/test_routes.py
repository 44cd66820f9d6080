"""What the server answers, and what it refuses, with a model from a file."""

import codecs
import contextlib
import json
import selectors
import socket
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from bodl.core.settings import StreamSettings
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldMapping
from bodl.serve import bodies, models, routes, scoring, server
from bodl.serve.settings import ServeSettings
from bodl.snapshot import pack
from bodl.task import ModelTask
from harness.commands import bodl
from tests.core.test_derive import KINDS, late, payments
from tests.core.test_peek import records
from tests.helpers import wait_until
from tests.serve.helpers import client_for, served

ROWS = late(payments(220))
EVENTS = [row for row in ROWS[-20:] if "label" not in row]
JSON = "application/json"


@pytest.fixture(scope="module")
def task():
    task = ModelTask(0, ModelSettings(kinds=KINDS), StreamSettings())
    task.process(records(ROWS[:-20]))
    return task


@pytest.fixture(scope="module")
def file(task, tmp_path_factory):
    path = tmp_path_factory.mktemp("serve") / "model.bodl"
    path.write_bytes(pack(task.model_state()))
    return path


@pytest.fixture(scope="module")
def model(file):
    return models.from_file(file, FieldMapping())


@pytest.fixture(scope="module")
def client(model):
    with served(model, max_body_bytes=100_000) as client:
        yield client


def assert_documented(client, answer):
    document = client.get("/openapi.json").json()
    described = document["paths"]["/predict"]["post"]["responses"][str(answer.status_code)]
    schema = described["content"][JSON]["schema"] | {"components": document["components"]}
    jsonschema.validate(answer.json(), schema)


def test_one_record_or_many_get_the_tasks_answers(client, task):
    expected = [it | {"model": 0, "stale_s": None} for it in task.peek(records(EVENTS), 2)]
    many = client.post("/predict?explain=2", json=EVENTS)
    assert many.json() == expected
    assert expected[0]["reasons"][0]["field"] == "card"
    assert_documented(client, many)
    del expected[0]["reasons"]
    saved_on_windows = codecs.BOM_UTF8 + json.dumps(EVENTS[0], indent=1).encode() + b"\r\n"
    assert client.post("/predict", content=saved_on_windows).json() == expected[0]
    assert client.post("/predict", json=[]).json() == []


def test_an_id_may_be_in_a_header_and_where_refuses_other_records(file):
    fields = FieldMapping(id_field="@header:ce_id", where=("type=payment",))
    with served(models.from_file(file, fields)) as client:
        sent = EVENTS[0] | {"type": "payment"}
        assert client.post("/predict", json=sent, headers={"ce_id": "p-1"}).json()["id"] == "p-1"
        assert client.post("/predict", json=sent | {"type": "login"}).status_code == 422


def test_callers_at_once_get_their_own_answers(client):
    def ask(event):
        return client.post("/predict", json=[event] * 70).json()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(ask, EVENTS)) == list(map(ask, EVENTS))


@pytest.mark.parametrize(
    ("query", "body", "status", "code", "words"),
    [
        ("", b"", 400, "not-json", "empty"),
        ("", b'{"x": 1', 400, "not-json", "truncated"),
        ("", b'{"x": 1} {"x": 2}', 400, "not-json", "trailing"),
        ("", b'{"x": "\xff"}', 422, "undecodable", "JSON"),
        ("", b"[" * 90_000, 400, "not-json", "not JSON"),
        ("", b"3", 400, "not-a-record", "JSON object"),
        ("", b'[{"x": 1}, [2]]', 400, "not-a-record", "JSON object"),
        ("", b"{}", 422, "empty", "neither features"),
        ("", b'{"id": 1, "label": "bad"}', 422, "empty", "label alone"),
        ("", b'{"a":' * 100 + b"1" + b"}" * 100, 422, "too-deep", "--max-depth"),
        ("", b"[" + b"{}," * 1000 + b"{}]", 413, "too-many-records", "1000"),
        ("", b" " * 100_001, 413, "body-too-large", "--max-body-bytes"),
        ("", iter([b" " * 60_000] * 2), 413, "body-too-large", "--max-body-bytes"),
        ("?explain=many", b"{}", 400, "bad-parameter", "0 to 32"),
        ("?explain=33", b"{}", 400, "bad-parameter", "0 to 32"),
        ("?explian=3", b"{}", 400, "bad-parameter", "explain"),
    ],
    ids=range(16),
)
def test_a_bad_request_is_refused_with_its_cause(client, query, body, status, code, words):
    answer = client.post(f"/predict{query}", content=body)
    assert (answer.status_code, answer.json()["error"]) == (status, code)
    assert words in answer.json()["message"]
    assert_documented(client, answer)
    assert client.post("/predict", json=EVENTS[0]).status_code == 200


def test_other_mistakes_are_named_too(client):
    assert client.post("/predict", json=[EVENTS[0], {}]).json()["index"] == 1
    zipped = client.post("/predict", content=b"x", headers={"Content-Encoding": "gzip"})
    assert zipped.status_code == 415
    assert [client.get(path).status_code for path in ("/", "/predict")] == [404, 405]
    assert "POST /predict" in client.get("/predict").json()["message"]


@pytest.mark.parametrize(("length", "status"), [(10**9, b"413"), (50, b"408")])
def test_a_body_that_is_announced_but_not_sent_is_not_waited_for(
    client, monkeypatch, length, status
):
    monkeypatch.setattr(bodies, "_BODY_S", 0.05)
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{" % length
        )
        assert connection.recv(100).split()[1] == status


def test_a_stalled_update_is_a_503_and_the_probes_still_answer(client, model, monkeypatch):
    monkeypatch.setattr(scoring, "_BUSY_S", 0.05)
    model.lock.acquire()
    try:
        assert client.post("/predict", json=EVENTS[0]).json()["error"] == "busy"
        assert client.get("/healthz").status_code == 200
    finally:
        model.lock.release()


def test_the_token_guards_predictions_and_metrics_but_not_the_probes(model):
    with served(model, token="s3cret") as client:
        for wrong in ({}, *({"Authorization": it} for it in ("Bearer s3cre", "Basic s3cret"))):
            assert client.post("/predict", json=EVENTS[0], headers=wrong).status_code == 401
            assert client.get("/metrics", headers=wrong).status_code == 401
        assert client.get("/readyz").json()["state"] == "serving"
        client.headers["Authorization"] = "Bearer s3cret"
        assert client.post("/predict", json=EVENTS).status_code == 200
        metrics = client.get("/metrics").text
    assert 'bodl_serve_requests_total{status="401"} 3.0' in metrics
    assert f"bodl_serve_predictions_total {len(EVENTS)}.0" in metrics


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.example"])
def test_beyond_loopback_a_token_is_needed(file, monkeypatch, host):
    monkeypatch.setattr(server, "serve", lambda *_: None)  # Nothing is bound, even if this fails.
    refused = bodl("serve", "--model", file, "--host", host)
    assert (refused.code, "--token" in refused.err) == (2, True)
    assert bodl("serve", "--model", file, "--host", host, "--token", "s3cret").code == 0


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_no_token(host):
    assert ServeSettings(host=host).token is None


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost", None, 200),
        ("LocalHost:9", "http://127.0.0.1:9", 200),
        ("[::1]:9", "http://[::1]:9", 200),
        ("shop.example", None, 403),
        ("shop.example:9", "http://shop.example:9", 403),
        ("127.0.0.1.shop.example", None, 403),
        ("localhost:9@shop.example", None, 403),
        ("0.0.0.0:9", None, 403),
        ("localhost:9", "https://shop.example", 403),
        ("localhost:9", "http://localhost.shop.example:9", 403),
        ("localhost:9", "http://localhost:3000", 403),
        ("localhost:9", "null", 403),
    ],
)
def test_a_web_page_cannot_call_a_server_on_loopback(client, host, origin, status):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    answer = client.post("/predict", json=EVENTS[0], headers=headers)
    assert answer.status_code == status
    assert_documented(client, answer)
    for path in ("/metrics", "/healthz", "/readyz", "/openapi.json"):
        assert client.get(path, headers=headers).status_code == status


def test_a_proxy_may_pass_its_own_host_on_with_the_token(model):
    with served(model, token="s3cret") as client:
        client.headers["Host"] = "scores.example"
        for token, status in (("s3cret", 200), ("wrong", 403)):
            client.headers["Authorization"] = f"Bearer {token}"
            assert client.post("/predict", json=EVENTS[0]).status_code == status


HEAD = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
STALLED_BODY = HEAD + b"Content-Length: 50\r\n\r\n{"


@pytest.mark.parametrize(
    ("sent", "most_connections", "kept"),
    [(STALLED_BODY, 400, 256), (STALLED_BODY, 100, 100), (HEAD, 100, 100), (b"", 100, 100)],
    ids=["bodies", "bodies past the connections", "headers", "idle"],
)
def test_stalled_callers_make_way(model, monkeypatch, caplog, sent, most_connections, kept):
    monkeypatch.setattr(server, "_MOST_CONNECTIONS", most_connections)
    monkeypatch.setattr(bodies, "_BODY_S", 600)
    with served(model) as client, contextlib.ExitStack() as stack:
        address = ("127.0.0.1", client.base_url.port)
        stalled = stack.enter_context(selectors.DefaultSelector())
        for _ in range(300):
            connection = stack.enter_context(socket.create_connection(address, 30))
            connection.sendall(sent)
            stalled.register(connection, selectors.EVENT_READ)
        wait_until(lambda: len(stalled.select(0)) == 300 - kept)  # Refused, or closed.
        assert client.post("/predict", json=EVENTS[0]).status_code == 200
        slow = stack.enter_context(client_for(address[1]))
        in_pieces = (bytes([it]) for it in json.dumps(EVENTS[0]).encode())
        assert slow.post("/predict", content=in_pieces).status_code == 200
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_requests_that_wait_for_their_answers_are_bounded(client, monkeypatch):
    monkeypatch.setattr(routes, "_MOST_IN_FLIGHT", 0)
    assert client.post("/predict", json=EVENTS[0]).json()["error"] == "busy"


def test_what_is_not_http_is_refused_and_not_quoted_in_the_log(client, caplog):
    with socket.create_connection(("127.0.0.1", client.base_url.port), 30) as connection:
        connection.sendall(HEAD + b"Authorization : Bearer s3cret\r\n\r\n")
        assert connection.recv(100).split()[1] == b"400"
    assert "s3cret" not in caplog.text


def test_a_mistake_at_the_start_is_named(client, file, tmp_path):
    taken = bodl("serve", "--model", file, "--port", client.base_url.port)
    assert (taken.code, "Choose another --port" in taken.err) == (1, True)
    assert "Cannot read" in bodl("serve", "--model", tmp_path / "none", "--port", 0).err
    assert "one word" in bodl("serve", "--model", file, "--port", 0, "--token", "").err
