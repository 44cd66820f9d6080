"""The networks learn in which part of the latest labels' spread a label lies: its bin.

A bin is a rank, and no fixed range. So the networks need no scale, a trend moves the bins and not
what was learned, and an absurd label is one more of the highest bin.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.numbers.estimates import LOWER, MEAN, UPPER, VALUE
from bodl.learner.numbers.spread import limits_of
from bodl.native.arrays import Doubles, Floats
from bodl.native.jit import inlined

BINS = 16
BIN_NAMES = tuple(f"bin {it}" for it in range(BINS))
_STEPS = 16  # Of a bin's own quantiles.


class Bins(NamedTuple):
    quantiles: Doubles  # [bin, step]
    means: Doubles


def bins_of(ordered: Doubles) -> Bins:
    """Equal labels share a bin, and leave its neighbours empty. Those stand for the next label."""
    if not (count := len(ordered)):
        return Bins(np.zeros((BINS, _STEPS + 1)), np.zeros(BINS))
    places = ordered.searchsorted(ordered) + ordered.searchsorted(ordered, "right")
    edges = ((places + 1) * BINS // (2 * count + 2)).searchsorted(np.arange(BINS + 1))
    firsts, sizes = np.minimum(edges[:-1], count - 1), np.maximum(np.diff(edges), 1)
    tamed = ordered.clip(*limits_of(ordered))
    steps = firsts[:, None] + (sizes[:, None] - 1) * np.arange(_STEPS + 1) // _STEPS
    means = [tamed[first : first + size].mean() for first, size in zip(firsts, sizes, strict=True)]
    return Bins(tamed[steps], np.array(means))


@inlined
def _quantile(bins: Bins, chances: Floats, known: int, share: float) -> float:
    at = 0
    while at < known - 1 and share >= chances[at]:
        share -= float(chances[at])
        at += 1
    place = min(share / max(float(chances[at]), 1e-30), 1.0) * _STEPS
    step = min(int(place), _STEPS - 1)
    below, above = bins.quantiles[at, step], bins.quantiles[at, step + 1]
    return float(below + (place - step) * (above - below))


@inlined
def read_bins(bins: Bins, chances: Floats, known: int, interval: float, out: Doubles) -> None:
    """The estimate that the chances of the first so many bins stand for."""
    out[VALUE] = out[MEAN] = _quantile(bins, chances, known, 0.5)
    out[LOWER] = _quantile(bins, chances, known, (1 - interval) / 2)
    out[UPPER] = _quantile(bins, chances, known, (1 + interval) / 2)
    for at in range(known):
        out[MEAN] += chances[at] * (bins.means[at] - out[VALUE])
