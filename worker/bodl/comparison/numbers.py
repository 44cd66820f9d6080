"""Comparing two apps that estimate numbers."""

from collections.abc import Iterable, Sequence

import numpy as np

from bodl.comparison.figures import NUMBER_METRICS, Totals
from bodl.comparison.jackknife import PERIODS
from bodl.comparison.pairs import Pair, Pairs
from bodl.comparison.verdict import FEWEST_PAIRS, Comparison, comparison_of, no_pairs
from bodl.learner.numbers.estimates import FIELDS


def judge_estimates(apps: tuple[str, str], pairs: Pairs, interval: float) -> Comparison:
    """Both apps' intervals are scored as if they were meant to hold this share."""
    if not (counts := pairs.join())["paired"]:
        raise no_pairs(counts)
    totals = _totals_of(pairs.in_time_order(), counts["paired"], interval)
    return comparison_of(apps, counts, totals, NUMBER_METRICS, counts["paired"] >= FEWEST_PAIRS)


def _totals_of(batches: Iterable[Sequence[Pair]], count: int, interval: float) -> Totals:
    sums = np.zeros((PERIODS, 2, 1 + len(NUMBER_METRICS)))
    done, first_ms, last_ms = 0, -1, -1
    for pairs in batches:
        periods = np.arange(done, done + len(pairs)) * PERIODS // count
        weights, numbers = np.array([(it.weight, float(it.label)) for it in pairs]).T
        for app in (0, 1):
            estimates = [[pair.probabilities[app][it] for it in FIELDS] for pair in pairs]
            value, _, lower, upper = np.transpose(estimates)
            outside = np.maximum(lower - numbers, 0) + np.maximum(numbers - upper, 0)
            score = upper - lower + 2 / (1 - interval) * outside
            # The weight, and then as in `NUMBER_METRICS`.
            columns = np.ones(len(pairs)), abs(value - numbers), score, outside == 0, upper - lower
            np.add.at(sums[:, app], periods, np.column_stack(columns) * weights[:, None])
        first_ms, last_ms = first_ms if done else pairs[0].time_ms, pairs[-1].time_ms
        done += len(pairs)
    return Totals(sums, [], first_ms, last_ms)
