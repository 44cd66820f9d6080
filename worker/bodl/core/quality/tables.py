"""Sorts predictions into tables by their probability, from which every live figure is worked out.

Track 0 is about the predicted class, whichever that is, and gives accuracy. Track c + 1 is about
class c against the others. A track's row holds cells and, for labelled steps, ranks and a count.
"""

from typing import Any

import numpy as np

from bodl.native.arrays import Doubles, Floats, Int32s, Int64s
from bodl.native.jit import kernel

MOST_CLASSES = 32  # Later ones have no track of their own.

_OCTAVES = 32  # Of odds, around even odds.
_RANKS = 4 * _OCTAVES
_RANKS_PER_BAND = 8
_BANDS = _RANKS // _RANKS_PER_BAND
# A cell is a band of probability, flagged or not. It has these three sums, all weighted.
WEIGHT, EXPECTED, OBSERVED = range(3)
CELLS_WIDTH = 3 * 2 * _BANDS
POSITIVES = CELLS_WIDTH + 2 * _RANKS  # Not weighted.
LABELLED_WIDTH = POSITIVES + 1
_RANK_OF_EVEN_ODDS = 127 * 4  # The exponent and first two digits of the 32-bit float 1.


@kernel
def _rank(probability: float) -> int:
    """A logarithm of the odds, read from their bits so that every processor agrees on it."""
    odds = np.float32(probability / max(1.0 - probability, 1e-9))
    rank = int(np.float32(odds).view(np.int32) >> 21) - _RANK_OF_EVEN_ODDS + _RANKS // 2
    return min(max(rank, 0), _RANKS - 1)


@kernel
def add_steps(
    block: Floats,
    steps: Int64s,
    predicted: Int32s,
    known_classes: Int32s,
    probabilities: Floats,
    labels: Int32s,
    weights: Floats,
) -> None:
    with_labels = block.shape[1] == LABELLED_WIDTH
    for step in steps:
        weight = weights[step]
        for track in range(min(known_classes[step] + 1, len(block))):
            label = track - 1 if track else predicted[step]
            probability = probabilities[step, label]
            rank = _rank(float(probability))
            # Track 0 is always flagged, so it uses its halves to keep two classes apart.
            half = predicted[step] == (label if track else 0)
            cell = half * _BANDS + rank // _RANKS_PER_BAND
            block[track, WEIGHT * 2 * _BANDS + cell] += weight
            block[track, EXPECTED * 2 * _BANDS + cell] += weight * probability
            if with_labels:
                is_own = labels[step] == label
                block[track, CELLS_WIDTH + is_own * _RANKS + rank] += weight
                if is_own:
                    block[track, OBSERVED * 2 * _BANDS + cell] += weight
                    block[track, POSITIVES] += 1


def cells_of(rows: Any) -> Any:
    """Of a row, or of each: indexed by sum, by whether flagged, and by band."""
    return rows[..., :CELLS_WIDTH].reshape(*rows.shape[:-1], 3, 2, _BANDS)


def ranks_of(row: Doubles) -> Doubles:
    """The weight of the other classes' events in each rank, then that of the class's own."""
    return row[CELLS_WIDTH:POSITIVES].reshape(2, _RANKS)


def average_precision(others: Doubles | Int64s, own: Doubles | Int64s) -> float:
    """From histograms of the scores, the lowest first. Scores in one bin count as tied."""
    found, flagged = np.cumsum(own[::-1]), np.cumsum((own + others)[::-1])
    return float((own[::-1] * found / np.where(flagged > 0, flagged, 1)).sum() / found[-1])


def warm_up() -> None:
    none, weights = np.zeros(0, np.int32), np.zeros(0, np.float32)
    table = np.zeros((0, CELLS_WIDTH), np.float32)
    add_steps(table, np.zeros(0, np.int64), none, none, table, none, weights)
