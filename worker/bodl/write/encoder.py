"""Predictions, alerts and dead letters, as messages."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from bodl.read.codec.schema_source import Framing, SchemaSource
from bodl.read.inputs import MAX_KEY_BYTES, Rejection
from bodl.read.records import Outgoing, Records
from bodl.write.compiled_writer import avro_predictions, json_predictions
from bodl.write.predictions import Predictions
from bodl_schemas import (
    DEAD_LETTER,
    DRIFT_ALERT,
    LOGGED_FEATURES,
    PREDICTION,
    Contract,
    DeadLetter,
    Format,
    LoggedFeatures,
)
from bodl_schemas.records import Header

# With base64 and JSON's escapes on top, a dead letter still fits Kafka's default megabyte.
_LETTER_VALUE_BYTES = 256 * 2**10
_LETTER_HEADER_BYTES = 32 * 2**10
_HEADER_OVERHEAD_BYTES = 16
_FEATURES_BYTES = 512 * 2**10  # A record that the broker refused would stop the worker.


class Encoder:
    def __init__(
        self,
        format: Format,
        registry: SchemaSource | None,
        optional: Iterable[Contract] = (),
        answer: Contract = PREDICTION,
    ) -> None:
        """Raises RegistryUnavailable, which no method does."""
        self._format = format
        self._framings = {
            contract: _framing(contract, format, registry)
            for contract in (answer, DRIFT_ALERT, DEAD_LETTER, *optional)
        }

    def predictions(
        self, columns: Predictions, keys: list[bytes | None], times: list[int]
    ) -> Outgoing:
        if (contract := columns.target.answer_contract) is not PREDICTION:
            return self.messages(contract, map(columns.record, range(len(keys))), keys, times)
        if self._format == "json":
            values = json_predictions(columns)
        else:
            values = avro_predictions(columns, self._framings[PREDICTION].prefix)
        return self._outgoing(PREDICTION, keys, values, times)

    def messages(
        self,
        contract: Contract,
        records: Iterable[Mapping[str, Any]],
        keys: list[bytes | None],
        times: list[int],
    ) -> Outgoing:
        """The rarer outputs, by fastavro or msgspec. A key too large to repeat is left off."""
        values = [self._value(contract, record) for record in records]
        keys = [key if key is None or len(key) <= MAX_KEY_BYTES else None for key in keys]
        return self._outgoing(contract, keys, values, times)

    def features(
        self, records: list[LoggedFeatures], keys: list[bytes | None], times: list[int]
    ) -> Outgoing:
        outgoing = self.messages(LOGGED_FEATURES, records, keys, times)
        for at, record in enumerate(records):
            while len(outgoing.values[at]) > _FEATURES_BYTES and record["features"]:
                by_size = sorted(record["features"].items(), key=lambda it: len(str(it)))
                record["features"] = dict(by_size[: len(by_size) * 7 // 8])
                record["truncated"] = True
                outgoing.values[at] = self._value(LOGGED_FEATURES, record)
        return outgoing

    def _value(self, contract: Contract, record: Mapping[str, Any]) -> bytes:
        if self._format == "json":
            return msgspec.json.encode(record)
        return contract.write(record, self._framings[contract].prefix)

    def _outgoing(
        self, contract: Contract, keys: list[bytes | None], values: list[bytes], times: list[int]
    ) -> Outgoing:
        if times and min(times) < 0:
            times = [max(time, 0) for time in times]
        headers = self._framings[contract].headers
        return Outgoing(keys, values, times, None if headers is None else [headers] * len(values))


def _framing(contract: Contract, format: Format, registry: SchemaSource | None) -> Framing:
    if format == "json":
        return Framing(b"")
    return Framing(contract.prefix) if registry is None else registry.framing(contract)


def dead_letter(
    topic: str, partition: int, records: Records, position: int, rejection: Rejection
) -> DeadLetter:
    key, value = records.keys[position], records.values[position]
    all_headers = records.headers_at(position) or ()
    headers: list[Header] = []
    room = _LETTER_HEADER_BYTES
    for name, content in all_headers:
        size = _HEADER_OVERHEAD_BYTES + len(name) + len(content or b"")
        if size <= room:
            room -= size
            headers.append({"name": name, "value": content})
    return {
        "topic": topic,
        "partition": partition,
        "offset": records.offsets[position],
        "key": key and key[:MAX_KEY_BYTES],
        "headers": headers,
        "value": value and value[:_LETTER_VALUE_BYTES],
        "truncated": len(key or b"") > MAX_KEY_BYTES
        or len(value or b"") > _LETTER_VALUE_BYTES
        or len(headers) < len(all_headers),
        "reason": rejection.reason.value,
        "message": rejection.message.encode(errors="replace").decode(),
    }
