"""The join's time, from format version 2 to 3: two clocks with marks become one, with cohorts."""

from typing import Any

import numpy as np

from bodl.sections import Section

_NO_TIME = int(np.iinfo(np.int64).min)
_FARTHEST_MS = 2**58
_MOST_COHORTS = 4000
_PACE_MARGIN = 1.25  # Events with no date are taken to have come this much faster than it seems.
_DATED_COHORTS = 256
_COHORT_ZEROS = ("is_void", "events", "labels")
_COVERAGE_ZEROS = (
    *("events", "shortest_delay_ms", "stretch_events", "stretch_labels", "judged_events"),
    *("judged_below", "verdict", "has_news", "is_held", "labels_lead", "lost_labels"),
    *("usual_stretch", "remembered_events"),
)


def upgrade(sections: dict[str, Section]) -> None:
    if "join" not in sections:
        return
    facts, arrays = sections["join"]
    clock, kept_clock = facts.pop("clock"), facts.pop("kept_clock")
    totals, timeout_ms = facts["totals"], 1000 * facts["settings"]["join"]["label_timeout_s"]
    now_ms = _NO_TIME if clock["now_ms"] is None else _clipped(clock["now_ms"])
    marks = _marks(clock, kept_clock, timeout_ms)
    if now_ms != _NO_TIME:
        marks.append((_clipped(clock["next_tick_ms"]), totals["arrivals"] + 1))
        present_ms, record_ms = _present_and_pace(sections, totals["arrivals"])
        if 0 < present_ms < now_ms - timeout_ms / 16:
            marks, now_ms = _dated_again(marks, present_ms, record_ms, timeout_ms), present_ms
        marks = marks[:: -(1 + len(marks) // _MOST_COHORTS)][::-1]

    times, ends = np.array(marks or [(_NO_TIME, 0)], np.int64).T
    arrays["cohorts.first_number"] = np.append(0, ends[:-1])
    arrays["cohorts.time_ms"] = arrays["cohorts.timestamp_ms"] = times
    arrays |= {f"cohorts.{name}": np.zeros_like(times) for name in _COHORT_ZEROS}
    arrays["witnesses.time_ms"] = arrays["witnesses.number"] = np.zeros(0, np.int64)
    facts["clock"] = {"now_ms": now_ms} | _zeros("step_ms", "limit_ms", "times", "reviewed_times")
    facts["timeline"] = {"now_ms": now_ms, "timestamp_ms": now_ms, "back_number": 0}
    facts["timeline"] |= _zeros("is_shifted", "first_early", "first_kept")
    facts["coverage"] = _zeros(*_COVERAGE_ZEROS) | {"labels": totals["joined_labels"]}
    facts["coverage"] |= dict.fromkeys(("first_label_ms", "unheard_ms", "resume_ms"), _NO_TIME)
    facts["coverage"]["events_at_label"] = [0] * 4
    totals["uncovered_events"] = 0
    facts["settings"]["join"].pop("evicts_oldest", None)


def _zeros(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, 0)


def _clipped(time_ms: float) -> int:
    return int(min(max(time_ms, -_FARTHEST_MS), _FARTHEST_MS))


def _marks(
    clock: dict[str, Any], kept_clock: dict[str, Any], timeout_ms: float
) -> list[tuple[int, int]]:
    """Each is a time, and the number below which the records came before it."""
    if clock["now_ms"] is None:
        return []
    due_ms, first_alive = _clipped(clock["now_ms"] - timeout_ms), clock["first_alive"]
    older = [
        (min(time_ms, due_ms), end) for time_ms, end in kept_clock["marks"] if end < first_alive
    ]
    newer = [(time_ms, end) for time_ms, end in clock["marks"] if end > first_alive]
    return [(_clipped(time_ms), end) for time_ms, end in [*older, (due_ms, first_alive), *newer]]


def _present_and_pace(sections: dict[str, Section], arrivals: int) -> tuple[int, float]:
    """The alerts have a clock that always follows the events. A time of 0 is unknown."""
    arrays = sections["alerts"].arrays if "alerts" in sections else {}
    if "clock.last_ms" not in arrays:
        return 0, 0.0
    last_ms, earlier_ms, epoch_ms, epoch_events = (
        float(arrays[f"clock.{name}"][0])
        for name in ("last_ms", "earlier_ms", "epoch_ms", "epoch_records")
    )
    events, present_ms = float(arrays["counts.records"][0]), max(last_ms, earlier_ms)
    event_ms = max(present_ms - epoch_ms, 0) / max(events - epoch_events, 1) if epoch_ms else 0
    return _clipped(present_ms), event_ms * events / max(arrivals, 1)


def _dated_again(
    marks: list[tuple[int, int]], present_ms: int, record_ms: float, timeout_ms: float
) -> list[tuple[int, int]]:
    """Version 2's clock could be carried off for good. Records since then are dated by the pace."""
    marks, end = [it for it in marks if it[0] <= present_ms], marks[-1][1]
    first, record_ms = marks[-1][1] if marks else 0, record_ms / _PACE_MARGIN
    if record_ms:
        first = max(first, int(end - min(timeout_ms / record_ms, end)))
    ends = np.unique(np.linspace(first + 1, end, _DATED_COHORTS).astype(np.int64)).tolist()
    return marks + [(_clipped(present_ms + 1 - (end - it) * record_ms), it) for it in ends]
