"""Fitted trees for a number, and their estimate.

Trees cannot go beyond the labels that they have seen. So they start from a line through the few
features that the label follows most closely, which can.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.numbers.estimates import FIELDS, LOWER, MEAN, UPPER, VALUE
from bodl.learner.trees.forest import Forest, no_forest, reach_leaves
from bodl.learner.trees.tags import is_seen, tag_of
from bodl.native.arrays import Doubles, Keys, Structs
from bodl.native.jit import inlined

# In place of a field: the tree adds to c, and the value gains c (1 + |c| / 2).
COMPRESSED = len(FIELDS)
# One feature of the line. A value beyond its limits counts as the limit.
TERM = np.dtype(
    [("tag", np.int64), *((it, float) for it in ("centre", "slope", "lowest", "highest"))]
)


class NumberForest(NamedTuple):
    """Each tree adds to one field of the estimate: to the value, or to a field's gap from that."""

    trees: Forest
    terms: Structs
    starts: Doubles  # By field. Empty before the first fit.
    unit: float  # Of the trees' scores.


def no_number_forest() -> NumberForest:
    return NumberForest(no_forest(), np.zeros(0, TERM), np.zeros(0), 1.0)


@inlined
def read_forest(forest: NumberForest, keys: Keys, values: Doubles, out: Doubles) -> None:
    trees = forest.trees
    reach_leaves(trees, keys, values)
    nodes, reached = trees.nodes, trees.reached
    for field in range(len(out)):
        out[field] = forest.starts[field]
    compressed = 0.0
    for tree in range(len(reached)):
        score = float(nodes[reached[tree]]["score"])
        if trees.targets[tree] == COMPRESSED:
            compressed += score
        else:
            out[trees.targets[tree]] += forest.unit * score
    out[VALUE] += forest.unit * compressed * (1 + abs(compressed) / 2)
    for term in forest.terms:
        for entry in range(len(keys)):
            if tag_of(keys[entry]) == term["tag"] and is_seen(keys[entry], values[entry]):
                value = min(max(values[entry], term["lowest"]), term["highest"])
                out[VALUE] += term["slope"] * (value - term["centre"])
    out[MEAN] += out[VALUE]
    out[LOWER], out[UPPER] = out[VALUE] + min(out[LOWER], 0.0), out[VALUE] + max(out[UPPER], 0.0)
