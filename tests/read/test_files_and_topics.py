"""A file, and its rows sent as JSON records, are the same events to a model."""

from random import Random

import pytest

from bodl import snapshot
from bodl.evaluation import evaluate
from bodl.learner.settings import ModelSettings
from bodl.task import ModelTask
from bodl_schemas import encode_event
from tests.core.helpers import decode, messages, named_features, new_task, predictions, settings
from tests.producers.helpers import read, table

NAMES = ["ID", "Amount", "member", "zip", "city", "Leak Field", "Label"]


def records(count, typed):
    """`typed` writes true and null. Otherwise they are the texts that the file has."""
    chance, found = Random(1), []
    for row in range(count):
        amount = round(chance.gauss(0, 1), 3) if chance.random() < 0.9 else None
        member, code = chance.random() < 0.5, chance.choice(["01234", "90210", "00501"])
        city = chance.choice(["Oslo", "NA", None])
        label = member != (code == "90210") if chance.random() < 0.9 else None
        values = [str(row), amount, member, code, city, label, label]
        found.append(dict(zip(NAMES, values if typed else map(as_text, values), strict=True)))
    return found


def as_text(value):
    return "N/A" if value is None else str(value) if isinstance(value, bool) else value


def from_file(folder, count, **options):
    rows = [record.values() for record in records(count, typed=False)]
    return read(folder, table(rows, names=NAMES), **options)[0]


def answers(task, values):
    outputs = task.process(messages(values))
    assert not outputs.dead_letters.values
    return [(it["id"], it["prediction"], it["probabilities"]) for it in predictions(outputs)]


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    "options", [{"ignore": ("leak_field",)}, {"features": ("AMOUNT", "Member", "Z*", "city")}]
)
def test_a_file_and_its_rows_as_json_give_the_same_predictions(tmp_path, typed, options):
    replayed = [encode_event(event) for event in from_file(tmp_path, 300, **options)]
    expected = answers(new_task(), replayed)
    found = answers(new_task(**options), records(300, typed))
    # A new app's classes keep the topic's spelling, which its subscribers compare with.
    assert set(found[-1][2]) == ({"true", "false"} if typed else {"True", "False"})
    assert repr(found).lower() == repr(expected).lower()
    assert set(expected[-1][2]) == {"true", "false"}


@pytest.mark.parametrize("typed", [True, False])
def test_a_model_saved_by_evaluate_serves_the_topic(tmp_path, typed):
    """As `run --init` starts it, it goes on as it would have on the rest of the file."""
    events = from_file(tmp_path, 700, ignore=("LEAK FIELD",))
    evaluation = evaluate(events[:600])
    task = ModelTask.from_state(snapshot.unpack(evaluation.model_bytes()), warm_start=True)
    task.retune(ModelSettings(), settings(ignore=("LEAK FIELD",)))
    served = answers(task, records(700, typed)[600:])
    assert served == answers(evaluation.task, events[600:])
    right = [it[1] == event["label"] for it, event in zip(served, events[600:], strict=True)]
    assert sum(right) > 70


def test_the_exact_spelling_of_the_label_wins_and_no_other_is_a_feature():
    for record in ({"label": 1, "LABEL": 2, "x": 3}, {"LABEL": 2, "label": 1, "x": 3}):
        inputs = decode(messages([record]))
        assert (inputs.labels, named_features(inputs, 0)) == (["1"], {"x": 3})


def test_a_label_field_in_capitals_shows_that_a_record_is_not_one_of_ours():
    inputs = decode(messages([{"Label": "a", "features": {"x": 1}, "y": 2}]), label_field="Label")
    assert (inputs.labels, named_features(inputs, 0)) == (["a"], {"x": 1, "y": 2})


def test_a_literal_reading_keeps_text_and_letter_case():
    record = {"a": "True", "b": "N/A", "Leak": 1, "ID": 2, "": 3, "label": "True"}
    inputs = decode(messages([record]), ignore=("leak",), literal=True)
    assert (named_features(inputs, 0), inputs.labels) == (
        {"a": "True", "b": "N/A", "Leak": 1, "ID": 2, "": 3},
        ["True"],
    )
