"""The server's OpenAPI document. Its schemas are made from the types that the server sends."""

from typing import Any, NotRequired, TypedDict

import msgspec

import bodl
from bodl.core.peek import Answer
from bodl.serve.settings import MOST_REASONS, MOST_RECORDS


class Prediction(Answer):
    """What the worker would emit for the record, as the next event of its model."""

    model: int
    stale_s: float | None


class Error(TypedDict):
    """`error` is a stable code. `index` is the place in the array of the record at fault."""

    error: str
    message: str
    index: NotRequired[int]


class Health(TypedDict):
    """`stale_s` is that of the model that is furthest behind."""

    state: str
    models: int
    stale_s: float | None
    problem: str | None


_REFUSALS = {
    "400": "The body is not JSON, a parameter is wrong, or a key is needed.",
    "401": "The bearer token is missing or wrong.",
    "403": "The server is on loopback, and the request has a foreign Host or Origin.",
    "408": "The body did not arrive in time.",
    "413": "The body is too large, or has too many records.",
    "415": "The body is compressed.",
    "422": "The worker would have made a dead letter of a record.",
    "503": "The model is not loaded yet, or the server is overloaded.",
}
_COUNT = {"type": "integer", "minimum": 0}
_PARAMETERS = {
    "explain": ("How many reasons to give.", _COUNT | {"maximum": MOST_REASONS}),
    "key": ("The message key, which chooses among several models.", {"type": "string"}),
    "partition": ("The events' partition, in place of the key.", _COUNT),
    "timestamp_ms": ("The message's time, by default now. A time field overrides it.", _COUNT),
}


def _json(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _one_or_many(schema: Any) -> dict[str, Any]:
    return {"oneOf": [schema, {"type": "array", "items": schema, "maxItems": MOST_RECORDS}]}


def document(has_token: bool) -> dict[str, Any]:
    (prediction, error, health), schemas = msgspec.json.schema_components(
        (Prediction, Error, Health), ref_template="#/components/schemas/{name}"
    )
    guarded: dict[str, Any] = {"security": [{"token": []}]} if has_token else {}
    record = {"type": "object", "description": "An event, in the layout of the app's topic."}
    predict = {
        "operationId": "predict",
        "summary": "Score one record or an array of them. Nothing is learned.",
        "parameters": [
            {"name": name, "in": "query", "description": description, "schema": schema}
            for name, (description, schema) in _PARAMETERS.items()
        ],
        "requestBody": _json("The records.", _one_or_many(record)) | {"required": True},
        "responses": {
            "200": _json("One answer for each record, in order.", _one_or_many(prediction)),
            **{status: _json(cause, error) for status, cause in _REFUSALS.items()},
        },
    }
    ready = {"200": _json("Ready.", health), "503": _json("No model, or a stale one.", health)}
    metrics = {"responses": {"200": {"description": "Prometheus metrics."}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "bodl serve", "version": bodl.__version__},
        "paths": {
            "/predict": {"post": predict | guarded},
            "/healthz": {"get": {"responses": {"200": _json("The server answers.", health)}}},
            "/readyz": {"get": {"responses": ready}},
            "/metrics": {"get": metrics | guarded},
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
