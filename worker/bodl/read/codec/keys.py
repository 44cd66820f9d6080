"""The id that a message key stands for, whichever serializer or version of its schema wrote it."""

from typing import Any

import msgspec

from bodl.read.codec.protobuf import ProtobufRecord
from bodl_schemas import canonical_id

_JAVA_NUMBER_BYTES = (4, 8)


def key_as_id(key: Any, verbatim: bool) -> bytes | None:
    """What a plain key with the same id would hold. Raises ValueError if it can be no id."""
    zero_is_unset = isinstance(key, ProtobufRecord) and not verbatim  # As in proto3.
    if zero_is_unset:
        key = key.as_key()
    if isinstance(key, dict):
        # A field that a later version of the schema adds, and leaves empty, changes nothing.
        first = list(key)[:1]
        filled = {
            name: value
            for name, value in key.items()
            if value not in (None, "") and (value or not zero_is_unset or name in first)
        }
        if not filled:
            return None
        if list(filled) == first:
            return key_as_id(filled[first[0]], verbatim)
        key = filled
    if isinstance(key, dict | list):
        return msgspec.json.encode(key, order="sorted", enc_hook=int)  # For Ticks.
    return key if key is None or isinstance(key, bytes) else canonical_id(key).encode()


def key_text(key: bytes, verbatim: bool) -> str:
    """A binary key is a number, as Java writes an int or a long, or else is hexadecimal."""
    try:
        if (text := key.decode()).isprintable():
            return text
    except UnicodeDecodeError:
        pass
    is_number = len(key) in _JAVA_NUMBER_BYTES and not verbatim
    return str(int.from_bytes(key, signed=True)) if is_number else key.hex()
