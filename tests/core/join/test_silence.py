"""Silence is a label only while labels are being heard."""

import random

import pytest

from bodl.core.join import label_join
from bodl.read.merge import merge
from bodl.read.settings import FieldKinds
from tests.core.helpers import messages, model_bytes, new_task, restored

START_S, STEP_S = 1_700_000_000, 60
TIMEOUT, COUNT = 1000, 12_000  # In steps, of which each has one event.


def reports(rate=0.05, delays=(250, 250), count=COUNT, seed=0):
    """When the label of each reported event comes."""
    rng = random.Random(seed)
    return {n: n + rng.uniform(*delays) for n in range(count) if rng.random() < rate}


def event(number, **more):
    return {"id": number, "at": START_S + STEP_S * number, "x": number % 7, **more}


def stream(arrivals, count=COUNT):
    timed = [(n, event(n)) for n in range(count)]
    timed += [(at, {"id": n, "label": "1"}) for n, at in arrivals.items() if at < count]
    timed.sort(key=lambda it: it[0])
    stamps = [int(1000 * (START_S + STEP_S * at)) for at, _ in timed]
    return messages([record for _, record in timed], timestamps=stamps)


class Run:
    """A task, and the labels that it has learned."""

    def __init__(self, entities=(), **options):
        kinds = FieldKinds(time_field="at", entities=entities)
        options = {"timeout_label": "0", "label_timeout_s": TIMEOUT * STEP_S} | options
        self.task, self.taught = new_task(kinds=kinds, **options), []

    def take(self, records):
        steps = self.task.step(merge(records)).steps
        self.taught += [it for it in steps.labels if it is not None]
        return self

    @property
    def share(self):
        return self.taught.count("1") / len(self.taught)


def due(arrivals):
    return sum(n < COUNT - TIMEOUT - 2 for n in arrivals)


@pytest.mark.parametrize("delays", [(0, 0), (250, 250), (0, 990), (980, 980)])
@pytest.mark.parametrize("rate", [0.003, 0.05, 0.5])
def test_a_healthy_stream_loses_next_to_nothing(rate, delays):
    arrivals = reports(rate, delays)
    run = Run().take(stream(arrivals))
    assert run.taught.count("1") >= 0.99 * due(arrivals) - 5 and len(run.taught) > 0.92 * (
        COUNT - TIMEOUT
    )
    assert (
        not run.task.accounts.quality()["held"] and "labels-silent" not in run.task.watch.warnings()
    )


@pytest.mark.parametrize("backlog_steps", [0, 40])
def test_windows_stay_open_through_an_outage_and_its_backlog(backlog_steps):
    """The backlog comes in any order."""
    rng, wanted = random.Random(1), reports()
    arrivals = {
        n: 9000 + rng.uniform(0, backlog_steps) if 5000 <= at < 9000 else at
        for n, at in wanted.items()
    }
    records = stream(arrivals)
    run = Run().take(records.cut(0, 8800))
    assert (
        run.task.accounts.quality()["held"] > 2500
        and "producer" in run.task.watch.warnings()["labels-silent"]
    )
    run.task = restored(run.task)
    run.take(records.cut(8800))
    assert run.taught.count("1") >= due(wanted) and len(run.taught) > COUNT - TIMEOUT - 30
    assert not run.task.counters["expired_labels"] and not run.task.watch.warnings()
    assert model_bytes(run.task) == model_bytes(Run().take(records).task)


@pytest.mark.parametrize("kept", [0, 0.05])
def test_events_whose_labels_were_lost_are_left_unlearned(kept):
    rng, wanted = random.Random(1), reports()
    arrivals = {n: at for n, at in wanted.items() if not 5000 <= at < 7000 or rng.random() < kept}
    run = Run().take(stream(arrivals))
    assert run.share == pytest.approx(len(wanted) / COUNT, rel=0.05)
    assert (
        1700 < run.task.counters["uncovered_events"] < 2300
        and not run.task.accounts.quality()["held"]
    )


