"""From the networks' and the trees' estimates to one, whose interval holds.

Everything here is worked out from the latest labels, beside what was said of their events at the
time. No result feeds back but the interval's share, so late labels cannot make it swing.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.numbers.estimates import FIELDS, LOWER, MEAN, UPPER, VALUE
from bodl.learner.numbers.sample import CONTEXT, CONTEXT_SPANS
from bodl.learner.numbers.spread import Spread, limits_of
from bodl.learner.weighting import MOST_RELATIVE
from bodl.native.arrays import Doubles, Struct, Structs
from bodl.native.jit import inlined

JUDGED = 2048
# The trees' median error over so many labels. The last is in units of their interval's width.
_DRIFT_SPANS = (32, 256, 1024)
_DRIFTS = len(_DRIFT_SPANS)
_DOUBTED_LABELS = 8
_WEIGHT_SPAN, _STRETCH_SPAN = 2048, 1024  # A label this old counts a quarter.
_BEFORE_TREES = 0.02  # The worth of an interval of the networks alone, once there are others.
_SWEEPS = 2
_FLOOR = 0.05  # Of the mean error. It is added to each gap, so that one of 0 can be stretched.
_SHARE_RATE = 5e-4
_ESTIMATE = (np.float64, len(FIELDS))

# What is kept of an event while it waits. Tasks store its bytes, so add fields only at the end.
_NOTE_FIELDS = [
    ("event", np.int64),  # From 1, in the order of prediction. 0 if another model predicted it.
    ("judged", np.int64),  # Which of the judged labels its own was, from 1.
    ("step", np.int64),  # Labels learned before it. 0 where there is no estimate.
    ("fit", np.int64),
    ("context", np.float64, CONTEXT),
    ("networks", *_ESTIMATE),
    ("trees", *_ESTIMATE),  # The networks' again, before there are any.
    ("drifts", np.float64, _DRIFTS),
    ("emitted", *_ESTIMATE),
]
NOTE = np.dtype(_NOTE_FIELDS)
# What came of it. The error and the width are those of the trees of `fit`, when the label came.
OUTCOME = np.dtype(
    [("fit", np.int64), *((it, np.float64) for it in ("number", "weight", "error", "width"))]
)
TUNING = np.dtype(
    [
        ("context", np.float64, CONTEXT),
        ("drifts", np.float64, _DRIFTS),
        ("networks", *_ESTIMATE),  # Their weight in each field, from 0 to 1.
        ("drift_weights", np.float64, _DRIFTS),
        ("stretch", np.float64),
        ("floor", np.float64),
        ("extra_share", np.float64),  # Beyond the wanted one, to make up for earlier misses.
        ("lag", np.float64),  # Labels from an estimate to its own, lately.
        ("least_label", np.float64),  # These are 0 until a label has had that sign.
        ("most_label", np.float64),
        ("judged", np.int64),
    ]
)


class Blend(NamedTuple):
    tuning: Structs  # One struct.
    notes: Structs  # These two are rings.
    outcomes: Structs


def new_blend() -> Blend:
    tuning = np.zeros(1, TUNING)
    tuning["networks"], tuning["stretch"] = 0.5, 1.0
    return Blend(tuning, np.zeros(JUDGED, NOTE), np.zeros(JUDGED, OUTCOME))


@inlined
def _gap(tuning: Struct, note: Struct, field: int) -> float:
    own, other = (
        note["trees"][field] - note["trees"][VALUE],
        note["networks"][field] - note["networks"][VALUE],
    )
    return float(own + tuning["networks"][field] * (other - own))


@inlined
def emit(tuning: Struct, note: Struct, has_trees: bool) -> None:
    trees, out = note["trees"], note["emitted"]
    value = trees[VALUE] + tuning["networks"][VALUE] * (note["networks"][VALUE] - trees[VALUE])
    for at in range(_DRIFTS):
        unit = trees[UPPER] - trees[LOWER] if at == _DRIFTS - 1 else 1.0
        note["drifts"][at] = tuning["drifts"][at] * unit * has_trees
        value += tuning["drift_weights"][at] * note["drifts"][at]
    out[VALUE], out[MEAN] = value, value + _gap(tuning, note, MEAN)
    out[LOWER] = value + tuning["stretch"] * (_gap(tuning, note, LOWER) - tuning["floor"])
    out[UPPER] = value + tuning["stretch"] * (_gap(tuning, note, UPPER) + tuning["floor"])
    for field in range(len(out)):
        out[field] = min(
            max(out[field], -1e37 if tuning["least_label"] else 0.0),
            1e37 if tuning["most_label"] else 0.0,
        )


@inlined
def judge(blend: Blend, note: Struct, number: float, step: int, interval: float) -> int:
    """The place for its outcome. A correction takes that of the first label, if it is still there.

    The share follows adaptive conformal inference, and more slowly the later labels are.
    """
    tuning = blend.tuning[0]
    if not note["judged"]:
        is_missed = not note["emitted"][LOWER] <= number <= note["emitted"][UPPER]
        tuning["lag"] += (step - note["step"] - tuning["lag"]) / min(tuning["judged"] + 1, 256)
        change = (is_missed - (1 - interval)) * min(_SHARE_RATE, 0.5 / max(tuning["lag"], 1.0))
        # Intervals that were too wide, as a new model's are, hardly excuse narrow ones later.
        most = 0.9 * min(interval, 1 - interval)
        tuning["extra_share"] = min(max(tuning["extra_share"] + change, -most / 8), most)
    if not note["judged"] or note["judged"] <= tuning["judged"] - JUDGED:
        tuning["judged"] += 1
        note["judged"] = tuning["judged"]
    return int(note["judged"] - 1) % JUDGED


def weighted_quantile(values: Doubles, weights: Doubles, shares: Doubles | float) -> float:
    """Where the sum of their pinball losses is least."""
    order = np.argsort(values, kind="stable")
    place = weights[order].cumsum().searchsorted((weights * shares).sum())
    return float(values[order[min(place, len(order) - 1)]])


def _best_weight(errors: Doubles, moves: Doubles, weights: Doubles, share: float) -> float | None:
    """The part of each move, from 0 to 1, that leaves the least pinball loss."""
    if not len(moved := np.flatnonzero(np.abs(moves) > 1e-100)):
        return None
    moves = moves[moved]
    shares = np.where(moves > 0, share, 1 - share)
    best = weighted_quantile(errors[moved] / moves, weights[moved] * np.abs(moves), shares)
    return min(max(best, 0.0), 1.0)


def _fading(ages: Doubles, span: int) -> Doubles:
    closeness = 1 / (1 + ages / span)
    return closeness * closeness


def _median(numbers: Doubles) -> float:
    return float(np.partition(numbers, len(numbers) // 2)[len(numbers) // 2])


def retune(blend: Blend, labels: Spread, fit: int, interval: float) -> None:
    tuning = blend.tuning[0]
    tuning["context"] = [_median(labels.latest[-span:]) for span in CONTEXT_SPANS]
    if not (count := min(int(tuning["judged"]), JUDGED)):
        return
    notes, outcomes = blend.notes[:count], blend.outcomes[:count]
    ages = (int(tuning["judged"]) - notes["judged"]).astype(np.float64)
    weights = (outcomes["weight"] / _median(outcomes["weight"])).clip(max=MOST_RELATIVE)
    numbers = outcomes["number"].clip(*limits_of(labels.ordered))
    _follow_drifts(tuning, outcomes[np.argsort(ages)], fit)
    _weigh_values(tuning, notes, numbers, weights * _fading(ages, _WEIGHT_SPAN))
    errors = numbers - notes["emitted"][:, VALUE]
    gaps = _weigh_gaps(tuning, notes, errors, weights * _fading(ages, _WEIGHT_SPAN), interval)
    sizes = np.abs(errors)
    tuning["floor"] = floor = _FLOOR * sizes.clip(*limits_of(np.sort(sizes))).mean()
    if floor:
        stretches = np.maximum(errors / (gaps[LOWER] - floor), errors / (gaps[UPPER] + floor))
        share = min((interval + tuning["extra_share"]) * (count + 1) / count, 1.0)
        # Not by the labels' weights, as the share is promised of their count.
        worths = _fading(ages, _STRETCH_SPAN) * np.where(notes["fit"] > 0, 1.0, _BEFORE_TREES)
        tuning["stretch"] = weighted_quantile(stretches, worths, share)


def _follow_drifts(tuning: Struct, newest_first: Structs, fit: int) -> None:
    own = newest_first[newest_first["fit"] == fit] if fit else newest_first[:0]
    relative = own["error"][own["width"] > 1e-100] / own["width"][own["width"] > 1e-100]
    for at, span in enumerate(_DRIFT_SPANS):
        errors = (relative if at == _DRIFTS - 1 else own["error"])[:span]
        tuning["drifts"][at] = _median(errors) if len(errors) >= _DOUBTED_LABELS else 0.0


def _weigh_values(tuning: Struct, notes: Structs, numbers: Doubles, weights: Doubles) -> None:
    """One weight at a time, from where they stood."""
    moves = [notes["networks"][:, VALUE] - notes["trees"][:, VALUE], *notes["drifts"].T]
    parts = [float(tuning["networks"][VALUE]), *tuning["drift_weights"].tolist()]
    errors = numbers - notes["trees"][:, VALUE]
    for part, move in zip(parts, moves, strict=True):
        errors -= part * move
    for at in [*range(len(moves))] * _SWEEPS:
        errors += parts[at] * moves[at]
        best = _best_weight(errors, moves[at], weights, 0.5)
        parts[at] = parts[at] if best is None else best
        errors -= parts[at] * moves[at]
    tuning["networks"][VALUE], tuning["drift_weights"] = parts[0], parts[1:]


def _weigh_gaps(
    tuning: Struct, notes: Structs, errors: Doubles, weights: Doubles, interval: float
) -> dict[int, Doubles]:
    """Gives the blended gaps from the value, by field."""
    gaps = {}
    for field in (MEAN, LOWER, UPPER):
        own = notes["trees"][:, field] - notes["trees"][:, VALUE]
        moves = notes["networks"][:, field] - notes["networks"][:, VALUE] - own
        if field != MEAN:
            share = (1 - interval if field == LOWER else 1 + interval) / 2
            best = _best_weight(errors - own, moves, weights, share)
        elif squares := (weights * moves * moves).sum():
            best = min(max((weights * moves * (errors - own)).sum() / squares, 0.0), 1.0)
        else:
            best = None
        if best is not None:
            tuning["networks"][field] = best
        gaps[field] = own + tuning["networks"][field] * moves
    return gaps
