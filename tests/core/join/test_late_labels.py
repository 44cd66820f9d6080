"""A label that comes apart from its event has one documented outcome, and a counter."""

import math

import pytest

from bodl.core.join.layout import SETTLED_IDS
from bodl.read.records import EMPTY
from tests.core.helpers import (
    dead_letters,
    delayed,
    learnable,
    messages,
    new_task,
    predictions,
    restored,
    saved,
)

SECOND = 1000


def event(identifier, x=1.0):
    return {"id": str(identifier), "features": {"x": x}}


def label(identifier, name="a"):
    return {"id": str(identifier), "label": name}


def time_passes(task, timestamp):
    """Most of the records that the clock goes by are of that time."""
    task.process(messages([{"features": {}}] * 700, timestamps=[timestamp] * 700))


def outcomes(task):
    """The join's counters that are not zero."""
    counters = task.counters.items()
    return {name: n for name, n in counters if n and name.endswith(("_labels", "_events"))}


def test_the_prediction_goes_out_at_once_and_the_label_teaches_later():
    """The label has no output of its own, and may come after a restart."""
    task = new_task()
    assert [p["id"] for p in predictions(task.process(messages([event(1)])))] == ["1"]
    assert (task.learner.model_step, task.accounts.quality()["pending"]) == (0, 1)
    task = restored(task)
    assert not task.process(EMPTY, messages([{"id": 1, "label": "a"}])).predictions.values
    assert (task.learner.model_step, task.accounts.quality()["pending"]) == (1, 0)
    assert outcomes(task) == {"joined_labels": 1}


def test_an_early_label_waits_and_is_learned_after_the_prediction():
    """It neither shapes that prediction nor appears in it."""
    task = new_task()
    task.process(messages([label(1), label(1, "b")]))
    assert task.accounts.quality()["unmatched"] == 1
    task = restored(task)
    (prediction,) = predictions(task.process(messages([event(1)])))
    assert (prediction["prediction"], prediction["label"]) == (None, None)
    assert task.learner.classes == ["a"]
    assert outcomes(task) == {"joined_labels": 1, "early_labels": 1, "duplicate_labels": 1}


def test_a_duplicate_label_is_not_learned_but_a_reused_id_is_a_new_event():
    """The first label wins."""
    task = new_task()
    task.process(messages([event(1), label(1), label(1, "b"), event(1, 2.0), label(1, "c")]))
    assert task.learner.classes == ["a", "c"]
    assert outcomes(task) == {"joined_labels": 2, "duplicate_labels": 1, "reused_id_events": 1}


def test_an_event_sent_again_with_its_label_stops_waiting():
    """So it is learned once, even if the label also comes alone."""
    task = new_task(label_timeout_s=1e308)
    task.process(messages([event(1), event(1) | {"label": "a"}, label(1)]))
    assert (task.learner.model_step, task.accounts.quality()["pending"]) == (1, 0)
    assert outcomes(task) == {"repeated_events": 1, "joined_labels": 1, "duplicate_labels": 1}


@pytest.mark.parametrize("bound", [{"max_pending": 3}, {"max_pending_bytes": 1100}])
def test_waiting_events_and_labels_are_bounded_in_count_and_in_bytes(bound):
    """Events make way by a hash of the id, and labels by their age."""
    task = new_task(**bound)
    task.process(messages([*map(label, "vwxyz"), *map(event, range(5)), *map(label, range(5))]))
    assert task.accounts.quality()["unmatched"] == 3
    kept = task.counters["joined_labels"]
    assert 1 <= kept <= 3 and outcomes(task) == {
        "evicted_events": 5 - kept,
        "unsampled_labels": 5 - kept,
        "joined_labels": kept,
        "orphaned_labels": 2,
    }


def test_events_and_labels_expire_in_event_time():
    """What is within the timeout stays, even just after a long silence."""
    task = new_task(label_timeout_s=60)
    records = [event(1), label("x"), event(2), event(3), label(1), label(2), label(3)]
    seconds = [0, 1, 500, 501, 502, 559, 560]
    task.process(messages(records, timestamps=[s * SECOND for s in seconds]))
    assert outcomes(task) == {
        "expired_events": 1,
        "expired_labels": 1,
        "orphaned_labels": 1,
        "joined_labels": 2,
    }


@pytest.mark.parametrize("wild", [2**62, 0, -1])
@pytest.mark.parametrize("place", [0, 1, 2, 20])
def test_one_wild_timestamp_costs_at_most_its_own_record(wild, place):
    """It expires no other event, and events go on expiring after it."""
    task = new_task(label_timeout_s=60)
    now = 1_700_000_000 * SECOND
    records = [event(row) for row in range(30)]
    timestamps = [now + row * SECOND for row in range(30)]
    records.insert(place, {"features": {"x": 1.0}})
    timestamps.insert(place, wild)
    task.process(messages(records, timestamps=timestamps))
    assert task.accounts.quality()["pending"] == 30
    time_passes(task, now + 75 * SECOND)
    assert task.accounts.quality()["pending"] == pytest.approx(15, abs=1)


@pytest.mark.parametrize("wild", [1_700_000_000_000_000, 1_700_000_000, -1])
@pytest.mark.parametrize("run", [2, 3, 500])
@pytest.mark.parametrize("place", [0, 20])
def test_a_run_from_a_wrong_clock_neither_expires_events_nor_stops_time(wild, run, place):
    """Microseconds, seconds or no timestamp at all, and with a restart in the middle of them."""
    task = new_task(label_timeout_s=60)
    now = 1_700_000_000 * SECOND
    records = [event(row) for row in range(30)]
    timestamps = [now + row * SECOND for row in range(30)]
    records[place:place] = [{"features": {"x": 1.0}}] * run
    timestamps[place:place] = [wild] * run
    stream = messages(records, timestamps=timestamps)
    unbroken = new_task(label_timeout_s=60)
    unbroken.process(stream)
    task.process(stream.cut(0, place + 1))
    task = restored(task)
    task.process(stream.cut(place + 1))
    assert task.accounts.quality()["pending"] == 30 and saved(task) == saved(unbroken)
    time_passes(task, now + 85 * SECOND)
    assert task.accounts.quality()["pending"] >= 5
    time_passes(task, now + 150 * SECOND)
    assert task.accounts.quality()["pending"] == 0


