"""What earlier records have shown settles how a later one is read, however they are batched."""

import json
from datetime import date, timedelta

import pytest

from bodl.administration import adopt_model
from bodl.core.settings import JoinSettings, StreamSettings
from bodl.evaluation import evaluate
from bodl.learner.settings import ModelSettings
from bodl.read.merge import merge
from bodl.read.readings import Readings
from bodl.read.settings import FieldKinds
from tests.core.helpers import messages, named_features, new_task, predictions, restored
from tests.producers.helpers import read

UUID = "0F8FAD5B-D9CB-469F-A165-70867728950E"
TIMED = FieldKinds(time_field="at")


def digest(records, cut=None, **options):
    task = new_task(**options)
    task.process(messages(records[:cut]))
    if cut:
        task = restored(task)
        task.process(messages(records[cut:], start=cut))
    return task.digest


def test_text_is_a_number_in_a_field_that_has_held_one():
    clean = [{"amount": row + 0.5, "label": row % 2} for row in range(30)]
    turned = clean[:9] + [it | {"amount": f"{it['amount']:.2f}"} for it in clean[9:]]
    assert digest(turned) == digest(turned, cut=9) == digest(clean)
    task = new_task()
    task.peek(messages([{"zip": 7}]))
    sent = [{"zip": "7", "n": "7"}, {"n": 1}, {"n": "007"}, {"n": "1,234"}, {"n": "1,234.5"}]
    inputs = task.step(merge(messages(sent))).inputs
    wanted = [*sent[:4], {"n": 1234.5}]
    assert [named_features(inputs, row) for row in range(5)] == wanted
    assert task.peek(messages([{"n": "9"}])) == task.peek(messages([{"n": 9}]))


def test_one_and_true_are_one_class_under_the_first_spelling(tmp_path):
    clean = [{"x": row % 2, "label": row % 2} for row in range(120)]
    mixed = clean[:4] + [it | {"label": ("False", True)[it["label"]]} for it in clean[4:]]
    assert digest(mixed) == digest(mixed, cut=3) == digest(clean)
    events, _ = read(tmp_path, "".join(json.dumps(it) + "\n" for it in mixed))
    assert {it["label"] for it in events} == {"0", "1"}


def test_an_option_names_the_class_in_either_spelling():
    task = new_task(flag_rates={"1": 0.1})
    assert predictions(task.process(messages([{"x": 1, "label": True}])))[0]["label"] == "1"
    events = [{"id": str(it), "features": {"x": it}, "label": it % 3 > 0} for it in range(60)]
    stream = StreamSettings(join=JoinSettings(timeout_label="0", label_timeout_s=0.003))
    assert set(evaluate(events, stream=stream).classes()) == {"0", "true"}


def test_a_label_finds_its_event_in_another_spelling_and_the_answer_keeps_the_events():
    task = new_task()
    events = messages([{"id": UUID, "x": 1}, {"id": "7.0", "x": 1}, {"id": "aB", "x": 1}])
    labels = messages([{"id": it, "label": 1} for it in (UUID.lower(), 7, "ab")])
    assert [it["id"] for it in predictions(task.process(events, labels))] == [UUID, "7.0", "aB"]
    assert task.counters["joined_labels"] == 2


def test_an_older_app_finds_its_waiting_events_even_under_a_new_model():
    task = new_task(readings=Readings(verbatim_ids=True, verbatim_values=True))
    task.process(messages([{"id": UUID, "x": 1}]))
    adopt_model(task, new_task().model_state())
    task = restored(task)
    task.process(messages([]), messages([{"id": UUID, "label": 1}]))
    assert (task.counters["joined_labels"], task.stream.readings.verbatim_values) == (1, False)


DAYS = [date(2024, 1, 1) + timedelta(days=row) for row in range(210)]


@pytest.mark.parametrize(
    "spell", [lambda day: (day - date(1970, 1, 1)).days, lambda day: int(f"{day:%Y%m%d}")]
)
def test_a_small_time_may_count_days_or_be_a_date(tmp_path, spell):
    def rows(spell):
        return [{"at": spell(day), "label": int(day.weekday() > 4)} for day in DAYS]

    clean, sent = rows(date.isoformat), rows(spell)
    assert digest(sent, cut=5, kinds=TIMED) == digest(clean, kinds=TIMED)

    def score(records, **options):
        events, _ = read(
            tmp_path, "".join(json.dumps(it) + "\n" for it in records), time_field="at"
        )
        return evaluate(events, ModelSettings(kinds=TIMED), **options).summary()["accuracy"]

    for options in ({}, {"label_delay": timedelta(days=3)}):
        assert score(sent, **options) == score(clean, **options) > 0.8


def test_seconds_from_a_start_of_ones_own_stay_seconds_and_are_mentioned():
    task, times = new_task(kinds=TIMED), [*range(0, 20_000, 100), 20250310]
    kinds = task.step(merge(messages([{"at": it} for it in times]))).inputs.kinds
    assert kinds.times_ms.tolist() == [1000 * it for it in times]
    assert "falls in 1970" in task.watch.warnings()["small-times"]


def test_labels_are_late_by_the_clock_before_1970_too():
    days = [(day - timedelta(days=30_000)) for day in DAYS]
    events = [
        {"id": str(it), "features": {"at": str(it)}, "label": str(it.weekday() > 4)} for it in days
    ]
    outcome = evaluate(events, ModelSettings(kinds=TIMED), label_delay=timedelta(days=3))
    assert outcome.unpredicted == 3 and outcome.summary()["accuracy"] > 0.8


def test_an_array_of_whole_numbers_that_may_be_a_set_is_mentioned():
    task = new_task()
    task.process(
        messages([{"tags": [row % 7, row % 5][: 1 + (row % 3 == 0)]} for row in range(300)])
    )
    assert "'tags'" in task.watch.warnings()["codes-by-position"]
