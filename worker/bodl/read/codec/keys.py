"""The id that a decoded message key stands for, whichever version of its schema wrote it."""

from typing import Any

import msgspec

from bodl_schemas import canonical_id


def key_as_id(key: Any) -> bytes | None:
    """What a plain key with the same id would hold. Raises ValueError if it can be no id."""
    if isinstance(key, dict):
        # A field that a later version of the schema adds, and leaves empty, changes nothing.
        filled = {name: value for name, value in key.items() if value not in (None, "")}
        if not filled:
            return None
        if list(filled) == list(key)[:1]:
            return key_as_id(*filled.values())
        key = filled
    if isinstance(key, dict | list):
        return msgspec.json.encode(key, order="sorted")
    return key if key is None or isinstance(key, bytes) else canonical_id(key).encode()
