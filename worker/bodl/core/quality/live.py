"""A running model's quality: measured on the latest labels, and estimated for the rest."""

from collections.abc import Sequence

import numpy as np

from bodl.core.quality import tables
from bodl.core.quality.figures import Quality, choose_positive
from bodl.core.quality.recent import BLOCK_STEPS, RecentTotals, fading, shares_within
from bodl.core.quality.tables import POSITIVES, WEIGHT, cells_of, ranks_of
from bodl.learner.steps import NONE, Results
from bodl.native.arrays import Arrays, Doubles, Floats, Int64s

LEAST_POSITIVES = 20  # With fewer, nothing measured is reported.
_WINDOW_POSITIVES, _WINDOW_LABELS = 300, 1000
_FLAGGED_WINDOW = 10_000
_CHOICE_LABELS = 100_000
_LEAST_ESTIMATED = 2 * BLOCK_STEPS
_EXACT_WAITING = 8 * BLOCK_STEPS
_CALIBRATION_SPANS = 2.0  # Labels fade over this many times the number of events that wait.
_TRUST_IN_MODEL = 8.0  # A cell needs about this many of its rarer outcome to be corrected by half.
_LEAST_VARIANCE = 1e-3  # Or a cell in which the model is certain could never be corrected.


class LiveQuality:
    """It depends on the steps alone. Which class and which window matter is settled on reading."""

    def __init__(self) -> None:
        self._events = RecentTotals(tables.CELLS_WIDTH, blocks_of_a_size=4)
        self._labels = RecentTotals(tables.LABELLED_WIDTH, blocks_of_a_size=2)
        self._cached: tuple[object, Quality] = (None, Quality())

    def record(self, rows: Int64s, results: Results) -> None:
        if results.probabilities.shape[1] < 2:
            return
        tracks = min(results.probabilities.shape[1], tables.MOST_CLASSES) + 1
        had_a_choice = results.known_classes > 1
        for totals, counted in ((self._events, rows), (self._labels, results.labels)):
            steps = np.flatnonzero(had_a_choice & (counted != NONE))
            for block, run in totals.fill(steps, tracks):
                tables.add_steps(
                    block,
                    run,
                    results.predicted,
                    results.known_classes,
                    results.probabilities,
                    results.labels,
                    results.weights,
                )

    def read(self, classes: Sequence[str], flagged_classes: list[str], waiting: int) -> Quality:
        """`waiting` is how many events wait for a label. They are taken to be the latest ones."""
        if waiting > _EXACT_WAITING:  # Every commit asks, so the answer should seldom change.
            waiting -= waiting % BLOCK_STEPS
        key = (self._events.version, self._labels.version, flagged_classes, waiting)
        if key != self._cached[0]:
            self._cached = key, self._work_out(classes, flagged_classes, waiting)
        return self._cached[1]

    def _work_out(self, classes: Sequence[str], flagged: list[str], waiting: int) -> Quality:
        (events, event_sizes), (labels, label_sizes) = self._events.read(), self._labels.read()
        if not (event_sizes.any() or label_sizes.any()):
            return Quality()
        # An imported model has had no label yet, so what it expects stands in for them.
        chosen_from = (labels, label_sizes) if label_sizes.any() else (events, event_sizes)
        sums = _summed(chosen_from[0][:, 1:], shares_within(chosen_from[1], _CHOICE_LABELS))
        which = tables.OBSERVED if label_sizes.any() else tables.EXPECTED
        support = {
            name: float(cells_of(row)[which].sum())
            for name, row in zip(classes, sums, strict=False)
        }
        name, is_rare = choose_positive(support, flagged)
        track = classes.index(name) + 1

        latest = _summed(events[:, track], shares_within(event_sizes, _FLAGGED_WINDOW))
        figures = {"flagged_share": _flagged_part(cells_of(latest)[WEIGHT])}
        if waiting:
            span, both = max(waiting, _LEAST_ESTIMATED), [0, track]
            figures |= _estimated(
                _summed(events[:, both], shares_within(event_sizes, span)),
                _summed(labels[:, both], fading(label_sizes, _CALIBRATION_SPANS * span)),
                min(span, int(event_sizes.sum())),
            )

        enough = labels[:, track, POSITIVES].cumsum() >= _WINDOW_POSITIVES
        enough &= label_sizes.cumsum() >= _WINDOW_LABELS
        blocks = int(enough.argmax()) + 1 if enough.any() else len(enough)
        window = labels[:blocks, track].sum(axis=0, dtype=np.float64)
        if window[POSITIVES] >= LEAST_POSITIVES:
            weight, _, right = cells_of(labels[:blocks, 0].sum(axis=0, dtype=np.float64))
            figures |= _measured(window) | {"accuracy": _ratio(right.sum(), weight.sum())}
        return Quality(
            positive_class=name,
            is_rare=is_rare,
            labels=int(label_sizes[:blocks].sum()),
            positives=int(window[POSITIVES]),
            **figures,
        )

    def stored(self) -> Arrays:
        return self._events.stored("live_events") | self._labels.stored("live_labels")

    def restore(self, arrays: Arrays) -> None:
        self._events.restore("live_events", arrays)
        self._labels.restore("live_labels", arrays)


def _summed(blocks: Floats, weights: Doubles) -> Doubles:
    return np.tensordot(weights, blocks, 1)


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


def _flagged_part(by_cell: Doubles) -> float | None:
    return _ratio(by_cell[1].sum(), by_cell.sum())


def _measured(window: Doubles) -> dict[str, float | None]:
    weight, expected, observed = cells_of(window)
    gaps = np.abs((expected - observed).sum(axis=0))
    return {
        "average_precision": tables.average_precision(*ranks_of(window)),
        "precision": _ratio(observed[1].sum(), weight[1].sum()),
        "recall": _flagged_part(observed),
        "calibration_ratio": _ratio(expected.sum(), observed.sum()),
        "calibration_error": _ratio(gaps.sum(), weight.sum()),
    }


def _estimated(waiting: Doubles, labelled: Doubles, events: int) -> dict[str, float | None]:
    """Each table has two tracks: that of the predicted class, and that of the positive one."""
    all_weights, weights = (cells_of(row)[WEIGHT] for row in waiting)
    typical_weight = float(all_weights.sum()) / max(events, 1)
    right, positive = (
        _calibrated(cells_of(now), cells_of(then), typical_weight)
        for now, then in zip(waiting, labelled, strict=True)
    )
    return {
        "estimated_accuracy": _ratio(right.sum(), all_weights.sum()),
        "estimated_precision": _ratio(positive[1].sum(), weights[1].sum()),
        "estimated_recall": _flagged_part(positive),
    }


def _variance(cells: Doubles) -> Doubles:
    weight, expected = cells[WEIGHT], cells[tables.EXPECTED]
    mean = expected / np.where(weight > 0, weight, 1)
    variance: Doubles = weight * (mean * (1 - mean) + _LEAST_VARIANCE)
    return variance


def _calibrated(waiting: Doubles, labelled: Doubles, typical_weight: float) -> Doubles:
    """The positives to expect in each cell, given how far off its probabilities have lately been.

    The correction is one Newton step on the cell's log odds, held back by a prior of no correction.
    """
    _, expected, observed = labelled
    step = (observed - expected) / (_variance(labelled) + _TRUST_IN_MODEL * (typical_weight or 1))
    corrected: Doubles = waiting[tables.EXPECTED] + step * _variance(waiting)
    return corrected.clip(0, waiting[WEIGHT])
