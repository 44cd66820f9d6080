"""An entity's labels: the share of each class, when each was last given, and the latest.

Shares fade by the label, in order of arrival. Times are those of the labelled events, so they do
not depend on how late a label came, or on whose clock stamped it.

Windows that were held through an outage of the labels close after its backlog has come. So that
these old labels do not wash the newer ones out, a label that is overdue fades none of those.
"""

import math

import numpy as np

from bodl.core.features.history.aggregate import (
    Aggregate,
    Home,
    Told,
    duration_in_words,
    shown,
    times_in_words,
)
from bodl.core.features.history.aggregates.arrivals import levelled
from bodl.core.features.history.clock import later
from bodl.core.features.history.fading import log_seconds
from bodl.core.features.history.names import (
    LABEL_AGE,
    LABEL_SPANS,
    LABELS,
    LATEST,
    RUN,
    RUN_BINS,
    RUN_BINS_PER_DOUBLING,
    SHARE,
    class_details,
)
from bodl.core.features.history.walk import (
    FOREIGN_EVENT,
    NO_LABEL,
    Visit,
    Walk,
    emit,
    enters,
    visit_of,
)
from bodl.native.arrays import Doubles, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel, subroutine
from bodl.native.scalar_math import log, power

MOST_CLASSES = 2**15 - 1  # A row holds a class in 16 bits.
MOST_TALLIES = 4  # Classes that one entity keeps count of.
STREAM_LABELS = 2**17  # The stream's class counts are halved when they reach this.
_SPANS = len(LABEL_SPANS)
_KEEP = tuple(1 - 1 / span for span in LABEL_SPANS)
_MOST_COUNT = 2**15 - 1
_OVERDUE_TIMEOUTS = 17 / 16  # Windows close a little late, in ticks.
_LN2 = math.log(2)

STREAM_FIELDS = [
    ("label_total", np.float64),
    # The commonest class. Its share follows from the others', so it is given none.
    ("usual_class", np.int64),
    ("common_classes", np.int64, MOST_TALLIES),  # These have shares at every entity.
]
LABEL_FIELDS = [("labels", np.int64), ("label_weights", np.float32, _SPANS)]
# One class at one entity. It is unused while its count is 0.
TALLY = np.dtype(
    [
        ("latest_ms", np.int64),
        ("weights", np.float32, _SPANS),
        ("label", np.int16),
        ("count", np.int16),
    ]
)


@inlined
def _is_common(stream: Struct, label: int) -> bool:
    is_common = False
    for place in range(MOST_TALLIES):
        is_common |= stream["common_classes"][place] == label
    return is_common


@inlined
def _claim_common_place(stream: Struct, class_counts: Doubles, label: int) -> None:
    common, least = stream["common_classes"], 0
    for place in range(MOST_TALLIES):
        if class_counts[common[place]] < class_counts[common[least]]:
            least = place
    if class_counts[label] > 2 * class_counts[common[least]]:
        common[least] = label


@inlined
def _count_in_stream(stream: Struct, class_counts: Doubles, label: int, change: float) -> None:
    change = max(change, -class_counts[label])
    class_counts[label] += change
    stream["label_total"] += change
    if class_counts[label] > 2 * class_counts[stream["usual_class"]]:  # Near ties must not flap.
        stream["usual_class"] = label
    if not _is_common(stream, label):
        _claim_common_place(stream, class_counts, label)
    if stream["label_total"] >= STREAM_LABELS:
        stream["label_total"] /= 2
        for other in range(len(class_counts)):
            class_counts[other] /= 2


@inlined
def _tally_of(tallies: Structs, label: int) -> int:
    for at in range(len(tallies)):
        if tallies[at]["count"] and tallies[at]["label"] == label:
            return at
    return -1


@inlined
def _clear_tally(tally: Struct) -> None:
    tally["latest_ms"] = tally["label"] = tally["count"] = 0
    for span in range(_SPANS):
        tally["weights"][span] = 0


