"""One id is one event: repeats, updates, and ids that name more than one event."""

import random

import pytest

from bodl import snapshot
from bodl.administration import adopt_model, take_waiting
from bodl.core.join import answers
from bodl.read.merge import merge
from bodl.read.settings import FieldKinds, FieldMapping
from bodl.serve.models import from_file
from bodl.storage.model_file import write_archive
from bodl.task import ModelTask
from tests.core.helpers import (
    delayed,
    learnable,
    messages,
    model_bytes,
    new_task,
    predictions,
    restored,
    saved,
)
from tests.core.join.test_label_options import START, at_seconds, ticks
from tests.core.join.test_late_labels import event, label, outcomes
from tests.formats.test_version_2 import opened, recorded

TIMED = FieldKinds(time_field="time", entities=("card",))
SILENCE = {"timeout_label": "0", "label_timeout_s": 100}


def answer(prediction):
    return [prediction[name] for name in ("id", "prediction", "probabilities", "model_step")]


def payments(count, labels, seed=0):
    """One a second. `labels` says whether they are "own", "late" or only for the "positives"."""
    rng, timed = random.Random(seed), []
    for row in range(count):
        amount = rng.random()
        one = {"id": row, "time": START // 1000 + row, "card": rng.randrange(9), "amount": amount}
        name = str(int(amount > 0.8))
        timed.append((row, one | {"label": name} if labels == "own" else one))
        if labels == "late" or (labels, name) == ("positives", "1"):
            timed.append((row + 20, label(row, name)))
    return sorted(timed, key=lambda it: it[0])


def learned_by(task, records):
    """The `x` of each event that the records get learned, with its label."""
    learned, waiting = [], {}
    processed = task.step(_batch(records))
    steps = processed.steps
    for row, slot, name in zip(steps.rows, steps.slots, steps.labels, strict=True):
        if row >= 0:
            waiting[slot] = steps.features.values[steps.features.starts[row]]
        if name is not None:
            learned.append((waiting[slot], name))
    return learned


def _batch(records):
    return merge(records if hasattr(records, "offsets") else messages(records))


@pytest.mark.parametrize("after_s", [0, 50, 150])
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ("own", {}),
        ("late", {"corrections": True}),
        ("late", {"output_format": "json"}),
        ("late", {"flag_rates": {"1": 0.2}, "explain": 1}),
    ],
)
def test_copies_get_the_first_answer_and_change_nothing(labels, options, after_s, small_blocks):
    """In the same batch, after the label and after the learning, with keys in another order."""
    timed = payments(400, labels)
    copies = [(s + after_s, dict(reversed(it.items()))) for s, it in timed if "card" in it]
    plain, task = new_task(kinds=TIMED, **options), new_task(kinds=TIMED, **options)
    wanted = plain.process(at_seconds(*timed))
    stream, found, reasons = at_seconds(*sorted(timed + copies, key=lambda it: it[0])), [], 0
    for first in range(0, len(stream.values), 130):
        outputs = task.process(stream.cut(first, first + 130))
        found, reasons = found + predictions(outputs), reasons + len(outputs.explanations.values)
        sections = snapshot.unpack(snapshot.pack(task.state(by_change=True)))
        task = ModelTask.from_state(sections, task.core.model_number, blocks=task.core.blocks)
    firsts = {it["id"]: answer(it) for it in predictions(wanted)}
    assert len(found) == 800 and all(answer(it) == firsts[it["id"]] for it in found)
    assert [it["offset"] for it in found] == sorted({it["offset"] for it in found})
    assert task.counters["repeated_events"] == 400 and task.counters["predictions"] == 800
    assert model_bytes(task) == model_bytes(plain) and task.learner.model_step > 250
    assert (task.accounts.quality(), task.core.thresholds) == (
        plain.accounts.quality(),
        plain.core.thresholds,
    )
    assert reasons == len(wanted.explanations.values)


@pytest.mark.parametrize("after_s", [0, 50, 150])
def test_a_copy_never_takes_the_timeout_label(after_s):
    task, timed = new_task(kinds=TIMED, **SILENCE), payments(400, "positives")
    copies = [(s + after_s, it) for s, it in timed if "card" in it]
    found = predictions(task.process(at_seconds(*sorted(timed + copies, key=lambda it: it[0]))))
    firsts = {it["id"]: answer(it) for it in reversed(found)}
    assert len(found) == 800 and all(answer(it) == firsts[it["id"]] for it in found)
    assert task.learner.model_step + task.accounts.quality()["pending"] == 400
    assert task.counters["joined_labels"] == len(timed) - 400 and task.learner.model_step > 250


