"""Takes entities' records out of all that a learner remembers. What it has learned stays."""

import numpy as np

from bodl.learner.learner import Learner
from bodl.learner.numbers.refits import NumberRefits
from bodl.learner.state import ModelState
from bodl.learner.voters.ensemble import present
from bodl.native.arrays import Keys
from bodl.native.signatures import owned_by


def erase_records(learner: Learner, entities: Keys) -> None:
    _erase_from_memory(learner.model, entities)
    learner.erase_from_sample(entities)
    learner.erase_rare_values()


def sign_records(learner: Learner, signature: Keys) -> None:
    """Add it to that of every record that is remembered."""
    fits = learner.fits
    sample = fits.sample if isinstance(fits, NumberRefits) else learner.model.trees.sample
    sample.rows["owners"] |= signature
    learner.model.memory.kept["owners"] |= signature
    fits.forget_blocks()


def _erase_from_memory(model: ModelState, entities: Keys) -> None:
    """A row stays until its turn to be replaced, with no inputs and no weight."""
    memory, step = model.memory, int(model.counters[0]["step"])
    rows = np.flatnonzero(owned_by(memory.kept["owners"], entities))
    for voter, state in present(model.voters):
        voter.erase(state, memory.kept["step"][rows], step)
    is_recent = rows < memory.ring
    memory.counters["recent_inputs"] -= memory.inputs.lengths[rows[is_recent]].sum()
    memory.inputs.lengths[rows] = memory.kept["weight"][rows] = memory.kept["owners"][rows] = 0
    for raw in model.raw_episodes if model.recipe.rehearsal else ():
        raw.lengths[rows[~is_recent] - memory.ring] = 0
