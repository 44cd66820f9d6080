"""A running model's quality: measured on the latest labels, and estimated for the rest."""

import math
from collections.abc import Sequence

import numpy as np

from bodl.core.quality import tables
from bodl.core.quality.certainty import Z_95, around, share
from bodl.core.quality.figures import Figure, Quality, choose_positive
from bodl.core.quality.recent import BLOCK_STEPS, RecentTotals, fading, shares_within
from bodl.core.quality.tables import EXPECTED, OBSERVED, POSITIVES, WEIGHT, cells_of, ranks_of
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
        self._events = RecentTotals(tables.CELLS_WIDTH, _flagged_of_all, blocks_of_a_size=4)
        self._labels = RecentTotals(tables.LABELLED_WIDTH, _observed_of_all, blocks_of_a_size=2)
        self._cached: tuple[object, Quality] = (None, Quality())

    def record(self, rows: Int64s, results: Results, times_ms: Int64s) -> None:
        """`times_ms` has the time of each step's event."""
        if results.probabilities.shape[1] < 2:
            return
        tracks = min(results.probabilities.shape[1], tables.MOST_CLASSES) + 1
        had_a_choice = results.known_classes > 1
        for totals, counted in ((self._events, rows), (self._labels, results.labels)):
            steps = np.flatnonzero(had_a_choice & (counted != NONE))
            for block, run in totals.fill(steps, tracks, times_ms):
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
        events, labels = self._events.read(), self._labels.read()
        if not (events.sizes.any() or labels.sizes.any()):
            return Quality()
        # An imported model has had no label yet, so what it expects stands in for them.
        known, which = (labels, OBSERVED) if labels.sizes.any() else (events, EXPECTED)
        sums = known.summed(shares_within(known.sizes, _CHOICE_LABELS), slice(1, None))
        support = {
            name: float(cells_of(row)[which].sum())
            for name, row in zip(classes, sums, strict=False)
        }
        name, is_rare = choose_positive(support, flagged)
        track = classes.index(name) + 1

        enough = labels.sums[:, track, POSITIVES].cumsum() >= _WINDOW_POSITIVES
        enough &= labels.sizes.cumsum() >= _WINDOW_LABELS
        window = (enough.cumsum() - enough == 0).astype(np.float64)
        latest = shares_within(events.sizes, _FLAGGED_WINDOW)
        quality = Quality(
            positive_class=name,
            is_rare=is_rare,
            labels=int(window @ labels.sizes),
            positives=int(window @ labels.sums[:, track, POSITIVES]),
            latest_event_ms=events.period(latest)[1],
        )
        weights = cells_of(events.summed(latest, track))[WEIGHT]
        count = float(latest @ events.sizes) / events.clumping(latest, track)
        flagged_share = share(weights[1].sum(), weights.sum(), count)
        quality = quality.with_figures({"flagged_share": flagged_share}, events.period(latest))
        clumping = [labels.clumping(window, it) for it in (0, track)]
        if quality.positives >= LEAST_POSITIVES:
            measured = _measured(labels.summed(window, [0, track]), quality.labels, clumping)
            quality = quality.with_figures(measured, labels.period(window))
        if waiting:
            span = max(waiting, _LEAST_ESTIMATED)
            latest = shares_within(events.sizes, span)
            estimated = _estimated(
                events.summed(latest, [0, track]),
                labels.summed(fading(labels.sizes, _CALIBRATION_SPANS * span), [0, track]),
                min(span, int(events.sizes.sum())),
                clumping,
            )
            quality = quality.with_figures(estimated, events.period(latest))
        return quality

    def stored(self) -> Arrays:
        return self._events.stored("live_events") | self._labels.stored("live_labels")

    def restore(self, arrays: Arrays) -> None:
        self._events.restore("live_events", arrays)
        self._labels.restore("live_labels", arrays)


def _flagged_of_all(sums: Floats) -> tuple[Floats, Floats]:
    weights = cells_of(sums)[..., WEIGHT, :, :].sum(axis=-1)
    return weights[..., 1], weights.sum(axis=-1)


