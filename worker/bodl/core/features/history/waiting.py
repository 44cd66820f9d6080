"""What history keeps for each entity of an event that waits for its label, and its stored form."""

import numpy as np

from bodl.core.features.history.trial import WAITING_TRIAL_FIELDS
from bodl.native.arrays import Structs
from bodl.native.byte_rows import ByteRows, bytes_of, from_structs, to_structs

# With what it takes to undo the label.
_LABEL_FIELDS = [
    ("key", np.uint64),
    ("time_ms", np.int64),
    ("replaced_ms", np.int64),  # The tally's `latest_ms` before the label.
    ("label_number", np.int64),  # Which of the entity's labels it was, from 1. Else 0.
    ("class_number", np.int16),  # The class that history has for the event, from 1. Else 0.
]
WAITING = np.dtype([*_LABEL_FIELDS, *WAITING_TRIAL_FIELDS])
_LABEL_BYTES = np.dtype(_LABEL_FIELDS).itemsize
_TRIAL_BYTES = WAITING.itemsize - _LABEL_BYTES


def as_bytes(events: Structs) -> ByteRows:
    """The trial's fields come last, and are left off where they hold nothing."""
    count, fields = events.shape
    whole = bytes_of(events).reshape(count, fields, WAITING.itemsize)
    head = whole[:, :, :_LABEL_BYTES].reshape(count, fields * _LABEL_BYTES)
    on_trial = events["last_seen"].any(axis=1)
    if not on_trial.any():
        return from_structs(head)
    tail = whole[:, :, _LABEL_BYTES:].reshape(count, fields * _TRIAL_BYTES)
    rows = from_structs(np.concatenate((head, tail), axis=1))
    return rows._replace(lengths=np.where(on_trial, rows.lengths, head.shape[1]))


def from_bytes(rows: ByteRows, fields: int) -> Structs:
    count, head = len(rows.starts), fields * _LABEL_BYTES
    flat = to_structs(rows, np.dtype(np.uint8), fields * WAITING.itemsize)
    events = np.empty((count, fields), WAITING)
    whole = bytes_of(events).reshape(count, fields, WAITING.itemsize)
    whole[:, :, :_LABEL_BYTES] = flat[:, :head].reshape(count, fields, _LABEL_BYTES)
    whole[:, :, _LABEL_BYTES:] = flat[:, head:].reshape(count, fields, _TRIAL_BYTES)
    return events
