"""What the server answers."""

import hmac
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client.exposition import choose_encoder

from bodl.read.inputs import Rejection
from bodl.read.records import Records
from bodl.serve import openapi
from bodl.serve.bodies import Bodies
from bodl.serve.loopback import is_local_request, is_loopback
from bodl.serve.metrics import ServeMetrics
from bodl.serve.models import Models
from bodl.serve.requests import Query, Refusal, key_of, model_of, read_query, split_body
from bodl.serve.scoring import ScoringQueue, most_records
from bodl.serve.settings import ServeSettings

_MOST_IN_FLIGHT = 256  # Requests that have arrived whole, and wait for their answers.

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def _json(body: Any, status: int = HTTPStatus.OK) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body) + b"\n", status=status, content_type="application/json"
    )


def _refused(refusal: Refusal) -> web.Response:
    body: openapi.Error = {"error": refusal.code, "message": refusal.message}
    if refusal.index is not None:
        body["index"] = refusal.index
    response = _json(body, refusal.status)
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif refusal.status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "1"
    return response


@web.middleware
async def _errors_as_json(request: web.Request, handler: _Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return _refused(refusal)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
        message = "Use POST /predict, or GET /healthz, /readyz, /metrics or /openapi.json."
        response = _refused(Refusal(HTTPStatus(error.status), "no-such-route", message))
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response


class Routes:
    def __init__(self, models: Models, settings: ServeSettings) -> None:
        self._models, self._settings = models, settings
        self._metrics = ServeMetrics(models)
        self._queue = ScoringQueue(models.lock)
        self._bodies = Bodies(settings.max_body_bytes)
        self._in_flight = 0

    def application(self) -> web.Application:
        app = web.Application(
            client_max_size=self._settings.max_body_bytes, middlewares=[_errors_as_json]
        )
        if is_loopback(self._settings.host):
            app.middlewares.append(self._local_only)
        app.router.add_post("/predict", self._predict)
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", self._scrape)
        app.router.add_get("/openapi.json", self._document)
        return app

    @web.middleware
    async def _local_only(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        """A proxy may pass its callers' headers on. The token shows that they are no stray page."""
        headers = request.headers
        if is_local_request(headers.get("Host"), headers.get("Origin")) or self._has_token(request):
            return await handler(request)
        message = (
            "The request's Host or Origin is not this server's. Call it as 127.0.0.1 or localhost. "
            "Behind a proxy, start it with --token, and send the token."
        )
        raise Refusal(HTTPStatus.FORBIDDEN, "foreign-request", message)

    async def _predict(self, request: web.Request) -> web.Response:
        began = time.perf_counter()
        try:
            response = _json(await self._admitted(request))
        except Refusal as refusal:
            response = _refused(refusal)
        self._metrics.requests_with(response.status).inc()
        self._metrics.seconds.observe(time.perf_counter() - began)
        return response

    async def _admitted(self, request: web.Request) -> Any:
        self._check_token(request)
        query = read_query(request.query if request.query_string else {})
        body = await self._bodies.read(request)
        if self._in_flight >= _MOST_IN_FLIGHT:
            message = f"{_MOST_IN_FLIGHT} requests are under way. Try again, or add servers."
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "busy", message)
        self._in_flight += 1
        try:
            return await self._answer(query, body, request)
        finally:
            self._in_flight -= 1

    async def _answer(self, query: Query, body: bytes, request: web.Request) -> Any:
        records, is_array = split_body(body)
        # They stand for the message's headers, one of which may hold its id.
        headers = [(name.decode("latin-1"), value) for name, value in request.raw_headers]
        served = self._models.served()
        if not served.scorers:
            message = self._models.problem or "The model is loading. Wait until /readyz says so."
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "no-model", message)
        keys, by_model = [], defaultdict(list)
        for index, record in enumerate(records):
            keys.append(key_of(record, query, self._settings))
            try:
                by_model[model_of(keys[-1], query, served, self._settings)].append(index)
            except Refusal as refusal:
                refusal.index = index if is_array else None
                raise
        answers: dict[int, openapi.Prediction] = {}
        size = most_records(query.reason_count)
        for number, indexes in by_model.items():
            if number not in served.scorers:
                message = f"Model {number} has stored no state yet. Send its partitions an event."
                message = self._models.problem or message
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "no-model", message)
            for some in (indexes[at : at + size] for at in range(0, len(indexes), size)):
                times = [query.timestamp_ms] * len(some)
                events = Records(some, times, [keys[i] for i in some], [records[i] for i in some])
                events = events if is_array else events._replace(headers=[headers])
                outcomes = await self._queue.score(
                    served.scorers[number], events, query.reason_count
                )
                stale_s = self._models.stale_s(number)
                for index, outcome in zip(some, outcomes, strict=True):
                    if isinstance(outcome, Rejection):
                        status, code = HTTPStatus.UNPROCESSABLE_ENTITY, outcome.reason.value
                        raise Refusal(status, code, outcome.message, index if is_array else None)
                    answers[index] = {**outcome, "model": number, "stale_s": stale_s}
        self._metrics.records.inc(len(records))
        return [answers[index] for index in range(len(records))] if is_array else answers[0]

    def _has_token(self, request: web.Request) -> bool:
        if (token := self._settings.token) is None:
            return False
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
        return scheme.lower() == "bearer" and matches

    def _check_token(self, request: web.Request) -> None:
        if self._settings.token is not None and not self._has_token(request):
            message = "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."
            raise Refusal(HTTPStatus.UNAUTHORIZED, "unauthorized", message)

    def _health(self) -> openapi.Health:
        models, limit_s = self._models, self._settings.max_stale_s
        numbers = models.served().scorers
        stale_s = max((it for it in map(models.stale_s, numbers) if it is not None), default=None)
        is_stale = limit_s is not None and stale_s is not None and stale_s > limit_s
        state = "loading" if not numbers else "stale" if is_stale else "serving"
        return {"state": state, "models": len(numbers), "stale_s": stale_s, "problem": None}

    def _health_for(self, request: web.Request) -> openapi.Health:
        """Probes need no token, but a problem may name the cluster's hosts and topics."""
        try:
            self._check_token(request)
        except Refusal:
            return self._health()
        return {**self._health(), "problem": self._models.problem}

    async def _alive(self, request: web.Request) -> web.Response:
        return _json(self._health_for(request))

    async def _ready(self, request: web.Request) -> web.Response:
        health = self._health_for(request)
        is_ready = health["state"] == "serving"
        return _json(health, HTTPStatus.OK if is_ready else HTTPStatus.SERVICE_UNAVAILABLE)

    async def _scrape(self, request: web.Request) -> web.Response:
        self._check_token(request)
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        headers = {"Content-Type": content_type}
        return web.Response(body=encode(self._metrics.registry), headers=headers)

    async def _document(self, _: web.Request) -> web.Response:
        return _json(openapi.document(self._settings.token is not None))
