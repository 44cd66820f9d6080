"""Results depend on the records and their order, and on nothing else."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.learner.helpers import delayed, learner_of, plane, restored, run, snapshot, take

ROWS, LABELS = plane(1200, flip_at=900, classes=3)


@settings(derandomize=True, max_examples=12, deadline=None)
@given(
    preset=st.sampled_from(["default", "paper"]),
    delay=st.sampled_from([0, 1, 30]),
    cuts=st.lists(st.tuples(st.integers(1, 2000), st.booleans()), min_size=1, max_size=6),
)
def test_any_batching_and_any_restore_give_the_same_bits(preset, delay, cuts):
    """Cut the steps anywhere, and restore from a snapshot at some cuts."""
    steps = delayed(ROWS, LABELS, delay)
    unbroken = learner_of(preset, learning_rate=0.002)
    expected = take(unbroken, steps)
    assert expected.adapted.any()
    learner, start = learner_of(preset, learning_rate=0.002), 0
    for end, restore in [*sorted(dict(cuts).items()), (len(steps), False)]:
        found = take(learner, steps[start:end]).probabilities
        assert np.array_equal(found, expected.probabilities[start:end, : found.shape[1]])
        learner, start = restored(learner) if restore else learner, end
    assert snapshot(learner) == snapshot(unbroken)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_predicting_changes_no_later_prediction(preset):
    """Unlabelled records, however strange, leave the model's bytes alone."""
    learner = learner_of(preset)
    run(learner, ROWS[:200], LABELS[:200])
    before = learner.state()["learner"]
    run(learner, [{"a": 1e9, "new": "thing"}, {}, *ROWS[200:300]], [None] * 102)
    after = learner.state()["learner"]
    assert all(np.array_equal(array, after.arrays[name]) for name, array in before.arrays.items())


def test_a_label_held_and_given_at_once_is_a_label_that_came_along():
    """Holding a record adds nothing and loses nothing."""
    late = take(learner_of(), delayed(ROWS, LABELS, 0))
    prompt = run(learner_of(), ROWS, LABELS)
    assert np.array_equal(late.probabilities[::2], prompt.probabilities)


def test_a_late_label_scores_the_prediction_that_was_made():
    """The label's step reports the earlier probabilities, though the model has since moved."""
    results = take(learner_of(), delayed(ROWS[:300], LABELS[:300], 20))
    learns = results.labels >= 0
    assert np.array_equal(results.probabilities[learns], results.probabilities[~learns][:280])


def test_the_order_and_names_of_features_do_not_matter():
    """Only the first appearance of each feature fixes its place."""
    shuffler = random.Random(0)
    others = [
        {name.upper(): row[name] for name in (shuffler.sample([*row], 5) if index > 20 else row)}
        for index, row in enumerate(ROWS)
    ]
    plain, other = (run(learner_of(), rows, LABELS) for rows in (ROWS, others))
    assert np.array_equal(plain.probabilities, other.probabilities)


def test_the_seed_matters():
    """Another seed gives another model."""
    first, second = (run(learner_of(seed=seed), ROWS[:50], LABELS[:50]) for seed in (0, 1))
    assert not np.array_equal(first.probabilities, second.probabilities)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_no_label_reaches_its_own_prediction(preset):
    """Changing a label changes later predictions only, and on noise the accuracy is chance."""
    noise = np.random.default_rng(1).choice(["0", "1"], 4000).tolist()
    rows, _ = plane(4000)
    results = run(learner_of(preset), rows, noise)
    assert (results.predicted == results.labels).mean() == pytest.approx(0.5, abs=0.03)
    flipped = [*noise[:100], "1" if noise[100] == "0" else "0", *noise[101:110]]
    other = run(learner_of(preset), rows[:110], flipped)
    assert np.array_equal(other.probabilities[:101], results.probabilities[:101])
    assert not np.array_equal(other.probabilities[101], results.probabilities[101])
