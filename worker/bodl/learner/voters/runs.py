"""Tells the mixer when the label stays the same for long runs of events.

The labels of one run say little more than one of them does, so a voter can win hundreds in a row by
luck. The mixer therefore counts each for less. And where runs outlast the labels' delay, it starts
from trusting the last label, and not the other voters.
"""

import numpy as np

from bodl.learner.steps import NONE
from bodl.learner.voters.mixer import Mixer, lean
from bodl.native.arrays import Floats, Struct, Structs
from bodl.native.jit import inlined

_KEPT = 1 - 1 / 2000  # Of the sums, at each label.
_PRIOR_ENDS = 0.1
_FARTHEST_NEIGHBOUR = 8  # In steps between two predictions.
_REPEATED_EVIDENCE = 0.5  # The share of a label's evidence that the rest of its run repeats.
# To repeat the last label, a run must go on for so many records, and for this share of the lag.
_LEAST_RUN, _LEAST_LAG_SHARE = 2.0, 0.03
_LEAST_LEAN = 1e-3

RUNS = np.dtype(
    [
        ("last_label", np.int64),
        ("last_step", np.int64),  # At which its event was predicted.
        # How often a run has ended, and how often it would have if labels were independent. Each
        # class counts by its rarity, as the runs of a class that nearly all labels have say little.
        ("ends", np.float64),
        ("chance_ends", np.float64),
        ("leaning", np.float64),  # How far the mixer has been moved to the last label, up to 1.
    ]
)


def new_runs() -> Structs:
    return np.array([(NONE, 0, 0.0, 0.0, 0.0)], RUNS)


@inlined
def _persistence(runs: Struct) -> float:
    """The correlation of one event's label with the next one's."""
    return float(max(1 - (runs["ends"] + _PRIOR_ENDS) / (runs["chance_ends"] + _PRIOR_ENDS), 0.0))


@inlined
def label_worth(runs: Struct, lag: int) -> float:
    """As a share of an independent label. Mistakes last as long as a run or the lag does."""
    persistence = _persistence(runs)
    repeats = lag * persistence / (1 + lag * (1 - persistence))
    return 1 / (1 + _REPEATED_EVIDENCE * repeats)


@inlined
def count_label(runs: Struct, label: int, step: int, last_share: float) -> None:
    """`step` is that of the label's prediction, and `last_share` that of the last label's class.

    A file of chargebacks is a run of labels, but not of events. The steps tell the two apart. If
    they are equal, the events' order is unknown.
    """
    gap, rarity = abs(step - runs["last_step"]), 1 - last_share
    if gap and runs["last_label"] != NONE:
        ended = 1.0 * (label != runs["last_label"]) if gap <= _FARTHEST_NEIGHBOUR else rarity
        runs["ends"] = _KEPT * runs["ends"] + rarity * ended + 1e-12
        runs["chance_ends"] = _KEPT * runs["chance_ends"] + rarity * rarity + 1e-12
    runs["last_label"], runs["last_step"] = label, step


@inlined
def follow_runs(runs: Struct, mixer: Mixer, pull: Floats, lag: int) -> None:
    """Lean on the last label by the chance that a run goes on for long enough."""
    stays = _persistence(runs)
    ends = (1 - stays) * (_LEAST_RUN + _LEAST_LAG_SHARE * lag)
    chance = stays * stays / (stays * stays + stays * ends + ends * ends / 2)  # About exp(-ends).
    if abs(chance - runs["leaning"]) > _LEAST_LEAN:
        lean(mixer, pull, chance - runs["leaning"])
        runs["leaning"] = chance
