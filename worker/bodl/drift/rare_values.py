"""Counts, roughly, how many rare values each field has had, and how many rare keys each map.

The table of columns forgets them. But they tell a field of people from one of a few categories, and
so what an alert may quote. Each count is a bitmap of hashes. Fields that share a bitmap seem to
have more values than they do, which can only make an alert quote less.
"""

import numpy as np

from bodl.native.arrays import Bytes, Keys
from bodl.native.jit import kernel
from bodl.read.batch import is_category, number_key

_BITMAPS = 1024
_MANY_KEYS_BITS = 52  # Of 64. About 100 keys set so many.
DOT = ord(".")


def new_bitmaps() -> Keys:
    return np.zeros(_BITMAPS, np.uint64)


@kernel
def bit_of(key: np.uint64) -> np.uint64:
    return np.uint64(1) << (key >> np.uint64(58))


@kernel
def bitmap_of(name: Bytes, end: int, of_values: bool) -> int:
    """For the values of the field that a stored name gives up to `end`, or for its keys."""
    place = int(np.int64(number_key(name, 1, end) >> np.uint64(8)))
    return (2 * place + of_values) % _BITMAPS


@kernel
def has_many_keys(bitmaps: Keys, name: Bytes, end: int) -> bool:
    bitmap, bits = bitmaps[bitmap_of(name, end, False)], 0
    while bitmap:
        bitmap &= bitmap - np.uint64(1)
        bits += 1
    return bits >= _MANY_KEYS_BITS


@kernel
def count_rare(bitmaps: Keys, key: np.uint64, name: Bytes) -> None:
    """Take in a column that is dropped. What lies under a map of many keys is not counted."""
    end, dot = min(1 + int(name[0]), len(name)), 0
    for at in range(1, end + 1):
        if at == end or name[at] == DOT:
            if dot:
                if has_many_keys(bitmaps, name, dot):
                    return
                bitmaps[bitmap_of(name, dot, False)] |= bit_of(number_key(name, dot + 1, at))
            dot = at
    if is_category(key):
        bitmaps[bitmap_of(name, end, True)] |= bit_of(key)