def _observed_of_all(sums: Floats) -> tuple[Floats, Floats]:
    totals = cells_of(sums).sum(axis=(-2, -1))
    return totals[..., OBSERVED], totals[..., WEIGHT]


def _measured(window: Doubles, labels: int, clumping: list[float]) -> dict[str, Figure | None]:
    """Here and below there are two tracks: that of the predicted class, and the positive one."""
    (all_weights, _, right), (weight, expected, observed) = cells = cells_of(window)
    whole, found = weight.sum(), observed.sum()
    if not found:
        return {}
    positives = max(window[1, POSITIVES] / clumping[1], 1)
    # What one independent event weighs, in whichever class weighs more.
    unit = max(found / positives, whole / labels * clumping[1])
    ratio, factor = float(expected.sum() / found), math.exp(Z_95 / math.sqrt(positives))
    gap = float(np.abs((expected - observed).sum(axis=0)).sum() / whole)
    noise = np.sqrt(unit * _variance(cells[1]).sum(axis=0)) / whole  # By band.
    # Noise alone leaves a gap in each band, of 0.8 times its spread.
    reach = float(0.8 * noise.sum() + Z_95 * np.linalg.norm(noise))
    return {
        "average_precision": share(tables.average_precision(*ranks_of(window[1])), 1, positives),
        "precision": share(observed[1].sum(), weight[1].sum(), weight[1].sum() / unit),
        "recall": share(observed[1].sum(), found, positives),
        "calibration_ratio": Figure(ratio, ratio / factor, ratio * factor),
        "calibration_error": Figure(gap, max(gap - reach, 0.0), min(gap + reach, 1.0)),
        "accuracy": share(right.sum(), all_weights.sum(), labels / clumping[0]),
    }


def _estimated(
    waiting: Doubles, labelled: Doubles, events: int, clumping: list[float]
) -> dict[str, Figure | None]:
    all_weights, weights = cells_of(waiting)[:, WEIGHT].sum(axis=-1)
    typical_weight = float(all_weights.sum()) / max(events, 1)
    (right, right_variance), (positive, variance) = (
        _calibrated(now, then, typical_weight or 1).sum(axis=-1) * [[1], [factor]]
        for now, then, factor in zip(cells_of(waiting), cells_of(labelled), clumping, strict=True)
    )
    # The recall's variance follows from those of the missed positives and of the caught.
    recall_variance = positive[::-1] ** 2 @ variance / (positive.sum() ** 2 or 1)
    return {
        "estimated_accuracy": _part(right.sum(), all_weights.sum(), right_variance.sum()),
        "estimated_precision": _part(positive[1], weights[1], variance[1]),
        "estimated_recall": _part(positive[1], positive.sum(), recall_variance),
    }


def _part(part: float, whole: float, variance: float) -> Figure | None:
    return around(min(part / whole, 1.0), variance / whole**2, 1.0) if whole > 0 else None


def _variance(cells: Doubles) -> Doubles:
    weight, expected = cells[WEIGHT], cells[EXPECTED]
    mean = expected / np.where(weight > 0, weight, 1)
    variance: Doubles = weight * (mean * (1 - mean) + _LEAST_VARIANCE)
    return variance


def _calibrated(waiting: Doubles, labelled: Doubles, typical_weight: float) -> Doubles:
    """The positives to expect in each cell, and the variance of that number.

    A cell is corrected by how far off its probabilities have lately been. That is one Newton step
    on its log odds, held back by a prior of no correction.
    """
    _, expected, observed = labelled
    evidence, own = _variance(labelled) + _TRUST_IN_MODEL * typical_weight, _variance(waiting)
    corrected = waiting[EXPECTED] + (observed - expected) / evidence * own
    variance = typical_weight * (own + own**2 / evidence)  # Of the labels, and of the correction.
    return np.array([corrected.clip(0, waiting[WEIGHT]), variance])
