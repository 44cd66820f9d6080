"""How much a record counts: its weight, relative to the weights that the model usually gets."""

import numpy as np

from bodl.errors import BodlError
from bodl.native.arrays import Doubles, Floats, Struct, filled
from bodl.native.jit import inlined, kernel
from bodl.native.simd import LANES, splat, total
from bodl.native.vector_math import exp, log

MOST_RELATIVE = 1000.0
_SMALLEST, _LARGEST = 1e-30, 1e30  # Weights are stored in 32 bits.
_FARTHEST_RATIO = 1e12
_HORIZON = 10_000


@kernel
def _narrow(weights: Doubles, narrow: Floats) -> int:
    """Gives how many it took before the first that cannot be used."""
    for at, weight in enumerate(weights):
        if weight < 0 or weight == np.inf:
            return at
        narrow[at] = min(max(weight, _SMALLEST), _LARGEST) if weight > 0 else weight + 0.0
    return len(weights)


def checked_weights(weights: Doubles | None, count: int) -> Floats:
    """One for each step, with NaN where none was given."""
    if weights is None:
        return filled(count, np.nan, np.float32)
    weights, narrow = np.array(weights, np.float64), np.empty(count, np.float32)
    if weights.shape != (count,):
        raise ValueError("Steps need as many weights as rows.")
    if (taken := _narrow(weights, narrow)) < count:
        raise BodlError(
            f"A record has the weight {weights[taken]}. Give a finite one of 0 or more."
        )
    return narrow


@inlined
def relative_weight(counters: Struct, weight: float) -> float:
    """Divide by the running geometric mean, which one wild weight hardly moves."""
    if counters["step"] == 0:
        counters["usual_weight"] = weight
    if weight == counters["usual_weight"]:
        return 1.0
    ratio = min(max(weight / counters["usual_weight"], 1 / _FARTHEST_RATIO), _FARTHEST_RATIO)
    change = exp(log(splat(ratio)) / min(counters["step"] + 1, _HORIZON))
    counters["usual_weight"] *= total(change) / LANES
    return relative_to_usual(counters, weight)


@inlined
def relative_to_usual(counters: Struct, weight: float) -> float:
    return float(min(max(weight / counters["usual_weight"], 1 / MOST_RELATIVE**2), MOST_RELATIVE))
