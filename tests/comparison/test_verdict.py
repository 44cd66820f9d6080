"""The figures against scikit-learn's, and how often a verdict is false."""

import contextlib

import numpy as np
import pytest
from scipy import signal, stats
from sklearn.metrics import average_precision_score, log_loss

from bodl.comparison.jackknife import PERIODS, estimate
from bodl.comparison.pairs import Answered, Pairs, PredictedEvent, SeenLabel
from bodl.comparison.terminal import show
from bodl.comparison.verdict import judge
from bodl.core.settings import JoinSettings
from bodl.errors import BodlError


def answer(offset, chance, id=None):
    predicted = "1" if chance > 0.5 else "0"
    return Answered(0, offset, id or str(offset), predicted, {"0": 1 - chance, "1": chance})


def compared(labels, *chances, **options):
    with contextlib.closing(Pairs(JoinSettings())) as pairs:
        pairs.add_events(
            PredictedEvent(0, at, 0, str(at), at, at, str(it)) for at, it in enumerate(labels)
        )
        for app, of_app in enumerate(chances):
            pairs.add_answers(app, (answer(at, it) for at, it in enumerate(of_app.tolist())))
        return judge(("a", "b"), pairs, (), **options)


def scores(labels, skill, seed):
    noise = np.random.default_rng(seed).normal(size=len(labels))
    return 1 / (1 + np.exp(3 - skill * labels - noise))


def test_a_rare_class_leads_with_average_precision_and_log_loss():
    labels = (np.random.default_rng(0).random(5000) < 0.03).astype(int)
    weak, strong = scores(labels, 1, 1), scores(labels, 3, 2)
    found = compared(labels, weak, strong)
    assert (found.positive_class, found.positives, found.better) == ("1", labels.sum(), "b")
    for row, reference in zip(found.metrics, (average_precision_score, log_loss), strict=False):
        assert row.metric in reference.__name__
        assert [row.a, row.b] == pytest.approx(
            [reference(labels, it) for it in (weak, strong)], abs=2e-3
        )
        assert (row.better, row.p_value < 0.001) == ("b", True)
    assert compared(labels, strong, weak).better == "a"
    assert compared(labels, strong, scores(labels, 3, 3)).better is None
    assert "the same average precision" in compared(labels, weak, weak).summary


@pytest.mark.parametrize(("days", "has_closed"), [(30, False), (75, True)])
def test_under_a_long_timeout_an_early_reading_is_given_apart(days, has_closed, capsys):
    """Frauds are reported 2 to 60 days late. The worse app expects fewer, as the labels show."""
    random, day_ms = np.random.default_rng(0), 86_400_000
    times = np.arange(6000) * (days * day_ms // 6000)
    labels = (random.random(6000) < 0.1).astype(int)
    due = times + (2 + 58 * random.random(6000) ** 3) * day_ms
    come = np.flatnonzero(labels & (due < times[-1])).tolist()
    with contextlib.closing(
        Pairs(JoinSettings(timeout_label="0", label_timeout_s=5184000))
    ) as pairs:
        pairs.add_events(
            PredictedEvent(0, at, 0, str(at), it, it, None) for at, it in enumerate(times.tolist())
        )
        pairs.add_labels(SeenLabel(0, str(at), int(due[at]), "1") for at in come)
        for app, chances in enumerate((scores(labels, 1, 1), scores(labels, 5, 2))):
            pairs.add_answers(app, (answer(at, it) for at, it in enumerate(chances.tolist())))
        found = judge(("a", "b"), pairs, ())
    assert (found.better, bool(found.metrics)) == ("b" if has_closed else None, has_closed)
    assert (found.early.better, found.early.positives) == ("b", len(come))
    assert found.early.summary.startswith("Early reading: b is better in average precision")
    assert "log_loss" not in [it.metric for it in found.early.metrics]
    show(found)
    before, after = capsys.readouterr().out.split("An early reading follows")
    assert ("no verdict yet" in before) != has_closed and "Early reading: b" in after


def test_common_classes_lead_with_accuracy_and_a_late_lead_is_pointed_out():
    labels = np.arange(2000) % 2
    right = 0.1 + 0.8 * labels
    steady = np.where(np.arange(2000) % 10, right, 1 - right)
    slow_starter = np.where(np.arange(2000) < 1400, 1 - right, right)
    found = compared(labels, steady, slow_starter)
    assert (found.metrics[0].metric, found.better) == ("accuracy", "a")
    assert "--since" in found.summary
    assert compared(labels, steady, right, chosen="0").metrics[0].metric == "average_precision"
    with pytest.raises(BodlError, match="--class one of '0', '1'"):
        compared(labels, steady, right, chosen="2")


def test_one_burst_or_a_few_events_give_no_verdict():
    burst = np.zeros(4000, int)
    burst[1000:1200] = 1
    for labels in (burst, np.arange(100) % 2):
        found = compared(labels, scores(labels, 0, 1), scores(labels, 6, 2))
        assert (found.better, found.metrics[0].interval) == (None, None)
        assert "too early" in found.summary


def mean(sums):
    return sums[0] / sums[1]


def test_luck_that_lasts_is_seldom_taken_for_a_difference():
    """Neither app is better, but one or the other leads for a hundred records at a time."""
    rng, false, naive, seen = np.random.default_rng(0), 0, 0, 0
    for _ in range(200):
        lead = signal.lfilter([1], [1, -0.99], rng.normal(size=6400))
        naive += stats.ttest_1samp(lead, 0).pvalue < 0.05
        sums = np.stack([lead.reshape(PERIODS, -1).sum(axis=1), np.full(PERIODS, 200)], axis=1)
        found = estimate(sums, mean)
        assert (found.p_value < 0.05) == (found.low > 0 or found.high < 0)
        false += found.p_value < 0.05
        seen += estimate(sums + np.array([6 * 200, 0]), mean).low > 0
    assert false <= 14 < 140 < naive
    assert seen > 170


def test_the_p_value_is_students():
    values = np.random.default_rng(1).normal(0.3, size=PERIODS)
    tests = (stats.ttest_1samp(values.reshape(n, -1).mean(axis=1), 0) for n in (32, 16, 8))
    found = estimate(np.stack([values, np.ones(PERIODS)], axis=1), mean)
    assert found.p_value == pytest.approx(max(it.pvalue for it in tests))
