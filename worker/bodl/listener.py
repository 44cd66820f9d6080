"""Runs an aiohttp application on a thread of its own, so that no caller can lock another out.

A connection that sends nothing costs no thread. When there are too many, the one that has been
silent longest is closed: turning the newest away would let stalled callers keep every place.
"""

import asyncio
import contextlib
import logging
import resource
import threading
from collections import OrderedDict
from collections.abc import Iterator
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError

_ACCEPTED_AT_ONCE, _BACKLOG = 16, 1024
_SHUTDOWN_S = 5.0  # For the requests that are under way.
_IDLE_CONNECTION_S = 620.0  # Longer than load balancers keep theirs.


def _is_our_fault(record: logging.LogRecord) -> bool:
    """What is not HTTP gets a 400. Its traceback would quote the caller's bytes, a token too."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


_log = logging.getLogger("aiohttp.server.bodl")
_log.addFilter(_is_our_fault)


class _Connection(asyncio.Protocol):
    """Passes everything on to aiohttp, and keeps `by_silence` in order, the most silent first."""

    def __init__(
        self, http: asyncio.Protocol, by_silence: "OrderedDict[_Connection, None]", most: int
    ) -> None:
        self._http, self._by_silence, self._most = http, by_silence, most

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._by_silence[self] = None
        self._http.connection_made(transport)
        if len(self._by_silence) > self._most:
            self._by_silence.popitem(last=False)[0]._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._by_silence.move_to_end(self)
        self._http.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._by_silence.pop(self, None)
        self._http.connection_lost(exc)

    def eof_received(self) -> bool | None:
        return self._http.eof_received()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


@contextlib.contextmanager
def listen(app: web.Application, host: str, port: int, most_connections: int) -> Iterator[int]:
    """Yields the port, which the system chooses if it is 0. Raises OSError or UnicodeError."""
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if open_files != resource.RLIM_INFINITY:  # The rest are for Kafka, blocks and new callers.
        most_connections = min(most_connections, open_files // 2)
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        thread = threading.Thread(target=loop.run_forever, name="bodl-http", daemon=True)
        thread.start()
        try:
            starting = _start(app, host, port, most_connections)
            runner, server = asyncio.run_coroutine_threadsafe(starting, loop).result()
            try:
                yield server.sockets[0].getsockname()[1]
            finally:
                asyncio.run_coroutine_threadsafe(_stop(runner, server), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()


async def _start(
    app: web.Application, host: str, port: int, most_connections: int
) -> tuple[web.AppRunner, asyncio.Server]:
    runner = web.AppRunner(
        app,
        logger=_log,
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_IDLE_CONNECTION_S,
        shutdown_timeout=_SHUTDOWN_S,
    )
    await runner.setup()
    new_handler = cast(web.Server, runner.server)
    by_silence: OrderedDict[_Connection, None] = OrderedDict()
    try:
        server = await asyncio.get_running_loop().create_server(
            lambda: _Connection(new_handler(), by_silence, most_connections),
            host,
            port,
            backlog=_ACCEPTED_AT_ONCE,
        )
    except BaseException:
        await runner.cleanup()
        raise
    # asyncio accepts a whole backlog before we can close any, which could use up our open files.
    for listening in server.sockets:
        with listening.dup() as same:
            same.listen(_BACKLOG)
    return runner, server


async def _stop(runner: web.AppRunner, server: asyncio.Server) -> None:
    server.close()
    await runner.cleanup()
    # aiohttp leaves those that still wait for the rest of a refused body.
    leftovers = asyncio.all_tasks() - {asyncio.current_task()}
    for task in leftovers:
        task.cancel()
    await asyncio.gather(*leftovers, return_exceptions=True)
