"""Which events wait for their labels when not all of them can: those whose id has a low hash.

The share that waits falls when the bound is reached, and creeps up while there is room.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from bodl.native.arrays import Keys
from bodl.native.jit import inlined

SHARE_STEP = 31 / 32  # What the share is multiplied by, until there is room.
SPARE_PART = 64  # That room is one part in so many, so that it is not sought at every event.
_BLANK_HASH = hashlib.blake2b(digest_size=8)


def id_key(identifier: str) -> int:
    return int.from_bytes(_digest(identifier), "little")


def id_keys(identifiers: Iterable[str]) -> Keys:
    """A 64-bit hash of each, and 0 for an empty one. They are part of the snapshot format."""
    return np.frombuffer(bytearray().join(map(_digest, identifiers)), np.uint64)


def _digest(identifier: str) -> bytes:
    if not identifier:
        return bytes(8)
    state = _BLANK_HASH.copy()
    state.update(identifier.encode("utf-8", "surrogatepass"))
    return state.digest()


@inlined
def draw_of(key: np.uint64 | int) -> float:
    """Even between 0 and 1. An event waits if its draw is below the share."""
    return float(key) / 2.0**64 * (1 - 2.0**-52)


@inlined
def raised_share(share: float, fill: float, capacity: float) -> float:
    """The share after one more event, when `fill` of the room for `capacity` events is in use.

    Near the bound it rises about as fast as the events that it lets in can show their effect.
    """
    rise = 1.0 if fill < 0.5 else 2 * max(1 - fill, 0.0) * share * share
    return min(share + rise / max(capacity, 1.0), 1.0)
