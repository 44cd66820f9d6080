"""When a file's labels came: the column that says so, or else a delay to start from."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from bodl_producers.profile.findings import Finding
from bodl_producers.profile.guess import GuessedKind
from bodl_producers.profile.names import Hint, hint_of, words_of
from bodl_producers.profile.sample import FieldSample, Sample
from bodl_schemas.times import epoch_ms, rescaled, small_unit

_DAY_MS = 86_400_000
_UNITS_MS = {"d": _DAY_MS, "h": 3_600_000, "m": 60_000, "s": 1000}
_LONGEST_USUAL_DELAY_MS = 400 * _DAY_MS
_NEARLY_ALL = 0.98
_FEWEST = 5
_SHORTEST_UNNAMED_DELAY_MS = 60_000  # Less is the time that a record took to be stored.
_OF_A_LABEL = re.compile(
    "label|target|truth|outcome|verdict|feedback|fraud|charge_?back|disput|report|confirm|review"
    "|resol|verif|decid|decision|known|annotat|flagged",
    re.IGNORECASE,
)
_OF_A_PLAN = re.compile(
    r"\b(due|deadline|eta|until|valid|sched|plan|expect|expir|estimat|promis|request|by$)"
)

Times = dict[int, int]  # In ms, by row.


class LabelTimes(NamedTuple):
    name: str
    is_marked: bool  # As the labels', by its name or by the classes that have it.
    silent_class: str | None  # The one class that nobody reports.
    timeout_s: int  # Outlasts the sample's latest label.
    times: Times


def times_in(column: FieldSample) -> Times:
    pairs = zip(column.rows, map(epoch_ms, column.values), strict=True)
    times = {row: time_ms for row, time_ms in pairs if time_ms is not None}
    unit = small_unit(next(iter(times.values()), 0))
    return {row: rescaled(time_ms, unit) for row, time_ms in times.items()}


def is_planned(name: str) -> bool:
    """Whether a time of this name is known before it comes."""
    return bool(_OF_A_PLAN.search(" ".join(words_of(name))))


def outlasting_s(delay_ms: int) -> int:
    """A round number of days, hours, minutes or seconds."""
    unit_ms = _UNITS_MS[_unit_within(delay_ms) or "s"]
    return int(1.01 * delay_ms // unit_ms + 1) * unit_ms // 1000


def likeliest_clock(columns: Mapping[str, FieldSample]) -> str:
    """Of columns of times: the one that the rows are in order of, and else the earliest."""

    def likelihood(name: str) -> tuple[float, ...]:
        times = list(times_in(columns[name]).values()) or [0]
        in_order = sum(one <= other for one, other in pairwise(times)) / len(times)
        is_named = hint_of(name) is Hint.TIME
        return (
            not _OF_A_LABEL.search(name),
            len(times),
            round(in_order, 2),
            -median(times),
            is_named,
        )

    return max(columns, key=likelihood)


def later_times(
    findings: Iterable[Finding], sample: Sample, clock: Times, told: Times, *, in_hindsight: bool
) -> list[LabelTimes]:
    """The columns that were filled in after the event. The likeliest to be the labels' is first.

    A row that holds its label was written `in_hindsight`, so any later time in it is suspect.
    `told` are the labels' times, if the user has named their column.
    """
    found = [it for each in findings if (it := _as_label_times(each, sample, clock, in_hindsight))]
    # The latest flatters least.
    found.sort(key=lambda it: (it.is_marked, it.timeout_s), reverse=True)
    labels = told or next((it.times for it in found if it.is_marked), {})
    return [it for it in found if it.is_marked or not _falls_on_both_sides(it.times, labels)]


def _falls_on_both_sides(times: Times, labels: Times) -> bool:
    """As the day that a guest is booked for does, of the day that they cancel or leave."""
    gaps = [time_ms - labels[row] for row, time_ms in times.items() if row in labels]
    fewest = (1 - _NEARLY_ALL) * len(gaps)
    return min(sum(gap < 0 for gap in gaps), sum(gap > 0 for gap in gaps)) > fewest


def _as_label_times(
    finding: Finding, sample: Sample, clock: Times, in_hindsight: bool
) -> LabelTimes | None:
    name, column = finding.name, finding.column
    is_a_time = finding.kind in (GuessedKind.TIME, GuessedKind.DATE)  # Any number reads as one.
    if epoch_ms(column.values[0] if column.values else None) is None:
        return None
    labelled = Counter(label for label in sample.labels if label is not None)
    filled = Counter(sample.labels[row] for row in column.rows)
    silent = [it for it, rows in labelled.items() if filled[it] <= (1 - _NEARLY_ALL) * rows]
    is_for_labelled = filled[None] <= (1 - _NEARLY_ALL) * len(column.rows)
    is_selective = is_for_labelled and bool(silent or labelled.total() < sample.rows / 2)
    if not is_selective and is_planned(name):
        return None
    is_marked = is_selective or bool(_OF_A_LABEL.search(name))
    if not (is_marked or (in_hindsight and is_a_time)):
        return None
    times = times_in(column)
    delays = {row: time_ms - clock[row] for row, time_ms in times.items() if row in clock}
    spans = list(delays.values())
    following = sum(delay > -_DAY_MS for delay in spans)  # A date alone is read as its midnight.
    if following < max(_FEWEST, _NEARLY_ALL * len(column.rows)):
        return None
    if median(spans) > _LONGEST_USUAL_DELAY_MS and not (is_marked and is_a_time):
        return None
    if sum(spans) <= 0 or not (is_marked or median(spans) > _SHORTEST_UNNAMED_DELAY_MS):
        return None
    silent = silent or _classes_that_time_out(delays, sample)
    timeout_s = outlasting_s(max(spans))
    return LabelTimes(name, is_marked, silent[0] if len(silent) == 1 else None, timeout_s, times)


def _classes_that_time_out(delays: Mapping[int, int], sample: Sample) -> list[str]:
    """Those whose labels all come after the longest delay, which is when the waiting ends."""
    longest = max(delays.values())
    labelled = Counter(sample.labels[row] for row in delays)
    last = Counter(sample.labels[row] for row, delay in delays.items() if delay == longest)
    found = [it for it in last if it is not None and last[it] >= _NEARLY_ALL * labelled[it]]
    return found if 2 * last.total() > len(delays) and len(found) < len(labelled) else []


def stand_in_delay(sample: Sample, clock: Times) -> tuple[str, float]:
    """As an option's value, and as about so many seconds of the messages' time.

    It is not 0, which flatters history, and it leaves nine rows in ten to be scored.
    """
    times = sorted(clock.values())
    if times and (unit := _unit_within(times[len(times) // 10] - times[len(times) // 1000])):
        return f"1{unit}", _UNITS_MS[unit] / 1000
    rows = next((it for it in (1000, 100, 10) if 10 * it <= sample.rows), 1)
    return str(rows), 1.0 if times else rows / 1000  # With no time, rows are a millisecond apart.


def _unit_within(span_ms: int) -> str | None:
    return next((unit for unit, size_ms in _UNITS_MS.items() if size_ms <= span_ms), None)
