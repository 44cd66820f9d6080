"""Whether a window that has fallen due may close. Silence is a label only while labels are heard.

The measure is the stretch: how many consecutive events it takes to collect a few real labels. The
usual stretch is weighted by its length, so that it allows for labels that come in bursts. A cohort
whose stretch is far longer has not been covered by the labels. While no later event has a label
either, it waits. Once later ones do, it waits a little more for a backlog, and is left unlearned.
"""

import numpy as np

from bodl.core.join.cohorts import Cohorts, age_ms, is_hurried, leap_ms, place_of, tick_ms
from bodl.native.arrays import Struct, Structs
from bodl.native.jit import inlined, subroutine
from bodl.read.batch import NO_TIME

WAIT, CLOSE, DROP = range(3)  # The verdicts.
_COVERED, _UNHEARD, _UNCOVERED, _BEFORE_LABELS = range(4)

_STRETCH_LABELS = 4
_TOLERANCE = 4  # At a steady rate, a stretch is so many times the usual once in 300,000.
_REMEMBERED_STRETCHES, _REMEMBERED_WINDOWS = 32, 8  # The usual one is the mean over the longer.
_PATIENCE_PART = 4  # A backlog of labels is awaited for this part of the timeout.

COVERAGE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "events",  # How many have waited, and how many of those had a real label.
            "labels",
            "first_label_ms",  # NO_TIME unless events from before that label still wait.
            "shortest_delay_ms",
            "stretch_events",  # So far, in the stretch that is being judged.
            "stretch_labels",
            "judged_events",
            "judged_below",  # The number of the first record whose cohort has no verdict.
            "verdict",  # On the cohort before it.
            "has_news",  # A tick or a label has come since the last verdict to wait.
            "is_held",
            "unheard_ms",  # When the labels were last found to be silent.
            "resume_ms",  # After a hold, windows close again from this time.
            "labels_lead",  # The last label had been loaded in bulk, ahead of its event.
            "lost_labels",  # Early labels that there was no room for.
        )
    ]
    + [
        ("usual_stretch", np.float64),
        ("remembered_events", np.float64),
        ("events_at_label", np.int64, (_STRETCH_LABELS,)),  # A ring, for the latest labels.
    ]
)


def new_coverage() -> Structs:
    coverage = np.zeros(1, COVERAGE)
    for name in ("first_label_ms", "unheard_ms", "resume_ms"):
        coverage[name] = NO_TIME
    return coverage


@subroutine
def hear(coverage: Struct, cohorts: Cohorts, number: int, timeout_ms: int) -> None:
    """The waiting event with this number has got its first real label."""
    delay_ms = max(age_ms(cohorts, place_of(cohorts, number)), 0)
    if not coverage["labels"]:
        for place in range(_STRETCH_LABELS):
            coverage["events_at_label"][place] = coverage["events"]
        coverage["shortest_delay_ms"] = delay_ms
        if delay_ms < timeout_ms:  # Otherwise the labels reach back, however late they began.
            coverage["first_label_ms"] = cohorts.state[0]["now_ms"]
    coverage["shortest_delay_ms"] = min(coverage["shortest_delay_ms"], delay_ms)
    coverage["events_at_label"][coverage["labels"] % _STRETCH_LABELS] = coverage["events"]
    coverage["labels"] += 1
    coverage["has_news"], coverage["labels_lead"] = 1, 0


@subroutine
def _estimate_usual_stretch(coverage: Struct, cohorts: Cohorts, first: int) -> None:
    """Until a window has closed, only the waiting events can tell."""
    events = labels = whole = 0
    weighted = 0.0
    for place in range(first, cohorts.state[0]["last"] + 1):
        if not cohorts.rows[place]["is_void"]:
            events += cohorts.rows[place]["events"]
            labels += cohorts.rows[place]["labels"]
        if labels >= _STRETCH_LABELS:
            weighted += events * (events * _STRETCH_LABELS / labels)
            whole, events, labels = whole + events, 0, 0
    if not whole:
        whole = max(events, 1)
        weighted = whole * (whole * _STRETCH_LABELS / max(labels, 1))
    coverage["usual_stretch"], coverage["remembered_events"] = weighted / whole, whole


@inlined
def _longest_stretch(coverage: Struct) -> float:
    """It is longer while the usual one rests on few labels."""
    doubt = min(coverage["usual_stretch"] / coverage["remembered_events"], 1.0)
    return float(coverage["usual_stretch"] * _TOLERANCE * (1 + _TOLERANCE * doubt))


@inlined
def _first_in_reach(coverage: Struct, cohorts: Cohorts, place: int, timeout_ms: int) -> int:
    """The first cohort that cannot have had a label before the labels began."""
    lead_ms = coverage["shortest_delay_ms"] + 2 * tick_ms(timeout_ms)
    while (
        place < cohorts.state[0]["last"]
        and cohorts.rows[place]["time_ms"] + lead_ms < coverage["first_label_ms"]
    ):
        place += 1
    return place


