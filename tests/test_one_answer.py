"""The worker's task, `serve` and the library answer one stream alike."""

import pickle

import pytest

from bodl import BODL
from bodl.serve.models import Models, Served
from tests.core.helpers import messages, new_task, predictions
from tests.core.test_derive import KINDS, late, payments
from tests.serve.helpers import served

TIMEOUT = {"timeout_label": "good", "label_timeout_s": 1200}


def stream(options):
    """Late labels and repeats, and where the options call for them, silence and corrections."""
    records = []
    for at, record in enumerate(late(payments(300))):
        if record.get("label") != options.get("timeout_label", ""):
            records.append(record)
        if at % 37 == 0 and "label" not in record:
            records.append(record)
        if at % 11 == 0 and "label" in record and options.get("corrections"):
            records.append(record | {"label": "bad"})
    return records


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "options",
    [{}, TIMEOUT, {"corrections": True}, {"flag_rates": {"bad": 0.2}}],
    ids=lambda options: next(iter(options), "defaults"),
)
def test_the_task_the_server_and_the_library_give_one_answer(options):
    records = stream(options)
    task, followed = new_task(kinds=KINDS, **options), new_task(kinds=KINDS, **options)
    wanted = predictions(task.process(messages(records)))
    library = BODL(time_field="time", entities=["card"], categorical=["shop"], **options)
    from_server, from_library = [], []
    with served(Models(Served({0: followed}, steps={0: 0}))) as client:
        for at, record in enumerate(records):
            if at == len(records) // 2:
                library = pickle.loads(pickle.dumps(library))
            if "label" in record:
                library.learn_one({}, record["label"], id=record["id"])
            else:
                from_server.append(client.post("/predict", json=record).json())
                shares = library.predict_proba_one(record, id=record["id"])
                from_library.append((library.predict_one(record, id=record["id"]), shares))
            followed.process(messages([record]))

    assert library.model_step == task.learner.model_step > 250
    assert {it["prediction"] for it in wanted} == {None, "good", "bad"}
    for emitted, (prediction, shares) in zip(wanted, from_library, strict=True):
        assert prediction == emitted["prediction"]
        assert shares == pytest.approx(emitted["probabilities"], abs=1e-6)
    # An event's own time may close windows, which are learned first. A request closes none.
    alike = [
        pair
        for pair in zip(wanted, from_server, strict=True)
        if options is not TIMEOUT or pair[0]["model_step"] == pair[1]["model_step"]
    ]
    assert len(alike) > 20
    for emitted, answer in alike:
        assert answer["prediction"] == emitted["prediction"]
        assert answer["probabilities"] == pytest.approx(emitted["probabilities"], abs=1e-6)
