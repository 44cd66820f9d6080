"""From the networks' and the trees' estimates to one, whose interval holds.

Each choice is that which would have done best on past labels, beside what was said of their events
at the time. Late labels come in bursts that err together, and the latest to come may be the
largest. So the later they are, the longer the past that a choice rests on.
"""

from typing import Any, NamedTuple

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
_LEAST_SPAN, _LONGEST_SPAN, _SPAN_PER_LAG = 700, 50_000, 128  # In labels.
_WEIGHT_SPANS = 4  # The weights rest on so many.
_BEFORE_TREES = 0.02  # What is left of the networks' own stretches, once there are trees.
_WEIGHTS = np.arange(11) / 10
_STRETCHES = np.append(0, 0.01 * np.full(280, 1.05).cumprod())  # Up to 8,000.
_FLOOR = 0.05  # Of the mean error. It is added to each gap, so that one of 0 can be stretched.
_FIRST_FLOOR = 2.0  # More of it, shared among the labels that an estimate rests on.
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
        ("counted", np.int64),  # Those of them that are in the fading sums below.
        ("has_trees", np.int64),
        ("losses", np.float64, (len(FIELDS) + _DRIFTS, len(_WEIGHTS))),
        ("stretches", np.float64, len(_STRETCHES)),  # Labels, by the least that would hold them.
    ]
)


class NumberBlend(NamedTuple):
    tuning: Structs  # One struct.
    notes: Structs  # These two are rings.
    outcomes: Structs


def new_blend() -> NumberBlend:
    tuning = np.zeros(1, TUNING)
    tuning["networks"], tuning["stretch"] = 0.5, 1.0
    return NumberBlend(tuning, np.zeros(JUDGED, NOTE), np.zeros(JUDGED, OUTCOME))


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
def _span(tuning: Struct) -> float:
    span = min(_SPAN_PER_LAG * tuning["lag"], tuning["judged"] / 4, _LONGEST_SPAN)
    return float(max(span, _LEAST_SPAN))


@inlined
def judge(blend: NumberBlend, note: Struct, number: float, step: int, interval: float) -> int:
    """The place for its outcome. A correction takes that of the first label, if it is still there.

    The share follows adaptive conformal inference, and more slowly the later labels are.
    """
    tuning = blend.tuning[0]
    if not note["judged"]:
        is_missed = not note["emitted"][LOWER] <= number <= note["emitted"][UPPER]
        tuning["lag"] += (step - note["step"] - tuning["lag"]) / min(tuning["judged"] + 1, 256)
        change = (is_missed - (1 - interval)) * 0.5 / _span(tuning)
        # Intervals that were too wide, as a new model's are, hardly excuse narrow ones later.
        most = 0.9 * min(interval, 1 - interval)
        tuning["extra_share"] = min(max(tuning["extra_share"] + change, -most / 8), most)
    if not note["judged"] or note["judged"] <= tuning["judged"] - JUDGED:
        tuning["judged"] += 1
        note["judged"] = tuning["judged"]
    return int(note["judged"] - 1) % JUDGED


