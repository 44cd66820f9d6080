"""What holds when labels come long after their events."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from bodl.learner.memory.replay import read_inputs
from bodl.learner.network.weights import INPUT
from bodl.read.batch import features_from_rows
from harness.late_streams import CLOCKS, SENSORS, clicks, sensors, with_clocks
from harness.scoring import average_precision, no_change, score
from harness.streams import Stream
from tests.learner.helpers import delayed, learner_of, restored, snapshot, take

DELAY, ROWS_PER_HOUR = 4000, 800


@functools.cache
def _on_clicks(*clocks, night_odds=1.0, delay=DELAY, seed=0):
    """Average precision, and the mean probability as a multiple of the base rate."""
    stream = clicks(40_000, 0.01, ROWS_PER_HOUR, night_odds, seed)
    stream = with_clocks(stream, ROWS_PER_HOUR, *clocks)
    stated = score(stream, delay).probabilities[delay:, stream.classes.index("1")]
    truth = stream.labels[delay:] == "1"
    return average_precision(truth, stated), stated.mean() / truth.mean()


@pytest.mark.parametrize("clocks", [*zip(CLOCKS), CLOCKS], ids="+".join)
def test_a_column_that_tells_the_time_does_no_harm(clocks):
    precision, level = _on_clicks(*clocks)
    assert precision > 0.95 * _on_clicks()[0]
    assert level == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("clock", "gain"), [("hour", 1.05), ("hour category", 1.01)])
def test_an_hour_that_matters_is_used(clock, gain):
    """Each of 24 categories has to prove itself, which takes longer."""

    def means(*clocks):
        return np.mean([_on_clicks(*clocks, night_odds=10.0, seed=it) for it in range(3)], axis=0)

    precision, level = means(clock)
    assert precision > gain * means()[0]
    assert level == pytest.approx(1, abs=0.4)


def test_a_slow_column_that_only_changes_what_another_means_is_used():
    """Each class is as common in either mode."""
    x, mode = np.random.default_rng(0).normal(size=12_000), np.arange(12_000) // 400 % 2
    stream = Stream.of_numbers("modes", np.column_stack([x, mode]), (x > 0) == mode)
    assert score(stream, 600).wrong[6000:].mean() < 0.05


def test_only_slow_columns_are_withheld_and_only_while_labels_are_late():
    """Neither a category that is nearly always there, nor a rare one, nor a rare spike is slow."""
    random = np.random.default_rng(0)
    rows = [
        {
            "counter": row,
            "shift": str(row // 200 % 3),
            "x": random.normal(),
            "usual": "yes" if random.random() < 0.98 else "no",
            "spike": float(random.random() < 0.02),
        }
        for row in range(1500)
    ]
    labels = [str(row["x"] > 1) for row in rows]
    for delay, withheld in ((0, 0), (100, 4)):
        learner = learner_of()
        take(learner, delayed(rows, labels, delay))
        assert learner.model.slow_columns.summary["withheld"] == withheld


def test_a_restored_model_withholds_and_rehearses_as_one_that_never_stopped():
    stream = with_clocks(sensors(2500, 3, 300, 0.5, 0.05), 30, *CLOCKS)
    steps = delayed(list(stream.rows()), stream.labels.tolist(), 100)
    whole, cut = learner_of(), learner_of()
    take(whole, steps)
    for start in range(0, len(steps), 700):
        take(cut := restored(cut), steps[start : start + 700])
    assert whole.model.slow_columns.summary["proven"] > 0
    assert snapshot(cut) == snapshot(whole)


def test_an_event_is_learned_with_the_change_that_it_was_predicted_with():
    """By then its column's trend has moved from far below it to far above."""
    rows = [{"x": np.sin(row / 40)} for row in range(1000)]
    learner = learner_of()
    take(learner, [(row, str(index % 2), -1) for index, row in enumerate(rows[:940])])
    event = {"x": 0.1}
    take(learner, [(event, None, 0)])
    as_predicted = _inputs(learner, event)
    take(learner, [({"x": np.sin(row / 40)}, "0", -1) for row in range(940, 1070)])
    assert _inputs(learner, event)[1] < -0.5 and as_predicted[1] > 0.5
    take(learner, [(None, "1", 0)])
    learned = np.zeros(8, INPUT)
    read_inputs(learner.model.memory.inputs, learner.model_step - 1, learned)
    assert learned[1].tolist() == (1, pytest.approx(as_predicted[1], abs=1e-3))


def _inputs(learner, row):
    return learner.network_inputs(features_from_rows([row]))[0]


def test_a_rare_label_is_not_repeated():
    """The label seldom changes, but that is no reason to expect long runs of the rare class."""
    stream = clicks(20_000, 0.004)
    stated = score(stream, 300).probabilities[:, stream.classes.index("1")]
    after_a_positive = np.flatnonzero(stream.labels[:-301] == "1")[3:] + 301
    assert stated[after_a_positive].mean() < 0.03


@pytest.mark.parametrize(("delay", "in_files"), [(1440, False), (1440, True), (0, True)])
def test_a_run_of_frauds_gives_no_honest_payment_even_odds(delay, in_files):
    """Frauds come in bursts, and their labels may also be saved up for a file of chargebacks."""
    random = np.random.default_rng(1)
    frauds = random.random(24_000) < 0.01
    for start in np.flatnonzero(random.random(len(frauds)) < 0.0005):
        frauds[start : start + 10] = True
    amounts, events = random.lognormal(3.5 - frauds), np.arange(len(frauds))
    due = events + delay
    if in_files:
        due = np.where(frauds, due // 3000 * 3000 + 3000, due)
    steps = [(row, {"amount": amount}, None) for row, amount in enumerate(amounts.tolist())]
    steps += [(due[row], None, str(frauds[row])) for row in events]
    order = sorted(range(len(steps)), key=lambda index: steps[index][0])
    learner = learner_of()
    results = take(learner, [(*steps[index][1:], index % len(frauds)) for index in order])
    predicts = np.array(order) < len(frauds)
    stated = results.probabilities[predicts, learner.classes.index("True")]
    assert stated[(events > 12_000) & (amounts > 30) & ~frauds].max() < 0.4
    assert np.array_equal(results.predicted[predicts][12_000:] == 1, stated[12_000:] > 0.5)
    assert learner.model.runs["leaning"] < 0.1


@pytest.mark.parametrize("name", ["two states", "four states, noisy", "six states"])
def test_sensors_that_tell_the_state_beat_the_last_label(name):
    stream = sensors(10_000, *SENSORS[name])
    assert score(stream, 100).accuracy > no_change(stream, 100).accuracy + 0.03


@pytest.mark.parametrize("name", ["two states", "four states, noisy", "six states"])
def test_sensors_that_only_drift_cost_nothing(name):
    stream = sensors(10_000, *SENSORS[name], seed=1)
    stream = replace(stream, labels=sensors(10_000, *SENSORS[name], seed=2).labels)
    assert score(stream, 100).accuracy > no_change(stream, 100).accuracy - 0.002
