"""Cuts the sample down to the size of a fit. Each class has an equal claim, and old rows fade."""

import numpy as np

from bodl.learner.trees.sample import TreeSample, fitted_rows, with_shape
from bodl.native.arrays import Doubles, Flags, Int64s, Structs

_LONGEST_SPAN = 1_000_000  # In offers.
# Beside a rare class, further rows of the common one cost time and teach little.
_MOST_TIMES_THE_OTHERS, _LEAST_QUOTA = 5, 4000


def relevance(rows: Structs, first_offer: int, offers: int) -> Doubles:
    """1 for the newest row. A quarter for the first one or, at the latest, a million back."""
    closeness = 1 / (
        1 + (offers - rows["offer"]) / min(max(offers - first_offer, 1), _LONGEST_SPAN)
    )
    squared: Doubles = closeness * closeness
    return squared


def _quota(counts: Int64s, room: int) -> int:
    """The most rows that a class may keep, if smaller classes keep all of theirs."""
    others = int(counts.sum() - counts.max(initial=0))
    room = min(room, others + max(_MOST_TIMES_THE_OTHERS * others, _LEAST_QUOTA))
    for place, count in enumerate(sorted(counts.tolist())):
        if count > (quota := room // (len(counts) - place)):
            return max(quota, 1)
        room -= count
    return int(counts.max(initial=0))


def _is_replaced(rows: Structs, closed_events: int) -> Flags:
    """An open window's row holds until the event has a later one, or the window ends."""
    latest_first = np.flatnonzero(rows["is_open"])[::-1]
    events, firsts = np.unique(rows["event"][latest_first], return_index=True)
    is_replaced: Flags = rows["is_open"].copy()
    is_replaced[latest_first[firsts[events >= closed_events]]] = False
    return is_replaced


def thinned(sample: TreeSample, first_offer: int, closed_events: int) -> TreeSample:
    """Without the rows from before `first_offer`, too. The same sample if no row has to go."""
    count, width, offers = sample.sizes[0].tolist()
    rows = sample.rows[:count].copy()
    is_kept = rows["offer"] >= first_offer
    is_kept &= ~_is_replaced(rows, closed_events)
    counts = np.bincount(rows["label"][is_kept])
    quota, relevant = _quota(counts, fitted_rows(width)), relevance(rows, first_offer, offers)
    chances = np.ones(len(counts), np.float32)
    shared = min(len(counts), len(sample.chances))
    chances[:shared] = np.minimum(2 * sample.chances[:shared], 1)  # If it has room to spare.
    for label in np.flatnonzero(counts > quota).tolist():
        own = np.flatnonzero(is_kept & (rows["label"] == label))
        ranks = rows["draw"][own] / relevant[own]
        order = np.argsort(ranks, kind="stable")
        rate = ranks[order[quota]]
        is_kept[own[order[quota:]]] = False
        rows["chance"][own] = np.minimum(rows["chance"][own], rate * relevant[own])
        chances[label] = min(rate, 1.0)
    sample = sample._replace(chances=chances)
    if is_kept.all():
        return sample
    tags, values = sample.tags[:count][is_kept], sample.values[:count][is_kept]
    sample.sizes["rows"] = len(tags)
    sample.sizes["width"] = width = int(tags.any(axis=0).sum())
    sample = sample._replace(rows=rows[is_kept], tags=tags, values=values)
    return with_shape(sample, len(tags), width)
