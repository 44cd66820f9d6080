"""From a record's raw features to the networks' sparse input, in slot order.

A category is 1 in its slot, and a number is its scaled value. An expanded column adds two inputs:
its value spread over the two nearest of a row of bins, which lets a network cut a range as a tree
does, and its change from the records just learned, which counts only as far as the column moves
smoothly in time.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from bodl.arrays import Doubles, Int32s, Keys, Record, Records
from bodl.jit import inlined, kernel
from bodl.learner.features import is_category
from bodl.learner.scaling import is_usable, observe, scaled
from bodl.learner.vocabulary import BINS, UNKNOWN, Vocabulary, find

INPUT = np.dtype([("slot", np.int32), ("value", np.float32)])
_TREND_RATE = 0.4
_CHANGE_HORIZON = 2000
_LEAST_VALUE = 1e-6


@inlined
def _put(inputs: Records, count: int, slot: int, value: float) -> int:
    inputs[count]["slot"], inputs[count]["value"] = slot, value
    return count + (abs(value) > _LEAST_VALUE)


@inlined
def _change(column: Record, score: float) -> float:
    # Values that are independent in time have a mean square change of 2 / (2 - rate).
    smoothness = min(1.2 - column["change_square"] * 0.75 * (2 - _TREND_RATE), 1.0)
    if smoothness <= 0 or column["seen"] < 20:
        return 0.0
    change = (score - column["trend"]) / math.sqrt(column["change_square"] + 0.01)
    return float(smoothness * min(max(change, -4.0), 4.0))


@inlined
def _put_bins(inputs: Records, count: int, first_slot: int, score: float, gain: float) -> int:
    position = (0.5 + 0.5 * score / math.sqrt(2 + score * score)) * (BINS - 1)
    lower = int(position)
    count = _put(inputs, count, first_slot + lower, gain * (lower + 1 - position))
    return _put(inputs, count, first_slot + lower + 1, gain * (position - lower))


@kernel
def look_up(vocabulary: Vocabulary, keys: Keys, slots: Int32s) -> int:
    """Find each key's slot, and return how many have none."""
    unknown = 0
    for entry in range(len(keys)):
        slots[entry] = find(vocabulary, keys[entry])
        unknown += slots[entry] == UNKNOWN
    return unknown


@kernel
def encode(
    vocabulary: Vocabulary,
    slots: Int32s,
    values: Doubles,
    bin_gain: float,
    change_gain: float,
    inputs: Records,
) -> int:
    """Write the non-zero inputs and return their count. Changes no state."""
    for entry in range(len(values)):
        slot = slots[entry]
        if slot != UNKNOWN and is_usable(values[entry]):
            column = vocabulary.columns[slot]
            score = 1.0 if is_category(column["key"]) else scaled(column, values[entry])
            vocabulary.values[slot] = score
            vocabulary.filled[slot >> 6] |= np.int64(score != 0) << (slot & 63)
    count = 0
    for word in range(len(vocabulary.filled)):
        filled, vocabulary.filled[word] = vocabulary.filled[word], 0
        while filled:
            slot = word * 64 + trailing_zeros(filled)
            filled &= filled - 1
            column, score = vocabulary.columns[slot], vocabulary.values[slot]
            count = _put(inputs, count, slot, score)
            density = column["density"]
            if column["expanded"] and density > 0:
                count = _put(inputs, count, slot + 1, change_gain * density * _change(column, score))
                count = _put_bins(inputs, count, slot + 2, score, bin_gain * density)
    return count


@kernel
def learn_scales(
    vocabulary: Vocabulary, slots: Int32s, values: Doubles, step: int, sparse_zeros: bool
) -> None:
    for entry in range(len(values)):
        value = values[entry]
        if slots[entry] == UNKNOWN:
            continue
        column = vocabulary.columns[slots[entry]]
        column["last_step"] = step
        if is_category(column["key"]) or not is_usable(value):
            continue
        observe(column, value, step - column["first_step"] + 1, sparse_zeros)
        if column["expanded"]:
            change = scaled(column, value) - column["trend"]
            rate = 1 / min(column["seen"], _CHANGE_HORIZON)
            if abs(change) > _LEAST_VALUE:
                column["trend"] += _TREND_RATE * change
            column["change_square"] += rate * (change * change + 1e-12 - column["change_square"])
