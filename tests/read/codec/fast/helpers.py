"""Holding the compiled reader to the plain one."""

import numpy as np

from bodl.read.merge import merge
from tests.core.helpers import exactly, first_stages, messages


def batch_of(values, is_label=None, keys=None, headers=None):
    batch = merge(messages(values, keys=keys, headers=headers))
    return batch._replace(is_label=np.array(is_label or [False] * len(values), np.bool_))


def fast(values, is_label=None, keys=None, headers=None, **options):
    """What the compiled reader alone makes of the values."""
    return first_stages(**options)[0].decode(batch_of(values, is_label, keys, headers)).compiled


def assert_matches_reference(values, is_label=None, keys=None, headers=None, **options):
    """Gives the positions of the records that are usable, and that the compiled reader declined."""
    batch = batch_of(values, is_label, keys, headers)
    decoder, extractor = first_stages(**options)
    reference = exactly(extractor.extract(batch, decoder.decode_plainly(batch)))
    decoded = decoder.decode(batch)
    found = exactly(extractor.extract(batch, decoded))
    for value, ours, theirs in zip(values, found, reference, strict=True):
        assert ours == theirs, value
    return [position for position in decoded.positions if not reference[position]["rejected"]]
