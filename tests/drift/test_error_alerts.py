"""Error alerts are rare on steady streams, prompt after a rise, and explain themselves."""

import numpy as np
import pytest
from river import drift

from bodl.drift import Monitor
from bodl.drift.triggers import ddm_fires, new_ddm, new_rise, rise_length
from bodl.read.batch import features_from_matrix
from tests.drift.helpers import Stream, errors


def rows_of(wrong):
    return [row for row, _ in Stream(wrong=wrong).alerts()]


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.1, 0.35])
def test_false_alerts_are_rare(rate):
    """Ten million steady records raise at most ten alerts."""
    monitor, count = Monitor(), 0
    for seed in range(10):
        stream = Stream(wrong=errors(seed, (1_000_000, rate)))
        count += len(stream.feed(monitor, 0, stream.count))
    assert count <= 10


def adwin_delay(wrong, onset):
    detector = drift.ADWIN()
    for row, value in enumerate(wrong.tolist()):
        detector.update(value)
        if row >= onset and detector.drift_detected:
            return row - onset
    return len(wrong) - onset


def test_rises_are_found_sooner_than_by_adwin():
    """Over three shifts, the geometric mean of the median delays is at most 0.7 of ADWIN's."""
    ratios = []
    for before, after in [(0.1, 0.3), (0.1, 0.15), (0.01, 0.05)]:
        runs = [errors(seed, (20_000, before), (4000, after)) for seed in range(45)]
        ours = [min([r - 20_000 for r in rows_of(run) if r >= 20_000] or [4000]) for run in runs]
        ratios.append(np.median(ours) / np.median([adwin_delay(run, 20_000) for run in runs]))
    assert np.prod(ratios) ** (1 / 3) <= 0.7


def test_a_long_calm_does_not_deafen():
    """A rise after two million steady records is found as soon as any other."""
    rows = rows_of(errors(1, (2_000_000, 0.1), (1000, 0.3)))
    assert 2_000_000 <= rows[-1] < 2_000_200


@pytest.mark.parametrize("seed", range(10))
def test_improvement_is_ignored_and_becomes_the_baseline(seed):
    """A fall raises nothing, and a return to the old rate is then a rise."""
    rows = rows_of(errors(seed, (20_000, 0.3), (5000, 0.05), (5000, 0.3)))
    assert len(rows) == 1
    assert 25_000 <= rows[0] < 25_200


@pytest.mark.parametrize("after", [0.15, 0.3, 0.6, 1.0])
def test_one_alert_per_change(after):
    """However large a lasting rise is, it is reported once."""
    for seed in range(20):
        rows = rows_of(errors(seed, (20_000, 0.1), (10_000, after)))
        assert sum(row >= 20_000 for row in rows) == 1


