"""When a file's labels came: the column that says so, or else a delay to start from."""

import re
from collections import Counter
from statistics import median
from typing import NamedTuple

from bodl_producers.profile.sample import FieldSample, Sample
from bodl_schemas.times import epoch_ms

_DAY_MS = 86_400_000
_UNITS_MS = {"d": _DAY_MS, "h": 3_600_000, "m": 60_000, "s": 1000}
_LONGEST_USUAL_DELAY_MS = 400 * _DAY_MS
_NEARLY_ALL = 0.98
_FEWEST = 5
_OF_A_LABEL = re.compile(
    "label|target|truth|outcome|verdict|feedback|fraud|charge_?back|disput|report|confirm|review"
    "|resol|verif|decid|decision|known|annotat|flagged",
    re.IGNORECASE,
)

Times = dict[int, int]  # In ms, by row.


class LabelTimes(NamedTuple):
    name: str
    silent_class: str | None  # The one class that has no time, as nobody reports it.
    timeout_s: int  # Outlasts the sample's latest label.


def times_in(column: FieldSample) -> Times:
    pairs = zip(column.rows, map(epoch_ms, column.values), strict=True)
    return {row: time_ms for row, time_ms in pairs if time_ms is not None}


def is_named_for_labels(name: str) -> bool:
    return bool(_OF_A_LABEL.search(name))


def as_label_times(name: str, sample: Sample, clock: Times) -> LabelTimes | None:
    """If the column's times follow the events', and it is named or filled as a label's would be."""
    column = sample.columns[name]
    if epoch_ms(column.values[0] if column.values else None) is None:
        return None
    labelled = Counter(label for label in sample.labels if label is not None)
    filled = Counter(sample.labels[row] for row in column.rows)
    silent = [it for it, rows in labelled.items() if filled[it] <= (1 - _NEARLY_ALL) * rows]
    is_for_labelled = filled[None] <= (1 - _NEARLY_ALL) * len(column.rows)
    is_selective = is_for_labelled and (silent or labelled.total() < sample.rows / 2)
    if not (is_selective or is_named_for_labels(name)):
        return None
    delays = [time_ms - clock[row] for row, time_ms in times_in(column).items() if row in clock]
    following = sum(delay > -_DAY_MS for delay in delays)  # A date alone is read as its midnight.
    if following < max(_FEWEST, _NEARLY_ALL * len(column.rows)):
        return None
    if not 0 < median(delays) < _LONGEST_USUAL_DELAY_MS:
        return None
    unit_ms = _UNITS_MS[_unit_within(max(delays)) or "s"]
    timeout_s = int(1.01 * max(delays) // unit_ms + 1) * unit_ms // 1000
    return LabelTimes(name, silent[0] if len(silent) == 1 else None, timeout_s)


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
