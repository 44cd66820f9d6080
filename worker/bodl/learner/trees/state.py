"""The trees' part of the model, as the compiled loop takes it."""

from typing import NamedTuple

import numpy as np

from bodl.learner.trees.blend import WEIGHT, Blend, new_blend
from bodl.learner.trees.forest import Forest, no_forest
from bodl.learner.trees.sample import ROW, TreeSample, most_rows, new_sample
from bodl.native.arrays import Keys, Structs, struct_of
from bodl.native.jit import inlined
from bodl.native.random import new_generator

SCHEDULE = struct_of(
    np.int64,
    "events",  # Those that have waited or been learned at once.
    "closed_events",  # None of the first so many has an open window.
    "first_offer",  # Of those that the sample is drawn from.
    "changed_offer",  # A new concept began here, and the sample may be out of date. Else 0.
    "due_offer",  # The next refit begins here.
    "reports",  # Labels of open windows, other than the timeout's.
    "due_report",  # The next refit begins here, if that is sooner.
    "fits",  # Those that have begun.
    "fair_step",  # The networks have learned by `memory/fair_replay.py` since this step. Else 0.
    # Of the refit under way. It has no rows if there is none.
    "fit_rows",
    "fit_offer",
    "fit_events",
    "effect_events",  # It takes effect with the first offer after so many events.
)


class Trees(NamedTuple):
    """`refits.py` starts the schedule and the blend's weight."""

    schedule: Structs  # One struct.
    sample: TreeSample
    forest: Forest
    blend: Blend
    # Not state.
    offered: Structs  # One row of the sample.
    event_generator: Keys


def new_trees(seed: int) -> Trees:
    parts = new_sample(seed), no_forest(), new_blend(np.zeros(1, WEIGHT))
    return Trees(np.zeros(1, SCHEDULE), *parts, np.zeros(1, ROW), new_generator(0))


@inlined
def is_due(trees: Trees) -> bool:
    """After an offer: whether a refit is to begin or to take effect."""
    schedule, sizes = trees.schedule[0], trees.sample.sizes[0]
    if sizes["rows"] >= most_rows(sizes["width"]):
        return True
    if schedule["fit_rows"]:
        return bool(schedule["events"] >= schedule["effect_events"])
    is_reported = schedule["reports"] >= schedule["due_report"]
    return bool(sizes["offers"] >= schedule["due_offer"] or is_reported)