@pytest.mark.parametrize(("others", "duplicates"), [(SETTLED_IDS - 1, 1), (SETTLED_IDS, 0)])
def test_the_outcome_of_an_id_is_remembered_for_so_many_others(others, duplicates):
    """Through a snapshot too."""
    task = new_task(frozen=True)
    task.process(messages([r for n in ("x", *range(others)) for r in (event(n), label(n))]))
    task = restored(task)
    task.process(messages([label("x")]))
    assert (
        task.counters["duplicate_labels"] == duplicates == 1 - task.accounts.quality()["unmatched"]
    )


def test_an_id_that_is_used_again_is_remembered_afresh():
    """Its second label's duplicate is a duplicate, however long ago the first came."""
    task = new_task()
    others = [r for n in range(SETTLED_IDS) for r in (event(n), label(n))]
    first, again = ([event("x", x), label("x")] for x in (1.0, 2.0))
    task.process(messages([*first, *others[:-2], *again, *others[-2:], label("x")]))
    assert (task.counters["duplicate_labels"], task.accounts.quality()["unmatched"]) == (1, 0)


def test_quality_scores_the_prediction_that_was_emitted():
    """Not what the model would say by the time the label comes."""
    events = learnable(600)
    task = new_task()
    emitted = predictions(task.process(messages(delayed(events, 200))))
    pairs = [(p, event["label"]) for p, event in zip(emitted, events, strict=True)]
    pairs = [pair for pair in pairs if pair[0]["prediction"] is not None]
    hits = sum(p["prediction"] == truth for p, truth in pairs)
    losses = [-math.log(max(p["probabilities"].get(truth, 0), 1e-7)) for p, truth in pairs]
    assert 200 < hits < len(pairs) == 399  # The others were predicted before any label had come.
    assert (task.counters["correct"], task.accounts.quality()["accuracy"]) == (hits, hits / 399)
    assert task.accounts.quality()["log_loss"] == pytest.approx(sum(losses) / 399)


def test_rolling_accuracy_is_of_the_last_thousand_labels():
    """The totals are of all of them."""
    task = new_task()
    emitted = predictions(task.process(messages(learnable(1300))))
    hits = [prediction["prediction"] == prediction["label"] for prediction in emitted]
    assert task.accounts.quality()["accuracy"] == sum(hits[-1000:]) / 1000
    assert (task.counters["correct"], task.counters["scored"]) == (sum(hits), 1300)


def test_two_topics_learn_what_one_does():
    """A backfill of both in one call has the live stream's predictions."""
    stream = delayed(learnable(200), 7)
    one, two = new_task(), new_task()
    one.process(messages(stream))
    sides = [[at for at, r in enumerate(stream) if name in r] for name in ("features", "label")]
    two.process(*(messages([stream[at] for at in side], timestamps=side) for side in sides))
    assert one.digest == two.digest and two.learner.model_step == 200


def test_one_flat_schema_can_carry_both_events_and_labels():
    """A label whose feature fields are all null joins the event that waits under its id."""
    task = new_task()
    records = [{"id": 1, "x": 2, "label": None}, {"id": 1, "x": None, "label": "a"}]
    assert len(predictions(task.process(messages(records)))) == 1
    assert outcomes(task) == {"joined_labels": 1}


def test_a_late_label_obeys_the_class_limit():
    """It is a dead letter of the labels topic, and its event goes on waiting."""
    task = new_task(max_classes=1)
    task.process(messages([label(3, "c"), event(1), event(2), label(1, "a"), event(3)]))
    (letter,) = dead_letters(task.process(EMPTY, messages([label(2, "b")], start=40)))
    assert (letter["topic"], letter["offset"]) == ("app.labels", 40)
    assert (letter["reason"], task.learner.classes) == ("too-many-classes", ["a"])
    assert (task.accounts.quality()["pending"], task.counters["orphaned_labels"]) == (2, 1)


def test_the_snapshot_levels_off_when_nothing_ever_joins():
    """Every id is new, on both sides, for as long as the stream runs."""
    task, sizes = new_task(max_pending=50, label_timeout_s=0.04), []
    for start in range(100_000, 100_000 + 3 * SETTLED_IDS, SETTLED_IDS):
        ids = range(start, start + SETTLED_IDS)
        records = [r for n in ids for r in (event(n), label(f"other-{n}"))]
        task.process(messages(records, timestamps=[n for n in ids for _ in "el"]))
        sizes.append(len(saved(task)))
    assert abs(sizes[2] - sizes[1]) < 200
    assert "partitioner" in task.watch.warnings()["unmatched-labels"]


def test_unmatched_labels_are_reported_while_they_last():
    """A long healthy past does not hide them, and they are not held against the future."""
    task, events = new_task(), learnable(8000)
    task.process(messages(delayed(events[:4000], 1)))
    assert not task.watch.warnings()
    task.process(messages([label(f"elsewhere-{number}") for number in range(1000)]))
    assert list(task.watch.warnings()) == ["unmatched-labels"]
    task.process(messages(delayed(events[4000:], 1)))
    assert not task.watch.warnings()
