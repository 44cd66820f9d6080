"""A weight says how much a record counts beside the others."""

import numpy as np
import pytest

from bodl.errors import BodlError
from bodl.learner.steps import NONE, Steps
from bodl.read.batch import features_from_matrix
from tests.learner.helpers import delayed, learner_of, plane, restored, run, snapshot, take

ROWS, LABELS = plane(600, classes=3)
WEIGHTS = np.random.default_rng(0).choice([0.5, 1.0, 7.0], len(ROWS))
each_preset = pytest.mark.parametrize("preset", ["default", "paper"])


def _on_events(steps, weights):
    each = iter(weights)
    return np.array([np.nan if row is None else next(each) for row, _, _ in steps])


@pytest.mark.parametrize(("bias", "delay"), [(-6.5, 0), (-6.5, 1000), (-4.0, 0)])
def test_one_negative_in_a_hundred_at_weight_100_gives_true_probabilities(bias, delay):
    """Whether the positives are then the fewer or the more of the records that are kept."""
    random = np.random.default_rng(0)
    points = random.normal(size=(600_000, 3))
    chances = 1 / (1 + np.exp(-bias - points @ [1.2, -0.8, 0.0]))
    positive = random.random(len(points)) < chances
    kept = np.flatnonzero(positive | (random.random(len(points)) < 0.01))
    steps = delayed(points[kept].tolist(), positive[kept].astype(int).astype(str).tolist(), delay)
    learner = learner_of()
    take(learner, steps, _on_events(steps, np.where(positive[kept], 1.0, 100.0)))
    fresh = Steps.in_order(features_from_matrix(points[:5000]), [None] * 5000)
    stated, true = (
        learner.predict(fresh).probabilities[:, learner.classes.index("1")],
        chances[:5000],
    )
    assert stated.mean() == pytest.approx(true.mean(), rel=0.25)
    assert np.median(np.abs(np.log(stated / true))) < 0.35


@each_preset
def test_the_heavier_of_two_labels_is_the_more_probable(preset):
    truth = np.array([0, 1, *np.random.default_rng(0).permutation([0, 1] * 300)])
    rows, labels = [{"x": row % 5} for row in range(len(truth))], truth.astype(str).tolist()
    for weights in ([2.0, 1.0], [1.0, 2.0]):
        learner = learner_of(preset, learning_rate=0.001)
        run(learner, rows, labels, np.array(weights)[truth])
        probabilities = run(learner, [{"x": 2}], [None]).probabilities[0]
        assert probabilities == pytest.approx(np.array(weights) / 3, abs=0.1)


@each_preset
@pytest.mark.parametrize("weight", [1.0, np.nan, 0.3, 1e300])
def test_equal_weights_are_no_weights_to_the_bit(preset, weight):
    plain = run(learner_of(preset), ROWS, LABELS)
    weighted = run(learner_of(preset), ROWS, LABELS, np.full(len(ROWS), weight))
    assert np.array_equal(plain.probabilities, weighted.probabilities)


def test_a_pending_record_keeps_its_weight_unless_its_label_brings_another():
    """Through a snapshot too."""
    steps = delayed(ROWS, LABELS, 20)
    learns = np.array([row is None for row, _, _ in steps])
    with_events, with_labels = _on_events(steps, WEIGHTS), np.full(len(steps), 50.0)
    with_labels[learns] = WEIGHTS[: learns.sum()]
    expected, learner = take(learner_of(), steps, with_labels), learner_of()
    take(learner, steps[:500], with_events[:500])
    found = take(restored(learner), steps[500:], with_events[500:])
    assert np.array_equal(found.probabilities, expected.probabilities[500:])
    assert np.array_equal(found.weights[learns[500:]], with_labels[500:][learns[500:]])
    assert not np.array_equal(expected.probabilities, take(learner_of(), steps).probabilities)


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_a_record_of_weight_zero_teaches_nothing_and_adds_no_class(cut):
    """With its label or before it, in the same batch or not. Its slot is freed."""
    learner = learner_of()
    run(learner, ROWS, LABELS)
    before = learner.state()
    steps = [
        (ROWS[0], "new", NONE),
        ({"odd": 1e9}, None, 0),
        (None, "newer", 0),
        (ROWS[1], "0", NONE),
    ]
    weights = np.array([0, 0, np.nan, 0])
    for part in (slice(cut), slice(cut, None)):
        assert (take(learner, steps[part], weights[part]).labels == NONE).all()
    for name in ("learner", "held"):
        np.testing.assert_equal(learner.state()[name], before[name])


@pytest.mark.parametrize("weight", [-1.0, np.inf, -np.inf])
def test_an_unusable_weight_is_refused_before_any_step_is_taken(weight):
    learner = learner_of()
    with pytest.raises(BodlError, match=f"weight {weight}. Give a finite one of 0 or more"):
        run(learner, ROWS[:2], LABELS[:2], [1.0, weight])
    assert snapshot(learner) == snapshot(learner_of())


@pytest.mark.parametrize("weight", [1e300, 1e-300])
@pytest.mark.parametrize("place", [0, 1, 1000])
def test_one_wild_weight_on_a_wrong_label_does_no_lasting_harm(weight, place):
    rows, labels = plane(4000)
    labels[place], weights = str(1 - int(labels[place])), np.ones(len(rows))
    weights[place] = weight
    results = run(learner_of(), rows, labels, weights)
    assert np.isfinite(results.probabilities).all()
    assert (results.predicted == results.labels)[3000:].mean() > 0.93


@each_preset
def test_the_engines_weigh_alike(preset):
    compiled, reference = (
        run(learner_of(preset, engine, learning_rate=0.001), ROWS[:40], LABELS[:40], WEIGHTS[:40])
        for engine in ("compiled", "torch")
    )
    np.testing.assert_allclose(compiled.probabilities, reference.probabilities, atol=2e-3)
