"""Labels that come out of order bend neither the trees nor the networks."""

import numpy as np
import pytest

from bodl.learner.memory.bilevel import has_prompt_labels
from bodl.learner.trees.delays import arrival_of
from bodl.learner.trees.sample import ROW
from harness.scoring import average_precision
from tests.learner.helpers import learner_of, restored, snapshot, take
from tests.learner.trees.helpers import hurry


def rows_that_came(labels, delays):
    came = np.arange(len(labels)) + delays
    events = np.argsort(came, kind="stable")[: np.count_nonzero(came < len(labels))]
    rows = np.zeros(len(events), ROW)
    rows["offer"], rows["event"] = np.arange(len(events)), events
    rows["label"], rows["delay"] = labels[events], delays[events]
    return rows


@pytest.mark.parametrize(
    ("kind", "is_uneven", "leans"),
    [
        ("constant", False, False),
        ("small bursts", False, False),
        ("large bursts", True, False),
        ("random", True, False),
        ("rare class sooner", True, True),
        ("rare class later", True, True),
        ("rare class a little later", True, False),
    ],
)
def test_the_order_of_the_labels_is_recognised(kind, is_uneven, leans):
    random, events = np.random.default_rng(0), np.arange(8000)
    labels, drawn = (random.random(8000) < 0.05).astype(int), random.integers(1000, size=8000)
    delays = {
        "constant": np.full(8000, 1000),
        "small bursts": 19 - events % 20,
        "large bursts": 499 - events % 500,
        "random": drawn,
        "rare class sooner": np.where(labels, drawn, 1000),
        "rare class later": np.where(labels, drawn, 0),
        "rare class a little later": np.where(labels, drawn // 4, 0),
    }[kind]
    arrival = arrival_of(rows_that_came(labels, delays), was_uneven=False, leaned=False)
    assert arrival[:2] == (is_uneven, leans)


def test_one_late_burst_that_is_rich_in_a_class_is_no_lean():
    random, events = np.random.default_rng(0), np.arange(8000)
    is_late = (events >= 3000) & (events < 3500)
    labels = (random.random(8000) < np.where(is_late, 0.9, 0.2)).astype(int)
    rows = rows_that_came(labels, 499 - events % 500 + 1000 * is_late)
    assert arrival_of(rows, was_uneven=False, leaned=False)[:2] == (True, False)


@pytest.mark.parametrize(("burst", "is_prompt"), [(5, True), (500, False)])
def test_the_first_label_of_a_large_burst_is_not_prompt_even_before_the_first_fit(burst, is_prompt):
    steps = []
    for first in range(0, 1500, burst):
        rows = range(first, first + burst)
        steps += [({"x": row % 7}, None, row) for row in rows]
        steps += [(None, str(row % 2), row) for row in rows]
    take(learner := learner_of(), steps[: 1 - burst])
    assert learner.model.counters[0]["lag"] == 0
    assert has_prompt_labels(learner.model) == is_prompt


def bookings(count):
    """A stay is known on its day, and a cancellation at any time before. Steps, and the truth."""
    random = np.random.default_rng(0)
    leads, risks = random.integers(100, 1500, count), random.normal(size=count)
    is_cancelled = risks + random.normal(size=count) > 0.8
    delays = np.where(is_cancelled, leads * random.random(count) ** 2, leads).astype(int)
    timed = []
    for row, (lead, risk) in enumerate(zip(leads.tolist(), risks.tolist(), strict=True)):
        timed.append((row, ({"lead": lead, "day": row + lead, "risk": risk}, None, row)))
        timed.append((row + delays[row] + 0.5, (None, str(int(is_cancelled[row])), row)))
    return [
        step for time, step in sorted(timed, key=lambda it: it[0]) if time < count
    ], is_cancelled


def test_a_delay_that_depends_on_class_and_features_does_not_bend_the_probabilities(monkeypatch):
    hurry(monkeypatch)
    (steps, is_cancelled), learner = bookings(6000), learner_of()
    is_event = np.array([row is not None for row, _, _ in steps])
    found = take(learner, steps).probabilities[is_event, learner.classes.index("1")][4000:]
    assert found.mean() == pytest.approx(is_cancelled[4000:].mean(), rel=0.2)
    assert average_precision(is_cancelled[4000:], found) > 0.6
    learner.model.trees.blend.weight["trees"] = 0
    events = [step for step in steps if step[0]][-200:]
    without_trees = take(learner, events).probabilities[:, learner.classes.index("1")]
    assert without_trees.mean() == pytest.approx(is_cancelled.mean(), rel=0.4)


def test_neither_batching_nor_a_restore_changes_what_is_replayed(monkeypatch):
    hurry(monkeypatch)
    steps, whole, cut = bookings(2200)[0], learner_of(), learner_of()
    take(whole, steps)
    for first in range(0, len(steps), 611):
        take(cut, steps[first : first + 611])
        cut = restored(cut)
    assert 0 < whole.model.trees.schedule[0]["fair_step"] < whole.model_step - 500
    assert snapshot(cut) == snapshot(whole)
