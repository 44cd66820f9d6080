"""Silence as a label, sampling past the bounds, corrections, weights, and a change of model."""

import random
from statistics import fmean

import pytest

from bodl import snapshot
from bodl.administration import adopt_model, take_waiting
from bodl.core.join import closing
from bodl.read.records import EMPTY
from bodl.read.settings import FieldKinds
from bodl.task import ModelTask
from tests.core.helpers import (
    dead_letters,
    decode,
    delayed,
    learnable,
    messages,
    named_features,
    new_task,
    predictions,
    restored,
)
from tests.core.join.test_late_labels import SECOND, event, label, outcomes

START = 1_700_000_000 * SECOND
CARDS = FieldKinds(entities=("card",))


def at_seconds(*timed):
    return messages([it for _, it in timed], timestamps=[START + s * SECOND for s, _ in timed])


def ticks(seconds, count=12):
    """Enough events to move the clock of a short stream."""
    return [(seconds, {"features": {"x": 9.0}})] * count


def positives_only(count, rate=0.1, delay=5):
    """An event a second, of which those with a high x are reported."""
    rng, timed = random.Random(0), []
    for row in range(count):
        x = rng.random()
        timed.append((row, event(row, x)))
        timed += [(row + delay, label(row, "1"))] * (x > 1 - rate)
    return at_seconds(*sorted(timed, key=lambda it: it[0]))


def payment(identifier, **more):
    return {"id": str(identifier), "card": "c", "amount": 5.0, **more}


def history_of(task):
    """What the next payment would be told of its card."""
    inputs = decode(messages([payment("next")], timestamps=[START + 900 * SECOND]), kinds=CARDS)
    features = task.core.deriver.peek(inputs.features, inputs.kinds)
    return named_features(inputs._replace(features=features), 0)


def learned_bytes(task):
    """Without the trees, which also hear of labels before their windows close."""
    return snapshot.pack({name: it for name, it in task.learner.state().items() if name != "trees"})


def test_positives_alone_give_true_probabilities_from_the_first_closed_window():
    task = new_task(timeout_label="0", label_timeout_s=300)
    emitted = predictions(task.process(positives_only(3000)))
    assert {it["prediction"] for it in emitted[:300]} == {None}
    for first, end in ((310, 600), (600, 3000)):
        chances = [it["probabilities"].get("1", 0) for it in emitted[first:end]]
        assert fmean(chances) == pytest.approx(0.1, abs=0.04)
    # Quality counts the closed windows, and not the positives that have come since.
    assert (
        task.counters["scored"]
        == task.learner.model_step
        == 3000 - task.accounts.quality()["pending"]
    )
    assert 290 < task.accounts.quality()["pending"] < 305 and not task.watch.warnings()


def test_labels_that_come_within_the_grace_keep_the_probabilities_true():
    """Every other report takes longer than the timeout."""
    timed = [(row, event(row)) for row in range(5000)]
    timed += [(row + (50 if row % 20 else 400), label(row, "1")) for row in range(0, 5000, 10)]
    task = new_task(timeout_label="0", label_timeout_s=300)
    emitted = predictions(task.process(at_seconds(*sorted(timed, key=lambda it: it[0]))))
    assert fmean(it["probabilities"]["1"] for it in emitted[3000:]) == pytest.approx(0.1, abs=0.02)


def test_it_says_until_when_it_waits():
    task = new_task(timeout_label="0", label_timeout_s=3600)
    task.process(positives_only(250))
    assert (
        list(task.watch.warnings()) == ["first-window-open"]
        and "accuracy" not in task.accounts.quality()
    )
    assert "2023-11-14T23:13:2" in task.watch.warnings()["first-window-open"]


def test_positives_alone_without_the_option_earn_a_warning():
    task = new_task()
    task.process(positives_only(1000))
    assert "--timeout-label" in task.watch.warnings()["one-class"]


