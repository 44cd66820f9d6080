"""The sample is fair and bounded, and the flat trees are LightGBM's."""

import lightgbm
import numpy as np
import pytest

from bodl.learner.trees import fitting
from bodl.learner.trees.delays import Arrival, arrival_of
from bodl.learner.trees.fitting import MOST_CLASSES, TrainingSet
from bodl.learner.trees.forest import forest_vote
from bodl.learner.trees.generations import averaged
from bodl.learner.trees.sample import ROW, fitted_rows
from bodl.learner.trees.thinning import relevance, thinned
from bodl.native.simd import LANES
from tests.learner.trees.helpers import hurry, sample_of


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    hurry(monkeypatch)


def training_set(matrix, labels, events=None, delays=0):
    """NaN is an absent feature. Rows are all of one offer, so none has faded."""
    count, width = matrix.shape
    rows = np.zeros(count, ROW)
    rows["label"], rows["weight"], rows["chance"], rows["delay"] = labels, 1, 1, delays
    rows["event"] = np.arange(count) if events is None else events
    tags = ((4 * np.arange(1, width + 1) + 2) * ~np.isnan(matrix)).astype(np.uint32)
    events, arrival = int(rows["event"].max()) + 1, Arrival(False, False, 0, 0)
    return TrainingSet(rows, tags, matrix.astype(np.float32), 0, 0, events, 0, arrival)


def fitted(training):
    return fitting.fit(training, lambda _: None)


def votes(forest, matrix, classes):
    out = np.zeros((len(matrix), classes, LANES), "f4")
    keys = np.arange(1, matrix.shape[1] + 1, dtype=np.uint64) << np.uint64(34)
    for row, vote in zip(matrix, out, strict=True):
        forest_vote(forest, keys, row, classes, vote.ravel())
    return out[:, :, 0]


@pytest.mark.parametrize("classes", [2, 4])
def test_the_kernel_gives_what_lightgbm_does(monkeypatch, classes):
    random, boosters, train = np.random.default_rng(0), [], lightgbm.train
    monkeypatch.setattr(
        lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[0]
    )
    matrix = random.normal(size=(2000, 3)).round(1)
    labels = (matrix[:, 0] > 0) + 2 * (matrix[:, 1] * matrix[:, 2] > 0)
    matrix[(random.random(2000) < 0.3) & (labels == 1), 2] = np.nan
    matrix, labels = matrix.astype(np.float32).astype(float), labels % classes
    found = votes(forest := fitted(training_set(matrix, labels)), matrix, classes)
    scores = boosters[0].predict(matrix, raw_score=True, num_threads=1)
    odds = np.exp(np.c_[0 * scores, scores] if classes == 2 else scores) * np.exp(forest.biases)
    np.testing.assert_allclose(found, odds / odds.sum(axis=1, keepdims=True), atol=1e-4)
    np.testing.assert_allclose(found.mean(axis=0), np.bincount(labels) / 2000, atol=0.01)


def test_the_last_fits_vote_by_a_weighted_mean_of_their_log_odds():
    matrix = np.random.default_rng(0).normal(size=(600, 3))
    older = np.c_[np.full(600, np.nan), matrix[:, 1:]]
    forests = [
        fitted(training_set(matrix, (matrix[:, 0] > 0) * 1)),
        fitted(training_set(older, (matrix[:, 2] > 1) * 1)),
    ]
    new, old, both = (np.diff(np.log(votes(it, matrix, 2))) for it in (*forests, averaged(forests)))
    np.testing.assert_allclose(both, (4 * new + 3 * old) / 7, atol=1e-3)


def test_a_number_that_recent_events_lack_is_not_split_on():
    matrix = np.random.default_rng(0).normal(size=(2000, 2))
    labels, matrix[1800:, 0] = (matrix.sum(axis=1) > 0) * 1, np.nan
    assert fitted(training_set(matrix, labels)).tags.tolist() == [10]


def test_a_class_that_is_reported_sooner_is_not_taken_for_the_class_of_recent_events():
    """The only feature tells the time. Of the newest third, only positives have come."""
    random = np.random.default_rng(0)
    labels, events = (random.random(6000) < 0.2).astype(int), np.arange(6000)
    delays = random.integers(50, size=6000) + np.where(labels, 0, 2000)
    came = events + delays < 6000
    training = training_set(events[came, None] * 1.0, labels[came], events[came], delays[came])
    arrived = training.rows[np.argsort((events + delays)[came])]
    training = training._replace(arrival=arrival_of(arrived, was_uneven=False, leaned=False))
    assert labels[came][-300:].all() and training.arrival.leans
    assert 0.15 < votes(fitted(training), np.array([[6001.0]]), 2)[0, 1] < 0.5


def test_only_the_commonest_classes_have_trees():
    labels = np.repeat(np.arange(20), np.arange(30, 50))
    found = votes(fitted(training_set(labels[:, None] * 1.0, labels)), np.array([[19.0]]), 20)[0]
    assert np.flatnonzero(found).tolist() == list(range(20 - MOST_CLASSES, 20))


@pytest.mark.parametrize("matrix", [np.ones((200, 1)), np.full((200, 1), np.nan)])
def test_features_that_say_nothing_give_no_split(matrix):
    assert fitted(training_set(matrix, np.arange(200) % 2)).depth == 0


@pytest.mark.parametrize(
    ("one_in", "kept_rows"),
    [(100, [4000, 120]), (12, [5000, 1000]), (4, [fitted_rows(500) - 3000, 3000])],
)
def test_thinning_keeps_every_rare_row_and_each_classes_total_weight(one_in, kept_rows):
    labels = (np.arange(12_000) % one_in == 0).astype(int)
    whole = sample_of(labels.tolist(), width=500)
    totals = np.bincount(labels, relevance(whole.rows, 0, 12_000))
    kept = thinned(whole, 0, 0)
    rows = kept.rows
    assert np.bincount(rows["label"]).tolist() == kept_rows
    assert np.array_equal(kept.values[:, 0], rows["offer"])
    weights = relevance(rows, 0, 12_000) / rows["chance"]
    np.testing.assert_allclose(np.bincount(rows["label"], weights), totals, rtol=0.03)
