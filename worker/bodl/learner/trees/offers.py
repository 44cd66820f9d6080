"""What the sample is offered: each label that is learned and, before that, each open window.

Where silence is a label, a waiting event is offered as that class, and again if a real label comes.
At the next refit the later row replaces the earlier one, and both go once the window has closed.
"""

from bodl.learner.trees.sample import chance_of, even_draw, offer
from bodl.learner.trees.state import Trees
from bodl.native.arrays import Doubles, Keys
from bodl.native.jit import inlined, kernel


@inlined
def _describe(trees: Trees, event: int, label: int, weight: float) -> None:
    row = trees.offered[0]
    row["event"], row["delay"] = event, max(trees.schedule[0]["events"] - 1 - event, 0)
    row["label"], row["weight"], row["chance"] = label, weight, chance_of(trees.sample, label)


@kernel
def offer_learned(
    trees: Trees, keys: Keys, values: Doubles, event: int, label: int, weight: float
) -> None:
    _describe(trees, event, label, weight)
    trees.offered[0]["draw"], trees.offered[0]["is_open"] = even_draw(trees.sample.generator), False
    offer(trees.sample, keys, values, trees.offered)


@kernel
def offer_open(
    trees: Trees, keys: Keys, values: Doubles, event: int, label: int, weight: float, silent: int
) -> None:
    """An event always has the same draw, so its label gets in if its silence did."""
    _describe(trees, event, label, weight)
    trees.schedule[0]["reports"] += 1 if label != silent else 0
    row, trees.event_generator[0] = trees.offered[0], event
    row["chance"] = max(row["chance"], chance_of(trees.sample, silent))
    row["draw"], row["is_open"] = even_draw(trees.event_generator), True
    offer(trees.sample, keys, values, trees.offered)
