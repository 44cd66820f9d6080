"""Fits the trees with LightGBM. The result depends on the training set alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bodl.learner.trees import delays
from bodl.learner.trees.booster import (
    LEAST_COLUMN_ROWS,
    PARAMETERS,
    flattened,
    load_lightgbm,
    matrix_of,
)
from bodl.learner.trees.forest import Forest, no_forest
from bodl.learner.trees.silences import is_uncovered
from bodl.learner.trees.tags import Tags
from bodl.learner.trees.thinning import relevance
from bodl.learner.weighting import MOST_RELATIVE
from bodl.native.arrays import Doubles, Flags, Floats, Int64s, Structs
from bodl.native.jit import kernel
from bodl.native.scalar_math import log

MOST_CLASSES = 12
_ROUNDS, _MOST_TREES = 80, 180
_TOTAL_RATE = 9.0  # The rate times the rounds.
_RECENT_SHARE = 0.05
_RUN, _DISTRUST, _LATE_EVENTS = 64, 10.0, 1000
_TREE_SIZE = {"num_leaves": 16, "max_depth": 7}
_ROUGH_ROUNDS = 12
_ROUGH = {"objective": "l2", "learning_rate": 0.4, "feature_fraction": 1, "extra_trees": False}


class TrainingSet(NamedTuple):
    """Nothing writes to these arrays while they are fitted."""

    rows: Structs
    tags: Tags
    values: Floats
    first_offer: int
    offers: int
    events: int
    seed: int
    arrival: delays.Arrival


def fit(training: TrainingSet, each_round: Callable[[Any], None]) -> Forest:
    """There are no trees unless two classes have enough rows."""
    rows = training.rows
    weights = rows["weight"] / np.float64(np.sort(rows["weight"])[len(rows) // 2])
    weights = weights.clip(1 / MOST_RELATIVE**2, MOST_RELATIVE) / rows["chance"]
    weights *= relevance(rows, training.first_offer, training.offers)
    is_covered = ~is_uncovered(rows, training.events)
    labels = rows["label"][is_covered]
    counts, totals = np.bincount(labels), np.bincount(labels, weights[is_covered])
    commonest = np.argsort(-totals, kind="stable")
    classes = np.sort(commonest[counts[commonest] >= delays.LEAST_CLASS_ROWS][:MOST_CLASSES])
    if len(classes) < 2:
        return no_forest()
    is_used = is_covered & np.isin(rows["label"], classes)
    tags, matrix = matrix_of(
        training.tags[is_used], training.values[is_used], _obsolete_tags(training)
    )
    if not len(tags):
        return no_forest()
    rows, true_weights, events = rows[is_used], weights[is_used], training.events
    targets, arrival = np.searchsorted(classes, rows["label"]), training.arrival
    # The trees learn each class as often as the sample has it. The biases restore the true shares.
    weights = true_weights * (counts / np.maximum(totals, 1e-300))[rows["label"]]
    boosting = _Boosting(matrix, training.seed, each_round)
    # Every other fit takes the best thresholds. Fits that err in different ways have a better mean.
    boosting.parameters["extra_trees"] = arrival.leans or bool(training.seed % 2)
    come = np.ones((len(rows), len(classes)))
    if not arrival.is_uneven and np.median(rows["delay"]) >= _LATE_EVENTS:
        boosting.parameters["feature_contri"] = _trust_by_pace(matrix, rows)
    if arrival.leans:
        is_shown = delays.is_old(rows, events) & (rows["label"] == arrival.slowest)
        usual = boosting.expected(delays.doublings(rows["delay"]), is_shown)
        come = delays.chances_to_have_come(rows, targets, events, usual)
    groups = delays.age_groups(rows, events, arrival)
    first_odds = come * delays.factors_to_fit(come, groups, targets, weights)[groups]
    booster = boosting.classifier(targets, weights, _logs(first_odds))
    lately = delays.is_lately_learned(rows, targets)
    biases = _biases(booster, matrix[lately], targets[lately], true_weights[lately])
    trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    forest = flattened(trees, classes, biases, tags, matrix)
    if arrival.leans and not rows["is_open"].all():
        usual_odds = np.bincount(targets[lately], weights[lately])
        leans = first_odds / usual_odds
        return forest._replace(replays=delays.fair_replays(rows, targets, events, leans))
    return forest


def _biases(booster: Any, matrix: Floats, targets: Int64s, weights: Doubles) -> Doubles:
    """With them, the trees give these rows' classes the shares that they have."""
    odds = booster.predict(matrix, num_threads=1)
    odds = (np.stack((1 - odds, odds), axis=1) if odds.ndim == 1 else odds) + 1e-12
    return _logs(delays.factors_to_fit(odds, np.zeros(len(odds), np.int64), targets, weights)[0])