def _median(numbers: Doubles) -> float:
    return float(np.partition(numbers, len(numbers) // 2)[len(numbers) // 2])


def retune(blend: NumberBlend, labels: Spread, fit: int, interval: float) -> None:
    tuning = blend.tuning[0]
    tuning["context"] = [_median(labels.latest[-span:]) for span in CONTEXT_SPANS]
    if not (count := min(int(tuning["judged"]), JUDGED)):
        return
    notes, outcomes = blend.notes[:count], blend.outcomes[:count]
    order = np.argsort(-notes["judged"])
    _follow_drifts(tuning, outcomes[order], fit)
    numbers = outcomes["number"].clip(*limits_of(labels.ordered))
    sizes = np.abs(numbers - notes["emitted"][:, VALUE])
    mean_error = sizes.clip(*limits_of(np.sort(sizes))).mean()
    tuning["floor"] = mean_error * _floor_share(labels.count)
    new, usual_weight = order[: tuning["judged"] - tuning["counted"]], _median(outcomes["weight"])
    weights = (outcomes["weight"][new] / usual_weight).clip(max=MOST_RELATIVE)
    tuning["counted"], fading = tuning["judged"], len(new) / _span(tuning)
    tuning["losses"] /= 1 + fading / _WEIGHT_SPANS
    tuning["stretches"] /= 1 + fading
    _weigh_values(tuning, notes[new], numbers[new], weights)
    errors = numbers[new] - notes["emitted"][new, VALUE]
    gaps = _weigh_gaps(tuning, notes[new], errors, weights, interval)
    if notes["fit"][new].any() and not tuning["has_trees"]:
        tuning["stretches"], tuning["has_trees"] = tuning["stretches"] * _BEFORE_TREES, 1
    _stretch(tuning, errors, gaps, mean_error * _floor_share(notes["step"][new]), interval)


def _floor_share(labels: Any) -> Any:
    """Gaps from a few labels are next to 0. The stretch that they need suits no later ones."""
    return _FLOOR + _FIRST_FLOOR / labels


def _stretch(
    tuning: Struct, errors: Doubles, gaps: dict[int, Doubles], floors: Doubles, interval: float
) -> None:
    """Labels count alike here, as the share is promised of their number."""
    floor = floors.clip(min=1e-100)
    needed = np.maximum(errors / (gaps[LOWER] - floor), errors / (gaps[UPPER] + floor))
    places = _STRETCHES.searchsorted(needed).clip(max=len(_STRETCHES) - 1)
    tuning["stretches"] += np.bincount(places, minlength=len(_STRETCHES))
    held = tuning["stretches"].cumsum()
    wanted = min((interval + tuning["extra_share"]) * (held[-1] + 1), held[-1])
    at = int(held.searchsorted(wanted))
    surplus = (held[at] - wanted) / tuning["stretches"][at] if at else 0.0
    tuning["stretch"] = _STRETCHES[at] - surplus * (_STRETCHES[at] - _STRETCHES[at - 1])


def _follow_drifts(tuning: Struct, newest_first: Structs, fit: int) -> None:
    own = newest_first[newest_first["fit"] == fit] if fit else newest_first[:0]
    relative = own["error"][own["width"] > 1e-100] / own["width"][own["width"] > 1e-100]
    for at, span in enumerate(_DRIFT_SPANS):
        errors = (relative if at == _DRIFTS - 1 else own["error"])[:span]
        # Fewer than are still to come would only be those that took longest, or shortest.
        is_fair = len(errors) >= max(_DOUBTED_LABELS, min(tuning["lag"], _DRIFT_SPANS[1]))
        tuning["drifts"][at] = _median(errors) if is_fair else 0.0


def _best_weight(losses: Doubles, new: Doubles, weights: Doubles, otherwise: float) -> float:
    """`new` has each label's loss, by weight. They are added to `losses`."""
    losses += ((new - new[0]) * weights).sum(axis=1)
    return float(_WEIGHTS[losses.argmin()]) if losses.any() else otherwise


def _weigh_values(tuning: Struct, notes: Structs, numbers: Doubles, weights: Doubles) -> None:
    """Each with the others as they stand."""
    moves = [notes["networks"][:, VALUE] - notes["trees"][:, VALUE], *notes["drifts"].T]
    parts = [float(tuning["networks"][VALUE]), *tuning["drift_weights"].tolist()]
    errors = numbers - notes["trees"][:, VALUE]
    for part, move in zip(parts, moves, strict=True):
        errors -= part * move
    for at, losses in enumerate([tuning["losses"][VALUE], *tuning["losses"][len(FIELDS) :]]):
        errors += parts[at] * moves[at]
        new = np.abs(errors - _WEIGHTS[:, None] * moves[at])
        parts[at] = _best_weight(losses, new, weights, parts[at])
        errors -= parts[at] * moves[at]
    tuning["networks"][VALUE], tuning["drift_weights"] = parts[0], parts[1:]


def _weigh_gaps(
    tuning: Struct, notes: Structs, errors: Doubles, weights: Doubles, interval: float
) -> dict[int, Doubles]:
    """Gives the blended gaps from the value, by field."""
    gaps, parts = {}, tuning["networks"]
    for field in (MEAN, LOWER, UPPER):
        own = notes["trees"][:, field] - notes["trees"][:, VALUE]
        moves = notes["networks"][:, field] - notes["networks"][:, VALUE] - own
        left = errors - own - _WEIGHTS[:, None] * moves
        share = (1 - interval if field == LOWER else 1 + interval) / 2
        new = left * (left if field == MEAN else share - (left < 0))
        parts[field] = _best_weight(tuning["losses"][field], new, weights, parts[field])
        gaps[field] = own + parts[field] * moves
    return gaps
