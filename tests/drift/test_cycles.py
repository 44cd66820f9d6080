"""A daily or weekly cycle is no drift, and hides none."""

import numpy as np
import pytest

from bodl.read.batch import features_from_matrix, features_from_rows
from tests.drift.helpers import Stream

WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])


def days_of(count, per_day):
    return np.arange(count * per_day) / per_day


def noise(days):
    return np.random.default_rng(0).normal(size=len(days))


def alert_days(days, name, column, clock=None):
    """The day of each alert, and the field that it names first."""
    if column.dtype.kind == "U":
        features = features_from_rows({name: text} for text in column.tolist())
    else:
        features = features_from_matrix(column[:, None].astype(float), [name])
    alerts = Stream(features).at(days if clock is None else clock).alerts()
    return [(round(days[row], 1), alert.features[0].name) for row, alert in alerts]


CLOCKS = {
    "hour": lambda days: (days * 24).astype(int) % 24,
    "txHourOfDay": lambda days: ((days * 24).astype(int) % 24).astype(str),
    "hour_sin": lambda days: np.sin(np.floor(days * 24) / 24 * 2 * np.pi),
    "fraction": lambda days: days % 1 * 24,
    "day_of_week": lambda days: days.astype(int) % 7,
    "x": lambda days: WEEKDAYS[days.astype(int) % 7],
    "is_weekend": lambda days: days % 7 >= 5,
}


@pytest.mark.parametrize("per_day", [2000, 9000])
@pytest.mark.parametrize("name", CLOCKS)
def test_a_field_that_tells_the_time_raises_nothing(name, per_day):
    days = days_of(9, per_day)
    assert alert_days(days, name, CLOCKS[name](days)) == []


@pytest.mark.parametrize("per_day", [2000, 10_000, 40_000])
@pytest.mark.parametrize("phase", [0, 0.25, 0.5, 0.75])
def test_an_amount_that_follows_the_day_raises_nothing(per_day, phase):
    days = days_of(10, per_day)
    amounts = np.exp(0.5 * noise(days) + 0.4 * np.sin((days + phase) * 2 * np.pi))
    assert alert_days(days, "amount", amounts) == []


def test_only_the_first_weekend_is_news():
    """Five weeks outlast the memory of levels, which must be renewed."""
    days = days_of(36, 20_000)
    assert alert_days(days, "amount", noise(days) + (days % 7 >= 5)) == [(5.0, "amount")]


def test_a_shift_beyond_the_daily_range_is_found_at_once():
    days = days_of(8, 10_000)
    amounts = noise(days) + 0.7 * np.sin(days * 2 * np.pi) + 2 * (days >= 6.2)
    assert alert_days(days, "amount", amounts)[0] == (6.2, "amount")


@pytest.mark.parametrize(("again", "alerts"), [(8, [3.0]), (25, [3.0, 25.0])])
def test_a_fault_is_news_again_once_it_is_forgotten(again, alerts):
    """Wild timestamps do not hurry that."""
    days = days_of(26, 6400)
    broken = ((days >= 3) & (days < 4)) | (days >= again)
    clock = np.where(np.arange(len(days)) % 640 == 63, 1e5, days)
    found = alert_days(days, "amount", noise(days) + 3 * broken, clock)
    assert [day for day, _ in found] == alerts


@pytest.mark.parametrize(
    ("name", "before", "after"), [("version", "1", "2"), ("switch", 0, 1), ("day_rate", 80, 95)]
)
def test_a_setting_that_changes_is_not_taken_for_a_clock(name, before, after):
    days = days_of(4, 2000)
    assert alert_days(days, name, np.where(days >= 3, after, before)) == [(3.1, name)]


def test_a_quantity_named_after_a_unit_of_time_is_watched():
    days = days_of(4, 2000)
    hours = np.round(10 + 2 * noise(days) + 4 * (days >= 3))
    assert alert_days(days, "calls_per_hour", hours) == [(3.1, "calls_per_hour")]