@inlined
def _new_tally(tallies: Structs, label: int) -> int:
    """An unused one, or else the one with the least weight over the longest span."""
    least = 0
    for at in range(len(tallies)):
        if not tallies[at]["count"]:
            least = at
            break
        if tallies[at]["weights"][_SPANS - 1] < tallies[least]["weights"][_SPANS - 1]:
            least = at
    _clear_tally(tallies[least])
    tallies[least]["label"] = label
    return least


@inlined
def _weigh(entity: Struct, tally: Struct, note: Struct, sign: float) -> None:
    """Add or take away what a label weighs by now."""
    for span in range(_SPANS):
        weight = sign * power(_KEEP[span], entity["labels"] - note["label_number"])
        total = np.float64(entity["label_weights"][span])
        entity["label_weights"][span] = max(total + weight, 0.0)
        tally["weights"][span] = max(np.float64(tally["weights"][span]) + weight, 0.0)


@inlined
def _is_overtaken(visit: Visit, tallies: Structs, time_ms: int) -> bool:
    """Whether the label is overdue, and a later event has had another."""
    is_overtaken = False
    if time_ms and visit.step["present_ms"] - time_ms > _OVERDUE_TIMEOUTS * visit.walk.timeout_ms:
        for at in range(len(tallies)):
            is_other = tallies[at]["label"] != visit.step["label"]
            is_overtaken |= is_other and _dated(visit, tallies[at]) > time_ms
    return is_overtaken


@inlined
def _weigh_as_old(entity: Struct, tally: Struct) -> None:
    """It adds as much to the total as any label does, which is nothing once a span is full."""
    for span in range(_SPANS):
        room = np.float32(max(1 - entity["label_weights"][span] * (1 - _KEEP[span]), 0.0))
        entity["label_weights"][span] += room
        tally["weights"][span] += room


@inlined
def _add_label(visit: Visit, entity: Struct, tallies: Structs, note: Struct, time_ms: int) -> None:
    """A label that has a number already takes the place of one that was removed."""
    label = visit.step["label"]
    is_old = not note["label_number"] and _is_overtaken(visit, tallies, time_ms)
    if is_old:
        note["label_number"] = entity["labels"]
    elif not note["label_number"]:
        entity["labels"] += 1
        note["label_number"] = entity["labels"]
        for span in range(_SPANS):
            entity["label_weights"][span] *= np.float32(_KEEP[span])
            for at in range(len(tallies)):
                tallies[at]["weights"][span] *= np.float32(_KEEP[span])
    at = _tally_of(tallies, label)
    tally = tallies[at if at >= 0 else _new_tally(tallies, label)]
    if is_old:
        _weigh_as_old(entity, tally)
    else:
        _weigh(entity, tally, note, 1.0)
    tally["count"] = min(tally["count"] + 1, _MOST_COUNT)
    note["replaced_ms"] = tally["latest_ms"]
    tally["latest_ms"] = later(tally["latest_ms"], time_ms)


@inlined
def _remove_label(entity: Struct, tallies: Structs, note: Struct, label: int, time_ms: int) -> None:
    at = _tally_of(tallies, label)
    if at < 0:
        return
    tally = tallies[at]
    _weigh(entity, tally, note, -1.0)
    tally["count"] -= 1
    if not tally["count"]:
        _clear_tally(tally)
    elif tally["latest_ms"] == time_ms:
        tally["latest_ms"] = note["replaced_ms"]


@subroutine
def _note_label(visit: Visit) -> None:
    walk, step, sighting = visit.walk, visit.step, visit.sighting
    entity, tallies = walk.entities[sighting["row"]], walk.tallies[sighting["row"]]
    note, time_ms = walk.notes[step["slot"], sighting["note"]], step["time_ms"]
    if step["row"] < 0:
        if note["label_number"] > entity["labels"] or (time_ms and time_ms < sighting["first_ms"]):
            note["label_number"] = 0  # The entity has left the table since, and come back.
        if time_ms > sighting["last_ms"]:
            # Unless the event never entered this row, its time has proved wrong.
            time_ms = sighting["last_ms"] if step["event"] == FOREIGN_EVENT else 0
    if step["former"] != NO_LABEL and note["label_number"]:
        _remove_label(entity, tallies, note, step["former"], time_ms)
    _add_label(visit, entity, tallies, note, time_ms)