@subroutine
def _examine(coverage: Struct, cohorts: Cohorts, first: int, timeout_ms: int) -> int:
    if not coverage["labels"]:
        return _UNHEARD
    rows, in_reach = cohorts.rows, _first_in_reach(coverage, cohorts, first, timeout_ms)
    if not coverage["judged_events"]:
        _estimate_usual_stretch(coverage, cohorts, in_reach)
    if in_reach > first:
        # Are labels rare, or did they begin late? A few more tell, or as long a silence again.
        since_ms = cohorts.state[0]["now_ms"] - coverage["first_label_ms"]
        before_ms = age_ms(cohorts, first) - timeout_ms - since_ms
        if coverage["labels"] < 2 * _STRETCH_LABELS and since_ms < before_ms:
            return _UNHEARD
        events = 0
        for place in range(first, in_reach):
            events += rows[place]["events"]
        if events > coverage["usual_stretch"]:
            return _BEFORE_LABELS

    events, labels = int(coverage["stretch_events"]), int(coverage["stretch_labels"])
    longest, due_events = _longest_stretch(coverage), events
    for place in range(first, cohorts.state[0]["last"] + 1):
        if not rows[place]["is_void"]:
            events, labels = events + rows[place]["events"], labels + rows[place]["labels"]
        if labels >= _STRETCH_LABELS:
            return _COVERED if events * _STRETCH_LABELS <= longest * labels else _UNCOVERED
        if age_ms(cohorts, place) >= timeout_ms:
            due_events = events
    heard_at = coverage["events_at_label"][coverage["labels"] % _STRETCH_LABELS]
    return _UNHEARD if max(due_events, coverage["events"] - heard_at) > longest else _COVERED


@subroutine
def _remember(coverage: Struct, cohort: Struct, waiting: int) -> None:
    coverage["stretch_events"] += cohort["events"]
    coverage["stretch_labels"] += cohort["labels"]
    coverage["judged_events"] += cohort["events"]
    events, labels = float(coverage["stretch_events"]), coverage["stretch_labels"]
    if labels < _STRETCH_LABELS or not coverage["remembered_events"]:
        return
    stretch, usual = events * _STRETCH_LABELS / labels, coverage["usual_stretch"]
    if 2 * events < coverage["judged_events"]:  # One outage must not make the next look usual.
        stretch = min(stretch, _longest_stretch(coverage))
    most = max(_REMEMBERED_STRETCHES * usual, float(_REMEMBERED_WINDOWS * waiting), events)
    coverage["remembered_events"] = min(coverage["remembered_events"] + events, most)
    coverage["usual_stretch"] += (stretch - usual) * events / coverage["remembered_events"]
    coverage["stretch_events"] = coverage["stretch_labels"] = 0


@inlined
def lacks_loaded_labels(coverage: Struct, cohorts: Cohorts, place: int) -> bool:
    """A new model's labels were loaded in bulk, and more of them than could wait."""
    is_new = not coverage["judged_below"]
    return bool(is_new and coverage["lost_labels"] and is_hurried(cohorts, place))


@subroutine
def _judge(
    coverage: Struct, cohorts: Cohorts, place: int, timeout_ms: int, assumes: bool, waiting: int
) -> int:
    now_ms, overdue_ms = cohorts.state[0]["now_ms"], age_ms(cohorts, place) - timeout_ms
    if overdue_ms < 0:
        return WAIT
    if cohorts.rows[place]["is_void"]:
        return DROP
    if lacks_loaded_labels(coverage, cohorts, place):
        finding = _UNHEARD
    elif assumes:
        finding = _examine(coverage, cohorts, place, timeout_ms)
    else:  # To drop an event teaches nothing wrong, but a bulk load would lose all of them.
        finding = _UNHEARD if is_hurried(cohorts, place) and not coverage["labels"] else _COVERED

    if finding == _COVERED:
        if coverage["is_held"]:  # More of a backlog may be on its way.
            coverage["resume_ms"] = now_ms + min(overdue_ms, leap_ms(timeout_ms))
        coverage["is_held"] = 0
        if now_ms < coverage["resume_ms"] <= now_ms + leap_ms(timeout_ms):
            return WAIT
        coverage["first_label_ms"] = NO_TIME
    else:
        if finding == _UNHEARD or coverage["unheard_ms"] > now_ms:
            coverage["unheard_ms"] = now_ms
        awaited_from_ms = max(now_ms - overdue_ms, coverage["unheard_ms"])
        coverage["is_held"] = now_ms <= awaited_from_ms + timeout_ms // _PATIENCE_PART
        if coverage["is_held"]:
            return WAIT
    if finding == _BEFORE_LABELS:
        for each in range(place, _first_in_reach(coverage, cohorts, place, timeout_ms)):
            cohorts.rows[each]["is_void"] = 1
    elif assumes:
        _remember(coverage, cohorts.rows[place], waiting)
    return CLOSE if finding == _COVERED else DROP


@inlined
def verdict_on(
    coverage: Struct, cohorts: Cohorts, number: int, timeout_ms: int, assumes: bool, waiting: int
) -> int:
    """For the oldest waiting event. `assumes` says whether silence is taken for a label."""
    if number < coverage["judged_below"]:
        return int(coverage["verdict"])
    if not coverage["has_news"]:
        return WAIT
    place = place_of(cohorts, number)
    verdict = _judge(coverage, cohorts, place, timeout_ms, assumes, waiting)
    if verdict == WAIT:
        coverage["has_news"] = 0
    else:
        coverage["verdict"] = verdict
        coverage["judged_below"] = cohorts.rows[place + 1]["first_number"]
    return verdict
