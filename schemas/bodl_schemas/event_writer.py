"""An Event in Avro: the bytes that fastavro writes, without its search through each union."""

import functools
import struct
from collections.abc import Mapping, Sequence

from bodl_schemas.contracts import EVENT

Features = Mapping[str, float | str | bool | None] | Sequence[float] | None

# A union's branch, as Avro writes its index: doubled.
_NULL, _SECOND, _THIRD, _FOURTH = b"\x00", b"\x02", b"\x04", b"\x06"
_END_OF_BLOCKS = b"\x00"
_pack_double = struct.Struct("<d").pack


def _count(count: int) -> bytes:
    rest, written = count << 1, b""
    while rest >= 0x80:
        written += bytes([rest & 0x7F | 0x80])
        rest >>= 7
    return written + bytes([rest])


def _string(text: str) -> bytes:
    encoded = text.encode()
    return _count(len(encoded)) + encoded


_name = functools.lru_cache(maxsize=8192)(_string)


def _optional(text: str | None) -> bytes:
    return _NULL if text is None else _SECOND + _string(text)


def _blocks(count: int, items: bytes) -> bytes:
    return _count(count) + items + _END_OF_BLOCKS if count else _END_OF_BLOCKS


def _features(features: Features) -> bytes:
    if features is None:
        return _NULL
    if not isinstance(features, Mapping):
        return _THIRD + _blocks(len(features), struct.pack(f"<{len(features)}d", *features))
    parts: list[bytes] = []
    for name, value in features.items():
        if isinstance(value, float):
            parts += (_name(name), _SECOND, _pack_double(value))
        elif isinstance(value, str):
            parts += (_name(name), _THIRD, _string(value))
        elif value is None:
            parts += (_name(name), _NULL)
        else:
            parts += (_name(name), _FOURTH, bytes([value]))
    return _SECOND + _blocks(len(features), b"".join(parts))


def write_event(identifier: str | None, features: Features, label: str | None) -> bytes:
    """In single-object encoding. Numbers must be floats already."""
    return EVENT.prefix + _optional(identifier) + _features(features) + _optional(label)