@inlined
def _note_event(visit: Visit) -> None:
    row = visit.sighting["row"]
    entity, tallies = visit.walk.entities[row], visit.walk.tallies[row]
    for at in range(len(tallies)):
        if not visit.sighting["seen"]:
            _clear_tally(tallies[at])
        tallies[at]["latest_ms"] = _dated(visit, tallies[at])
    if not visit.sighting["seen"]:
        entity["labels"] = 0
        for span in range(_SPANS):
            entity["label_weights"][span] = 0


@inlined
def _dated(visit: Visit, tally: Struct) -> int:
    """The time of its newest event, which cannot be later than the entity's."""
    return int(min(tally["latest_ms"], visit.sighting["last_ms"])) if tally["latest_ms"] else 0


@inlined
def _rank(visit: Visit, tally: Struct) -> tuple[bool, int, float]:
    return tally["latest_ms"] != 0, _dated(visit, tally), tally["weights"][0]


@inlined
def _latest(visit: Visit, tallies: Structs) -> int:
    """The tally of the newest labelled event. Between equal times, the last label wins."""
    best = -1
    for at in range(len(tallies)):
        tally = tallies[at]
        if tally["count"] and (best < 0 or _rank(visit, tally) > _rank(visit, tallies[best])):
            best = at
    return best


@inlined
def _describe_run(visit: Visit, tallies: Structs, latest: int) -> None:
    """How long since another class was given. As a category, it lets a network find a deadline."""
    start_ms = visit.sighting["first_ms"]
    for at in range(len(tallies)):
        if at != latest:
            start_ms = later(start_ms, _dated(visit, tallies[at]))
    run_bin = int(log_seconds(visit.step["time_ms"] - start_ms) * (RUN_BINS_PER_DOUBLING / _LN2))
    emit(visit, RUN + min(run_bin, RUN_BINS - 1), 1.0)


@inlined
def log_odds_ratio(own: float, others: float, prior: float) -> float:
    """A share's log odds against the stream's share, which also counts as one label."""
    return log((1 + own / prior) / (1 + others / (1 - prior)))


@inlined
def _describe_shares(visit: Visit, entity: Struct, tallies: Structs, label: int) -> None:
    prior = (visit.walk.class_counts[label] + 1) / (visit.walk.stream[0]["label_total"] + 2)
    at = _tally_of(tallies, label)
    for span in range(_SPANS):
        own = np.float64(tallies[at]["weights"][span] if at >= 0 else 0)
        others = max(np.float64(entity["label_weights"][span]) - own, 0.0)
        emit(visit, class_details(label) + SHARE + span, log_odds_ratio(own, others, prior))


