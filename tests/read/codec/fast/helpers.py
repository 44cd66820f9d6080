"""Holding the compiled reader to the plain one."""

import numpy as np

from bodl.read.merge import merge
from tests.core.helpers import exactly, messages, new_reader


def batch_of(values, is_label=None, keys=None, headers=None):
    batch = merge(messages(values, keys=keys, headers=headers))
    return batch._replace(is_label=np.array(is_label or [False] * len(values), np.bool_))


def fast(values, is_label=None, keys=None, headers=None, **options):
    """What the compiled reader alone makes of the values."""
    return new_reader(**options).decode(batch_of(values, is_label, keys, headers)).compiled


def assert_matches_reference(values, is_label=None, keys=None, headers=None, **options):
    """Gives the positions of the records that are usable, and that the compiled reader declined."""
    batch = batch_of(values, is_label, keys, headers)
    reader = new_reader(**options)
    reference = exactly(reader.extract(batch, reader.decode_plainly(batch)))
    decoded = reader.decode(batch)
    found = exactly(reader.extract(batch, decoded))
    for value, ours, theirs in zip(values, found, reference, strict=True):
        assert ours == theirs, value
    return [position for position in decoded.positions if not reference[position]["rejected"]]
