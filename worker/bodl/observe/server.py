"""Serves /metrics, /healthz and /readyz from a background thread.

Anyone who reaches the port may read them, so of users' data they hold only the names of classes.
"""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from http import HTTPStatus

import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from bodl.errors import BodlError
from bodl.kafka.runtime.stats import WorkerReport
from bodl.listener import listen
from bodl.observe.health import assess
from bodl.observe.metrics import WorkerCollector

_MOST_CONNECTIONS = 256

log = structlog.get_logger()


def _application(report: Callable[[], WorkerReport]) -> web.Application:
    registry = CollectorRegistry()
    registry.register(WorkerCollector(report))
    ProcessCollector(registry=registry)

    async def scrape(request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(registry), headers={"Content-Type": content_type})

    async def probe(request: web.Request) -> web.Response:
        current = report()
        health = assess(current, time.monotonic())
        good = health.alive if request.path == "/healthz" else health.ready
        body = {
            "state": health.state,
            "silent_s": round(health.silent_s, 1),
            "models": {one.model: one.phase for one in current.models},
            "partitions": {n: one.phase for one in current.models for n in one.partitions},
            "ownerless": current.ownerless,
        }
        return web.Response(
            body=json.dumps(body).encode() + b"\n",
            status=HTTPStatus.OK if good else HTTPStatus.SERVICE_UNAVAILABLE,
            content_type="application/json",
        )

    async def elsewhere(_: web.Request) -> web.Response:
        return web.Response(text="Try /metrics, /healthz, /readyz.\n", status=HTTPStatus.NOT_FOUND)

    app = web.Application()
    app.router.add_get("/metrics", scrape)
    app.router.add_get("/healthz", probe)
    app.router.add_get("/readyz", probe)
    app.router.add_get("/{path:.*}", elsewhere)
    return app


@contextmanager
def serve(host: str, port: int | None, report: Callable[[], WorkerReport]) -> Iterator[int | None]:
    """Yields the port, which the system chooses if it is 0. With None, nothing is served."""
    if port is None:
        yield None
        return
    with ExitStack() as stack:
        try:
            port = stack.enter_context(listen(_application(report), host, port, _MOST_CONNECTIONS))
        except (OSError, UnicodeError) as error:
            raise BodlError(
                f"Cannot serve metrics on {host}:{port} ({error}). "
                "Choose another --metrics-port or --metrics-host."
            ) from error
        log.info("Serving metrics", host=host, port=port)
        yield port
