"""The typed values of JSON and Parquet, as a text file would give them."""

import unicodedata
from datetime import date, timedelta
from decimal import Decimal

from bodl_schemas.times import seconds_since_1970


def plain(value: object) -> float | str:
    """A value of a type that JSON does not have."""
    if isinstance(value, Decimal):  # A database's long ids would collide as doubles.
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, date):
        return seconds_since_1970(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def composed(text: str) -> str:
    """JSON's escapes can spell NULs and half a surrogate pair."""
    text = text.replace("\0", "").strip()
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
