"""Feature alerts need no labels, name what moved, and are not fooled by awkward columns."""

import numpy as np
import pytest

from bodl.read.batch import features_from_matrix, features_from_rows
from tests.drift.helpers import Stream

ROWS, ONSET = 30_000, 20_000
AFTER = np.arange(ROWS) >= ONSET


def noise(seed=1):
    return np.random.default_rng(seed).normal(size=ROWS)


def alerts_for(column):
    table = np.column_stack((noise(0), column))
    return Stream(features_from_matrix(table, ["calm", "x"])).alerts()


def only_shift(alerts):
    [(row, alert)] = alerts
    assert alert.kind == "feature"
    assert ONSET < row < ONSET + 700
    assert row - alert.records_since_onset == pytest.approx(ONSET, abs=200)
    return alert.features[0]


@pytest.mark.parametrize("size", [0.5, 1, 10, 1e6])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e12, 1), (0, 1e-9)])
def test_a_shift_is_reported_once_in_any_units(size, offset, unit):
    """Offset and unit make no difference to a shift in the mean."""
    shift = only_shift(alerts_for(offset + unit * (noise() + size * AFTER)))
    assert (shift.name, shift.measure, shift.direction) == ("x", "mean", "up")
    assert (shift.before - offset) / unit == pytest.approx(0, abs=0.05)
    assert (shift.after - offset) / unit == pytest.approx(size, rel=0.35)


def test_without_labels_there_is_no_error_to_report():
    """The errors are null, and the summary tells a large offset's two means apart."""
    [(_, alert)] = alerts_for(1e12 + noise() + 500 * AFTER)
    assert (alert.error_before, alert.error_after, alert.action) == (None, None, "none")
    before, after = alert.summary.split("rose from ")[1].split(". ")[0].split(" to ")
    assert float(after) - float(before) == pytest.approx(500, rel=0.3)


@pytest.mark.parametrize(
    ("later", "measure", "direction"),
    [
        (3 * noise(), "spread", "up"),
        (0.01, "spread", "down"),
        (np.nan, "share", "down"),
        (0.0, "share", "down"),
    ],
    ids=["noisier", "stuck", "missing", "zeroed"],
)
def test_a_broken_sensor_is_reported(later, measure, direction):
    """A column may keep its mean and still have changed."""
    shift = only_shift(alerts_for(np.where(AFTER, later, noise())))
    assert (shift.name, shift.measure, shift.direction) == ("x", measure, direction)


def test_a_new_category_is_named():
    """It is found among strings that never repeat, and a long name is cut between characters."""
    draws = np.random.default_rng(0).random(ROWS)
    towns = np.where(AFTER & (draws < 0.4), "é" * 40, np.where(draws * 100 % 1 < 0.5, "a", "b"))
    rows = [{"id": f"u{row}", "town": town} for row, town in enumerate(towns.tolist())]
    shift = only_shift(Stream(features_from_rows(rows)).alerts())
    assert (shift.name, shift.category, shift.direction) == ("town", "é" * 23 + "…", "up")
    assert shift.after == pytest.approx(0.4, abs=0.1)


def awkward_columns():
    random, row = np.random.default_rng(2), np.arange(ROWS)
    return {
        "counter": row,
        "countdown": 1e6 - row,
        "clock": 1.7e12 + np.cumsum(random.exponential(np.where(AFTER, 5000, 50))),
        "clock out of order": 1.7e12 + 10 * row + 300 * noise(),
        "counter that wraps": row % 9000,
        "constant": np.full(ROWS, 0.1),
        "constant far out": np.full(ROWS, 1e12 + 0.1),
        "heavy tail": random.pareto(0.7, ROWS),
        "lognormal": np.exp(2 * noise()),
        "rare flag": random.random(ROWS) < 0.01,
        "rarely off its ceiling": np.where(random.random(ROWS) < 0.02, 3, 255),
        "often null": np.where(random.random(ROWS) < 0.7, np.nan, 1e12 + noise()),
        "season": np.sin(row / 60) + 0.3 * noise(),
    }


@pytest.mark.parametrize("name", awkward_columns())
def test_awkward_columns_raise_nothing(name):
    """Nothing has changed in these."""
    assert alerts_for(awkward_columns()[name]) == []


@pytest.mark.parametrize("wild", [np.nan, np.inf, 1e300, -1e99, 1e30, 1e6])
@pytest.mark.parametrize("rows", [[0], [3, 700], [5000, 5001, 5002], [0, 1, 2]])
def test_wild_values_neither_alert_nor_deafen(wild, rows):
    """A few wild values, even the first ones, leave a later shift as clear as it was."""
    column = noise() + AFTER
    column[rows] = wild
    shift = only_shift(alerts_for(column))
    assert shift.after - shift.before == pytest.approx(1, abs=0.3)


def test_a_change_in_the_labels_alone_raises_no_feature_alert():
    """It raises an error alert."""
    features = features_from_matrix(noise()[:, None])
    wrong = np.random.default_rng(0).random(ROWS) < np.where(AFTER, 0.5, 0.1)
    alerts = Stream(features, wrong, (noise() > 0) != AFTER).alerts()
    assert [alert.kind for _, alert in alerts] == ["error"]


def test_a_cycle_becomes_normal_and_hides_no_other_shift():
    """A weekday, which holds for hundreds of records, stops alerting after its first rounds."""
    row = np.arange(60_000)
    table = np.random.default_rng(0).normal(size=(60_000, 1)) + (row >= 50_000)[:, None]
    table = np.hstack((table, np.eye(7)[row // 900 % 7]))
    alerts = Stream(features_from_matrix(table)).alerts()
    [(_, late)] = [pair for pair in alerts if pair[0] > 16_000]
    assert [shift.name for shift in late.features] == ["0"]


def test_many_steady_columns_raise_nothing():
    """A wide stream does not alert by the sheer number of its chances."""
    random = np.random.default_rng(0)
    table = random.exponential(size=(10_000, 300)) * (random.random((10_000, 300)) < 0.7)
    table *= random.random(table.shape) < np.geomspace(0.001, 1, 300)
    assert Stream(features_from_matrix(table)).alerts() == []


@pytest.mark.parametrize(("sign", "side"), [(-1, "below"), (1, "above")])
def test_a_few_values_of_a_new_kind_are_reported(sign, side):
    """They are too few to move the mean or the spread."""
    is_new = AFTER & (np.random.default_rng(3).random(ROWS) < 0.025)
    [(row, alert)] = alerts_for(np.where(is_new, sign * 3.5, noise()))
    [shift] = alert.features
    assert ONSET < row < ONSET + 3000 and (shift.name, shift.measure) == ("x", "tail")
    assert shift.category.startswith(side) and 2.3 < sign * float(shift.category[6:]) < 3.5
    assert shift.before < 0.01 and shift.after == pytest.approx(0.028, abs=0.01)
    assert f"The share of x {shift.category} rose" in alert.summary
