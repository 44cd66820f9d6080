"""The first-order bilevel step, taken when the trigger fires."""

import numpy as np

from bodl.arrays import Floats, Int64s
from bodl.jit import python_or_compiled
from bodl.learner.chance import shuffle
from bodl.learner.engine import Engine
from bodl.learner.loop import rehearse
from bodl.learner.network import Network, blend, copy_of
from bodl.learner.parts import Parts

_HELD_OUT = 0.2
_OUTER_STEP = 0.3


def _rehearse(engine: Engine | None, network: Network, parts: Parts, rows: Int64s, rate: float) -> Floats:
    out = np.empty(len(rows), np.float32)
    python_or_compiled(rehearse, engine is None)(engine, network, parts, rows, rate, out)
    return out


def _latest(parts: Parts, count: int) -> Int64s:
    step = int(parts.tally[0]["step"])
    first = max(step - count, int(parts.memory.marks[0]["oldest_step"]))
    return np.arange(first, step, dtype=np.int64) % parts.memory.ring


def adapt(engine: Engine | None, parts: Parts, drifted_records: int) -> bool:
    if parts.recipe.recall:
        return False
    drifted = _latest(parts, drifted_records)
    episodic = parts.memory.ring + np.arange(parts.memory.marks[0]["episodic"], dtype=np.int64)
    shuffle(parts.generator, episodic)
    held_out = max(1, int(_HELD_OUT * len(episodic)))
    inner = np.concatenate([drifted, episodic[held_out:][: len(drifted)]])
    shuffle(parts.generator, inner)
    fast = copy_of(parts.lead)
    _rehearse(engine, fast, parts, np.concatenate([inner, episodic[:held_out]]), fast.design.rate)
    blend(parts.lead, fast, _OUTER_STEP)
    return True


def warm_up(engine: Engine | None, parts: Parts) -> None:
    adapt(engine, parts._replace(recipe=parts.recipe._replace(recall=False)), 2)
