"""How the label windows stand, for reports and for whoever feeds the task."""

from typing import NamedTuple

from bodl.core.join.cohorts import Cohorts, is_hurried, live_cohorts, place_of
from bodl.core.join.coverage import lacks_loaded_labels
from bodl.native.arrays import Struct
from bodl.read.batch import NO_TIME


class Windows(NamedTuple):
    next_close_ms: int | None = None  # In event time, unless that window is already due.
    held_events: int = 0  # Past the timeout, while the labels are silent.
    # Old events were loaded in bulk. Labels that were loaded after them should be read first.
    awaits_loaded_labels: bool = False
    lacks_loaded_labels: bool = False  # Too many were, so the model cannot learn rightly.


def windows_of(coverage: Struct, cohorts: Cohorts, oldest: int | None, timeout_ms: int) -> Windows:
    """`oldest` is the number of the event that has waited longest."""
    now_ms, labels_lead = int(cohorts.state[0]["now_ms"]), bool(coverage["labels_lead"])
    if oldest is None or now_ms == NO_TIME:
        return Windows(awaits_loaded_labels=labels_lead)
    place = place_of(cohorts, oldest)
    close_ms = int(cohorts.rows[place]["time_ms"]) + timeout_ms
    if close_ms > now_ms or not (coverage["is_held"] or now_ms < coverage["resume_ms"]):
        return Windows(max(close_ms, now_ms), awaits_loaded_labels=labels_lead)
    rows = live_cohorts(cohorts)
    return Windows(
        held_events=int(rows["events"].sum(where=rows["time_ms"] <= now_ms - timeout_ms)),
        awaits_loaded_labels=labels_lead or is_hurried(cohorts, place),
        lacks_loaded_labels=lacks_loaded_labels(coverage, cohorts, place),
    )
