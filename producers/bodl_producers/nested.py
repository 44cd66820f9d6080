"""A record of JSON or Parquet as a flat row, in which nested values are named by their path."""

import unicodedata
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from bodl_producers.dates import seconds
from bodl_producers.errors import SourceError
from bodl_producers.fields import LABEL_NAMES, folded
from bodl_producers.options import SourceOptions

_DEEPEST = 64


def flatten(record: dict[str, Any], place: str, options: SourceOptions) -> dict[str, Any]:
    """In bodl's own events, `features` adds nothing to a name."""
    features = record.get("features")
    is_envelope = isinstance(features, dict | list)
    if is_envelope or features is None:
        record = {key: value for key, value in record.items() if key != "features"}
    outer = _leaves(record, place)
    if not is_envelope:
        return outer
    if not options.features:  # Beside `features`, only the label and the id count.
        asked = map(folded, filter(None, (options.label_field, options.id_field)))
        roles = {*LABEL_NAMES, "id", *asked}
        outer = {name: value for name, value in outer.items() if folded(name) in roles}
    if not any(folded(name) in LABEL_NAMES for name in outer):
        outer["label"] = None  # Or the last feature would be taken for it.
    taken, inner = {*outer, "id"}, _leaves(features, place)
    return {f"features.{name}" if name in taken else name: it for name, it in inner.items()} | outer


def _leaves(nested: Any, place: str, prefix: str = "", depth: int = 0) -> dict[str, Any]:
    if depth > _DEEPEST:
        raise SourceError(f"{place} is nested more than {_DEEPEST} deep. Flatten it.")
    leaves: dict[str, Any] = {}
    for key, value in nested.items() if isinstance(nested, dict) else enumerate(nested):
        name = prefix + _composed(str(key).strip())
        if isinstance(value, dict | list):
            leaves |= _leaves(value, place, name + ".", depth + 1)
        else:
            leaves[name] = _scalar(value)
    return leaves


def _scalar(value: Any) -> Any:
    if value is None or isinstance(value, float | int):
        return value
    if isinstance(value, str):
        return _composed(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return seconds(value if isinstance(value, datetime) else datetime.combine(value, time()))
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _composed(text: str) -> str:
    """As a text file would give it. JSON's escapes can spell NULs and half a surrogate pair."""
    text = text.replace("\0", "")
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
