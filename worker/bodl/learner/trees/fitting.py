"""Fits the trees with LightGBM. The result depends on the training set alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bodl.errors import BodlError
from bodl.learner.trees.forest import NODE, Forest, forest_of, no_forest
from bodl.learner.trees.silences import is_uncovered
from bodl.learner.trees.tags import LARGEST_VALUE, Tags
from bodl.learner.trees.thinning import relevance
from bodl.learner.weighting import MOST_RELATIVE
from bodl.native.arrays import Doubles, Flags, Floats, Int64s, Structs
from bodl.native.scalar_math import log

MOST_CLASSES = 12
_LEAST_CLASS_ROWS = 20
_MOST_COLUMNS, _LEAST_COLUMN_ROWS = 512, 50
_MOST_CELLS = 8_000_000  # Rows times columns.
_ROUNDS, _MOST_TREES = 100, 300
_TOTAL_RATE = 10.0  # The rate times the rounds.
_DELAY_SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_PRIOR_ROWS = 4
_OPEN_AGES = 16
_PARAMETERS = {
    "num_leaves": 31,
    "max_depth": 10,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.4,
    "lambda_l2": 10,
    "max_bin": 63,
    "extra_trees": True,  # Random thresholds cannot cut out single bursts of labels.
    "max_delta_step": 2,
    "bin_construct_sample_cnt": 10_000,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,  # Otherwise it times both ways and takes the faster.
    "verbosity": -1,
}


class TrainingSet(NamedTuple):
    """Nothing writes to these arrays while they are fitted."""

    rows: Structs
    tags: Tags
    values: Floats
    first_offer: int
    offers: int
    events: int
    seed: int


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
    classes = np.sort(commonest[counts[commonest] >= _LEAST_CLASS_ROWS][:MOST_CLASSES])
    if len(classes) < 2:
        return no_forest()
    is_used = is_covered & np.isin(rows["label"], classes)
    tags, matrix = _matrix(training, is_used)
    if not len(tags):
        return no_forest()
    rows, weights = rows[is_used], weights[is_used]
    targets = np.searchsorted(classes, rows["label"])
    biases = _biases(rows, targets, weights)
    # The trees learn each class as often as the sample has it. The biases restore the true shares.
    weights *= (counts / np.maximum(totals, 1e-300))[rows["label"]]
    offsets = _offsets(rows, targets, weights, training.events)
    trees = _boost(matrix, targets, weights, offsets, training.seed, each_round)
    return _flattened(trees, classes, biases, tags, matrix)


def _logs(positive: NDArray[Any]) -> Doubles:
    return np.reshape([log(it) for it in positive.ravel().tolist()], positive.shape)


def _matrix(training: TrainingSet, is_used: Flags) -> tuple[Tags, Floats]:
    """The features that the most rows have, and a column for each."""
    all_tags, values = training.tags[is_used], training.values[is_used]
    tags, counts = np.unique(all_tags, return_counts=True)
    counts[tags == 0] = 0
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_COLUMNS, _MOST_CELLS // len(values))]
    tags = np.sort(tags[commonest[counts[commonest] >= _LEAST_COLUMN_ROWS]])
    matrix = np.empty((len(values), len(tags)), np.float32)
    matrix[:] = np.where(tags & 1, 0, np.nan)
    for entries, their_values in zip(all_tags.T, values.T, strict=True) if len(tags) else ():
        columns = tags.searchsorted(entries).clip(max=len(tags) - 1)
        found = np.flatnonzero(tags[columns] == entries)
        matrix[found, columns[found]] = their_values[found]
    return tags, matrix


def _biases(rows: Structs, targets: Int64s, weights: Doubles) -> Doubles:
    """The log of the classes' true shares. Open windows understate them, and are a last resort."""
    is_final, classes = ~rows["is_open"], int(targets.max()) + 1
    if np.bincount(targets[is_final], minlength=classes).min() >= _LEAST_CLASS_ROWS:
        weights = weights * is_final
    return _logs(np.bincount(targets, weights))


def _age_groups(rows: Structs, events: int) -> Int64s:
    """Learned rows go by the share of delays that their age exceeds, and open ones evenly."""
    is_open, ages = rows["is_open"], events - rows["event"]
    groups = np.zeros(len(rows), np.int64)
    if len(delays := np.sort(rows["delay"][~is_open])):
        groups[:] = delays[(np.array(_DELAY_SHARES) * len(delays)).astype(int)].searchsorted(ages)
    ranks = np.sort(ages[is_open]).searchsorted(ages[is_open])
    groups[is_open] = len(_DELAY_SHARES) + 1 + ranks * _OPEN_AGES // max(len(ranks), 1)
    return groups


