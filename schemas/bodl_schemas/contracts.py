"""The .avsc files, loaded."""

import functools
import io
import json
from dataclasses import dataclass
from importlib import resources
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from bodl_schemas.framing import SINGLE_OBJECT_MARKER


def single_object_prefix(schema: Any) -> bytes:
    """The ten bytes that open a record of this schema in Avro's single-object encoding."""
    digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return SINGLE_OBJECT_MARKER + bytes.fromhex(digest)


@dataclass(frozen=True)
class Contract:
    """One of our record types."""

    name: str

    @functools.cached_property
    def text(self) -> str:
        """The schema as JSON, as a registry or a code generator wants it."""
        return resources.files("bodl_schemas").joinpath(f"{self.name}.avsc").read_text("utf-8")

    @functools.cached_property
    def schema(self) -> Any:
        """The schema as fastavro wants it."""
        return fastavro.parse_schema(json.loads(self.text))

    @functools.cached_property
    def prefix(self) -> bytes:
        return single_object_prefix(self.schema)

    def write(self, record: Any, prefix: bytes | None = None) -> bytes:
        """The record in Avro, after `prefix`, which by default is the single-object one."""
        buffer = io.BytesIO()
        buffer.write(self.prefix if prefix is None else prefix)
        fastavro.schemaless_writer(buffer, self.schema, record)
        return buffer.getvalue()


EVENT = Contract("event")
LABEL = Contract("label")
PREDICTION = Contract("prediction")
DRIFT_ALERT = Contract("drift_alert")
DEAD_LETTER = Contract("dead_letter")
EXPLANATION = Contract("explanation")
ESTIMATE = Contract("estimate")
ESTIMATE_EXPLANATION = Contract("estimate_explanation")
LOGGED_FEATURES = Contract("logged_features")
