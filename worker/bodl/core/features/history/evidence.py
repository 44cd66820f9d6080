"""What each feature on trial says of the labels.

An event's features are sorted into bins, which wait with it. Its label is then counted in those
bins. A feature is worth as much as its bins differ in their labels, beyond chance.

Where silence is a label, an event counts as silent at once, and moves if a real label comes.
Otherwise nothing could be judged before the timeout, and after it new features would be judged
mostly on the class that is reported.

Each feature also adds its values to a sketch, at a place and with a sign that are drawn for the
event. Two features that move together have sketches that point the same way.
"""

from typing import NamedTuple

import numpy as np

from bodl.core.features.derived import put
from bodl.core.features.history.walk import FOREIGN_EVENT, NO_LABEL, Walk
from bodl.native.arrays import Bytes, Doubles, Int64s, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel, subroutine
from bodl.native.scalar_math import log

EDGES = (-2.0, -0.7, 0.0, 0.7, 2.0, 4.0)  # Between bins, in mean distances from the mean.
BINS = len(EDGES) + 2  # The first is for a missing value.
CLASS_BINS = 8
SKETCH = 128
_MEAN_VALUES = 4096
_PULL = 8.0
_LAG_LABELS = 256
_SILENT_BIN = CLASS_BINS - 1
NO_TIMEOUT_LABEL = -2  # In place of its class, which is NO_LABEL until that has come.

COLUMN = np.dtype(
    [
        ("since_event", np.int64),  # The stream's `events` when it went to its feature.
        ("values", np.int64),
        ("mean", np.float64),
        ("spread", np.float64),
        ("labels", np.int64),
        ("sketch", np.int32, SKETCH),  # Whole numbers, so that products of them are exact.
        ("is_kept", np.bool_),  # Whether the model gets it.
    ]
)


class Trial(NamedTuple):
    columns: Structs
    counts: Doubles  # Of labels: [column, bin, class].
    used: Int64s  # The columns that have a feature.
    kept: Int64s  # Those that the model gets, in the order of their names.


@inlined
def _bin_of(column: Struct, value: float, draw: int) -> int:
    """The value also enters the column's mean, spread and sketch."""
    deviation, spread, found = value - column["mean"], column["spread"], 1
    for edge in EDGES:
        found += deviation > edge * spread
    if spread:
        size = int(16 * min(max(deviation / spread, -4.0), 4.0))
        column["sketch"][draw % SKETCH] += size if draw & SKETCH else -size
    column["values"] += 1
    if column["values"] > 1:
        if spread and column["values"] > 8:
            limit = _PULL * (spread + abs(column["mean"])) + 1
            deviation = min(max(deviation, -limit), limit)
        column["spread"] += (abs(deviation) - spread) / min(column["values"], _MEAN_VALUES)
    column["mean"] += deviation / min(column["values"], _MEAN_VALUES)
    return found


@inlined
def _draw(event: int) -> int:
    mixed = np.uint64(event) * np.uint64(0x9E3779B97F4A7C15)
    return int(
        np.int64((mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(48))
    )


@inlined
def _class_bin(label: int, silent: int) -> int:
    if silent == NO_TIMEOUT_LABEL:
        return NO_LABEL if label == NO_LABEL else label % CLASS_BINS
    is_silent = (label == NO_LABEL) | (label == silent)
    return _SILENT_BIN if is_silent else label % _SILENT_BIN


@inlined
def _count_label(trial: Trial, step: Struct, bins: Bytes, silent: int) -> None:
    label = _class_bin(int(np.int64(step["label"])), silent)
    former = NO_LABEL if step["row"] >= 0 else _class_bin(int(np.int64(step["former"])), silent)
    if label == former:
        return
    for column in trial.used:
        if step["event"] > trial.columns[column]["since_event"]:
            counts = trial.counts[column, bins[column]]
            counts[label] += 1
            if former == NO_LABEL:
                trial.columns[column]["labels"] += 1
            else:
                counts[former] = max(counts[former] - 1, 0.0)


@kernel
def try_and_emit(
    bound: Bound[Walk], trial: Trial, bins: Bytes, first_code: int, silent: int
) -> None:
    """`bins` is [slot, column]. The kept features' codes count from `first_code`."""
    walk = contents(bound)
    for at in range(len(walk.steps)):
        step, values = walk.steps[at], walk.values[at]
        if step["row"] >= 0:
            for code, column in enumerate(trial.kept):
                if not np.isnan(values[column]):
                    put(walk.derived, step["row"], first_code + code, values[column])
            if walk.peek:
                continue
            for column in range(bins.shape[1]):
                bins[step["slot"], column] = 0
            draw = _draw(step["event"])
            for column in trial.used:
                if not np.isnan(values[column]):
                    found = _bin_of(trial.columns[column], np.float64(values[column]), draw)
                    bins[step["slot"], column] = found
        can_be_labelled = step["label"] != NO_LABEL or step["slot"] < len(bins) - 1
        if can_be_labelled and step["event"] != FOREIGN_EVENT:
            _count_label(trial, step, bins[step["slot"]], silent)


@inlined
def note_lag(stream: Struct, event: int) -> None:
    stream["labels"] += 1
    lag = stream["events"] - event
    stream["lag"] += (lag + 1e-9 - stream["lag"]) / min(stream["labels"], _LAG_LABELS)


@inlined
def _weighted_log(count: float) -> float:
    return count * log(count) if count > 0 else 0.0


@subroutine
def _strength(counts: Doubles) -> float:
    """The G statistic between bin and class, less twice what chance gives."""
    total, statistic, bins, classes = 0.0, 0.0, 0, 0
    for its_bin in range(len(counts)):
        in_bin = 0.0
        for label in range(CLASS_BINS):
            in_bin += counts[its_bin, label]
            statistic += _weighted_log(counts[its_bin, label])
        total += in_bin
        statistic -= _weighted_log(in_bin)
        bins += in_bin > 0
    for label in range(CLASS_BINS):
        in_class = 0.0
        for its_bin in range(len(counts)):
            in_class += counts[its_bin, label]
        statistic -= _weighted_log(in_class)
        classes += in_class > 0
    if min(bins, classes) < 2:
        return 0.0
    return 2 * (statistic + _weighted_log(total)) - 2 * (bins - 1) * (classes - 1)


@subroutine
def _entropy(counts: Doubles) -> float:
    """Of the classes, for each label."""
    total, statistic = 0.0, 0.0
    for label in range(CLASS_BINS):
        in_class = 0.0
        for its_bin in range(len(counts)):
            in_class += counts[its_bin, label]
        total += in_class
        statistic -= _weighted_log(in_class)
    return (statistic + _weighted_log(total)) / max(total, 1.0)


@kernel
def weigh(counts: Doubles, strengths: Doubles, entropies: Doubles) -> None:
    """Being missing is left out: the model sees that without this feature."""
    for column in range(len(strengths)):
        strengths[column] = _strength(counts[column, 1:])
        entropies[column] = _entropy(counts[column])
