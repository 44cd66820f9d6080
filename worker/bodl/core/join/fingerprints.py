"""What tells a copy of an event from another event: hashes of its id and of what the model reads.

A copy has the same fingerprint whatever its encoding, the order of its keys, its Kafka timestamp,
its label and its ignored fields. The hashes are part of the snapshot format.
"""

import math

import numpy as np

from bodl.native.arrays import Bytes, Int64s, Structs
from bodl.native.jit import inlined, kernel
from bodl.native.texts import pack_texts
from bodl.read.batch import NO_TIME, Features
from bodl.read.inputs import Inputs

# `id` is 0 for a record that has none, and `time` for one with nothing in a --time-field.
FINGERPRINT = np.dtype([("id", np.uint64), ("content", np.uint64), ("time", np.uint16)], align=True)
# Smaller numbers count in single precision, so that JSON's 57.16 is Avro's float of that name.
_ROUNDED_BELOW = 2.0**16


@inlined
def mixed(one: np.uint64, other: np.uint64) -> np.uint64:
    """Never 0."""
    state = (one ^ (one >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9) + other
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return max(state ^ (state >> np.uint64(29)), np.uint64(1))


@inlined
def next_id(ids: Bytes, at: int) -> tuple[np.uint64, int]:
    """The hash of the packed id that begins there, and where the next one begins."""
    state = np.uint64(0)
    while ids[at]:
        state, at = mixed(state, np.uint64(ids[at])), at + 1
    return state, at + 1


@kernel
def _add_ids(found: Structs, ids: Bytes) -> None:
    at = 0
    for row in range(len(found)):
        found[row]["id"], at = next_id(ids, at)


@kernel
def _add_features(found: Structs, features: Features) -> None:
    """A sum, which is the same in any order."""
    for row in range(len(found)):
        for entry in range(features.starts[row], features.starts[row + 1]):
            value = features.values[entry]
            if abs(value) < _ROUNDED_BELOW:
                value = np.float64(np.float32(value)) + 0.0  # Which makes -0.0 into 0.0.
            if math.isfinite(value):
                bits = np.float64(value).view(np.uint64)
                found[row]["content"] += mixed(features.keys[entry], bits)


@kernel
def _add_times(found: Structs, times_ms: Int64s) -> None:
    for row in range(len(found)):
        if times_ms[row] != NO_TIME:
            time = mixed(np.uint64(1), np.int64(times_ms[row]).view(np.uint64))
            found[row]["content"] += time
            found[row]["time"] = max(time >> np.uint64(48), np.uint64(1))


def fingerprints_of(inputs: Inputs, has_time_field: bool) -> Structs:
    found = np.zeros(len(inputs.ids), FINGERPRINT)
    if any(inputs.ids):
        _add_ids(found, pack_texts(inputs.ids))
        _add_features(found, inputs.features)
        if kinds := inputs.kinds:
            _add_features(found, kinds.entity_ids)
            _add_features(found, kinds.texts)
            if has_time_field:
                _add_times(found, kinds.times_ms)
    return found
