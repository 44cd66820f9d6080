"""A voter that ignores the features: it votes for the last label, and by the classes' shares."""

from typing import NamedTuple

import numpy as np

from bodl.learner.steps import NONE
from bodl.learner.voters.voter import Example, Vote, Voter
from bodl.native.arrays import Floats, Int64s, grown
from bodl.native.jit import inlined
from bodl.native.simd import LANES

_HORIZON = 2000


class RecentLabels(NamedTuple):
    last: Int64s  # One number.
    shares: Floats  # By class.


@inlined
def _vote(labels: RecentLabels, example: Example, out: Floats) -> None:
    for label in range(example.classes):
        out[label * LANES] = label == labels.last[0]
        out[label * LANES + 1] = labels.shares[label]


@inlined
def _update(labels: RecentLabels, example: Example, label: int) -> None:
    labels.last[0], rate = label, min(example.weight / min(example.step + 1, _HORIZON), 1.0)
    for other in range(example.classes):
        labels.shares[other] += rate * ((1.0 if other == label else 1e-12) - labels.shares[other])


VOTER = Voter(
    name="recent_labels",
    votes=(
        Vote("last label", first_weight=0.0, floor=0.15, weight_in_runs=0.8),
        Vote("shares", first_weight=0.0),
    ),
    wanted=lambda recipe: recipe.label_history,
    new=lambda _: RecentLabels(np.full(1, NONE, np.int64), np.zeros(0, np.float32)),
    stored=("last", "shares"),
    vote=_vote,
    update=_update,
    resized=lambda labels, classes, _: labels._replace(shares=grown(labels.shares, classes)),
)
