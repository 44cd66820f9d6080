"""Tells whole numbers that name things from those that measure them, by the values alone.

A quantity's neighbouring values are about equally common, apart from a liking for round numbers,
and its values thin out towards the extremes. Each id has a popularity of its own, whatever its last
digit, and ids fill their range evenly or all have the same length.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

_SIGMAS = 4.0  # How far beyond chance a statistic must lie.
_FEWEST_SPREAD = 400  # Pixels, angles and days of the year fill their ranges evenly too.
_FEWEST_ALIKE = 8
_SHORTEST_CODE, _LONG = 10**3, 10**8
_EXACT_IN_A_DOUBLE = 2**53


def look_like_ids(counts: Mapping[int, int]) -> bool:
    """Of values that recur. `counts` says how often each was seen."""
    values = sorted(counts)
    if len(values) < _FEWEST_ALIKE or not _popularity_is_uneven(counts):
        return False
    if look_like_serials(values):
        return not favour_round_numbers(counts)
    is_spread = len(values) >= _FEWEST_SPREAD and values[0] >= -1 and _fill_their_range(counts)
    return is_spread and not favour_round_numbers(counts)


def number_batches(values: Sequence[int]) -> bool:
    """Whether each comes in a run and then no more, as the number of an order or a build does."""
    runs = sum(1 for _ in itertools.groupby(values))
    return runs <= min(len(values) / 2, 2 * len(set(values)))


def look_like_serials(values: Sequence[int]) -> bool:
    """Whether sorted, distinct values are scattered, and very long or all of one length."""
    if values[-1] - values[0] < 10 * len(values):
        return values[0] >= _LONG
    if are_long(values):
        return True
    lengths = Counter(len(str(value)) for value in values if value >= _SHORTEST_CODE)
    return max(lengths.values(), default=0) >= 0.9 * len(values)


def are_long(values: Sequence[int]) -> bool:
    return sum(abs(value) >= _LONG for value in values) >= 0.9 * len(values)


def _popularity_is_uneven(counts: Mapping[int, int]) -> bool:
    """Were two neighbours equally likely, (a - b)² / (a + b) of their counts would average 1."""
    lower = {*counts, *(value - 1 for value in counts)}
    pairs = np.array([(counts.get(value, 0), counts.get(value + 1, 0)) for value in lower])
    pairs = pairs[pairs.sum(axis=1) >= 2]
    if not len(pairs):
        return False
    # Clipped, so that one common value, such as 0, decides nothing.
    unevenness = np.minimum((pairs[:, 0] - pairs[:, 1]) ** 2 / pairs.sum(axis=1), 9).mean()
    return bool(unevenness > 1.1 + _SIGMAS * np.sqrt(2 / len(pairs)))


def _fill_their_range(counts: Mapping[int, int]) -> bool:
    values = sorted(counts)
    trimmed = values[len(values) // 100 : len(values) - len(values) // 100]  # Less any 999999.
    span = trimmed[-1] - trimmed[0]
    places = np.array([(value - trimmed[0]) / span for value in trimmed])
    gap = np.abs(places - np.linspace(0, 1, len(places))).max()
    # Where ids are handed out in turn, the oldest or the newest are the busiest, and of the others
    # some go unseen. A quantity's ends are its rarest values.
    weights = np.array([counts[value] for value in trimmed])
    busier_end = max(weights[places < 0.05].sum(), weights[places > 0.95].sum())
    has_busy_end = busier_end > 1.5 * 0.05 * weights.sum()
    return bool(gap < (0.08 if has_busy_end else 0.01) + 1.5 / np.sqrt(len(places)))


def favour_round_numbers(counts: Mapping[int, int]) -> bool:
    """As prices, times of day and whatever people estimate do."""
    if max(counts) > _EXACT_IN_A_DOUBLE:
        return False  # The last digits may have been rounded away.
    weights = np.array(list(counts.values()), np.float64)
    weights = np.minimum(weights, np.quantile(weights, 0.95))
    digits = np.array([abs(value) % 10 for value in counts])
    shares = np.bincount(digits, weights, minlength=10) / weights.sum()
    noise = np.sqrt((weights**2).sum()) / weights.sum()
    if shares[0] + shares[5] > 0.75:
        return True
    return bool(max(shares[0], shares[5], shares[9]) > 0.11 + _SIGMAS * 0.3 * noise)


def labels_ignore_order(values: Sequence[int], labels: Sequence[str | None]) -> bool:
    """Whether the commonest class's share zigzags from each value to the next, as for a code."""
    pairs = [pair for pair in zip(values, labels, strict=True) if pair[1] is not None]
    totals = Counter(value for value, _ in pairs)
    common = sorted(value for value, count in totals.items() if count >= 20)
    if len(common) < max(_FEWEST_ALIKE, 0.8 * len(totals)):
        return False
    commonest = Counter(label for _, label in pairs).most_common(1)[0][0]
    hits = Counter(value for value, label in pairs if label == commonest)
    sizes = np.array([totals[value] for value in common])
    shares = np.array([hits[value] for value in common]) / sizes
    mean = hits.total() / len(pairs)
    if not 0 < mean < 1:
        return False
    # Against chance, and against the shares' whole spread, which a smooth curve's bends stay under.
    bends = np.abs(np.diff(shares, 2))
    noise = np.sqrt(mean * (1 - mean) * (1 / sizes[:-2] + 4 / sizes[1:-1] + 1 / sizes[2:]))
    return bool(np.median(bends / noise) > 3 and np.median(bends) > shares.std())
