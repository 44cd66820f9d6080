"""Stalled callers cannot make a healthy worker fail its probes."""

import socket
from contextlib import ExitStack

import pytest

from bodl.observe.server import serve
from tests.helpers import get
from tests.observe.test_metrics import report

HEAD = b"GET /metrics HTTP/1.1\r\nHost: worker\r\n"


@pytest.mark.parametrize(
    "sent", [b"", HEAD, HEAD + b"Content-Length: 9\r\n\r\n{"], ids=["idle", "headers", "body"]
)
def test_probes_answer_beside_stalled_callers(sent):
    with serve("127.0.0.1", 0, lambda: report("running", 0)) as port, ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 30)).sendall(sent)
        assert [get(port, path)[0] for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
