"""Live figures equal their definitions, and estimates follow what the labels will show."""

from collections import Counter

import msgspec
import numpy as np
import pytest

from bodl.core.quality.figures import Quality
from bodl.core.quality.live import LiveQuality
from bodl.learner.steps import NONE, Results
from bodl.read.settings import FieldKinds
from harness.scoring import average_precision
from tests.core.helpers import delayed, learnable, messages, new_task, restored

CLASSES = ["fine", "fraud"]


def stream(count, centre=-6.0, seed=0, overstated=1.0):
    """Probabilities of fraud, and labels drawn from them once their odds are divided."""
    random = np.random.default_rng(seed)
    odds = np.exp(random.normal(centre, 2.5, count))
    truth = random.random(count) < odds / (overstated + odds)
    return (odds / (1 + odds)).astype(np.float32), truth


def feed(live, chances, truth=None, *, are_events=True, weights=None, first=0):
    count = len(chances)
    results = Results(
        (chances >= 0.3).astype(np.int32),
        np.full(count, 2, np.int32),
        np.column_stack((1 - chances, chances)),
        np.zeros(count, np.int64),
        np.full(count, NONE, np.int32) if truth is None else truth.astype(np.int32),
        np.zeros(count, bool),
        np.ones(count, np.float32) if weights is None else weights.astype(np.float32),
    )
    times = 1000 * np.arange(first, first + count)
    live.record(np.arange(count) if are_events else np.full(count, NONE), results, times)
    return live


def test_the_window_is_the_latest_labels_that_hold_enough_positives():
    chances, truth = stream(128 * 800)
    quality = feed(LiveQuality(), chances, truth).read(CLASSES, [], 0)
    assert (quality.positive_class, quality.is_rare) == ("fraud", True)
    chances, truth = chances[-quality.labels :], truth[-quality.labels :]
    flagged = chances >= 0.3
    assert 300 <= quality.positives == truth.sum() < 620
    assert quality.precision == pytest.approx(truth[flagged].mean())
    assert quality.recall == pytest.approx(flagged[truth].mean())
    assert quality.accuracy == pytest.approx((flagged == truth).mean())
    assert quality.average_precision == pytest.approx(average_precision(truth, chances), abs=0.015)
    assert quality.calibration_ratio == pytest.approx(chances.sum() / truth.sum(), rel=1e-3)
    assert quality.flagged_share == pytest.approx(flagged[-10_000:].mean(), rel=0.1)
    assert quality.estimated_precision is None