def test_events_are_learned_in_their_own_order_however_their_labels_came():
    """Early, with the event, or in the window. One with no id gets the timeout's label too."""
    first, second = (new_task(timeout_label="0", label_timeout_s=60) for _ in range(2))
    first.process(
        at_seconds(
            *[(0, label(3, "1")), (0, event(1, 1.0)), (1, event(2, 2.0)), (2, event(3, 3.0))],
            *[(3, {"features": {"x": 4.0}}), (50, label(2, "1")), (51, label(1, "2")), *ticks(100)],
        )
    )
    second.process(
        at_seconds(
            *[(0, event(1, 1.0) | {"label": "2"}), (1, event(2, 2.0)), (2, event(3, 3.0))],
            *[(3, event(4, 4.0)), (4, label(3, "1")), (5, label(2, "1")), *ticks(100)],
        )
    )
    assert first.learner.classes == ["0", "2", "1"] and first.learner.model_step == 4
    assert learned_bytes(first) == learned_bytes(second)


def test_windows_that_fall_due_together_close_over_several_records():
    task = new_task(timeout_label="0", label_timeout_s=60)
    task.process(at_seconds(*((0, event(n) | {"label": "1"}) for n in range(100))))
    while not task.learner.model_step:
        task.process(at_seconds(*ticks(100, 1)))
    assert task.learner.model_step == closing.CLOSED_PER_RECORD
    task.process(at_seconds(*ticks(100, 30)))
    assert task.learner.model_step == 100


def test_history_takes_a_real_label_at_once_and_only_once():
    task = new_task(kinds=CARDS, timeout_label="0", label_timeout_s=60)
    task.process(at_seconds((0, payment(1)), (1, label(1, "1"))))
    before = history_of(task)
    assert before["card:latest label"] == "1" and task.learner.model_step == 0
    task = restored(task)
    task.process(at_seconds(*ticks(100)))
    assert task.learner.model_step == 1 and history_of(task) == before


@pytest.mark.parametrize(("late_s", "latest"), [(100, "1"), (200, "0")])
def test_a_label_after_the_timeout_is_counted_and_is_learned_in_the_grace(late_s, latest):
    task = new_task(kinds=CARDS, timeout_label="0", label_timeout_s=60)
    others = [(0, {"card": "d", "label": "2"}), *ticks(70, 4), *ticks(late_s)]
    task.process(at_seconds((0, payment(1)), *others))
    task = restored(task)
    task.process(at_seconds((late_s, label(1, "1"))))
    assert task.counters["expired_labels"] == 1 and ("1" in task.learner.classes) == (latest == "1")
    assert history_of(task)["card:latest label"] == latest


