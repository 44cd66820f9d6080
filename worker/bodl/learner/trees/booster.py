"""The way to LightGBM and back: a sample as its matrix, and its trees as a flat forest."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bodl.errors import BodlError
from bodl.learner.trees.forest import NODE, Forest, forest_of
from bodl.learner.trees.tags import LARGEST_VALUE, Tags
from bodl.native.arrays import Doubles, Floats, Int64s
from bodl.native.jit import kernel

_MOST_COLUMNS, LEAST_COLUMN_ROWS = 512, 50
_MOST_CELLS = 8_000_000  # Rows times columns.
PARAMETERS = {
    "num_leaves": 31,
    "max_depth": 10,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.4,
    "lambda_l2": 10,
    "max_bin": 63,
    "extra_trees": True,  # Random thresholds cannot cut out single bursts of labels.
    "max_delta_step": 2,
    "bin_construct_sample_cnt": 4000,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,  # Otherwise it times both ways and takes the faster.
    "verbosity": -1,
}


def load_lightgbm() -> Any:
    """Importing it takes a second, which a short stream never needs."""
    try:
        import lightgbm
    except OSError as error:
        raise BodlError(
            f"The trees cannot be fitted, as LightGBM does not load: {error}. Install OpenMP, "
            "which is the package libgomp1 on Debian and Ubuntu, and libomp in Homebrew."
        ) from error
    return lightgbm


def matrix_of(all_tags: Tags, values: Floats, without: ArrayLike = ()) -> tuple[Tags, Floats]:
    """The features that the most rows have, and a column for each."""
    tags, counts = np.unique(all_tags, return_counts=True)
    counts[(tags == 0) | np.isin(tags, without)] = 0
    commonest = np.argsort(-counts, kind="stable")[: min(_MOST_COLUMNS, _MOST_CELLS // len(values))]
    tags = np.sort(tags[commonest[counts[commonest] >= LEAST_COLUMN_ROWS]])
    matrix = np.empty((len(values), len(tags)), np.float32)
    matrix[:] = np.where(tags & 1, 0, np.nan)
    if len(tags):
        all_tags, values = np.ascontiguousarray(all_tags), np.ascontiguousarray(values)
        _fill_matrix(all_tags, values, tags, np.zeros(all_tags.shape[1], np.int64), matrix)
    return tags, matrix


@kernel
def _fill_matrix(
    all_tags: Tags, values: Floats, tags: Tags, guesses: Int64s, matrix: Floats
) -> None:
    """An entry is usually in the column that it had in the row before."""
    for row in range(len(all_tags)):
        for entry in range(len(guesses)):
            tag, column = all_tags[row, entry], guesses[entry]
            if not tag:
                break
            if tags[column] != tag:
                column, span = 0, len(tags)
                while span > 1:
                    half = span // 2
                    column, span = column + half * (tags[column + half] <= tag), span - half
                guesses[entry] = column
            if tags[column] == tag:
                matrix[row, column] = values[row, entry]


def flattened(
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
        replays=np.zeros(0, np.int64),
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
    # The median would be one record's own value, and would outlast that record's erasure.
    middle = np.sort(column)[2 * len(column) // 5 : 3 * len(column) // 5 + 1]
    typical = math.fsum(middle.tolist()) / len(middle)
    return typical, typical