@pytest.mark.parametrize("delays", [(250, 250), (0, 990)])
@pytest.mark.parametrize("begin", [900, 8000])
def test_events_from_before_the_labels_began_are_left_unlearned(begin, delays):
    wanted = reports(delays=delays)
    run = Run().take(stream({n: at for n, at in wanted.items() if at >= begin}))
    first = run.task.counters["uncovered_events"]
    assert begin - 260 <= first <= begin + 50
    assert run.taught.count("1") >= sum(first <= n < COUNT - TIMEOUT - 2 for n in wanted) - 3


def test_a_stream_with_one_label_in_several_windows_still_learns():
    run = Run().take(stream({n: n + 100 for n in range(2500, COUNT, 3500)}))
    assert len(run.taught) > COUNT - TIMEOUT - 5 and run.taught.count("1") == 3


def test_labels_that_come_in_a_batch_now_and_then_hold_nothing():
    arrivals = {n: (at // 700 + 1) * 700 for n, at in reports(delays=(0, 200)).items()}
    run = Run().take(stream(arrivals))
    assert run.taught.count("1") >= due(arrivals) - 3 and len(run.taught) > COUNT - TIMEOUT - 30


def test_the_calm_between_bursts_of_positives_is_learned():
    arrivals = {n: n + 50 for n in range(COUNT) if n % 1500 < 60}
    run = Run().take(stream(arrivals))
    assert run.taught.count("0") > 0.8 * (COUNT - TIMEOUT)


def test_a_lasting_fall_in_the_share_of_labels_becomes_usual():
    rng, count = random.Random(1), 2 * COUNT
    arrivals = {
        n: at for n, at in reports(0.4, count=count).items() if n < 5000 or rng.random() < 0.1
    }
    task = Run().take(stream(arrivals, count)).task
    assert task.counters["uncovered_events"] < 3 * TIMEOUT and not task.accounts.quality()["held"]


def loaded(records):
    """As a producer stamps them today."""
    return messages(records, timestamps=[1_800_000_000_000] * len(records))


@pytest.mark.parametrize("labels_first", [True, False])
def test_a_bulk_load_is_learned_rightly_in_either_order(labels_first):
    arrivals, run = reports(), Run()
    events = loaded([event(n) for n in range(COUNT)])
    if not labels_first:
        run.take(events.cut(0, 3000))
        events = events.cut(3000)
        assert run.task.core.join.windows.awaits_loaded_labels and not run.taught
    run.take(loaded([{"id": n, "label": "1"} for n in arrivals])).take(events)
    assert run.taught.count("1") >= due(arrivals) and len(run.taught) > COUNT - TIMEOUT - 30


def test_events_that_all_have_labels_outlast_their_timeout_in_a_bulk_load():
    run = Run(timeout_label=None).take(loaded([event(n) for n in range(5000)]))
    run.take(loaded([{"id": n, "label": n % 2} for n in range(5000)]))
    assert len(run.taught) == 5000


@pytest.mark.parametrize("timeout_label", ["0", None])
def test_a_label_that_was_loaded_ahead_enters_history_only_when_its_window_closes(timeout_label):
    run = Run(("card",), timeout_label=timeout_label)
    run.take(loaded([{"id": n, "label": "1"} for n in range(100, 3000, 10)]))
    run.take(loaded([event(n, card=n % 5) for n in range(900)]))
    history = run.task.core.deriver.history
    assert run.task.counters["joined_labels"] == 80 and not history.classes
    run.take(loaded([event(n, card=n % 5) for n in range(900, 1300)]))
    assert "1" in history.classes and 18 <= run.taught.count("1") <= 20


def test_more_loaded_labels_than_can_wait_teach_nothing(monkeypatch):
    monkeypatch.setattr(label_join, "MOST_EARLY_LABELS", 100)
    labels = [{"id": n, "label": "1"} for n in reports()]
    random.Random(0).shuffle(labels)
    run = Run().take(loaded(labels)).take(loaded([event(n) for n in range(5000)]))
    assert run.task.core.join.windows.lacks_loaded_labels and not run.taught
