"""`run --log-features` writes what the model saw of each event."""

import pytest

from bodl.learner.steps import Steps
from bodl.observe.sentences import describe_features
from bodl.read.batch import features_from_rows
from bodl.read.settings import FieldKinds
from bodl_schemas import FORMATS, decode_features
from tests.core.helpers import messages, new_task, predictions, restored


def payment(row):
    features = {"at": 1_767_225_600 + 60 * row, "card": f"c{row % 7}", "amount": row % 10}
    return {"id": f"p{row}", "features": features | {"shop": "\x1b[2J"}, "label": row % 10 > 6}


@pytest.mark.parametrize("format", FORMATS)
def test_the_logged_features_give_the_prediction_again(format):
    kinds = FieldKinds(time_field="at", entities=("card",))
    task = new_task(kinds=kinds, log_features=True, output_format=format)
    task.process(messages(list(map(payment, range(200)))))
    task = restored(task)
    learner = restored(task).learner
    others = [payment(199), b"junk", {"id": "p5", "label": True}]  # A repeat, and no events.
    outputs = task.process(messages([*others, payment(200)], keys=[b"k"] * 4, start=200))
    [logged], answer = map(decode_features, outputs.features.values), predictions(outputs)[-1]
    assert outputs.features.keys == [b"k"] and not logged["truncated"]
    place = ("id", "partition", "offset", "model_step")
    assert [logged[it] for it in place] == [answer[it] for it in place] == ["p200", 3, 203, 200]
    again = learner.predict(Steps.in_order(features_from_rows([logged["features"]]), [None]))
    assert again.probabilities[0].tolist() == pytest.approx([*answer["probabilities"].values()])
    line = describe_features(logged)
    assert "card:events = 0.875 |" in line and line.isprintable()


def test_a_record_that_the_broker_would_refuse_loses_its_largest_features():
    features = {f"long{at}": "\x01" * 1000 for at in range(200)} | {"amount": 1}
    task = new_task(log_features=True, output_format="json")
    [value] = task.process(messages([{"id": "p", "features": features}])).features.values
    logged = decode_features(value)
    assert 2**18 < len(value) <= 2**19 and logged["truncated"] and logged["features"]["amount"] == 1