@pytest.mark.parametrize("timeout_label", [None, "low"])
def test_four_times_the_bound_keeps_a_fair_quarter(timeout_label):
    events = learnable(12_000)
    stream = [it for it in delayed(events, 1000) if it.get("label", "") != timeout_label]
    times = [START + SECOND * (int(it["id"]) + 1000 * ("label" in it)) for it in stream]
    task = new_task(max_pending=250, timeout_label=timeout_label, label_timeout_s=1001, frozen=True)
    task.process(messages(stream, timestamps=times).cut(0, len(stream) // 2))
    before = task.counters
    task.process(messages(stream, timestamps=times).cut(len(stream) // 2, len(stream) * 7 // 8))
    since = {name: count - before[name] for name, count in task.counters.items()}
    assert since["scored"] / since["predictions"] == pytest.approx(0.25, abs=0.025)
    assert task.accounts.quality()["sampled_share"] == pytest.approx(0.25, abs=0.04)
    assert task.watch.warnings().keys() - {"no-labels"} == {"sampling"}
    if timeout_label:
        assert since["assumed_events"] / since["scored"] == pytest.approx(0.5, abs=0.05)


def test_the_share_recovers_when_the_delay_falls():
    task = new_task(max_pending=100, frozen=True)
    task.process(messages(delayed(learnable(2000), 1000)))
    assert task.accounts.quality()["sampled_share"] < 0.2
    task.process(messages(delayed(learnable(2200)[2000:], 10)))
    assert task.accounts.quality()["sampled_share"] == 1


def test_a_correction_before_learning_replaces_the_label():
    tasks = [new_task(timeout_label="0", label_timeout_s=60, corrections=True) for _ in range(2)]
    for task, labels in zip(tasks, ("abb", "b"), strict=True):
        timed = [(0, event(1)), *((1, label(1, it)) for it in labels), *ticks(99)]
        task.process(at_seconds(*timed))
    assert learned_bytes(tasks[0]) == learned_bytes(tasks[1])
    assert tasks[0].learner.classes == ["0", "b"]
    assert outcomes(tasks[0]).items() >= {"corrected_labels": 1, "duplicate_labels": 1}.items()


@pytest.mark.parametrize("with_event", [False, True])
def test_a_correction_after_learning_mends_history_and_is_learned_but_not_scored(with_event):
    def task_after(*labels):
        task = new_task(kinds=CARDS, corrections=True, label_timeout_s=60)
        records = [payment(0, label="a"), payment(2, label="a"), payment(3, label="b")]
        records += (
            [payment(1, label=labels[0])] if with_event else [payment(1), label(1, labels[0])]
        )
        task.process(at_seconds(*((0, it) for it in records)))
        task = restored(task)
        task.process(at_seconds(*((100, label(1, it)) for it in labels[1:])))
        return task

    corrected, right = task_after("b", "a", "a"), task_after("a", "a")
    assert history_of(corrected) == pytest.approx(history_of(right), abs=1e-5)
    assert (corrected.learner.model_step, corrected.counters["scored"]) == (5, 4)
    corrected.process(at_seconds(*ticks(200), (200, label(1, "b"))))
    assert (corrected.counters["corrected_labels"], corrected.counters["duplicate_labels"]) == (
        1,
        2,
    )


@pytest.mark.parametrize("carrier", ["event", "label", "waiting label"])
def test_weights_undo_the_sampling_of_negatives(carrier):
    """One negative in ten is kept, and 5% of all events are positive."""
    rng, timed = random.Random(1), []
    for row in range(4000):
        is_positive = rng.random() < 0.05 / (0.05 + 0.095)
        weight = {"w": 1 if is_positive else 10}
        one, its_label = event(row, rng.random()), label(row, str(int(is_positive)))
        pair = (one | weight, its_label) if carrier == "event" else (one, its_label | weight)
        timed += [(row, it) for it in pair]
    waits = {"timeout_label": "0", "label_timeout_s": 50} if carrier == "waiting label" else {}
    task, stream, emitted = new_task(weight_field="w", **waits), at_seconds(*timed), []
    for first in range(0, 8000, 41):
        emitted += predictions(task.process(stream.cut(first, first + 41)))
    assert fmean(it["probabilities"]["1"] for it in emitted[2000:]) == pytest.approx(0.05, abs=0.02)


def test_history_leaves_the_probabilities_of_a_weighted_sample_true():
    """The cards have 2% or 20% of positives, and one negative in ten is kept."""
    rng, records, rates = random.Random(2), [], (0.02, 0.2)
    while len(records) < 8000:
        card = rng.randrange(40)
        is_positive = rng.random() < rates[card % 2]
        if is_positive or rng.random() < 0.1:
            weight = 1 if is_positive else 10
            records.append({"card": card, "w": weight, "label": int(is_positive)})
    task = new_task(kinds=CARDS, weight_field="w")
    emitted = predictions(task.process(at_seconds(*enumerate(records))))
    pairs = list(zip(records, emitted, strict=True))[4000:]
    for kind in (0, 1):
        stated = fmean(it["probabilities"]["1"] for one, it in pairs if one["card"] % 2 == kind)
        own = [it for it in records if it["card"] % 2 == kind]
        rate = fmean([it["label"] for it in own], [it["w"] for it in own])
        assert stated == pytest.approx(rate, rel=0.35)


@pytest.mark.parametrize("apart", [False, True], ids=["one batch", "two"])
@pytest.mark.parametrize(
    ("records", "latest"),
    [
        ([payment(1, label="b", w=0)], "a"),
        ([payment(1, w=0), label(1, "b")], "a"),
        ([payment(1), label(1, "b") | {"w": 0}], "a"),
        ([label(1, "b") | {"w": 0}, payment(1)], "a"),
        ([payment(1, w=0), label(1, "b") | {"w": 2}], "b"),
    ],
)
def test_a_label_with_no_weight_stays_out_of_history(records, latest, apart):
    task = new_task(kinds=CARDS, weight_field="w")
    task.process(at_seconds((0, payment(0, label="a"))))
    for batch in [[it] for it in records] if apart else [records]:
        task.process(at_seconds(*((1, it) for it in batch)))
        task = restored(task)
    assert history_of(task)["card:latest label"] == latest


def test_odd_weights_have_their_stated_outcomes():
    weights = [None, "N/A", "2.5", 1e300, 0, -1, "heavy"]
    task = new_task(weight_field="w")
    outputs = task.process(messages([{"x": 1, "w": it, "label": "a"} for it in weights]))
    assert (len(predictions(outputs)), task.learner.model_step) == (5, 4)
    assert [it["reason"] for it in dead_letters(outputs)] == ["bad-weight"] * 2


def test_a_weight_is_never_a_feature_and_a_wrong_path_earns_a_warning():
    weighted, plain, wrong = new_task(weight_field="w"), new_task(), new_task(weight_field="v")
    events = learnable(1000)
    weighted.process(messages([it | {"features": it["features"] | {"W": 1}} for it in events]))
    for task in (plain, wrong):
        task.process(messages(events))
    assert weighted.digest == plain.digest
    assert (
        "--weight-field" in wrong.watch.warnings()["weight-not-found"]
        and not weighted.watch.warnings()
    )


def test_another_model_learns_the_waiting_events_without_a_false_alarm():
    """It did not make their predictions, so they do not count towards its quality."""
    events, teacher, task = learnable(4000), new_task(), new_task()
    teacher.process(messages(learnable(1500, seed=1)))
    task.process(messages([{"features": {"z": 1}, "label": it} for it in "pqr"]))
    task.process(messages([{"id": it["id"], "features": it["features"]} for it in events]))
    adopt_model(task, teacher.model_state())
    task = restored(task)
    outputs = task.process(EMPTY, messages([label(it["id"], it["label"]) for it in events]))
    assert (task.learner.model_step, task.counters["scored"]) == (5500, 3)
    assert not outputs.alerts.values and sorted(task.learner.classes) == ["high", "low"]
    task.process(messages(learnable(300, seed=2)))
    assert task.accounts.quality()["accuracy"] > 0.95


@pytest.mark.parametrize("with_history", [False, True])
def test_history_stays_through_a_change_of_model_unless_asked(with_history):
    task, other = new_task(kinds=CARDS), new_task(kinds=CARDS)
    other.process(at_seconds((0, payment(1, label="theirs"))))
    task.process(at_seconds((0, payment(1, label="ours")), (1, payment(2))))
    adopt_model(task, other.model_state(), with_history=with_history)
    assert history_of(task)["card:latest label"] == ("theirs" if with_history else "ours")
    task.process(at_seconds((2, label(2, "late"))))
    assert history_of(task)["card:latest label"] == "late" and task.learner.model_step == 2


def test_a_model_with_another_time_field_cannot_use_the_waiting_events():
    task = new_task(kinds=FieldKinds(time_field="time"))
    task.process(messages([payment(1)]))
    adopt_model(task, new_task().model_state())
    assert (restored(task).accounts.quality()["pending"], task.counters["evicted_events"]) == (0, 1)


def test_a_task_takes_the_waiting_events_of_its_partitions_with_their_times(small_blocks):
    def task_with(partition, seconds):
        task = new_task(timeout_label="0", label_timeout_s=1000)
        task = ModelTask.from_state(snapshot.unpack(snapshot.pack(task.state())), partition)
        task.process(at_seconds(*((s, event(f"{partition}-{s}", s)) for s in seconds)))
        task.process(at_seconds(*((99, label(f"{partition}-{s}", "1")) for s in (50, 51, "early"))))
        return task

    task = new_task(timeout_label="0", label_timeout_s=1000)
    for partition in range(3):
        take_waiting(task, task_with(partition, range(partition % 2, 100, 2)), {0, 1})
    task = restored(task)
    assert (task.accounts.quality()["pending"], task.accounts.quality()["unmatched"]) == (100, 4)
    task.process(at_seconds(*ticks(1049, 70)))
    assert (task.learner.model_step, task.learner.classes) == (49, ["0"])
    task.process(at_seconds((1049, label("1-99", "2")), *ticks(1200, 170)))
    assert (task.learner.model_step, task.learner.classes) == (100, ["0", "1", "2"])