def test_each_of_many_changes_is_reported():
    """Spikes of error from which a learner recovers are not mistaken for ordinary bursts."""
    rows = rows_of(errors(0, *[(4700, 0.08), (300, 0.4)] * 20))
    assert [row // 5000 for row in rows] == list(range(20))
    assert all(row % 5000 >= 4700 for row in rows)


def test_bursty_errors_raise_few_alerts_and_a_real_rise_is_still_found():
    """Errors that come in runs fool the plain statistic often, and the alerts seldom."""
    random = np.random.default_rng(0)
    rates = np.repeat(random.choice([0.03, 0.6], 5000, p=[0.85, 0.15]), 20)
    wrong = np.r_[random.random(100_000) < rates, random.random(2000) < 0.5]
    state = new_rise()
    assert sum(rise_length(state, value, 14.0) > 0 for value in wrong.tolist()) > 100
    rows = rows_of(wrong)
    assert len(rows) <= 8
    assert rows[-1] >= 100_000


def test_an_alert_explains_itself():
    """It gives the onset, both error rates, the feature and class that moved, and the response."""
    random = np.random.default_rng(0)
    table = random.normal(size=(12_000, 3))
    table[10_000:, 1] -= 2
    labels = random.random(12_000) < np.where(np.arange(12_000) < 10_000, 0.2, 0.8)
    features = features_from_matrix(table, ["age", "price", "size"])
    wrong = errors(0, (10_000, 0.1), (2000, 0.4))
    alerts = Stream(features, wrong, labels, adapted=[5000, 10_015]).alerts()
    [(row, alert)] = [pair for pair in alerts if pair[1].kind == "error"]
    assert alert.model_step == row
    assert row - alert.records_since_onset == pytest.approx(10_000, abs=25)
    assert alert.error_before == pytest.approx(0.1, abs=0.02)
    assert alert.error_after == pytest.approx(0.4, abs=0.15)
    assert [(f.name, f.measure, f.direction) for f in alert.features] == [("price", "mean", "down")]
    assert {c.label: c.direction for c in alert.classes} == {"a": "down", "b": "up"}
    assert (alert.action, alert.bilevel_steps) == ("bilevel_step", 1)
    assert "The mean of price fell" in alert.summary
    assert "took a bilevel step" in alert.summary


def test_features_that_stayed_put_are_not_blamed():
    """When only the errors change, no feature is named."""
    for seed in range(20):
        features = features_from_matrix(np.random.default_rng(seed).normal(size=(6000, 8)))
        [(_, alert)] = Stream(features, errors(seed, (5000, 0.1), (1000, 0.4))).alerts()
        assert alert.features == ()
        assert alert.action == "kept_learning"


def test_an_earlier_feature_alert_is_recalled():
    """Errors that show only after a shift has been reported still name it."""
    table = np.random.default_rng(0).normal(size=(8000, 2))
    table[5000:, 0] += 2
    alerts = Stream(features_from_matrix(table), errors(0, (5600, 0.1), (2400, 0.4))).alerts()
    assert [alert.kind for _, alert in alerts] == ["feature", "error"]
    assert alerts[1][1].features == alerts[0][1].features


def test_ddm_agrees_with_river():
    """The paper's rule fires where River's DDM does."""
    wrong = errors(3, *[(3000, 0.1), (1000, 0.4)] * 5).tolist()
    state, theirs = new_ddm(), drift.binary.DDM()
    expected = [theirs.update(value) or theirs.drift_detected for value in wrong]
    assert sum(expected) >= 3
    assert [ddm_fires(state, value) for value in wrong] == expected


def test_with_ddm_the_learner_decides():
    """Under the paper's presets, error alerts are exactly the steps where the learner drifted."""
    stream = Stream(wrong=errors(0, (3000, 0.05), (3000, 0.9)), adapted=[0, 40, 3100])
    alerts = stream.alerts("ddm")
    assert [row for row, _ in alerts] == [0, 40, 3100]
    assert alerts[2][1].records_since_onset == pytest.approx(100, abs=10)


def test_the_end_of_a_short_lull_is_no_news():
    """The error only returns to where it was a moment ago."""
    for seed in range(10):
        assert rows_of(errors(seed, (10_000, 0.3), (400, 0.02), (3000, 0.3))) == []


def test_a_burst_after_a_faultless_stretch_is_dated_to_the_burst():
    """With no errors to go by, the test alone would put the onset thousands of records back."""
    [(row, alert)] = Stream(wrong=errors(0, (60_000, 0.0), (300, 0.3))).alerts()
    assert row - alert.records_since_onset == pytest.approx(60_000, abs=20)
    assert alert.error_after > 0.1


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.15), (0.01, 0.05)])
def test_no_small_rise_is_missed(before, after):
    """The check against a lull does not swallow a rise from a long baseline."""
    for seed in range(150):
        rows = rows_of(errors(seed, (20_000, before), (6000, after)))
        assert any(row >= 20_000 for row in rows), seed


def test_a_slow_rise_is_not_pinned_on_its_last_few_errors():
    """Even if it began before all the labels that the monitor still holds."""
    runs = [errors(seed, (25_000, 0.01), (25_000, 0.018)) for seed in range(30)]
    alerts = [alert for run in runs for _, alert in Stream(wrong=run).alerts()]
    assert all(0.005 < it.error_before < 0.015 and it.error_after < 0.05 for it in alerts)
    assert sum(alert.records_since_onset > 4096 for alert in alerts) >= 3


def test_a_feature_that_leaps_within_the_open_block_is_named():
    """The leap widens the block, and the errors rise before the block ends."""
    table = np.random.default_rng(0).normal(size=(6000, 2))
    table[64 * 80 + 30 :, 0] += 500
    wrong = errors(0, (64 * 80 + 30, 0.05), (6000 - 64 * 80 - 30, 1.0))
    (_, alert), *_ = Stream(features_from_matrix(table, ["a", "b"]), wrong).alerts()
    assert (alert.kind, [shift.name for shift in alert.features]) == ("error", ["a"])


def test_a_rise_just_after_the_end_of_a_lull_is_still_reported():
    """The firing that is dismissed starts no quiet spell, and sets no new baseline."""
    for seed in range(10):
        [row] = rows_of(errors(seed, (10_000, 0.3), (400, 0.02), (80, 0.3), (200, 1.0)))
        assert 10_480 <= row < 10_520
