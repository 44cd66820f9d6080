"""What the order of the labels does to the sample, and how a fit allows for it.

Of recent events, only those with a quick label are in the sample, and they lean to the class that
is reported soonest. A fit starts from odds that explain this lean, so that the trees need not
explain it by whichever feature tells the time. They predict without those odds.

Sums here go one by one, or by `bincount`, as NumPy's order of summation depends on the processor.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bodl.native.arrays import Doubles, Flags, Int64s, Structs

LEAST_CLASS_ROWS = 20
_UNEVEN_LABELS, _STILL_UNEVEN_LABELS = 64, 16
_LEANING_LABELS = 256  # A lean that passes sooner is lost in what the networks remember.
_LEAST_LEAN = 0.1  # Between the shares of two classes' labels that have come by some delay.
_DELAY_SHARES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_COMPARED_CLASSES = 12
_STRETCHES, _OPEN_AGES = 32, 16
_PRIOR_ROWS = 4
_SCALING_ROUNDS = 30
_DRAWS, _MOST_REPLAYS, _REPLAYS_PER_ROW = 2**15, 0.5, 4.0
_RECENCY = 4


class Arrival(NamedTuple):
    """How the learned labels have come."""

    is_uneven: bool  # Far out of the events' order, or in large bursts.
    leans: bool  # And one class sooner than another.
    # In the class with the most: the labels that usually overtake one, or precede it in its burst.
    disorder: int
    slowest: int  # The class whose quickest labels are latest.


def arrival_of(rows: Structs, *, was_uneven: bool, leaned: bool) -> Arrival:
    rows = rows[~rows["is_open"] & (rows["event"] > 0)]
    counts = np.bincount(rows["label"])
    classes = np.argsort(-counts, kind="stable")[:_COMPARED_CLASSES]
    members = {it: rows["label"] == it for it in classes.tolist() if counts[it] >= LEAST_CLASS_ROWS}
    if len(members) < 2:
        return Arrival(False, False, 0, 0)
    overtaken = np.maximum.accumulate(rows["event"]) - rows["event"]
    came = np.maximum.accumulate(rows["event"] + rows["delay"])
    in_burst = rows["offer"] - rows["offer"][came.searchsorted(came)]
    disorder = max(np.median((overtaken + in_burst)[own]) for own in members.values())
    is_uneven = disorder >= (_STILL_UNEVEN_LABELS if was_uneven else _UNEVEN_LABELS)
    # Once a lean is found it is not doubted: it may lie in the features, where this cannot see it.
    points = np.quantile(overtaken, _DELAY_SHARES) + _STILL_UNEVEN_LABELS
    come = [np.sort(overtaken[own]).searchsorted(points) / own.sum() for own in members.values()]
    differ = any(
        np.abs(its - come[0]).max() > max(_LEAST_LEAN, 2.5 / math.sqrt(counts[label]))
        for label, its in zip(members, come, strict=True)
    )
    # Where most labels of every class are in order, one late burst can make that difference.
    behind = max(np.median(overtaken[own]) for own in members.values())
    leans = leaned or (differ and behind >= _LEANING_LABELS)
    slowest = max(members, key=lambda it: np.quantile(rows["delay"][members[it]], 0.1))
    return Arrival(bool(is_uneven), bool(is_uneven and leans), int(disorder), slowest)


def doublings(counts: NDArray[np.int64]) -> Doubles:
    """About the log of 1 more than each, to base 2. It is exact, and so the same everywhere."""
    fractions, exponents = np.frexp(counts + 1.0)
    found: Doubles = exponents + 2 * fractions - 2
    return found


def is_old(rows: Structs, events: int) -> Flags:
    """Nearly all the events of such a row's time have their labels, if half the rows are so old."""
    ages, delays = events - rows["event"], rows["delay"][~rows["is_open"]]
    found: Flags = ~rows["is_open"] & (ages >= min(np.quantile(delays, 0.9), np.median(ages)))
    return found


def chances_to_have_come(rows: Structs, targets: Int64s, events: int, usual: Doubles) -> Doubles:
    """[row, class]: that its label would be here by now, had it been of that class.

    `usual` is the delay that each row's features lead one to expect, in doublings.
    """
    beyond = doublings(rows["delay"]) - usual
    waited, is_learned = doublings(events - rows["event"]) - usual, ~rows["is_open"]
    chances = np.ones((len(rows), int(targets.max()) + 1))
    for target in range(chances.shape[1]):
        own = np.sort(beyond[is_learned & (targets == target)])
        chances[is_learned, target] = (own.searchsorted(waited[is_learned], "right") + 1) / (
            len(own) + 1
        )
    return chances


