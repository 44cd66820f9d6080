"""Reads requests' bodies, within bounds that a stalled caller cannot use up."""

import asyncio
from http import HTTPStatus

from aiohttp import web

from bodl.serve.requests import Refusal

_MOST_AWAITED = 256
_BODY_S = 10.0


class Bodies:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._awaited: dict[asyncio.Timeout, None] = {}  # Their deadlines, the oldest first.

    async def read(self, request: web.Request) -> bytes:
        most = self._most_bytes
        if request.headers.get("Content-Encoding", "identity").lower() != "identity":
            message = "The body is compressed. Send it as plain JSON."
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "compressed", message)
        try:
            if (request.content_length or 0) <= most:
                if request.content.is_eof():  # It came with the headers, and needs no timer.
                    if request.content_length is not None:
                        return request.content.read_nowait()
                    return await request.read()
                return await self._await(request)
        except web.HTTPRequestEntityTooLarge:
            pass
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            message = (
                f"The whole body did not arrive within {_BODY_S:g} s, or before {_MOST_AWAITED} "
                "newer ones were awaited. Check Content-Length."
            )
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "incomplete-body", message) from None
        message = f"The body is over {most} bytes. Send less at once, or raise --max-body-bytes."
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "body-too-large", message)

    async def _await(self, request: web.Request) -> bytes:
        """If too many are awaited, the oldest one's time is up."""
        if request.transport is None:  # aiohttp would raise RuntimeError, and log it.
            raise ConnectionResetError
        if len(self._awaited) >= _MOST_AWAITED:
            del self._awaited[oldest := next(iter(self._awaited))]
            if not oldest.expired():
                oldest.reschedule(0)
        async with asyncio.timeout(_BODY_S) as deadline:
            self._awaited[deadline] = None
            try:
                return await request.read()
            finally:
                self._awaited.pop(deadline, None)
