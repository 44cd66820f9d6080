"""Records to bytes and back, in Avro or plain JSON."""

import functools
import io
import math
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, cast

import fastavro
import msgspec

from bodl_schemas import framing
from bodl_schemas.classes import canonical_class, canonical_id
from bodl_schemas.contracts import (
    DEAD_LETTER,
    DRIFT_ALERT,
    ESTIMATE,
    ESTIMATE_EXPLANATION,
    EVENT,
    EXPLANATION,
    LABEL,
    LOGGED_FEATURES,
    PREDICTION,
    Contract,
)
from bodl_schemas.event_writer import write_event
from bodl_schemas.framing import Headers
from bodl_schemas.records import (
    DeadLetter,
    DriftAlert,
    Estimate,
    EstimateExplanation,
    Event,
    Explanation,
    Label,
    LoggedFeatures,
    Prediction,
)

Format = Literal["avro", "json"]
FORMATS: tuple[Format, ...] = ("avro", "json")

_Record = TypeVar("_Record")


class DecodeError(ValueError):
    """The bytes are not a record of the kind that was asked for."""


def to_json(record: Mapping[str, Any]) -> str:
    """Any record as one line of plain JSON. Bytes become base64, and NaN becomes null."""
    return msgspec.json.encode(record).decode()


def encode_event(record: Mapping[str, Any], format: Format = "avro") -> bytes:
    """Every field may be left out. The id and the label may also be numbers or booleans."""
    identifier, label = _id_and_label(record)
    features = record.get("features")
    if isinstance(features, Mapping):
        features = {
            str(name): value if type(value) is float else _feature(value)
            for name, value in features.items()
        }
    elif features is not None:
        features = [value if type(value) is float else _number(value) for value in features]
    if format == "avro":
        return write_event(identifier, features, label)
    return _encode(EVENT, {"id": identifier, "features": features, "label": label}, format)


def encode_label(record: Mapping[str, Any], format: Format = "avro") -> bytes:
    label = {"id": canonical_id(record["id"]), "label": canonical_class(record["label"])}
    return _encode(LABEL, label, format)


def encode_prediction(record: Prediction, format: Format = "avro") -> bytes:
    return _encode(PREDICTION, record, format)


def encode_estimate(record: Estimate, format: Format = "avro") -> bytes:
    return _encode(ESTIMATE, record, format)


def encode_alert(record: DriftAlert, format: Format = "avro") -> bytes:
    return _encode(DRIFT_ALERT, record, format)


def encode_explanation(record: Explanation, format: Format = "avro") -> bytes:
    return _encode(EXPLANATION, record, format)


def encode_features(record: LoggedFeatures, format: Format = "avro") -> bytes:
    return _encode(LOGGED_FEATURES, record, format)


def encode_dead_letter(record: DeadLetter, format: Format = "avro") -> bytes:
    return _encode(DEAD_LETTER, record, format)


def decode_event(value: bytes | None, headers: Headers | None = None) -> Event:
    return _decode(EVENT, Event, value, headers)


def decode_label(value: bytes | None, headers: Headers | None = None) -> Label:
    return _decode(LABEL, Label, value, headers)


def decode_prediction(value: bytes | None, headers: Headers | None = None) -> Prediction:
    """Read any encoding that the worker writes, with no call to a registry.

    The message's headers are needed only where the worker puts schema ids in them.
    """
    return _decode(PREDICTION, Prediction, value, headers)


def decode_estimate(value: bytes | None, headers: Headers | None = None) -> Estimate:
    """What an app with --regression writes in place of a prediction."""
    return _decode(ESTIMATE, Estimate, value, headers)


def decode_estimate_explanation(
    value: bytes | None, headers: Headers | None = None
) -> EstimateExplanation:
    return _decode(ESTIMATE_EXPLANATION, EstimateExplanation, value, headers)


def decode_alert(value: bytes | None, headers: Headers | None = None) -> DriftAlert:
    return _decode(DRIFT_ALERT, DriftAlert, value, headers)


def decode_explanation(value: bytes | None, headers: Headers | None = None) -> Explanation:
    return _decode(EXPLANATION, Explanation, value, headers)


def decode_features(value: bytes | None, headers: Headers | None = None) -> LoggedFeatures:
    return _decode(LOGGED_FEATURES, LoggedFeatures, value, headers)


def decode_dead_letter(value: bytes | None, headers: Headers | None = None) -> DeadLetter:
    return _decode(DEAD_LETTER, DeadLetter, value, headers)


def _id_and_label(record: Mapping[str, Any]) -> tuple[str | None, str | None]:
    identifier, label = record.get("id"), record.get("label")
    return (
        None if identifier is None else canonical_id(identifier),
        None if label is None or label != label else canonical_class(label),
    )


def _feature(value: Any) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    return _number(value)


def _number(value: Any) -> float:
    try:
        return math.nan if value is None else float(value)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError):
        raise ValueError(
            f"A feature cannot be {value!r:.60}. Give an array of numbers, or a flat map of "
            "numbers, text, booleans and None."
        ) from None


def _encode(contract: Contract, record: Mapping[str, Any], format: Format) -> bytes:
    if format == "avro":
        return contract.write(record)
    if format == "json":
        return msgspec.json.encode(record)
    raise ValueError(f"There is no format {format!r}. Choose avro or json.")


@functools.cache
def _json_decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def _read_json(contract: Contract, shape: Any, value: bytes) -> Any:
    if contract not in (EVENT, LABEL):
        return _json_decoder(shape).decode(value)
    # Other people write these, and may leave a field out or give a number for text.
    record = _json_decoder(dict).decode(value)
    identifier, label = _id_and_label(record)
    whole = {"id": identifier, "features": record.get("features"), "label": label}
    return msgspec.convert(whole, shape)


def _decode(
    contract: Contract, shape: type[_Record], value: bytes | None, headers: Headers | None
) -> _Record:
    try:
        if not value:
            raise ValueError("it is empty")
        if framing.header(headers, framing.SCHEMA_ID_HEADER):
            start = 0
        elif value.startswith(contract.prefix):
            start = framing.SINGLE_OBJECT_PREFIX_BYTES
        elif value.startswith(framing.REGISTRY_MARKER):
            start = framing.REGISTRY_PREFIX_BYTES
        elif value.startswith(framing.SINGLE_OBJECT_MARKER):
            raise ValueError("it was written with another Avro schema")
        else:
            return cast(_Record, _read_json(contract, shape, value))
        buffer = io.BytesIO(value[start:])
        record = fastavro.schemaless_reader(buffer, contract.schema)
        if buffer.read(1):
            raise ValueError("bytes are left over after it")
        return cast(_Record, record)
    except Exception as error:  # fastavro answers damaged bytes with many built-in exceptions.
        kind = contract.name.replace("_", " ")
        raise DecodeError(
            f"This is not a bodl {kind} record: {str(error) or 'it ends early'}"
        ) from error
