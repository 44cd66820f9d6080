"""How often an entity has come, and how long ago.

Averages run over the entity's own events and times are logarithms, so no time scale is built in.
"""

import numpy as np

from bodl.core.features.history.names import AGE, EVENTS, GAP, RECENT_GAP, USUAL_GAP, Output, emit
from bodl.native.arrays import Struct
from bodl.native.jit import inlined
from bodl.native.scalar_math import log

RECENT_GAPS, USUAL_GAPS = 4, 32
HALF_COUNT = 4  # A count n is given as n / (n + this), which levels off and so does not trend.
_MOST_EVENTS = 2**31 - 1

ARRIVAL_FIELDS = [
    ("first_ms", np.int64),
    ("last_ms", np.int64),
    ("events", np.int32),
    ("recent_gap", np.float32),  # Means of `log_seconds`.
    ("usual_gap", np.float32),
]


@inlined
def log_seconds(duration_ms: int) -> float:
    return log(1 + abs(duration_ms) / 1000)


@inlined
def _with_gap(mean: float, gap: float, gaps: int) -> float:
    return float(np.float64(mean) + (gap - np.float64(mean)) / gaps)


@inlined
def describe_arrivals(entity: Struct, time_ms: int, output: Output) -> None:
    events = entity["events"]
    emit(output, EVENTS, events / (np.float64(events) + HALF_COUNT))
    if not (entity["last_ms"] and time_ms):
        return
    gap = log_seconds(time_ms - entity["last_ms"])
    emit(output, AGE, log_seconds(time_ms - entity["first_ms"]))
    emit(output, GAP, gap)
    emit(output, RECENT_GAP, _with_gap(entity["recent_gap"], gap, min(events, RECENT_GAPS)))
    emit(output, USUAL_GAP, _with_gap(entity["usual_gap"], gap, min(events, USUAL_GAPS)))


@inlined
def note_arrival(entity: Struct, time_ms: int) -> None:
    events = entity["events"]
    if entity["last_ms"]:
        gap = log_seconds(time_ms - entity["last_ms"])
        entity["recent_gap"] = _with_gap(entity["recent_gap"], gap, min(events, RECENT_GAPS))
        entity["usual_gap"] = _with_gap(entity["usual_gap"], gap, min(events, USUAL_GAPS))
    entity["first_ms"] = min(entity["first_ms"], time_ms) if entity["first_ms"] else time_ms
    entity["last_ms"] = max(entity["last_ms"], time_ms)
    entity["events"] = min(events + 1, _MOST_EVENTS)