@inlined
def _describe(visit: Visit) -> None:
    walk, row, stream = visit.walk, visit.sighting["row"], visit.walk.stream[0]
    entity, tallies = walk.entities[row], walk.tallies[row]
    latest, usual = _latest(visit, tallies), stream["usual_class"]
    if latest < 0:
        return
    emit(visit, LABELS, levelled(entity["label_weights"][_SPANS - 1]))
    emit(visit, class_details(tallies[latest]["label"]) + LATEST, 1.0)
    if tallies[latest]["label"] != usual and visit.sighting["first_ms"]:
        _describe_run(visit, tallies, latest)
    for at in range(len(tallies)):
        if tallies[at]["latest_ms"]:
            age = log_seconds(visit.step["time_ms"] - _dated(visit, tallies[at]))
            emit(visit, class_details(tallies[at]["label"]) + LABEL_AGE, age)
    # The stream's common classes have shares at every entity, and the rest where they are tallied.
    for place in range(2 * len(tallies)):
        if place < len(tallies):
            label = int(stream["common_classes"][place])
            has_shares = walk.class_counts[label] > 0
        else:
            tally = tallies[place - len(tallies)]
            label = int(tally["label"])
            has_shares = tally["count"] > 0 and not _is_common(stream, label)
        if has_shares and label != usual:
            _describe_shares(visit, entity, tallies, label)


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    walk = contents(bound)
    for at in range(len(walk.steps)):
        step = walk.steps[at]
        for index in range(len(lanes) if step["row"] >= 0 else 0):
            visit = visit_of(walk, at, lanes[index])
            if visit.sighting["seen"]:
                _describe(visit)
        if step["row"] >= 0 and not walk.peek:
            for place in range(walk.notes.shape[1]):
                note = walk.notes[step["slot"], place]
                note["replaced_ms"] = note["label_number"] = 0
        has_label = step["label"] != step["former"]
        if has_label:
            if step["former"] != NO_LABEL:
                _count_in_stream(walk.stream[0], walk.class_counts, step["former"], -1.0)
            _count_in_stream(walk.stream[0], walk.class_counts, step["label"], 1.0)
        for index in range(len(lanes)):
            visit = visit_of(walk, at, lanes[index])
            if enters(visit):
                _note_event(visit)
            if has_label and visit.sighting["key"] and not visit.sighting["is_repeat"]:
                _note_label(visit)


def merged_tallies(merged: Structs, a: tuple[Structs, ...], b: tuple[Structs, ...]) -> Structs:
    """Each of `a` and `b` is entities and their tallies. The other fields go in `merged`."""
    merged["labels"] = a[0]["labels"] + b[0]["labels"]
    weights = a[0]["label_weights"] + b[0]["label_weights"]
    scales = np.array(LABEL_SPANS) / np.maximum(weights, LABEL_SPANS)  # No more fit in a span.
    merged["label_weights"] = weights * scales
    tallies = _summed_tallies(a[1], b[1])
    tallies["weights"] *= scales[:, None, :]
    return tallies


def _summed_tallies(a: Structs, b: Structs) -> Structs:
    """The heaviest classes of both."""
    a, b = a.copy(), b.copy()
    for ours, theirs in np.ndindex(a.shape[1], b.shape[1]):
        x, y = a[:, ours], b[:, theirs]
        same = (x["count"] > 0) & (y["count"] > 0) & (x["label"] == y["label"])
        x["weights"][same] += y["weights"][same]
        x["count"][same] = np.minimum(x["count"][same].astype(int) + y["count"][same], 2**15 - 1)
        x["latest_ms"][same] = np.maximum(x["latest_ms"][same], y["latest_ms"][same])
        y[same] = 0
    both = np.concatenate((a, b), axis=1)
    heaviness = np.where(both["count"] > 0, both["weights"][..., -1], -1)
    order = np.argsort(-heaviness, axis=1, kind="stable")[:, : min(a.shape[1], MOST_TALLIES)]
    return np.take_along_axis(both, order, axis=1)


_LATEST, _AGE = "latest label", "label {label} age"
_SHARES = tuple(f"label {{label}} share of {span}" for span in LABEL_SPANS)


def _words(told: Told) -> str:
    latest = next((it.category for it in told.details if it.template == _LATEST), None)
    if latest is None:
        return "it has had no label yet"
    clause = f"its latest label is {shown(latest)}"
    for detail in told.details:
        if (detail.template, detail.label) == (_AGE, latest):
            clause += f", for an event {duration_in_words(detail.value)} ago"
    shares = {it.label: it.value for it in told.details if it.template == _SHARES[1]}
    if shares and (top := max(shares, key=shares.__getitem__)) and shares[top] > _LN2:
        odds = times_in_words(shares[top])
        clause += f"; in its last 8 or so labels, {shown(top)} has {odds} its usual odds"
    return clause


AGGREGATE = Aggregate(
    "labels", Home.HEAD, ("labels", "label run", _LATEST, _AGE, *_SHARES), _take, _words
)
