"""Everything that a learner knows, as one named tuple that the compiled loop can take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.drift.triggers import new_ddm, new_rise
from bodl.learner.inputs.slow_columns import SlowColumns, new_slow_columns
from bodl.learner.inputs.vocabulary import Vocabulary, new_vocabulary
from bodl.learner.memory.raw_episodes import RawEpisodes, new_raw_episodes
from bodl.learner.memory.replay import KEPT, Memory, new_memory
from bodl.learner.network.networks import Networks, new_networks
from bodl.learner.network.weights import INPUT
from bodl.learner.pending import PREDICTION, Pending, new_pending
from bodl.learner.presets import Recipe
from bodl.learner.trees.state import Trees, new_trees
from bodl.learner.trees.tags import WIDEST
from bodl.learner.voters.ensemble import Voters, new_voters, present
from bodl.learner.voters.mixer import Mixer, new_mixer, pull_for_runs
from bodl.learner.voters.registry import VOTERS
from bodl.learner.voters.runs import new_runs
from bodl.learner.voters.voter import Vote
from bodl.native.arrays import Doubles, Floats, Int32s, Keys, Structs
from bodl.native.random import new_generator
from bodl.native.simd import LANES, aligned_zeros

_COUNTS = (
    "step",  # Labels learned.
    "classes",
    "lag",  # Labels learned between the last label's prediction and itself.
    "onset_step",  # Of the drift that the sure trigger last found.
    "due_step",  # When the bilevel step for it is taken.
    "sure_step",  # When the last such step was.
    "averaged_step",
)
COUNTERS = np.dtype([*((name, np.int64) for name in _COUNTS), ("usual_weight", np.float64)])


class RecordAtHand(NamedTuple):
    """The record at hand."""

    indexes: Int32s  # Each feature's input index.
    inputs: Structs
    encoded: Structs  # Before its change inputs are put back.
    changes: Structs
    shown_inputs: Structs  # Without the withheld columns.
    shown_values: Doubles
    votes: Floats  # [class, lane]: the votes, and then the lanes of `trees/blend.py`.
    prediction: Structs
    kept: Structs  # The label and the weight of a row of the trees' sample.


class ModelState(NamedTuple):
    recipe: Recipe
    counters: Structs  # One struct.
    generator: Keys
    ddm: Structs
    trigger: Structs
    sure_trigger: Structs
    vocabulary: Vocabulary
    slow_columns: SlowColumns
    networks: Networks
    voters: Voters
    mixer: Mixer
    runs: Structs  # One struct.
    runs_pull: Floats  # It follows from the voters. Not state.
    memory: Memory
    raw_episodes: RawEpisodes
    trees: Trees
    pending: Pending
    scratch: RecordAtHand


def new_state(
    recipe: Recipe, seed: int, max_inputs: int, voter_names: Sequence[str] | None = None
) -> ModelState:
    if voter_names is None:
        voter_names = [voter.name for voter in VOTERS if voter.wanted(recipe)]
    generator = new_generator(seed)
    networks, voters = new_networks(recipe, generator), new_voters(voter_names)
    votes = votes_by_lane(networks, voters)
    return ModelState(
        recipe,
        np.zeros(1, COUNTERS),
        generator,
        new_ddm(),
        new_rise(),
        new_rise(),
        new_vocabulary(max_inputs, expands=any(recipe.gains), selective=recipe.sparse_linear),
        new_slow_columns(recipe.slow_column_lag),
        networks,
        voters,
        new_mixer(votes),
        new_runs(),
        pull_for_runs(votes),
        new_memory(recipe.recent_records, recipe.episodic_records, recipe.balanced_memory),
        new_raw_episodes(recipe.episodic_records if recipe.rehearsal else 0),
        new_trees(seed),
        new_pending(),
        new_scratch(classes=0, input_size=0, features=0),
    )


def votes_by_lane(networks: Networks, voters: Voters) -> list[Vote | None]:
    named = networks._asdict().items()
    votes = [Vote(name.replace("_", " ")) if each.design.depth else None for name, each in named]
    return votes + [vote for voter, _ in present(voters) for vote in voter.votes]


def new_scratch(classes: int, input_size: int, features: int) -> RecordAtHand:
    features = max(features, WIDEST)  # A record that is learned again needs no growth.
    inputs, encoded, changes, shown = np.zeros((4, input_size + 1), INPUT)
    return RecordAtHand(
        np.zeros(features, np.int32),
        inputs,
        encoded,
        changes,
        shown,
        np.zeros(features),
        aligned_zeros(classes * LANES),
        np.zeros(1, PREDICTION),
        np.zeros(1, KEPT),
    )