def test_the_state_does_not_depend_on_batching():
    timed = payments(100, "late")
    stream, whole, parts = at_seconds(*timed, *timed), new_task(kinds=TIMED), new_task(kinds=TIMED)
    whole.process(stream)
    for first in range(0, 400, 7):
        parts.process(stream.cut(first, first + 7))
    assert saved(whole) == saved(parts)


def test_a_request_for_a_known_event_gets_its_answer_without_reading_a_block(small_blocks):
    task, timed = new_task(kinds=TIMED, **SILENCE), payments(300, "positives")
    emitted = predictions(task.process(at_seconds(*timed)))
    task.state(by_change=True)
    task.core.blocks.keep_only(set())
    events = [it for _, it in timed if "card" in it][150:]
    before = task.counters
    found = task.peek(messages([*events, events[0] | {"amount": 7}]), 1)
    assert list(map(answer, found[:-1])) == list(map(answer, emitted[150:]))
    assert found[0]["reasons"] and found[-1]["model_step"] == task.learner.model_step
    assert task.counters == before


def test_a_served_export_has_its_answers(small_blocks, tmp_path):
    task, events = new_task(), learnable(100)
    emitted = predictions(task.process(messages(events)))
    with (tmp_path / "export").open("wb") as file:
        stored = snapshot.pack(task.state(by_change=True))
        write_archive(file, stored, map(task.core.blocks.get, task.core.block_names))
    served = from_file(tmp_path / "export", FieldMapping()).served().scorers[0]
    assert task.core.block_names
    assert list(map(answer, served.peek(messages(events)))) == list(map(answer, emitted))


def test_a_request_in_the_middle_of_a_batch_is_scored_afresh():
    """The join has taken the event in, but it has no answer yet."""
    task, seen = new_task(), []
    task.process(messages(learnable(50)))
    record = messages([{"id": "new", "features": {"x": 1.0, "y": 1.0}}])

    class Lock:
        def __enter__(self):
            seen.extend(task.peek(record))

        def __exit__(self, *_):
            pass

    task.step(_batch(record), Lock())
    assert len(seen) >= 2 and seen == task.peek(record) * len(seen)


def test_a_number_is_the_same_in_single_precision_unless_it_is_large():
    task = new_task()
    task.process(messages([event(1, 57.16), event(1, 57.15999984741211)]))
    task.process(messages([event(2, 1_790_000_000), event(2, 1_790_000_001)]))
    assert outcomes(task) == {"repeated_events": 1, "reused_id_events": 1}


@pytest.mark.parametrize("door", ["rollback", "handover"])
def test_a_copy_gets_the_answer_of_a_model_that_has_been_replaced(door):
    task, other, events = new_task(), new_task(), learnable(60)
    other.process(messages([{"features": {"x": 1}, "label": it} for it in "pqr"]))
    emitted = predictions(task.process(messages(events)))
    if door == "rollback":
        adopt_model(task, other.model_state())
    else:
        take_waiting(other, task)
        task = other
    task = restored(task)
    found = predictions(task.process(messages([event("new"), *events, event("new")])))
    assert list(map(answer, found[1:-1])) == list(map(answer, emitted))
    assert list(map(answer, task.peek(messages(events)))) == list(map(answer, emitted))
    assert answer(found[0]) == answer(found[-1]) and list(found[0]["probabilities"]) == [*"pqr"]
    assert task.learner.model_step == 3


def test_answers_are_bounded_in_time_and_in_number():
    task = new_task(label_timeout_s=10)
    task.process(at_seconds(*((s, event(s) | {"label": "a"}) for s in range(40))))
    task.process(at_seconds((40, event(25)), (40, event(15))))
    assert task.counters["repeated_events"] == 1
    task, count = new_task(frozen=True), answers.SPARE_ANSWERS + 1
    task.process(messages([b'{"id":%d,"x":1,"label":"a"}' % n for n in range(count)]))
    task.process(messages([{"id": n, "x": 1} for n in (1, 0)]))
    assert task.counters["repeated_events"] == 1


