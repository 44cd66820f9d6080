"""Adam, as the paper presets use it, fused with the backward pass.

A row whose input is zero has no gradient, yet Adam's momentum still moves it. After `DORMANT_AFTER`
such steps the momentum is spent, so the row is left alone until its input returns, and the decay
that it missed is applied then.
"""

import math
from typing import NamedTuple

from bodl.learner.network.gradients import (
    DELTAS,
    UPSTREAM,
    find_deltas,
    start_backward,
    start_passing_down,
)
from bodl.learner.network.weights import (
    BLOCK,
    MEAN_DECAYED,
    SQUARE_DECAYED,
    STEPS,
    Network,
    Rates,
    bias_row,
    class_row,
)
from bodl.native.arrays import Floats, Structs
from bodl.native.jit import inlined, subroutine
from bodl.native.simd import (
    LANES,
    Vector,
    absolute,
    fma,
    lanes_above,
    load,
    minimum,
    splat,
    sqrt,
    store,
    total,
    trailing_zeros,
    where_above,
)

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999
EPSILON = 1e-8
DORMANT_AFTER = 100  # 0.9 ** 100 is 3e-5.
_LONGEST_IDLE = 2**16  # The squares have decayed to nothing by then.
_FLUSH_EVERY = 256


class _StepSize(NamedTuple):
    """The rate and epsilon, with the bias corrections folded in."""

    size: float
    epsilon: float


@inlined
def _advance_clock(network: Network, rate: float) -> _StepSize:
    clock = network.clock
    clock[STEPS] += 1
    clock[MEAN_DECAYED] = max(clock[MEAN_DECAYED] * MEAN_DECAY, 1e-30)
    clock[SQUARE_DECAYED] = max(clock[SQUARE_DECAYED] * SQUARE_DECAY, 1e-30)
    # The moments are stored without their (1 - decay) factors, which saves two multiplications.
    root = math.sqrt((1 - clock[SQUARE_DECAYED]) / (1 - SQUARE_DECAY))
    return _StepSize(-rate * root * (1 - MEAN_DECAY) / (1 - clock[MEAN_DECAYED]), EPSILON * root)


@inlined
def _step_vector(network: Network, at: int, gradient: Vector, step: _StepSize) -> Vector:
    """Update 16 weights, and return them as they were."""
    mean = fma(load(network.mean, at), MEAN_DECAY, gradient)
    square = fma(load(network.square, at), SQUARE_DECAY, gradient * gradient)
    store(network.mean, at, mean)
    store(network.square, at, square)
    weight = load(network.weights, at)
    store(network.weights, at, fma(mean / (sqrt(square) + step.epsilon), step.size, weight))
    return weight


@inlined
def _step_row(
    network: Network, row: int, value: float, factors: Floats, start: int, step: _StepSize
) -> Vector:
    """Update a row whose gradient is value * factors. Returns partial sums of weight * factor."""
    partial = splat(0.0)
    for block in range(0, network.width, BLOCK):
        for at in (block, block + LANES):
            factor = load(factors, start + at)
            weight = _step_vector(network, row * network.width + at, value * factor, step)
            partial = fma(weight, factor, partial)
    return partial


@subroutine
def _wake(mean: Floats, square: Floats, missed_steps: int) -> None:
    decay, factor = 1.0, SQUARE_DECAY
    while missed_steps:
        if missed_steps & 1:
            decay *= factor
        factor *= factor
        missed_steps >>= 1
    for unit in range(len(mean)):
        mean[unit] = 0
        square[unit] *= decay


@inlined
def _catch_up(network: Network, row: int) -> None:
    if network.idle[row] > DORMANT_AFTER:
        start, end = row * network.width, (row + 1) * network.width
        missed_steps = int(network.idle[row]) - DORMANT_AFTER
        _wake(network.mean[start:end], network.square[start:end], missed_steps)


@inlined
def _step_layer(network: Network, layer: int, step: _StepSize) -> None:
    work, width = network.work, network.width
    first_row, before = bias_row(width, layer) + 1, (layer - 1) * width
    start_passing_down(network)
    for first in range(0, width, LANES):
        idle, values = load(network.idle, first_row + first), load(network.hidden, before + first)
        awake = lanes_above(values, 0.0) | lanes_above(DORMANT_AFTER, idle)
        while awake:
            unit = first + trailing_zeros(awake)
            awake &= awake - 1
            row, value = first_row + unit, network.hidden[before + unit]
            _catch_up(network, row)
            partial = _step_row(network, row, value, work, DELTAS * width, step)
            work[UPSTREAM * width + unit] += total(partial)
        idle = where_above(values, 0.0, 0.0, minimum(idle + 1.0, _LONGEST_IDLE))
        store(network.idle, first_row + first, idle)


@inlined
def _step_first_layer(network: Network, inputs: Structs, input_size: int, step: _StepSize) -> None:
    position = 0
    for index in range(input_size):
        value = 0.0
        if position < len(inputs) and inputs[position]["index"] == index:
            value = inputs[position]["value"]
            position += 1
        row = network.inputs_row + index
        if value or network.idle[row] < DORMANT_AFTER:
            _catch_up(network, row)
            _step_row(network, row, value, network.work, DELTAS * network.width, step)
        network.idle[row] = 0 if value else min(network.idle[row] + 1, _LONGEST_IDLE)


@inlined
def _step_heads(network: Network, classes: int, step: _StepSize) -> None:
    errors, width = network.head_probabilities, network.width
    for label in range(classes):
        row = class_row(network, label)
        _step_vector(network, row * width, load(errors, label * LANES), step)
        for head in range(network.design.depth):
            error = errors[label * LANES + head]
            _step_row(network, row + 1 + head, error, network.hidden, head * width, step)


@subroutine
def _flush(moments: Floats, least: float) -> None:
    """Zero the moments that would otherwise decay into denormal numbers."""
    for at in range(0, len(moments), LANES):
        moment = load(moments, at)
        store(moments, at, where_above(absolute(moment), least, moment, 0.0))


@inlined
def adam_step(
    network: Network, inputs: Structs, label: int, classes: int, input_size: int, rates: Rates
) -> None:
    """Backpropagate from the last forward pass, and update the weights on the way."""
    step = _advance_clock(network, rates.layers)
    start_backward(network, label, classes, rates.weight)
    for layer in range(network.design.depth - 1, -1, -1):
        find_deltas(network, layer, classes)
        bias = bias_row(network.width, layer)
        _step_row(network, bias, 1.0, network.work, DELTAS * network.width, step)
        if layer:
            _step_layer(network, layer, step)
    _step_first_layer(network, inputs, input_size, step)
    _step_heads(network, classes, step)
    if int(network.clock[STEPS]) % _FLUSH_EVERY == 0:
        _flush(network.mean, 1e-20)
        _flush(network.square, 1e-34)


def wake_all(network: Network) -> None:
    """Apply the decay that dormant rows have missed, for an engine that keeps none dormant."""
    for row in range(len(network.idle)):
        _catch_up(network, row)
    network.idle[:] = 0
