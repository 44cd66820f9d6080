"""The calendar gives an event's hour and weekday, as categories."""

from datetime import UTC, datetime

import numpy as np

from bodl.core.features.calendar import with_calendar
from bodl.read.batch import features_from_rows
from bodl_schemas.times import WEEK_HOURS, hour_of
from tests.core.features.history.helpers import as_dicts


def test_hours_and_weekdays_are_those_of_the_standard_library():
    times_ms = np.random.default_rng(0).integers(-2e12, 4e12, 300)
    features = with_calendar(features_from_rows([{"x": 1}] * 300), "at", hour_of(times_ms))
    moments = [datetime.fromtimestamp(time // 1000, UTC) for time in times_ms.tolist()]
    expected = [{"x": 1, "at:hour": f"{at:%H}", "at:weekday": f"{at:%A}"} for at in moments]
    assert as_dicts(features) == expected
    assert np.array_equal(features.keys, features_from_rows(expected).keys)


def test_an_unknown_time_adds_nothing_and_a_time_of_day_no_weekday():
    hours = np.array([-1, WEEK_HOURS + 14])
    rows = as_dicts(with_calendar(features_from_rows([{"kind": "a"}] * 2), "at", hours))
    assert rows == [{"kind": "a"}, {"kind": "a", "at:hour": "14"}]
