"""A voter that remembers the label last seen with each category, in a table that grows."""

from typing import NamedTuple

import numpy as np

from bodl.learner.voters.voter import Vote, Voter
from bodl.native.arrays import grown
from bodl.native.jit import inlined
from bodl.native.simd import LANES
from bodl.read.batch import is_category


class Seen(NamedTuple):
    count: np.ndarray
    table: np.ndarray


@inlined
def _category(example):
    found = np.uint64(0)
    for key in example.keys:
        found = max(found, key) if is_category(key) else found
    return found


@inlined
def _vote(seen, example, out):
    key, known = _category(example), -1
    for row in range(seen.count[0]):
        known = seen.table[row]["label"] if seen.table[row]["key"] == key else known
    for label in range(example.classes):
        out[label * LANES] = 1 / example.classes if known < 0 else label == known


@inlined
def _update(seen, example, label):
    row = seen.table[seen.count[0]]
    row["key"], row["label"] = _category(example), label
    seen.count[0] += 1


VOTER = Voter(
    name="toy",
    votes=(Vote("toy"),),
    wanted=lambda recipe: recipe.mixed,
    new=lambda _: Seen(np.zeros(1, np.int64), np.zeros(0, [("key", "u8"), ("label", "i8")])),
    stored=("count", "table"),
    vote=_vote,
    update=_update,
    is_full=inlined(lambda seen: seen.count[0] == len(seen.table)),
    grown=lambda seen: seen._replace(table=grown(seen.table, len(seen.table) + 8)),
)
