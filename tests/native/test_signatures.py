"""A record is matched just when its signature has every bit of one of the entities."""

import numpy as np
import pytest

from bodl.core.features.history.erasure import add_keys
from bodl.native.signatures import WORDS, owned_by


def signatures_of(records, is_halved):
    found, half = np.zeros((len(records), WORDS), np.uint64), WORDS // 2
    for signature, keys in zip(found, records, strict=True):
        add_keys(signature, keys)
    return found[:, :half] | found[:, half:] if is_halved else found


@pytest.mark.parametrize("is_halved", [False, True])
@pytest.mark.parametrize(("records", "entities"), [(0, 1), (64, 0), (64, 5), (333, 2000)])
def test_it_agrees_with_a_plain_search(records, entities, is_halved):
    rng = np.random.default_rng(0)
    known = rng.integers(1, 2**64, (records, 12), np.uint64)
    wanted = np.append(known[::7, 0], rng.integers(1, 2**64, entities, np.uint64))[:entities]
    signatures, own = (signatures_of(it, is_halved) for it in (known, wanted[:, None]))
    expected = [bool((own & it == own).all(axis=1).any()) for it in signatures]
    assert owned_by(signatures, wanted).tolist() == expected
    assert all(expected[::7][:entities])
