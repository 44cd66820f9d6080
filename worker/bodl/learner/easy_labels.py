"""Where nearly all labels are of one class, spares the networks most of those that they foresaw.

Those that they do train on count for the others too, so that the expected step is the same.
"""

from bodl.learner.memory.replay import recent_share
from bodl.learner.state import ModelState
from bodl.native.jit import inlined
from bodl.native.random import draw
from bodl.native.simd import LANES

_COMMON_SHARE = 0.9  # With more even classes, skipping costs accuracy.
_MOST_STOOD_FOR = 8
_LEAD, _STEADY = 0, 2  # Their votes' lanes.


@inlined
def labels_stood_for(model: ModelState, label: int) -> int:
    """By the votes at hand, once the record is remembered. 0 if the networks are to skip it."""
    recipe, votes = model.recipe, model.scratch.votes[label * LANES :]
    if not recipe.easy_miss or label >= model.scratch.prediction[0]["classes"]:
        return 1
    if recent_share(model.memory, label, model.counters[0]["step"]) < _COMMON_SHARE:
        return 1
    miss = 1 - min(votes[_LEAD], votes[_STEADY] if recipe.steady.depth else 1.0)
    count = int(recipe.easy_miss / max(miss, recipe.easy_miss / (_MOST_STOOD_FOR + 0.5)))
    if count <= 1:
        return 1
    return 0 if draw(model.generator, count) else count
