"""The hour of the day and the weekday of an event, in UTC.

Both are categories. As numbers they would put 23:00 far from midnight, and would seem to trend
whenever labels are late by part of a cycle.
"""

import functools

import numpy as np

from bodl.core.features.derived import Derived, appended, derived_name, no_derived, put
from bodl.native.arrays import Int64s
from bodl.native.jit import kernel
from bodl.read.batch import Features, features_from_rows

_HOUR_MS = 3_600_000
_HOURS = 24
# From 1 January 1970.
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")


@functools.lru_cache(maxsize=16)
def _names(field: str) -> Features:
    hours = [{derived_name(field, "hour"): f"{hour:02}"} for hour in range(_HOURS)]
    return features_from_rows(hours + [{derived_name(field, "weekday"): day} for day in _WEEKDAYS])


@kernel
def _fill(times_ms: Int64s, derived: Derived) -> None:
    for row, time_ms in enumerate(times_ms):
        if time_ms >= 0:
            hours = time_ms // _HOUR_MS
            put(derived, row, hours % _HOURS, 1.0)
            put(derived, row, _HOURS + hours // _HOURS % len(_WEEKDAYS), 1.0)


def with_calendar(features: Features, field: str, times_ms: Int64s) -> Features:
    """Add `FIELD:hour` and `FIELD:weekday` to each row whose time is known, so not negative."""
    if len(times_ms) != features.rows:
        raise ValueError("The calendar needs one time for each row.")
    derived = no_derived(features.rows, 2)
    _fill(np.array(times_ms, np.int64), derived)
    return appended(features, _names(field), derived)
