"""A peek answers what the task would have emitted for the record, and changes nothing."""

import json

import pytest

from bodl.core.settings import AnswerSettings, StreamSettings
from bodl.learner.settings import ModelSettings
from bodl.read.inputs import Rejection
from bodl.read.records import Records
from bodl.read.settings import FieldKinds, FieldMapping
from bodl.snapshot import pack, unpack
from bodl.task import ModelTask
from bodl_schemas import decode_explanation, decode_prediction
from tests.core.test_derive import KINDS, late, payments

FIELDS = ("id", "prediction", "probabilities", "model_step")


def records(rows, first=0):
    offsets = list(range(first, first + len(rows)))
    values = [row if isinstance(row, bytes) else json.dumps(row).encode() for row in rows]
    return Records(offsets, [60_000 * at for at in offsets], [None] * len(rows), values)


@pytest.mark.parametrize(
    ("model", "answers"),
    [
        (ModelSettings(kinds=KINDS), {}),
        (ModelSettings(kinds=FieldKinds(entities=("card",)), thresholds={"bad": 0.2}), {}),
        (ModelSettings(kinds=KINDS), {"flag_rates": {"bad": 0.1}}),
        (ModelSettings(class_weights={"good": 3.0}), {}),
    ],
    ids=["history", "timestamps and a threshold", "flag rate", "class weights"],
)
def test_a_peek_answers_what_the_next_event_gets(model, answers):
    stream = StreamSettings(answers=AnswerSettings(explain=2, **answers))
    task, predicted, explained = ModelTask(0, model, stream), set(), 0
    for offset, row in enumerate(late(payments(150))):
        event = records([row], offset)
        [answer] = task.peek(event, 2)
        outputs = task.process(event)
        if "label" in row:
            assert "label alone" in answer.message
            continue
        emitted = decode_prediction(outputs.predictions.values[0])
        assert [answer[name] for name in FIELDS] == [emitted[name] for name in FIELDS]
        predicted.add(answer["prediction"])
        for value in outputs.explanations.values:
            assert answer["reasons"] == decode_explanation(value)["reasons"]
            explained += 1
    assert predicted == {None, "bad", "good"}
    assert explained


def test_peeking_changes_nothing():
    stream = StreamSettings(answers=AnswerSettings(flag_rates={"bad": 0.1}))
    task, rows = ModelTask(0, ModelSettings(kinds=KINDS), stream), late(payments(300))
    task.process(records(rows[:400]))
    before = pack(task.state())
    twin = ModelTask.from_state(unpack(before))
    strangers = [{"card": 1, "time": 4e9, "new": "x", "label": "other"}, b"{", rows[2]]
    outcomes = task.peek(records(strangers * 50), 3)
    assert [isinstance(it, Rejection) for it in outcomes[:3]] == [False, True, False]
    assert outcomes[2] == outcomes[-1]
    assert pack(task.state()) == before
    assert task.process(records(rows[400:], 400)) == twin.process(records(rows[400:], 400))


def test_a_misspelt_number_is_named_until_the_model_learns_it():
    task = ModelTask(0, ModelSettings(), StreamSettings())
    asked = [{"amount": 1, "shop": "new"}, {"amout": 1}, b"{", {"shop": 7, "amount": "1"}]

    def unknown():
        answers = task.peek(records(asked))
        return [it.get("unknown_fields") for it in answers if not isinstance(it, Rejection)]

    assert unknown() == [None, None, None]
    task.process(records([{"amount": row, "shop": "a", "label": row % 2} for row in range(9)]))
    assert unknown() == [None, ["amout"], ["shop"]]
    task.process(records([{"amout": 1, "label": 0}], 9))
    assert unknown() == [None, None, ["shop"]]


def test_json_is_not_taken_for_the_topics_bare_avro():
    fields = [{"name": name, "type": "double"} for name in "xy"]
    schema = json.dumps({"type": "record", "name": "Point", "fields": fields})
    stream = StreamSettings(fields=FieldMapping(avro_schema=schema))
    task = ModelTask(0, ModelSettings(), stream)
    task.process(records([{"x": row % 2, "y": 0, "label": row % 2} for row in range(200)]))
    short, as_long_as_a_point = b'{"x":1,"y":0}', b'{"x": 1, "y": 0}'
    assert task.peek(records([as_long_as_a_point])) == task.peek(records([short]))
