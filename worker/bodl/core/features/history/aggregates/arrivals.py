"""How often an entity has come, and how long ago.

Averages run over the entity's own events and times are logarithms, so no time scale is built in.
"""

import numpy as np

from bodl.core.features.history.aggregate import Aggregate, Home, Told, duration_in_words
from bodl.core.features.history.fading import log_seconds
from bodl.core.features.history.names import AGE, EVENTS, GAP, RECENT_GAP, USUAL_GAP
from bodl.core.features.history.walk import Visit, Walk, emit, enters, visit_of
from bodl.native.arrays import Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel

RECENT_GAPS, USUAL_GAPS = 4, 32
HALF_COUNT = 4  # A count n is given as n / (n + this), which levels off and so does not trend.
GAP_FIELDS = [("recent_gap", np.float32), ("usual_gap", np.float32)]  # Means of `log_seconds`.


@inlined
def levelled(count: float) -> float:
    return float(count / (np.float64(count) + HALF_COUNT))


@inlined
def _with_gap(mean: float, gap: float, gaps: int) -> float:
    return float(np.float64(mean) + (gap - np.float64(mean)) / gaps)


@inlined
def _gaps(visit: Visit) -> tuple[float, float, float]:
    """The event's, and the two means with it."""
    entity, events = visit.walk.entities[visit.sighting["row"]], visit.sighting["events"]
    gap = log_seconds(visit.step["time_ms"] - visit.sighting["last_ms"])
    recent = _with_gap(entity["recent_gap"], gap, min(events, RECENT_GAPS))
    return gap, recent, _with_gap(entity["usual_gap"], gap, min(events, USUAL_GAPS))


@inlined
def _describe(visit: Visit) -> None:
    sighting, time_ms = visit.sighting, visit.step["time_ms"]
    emit(visit, EVENTS, levelled(sighting["events"]))
    if sighting["last_ms"] and time_ms:
        gap, recent, usual = _gaps(visit)
        emit(visit, AGE, log_seconds(time_ms - sighting["first_ms"]))
        emit(visit, GAP, gap)
        emit(visit, RECENT_GAP, recent)
        emit(visit, USUAL_GAP, usual)


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    walk = contents(bound)
    for at in range(len(walk.steps)):
        for index in range(len(lanes) if walk.steps[at]["row"] >= 0 else 0):
            visit = visit_of(walk, at, lanes[index])
            if visit.sighting["key"]:
                _describe(visit)
        for index in range(len(lanes)):
            visit = visit_of(walk, at, lanes[index])
            if enters(visit):
                entity = walk.entities[visit.sighting["row"]]
                _, recent, usual = _gaps(visit) if visit.sighting["last_ms"] else (0.0, 0.0, 0.0)
                entity["recent_gap"], entity["usual_gap"] = recent, usual


def merge_gaps(merged: Structs, a: Structs, b: Structs) -> None:
    for gap, _ in GAP_FIELDS:
        # Gaps are logarithms, and rates add up. A single event has no gap.
        together = np.maximum(-np.logaddexp(-a[gap], -b[gap]), 0)
        has_both = (a["events"] > 1) & (b["events"] > 1)
        merged[gap] = np.where(has_both, together, np.maximum(a[gap], b[gap]))


def events_in_words(level: float) -> str:
    return f"{round(HALF_COUNT * level / max(1 - level, 1e-9)):,}"


def _words(told: Told) -> str:
    values = told.values
    if "gap" not in values:
        return f"it has had {events_in_words(values['events'])} events"
    last, usual = (duration_in_words(values[name]) for name in ("gap", "usual gap"))
    return f"it was last seen {last} ago, and usually comes every {usual}"


AGGREGATE = Aggregate(
    "arrivals", Home.HEAD, ("events", "age", "gap", "recent gap", "usual gap"), _take, _words
)