def _logs(positive: NDArray[Any]) -> Doubles:
    logs = np.array(positive, np.float64, order="C")
    _take_logs(logs.reshape(-1))
    return logs


@kernel
def _take_logs(numbers: Doubles) -> None:
    for at in range(len(numbers)):
        numbers[at] = log(numbers[at])


def warm_up() -> None:
    ones = np.ones((LEAST_COLUMN_ROWS, 1), np.float32)
    matrix_of(ones.astype(np.uint32), ones)
    _logs(np.ones(1))


def _obsolete_tags(training: TrainingSet) -> Tags:
    """Numbers that recent events lack. A split on one would only tell old rows from new."""
    events = training.rows["event"]
    recent = training.tags[events >= np.quantile(events, 1 - _RECENT_SHARE)]
    tags, counts = np.unique(training.tags, return_counts=True)
    is_common = counts * _RECENT_SHARE >= delays.LEAST_CLASS_ROWS
    obsolete: Tags = tags[is_common & (tags & 1 == 0) & ~np.isin(tags, recent)]
    return obsolete


def _trust_by_pace(matrix: Floats, rows: Structs) -> list[float]:
    """By column, a factor for its gain. One that is alike in neighbouring events tells the time."""
    runs = np.argsort(rows["event"], kind="stable")[: len(rows) // _RUN * _RUN].reshape(-1, _RUN)
    values = np.nan_to_num(matrix[runs[:: len(runs) // 128 + 1]], nan=-np.inf)
    highs = (values > np.sort(values[:, 0], axis=0)[len(values) // 2]).sum(axis=1)
    total, count = highs.sum(axis=0), len(highs)
    between = count * (highs * highs).sum(axis=0) - total * total
    slowness = between / np.maximum(total * (count * _RUN - total), 1)
    trust: list[float] = (1 / (1 + _DISTRUST * slowness)).tolist()
    return trust


class _Boosting:
    """Fits on one matrix, which LightGBM sorts into bins only once."""

    def __init__(self, matrix: Floats, seed: int, each_round: Callable[[Any], None]) -> None:
        self.parameters: dict[str, Any] = PARAMETERS | _TREE_SIZE | {"seed": seed}
        self._matrix, self._each_round = matrix, each_round
        self._rows = load_lightgbm().Dataset(matrix, params=self.parameters).construct()

    def _train(self, labels: NDArray[Any], weights: Doubles, rounds: int, **own: Any) -> Any:
        self._rows.set_label(labels).set_field("weight", weights)
        return load_lightgbm().train(
            self.parameters | own,
            self._rows,
            rounds,
            callbacks=[self._each_round],
            keep_training_booster=True,
        )

    def expected(self, numbers: Doubles, is_shown: Flags) -> Doubles:
        """Roughly, for every row, as learned from those that are shown."""
        if is_shown.sum() < LEAST_COLUMN_ROWS:
            return np.zeros(len(numbers))
        booster = self._train(numbers, is_shown.astype(np.float64), _ROUGH_ROUNDS, **_ROUGH)
        found: Doubles = booster.predict(self._matrix, num_threads=1)
        return found

    def classifier(self, targets: Int64s, weights: Doubles, offsets: Doubles) -> Any:
        """It has a tree for each round and class. Of two classes, only the second has any."""
        if (classes := offsets.shape[1]) == 2:
            rounds, offsets = _ROUNDS, offsets[:, 1] - offsets[:, 0]
            own: dict[str, Any] = {"objective": "binary"}
        else:
            rounds, own = _MOST_TREES // classes, {"objective": "multiclass", "num_class": classes}
        self._rows.set_init_score(offsets)
        return self._train(targets, weights, rounds, learning_rate=_TOTAL_RATE / rounds, **own)
