"""Two linear voters with hashed weights: one for the tokens of texts, and one for categories.

Each is a softmax regression, trained by AdaGrad, whose bias is the log of the classes' shares. It
votes without that bias, so its vote is evidence alone: even, for features that it has never seen.

A feature has a weight only for the classes that it has come with. So neither time nor memory is
the product of features and classes. The weights lie in a hash table of buckets, which doubles as
it fills, up to a bound. In a full bucket, the weight that has learned least makes way.
"""

import math
from typing import NamedTuple

import numpy as np

from bodl.learner.voters.voter import Example, Vote, Voter
from bodl.native.arrays import Floats, Int64s, Struct, Structs, grown
from bodl.native.jit import inlined, kernel
from bodl.native.simd import LANES, load, store
from bodl.native.vector_math import exp
from bodl.read.batch import is_category, is_token

MOST_WEIGHTS = 2**18
BUCKET = 32
_FIRST_WEIGHTS = 1024
_RATE = 0.7
_LEAST_SQUARES = 1e-3  # So that a label which was no surprise takes only a small first step.
_SQUARES_KEPT = 0.9999  # At each step of a weight. Keeps a common feature able to move.
_AGEING = 0.98  # Of a bucket's squares at each eviction, so that unused weights go in the end.
_SHARES_HORIZON = 2000
_UNIT = 2.0**-24  # Scores are summed in whole units, so the features' order changes no bit.
_TINY = 1e-12  # Keeps decaying numbers from becoming denormal.

WEIGHT = np.dtype(
    [
        ("tag", np.uint32),  # Half of the feature's key, or 0. They fall through a bucket.
        ("label", np.int32),
        ("weight", np.float32),
        ("squares", np.float32),  # The sum of its squared gradients.
    ]
)
_WEIGHTS, _RECORDS = range(2)


class SparseLinear(NamedTuple):
    takes_tokens: bool  # Else categories.
    counts: Int64s  # Weights in the table, and records learned.
    table: Structs
    shares: Floats  # By class, among the records that had features for it.
    # By class, for the record at hand. Not state.
    sums: Int64s
    scores: Floats  # Padded to whole vectors.


@inlined
def _takes(model: SparseLinear, key: np.uint64, value: float) -> bool:
    return is_token(key, value) if model.takes_tokens else is_category(key) and value > 0


@inlined
def _bucket(model: SparseLinear, key: np.uint64) -> tuple[int, int]:
    """The key's tag, and the first place of its bucket."""
    tag = max(int(np.int64(key >> np.uint64(32))), 1)
    return tag, tag * BUCKET & (len(model.table) - 1)


@inlined
def _fill_odds(model: SparseLinear, example: Example) -> bool:
    """Put each class's odds in `scores`, unless the record has no feature for this voter."""
    table, sums, classes, taken = model.table, model.sums, example.classes, False
    for label in range(classes):
        sums[label] = 0
    for entry in range(len(example.keys)):
        if _takes(model, example.keys[entry], example.values[entry]):
            taken, (tag, first) = True, _bucket(model, example.keys[entry])
            units = abs(example.values[entry]) / _UNIT
            for place in range(first, first + BUCKET):
                if table[place]["tag"] == tag:
                    sums[table[place]["label"]] += int(units * table[place]["weight"])
                elif table[place]["tag"] < tag:
                    break
    if not taken:
        return False
    highest = sums[0]
    for label in range(classes):
        highest = max(highest, sums[label])
    for at in range(0, classes, LANES):
        for label in range(at, at + LANES):
            model.scores[label] = (sums[label] - highest) * _UNIT if label < classes else 0.0
        store(model.scores, at, exp(load(model.scores, at)))
    return True


@kernel
def _vote(model: SparseLinear, example: Example, out: Floats) -> None:
    if not _fill_odds(model, example):
        for label in range(example.classes):
            out[label * LANES] = 1 / example.classes
        return
    norm = 0.0
    for label in range(example.classes):
        norm += model.scores[label]
    for label in range(example.classes):
        out[label * LANES] = model.scores[label] / norm


@inlined
def _step(cell: Struct, gradient: float) -> None:
    cell["squares"] = _SQUARES_KEPT * cell["squares"] + gradient * gradient + _TINY
    cell["weight"] -= _RATE * gradient / math.sqrt(cell["squares"] + _LEAST_SQUARES)


