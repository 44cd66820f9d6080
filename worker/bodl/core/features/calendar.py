"""The hour of the day and the weekday of an event, in the zone that its time is written in.

Both are categories. As numbers they would put 23:00 far from midnight, and would seem to trend
whenever labels are late by part of a cycle.
"""

import functools

import numpy as np

from bodl.core.features.derived import Derived, appended, derived_name, no_derived, put
from bodl.native.arrays import Int64s
from bodl.native.jit import kernel
from bodl.read.batch import Features, features_from_rows
from bodl_schemas.times import WEEK_HOURS

_HOURS = 24
# From 1 January 1970.
_WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")


@functools.lru_cache(maxsize=16)
def _names(field: str) -> Features:
    hours = [{derived_name(field, "hour"): f"{hour:02}"} for hour in range(_HOURS)]
    return features_from_rows(hours + [{derived_name(field, "weekday"): day} for day in _WEEKDAYS])


@kernel
def _fill(hours: Int64s, derived: Derived) -> None:
    for row, hour in enumerate(hours):
        if hour >= 0:
            put(derived, row, hour % _HOURS, 1.0)
        if 0 <= hour < WEEK_HOURS:
            put(derived, row, _HOURS + hour // _HOURS, 1.0)


@functools.lru_cache(maxsize=16)
def _name_of_number(field: str) -> Features:
    return features_from_rows([{derived_name(field, "hour as a number"): 0.0}])


def with_hour_as_number(features: Features, field: str, hours: Int64s) -> Features:
    """Trees can then cut the day in two at once."""
    codes, values = np.zeros((len(hours), 1), np.int32), (hours % _HOURS).astype(float)[:, None]
    derived = Derived((hours >= 0).astype(np.int32), codes, values.copy())
    return appended(features, _name_of_number(field), derived)


def with_calendar(features: Features, field: str, hours: Int64s) -> Features:
    """Add `FIELD:hour` and `FIELD:weekday` to each row that has them, from `KindColumns.hours`."""
    if len(hours) != features.rows:
        raise ValueError("The calendar needs one time for each row.")
    derived = no_derived(features.rows, 2)
    _fill(np.array(hours, np.int64), derived)
    return appended(features, _names(field), derived)
