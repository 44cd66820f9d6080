"""The trial of a stream that has more numeric fields than history has places for.

Every entity keeps a rough mean of each candidate. When an event's label comes, it is counted by how
far the event lay from that mean, and by how far it lay from the whole stream's. `choice.py` gives
the places to the candidates whose first count says more than their second.
"""

from typing import NamedTuple

import numpy as np

from bodl.core.features.history.numbers import PULL, clear_moments, distance, is_usable
from bodl.native.arrays import Bytes, Doubles, Int64s, Keys, Struct, Structs
from bodl.native.jit import inlined, kernel, subroutine
from bodl.native.scalar_math import log

MOST_CANDIDATES = 64
REVIEW_EVENTS = 256
NO_CANDIDATE = -1
BINS = 5  # Of a distance.
_NEAR, _FAR = 1.0, 3.0
GROUPS = 4  # Of classes. The commonest class has one to itself.
OF_ENTITY, OF_STREAM = range(2)
_SKETCH_VALUES = 127
_CHANCE = 20.0  # With twice the degrees of freedom, chance passes this once in 100,000 times.
_STREAM_PART = 1 / 16  # History may sharpen even what the number says without it.

SKETCH = np.dtype([("mean", np.float32), ("spread", np.float32), ("count", np.int8)])
# `since` is the stream's `sightings` when the column went to this number. What an entity holds
# there is another number's unless it was seen later, so no column ever has to be swept.
CANDIDATE = np.dtype(
    [
        ("key", np.uint64),  # 0 if the column is vacant.
        ("since", np.int64),
        ("presence", np.float64),  # A fading count of the events that had it.
        ("labels", np.int64, 2),  # That could judge it: of the commonest class, and of the others.
    ]
)
PLACE = np.dtype([("candidate", np.int64), ("since", np.int64)])
TRIAL_FIELDS = [
    ("unreviewed_events", np.int64),
    ("turned_away", np.bool_),  # Whether a number found no vacancy since the last review.
    ("last_admitted", np.uint64),
]
WAITING_TRIAL_FIELDS = [
    (
        "last_seen",
        np.int64,
    ),  # The entity's `seen` before the event. 0 if there is nothing to count.
    ("bins", np.uint8, MOST_CANDIDATES),  # From 1, for a pair of distances. Else 0.
]


class Roster(NamedTuple):
    places: Structs  # By column of the table's `moments`.
    candidates: Structs  # By column of its `sketches`. Those that have a place are among them.
    stream_sketches: Structs
    evidence: Doubles  # Counts of labels: [candidate, entity field, OF_..., bin, group].
    # The keys in order, and whose each is. Not state.
    sorted_keys: Keys
    key_owners: Int64s


@inlined
def candidate_of(roster: Roster, key: np.uint64) -> int:
    low, high = 0, len(roster.sorted_keys)
    while low < high:
        middle = (low + high) // 2
        if roster.sorted_keys[middle] == key:
            return int(roster.key_owners[middle])
        low, high = (middle + 1, high) if roster.sorted_keys[middle] < key else (low, middle)
    return NO_CANDIDATE


@inlined
def clear_sketch(sketch: Struct) -> None:
    sketch["mean"] = sketch["spread"] = sketch["count"] = 0


@inlined
def _bin_of(sketch: Struct, value: float) -> int:
    away = distance(sketch, value) if sketch["count"] else 0.0
    steps = 2 if abs(away) > _FAR else 1 if abs(away) > _NEAR else 0
    return BINS // 2 + (steps if away > 0 else -steps)


@inlined
def _note(sketch: Struct, value: float) -> None:
    mean, spread = np.float64(sketch["mean"]), np.float64(sketch["spread"])
    deviation, count = value - mean, np.int64(sketch["count"])
    if count:
        limit = PULL * spread + abs(mean) / count
        if limit:
            deviation = min(max(deviation, -limit), limit)
        sketch["spread"] = spread + (abs(deviation) - spread) / count
    sketch["count"] = min(count + 1, _SKETCH_VALUES)
    sketch["mean"] = mean + deviation / sketch["count"]