@inlined
def _free_last_place(model: SparseLinear, first: int) -> None:
    table, least, last = model.table, first, first + BUCKET - 1
    if not table[last]["tag"]:
        model.counts[_WEIGHTS] += 1
        return
    for place in range(first, last + 1):
        table[place]["squares"] = _AGEING * table[place]["squares"] + _TINY
        if table[place]["squares"] < table[least]["squares"]:
            least = place
    for place in range(least, last):
        table[place] = table[place + 1]


@inlined
def _train(model: SparseLinear, key: np.uint64, size: float, label: int) -> None:
    """Step the feature's weights by the errors in `scores`, and give it one for the label."""
    table, (tag, first), has_label = model.table, _bucket(model, key), False
    for place in range(first, first + BUCKET):
        if table[place]["tag"] == tag:
            _step(table[place], size * model.scores[table[place]["label"]])
            has_label |= table[place]["label"] == label
        elif table[place]["tag"] < tag:
            break
    if has_label:
        return
    _free_last_place(model, first)
    place = first + BUCKET - 1
    while place > first and table[place - 1]["tag"] < tag:
        table[place] = table[place - 1]
        place -= 1
    cell = table[place]
    cell["tag"], cell["label"], cell["weight"], cell["squares"] = tag, label, 0, 0
    _step(cell, size * model.scores[label])


@kernel
def _update(model: SparseLinear, example: Example, label: int) -> None:
    if not _fill_odds(model, example):
        return
    scores, shares, norm = model.scores, model.shares, 0.0
    model.counts[_RECORDS] += 1
    rate = min(example.weight / min(model.counts[_RECORDS], _SHARES_HORIZON), 1.0)
    for other in range(example.classes):
        shares[other] += rate * ((other == label) + _TINY - shares[other])
        scores[other] *= shares[other]
        norm += scores[other]
    for other in range(example.classes):
        scores[other] = example.weight * (scores[other] / norm - (other == label))
    for entry in range(len(example.keys)):
        if _takes(model, example.keys[entry], example.values[entry]):
            _train(model, example.keys[entry], abs(example.values[entry]), label)


@inlined
def _is_full(model: SparseLinear) -> bool:
    return bool(len(model.table) < min(2 * model.counts[_WEIGHTS], MOST_WEIGHTS))


def _grown(model: SparseLinear) -> SparseLinear:
    """Each bucket splits in two, so no weight is lost."""
    while _is_full(model):
        used = model.table[model.table["tag"] != 0]
        table = np.zeros(2 * len(model.table), WEIGHT)
        firsts = used["tag"].astype(np.int64) * BUCKET & (len(table) - 1)
        order = np.argsort(firsts, kind="stable")
        firsts = firsts[order]
        table[firsts + np.arange(len(used)) - np.searchsorted(firsts, firsts)] = used[order]
        model = model._replace(table=table)
    return model


def _resized(model: SparseLinear, classes: int, _: int) -> SparseLinear:
    # Growth that is due happens now, so that a snapshot's bytes do not depend on the batching.
    sums, scores = np.zeros(classes, np.int64), np.zeros(classes + LANES, np.float32)
    return _grown(model)._replace(shares=grown(model.shares, classes), sums=sums, scores=scores)


def _voter(vote: Vote, takes_tokens: bool) -> Voter[SparseLinear]:
    def new(present: bool) -> SparseLinear:
        counts, table = np.zeros(2, np.int64), np.zeros(_FIRST_WEIGHTS * present, WEIGHT)
        floats = np.zeros(0, np.float32)
        return SparseLinear(takes_tokens, counts, table, floats, np.zeros(0, np.int64), floats)

    return Voter(
        name=vote.name,
        votes=(vote,),
        wanted=lambda recipe: recipe.sparse_linear,
        new=new,
        stored=("counts", "table", "shares"),
        vote=_vote,
        update=_update,
        resized=_resized,
        is_full=_is_full,
        grown=_grown,
    )


# Nothing else reads the tokens, so their vote counts in full from the start. The networks know the
# common categories already, so that vote has to earn its weight.
WORDS = _voter(Vote("words", first_weight=1.0, floor=1e-5, is_evidence=True), takes_tokens=True)
CATEGORIES = _voter(Vote("categories", first_weight=0.0, is_evidence=True), takes_tokens=False)
