"""Features as the trees see them: a tag and a value, of 32 bits each.

They need no place in the networks' vocabulary, so it does not matter which came first.
"""

import numpy as np
from numpy.typing import NDArray

from bodl.learner.inputs.scaling import is_usable
from bodl.native.arrays import Doubles, Keys
from bodl.native.jit import inlined, kernel
from bodl.read.batch import is_token

Tags = NDArray[np.uint32]
TAG_SHIFT = 34  # A tag has the bits of its key above so many.
LARGEST_VALUE = 1e38
WIDEST = 512  # Wider records are images or embeddings, where trees cost more than they give.


@inlined
def tag_of(key: np.uint64) -> int:
    """Never 0. Like a key, it is odd for a category."""
    return int(np.int64(key >> np.uint64(TAG_SHIFT) << np.uint64(2) | key & np.uint64(1))) | 2


@inlined
def is_seen(key: np.uint64, value: float) -> bool:
    return is_usable(value) and not is_token(key, value)


@inlined
def clipped(value: float) -> float:
    return min(max(value, -LARGEST_VALUE), LARGEST_VALUE)


@kernel
def width_of(keys: Keys, values: Doubles) -> int:
    width = 0
    for entry in range(len(keys)):
        width += 1 if is_seen(keys[entry], values[entry]) else 0
    return width
