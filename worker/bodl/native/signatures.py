"""A signature says which entities a record is about, so that it can be erased with any of them.

It is a Bloom filter of their keys, of one size for any number. A record of 4 entities is taken for
a stranger's once in 3e10, and one of 8 once in 3 million. A signature of all ones matches everyone.
"""

import numpy as np

from bodl.native.arrays import Bytes, Flags, Keys
from bodl.native.jit import inlined, kernel

WORDS = 4
OWNERS = ("owners", np.uint64, WORDS)  # A field of a struct.
_BITS_PER_WORD = 4
_BITS = WORDS * _BITS_PER_WORD


@inlined
def add_key(signature: Keys, key: np.uint64) -> None:
    """The key 0 is none."""
    for word in range(WORDS if key else 0):
        key = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        for bit in range(_BITS_PER_WORD):
            signature[word] |= np.uint64(1) << (key >> np.uint64(58 - 6 * bit) & np.uint64(63))


@inlined
def copy_signature(signatures: Keys, index: int, target: Keys) -> None:
    """`signatures` is empty where no record has an entity."""
    for word in range(WORDS):
        target[word] = signatures[index, word] if len(signatures) else np.uint64(0)


@inlined
def copy_halved(signatures: Keys, index: int, target: Keys) -> None:
    """For where space is dear. It takes 4 entities for a stranger once in 3 million."""
    for word in range(WORDS // 2):
        target[word] = 0
        if len(signatures):
            target[word] = signatures[index, word] | signatures[index, word + WORDS // 2]


@kernel
def _sign_each(keys: Keys, signatures: Keys) -> None:
    for index in range(len(keys)):
        add_key(signatures[index], keys[index])


@kernel
def _list_bits(signatures: Keys, bits: Bytes) -> None:
    """Each has at least one. Its first fills the places that are left."""
    for index in range(len(signatures)):
        count = 0
        for bit in range(64 * signatures.shape[1]):
            if signatures[index, bit // 64] >> np.uint64(bit % 64) & np.uint64(1):
                bits[index, count], count = bit, count + 1
        for place in range(count, _BITS):
            bits[index, place] = bits[index, 0]


@kernel
def _match(signatures: Keys, wanted: Bytes, having: Keys, found: Flags) -> None:
    """It takes 64 records at once, as one erasure may set 100,000 entities against millions.

    `having` says, for each bit of a signature, which of those records have it.
    """
    for first in range(0, len(signatures), 64):
        count, matched = min(len(signatures) - first, 64), np.uint64(0)
        for bit in range(len(having)):
            having[bit] = 0
        for row in range(count):
            for word in range(signatures.shape[1]):
                bits = signatures[first + row, word]
                for bit in range(64):
                    has_it = bits >> np.uint64(bit) & np.uint64(1)
                    having[64 * word + bit] |= has_it << np.uint64(row)
        for index in range(len(wanted)):
            rows = ~np.uint64(0)
            for place in range(_BITS // 2):
                rows &= having[wanted[index, place]]
            if rows:
                for place in range(_BITS // 2, _BITS):
                    rows &= having[wanted[index, place]]
                matched |= rows
        for row in range(count):
            found[first + row] = matched >> np.uint64(row) & np.uint64(1)


def owned_by(signatures: Keys, keys: Keys) -> Flags:
    """Which of the records are about any of these entities. The signatures may be halved."""
    wanted, found = np.zeros((len(keys), WORDS), np.uint64), np.zeros(len(signatures), np.bool_)
    _sign_each(keys, wanted)
    if signatures.shape[1] < WORDS:
        wanted = wanted[:, : WORDS // 2] | wanted[:, WORDS // 2 :]
    _list_bits(wanted, bits := np.zeros((len(keys), _BITS), np.uint8))
    _match(np.array(signatures, order="C"), bits, np.empty(64 * WORDS, np.uint64), found)
    return found