def age_groups(rows: Structs, events: int, arrival: Arrival) -> Int64s:
    """Learned rows go by the share of delays that their age exceeds, and open ones evenly.

    Open windows lean to the timeout's class, as their labels may be yet to come. A group of them
    that has had no real label at all is explained by its odds, and so its silence teaches nothing.
    """
    is_open, ages = rows["is_open"], events - rows["event"]
    edges = _edges(rows[~is_open], events, arrival)
    groups: Int64s = edges.searchsorted(ages)
    ranks = np.sort(ages[is_open]).searchsorted(ages[is_open])
    groups[is_open] = len(edges) + 1 + ranks * _OPEN_AGES // max(len(ranks), 1)
    return groups


def _edges(learned: Structs, events: int, arrival: Arrival) -> Int64s:
    """Where labels lean, the past is cut into stretches too: a class's share drifts."""
    if not len(learned):
        return np.zeros(0, np.int64)
    edges = np.sort(learned["delay"])[(np.array(_DELAY_SHARES) * len(learned)).astype(int)]
    if arrival.leans:
        ages = np.sort(events - learned["event"])
        edges = np.append(edges, ages[np.arange(1, _STRETCHES) * len(ages) // _STRETCHES])
    return np.unique(edges)


def _totals(groups: Int64s, by_class: Doubles) -> Doubles:
    return np.stack([np.bincount(groups, it) for it in by_class.T], axis=1)


def shares(odds: Doubles) -> Doubles:
    found: Doubles = odds / functools.reduce(np.add, odds.T)[:, None]
    return found


def factors_to_fit(odds: Doubles, groups: Int64s, targets: Int64s, weights: Doubles) -> Doubles:
    """[group, class]: times the rows' odds, they give each group the classes that it has."""
    came = _totals(groups, weights[:, None] * np.eye(odds.shape[1])[targets])
    overall = shares(functools.reduce(np.add, came)[None])
    factors = np.tile(overall, (len(came), 1))
    for _ in range(_SCALING_ROUNDS):
        expected = _totals(groups, weights[:, None] * shares(odds * factors[groups]))
        factors *= (came + _PRIOR_ROWS * overall) / (expected + _PRIOR_ROWS * shares(factors))
    return factors


def is_lately_learned(rows: Structs, targets: Int64s) -> Flags:
    """Rows that show the classes' true shares, if each class has enough of them.

    The labels that arrive over a stretch are a fair sample, though the events are of many ages.
    Open windows are a last resort, and then the oldest understate least.
    """
    is_learned, offers, events = ~rows["is_open"], rows["offer"], rows["event"]
    choices = [is_learned & (offers >= np.quantile(offers, 2 / 3)), is_learned]
    for chosen in (*choices, events <= np.median(events)):
        if np.bincount(targets[chosen], minlength=targets.max() + 1).min() >= LEAST_CLASS_ROWS:
            found: Flags = chosen
            return found
    return np.ones(len(rows), np.bool_)


def fair_replays(rows: Structs, targets: Int64s, events: int, leans: Doubles) -> Int64s:
    """For `Forest`. `leans` is [row, class]: how much likelier a class is here than in truth.

    New rows are drawn more often. A small sample would be learned by heart, so at least half of
    the draws are of no row, and more on a long stream.
    """
    ages, stands_for = events - rows["event"], ~rows["is_open"] / rows["chance"].astype(np.float64)
    newness = math.prod([1 - ages / (ages.max() + 1.0)] * _RECENCY)
    fairness = leans.min(axis=1) / leans[np.arange(len(rows)), targets]
    ends = np.cumsum(stands_for * newness * fairness)
    share = min(_REPLAYS_PER_ROW * len(rows) / math.fsum(stands_for.tolist()), _MOST_REPLAYS)
    found = ends.searchsorted((np.arange(_DRAWS) + 0.5) * (ends[-1] / _DRAWS / share))
    offers: Int64s = np.append(rows["offer"], -1)[found]
    return offers
