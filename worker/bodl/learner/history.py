"""What past labels alone say, and the guard that keeps the learner from doing worse than that."""

from typing import NamedTuple

import numpy as np

from bodl.arrays import Floats, Records
from bodl.jit import inlined
from bodl.learner.mixer import ALL_LABELS, LAST_LABEL, RECENT_LABELS, VERDICT
from bodl.learner.simd import LANES
from bodl.learner.steps import NONE

_RECENT_RATE = 0.05
_ALL_HORIZON = 2000
_LONGEST_LEAD = 20

SHARES = np.dtype([("recent", np.float32), ("all", np.float32)])
RACE = np.dtype([("last_label", np.int64), ("lead", np.int64)])


class History(NamedTuple):
    shares: Records  # By class.
    race: Records  # One record. `lead`: how far the mixer is ahead of repeating the last label.


def new_history() -> History:
    return History(np.zeros(0, SHARES), np.array([(NONE, 0)], RACE))


@inlined
def vote_from_history(history: History, ballot: Floats, classes: int) -> None:
    for label in range(classes):
        ballot[label * LANES + LAST_LABEL] = label == history.race[0]["last_label"]
        ballot[label * LANES + RECENT_LABELS] = history.shares[label]["recent"]
        ballot[label * LANES + ALL_LABELS] = history.shares[label]["all"]


@inlined
def guard(history: History, ballot: Floats, classes: int, choice: int) -> None:
    """Until the mixer has beaten the last label, give that label just enough probability to win."""
    last = history.race[0]["last_label"]
    if choice == last or history.race[0]["lead"] > 0:
        return
    raised = ballot[choice * LANES + VERDICT] * 1.001
    norm = 1 + raised - ballot[last * LANES + VERDICT]
    ballot[last * LANES + VERDICT] = raised
    for label in range(classes):
        ballot[label * LANES + VERDICT] /= norm


@inlined
def note_label(
    history: History, label: int, classes: int, step: int, mixer_choice: int, last_then: int
) -> None:
    race = history.race[0]
    lead = race["lead"] + int(mixer_choice == label) - int(last_then == label)
    race["lead"], race["last_label"] = min(max(lead, -_LONGEST_LEAD), _LONGEST_LEAD), label
    slow_rate = 1 / min(step + 1, _ALL_HORIZON)
    for other in range(classes):
        shares, target = history.shares[other], 1.0 if other == label else 1e-12
        shares["recent"] += _RECENT_RATE * (target - shares["recent"])
        shares["all"] += slow_rate * (target - shares["all"])
