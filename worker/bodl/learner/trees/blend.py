"""Blends the mixer's probabilities with the trees', by a weighted mean of their logs.

The trees only share out what the mixer gives to the classes that they know. Their weight is learned
from the votes behind the predictions that were emitted.
"""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Floats, Structs, struct_of
from bodl.native.jit import inlined, kernel
from bodl.native.simd import (
    LANES,
    aligned_zeros,
    fma,
    lane_numbers,
    load,
    store,
    total,
    where_above,
)
from bodl.native.vector_math import exp, log

# After the mixer's lanes, the votes have these three.
EMITTED, MIXED, TREES = range(3)
_FLOOR = 1e-9

WEIGHT = struct_of(
    np.float64,
    "trees",  # From 0 to 1.
    "variance",
    "first_variance",
    "variance_per_step",  # Keeps the weight able to move.
    "halving_lag",  # A label this late counts half,
    "least_worth",  # and none counts for less than this.
    "most_worth",  # Nor for more, here or in the mixer. It is below 1 where labels are uneven.
    "young_steps",  # The other voters take so many labels to gain their say.
)


class Blend(NamedTuple):
    weight: Structs  # One struct.
    # A lane for each class that the trees know. Not state.
    mixed: Floats
    margins: Floats  # How far the log of the trees' probability is above the mixer's.
    shares: Floats


def new_blend(weight: Structs) -> Blend:
    return Blend(weight, aligned_zeros(LANES), aligned_zeros(LANES), aligned_zeros(LANES))


@inlined
def _blend(blend: Blend, votes: Floats, classes: int, weight: float) -> float:
    """Fill the lanes. Returns the mixer's probability of those classes together."""
    known, probability = 0, 0.0
    for at in range(0, classes * LANES, LANES):
        if votes[at + TREES] > 0:
            blend.mixed[known], blend.margins[known] = votes[at + MIXED], votes[at + TREES]
            known, probability = known + 1, probability + float(votes[at + MIXED])
    mixed = log(where_above(known, lane_numbers(), load(blend.mixed, 0) + _FLOOR, 1.0))
    margins = log(where_above(known, lane_numbers(), load(blend.margins, 0) + _FLOOR, 1.0)) - mixed
    odds = exp(fma(weight, margins, mixed))
    odds = where_above(known, lane_numbers(), odds, 0.0)
    store(blend.margins, 0, margins)
    store(blend.shares, 0, odds / total(odds))
    return min(probability, 1.0)


@kernel
def emit_blend(blend: Blend, votes: Floats, classes: int, step: int) -> None:
    """`votes` begin at the emitted lane, which holds the mixer's probabilities."""
    for at in range(0, classes * LANES, LANES):
        votes[at + MIXED] = votes[at + EMITTED]
    weight = max(blend.weight[0]["trees"], 1 - step / blend.weight[0]["young_steps"])
    probability, known = _blend(blend, votes, classes, weight), 0
    for at in range(0, classes * LANES, LANES):
        if votes[at + TREES] > 0:
            votes[at + EMITTED] = probability * blend.shares[known]
            known += 1


@kernel
def train_blend(
    blend: Blend, votes: Floats, classes: int, label: int, lag: int, record_weight: float
) -> None:
    """One Kalman step.

    Late labels come in bursts that err together, and the soonest are not a fair sample. So they
    count for less, and the weight rests on a stretch that is long beside the delay.
    """
    if label >= classes or votes[label * LANES + TREES] == 0:
        return
    weight, place = blend.weight[0], 0
    _blend(blend, votes, classes, weight["trees"])
    for other in range(label):
        place += 1 if votes[other * LANES + TREES] > 0 else 0
    shares, margins = load(blend.shares, 0), load(blend.margins, 0)
    expected = total(shares * margins)
    spread = float(total(shares * (margins - expected) * (margins - expected)))
    surprise = float(blend.margins[place] - expected)
    worth = max(1 / (1 + lag / weight["halving_lag"]), weight["least_worth"])
    worth = record_weight * min(worth, weight["most_worth"])
    variance = weight["variance"] / (1 + weight["variance"] * worth * spread)
    weight["trees"] = min(max(weight["trees"] + variance * worth * surprise, 0.0), 1.0)
    variance += weight["variance_per_step"] / (1 + lag / 10)
    weight["variance"] = min(variance, weight["first_variance"])
