"""Many short strings as one array of bytes, each followed by a NUL."""

from collections.abc import Iterable

import numpy as np

from bodl.native.arrays import Bytes


def pack_texts(texts: Iterable[str]) -> Bytes:
    return np.frombuffer(bytearray("\0".join([*texts, ""]), "utf-8"), np.uint8)


def unpack_texts(packed: Bytes) -> list[str]:
    return packed.tobytes().decode().split("\0")[:-1]
