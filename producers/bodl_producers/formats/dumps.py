"""A dump of a topic, as `kcat -J` writes it: each line has a message's time, key and value."""

from typing import Any, NamedTuple

from bodl_schemas.layout import HEADER_AS_ID, KEY_AS_ID
from bodl_schemas.shapes import from_json_text

_KEYS = {"topic", "partition", "offset", "broker", "tstype", "ts", "key", "headers"}
_VALUE_KEYS = {"payload", "value"}


class Dumped(NamedTuple):
    value: dict[str, Any] | None  # None is a tombstone.
    key: str | None = None
    timestamp_ms: int | None = None
    headers: list[tuple[str, str | None]] | None = None

    @property
    def beside_value(self) -> dict[str, str | None]:
        """The key and the headers, under the paths by which options name them."""
        return {KEY_AS_ID: self.key, **{HEADER_AS_ID + name: it for name, it in self.headers or ()}}


def as_dumped(record: dict[str, Any]) -> Dumped | None:
    """None unless the record is such a line."""
    if "key" not in record or type(record.get("ts")) is not int:
        return None
    if len(rest := record.keys() - _KEYS) != 1 or not rest <= _VALUE_KEYS:
        return None
    if not isinstance(value := from_json_text(record[rest.pop()]), dict | None):
        return None
    key, headers = record["key"], record.get("headers") or []
    pairs = (
        headers.items()
        if isinstance(headers, dict)
        else zip(headers[::2], headers[1::2], strict=False)
    )
    named = [(str(name), None if it is None else str(it)) for name, it in pairs]
    return Dumped(value, None if key is None else str(key), record["ts"], named or None)
