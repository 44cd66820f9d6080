"""Works out what moved, from the monitor's state at the step where an alert fires."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.drift.alert import ClassChange, FeatureChange
from bodl.drift.columns import LOW_TAIL, MEAN, MEASURES, SPREAD
from bodl.drift.moves import Move
from bodl.drift.quoting import Quoter, quoted_class, quoted_number
from bodl.drift.scan import ADAPTED, CLASS_UNIT, RECENT_OUTCOMES, WRONG
from bodl.drift.watched import WatchedFeatures
from bodl.native.arrays import Int32s, Struct

MOST_SHIFTS = 5
MOST_LABELS_AFTER = RECENT_OUTCOMES - 1024
_BURST_SURPRISE = 12.0
_CLASS_DEVIATIONS = 3.0


class Outcomes(NamedTuple):
    """The outcomes from before an onset, and since."""

    before: Int32s
    after: Int32s

    @classmethod
    def split(cls, outcomes: Int32s, labels: int, since_onset: int) -> "Outcomes":
        end = labels % RECENT_OUTCOMES
        kept = np.concatenate((outcomes[end:labels], outcomes[:end]))
        cut = max(len(kept) - min(since_onset, MOST_LABELS_AFTER), 0)
        return cls(kept[:cut], kept[cut:])

    def sharpened(self) -> "Outcomes | None":
        """With the onset moved forward to a burst of errors, if one clearly stands out."""
        rate = (int(np.count_nonzero(self.before & WRONG)) + 0.5) / (len(self.before) + 1)
        lengths = (np.flatnonzero(self.after[::-1] & WRONG) + 1).tolist()
        surprises = [  # Poisson log likelihood ratios.
            (errors * math.log(errors / (rate * length)) - errors + rate * length, length)
            for errors, length in enumerate(lengths, 1)
            if errors > rate * length
        ]
        surprise, length = max(surprises, default=(0.0, 0))
        if surprise < _BURST_SURPRISE:
            return None
        cut = len(self.after) - length
        return Outcomes(np.concatenate((self.before, self.after[:cut])), self.after[cut:])

    @property
    def rise(self) -> float:
        """Of the error rate, in standard errors."""
        before, after = ((int(np.count_nonzero(part & WRONG)), len(part)) for part in self)
        return _deviations(before, after)

    @property
    def bilevel_steps(self) -> int:
        return int(np.count_nonzero(self.after & ADAPTED))


def error_rate(outcomes: Int32s) -> float | None:
    return int(np.count_nonzero(outcomes & WRONG)) / len(outcomes) if len(outcomes) else None


def rate_before(bursts: Struct, since_onset: int, outcomes: Outcomes) -> float:
    """The error rate of the test's baseline, less the part that came since the onset."""
    records = float(bursts.baseline_records)
    if records < 2 * since_onset:  # Too little would be left.
        return float(bursts.baseline_errors) / records
    errors = float(bursts.baseline_errors) - since_onset * (error_rate(outcomes.after) or 0.0)
    return max(errors, 0.0) / (records - since_onset)


def _deviations(before: tuple[int, int], after: tuple[int, int]) -> float:
    """How far apart two proportions lie, each given as hits and trials."""
    if not before[1] or not after[1]:
        return 0.0
    pooled = (before[0] + after[0]) / (before[1] + after[1])
    variance = pooled * (1 - pooled) * (1 / before[1] + 1 / after[1])
    return (after[0] / after[1] - before[0] / before[1]) / math.sqrt(variance) if variance else 0.0


def class_shifts(outcomes: Outcomes, classes: Sequence[str]) -> list[ClassChange]:
    """The classes whose share has changed or whose error has risen, the clearest first."""
    total_before, total_after = len(outcomes.before), len(outcomes.after)
    kinds = (len(classes) + 1) * CLASS_UNIT
    before, after = (
        np.bincount(part, minlength=kinds).reshape(-1, CLASS_UNIT).tolist() for part in outcomes
    )
    found = []
    for name, earlier, later in zip(classes, before, after, strict=False):
        was, now, was_wrong, now_wrong = map(sum, (earlier, later, earlier[1::2], later[1::2]))
        share = _deviations((was, total_before), (now, total_after))
        size = max(abs(share), _deviations((was_wrong, was), (now_wrong, now)))
        if size >= _CLASS_DEVIATIONS:
            shift = ClassChange(
                quoted_class(name, was + now, classes),
                was / total_before,
                now / total_after,
                was_wrong / was if was else None,
                now_wrong / now if now else None,
                "steady" if abs(share) < _CLASS_DEVIATIONS else "up" if share > 0 else "down",
            )
            found.append((size, shift))
    found.sort(key=lambda pair: -pair[0])
    return [shift for _, shift in found[:MOST_SHIFTS]]


def feature_shifts(
    moves: list[Move], watched: WatchedFeatures, quoter: Quoter
) -> list[FeatureChange]:
    """The largest moves, one for each column."""
    keys, series = watched.keys, watched.series
    largest: dict[int, Move] = {}
    for move in sorted(moves, key=lambda move: (-move.size, keys[move.row], move.measure)):
        largest.setdefault(move.row, move)
    shifts = []
    for _, row, measure, after in list(largest.values())[:MOST_SHIFTS]:
        before, column = float(series["centre"][row, measure]), watched.columns[row]
        if measure != MEAN:  # Rounding can take a share or a spread just past its limits.
            limit = math.inf if measure == SPREAD else 1.0
            before, after = min(max(before, 0.0), limit), min(max(after, 0.0), limit)
        name, category = quoter.name_and_category(row)
        if measure >= LOW_TAIL:
            cut = quoted_number(float(watched.tails[row, measure - LOW_TAIL].cut), column)
            category = f"below {-cut:.6g}" if measure == LOW_TAIL else f"above {cut:.6g}"
        direction = "up" if after > before else "down"
        if measure in (MEAN, SPREAD):
            before, after = quoted_number(before, column), quoted_number(after, column)
        shifts.append(
            FeatureChange(name, category, MEASURES[measure], before, float(after), direction)
        )
    return shifts
