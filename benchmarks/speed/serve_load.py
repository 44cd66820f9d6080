"""Card-like events, and a client that sends requests on a schedule whatever the answers take."""

import collections
import json
import selectors
import socket
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

_CONNECTIONS = 16
_GIVE_UP_S = 3.0  # After the last request was due.


def payments(count: int, seed: int = 0) -> list[dict]:
    """One a second. Large amounts and a few terminals bring the fraud."""
    rng = np.random.default_rng(seed)
    customers, terminals = rng.integers(0, 5000, count), rng.integers(0, 10_000, count)
    amounts = rng.lognormal(3.7, 0.7, count).round(2)
    labels = (amounts > 220) | (terminals % 200 == 0)
    columns = (it.tolist() for it in (customers, terminals, amounts, labels.astype(int)))
    names = ("id", "time", "customer", "terminal", "amount", "label")
    rows = zip(range(count), range(1_533_686_400, 2**62), *columns, strict=False)
    return [dict(zip(names, row, strict=True)) for row in rows]


def request(event: dict, query: str = "") -> bytes:
    body = json.dumps({name: it for name, it in event.items() if name != "label"})
    head = f"POST /predict{query} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


class Answered(NamedTuple):
    due_at: float
    at: float
    model_step: int


def _model_step(response: bytes) -> int | None:
    """None until the response is whole."""
    if not response.endswith(b"}\n"):
        return None
    if not response.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"The server refused a request: {response!r}")
    return msgspec.json.decode(response.partition(b"\r\n\r\n")[2])["model_step"]


def send_on_schedule(
    port: int, requests: Sequence[bytes], per_s: int, each_tick: Callable[[int], None]
) -> list[Answered]:
    """`each_tick` is called as each request falls due. Those that get no answer are left out."""
    idle = collections.deque(
        socket.create_connection(("127.0.0.1", port)) for _ in range(_CONNECTIONS)
    )
    connections, answers, received = list(idle), [], {}
    began, due, sent = time.monotonic(), 0, 0
    # `select` alone of the selectors waits for less than a millisecond.
    with selectors.SelectSelector() as selector:
        while len(answers) < len(requests):
            now = time.monotonic()
            if now > began + len(requests) / per_s + _GIVE_UP_S:
                break
            ticks = range(due, min(int((now - began) * per_s) + 1, len(requests)))
            due += len(ticks)
            while sent < due and idle:
                connection = idle.pop()
                connection.sendall(requests[sent])
                selector.register(connection, selectors.EVENT_READ, began + sent / per_s)
                received[connection], sent = b"", sent + 1
            for tick in ticks:
                each_tick(tick)
            wait_s = began + due / per_s - time.monotonic() if due < len(requests) else 0.01
            for key, _ in selector.select(max(wait_s, 0)):
                received[key.fileobj] += key.fileobj.recv(65_536)
                if (step := _model_step(received[key.fileobj])) is not None:
                    answers.append(Answered(key.data, time.monotonic(), step))
                    selector.unregister(key.fileobj)
                    idle.append(key.fileobj)
    for connection in connections:
        connection.close()
    return answers
