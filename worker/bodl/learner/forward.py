"""The compiled forward pass. `torch_network.py` is its readable twin."""

from numba.cpython.unsafe.numbers import trailing_zeros

from bodl.arrays import Floats, Records
from bodl.jit import inlined, kernel, subroutine
from bodl.learner.network import BLOCK, Network, bias_row, class_row
from bodl.learner.simd import LANES, fma, lanes_above, load, load_one, maximum, splat, store, total
from bodl.learner.vector_math import exp


@inlined
def _first_layer(network: Network, inputs: Records) -> None:
    weights, width = network.weights, network.width
    for block in range(0, width, BLOCK):
        low, high = load(weights, block), load(weights, block + LANES)
        for entry in inputs:
            row = (network.inputs_row + entry["slot"]) * width + block
            low = fma(entry["value"], load(weights, row), low)
            high = fma(entry["value"], load(weights, row + LANES), high)
        for target in (network.hidden, network.branch):
            store(target, block, maximum(low, 0.0))
            store(target, block + LANES, maximum(high, 0.0))


@inlined
def _residual_layer(network: Network, layer: int) -> None:
    weights, hidden, width = network.weights, network.hidden, network.width
    bias, before = bias_row(width, layer) * width, (layer - 1) * width
    for block in range(0, width, BLOCK):
        low, high = load(weights, bias + block), load(weights, bias + block + LANES)
        # Odd units have sums of their own, so that four multiply-adds are in flight at once.
        odd_low, odd_high = splat(0.0), splat(0.0)
        row = bias + width + block
        for unit in range(0, width, 2):
            even, odd = load_one(hidden, before + unit), load_one(hidden, before + unit + 1)
            low = fma(even, load(weights, row), low)
            high = fma(even, load(weights, row + LANES), high)
            odd_low = fma(odd, load(weights, row + width), odd_low)
            odd_high = fma(odd, load(weights, row + width + LANES), odd_high)
            row += 2 * width
        for at, sums in ((block, low + odd_low), (block + LANES, high + odd_high)):
            branch = maximum(sums, 0.0)
            store(network.branch, layer * width + at, branch)
            store(hidden, layer * width + at, load(hidden, before + at) + branch)


@inlined
def active_units(values: Floats, start: int) -> int:
    """A bit for each of 32 values that is above zero."""
    low, high = load(values, start), load(values, start + LANES)
    bits: int = lanes_above(low, 0.0) | lanes_above(high, 0.0) << LANES
    return bits


@inlined
def _plain_layer(network: Network, layer: int) -> None:
    """Most of a plain ReLU layer's inputs are zero, and their rows are not even read."""
    weights, hidden, width = network.weights, network.hidden, network.width
    bias, before = bias_row(width, layer) * width, (layer - 1) * width
    for block in range(0, width, BLOCK):
        low, high = load(weights, bias + block), load(weights, bias + block + LANES)
        for first_unit in range(0, width, BLOCK):
            active = active_units(hidden, before + first_unit)
            while active:
                unit = first_unit + trailing_zeros(active)
                active &= active - 1
                value, row = load_one(hidden, before + unit), bias + (1 + unit) * width + block
                low = fma(value, load(weights, row), low)
                high = fma(value, load(weights, row + LANES), high)
        for target in (hidden, network.branch):
            store(target, layer * width + block, maximum(low, 0.0))
            store(target, layer * width + block + LANES, maximum(high, 0.0))


@inlined
def _heads(network: Network, classes: int) -> None:
    """Every head's softmax at once, a head to a lane."""
    weights, scores, width = network.weights, network.head_probabilities, network.width
    for label in range(classes):
        row = (class_row(network, label) + 1) * width
        store(scores, label * LANES, splat(0.0))
        for head in range(network.design.depth):
            products = splat(0.0)
            for at in range(head * width, (head + 1) * width, LANES):
                products = fma(load(network.hidden, at), load(weights, row + at), products)
            scores[label * LANES + head] = total(products)
    highest = splat(-1e30)
    for label in range(classes):
        score = load(scores, label * LANES) + load(weights, class_row(network, label) * width)
        store(scores, label * LANES, score)
        highest = maximum(highest, score)
    norm = splat(0.0)
    for at in range(0, classes * LANES, LANES):
        odds = exp(load(scores, at) - highest)
        store(scores, at, odds)
        norm += odds
    norm = 1.0 / norm
    for at in range(0, classes * LANES, LANES):
        store(scores, at, load(scores, at) * norm)


@subroutine
def forward(network: Network, inputs: Records, classes: int) -> None:
    """Fill `hidden`, `branch` and `head_probabilities` for one record."""
    _first_layer(network, inputs)
    for layer in range(1, network.design.depth):
        if network.design.residual:
            _residual_layer(network, layer)
        else:
            _plain_layer(network, layer)
    _heads(network, classes)


@kernel
def hedged_probability(network: Network, label: int) -> float:
    """The heads' probabilities for a class, from the last forward pass, weighted by the hedge."""
    weighted: float = total(
        load(network.hedge, 0) * load(network.head_probabilities, label * LANES)
    )
    return weighted
