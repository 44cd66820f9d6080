"""The records that bodl reads and writes, and their codecs."""

from bodl_schemas.classes import canonical_class, canonical_id
from bodl_schemas.codecs import (
    FORMATS,
    DecodeError,
    Format,
    decode_alert,
    decode_dead_letter,
    decode_event,
    decode_label,
    decode_prediction,
    encode_alert,
    encode_dead_letter,
    encode_event,
    encode_label,
    encode_prediction,
    to_json,
)
from bodl_schemas.contracts import DEAD_LETTER, DRIFT_ALERT, EVENT, LABEL, PREDICTION, Contract
from bodl_schemas.framing import SEQUENCE_HEADER
from bodl_schemas.records import DeadLetter, DriftAlert, Event, Label, Prediction

__all__ = [
    "DEAD_LETTER",
    "DRIFT_ALERT",
    "EVENT",
    "FORMATS",
    "LABEL",
    "PREDICTION",
    "SEQUENCE_HEADER",
    "Contract",
    "DeadLetter",
    "DecodeError",
    "DriftAlert",
    "Event",
    "Format",
    "Label",
    "Prediction",
    "canonical_class",
    "canonical_id",
    "decode_alert",
    "decode_dead_letter",
    "decode_event",
    "decode_label",
    "decode_prediction",
    "encode_alert",
    "encode_dead_letter",
    "encode_event",
    "encode_label",
    "encode_prediction",
    "to_json",
]
