"""Pending records as bytes and back, so that a task can keep them outside the learner."""

from collections.abc import Mapping
from operator import is_

import numpy as np

from bodl.learner.pending import PREDICTION, ROW_ITEMS, UNPREDICTED, Pending, with_slots
from bodl.native.arrays import Flags, Int64s
from bodl.native.byte_rows import ByteRows, bytes_of, copy_rows, from_structs, to_structs
from bodl.native.ragged import with_space

_FEATURES = ("keys", "values")  # The other rows mean something only to the model that made them.
_STORED = np.dtype((np.void, PREDICTION.itemsize))  # Copied so, its padding stays zero.


def export_records(pending: Pending, slots: Int64s) -> dict[str, ByteRows]:
    """Views, which hold until the learner's next step."""
    parts = {"prediction": from_structs(pending.predictions.view(_STORED)[slots])}
    for name in ROW_ITEMS:
        rows = getattr(pending, name)
        size = np.int64(rows.items.itemsize)
        spans = rows.starts[slots] * size, rows.lengths[slots] * size
        parts[name] = ByteRows(*spans, bytes_of(rows.items))
    return parts


def with_records(
    pending: Pending, slots: Int64s, parts: Mapping[str, ByteRows], other_model: Flags
) -> Pending:
    """Fill empty slots. Another model's records are predicted afresh when they are learned."""
    if (count := int(slots.max()) + 1) > len(pending.predictions):
        pending = with_slots(pending, 2 * count)
    predictions = to_structs(parts["prediction"], PREDICTION)
    predictions["classes"][other_model] = UNPREDICTED
    pending.predictions.view(_STORED)[slots] = predictions.view(_STORED)
    filled = []
    for name in ROW_ITEMS:
        part, size = parts[name], getattr(pending, name).items.itemsize
        lengths = part.lengths // size * (True if name in _FEATURES else ~other_model)
        ends = np.cumsum(lengths)
        rows = with_space(getattr(pending, name), int(ends[-1]))
        starts = ends - lengths + rows.end[0]
        rows.starts[slots], rows.lengths[slots] = starts, lengths
        rows.end[0] += ends[-1]
        copy_rows(part.starts, lengths * size, part.data, bytes_of(rows.items), starts * size)
        filled.append(rows)
    return pending if all(map(is_, filled, pending[1:])) else Pending(pending.predictions, *filled)


def clear(pending: Pending, slots: int) -> None:
    """Empty the first so many slots, which are all that are in use."""
    bytes_of(pending.predictions[:slots])[:] = 0
    for rows in pending[1:]:
        rows.lengths[:slots] = rows.end[0] = 0
