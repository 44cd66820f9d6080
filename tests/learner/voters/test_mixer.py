"""The compiled mixer is held to its plain twin."""

import numpy as np
import pytest

from bodl.learner.voters.mixer import (
    MOST_VOTES,
    lean,
    mix,
    new_mixer,
    pull_for_runs,
    train_mixer,
    with_classes,
)
from bodl.learner.voters.voter import Vote
from bodl.native.simd import LANES, aligned_zeros
from tests.learner.voters.twins import PlainMixer


@pytest.mark.parametrize(("count", "classes", "lag"), [(7, 2, 0), (MOST_VOTES, 20, 100)])
def test_it_mixes_and_learns_as_its_twin_does(count, classes, lag):
    """Lane 1 has no voter, and only the last voter knows anything."""
    votes = [Vote("", floor=0.15), None, *[Vote("")] * (count - 2)]
    used = [lane for lane, vote in enumerate(votes) if vote]
    mixer = with_classes(new_mixer(votes).state, classes)
    twin, random = PlainMixer([votes[lane] for lane in used]), np.random.default_rng(0)
    table = aligned_zeros(classes * LANES).reshape(classes, LANES)
    for label in random.integers(classes, size=300).tolist():
        table[:] = random.dirichlet(np.ones(classes), LANES).T
        table[:, count - 1] = random.dirichlet(1 + 3 * (np.arange(classes) == label))
        mix(mixer, table.ravel(), classes)
        np.testing.assert_allclose(mixer.shares[:classes], twin.mix(table[:, used]), atol=1e-5)
        weight = random.choice([0.2, 1.0, 3.0])
        train_mixer(mixer, label, classes, lag, weight)
        twin.train(table[:, used].astype(float), label, lag, weight)
    np.testing.assert_allclose(mixer.state[used], twin.weights, atol=1e-5)
    assert twin.weights[-1] > 3 * twin.weights[:-1].max() and mixer.state[1] == 0


def test_leaning_moves_a_new_mixer_all_the_way_and_a_taught_one_hardly():
    votes = [Vote(""), Vote("", 0.0, weight_in_runs=0.8), Vote("", 1.0, is_evidence=True)]
    new, taught = (with_classes(new_mixer(votes).state, 2) for _ in range(2))
    lean(new, pull_for_runs(votes), 1.0)
    np.testing.assert_allclose(new.state[:3], [0, 0.8, 1], atol=1e-6)

    table, random = aligned_zeros(2 * LANES).reshape(2, LANES), np.random.default_rng(0)
    for _ in range(1000):
        table[:] = random.dirichlet(np.ones(2), LANES).T
        mix(taught, table.ravel(), 2)
        train_mixer(taught, int(random.random() < table[1, 0]), 2, 0, 1.0)
    before = taught.state[:3].copy()
    lean(taught, pull_for_runs(votes), 1.0)
    np.testing.assert_allclose(taught.state[:3], before, atol=0.05)


def test_more_votes_than_lanes_are_refused():
    with pytest.raises(ValueError, match=f"{MOST_VOTES} votes at most"):
        new_mixer([Vote("")] * (MOST_VOTES + 1))