@subroutine
def try_in_stream(roster: Roster, values: Doubles, stream_bins: Bytes) -> None:
    for column in range(len(values)):
        if is_usable(values[column]):
            roster.candidates[column]["presence"] += 1
            stream_bins[column] = _bin_of(roster.stream_sketches[column], values[column])
            _note(roster.stream_sketches[column], values[column])


@subroutine
def try_at_entity(
    roster: Roster, sketches: Structs, values: Doubles, stream_bins: Bytes, waiting: Struct
) -> None:
    for column in range(len(values)):
        sketch, value = sketches[column], values[column]
        if waiting["last_seen"] <= roster.candidates[column]["since"]:
            clear_sketch(sketch)
        if is_usable(value):
            if sketch["count"]:
                waiting["bins"][column] = 1 + _bin_of(sketch, value) * BINS + stream_bins[column]
            _note(sketch, value)


@subroutine
def count_evidence(
    roster: Roster, waiting: Struct, field: int, label: int, usual_class: int, change: int
) -> None:
    group = 0 if label == usual_class else 1 + label % (GROUPS - 1)
    for column in range(len(roster.candidates)):
        candidate = roster.candidates[column]
        if waiting["last_seen"] <= candidate["since"] or not candidate["key"]:
            continue
        candidate["labels"][1 if group else 0] += change
        bins = np.int64(waiting["bins"][column]) - 1
        if bins >= 0:
            for whose, its_bin in ((OF_ENTITY, bins // BINS), (OF_STREAM, bins % BINS)):
                at = column, field, whose, its_bin, group
                roster.evidence[at] = max(roster.evidence[at] + change, 0.0)


@subroutine
def start_from_sketch(roster: Roster, sketches: Structs, seen: int, at: int, to: Struct) -> None:
    """An entity's moments in a place that has changed hands since the entity was seen."""
    column = roster.places[at]["candidate"]
    clear_moments(to)
    if seen > roster.candidates[column]["since"]:
        sketch = sketches[column]
        to["mean"], to["spread"], to["count"] = sketch["mean"], sketch["spread"], sketch["count"]
        to["size"] = max(abs(sketch["mean"]), sketch["spread"])
        to["non_zero"] = sketch["count"] if to["size"] else 0


@subroutine
def _information(counts: Doubles) -> float:
    """Between bin and group: the G statistic beyond what chance gives, for each label."""
    total, statistic, bins, groups = 0.0, 0.0, 0, 0
    for its_bin in range(BINS):
        in_bin = 0.0
        for group in range(GROUPS):
            in_bin += counts[its_bin, group]
            statistic += _weighted_log(counts[its_bin, group])
        total += in_bin
        statistic -= _weighted_log(in_bin)
        bins += in_bin > 0
    for group in range(GROUPS):
        in_group = 0.0
        for its_bin in range(BINS):
            in_group += counts[its_bin, group]
        statistic -= _weighted_log(in_group)
        groups += in_group > 0
    excess = 2 * (statistic + _weighted_log(total)) - 2 * (bins - 1) * (groups - 1) - _CHANCE
    return excess / total if excess > 0 else 0.0


@inlined
def _weighted_log(count: float) -> float:
    return count * log(count) if count > 0 else 0.0


@kernel
def weigh_evidence(evidence: Doubles, worths: Doubles) -> None:
    """What each candidate's history says of a label, at the entity field where it says most."""
    for column in range(len(worths)):
        worths[column] = 0
        for field in range(evidence.shape[1]):
            of_entity = _information(evidence[column, field, OF_ENTITY])
            of_stream = _information(evidence[column, field, OF_STREAM])
            worth = max(of_entity - of_stream, 0.0) + _STREAM_PART * of_stream
            worths[column] = max(worths[column], worth)
