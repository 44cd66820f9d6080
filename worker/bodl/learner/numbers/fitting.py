"""Fits the trees for a number with LightGBM. The result depends on the training set alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bodl.learner.numbers.estimates import FIELDS, LOWER, MEAN, UPPER, VALUE
from bodl.learner.numbers.forest import COMPRESSED, TERM, NumberForest, no_number_forest
from bodl.learner.numbers.sample import relevance
from bodl.learner.numbers.spread import limits_of
from bodl.learner.trees.booster import PARAMETERS, flattened, load_lightgbm, matrix_of
from bodl.learner.trees.tags import Tags
from bodl.learner.weighting import MOST_RELATIVE
from bodl.native.arrays import Doubles, Flags, Floats, Structs

_BULK_PARAMETERS = {
    "objective": "huber",
    "alpha": 0.3,
    "num_iterations": 150,
    "learning_rate": 0.15,
}
_MEDIAN_PARAMETERS = {"objective": "l1", "num_iterations": 12, "learning_rate": 0.2}
_GAP_PARAMETERS = {"num_iterations": 24, "learning_rate": 0.18, "min_data_in_leaf": 200}
_LEAST_EXPLAINED = 1 / 3  # Of the absolute error. A weaker line is not trusted beyond the labels.
_STEADY = 0.7
_MOST_TERMS, _LEAST_GAIN, _LINE_ROWS, _CANDIDATES = 4, 0.02, 4096, 8


class NumberTrainingSet(NamedTuple):
    """Nothing writes to these arrays while they are fitted."""

    rows: Structs
    tags: Tags
    values: Floats
    interval: float
    seed: int


def fit(training: NumberTrainingSet, each_round: Callable[[Any], None]) -> NumberForest:
    rows, lightgbm = training.rows, load_lightgbm()
    tags, matrix = matrix_of(training.tags, training.values)
    weights = (rows["weight"] / np.sort(rows["weight"])[len(rows) // 2]).clip(max=MOST_RELATIVE)
    weights *= relevance(rows)
    weights /= weights.mean()
    terms, errors = _line(matrix, tags, _tamed(rows["number"]), weights)
    starts = np.zeros(len(FIELDS))
    starts[VALUE] = _weighted_quantile(errors, weights, 0.5)
    errors -= starts[VALUE]
    if not len(tags):
        return no_number_forest()
    unit = float(np.abs(errors).mean()) or 1.0
    errors /= unit
    parameters = PARAMETERS | {"seed": training.seed, "max_delta_step": 0, "extra_trees": False}
    parameters |= {"boost_from_average": False, "feature_pre_filter": False, "min_data_in_leaf": 50}
    parameters["feature_contri"] = np.where(_tells_the_time(matrix, rows), 0.0, 1.0).tolist()
    table = lightgbm.Dataset(matrix, errors, weight=weights, params=parameters)
    trees: list[dict[str, Any]] = []
    fields: list[int] = []

    def boost(field: int, targets: Doubles, own: dict[str, Any]) -> Any:
        table.set_label(targets)
        booster = lightgbm.train(
            parameters | own, table, callbacks=[each_round], keep_training_booster=True
        )
        trees.extend(it["tree_structure"] for it in booster.dump_model()["tree_info"])
        fields.extend([field] * (len(trees) - len(fields)))
        return booster

    # Most of the value is learned with long tails drawn in, which is quicker and closer than L1.
    compressed = np.sign(errors) * (np.sqrt(1 + 2 * np.abs(errors)) - 1)
    fitted = boost(COMPRESSED, compressed, _BULK_PARAMETERS).predict(matrix, num_threads=1)
    errors = errors - fitted * (1 + np.abs(fitted) / 2)
    median = boost(VALUE, errors, _GAP_PARAMETERS | _MEDIAN_PARAMETERS)
    errors = errors - median.predict(matrix, num_threads=1)
    for field, share in (LOWER, (1 - training.interval) / 2), (UPPER, (1 + training.interval) / 2):
        starts[field] = _weighted_quantile(errors, weights, share)
        own = {"objective": "quantile", "alpha": share}
        boost(field, errors - starts[field], _GAP_PARAMETERS | own)
    starts[MEAN] = (errors * weights).mean()
    boost(MEAN, errors - starts[MEAN], _GAP_PARAMETERS | {"objective": "l2"})
    starts[MEAN:] *= unit
    flat = flattened(trees, np.arange(len(FIELDS)), np.zeros(0), tags, matrix)
    return NumberForest(flat._replace(targets=np.array(fields, np.int32)), terms, starts, unit)


def _weighted_quantile(values: Doubles, weights: Doubles, share: float) -> float:
    order = np.argsort(values, kind="stable")
    place = weights[order].cumsum().searchsorted(share * weights.sum())
    return float(values[order[min(place, len(order) - 1)]])


def _tells_the_time(matrix: Floats, rows: Structs) -> Flags:
    """By column, whether it only rises or only falls, as an entity's age does.

    A split on one would learn the last days' luck, and hold it to be true from then on.
    """
    values = matrix[np.argsort(rows["event"], kind="stable")[:: 1 + len(rows) // _LINE_ROWS]]
    earlier, later = values[: len(values) // 2], values[len(values) - len(values) // 2 :]
    rises, falls = (later > earlier).sum(axis=0), (later < earlier).sum(axis=0)
    is_steady: Flags = np.abs(rises - falls) > _STEADY * np.maximum(rises + falls, len(later) // 4)
    return is_steady


def _tamed(numbers: Doubles) -> Doubles:
    tamed: Doubles = numbers.clip(*limits_of(np.sort(numbers)))
    return tamed


def _line(
    matrix: Floats, tags: Tags, numbers: Doubles, weights: Doubles
) -> tuple[Structs, Doubles]:
    """Its terms, and the errors that it leaves. Each term must lower their mean size markedly."""
    some = slice(None, None, 1 + len(numbers) // _LINE_ROWS)
    terms = np.zeros(len(tags), TERM)
    terms["tag"] = tags
    for column in np.flatnonzero(tags & 1 == 0).tolist():
        known = np.sort(matrix[some, column].astype(np.float64))
        if len(known := known[~np.isnan(known)]):
            low, high = known[len(known) // 1000], known[-1 - len(known) // 1000]
            terms[column] = tags[column], known[len(known) // 2], 0, 2 * low - high, 2 * high - low
    columns = np.array([_offsets(matrix[some, at], it) for at, it in enumerate(terms)])
    errors, weights = numbers[some].copy(), weights[some]
    # A term may be chosen again, which mends its slope beside the others.
    for _ in range(4 * _MOST_TERMS if len(terms) else 0):
        errors -= _weighted_quantile(errors, weights, 0.5)
        loss = (np.abs(errors) * weights).sum()
        pulls = np.abs((columns * (np.sign(errors) * weights)).sum(axis=1))
        pulls /= np.maximum((np.abs(columns) * weights).sum(axis=1), 1e-100)
        tried = []
        for column in np.argsort(-pulls, kind="stable")[:_CANDIDATES].tolist():
            if (is_set := columns[column] != 0).any():
                offsets = columns[column, is_set]
                pull = weights[is_set] * np.abs(offsets)
                slope = _weighted_quantile(errors[is_set] / offsets, pull, 0.5)
                left = (np.abs(errors - slope * columns[column]) * weights).sum()
                tried.append((left, column, slope))
        if not tried or min(tried)[0] >= (1 - _LEAST_GAIN) * loss:
            break
        _, column, slope = min(tried)
        terms["slope"][column] += slope
        errors -= slope * columns[column]
    spread = np.abs(numbers[some] - _weighted_quantile(numbers[some], weights, 0.5))
    errors -= _weighted_quantile(errors, weights, 0.5)
    if (np.abs(errors) * weights).sum() > (1 - _LEAST_EXPLAINED) * (spread * weights).sum():
        return terms[:0], numbers.copy()
    errors, used = numbers.copy(), np.flatnonzero(terms["slope"])
    for column in used.tolist():
        errors -= terms["slope"][column] * _offsets(matrix[:, column], terms[column])
    return terms[used], errors


def _offsets(values: Floats, term: Any) -> Doubles:
    """From the term's centre. A missing value has none."""
    offsets = values.astype(np.float64).clip(term["lowest"], term["highest"]) - term["centre"]
    return np.where(np.isnan(offsets), 0.0, offsets)
