"""A voter is one file and one line in the list."""

import json

import numba
import numpy as np
import pytest

from bodl.learner.inputs.vocabulary import COLUMN
from bodl.learner.network.weights import INPUT
from bodl.learner.steps import NONE
from bodl.learner.voters import recent_labels
from bodl.learner.voters.ensemble import Voters, unrolled
from bodl.learner.voters.voter import Example
from bodl.native.simd import LANES
from bodl.read.batch import features_from_rows
from tests.learner.helpers import learner_of, plane, run, snapshot, uncompiled
from tests.learner.voters import toy

# Uncompiled, since a longer list would compile the whole loop again.
_WITH_THE_TOY = """
import json, sys
from pathlib import Path
from bodl.learner.voters.registry import VOTERS
from tests.learner.voters import toy
VOTERS.insert(0, toy.VOTER)
from bodl.learner.learner import Learner
from bodl.snapshot import unpack
from tests.learner.helpers import *

codes = [index % 6 for index in range(30)]
steps = delayed([{"code": str(code)} for code in codes], [str(code % 3) for code in codes], 1)
whole, cut = learner_of(max_inputs=1), learner_of(max_inputs=1)
first = voter_weights(whole)
take(whole, steps)
take(cut, steps[:30])
cut = restored(cut)
take(cut, steps[30:])
older = Learner.from_state(unpack(Path(sys.argv[1]).read_bytes()))
unchanged = snapshot(older) == Path(sys.argv[1]).read_bytes()
probabilities = run(older, *plane(5, seed=1)).probabilities.tolist()
same = snapshot(cut) == snapshot(whole)
print(json.dumps([first, voter_weights(whole), same, unchanged, probabilities]))
"""


def test_a_listed_voter_joins_new_models_and_no_stored_one(tmp_path):
    """It sees categories that the vocabulary lacks, grows, waits for labels and is restored."""
    older = learner_of()
    run(older, *plane(50))
    (tmp_path / "older.bodl").write_bytes(snapshot(older))
    output = uncompiled(_WITH_THE_TOY, tmp_path / "older.bodl")
    first, last, restores, older_is_unchanged, probabilities = json.loads(output)
    assert max(last, key=lambda name: last[name] - first[name]) == "toy"
    assert restores and older_is_unchanged
    expected = run(older, *plane(5, seed=1)).probabilities
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("lane", [3, NONE])
def test_compiled_code_calls_the_voters_that_the_model_has(lane):
    states = (recent_labels.VOTER.resized(recent_labels.VOTER.new(True), 2, 0),)
    voters = Voters((*states, toy.VOTER.grown(toy.VOTER.new(True))), (0, lane))
    features = features_from_rows([{"code": "a"}])
    example = Example(features.keys, features.values, np.zeros(0, INPUT), np.zeros(0, COLUMN), 2, 0)
    votes = np.zeros((2, LANES), np.float32)
    full = [_step(voters, example, votes.ravel()) for _ in range(8)]
    assert full == [False] * 7 + [lane != NONE]
    assert votes[1, :5].tolist() == [1, 1, 0, lane != NONE, 0]


_vote_all, _update_all, _any_is_full = unrolled([recent_labels.VOTER, toy.VOTER])


@numba.njit
def _step(voters, example, votes):
    _update_all(voters, example, 1)
    _vote_all(voters, example, votes)
    return _any_is_full(voters)
