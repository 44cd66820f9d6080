"""Small things that several of these test files need."""

import json
import re
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from bodl_schemas import encode_event
from harness.processes import eventually

ROOT = Path(__file__).parents[1]


def wait_until(condition, timeout_s=90):
    return eventually(condition, "the condition to come true", timeout_s)


def create_topic(connection, name, partitions=1, config=None):
    admin = connection.admin()
    admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result(30)
    wait_until(lambda: admin.list_topics(name, timeout=10).topics[name].partitions)


def send(connection, topic, values, partition=0):
    producer = Producer(connection.producer_config())
    for value in values:
        producer.produce(topic, value, partition=partition)
    assert producer.flush(30) == 0


def events(count):
    """A stream that is easy to learn: the label is the feature's sign."""
    return [
        encode_event({"id": row, "features": {"x": row % 7 - 3.5}, "label": row % 7 > 3})
        for row in range(count)
    ]


def alert(offset, summary="The error rate rose from 10% to 30%."):
    return {
        "partition": 0,
        "offset": offset,
        "model_step": offset,
        "kind": "error",
        "summary": summary,
        "records_since_onset": 80,
        "error_before": 0.1,
        "error_after": 0.3,
        "features": [],
        "classes": [],
        "action": "bilevel_step",
        "bilevel_steps": 1,
    }


def code_blocks(page, language):
    [path] = (ROOT / "docs").rglob(page)
    text = path.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def get(port, path):
    """The status and text of a page on loopback; status 0 if nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as answer:
        return answer.code, answer.read().decode()
    except OSError:
        return 0, ""


class Post(NamedTuple):
    headers: dict
    body: dict


@contextmanager
def receiver(statuses=(), then=200, reply=b""):
    """A webhook that gives these answers in turn (None hangs up). Yields its URL and its posts."""
    posts, answers = [], iter(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append(Post(dict(self.headers), json.loads(body)))
            if (status := next(answers, then)) is not None:
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.send_header("Retry-After", "7" if status == 429 else "soon")
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/hook/T0PSECRET", posts
        finally:
            server.shutdown()
