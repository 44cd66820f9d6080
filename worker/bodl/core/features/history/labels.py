"""An entity's labels: the share of each class, when each was last given, and the latest.

Shares fade by the label, in order of arrival. Times are those of the labelled events, so they do
not depend on how late a label came, or on whose clock stamped it.
"""

import math

import numpy as np

from bodl.core.features.history.arrivals import HALF_COUNT, log_seconds
from bodl.core.features.history.names import (
    LABEL_AGE,
    LABEL_SPANS,
    LABELS,
    LATEST,
    RUN,
    RUN_BINS,
    RUN_BINS_PER_DOUBLING,
    SHARE,
    Output,
    class_details,
    emit,
)
from bodl.native.arrays import Doubles, Struct, Structs
from bodl.native.jit import inlined
from bodl.native.scalar_math import log, power

MOST_CLASSES = 2**15 - 1  # A row holds a class in 16 bits.
MOST_TALLIES = 4  # Classes that one entity keeps count of.
NO_LABEL = -1
STREAM_LABELS = 2**17  # The stream's class counts are halved when they reach this.
_SPANS = len(LABEL_SPANS)
_KEEP = tuple(1 - 1 / span for span in LABEL_SPANS)
_MOST_COUNT = 2**15 - 1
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
def count_in_stream(stream: Struct, class_counts: Doubles, label: int, change: float) -> None:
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
def clear_tally(tally: Struct) -> None:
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
    clear_tally(tallies[least])
    tallies[least]["label"] = label
    return least


@inlined
def _weigh(entity: Struct, tally: Struct, waiting: Struct, sign: float) -> None:
    """Add or take away what a label weighs by now."""
    for span in range(_SPANS):
        weight = sign * power(_KEEP[span], entity["labels"] - waiting["label_number"])
        total = np.float64(entity["label_weights"][span])
        entity["label_weights"][span] = max(total + weight, 0.0)
        tally["weights"][span] = max(np.float64(tally["weights"][span]) + weight, 0.0)


@inlined
def add_label(entity: Struct, tallies: Structs, waiting: Struct, label: int) -> None:
    """A label that has a number already takes the place of one that was removed."""
    if not waiting["label_number"]:
        entity["labels"] += 1
        waiting["label_number"] = entity["labels"]
        for span in range(_SPANS):
            entity["label_weights"][span] *= np.float32(_KEEP[span])
            for at in range(len(tallies)):
                tallies[at]["weights"][span] *= np.float32(_KEEP[span])
    at = _tally_of(tallies, label)
    tally = tallies[at if at >= 0 else _new_tally(tallies, label)]
    _weigh(entity, tally, waiting, 1.0)
    tally["count"] = min(tally["count"] + 1, _MOST_COUNT)
    waiting["replaced_ms"] = tally["latest_ms"]
    tally["latest_ms"] = max(tally["latest_ms"], min(waiting["time_ms"], entity["last_ms"]))


@inlined
def remove_label(entity: Struct, tallies: Structs, waiting: Struct, label: int) -> None:
    at = _tally_of(tallies, label)
    if at < 0:
        return
    tally = tallies[at]
    _weigh(entity, tally, waiting, -1.0)
    tally["count"] -= 1
    if not tally["count"]:
        clear_tally(tally)
    elif tally["latest_ms"] == waiting["time_ms"]:
        tally["latest_ms"] = waiting["replaced_ms"]


@inlined
def _latest(tallies: Structs) -> int:
    """The tally of the newest labelled event. Between equal times, the last label wins."""
    best = -1
    for at in range(len(tallies)):
        tally = tallies[at]
        if tally["count"] and (
            best < 0
            or (tally["latest_ms"], tally["weights"][0])
            > (tallies[best]["latest_ms"], tallies[best]["weights"][0])
        ):
            best = at
    return best


@inlined
def _describe_run(
    entity: Struct, tallies: Structs, latest: int, time_ms: int, output: Output
) -> None:
    """How long since another class was given. As a category, it lets a network find a deadline."""
    start_ms = entity["first_ms"]
    for at in range(len(tallies)):
        if at != latest:
            start_ms = max(start_ms, tallies[at]["latest_ms"])
    run_bin = int(log_seconds(time_ms - start_ms) * (RUN_BINS_PER_DOUBLING / _LN2))
    emit(output, RUN + min(run_bin, RUN_BINS - 1), 1.0)


@inlined
def _describe_shares(
    entity: Struct, tallies: Structs, at: int, prior: float, first_detail: int, output: Output
) -> None:
    """As log odds against the stream's share, which also counts as one label of the entity's."""
    for span in range(_SPANS):
        own = np.float64(tallies[at]["weights"][span] if at >= 0 else 0)
        others = max(np.float64(entity["label_weights"][span]) - own, 0.0)
        odds_ratio = (1 + own / prior) / (1 + others / (1 - prior))
        emit(output, first_detail + SHARE + span, log(odds_ratio))


@inlined
def describe_labels(
    entity: Struct,
    tallies: Structs,
    stream: Struct,
    class_counts: Doubles,
    columns: int,
    time_ms: int,
    output: Output,
) -> None:
    latest, usual = _latest(tallies), stream["usual_class"]
    if latest < 0:
        return
    weight = np.float64(entity["label_weights"][_SPANS - 1])
    emit(output, LABELS, weight / (weight + HALF_COUNT))
    emit(output, class_details(columns, tallies[latest]["label"]) + LATEST, 1.0)
    if tallies[latest]["label"] != usual and entity["first_ms"]:
        _describe_run(entity, tallies, latest, time_ms, output)
    for at in range(len(tallies)):
        if tallies[at]["latest_ms"]:
            age = log_seconds(time_ms - tallies[at]["latest_ms"])
            emit(output, class_details(columns, tallies[at]["label"]) + LABEL_AGE, age)
    # The stream's common classes have shares at every entity, and the rest where they are tallied.
    for place in range(2 * len(tallies)):
        if place < len(tallies):
            label = int(stream["common_classes"][place])
            has_shares = class_counts[label] > 0
        else:
            tally = tallies[place - len(tallies)]
            label = int(tally["label"])
            has_shares = tally["count"] > 0 and not _is_common(stream, label)
        if has_shares and label != usual:
            prior = (class_counts[label] + 1) / (stream["label_total"] + 2)
            at, first_detail = _tally_of(tallies, label), class_details(columns, label)
            _describe_shares(entity, tallies, at, prior, first_detail, output)
