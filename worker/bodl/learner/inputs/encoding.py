"""From a record's raw features to the networks' sparse input, in index order.

A category is 1 at its index, and a number is its scaled value. An expanded column adds more:
its change from the records just learned, as far as the column moves smoothly in time; its residual
(see `whitening.py`); and its value spread over the two nearest of a row of bins, which lets a
network cut a range as a tree does.
"""

import math

import numpy as np

from bodl.learner.inputs.scaling import is_usable, observe, scaled
from bodl.learner.inputs.vocabulary import BINS, UNKNOWN, Vocabulary, find
from bodl.learner.inputs.whitening import (
    RESIDUALS,
    SCORES,
    clear_scores,
    find_residuals,
    learn_moments,
)
from bodl.learner.network.weights import INPUT
from bodl.learner.presets import Gains
from bodl.native.arrays import Doubles, Floats, Int32s, Keys, Struct, Structs
from bodl.native.jit import inlined, kernel
from bodl.native.simd import LANES, trailing_zeros
from bodl.read.batch import Features, is_category

_TREND_RATE = 0.4
_CHANGE_HORIZON = 2000
_LEAST_VALUE = 1e-6


@inlined
def _put(inputs: Structs, count: int, index: int, value: float) -> int:
    inputs[count]["index"], inputs[count]["value"] = index, value
    return count + (abs(value) > _LEAST_VALUE)


@inlined
def _change(column: Struct, score: float) -> float:
    # Values that are independent in time have a mean square change of 1 or more.
    smoothness = min(1.2 * (1 - column["change_square"]), 1.0)
    if smoothness <= 0 or column["seen"] < 20:
        return 0.0
    change = (score - column["trend"]) / math.sqrt(column["change_square"] + 0.01)
    return float(smoothness * min(max(change, -4.0), 4.0))


@inlined
def _put_bins(inputs: Structs, count: int, first_index: int, score: float, gain: float) -> int:
    position = (0.5 + 0.5 * score / math.sqrt(2 + score * score)) * (BINS - 1)
    lower = int(position)
    count = _put(inputs, count, first_index + lower, gain * (lower + 1 - position))
    return _put(inputs, count, first_index + lower + 1, gain * (position - lower))


@kernel
def look_up(vocabulary: Vocabulary, keys: Keys, indexes: Int32s) -> int:
    """Find each key's index, and return how many have none."""
    unknown = 0
    for entry in range(len(keys)):
        indexes[entry] = find(vocabulary, keys[entry])
        unknown += indexes[entry] == UNKNOWN
    return unknown


@inlined
def _scale_values(vocabulary: Vocabulary, indexes: Int32s, values: Doubles) -> None:
    clear_scores(vocabulary.whitening)
    for entry in range(len(values)):
        index = indexes[entry]
        if index != UNKNOWN and is_usable(values[entry]):
            column = vocabulary.columns[index]
            score = 1.0 if is_category(column["key"]) else scaled(column, values[entry])
            vocabulary.values[index] = score
            vocabulary.filled[index >> 6] |= np.int64(score != 0) << (index & 63)
            if column["expanded"] and column["rank"] < LANES:
                vocabulary.whitening[SCORES + np.int64(column["rank"])] = score * column["density"]


@kernel
def encode(
    vocabulary: Vocabulary, indexes: Int32s, values: Doubles, gains: Gains, inputs: Structs
) -> int:
    """Write the non-zero inputs and return their count. Changes no state."""
    _scale_values(vocabulary, indexes, values)
    if gains.residual:
        find_residuals(vocabulary.whitening)
    count = 0
    for word in range(len(vocabulary.filled)):
        filled, vocabulary.filled[word] = vocabulary.filled[word], 0
        while filled:
            index = word * 64 + trailing_zeros(filled)
            filled &= filled - 1
            column, score = vocabulary.columns[index], vocabulary.values[index]
            count = _put(inputs, count, index, score)
            density = column["density"]
            if not (column["expanded"] and density > 0):
                continue
            count = _put(inputs, count, index + 1, gains.change * density * _change(column, score))
            if gains.residual and column["rank"] < LANES:
                residual = vocabulary.whitening[RESIDUALS + np.int64(column["rank"])]
                count = _put(inputs, count, index + 2, gains.residual * residual)
            count = _put_bins(inputs, count, index + 3, score, gains.bins * density)
    return count


@inlined
def _is_change(vocabulary: Vocabulary, index: int) -> bool:
    return bool(index > 0 and vocabulary.columns[index - 1]["expanded"])


@kernel
def find_changes(vocabulary: Vocabulary, inputs: Structs, changes: Structs) -> int:
    """Copy the change inputs, and return their count."""
    count = 0
    for entry in inputs:
        if _is_change(vocabulary, entry["index"]):
            count = _put(changes, count, entry["index"], entry["value"])
    return count


@kernel
def with_changes(vocabulary: Vocabulary, inputs: Structs, changes: Structs, out: Structs) -> int:
    """Copy the inputs with these change inputs in place of their own, and return the count."""
    count = taken = 0
    for entry in inputs:
        while taken < len(changes) and changes[taken]["index"] < entry["index"]:
            count = _put(out, count, changes[taken]["index"], changes[taken]["value"])
            taken += 1
        if not _is_change(vocabulary, entry["index"]):
            count = _put(out, count, entry["index"], entry["value"])
    for entry in changes[taken:]:
        count = _put(out, count, entry["index"], entry["value"])
    return count


def dense_inputs(vocabulary: Vocabulary, features: Features, gains: Gains) -> Floats:
    """Each record's input with its zeros written out: a column per index."""
    dense = np.zeros((features.rows, vocabulary.sizes[0]["inputs"]), np.float32)
    inputs = np.zeros(dense.shape[1] + 1, INPUT)
    for row in range(features.rows):
        start, end = features.starts[row : row + 2]
        indexes = np.empty(end - start, np.int32)
        look_up(vocabulary, features.keys[start:end], indexes)
        count = encode(vocabulary, indexes, features.values[start:end], gains, inputs)
        dense[row, inputs["index"][:count]] = inputs["value"][:count]
    return dense


@kernel
def learn_correlations(vocabulary: Vocabulary, step: int) -> None:
    """From the record that was last encoded."""
    learn_moments(vocabulary.whitening, step)


@kernel
def learn_scales(
    vocabulary: Vocabulary,
    indexes: Int32s,
    values: Doubles,
    step: int,
    lag: int,
    sparse_zeros: bool,
) -> None:
    # With late labels the trend is stale when it is used, so only a slow one says anything.
    trend_rate = _TREND_RATE / (1 + 1.5 * lag)
    for entry in range(len(values)):
        value = values[entry]
        if indexes[entry] == UNKNOWN or not is_usable(value):
            continue
        column = vocabulary.columns[indexes[entry]]
        column["last_step"] = step
        if is_category(column["key"]):
            continue
        observe(column, value, step - column["first_step"] + 1, sparse_zeros)
        if column["expanded"]:
            change = scaled(column, value) - column["trend"]
            rate = 1 / min(column["seen"], _CHANGE_HORIZON)
            if abs(change) > _LEAST_VALUE:
                column["trend"] += trend_rate * change
            column["change_square"] += rate * (change * change + 1e-12 - column["change_square"])