@pytest.mark.parametrize("burst", [1, 8])
def test_the_intervals_hold_the_true_figures_also_if_events_come_in_bursts(burst):
    names = ("average_precision", "precision", "recall", "accuracy", "flagged_share")
    chances, truth = stream(1_000_000, -4.0)
    flagged = chances >= 0.3
    figures = [average_precision(truth, chances), truth[flagged].mean(), flagged[truth].mean()]
    true = dict(zip(names, [*figures, (flagged == truth).mean(), flagged.mean()], strict=True))
    true |= {"calibration_ratio": 1, "calibration_error": 0}
    held, widths = Counter(), []
    for part in np.split(np.arange(40 * 10_240 // burst), 40):
        bursts = (it[part].repeat(burst) for it in (chances, truth))
        intervals = feed(LiveQuality(), *bursts).read(CLASSES, [], 0).intervals
        held.update(it for it in true if intervals[it][0] <= true[it] <= intervals[it][1])
        widths.append(intervals["recall"][1] - intervals["recall"][0])
    assert min(held[name] for name in true) >= 34, held
    assert np.mean(widths) < 0.12 * burst**0.5


def test_the_intervals_of_the_estimates_hold_what_the_labels_will_show():
    held = Counter()
    for seed in range(40):
        chances, truth = stream(12_288, -4.0, seed)
        live = feed(feed(LiveQuality(), chances[:-2048], truth[:-2048]), chances[-2048:])
        flagged, truth = chances[-2048:] >= 0.3, truth[-2048:]
        true = {"precision": truth[flagged], "recall": flagged[truth], "accuracy": flagged == truth}
        intervals = live.read(CLASSES, [], 2048).intervals
        for name, hits in true.items():
            low, high = intervals[f"estimated_{name}"]
            held[name] += low <= hits.mean() <= high < low + 0.2
    assert min(held.values()) >= 35, held


def test_each_figure_says_which_events_it_covers_when_labels_are_late():
    """An event comes each minute, and one in 50 has a time that is far off."""
    task = new_task(kinds=FieldKinds(time_field="at"))
    events, start_s = learnable(4000), 1_767_225_600
    for row, event in enumerate(events):
        event["features"]["at"] = start_s + 60 * row + 10**9 * (row % 50 == 49)
    records = messages(delayed(events, 1500)[:-1500])
    for start in range(0, len(records.offsets), 1700):
        task = restored(task)
        task.process(records.cut(start, start + 1700))
    quality = task.accounts.live_quality()
    rows = {
        name: [(it / 1000 - start_s) / 60 for it in ends] for name, ends in quality.periods.items()
    }
    assert rows.keys() == quality.intervals.keys() == quality.known_figures().keys()
    assert rows["average_precision"] == pytest.approx([2500 - quality.labels, 2500], abs=140)
    assert rows["latest_accuracy"] == rows["log_loss"] == pytest.approx([1500, 2500], abs=30)
    assert rows["estimated_recall"] == pytest.approx([2500, 4000], abs=200)
    assert quality.age_s("recall") / 60 == pytest.approx(1500, abs=140)
    assert quality.age_s("flagged_share") == 0
    assert msgspec.json.decode(msgspec.json.encode(quality), type=Quality) == quality


def test_nothing_is_measured_on_a_few_positives():
    assert LiveQuality().read([], [], 5) == Quality()
    quality = feed(LiveQuality(), *stream(300)).read(CLASSES, [], 0)
    assert 0 < quality.positives < 20 and quality.precision is quality.average_precision is None


def test_weights_undo_the_sampling_of_negatives():
    chances, truth = stream(200_000)
    kept = truth | (np.arange(len(truth)) % 10 == 0)
    live = feed(LiveQuality(), chances[kept], truth[kept], weights=np.where(truth[kept], 1, 10))
    quality = live.read(CLASSES, [], 0)
    assert quality.precision == pytest.approx(truth[chances >= 0.3].mean(), abs=0.12)
    assert quality.calibration_ratio == pytest.approx(1, abs=0.15) and quality.is_rare


@pytest.mark.parametrize("overstated", [1.0, 2.0])
def test_estimates_follow_a_shift_that_no_label_has_shown(overstated):
    """They allow for a model whose probabilities have been too high."""
    live = feed(LiveQuality(), *stream(150_000, overstated=overstated))
    chances, truth = stream(50_000, -3.0, 1, overstated)
    quality, flagged = feed(live, chances).read(CLASSES, [], len(chances)), chances >= 0.3
    assert quality.estimated_accuracy == pytest.approx((flagged == truth).mean(), abs=0.015)
    assert quality.estimated_precision == pytest.approx(truth[flagged].mean(), abs=0.04)
    assert quality.estimated_recall == pytest.approx(flagged[truth].mean(), abs=0.04)
    assert quality.estimated_recall - quality.recall > 0.15


def test_batching_and_restoring_change_nothing_and_the_state_stays_small():
    chances, truth = stream(300_000)
    whole, live = feed(LiveQuality(), chances, truth), LiveQuality()
    for part in np.split(np.arange(len(truth)), [0, 1, 127, 128, 5000, 5001, 222_222]):
        stored, live = (
            feed(live, chances[part], truth[part], first=part[:1].sum()).stored(),
            LiveQuality(),
        )
        live.restore(stored)
    assert live.read(CLASSES, [], 3000) == whole.read(CLASSES, [], 3000)
    assert all(np.array_equal(it, whole.stored()[name]) for name, it in live.stored().items())
    assert sum(it.nbytes for it in live.stored().values()) < 200_000


def test_a_class_that_the_user_flags_is_the_positive_one():
    live = feed(LiveQuality(), *stream(5000, centre=-1.0))
    assert (live.read(CLASSES, [], 0).positive_class, live.read(CLASSES, [], 0).is_rare) == (
        "fraud",
        False,
    )
    assert live.read(CLASSES, ["fine"], 0).positive_class == "fine"
