"""Fitted trees in flat arrays, and their vote."""

from typing import NamedTuple

import numpy as np

from bodl.learner.trees.tags import Tags, clipped, is_seen, tag_of
from bodl.native.arrays import Doubles, Floats, Int32s, Int64s, Keys, Structs
from bodl.native.jit import inlined, kernel
from bodl.native.simd import (
    LANES,
    aligned_zeros,
    lane_numbers,
    load,
    minimum,
    store,
    total,
    where_above,
)
from bodl.native.vector_math import exp

# A record's row has two places for each column. They differ only if the value is missing, so a
# node sends a missing value either way by the place that it reads.
NODE = np.dtype(
    [
        ("place", np.uint32),
        ("threshold", np.float32),  # Infinite at a leaf.
        ("child", np.uint32),  # A higher value goes to the node after it. A leaf is its own child.
        ("score", np.float32),
    ]
)


class Forest(NamedTuple):
    """Tree t has its root at node t, and scores the class `classes[targets[t]]`."""

    depth: int
    nodes: Structs
    targets: Int32s
    classes: Int32s  # Fewer than there are lanes. None before the first fit.
    biases: Floats  # One for each of those.
    tags: Tags  # By column.
    blank_row: Floats
    # The `offer` of each row that `memory/fair_replay.py` may draw, as often as it should. There
    # are none unless one class is reported sooner.
    replays: Int64s
    # Not state.
    buckets: Int32s  # Open addressing, by tag. Each holds a column, or -1.
    row: Floats
    reached: Int32s  # By tree.
    scores: Floats


STORED = {
    "nodes": NODE,
    "targets": np.int32,
    "classes": np.int32,
    "biases": np.float32,
    "tags": np.uint32,
    "blank_row": np.float32,
    "replays": np.int64,
}


def forest_of(depth: int, **stored: Structs) -> Forest:
    row, reached = stored["blank_row"].copy(), stored["targets"].copy()
    buckets = np.full(4 << len(stored["tags"]).bit_length(), -1, np.int32)
    for column, tag in enumerate(stored["tags"].tolist()):
        bucket = (tag >> 2) % len(buckets)
        while buckets[bucket] >= 0:
            bucket = (bucket + 1) % len(buckets)
        buckets[bucket] = column
    scores = aligned_zeros(LANES)
    return Forest(depth, **stored, buckets=buckets, row=row, reached=reached, scores=scores)


def no_forest() -> Forest:
    return forest_of(0, **{name: np.zeros(0, item) for name, item in STORED.items()})


@inlined
def _fill_row(forest: Forest, keys: Keys, values: Doubles) -> None:
    row, buckets, last = forest.row, forest.buckets, len(forest.buckets) - 1
    for place in range(len(row)):
        row[place] = forest.blank_row[place]
    for entry in range(len(keys)):
        tag = tag_of(keys[entry])
        bucket = (tag >> 2) & last
        while buckets[bucket] >= 0 and forest.tags[buckets[bucket]] != tag:
            bucket = (bucket + 1) & last
        column = buckets[bucket]
        if column >= 0 and is_seen(keys[entry], values[entry]):
            row[2 * column] = row[2 * column + 1] = clipped(values[entry])


@inlined
def reach_leaves(forest: Forest, keys: Keys, values: Doubles) -> None:
    """Write each tree's leaf for this record to `reached`."""
    _fill_row(forest, keys, values)
    nodes, row, reached = forest.nodes, forest.row, forest.reached
    for tree in range(len(reached)):
        reached[tree] = tree
    # Level by level, so that the processor works on many trees at once and has no branch to guess.
    for _ in range(forest.depth):
        for tree in range(len(reached)):
            node = nodes[np.uint32(reached[tree])]
            reached[tree] = node["child"] + np.uint32(row[node["place"]] > node["threshold"])


@kernel
def forest_vote(forest: Forest, keys: Keys, values: Doubles, classes: int, out: Floats) -> None:
    """Write each class's probability to its vector's first lane: 0 if the trees do not know it."""
    reach_leaves(forest, keys, values)
    nodes, reached, scores = forest.nodes, forest.reached, forest.scores
    known = len(forest.classes)
    for target in range(known):
        scores[target] = forest.biases[target]
    for tree in range(len(reached)):
        scores[forest.targets[tree]] += nodes[reached[tree]]["score"]
    highest = scores[0]
    for target in range(known):
        highest = max(highest, scores[target])
    odds = where_above(known, lane_numbers(), exp(minimum(load(scores, 0) - highest, 0.0)), 0.0)
    store(scores, 0, odds / total(odds))
    for label in range(classes):
        out[label * LANES] = 0
    for target in range(known):
        out[forest.classes[target] * LANES] = scores[target]
