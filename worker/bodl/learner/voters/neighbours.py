"""A voter that asks the nearest of the latest records.

Records are sketched onto 64 axes: exactly up to 64 features, and with random signs beyond. They are
stored in blocks of 16, a record to a lane, so each lane finds its own nearest record without any
sorting. Those 16 vote, by the inverse fourth power of their distance.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.voters.voter import Example, Vote, Voter
from bodl.native.arrays import Floats, Int64s, Structs
from bodl.native.jit import inlined, kernel
from bodl.native.simd import (
    LANES,
    absolute,
    aligned_zeros,
    fma,
    lane_numbers,
    load,
    load_one,
    minimum,
    splat,
    store,
    total,
    trailing_zeros,
    where_above,
)

WINDOW = 512
_AXES = 64
_LENGTHS, _LABELS = _AXES, _AXES + 1  # Further rows of the table.
_STRIDE = WINDOW + LANES  # An odd number of cache lines, so that rows do not evict each other.
_GROUP = 4 * LANES
_AGE_PENALTY = 1.0  # The oldest record's squared distance counts 1 + this many times.
_PRIOR = 0.5
_NOWHERE = 1e15


class Neighbours(NamedTuple):
    table: Floats  # [axis, record]
    weights: Floats  # By record.
    sketch: Floats  # The record at hand, then space for the lanes' results. Not state.


def _new(present: bool) -> Neighbours:
    table = aligned_zeros((_AXES + 2) * _STRIDE * present)
    table[_LENGTHS * _STRIDE : _LABELS * _STRIDE] = _NOWHERE
    return Neighbours(table, aligned_zeros(WINDOW * present), aligned_zeros(_AXES + LANES))


def _forget_before(neighbours: Neighbours, first_step: int, step: int) -> None:
    lengths = neighbours.table[_LENGTHS * _STRIDE :][:WINDOW]
    ages = (step - 1 - np.arange(len(lengths))) % WINDOW
    lengths[ages >= step - first_step] = _NOWHERE


def _erase(neighbours: Neighbours, erased: Int64s, step: int) -> None:
    table, places = neighbours.table.reshape(-1, _STRIDE), erased[erased >= step - WINDOW] % WINDOW
    table[:, places] = neighbours.weights[places] = 0
    table[_LENGTHS, places] = _NOWHERE


@inlined
def _sketch(sketch: Floats, columns: Structs, inputs: Structs) -> tuple[int, float]:
    """Returns a bit for each axis in use, and the squared length."""
    for at in range(0, _AXES, LANES):
        store(sketch, at, splat(0.0))
    axes = 0
    for entry in inputs:
        column = columns[entry["index"]]
        if column["key"]:
            number = int(column["axis"])
            axis, flipped = number % _AXES, (number * number * 40503 >> 13) & 1
            sketch[axis] += entry["value"] * (1 - 2 * flipped)
            axes |= 1 << axis
    squares = splat(0.0)
    for at in range(0, _AXES, LANES):
        squares = fma(load(sketch, at), load(sketch, at), squares)
    return axes, total(squares)


@kernel
def _update(neighbours: Neighbours, example: Example, label: int) -> None:
    table, place, columns = neighbours.table, example.step % WINDOW, example.columns
    _, length = _sketch(neighbours.sketch, columns, example.inputs)
    for axis in range(min(_AXES, len(columns))):
        table[axis * _STRIDE + place] = 0 - 2 * neighbours.sketch[axis]  # Never -0.
    table[_LENGTHS * _STRIDE + place], table[_LABELS * _STRIDE + place] = length, label
    neighbours.weights[place] = example.weight


@kernel
def _vote(neighbours: Neighbours, example: Example, out: Floats) -> None:
    table, sketch, classes, step = (
        neighbours.table,
        neighbours.sketch,
        example.classes,
        example.step,
    )
    axes, length = _sketch(sketch, example.columns, example.inputs)
    nearest, labels, weights = splat(_NOWHERE / 2), splat(-1.0), splat(0.0)
    for group in range(0, WINDOW, _GROUP):
        a = b = c = d = splat(length)
        remaining = axes
        while remaining:
            axis = trailing_zeros(remaining)
            remaining &= remaining - 1
            value, at = load_one(sketch, axis), axis * _STRIDE + group
            a = fma(value, load(table, at), a)
            b = fma(value, load(table, at + LANES), b)
            c = fma(value, load(table, at + 2 * LANES), c)
            d = fma(value, load(table, at + 3 * LANES), d)
        at = group
        for partial in (a, b, c, d):
            age = (step % WINDOW - at) - lane_numbers()
            age = where_above(age, 0.0, age, age + WINDOW)
            distance = absolute(partial + load(table, _LENGTHS * _STRIDE + at)) + 1e-4
            distance *= fma(age, _AGE_PENALTY / WINDOW, 1.0)
            labels = where_above(nearest, distance, load(table, _LABELS * _STRIDE + at), labels)
            weights = where_above(nearest, distance, load(neighbours.weights, at), weights)
            nearest = minimum(nearest, distance)
            at += LANES
    store(sketch, _AXES, nearest)
    least = sketch[_AXES]
    for lane in range(1, LANES):
        least = min(least, sketch[_AXES + lane])
    closeness = where_above(labels, -0.5, least / nearest, 0.0)
    weights *= closeness * closeness
    norm = 1 / (total(weights) + _PRIOR)
    for label in range(classes):
        own = total(where_above(absolute(labels - label), 0.5, 0.0, weights))
        out[label * LANES] = (own + _PRIOR / classes) * norm


VOTER = Voter(
    name="neighbours",
    votes=(Vote("neighbours"),),
    wanted=lambda recipe: recipe.neighbours,
    new=_new,
    stored=("table", "weights"),
    vote=_vote,
    update=_update,
    forget_before=_forget_before,
    erase=_erase,
)
