"""Scores kept in bounded memory equal those worked out from every prediction."""

import numpy as np
import pytest

from bodl.evaluation.history import History
from bodl.evaluation.scores import Scores


def average_precision(is_own, chances):
    ranked = is_own[np.argsort(-chances)]
    return (np.cumsum(ranked) / np.arange(1, len(ranked) + 1))[ranked].mean()


@pytest.mark.parametrize(("seed", "classes", "sharpness"), [(0, 2, 1), (1, 3, 3), (2, 10, 2)])
def test_every_figure_equals_its_definition(seed, classes, sharpness):
    chance = np.random.default_rng(seed)
    labels = chance.integers(classes, size=3000).astype(np.int32)
    odds = np.exp(sharpness * (chance.normal(size=(3000, classes)) + np.eye(classes)[labels]))
    chances = (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)
    predicted = chances.argmax(axis=1).astype(np.int32)
    scores = Scores()
    for part in np.array_split(np.arange(3000), [0, 1, 700]):
        scores.add(labels[part], predicted[part], chances[part])

    right, confidence = predicted == labels, chances.max(axis=1).astype(float)
    bins = np.minimum((confidence * 10).astype(int), 9)
    gaps = [abs((right - confidence)[bins == index].sum()) for index in range(10)]
    losses = -np.log(np.maximum(chances[np.arange(3000), labels], 1e-7))
    assert scores.accuracy == right.mean()
    assert scores.log_loss == pytest.approx(losses.mean(), rel=1e-5)
    assert scores.calibration_error == pytest.approx(sum(gaps) / 3000)
    assert len(scores.by_class()) == classes
    for index, score in scores.by_class().items():
        own = labels == index
        precision, recall = right[predicted == index].mean(), right[own].mean()
        f1 = 2 * precision * recall / (precision + recall)
        assert score[:4] == pytest.approx((own.sum(), precision, recall, f1))
        assert score.pr_auc == pytest.approx(average_precision(own, chances[:, index]), abs=0.002)


def test_a_late_class_ranks_below_earlier_rows():
    scores = Scores()
    scores.add(np.int32([0, 0]), np.int32([0, 0]), np.float32([[1], [1]]))
    scores.add(np.int32([1]), np.int32([0]), np.float32([[1]]))
    assert scores.accuracy == 2 / 3
    assert scores.log_loss == pytest.approx(-np.log(1e-7) / 3)
    assert scores.by_class()[1][:5] == (1, 0, 0, 0, 1 / 3)
    assert scores.calibration() == [(3, 1, 2 / 3)]


def test_a_history_gets_coarser_and_not_longer():
    history = History()
    for start in range(0, 1_000_000, 200):
        rows = np.arange(start, start + 200)
        history.add(rows, rows < 500_000, rows % 4 == 0)
        history.add_weights(start + 200, np.float32([0.25, 0.75]))
    ends, accuracy, no_change = history.rolling(2)
    assert 256 <= len(ends) <= 512 and 100 < len(history.weights) <= 512
    assert (history.weights[0][0], history.weights[-1][0]) == (200, 1_000_000)
    assert set(accuracy[ends < 500_000]) == {1} and set(accuracy[ends > 506_000]) == {0}
    assert set(no_change) == {0.25}


def test_the_table_of_thresholds_is_exact():
    chance = np.random.default_rng(0)
    positive = np.round(chance.random(5000) ** 3, 2).astype(np.float32)
    labels = (chance.random(5000) < positive).astype(np.int32)
    scores = Scores()
    scores.add(labels, (positive > 0.5).astype(np.int32), np.column_stack((1 - positive, positive)))
    for row in scores.thresholds(1):
        flagged = positive.astype(float) >= row.threshold
        assert row[1:4] == (flagged.sum(), labels[flagged].sum(), labels[~flagged].sum())
    assert scores.by_class()[1].calibration_ratio == pytest.approx(positive.sum() / labels.sum())
    assert all(abs(one.confidence - one.accuracy) < 0.1 for one in scores.class_calibration(1))