def _offsets(rows: Structs, targets: Int64s, weights: Doubles, events: int) -> Doubles:
    """[row, class]: the log of the classes' shares among the rows of about the same age.

    Of recent events, only those with a quick label are here, and they lean to the class that is
    reported soonest. The trees start from these offsets, so they need not explain that lean by
    whichever feature tells the time. They predict without them.

    Open windows lean the other way, as their labels may be yet to come. A group of them that has
    had no real label at all is explained by its offset, and so its silence teaches nothing.
    """
    ages = _age_groups(rows, events)
    classes = int(targets.max()) + 1
    counts = np.bincount(ages * classes + targets, weights, (int(ages.max()) + 1) * classes)
    smoothed = counts.reshape(-1, classes) + _PRIOR_ROWS * np.bincount(targets) / len(targets)
    offsets: Doubles = _logs(smoothed)[ages]
    return offsets


def _lightgbm() -> Any:
    """Importing it takes a second, which a short stream never needs."""
    try:
        import lightgbm
    except OSError as error:
        raise BodlError(
            f"The trees cannot be fitted, as LightGBM does not load: {error}. Install OpenMP, "
            "which is the package libgomp1 on Debian and Ubuntu, and libomp in Homebrew."
        ) from error
    return lightgbm


def _boost(
    matrix: Floats,
    targets: Int64s,
    weights: Doubles,
    offsets: Doubles,
    seed: int,
    each_round: Callable[[Any], None],
) -> list[dict[str, Any]]:
    """A tree for each round and class, in that order. Of two classes, only the second has any."""
    lightgbm, classes = _lightgbm(), offsets.shape[1]
    if classes == 2:
        rounds, offsets = _ROUNDS, offsets[:, 1] - offsets[:, 0]
        own: dict[str, Any] = {"objective": "binary"}
    else:
        rounds, own = _MOST_TREES // classes, {"objective": "multiclass", "num_class": classes}
    parameters = _PARAMETERS | own | {"learning_rate": _TOTAL_RATE / rounds, "seed": seed}
    rows = lightgbm.Dataset(matrix, targets, weight=weights, init_score=offsets)
    booster = lightgbm.train(
        parameters, rows, rounds, callbacks=[each_round], keep_training_booster=True
    )
    return [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]


def _flattened(
    trees: list[dict[str, Any]],
    classes: Int64s,
    biases: Doubles,
    tags: Tags,
    matrix: Floats,
) -> Forest:
    used: dict[int, int] = {}  # The forest's column for each of the matrix's that a node reads.
    queue, nodes = [(tree, 0) for tree in trees], []
    for number, (node, depth) in enumerate(queue):
        if "leaf_value" in node:
            nodes.append((0, np.inf, number, node["leaf_value"]))
            continue
        column = used.setdefault(node["split_feature"], len(used))
        place = 2 * column + (not node["default_left"])
        nodes.append((place, _rounded_down(node["threshold"]), len(queue), 0.0))
        queue += [(node["left_child"], depth + 1), (node["right_child"], depth + 1)]
    blanks = [_blank(matrix[:, column], int(tags[column])) for column in used]
    targets = np.arange(len(trees)) % len(classes) if len(classes) > 2 else np.ones(len(trees))
    return forest_of(
        queue[-1][1],
        nodes=np.array(nodes, NODE),
        targets=targets.astype(np.int32),
        classes=classes.astype(np.int32),
        biases=biases.astype(np.float32),
        tags=tags[list(used)],
        blank_row=np.array(blanks, np.float32).ravel(),
    )


def _rounded_down(threshold: float) -> float:
    rounded = np.float32(min(max(threshold, -2 * LARGEST_VALUE), 2 * LARGEST_VALUE))
    below = np.nextafter(rounded, np.float32(-np.inf))
    return float(below if float(rounded) > threshold else rounded)


def _blank(column: Floats, tag: int) -> tuple[float, float]:
    """What stands for an absent feature. A number that no row lacked is taken to be typical."""
    if tag & 1:
        return 0.0, 0.0
    if np.isnan(column).any():
        return -np.inf, np.inf
    median = float(np.partition(column, len(column) // 2)[len(column) // 2])
    return median, median
