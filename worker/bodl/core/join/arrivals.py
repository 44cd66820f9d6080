"""A batch's records as the walk takes them."""

from collections.abc import Sequence

import numpy as np

from bodl.core.join.clock import FARTHEST_MS
from bodl.core.join.fingerprints import fingerprints_of
from bodl.core.join.label_texts import lengths_of
from bodl.core.join.layout import Arrivals
from bodl.core.join.sampling import id_keys
from bodl.native.arrays import Int32s, Int64s, Keys, filled
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME
from bodl.read.inputs import Inputs

_HISTORY_BYTES, _BYTES_PER_CHARACTER = 300, 16  # Reckoned for each entity, and for free text.
_NO_TIMES = np.zeros(0, np.int64)


@kernel
def _bring_within_reach(times_ms: Int64s) -> None:
    for at, time_ms in enumerate(times_ms):
        if time_ms != NO_TIME:
            times_ms[at] = min(max(time_ms, -FARTHEST_MS), FARTHEST_MS)


def _within_reach(given_ms: Sequence[int]) -> Int64s:
    times_ms = np.array(given_ms, np.int64)
    _bring_within_reach(times_ms)
    return times_ms


@kernel
def _reckon_derived(sizes: Int64s, entities: Keys, text_starts: Int64s, spans: Int32s) -> None:
    for row in range(len(sizes)):
        for entry in range(text_starts[row], text_starts[row + 1]):
            sizes[row] += np.int64(spans[entry, 3] - spans[entry, 2]) * _BYTES_PER_CHARACTER
        for field in range(entities.shape[1]):
            sizes[row] += _HISTORY_BYTES * (entities[row, field] != 0)


def arrivals_of(
    inputs: Inputs,
    labels: Keys,
    times_ms: Sequence[int],
    timestamps_ms: Sequence[int] | None,
    partitions: Int64s,
    holds_ids: bool,
) -> Arrivals:
    """`timestamps_ms` is None unless the times are those of a time field."""
    ids, starts, count = inputs.ids, inputs.features.starts, len(inputs.ids)
    derived_bytes = np.zeros(count, np.int64)
    if kinds := inputs.kinds:
        _reckon_derived(derived_bytes, kinds.entity_keys, kinds.texts.starts, kinds.texts.spans)
    if holds_ids or not all(inputs.has_features) or None in inputs.labels:
        keys, id_lengths, label_lengths = id_keys(ids), lengths_of(ids), lengths_of(inputs.labels)
    else:
        id_lengths = label_lengths = np.zeros(count, np.int64)
        keys = id_lengths.view(np.uint64)
    weights = filled(count, np.nan, np.float32) if inputs.weights is None else inputs.weights
    return Arrivals(
        keys,
        labels,
        np.array(inputs.has_features, np.bool_),
        starts[1:] - starts[:-1],
        id_lengths,
        label_lengths,
        derived_bytes,
        _within_reach(times_ms),
        _NO_TIMES if timestamps_ms is None else _within_reach(timestamps_ms),
        weights.astype(np.float32, copy=False),
        partitions,
        fingerprints_of(inputs, timestamps_ms is not None),
    )
