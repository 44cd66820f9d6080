"""What the default preset promises about its predictions."""

import numpy as np
import pytest

from bodl.learner.presets import RECIPES
from harness.scoring import no_change, prequential, score
from harness.streams import Stream
from tests.learner.helpers import delayed, learner_of, plane, right, run, take


@pytest.mark.parametrize("stay", [0.9, 0.99, 0.999])
@pytest.mark.parametrize("delay", [0, 100])
def test_never_below_repeating_the_last_label(stay, delay):
    """With useless features and a label that seldom changes, it is within 0.15 points."""
    rows, _ = plane(10_000)
    truth = (np.random.default_rng(3).random(len(rows)) > stay).cumsum() % 3
    if delay and stay < 0.995:
        truth = truth[np.arange(len(rows)) // 100]
    results = take(learner_of(), delayed(rows, [str(label) for label in truth], delay))
    hits = (results.predicted == results.labels)[results.labels >= 0]
    repeats = truth[delay + 1 : len(hits)] == truth[: len(hits) - delay - 1]
    assert hits.sum() >= repeats.sum() - 0.0015 * len(hits)


@pytest.mark.parametrize(("change", "delay"), [(0.005, 100), (0.001, 500)])
def test_a_few_lucky_runs_do_not_win_the_mixer_over(change, delay):
    """Whole runs are won or lost by chance. Taken as independent, they cost 4 to 5 points."""
    losses = []
    for random in map(np.random.default_rng, range(8)):
        labels = (random.random(10_000) < change).cumsum() % 2
        stream = Stream.of_numbers("runs", random.normal(size=(10_000, 4)), labels)
        losses.append(no_change(stream, delay).accuracy - score(stream, delay).accuracy)
    assert np.mean(losses) < 0.0075 and max(losses) < 0.025


def test_the_last_label_gives_way_where_features_tell_the_label():
    """Although the label outlasts its delay."""
    random = np.random.default_rng(0)
    labels = (random.random(20_000) < 0.005).cumsum() % 2
    stream = Stream.of_numbers("runs", (labels + 0.1 * random.normal(size=20_000))[:, None], labels)
    assert score(stream, 100).wrong[3000:].mean() < 0.001


def test_a_chance_run_of_errors_is_not_taken_for_a_new_concept():
    """It gets the cautious step. The bold one would forget a model that is right."""
    random = np.random.default_rng(0)
    points = random.normal(size=(150_000, 3))
    labels = (points[:, 0] + points[:, 1] > 0) != (random.random(len(points)) < 0.3)
    learner = learner_of()
    scores = prequential(learner, Stream.of_numbers("steady", points, labels))
    assert scores.bilevel_steps > 0
    assert learner.model.memory.counters["concept_step"] == 0
    assert scores.alerts == ()


def test_probabilities_are_calibrated():
    """Among the records given about p, the true probability is p to within 0.02."""
    random = np.random.default_rng(0)
    points = random.normal(size=(12_000, 3))
    chance = 1 / (1 + np.exp(-points @ [1.5, -1.0, 0.0]))
    learner = learner_of()
    results = run(learner, points.tolist(), [str(y) for y in random.random(12_000) < chance])
    stated = results.probabilities[:, learner.classes.index("True")]
    tenths = (stated * 10).astype(int)
    assert np.abs(np.bincount(tenths, stated - chance)).sum() / len(chance) < 0.02
    assert stated.std() > 0.9 * chance.std()


def _rare_stream():
    points = np.random.default_rng(0).normal(size=(30_000, 4))
    return points.tolist(), np.where(points[:, 0] + points[:, 1] > 3.64, "fraud", "fine")


def test_a_rare_class_is_found_and_kept_in_memory():
    """At 0.5% positives the model does not settle for "never"."""
    rows, labels = _rare_stream()
    learner = learner_of()
    hits = right(learner, rows, labels.tolist())
    fraud = labels == "fraud"
    assert fraud.mean() < 0.006 and hits[10_000:][fraud[10_000:]].mean() > 0.7
    assert learner.model.memory.classes["episodic"][1] == fraud.sum()


@pytest.mark.parametrize(
    ("choice", "least"),
    [({"thresholds": {"fraud": 0.05}}, 0.05), ({"class_weights": {"fraud": 9}}, 0.1)],
)
def test_thresholds_and_weights_move_the_decision_alone(choice, least):
    """The class is predicted just where its probability is high enough. Learning is the same."""
    rows, labels = _rare_stream()
    plain, eager = (
        run(learner_of(**each), rows[:8000], labels[:8000].tolist()) for each in ({}, choice)
    )
    assert np.array_equal(plain.probabilities, eager.probabilities)
    assert np.array_equal(eager.predicted == 1, eager.probabilities[:, 1] >= least)
    assert (eager.predicted == 1).sum() > (plain.predicted == 1).sum()


def _concepts(order, seed):
    random = np.random.default_rng(seed)
    centres, meanings = random.normal(size=(30, 6)), random.integers(4, size=(3, 30))
    clusters = random.integers(30, size=2000 * len(order))
    points = centres[clusters] + 0.3 * random.normal(size=(len(clusters), 6))
    return points.tolist(), [str(y) for y in meanings[np.repeat(order, 2000), clusters]]


def test_the_bilevel_step_cuts_errors_after_a_change():
    """By a fifth, over the 1,000 records that follow each change."""
    errors = {True: 0, False: 0}
    for seed in range(3):
        rows, labels = _concepts([0, 1, 2, 0], seed)
        for bilevel in errors:
            learner = learner_of(recipe=RECIPES["default"]._replace(bilevel=bilevel))
            errors[bilevel] += (~right(learner, rows, labels)).reshape(4, 2000)[1:, :1000].sum()
    assert errors[True] < 0.8 * errors[False]


def test_a_returning_concept_is_recalled():
    """The episodes chosen for replay are those of the concept that came back."""
    rows, labels = _concepts([0, 1, 0], seed=0)
    learner = learner_of()
    run(learner, rows[:4200], labels[:4200])
    memory = learner.model.memory
    steps = memory.kept["step"][memory.recalled[: memory.counters["recalled"][0]]]
    assert len(steps) > 200 and np.mean((steps < 2000) | (steps >= 4000)) > 0.9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_hedge_is_a_floored_distribution_that_moves(preset):
    """Every head keeps a share."""
    learner = learner_of(preset)
    run(learner, *plane(3000))
    hedge = learner.depth_weights()
    assert hedge.sum() == pytest.approx(1) and hedge.min() > 0.15 / len(hedge)
    assert hedge.max() > 1.05 * hedge.min()


@pytest.mark.parametrize(("stretch", "seed"), [(400, 0), (3000, 1), (3000, 2), (12_000, 3)])
def test_a_stretch_of_new_classes_does_not_wipe_out_the_old_ones(stretch, seed):
    """The longest outlasts the recent records, and moves every column's mean."""
    random = np.random.default_rng(seed)
    truth = np.concatenate([random.integers(2, size=3200), random.integers(2, 4, stretch)])
    points = 3 * random.normal(size=(4, 8))[truth] + random.normal(size=(len(truth), 8))
    learner = learner_of(seed=seed)
    assert (
        right(learner, points[200:].tolist(), truth[200:].astype(str).tolist())[-200:].mean() > 0.95
    )
    predicted = run(learner, points[:200].tolist(), [None] * 200).predicted
    assert np.mean(np.array(learner.classes, int)[predicted] == truth[:200]) > 0.9
