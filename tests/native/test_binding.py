"""A kernel reads a bound tuple of tuples in place."""

from typing import Any, NamedTuple

import numpy as np

from bodl.native.binding import Bound, contents
from bodl.native.jit import kernel


class Part(NamedTuple):
    is_used: bool
    factor: np.float32
    values: Any


class Pair(NamedTuple):
    left: Part
    right: Part


class Whole(NamedTuple):
    is_doubled: bool
    pair: Pair
    out: Any


@kernel
def _add(part, out):
    for at in range(len(out) * part.is_used):
        out[at] += part.factor * part.values[at]


@kernel
def _combine(bound):
    whole = contents(bound)
    for _ in range(1 + whole.is_doubled):
        _add(whole.pair.left, whole.out)
        _add(whole.pair.right, whole.out)


def test_each_binding_has_its_own_fields_and_shares_its_arrays():
    left = Part(True, np.float32(2), np.array([1.0, 2.0]))
    right = Part(False, np.float32(10), np.array([3.0, 4.0]))
    one = Bound(Whole(False, Pair(left, right), np.zeros(2)))
    other = Bound(Whole(True, Pair(left, right._replace(is_used=True)), np.zeros(2)))
    left.values[0] = 5
    _combine(one)
    _combine(other)
    assert [it.value.out.tolist() for it in (one, other)] == [[10, 4], [80, 88]]
