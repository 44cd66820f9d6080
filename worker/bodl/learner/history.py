"""What past labels alone say, and the guard that keeps the learner from doing worse than that."""

from typing import NamedTuple

import numpy as np

from bodl.arrays import Floats, Records
from bodl.jit import inlined
from bodl.learner.mixer import LAST_LABEL, SHARES, VERDICT
from bodl.learner.simd import LANES
from bodl.learner.steps import NONE

_HORIZON = 2000
_LEAST_LEAD, _MOST_LEAD = -50, 500
_STICKY = 0.8  # If it is right more often than this, the last label has the benefit of the doubt.
_FAIR_START = 5  # How far behind the mixer may fall otherwise.

RACE = np.dtype([("last_label", np.int64), ("lead", np.int64), ("repeats", np.float64)])


class History(NamedTuple):
    shares: Floats  # Of the recent labels, by class.
    race: Records  # One record. `lead`: how far the mixer is ahead of repeating the last label.


def new_history() -> History:
    return History(np.zeros(0, np.float32), np.array([(NONE, 0, 1.0)], RACE))


@inlined
def vote_from_history(history: History, ballot: Floats, classes: int) -> None:
    for label in range(classes):
        ballot[label * LANES + LAST_LABEL] = label == history.race[0]["last_label"]
        ballot[label * LANES + SHARES] = history.shares[label]


@inlined
def guard(history: History, ballot: Floats, classes: int, choice: int) -> None:
    """Until the mixer has beaten the last label, give that label just enough probability to win."""
    race = history.race[0]
    last = race["last_label"]
    if choice == last or race["lead"] > (0 if race["repeats"] > _STICKY else -_FAIR_START):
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
    rate = 1 / min(step + 1, _HORIZON)
    if step:
        repeated = label == (race["last_label"] if last_then == NONE else last_then)
        race["repeats"] += rate * (repeated - race["repeats"])
    race["lead"], race["last_label"] = min(max(lead, _LEAST_LEAD), _MOST_LEAD), label
    for other in range(classes):
        history.shares[other] += rate * ((1.0 if other == label else 1e-12) - history.shares[other])
