"""One order for a record's features, so that the order of its keys changes no result.

Shorter names come first, and names of one length go by their last bytes. So `x1` to `x12`, or an
array's numbers, keep the order that they usually have. The order is part of the snapshot format.
"""

import numpy as np

from bodl.native.arrays import Doubles, Int64s, Keys
from bodl.native.jit import allocating_kernel, inlined
from bodl.read.batch import Features

_NAME_BYTES = 5
_KEY_BITS = 16  # With a byte for the length, these fill 64 bits.
_GAP_RATIO = 3
_MOST_COUNTED = 256  # Counting takes the square of the width, in vector instructions.


@inlined
def _rank(features: Features, entry: int) -> np.uint64:
    start, end = features.spans[entry, 0], features.spans[entry, 1]
    rank = np.uint64(min(end - start, 255))
    for position in range(end - _NAME_BYTES, end):
        rank <<= np.uint64(8)
        if position >= start:
            rank |= np.uint64(features.text[position])
    key_bits = features.keys[entry] >> np.uint64(64 - _KEY_BITS)
    return np.uint64(rank << np.uint64(_KEY_BITS) | key_bits)


@inlined
def _precedes(ranks: Keys, keys: Keys, one: int, other: int) -> bool:
    return bool(
        ranks[one] < ranks[other] or (ranks[one] == ranks[other] and keys[one] < keys[other])
    )


@inlined
def _sort(order: Int64s, ranks: Keys, keys: Keys) -> None:
    """Shellsort, in place, as NumPy's sorts would allocate for each row."""
    gap = 1
    while gap * _GAP_RATIO * _GAP_RATIO < len(order):
        gap = gap * _GAP_RATIO + 1
    while gap:
        for index in range(gap, len(order)):
            entry, place = order[index], index
            while place >= gap and _precedes(ranks, keys, entry, order[place - gap]):
                order[place] = order[place - gap]
                place -= gap
            order[place] = entry
        gap //= _GAP_RATIO


@inlined
def _sort_by_counting(order: Int64s, ranks: Keys) -> bool:
    """Each goes after all that are lower, with no branch. It fails if two ranks are equal."""
    count, total = len(order), 0
    for entry in range(count):
        rank, place = ranks[entry], 0
        for other in range(count):
            place += ranks[other] < rank
        order[place] = entry
        total += place
    return total == count * (count - 1) // 2


@allocating_kernel
def in_name_order(features: Features) -> tuple[Keys, Doubles]:
    """The keys and the values, with each row's in order."""
    starts, keys = features.starts, features.keys
    sorted_keys, sorted_values = np.empty(len(keys), np.uint64), np.empty(len(keys))
    widest = 0
    for row in range(len(starts) - 1):
        widest = max(widest, starts[row + 1] - starts[row])
    order, ranks, last_width = np.empty(widest, np.int64), np.empty(widest, np.uint64), -1
    for row in range(len(starts) - 1):
        start, width = starts[row], starts[row + 1] - starts[row]
        # Most rows have the fields of the row before, whose order then serves again.
        same_keys = width == last_width
        for entry in range(start, start + width if same_keys else start):
            same_keys &= keys[entry] == keys[entry - width]
        if not same_keys:
            for index in range(width):
                ranks[index] = _rank(features, start + index)
            # At the same width, the last order is often nearly right.
            is_short = width <= (_MOST_COUNTED // 2 if width == last_width else _MOST_COUNTED)
            if not (is_short and _sort_by_counting(order[:width], ranks)):
                for index in range(width if is_short or width != last_width else 0):
                    order[index] = index
                _sort(order[:width], ranks, keys[start:])
        for index in range(width):
            sorted_keys[start + index] = keys[start + order[index]]
            sorted_values[start + index] = features.values[start + order[index]]
        last_width = width
    return sorted_keys, sorted_values