@pytest.mark.parametrize("options", [{}, SILENCE])
@pytest.mark.parametrize("changed", [1.0, 2.0])
def test_a_record_that_brings_the_label_labels_the_event_that_was_predicted(changed, options):
    labelled = event(1, changed) | {"label": "1"}
    task = new_task(**options)
    records = at_seconds((0, event(1, 1.0)), (1, labelled), (2, labelled), *ticks(200))
    assert learned_by(task, records) == [(1.0, "1")]
    assert task.counters["duplicate_labels"] == 1 and not task.watch.warnings()


def test_an_update_with_the_events_time_is_predicted_and_takes_no_timeout_label():
    task = new_task(kinds=FieldKinds(time_field="time"), **SILENCE)
    now = START // 1000
    records = [{"id": 1, "time": now, "x": x} for x in (1, 2)] + [label(1, "1")]
    records += [{"id": 1, "time": now, "x": 3}, *[{"time": now + 200, "x": 9}] * 9]
    assert learned_by(task, records) == [(1.0, "1")]
    assert (task.counters["updated_events"], task.counters["predictions"]) == (2, 12)


def users_events(count, users=20):
    rng = random.Random(0)
    return [
        event(rng.randrange(users), float(row)) | {"label": str(row % 7)} for row in range(count)
    ]


def truth(events):
    return [(it["features"]["x"], it["label"]) for it in events]


def test_with_a_users_id_every_event_is_learned_with_its_own_label():
    task, events = new_task(), users_events(600)
    assert learned_by(task, delayed(events, 100)) == truth(events)
    assert (
        task.counters["reused_id_events"] == 580
        and "--id-field" in task.watch.warnings()["reused-ids"]
    )


def test_a_lost_label_does_not_shift_the_later_ones_of_its_id():
    events = users_events(900, users=200)
    stream = delayed(events, 0)
    lost = range(41, len(stream), 6)
    kept = [it for at, it in enumerate(stream) if at not in lost]
    learned = learned_by(new_task(), kept)
    assert len(learned) == 900 - len(lost)
    assert len(set(learned) - set(truth(events))) < 0.05 * len(learned)


def test_events_of_one_id_keep_their_order_through_a_handover(small_blocks):
    stream, plain, source, task = delayed(users_events(300), 100), *(new_task() for _ in range(3))
    source.process(messages(stream[:100]))
    take_waiting(task, source)
    take_waiting(task, new_task())
    task = restored(task)
    task.process(messages(stream[100:]))
    assert (task.learner.model_step, task.accounts.quality()["pending"]) == (300, 0)
    plain.process(messages(stream))
    assert task.learner.classes == plain.learner.classes


@pytest.mark.parametrize("values", [2, 30])
def test_a_user_may_do_the_same_thing_twice(values):
    rng, task = random.Random(0), new_task()
    events = [event(rng.randrange(20), rng.randrange(values)) | {"label": "a"} for _ in range(2000)]
    task.process(messages(events))
    assert task.learner.model_step > 1800


@pytest.mark.parametrize("apart", [False, True])
def test_a_second_file_may_use_the_row_numbers_again(apart):
    """Only positives are reported, so most of the first file's rows still wait."""
    timed = []
    for row in range(2000):
        one, positive = event(row % 1000, float(row)), row % 10 == 9 - row // 1000
        timed.append((row, one | {"label": "1"} if positive and not apart else one))
        timed += [(row + 20, label(row % 1000, "1"))] * (positive and apart)
    timed = sorted(timed, key=lambda it: it[0]) + ticks(9000, 1200)
    learned = learned_by(new_task(timeout_label="0", label_timeout_s=5000), at_seconds(*timed))
    wanted = {(float(row), str(int(row % 10 == 9 - row // 1000))) for row in range(2000)}
    # Labels in the rows themselves look like updates, until the ids are seen to be shared.
    assert len(wanted - set(learned)) <= (0 if apart else 30)


def test_a_copy_of_an_event_that_waits_in_a_version_2_snapshot_is_not_learned_again():
    task = opened("paper")
    labels = [it for _, it in recorded("paper")["labels"]]
    waiting, before = task.accounts.quality()["pending"], task.counters["joined_labels"]
    task.process(messages([{"id": labels[0]["id"], "x": 1}]))
    assert (task.accounts.quality()["pending"], task.counters["updated_events"]) == (waiting, 1)
    task.process(messages(labels[:1]))
    assert task.counters["joined_labels"] == before + 1
