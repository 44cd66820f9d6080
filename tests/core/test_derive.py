"""Field kinds mean the same in every layout, are stored with the model, and leak no label."""

import io
import json
import random
from datetime import UTC, datetime

import fastavro
import numpy as np
import pytest

from bodl import BODL, BodlError, snapshot
from bodl.learner.settings import ModelSettings
from bodl.read.batch import NO_TIME
from bodl.read.settings import FieldKinds
from bodl.task import ModelTask
from bodl_schemas import encode_event
from bodl_schemas.times import epoch_ms
from tests.core.helpers import (
    decode,
    messages,
    named_features,
    new_task,
    predictions,
    restored,
    saved,
    settings,
)

KINDS = FieldKinds(time_field="time", entities=("card",), categorical=("shop",))
START_S = 1_700_000_000


def payments(count=1500, seed=0):
    """Only a card's past labels tell its next one: each card is bad for a while, then another."""
    rng = random.Random(seed)
    rows = []
    for row in range(count):
        card = row // 30 + rng.randrange(6)
        fields = {"time": START_S + 60 * row, "card": 2**62 + card, "shop": rng.randrange(3)}
        bad = random.Random(card).random() < 0.4
        rows.append((str(row), fields | {"amount": rng.random()}, "bad" if bad else "good"))
    return rows


def late(rows, delay=5):
    stream = []
    for at, (identifier, fields, _) in enumerate(rows):
        stream.append({"id": identifier, **fields})
        if at >= delay:
            stream.append({"id": rows[at - delay][0], "label": rows[at - delay][2]})
    return stream


def chances(outputs, name="bad"):
    return [each["probabilities"].get(name, 0.0) for each in predictions(outputs)]


@pytest.mark.parametrize(
    "value",
    [
        1_700_000_000.5,
        1_700_000_000_500,
        1_700_000_000_500_000,
        1_700_000_000_500_000_000,
        "1700000000.5",
        "2023-11-14T22:13:20.5Z",
        "2023-11-14 23:13:20.500+01:00",
        datetime(2023, 11, 14, 22, 13, 20, 500_000, UTC),
    ],
)
def test_every_spelling_of_a_time_is_the_same_millisecond(value):
    assert epoch_ms(value) == 1_700_000_000_500


@pytest.mark.parametrize("value", [None, True, -1, 1e30, float("nan"), "soon", "", [1], 10**400])
def test_what_is_no_time_is_unknown(value):
    assert epoch_ms(value) is None


def test_kinds_leave_the_features_and_keep_every_digit():
    kinds = FieldKinds(time_field="At", entities=("card",), categorical=("shop",), text=("note",))
    records = [
        {"at": START_S, "card": 2**62, "shop": 7, "note": "N/A", "x": 1},
        {"at": "never", "card": 2**62 + 1, "shop": 7.0},
        {"card": str(2**62), "shop": "7"},
        {"card": "N/A", "shop": None},
    ]
    inputs = decode(messages(records), kinds=kinds)
    found = [named_features(inputs, row) for row in range(4)]
    assert found == [{"shop": "7", "x": 1.0}, {"shop": "7"}, {"shop": "7"}, {}]
    first, second, third, missing = inputs.kinds.entity_keys[:, 0].tolist()
    assert first == third != second and missing == 0
    assert inputs.kinds.times_ms.tolist() == [START_S * 1000, NO_TIME, NO_TIME, NO_TIME]
    assert np.diff(inputs.kinds.texts.starts).tolist() == [1, 0, 0, 0]


def test_history_learns_what_the_fields_alone_cannot():
    rows = payments()
    truth = np.array([label == "bad" for *_, label in rows])

    def accuracy(task):
        guesses = np.array(chances(task.process(messages(late(rows))))) > 0.5
        return (guesses == truth)[500:].mean()

    assert accuracy(new_task(kinds=KINDS)) > 0.9 > 0.75 > accuracy(new_task(ignore=("card",)))


def test_every_layout_and_encoding_and_the_library_give_the_same():
    rows = payments(200)
    types = {"id": "string", "time": "long", "card": "long", "shop": "int", "amount": "double"}
    fields = [{"name": name, "type": kind} for name, kind in (types | {"label": "string"}).items()]
    schema = {"type": "record", "name": "Payment", "fields": fields}

    def bare_avro(record):
        fastavro.schemaless_writer(buffer := io.BytesIO(), schema, record)
        return buffer.getvalue()

    flat = [{"id": key, **fields, "label": label} for key, fields, label in rows]
    ours = [
        {"id": key, "features": fields | {"card": str(fields["card"])}, "label": label}
        for key, fields, label in rows
    ]
    beside = [
        {"id": key, "features": {"shop": it["shop"], "amount": it["amount"]}, "label": label}
        | {"time": it["time"], "card": it["card"]}
        for key, it, label in rows
    ]
    wanted = chances(new_task(kinds=KINDS).process(messages(flat)))
    for values, options in (
        (ours, {}),
        ([encode_event(event, "avro") for event in ours], {}),
        (beside, {}),
        (flat, {"features": ("amount",)}),
        (list(map(bare_avro, flat)), {"avro_schema": json.dumps(schema)}),
    ):
        assert chances(new_task(kinds=KINDS, **options).process(messages(values))) == wanted

    model, found = BODL(time_field="time", entities=["card"], categorical="shop"), []
    for _, fields, label in rows:
        found.append(model.predict_proba_one(fields).get("bad", 0.0))
        model.learn_one(fields, label)
    assert found == pytest.approx(wanted, rel=1e-6)  # The library makes them sum to 1.


def test_changing_a_label_changes_no_prediction_made_before_it_arrived():
    stream = late(payments(400), delay=40)
    wanted = chances(new_task(kinds=KINDS).process(messages(stream)))
    for at in [at for at, record in enumerate(stream) if "label" in record][5::70]:
        other = {"good": "bad", "bad": "good"}[stream[at]["label"]]
        changed = [*stream[:at], stream[at] | {"label": other}, *stream[at + 1 :]]
        found = chances(new_task(kinds=KINDS).process(messages(changed)))
        before = sum("label" not in record for record in stream[:at])
        assert found[:before] == wanted[:before] and found[before:] != wanted[before:]


def test_batches_and_restores_change_nothing():
    records, whole, pieced = messages(late(payments(400))), *(new_task(kinds=KINDS) for _ in "ab")
    whole.process(records)
    for start in range(0, len(records.offsets), 97):
        pieced = restored(pieced)
        pieced.process(records.cut(start, start + 97))
    assert pieced.digest == whole.digest and saved(pieced) == saved(whole)


def test_a_model_file_brings_its_kinds_and_history(tmp_path):
    rows, task = payments(600), new_task(kinds=KINDS)
    task.process(messages(late(rows[:-1])))
    (path := tmp_path / "model.bodl").write_bytes(snapshot.pack(task.model_state()))
    warm = ModelTask.from_state(snapshot.unpack(path.read_bytes()), warm_start=True)
    warm.retune(ModelSettings(), settings())
    last = messages([rows[-1][1]])
    [wanted] = chances(task.process(last))
    assert chances(warm.process(last)) == [wanted]
    assert BODL.load(path).predict_proba_one(rows[-1][1])["bad"] == pytest.approx(wanted, rel=1e-6)


def test_options_that_contradict_the_model_are_named():
    stored = ModelSettings(kinds=KINDS)
    assert ModelSettings().misfits(stored) == stored.misfits(stored) == []
    [phrase] = ModelSettings(kinds=FieldKinds(entities=("shop",))).misfits(stored)
    assert phrase == "--time-field is none, but the model has time"
    assert not ModelSettings(kinds=FieldKinds(time_field="time", entities=("shop",))).misfits(
        stored
    )
    assert stored.misfits(ModelSettings())
    with pytest.raises(BodlError, match="two kinds"):
        FieldKinds(entities=("a",), text=("A",))
    with pytest.raises(BodlError, match="--label-field names it too"):
        new_task(kinds=KINDS, label_field="card")


def test_the_time_field_is_the_clock_of_the_timeout():
    """The messages' own timestamps stand still here, and labels have no time."""
    task = new_task(kinds=KINDS, label_timeout_s=600)
    rows = payments(105)
    task.process(messages([*late(rows[:5], delay=0), *late(rows[5:], delay=20)]))
    assert task.counters["joined_labels"] == 5 and task.counters["expired_labels"] == 80


def test_history_has_the_joins_settings_however_it_came_to_be():
    kinds, join = FieldKinds(entities=("card",)), {"timeout_label": "0", "label_timeout_s": 5}
    gained, changed = new_task(**join), new_task(kinds=kinds)
    for task in (gained, changed):
        task.retune(ModelSettings(kinds=kinds), settings(**join))
    for task in (gained, changed, restored(changed)):
        history = task.core.deriver.history
        assert (history.timeout_label, history.timeout_ms) == ("0", 5000)


def test_a_field_that_never_comes_is_warned_of():
    task = new_task(kinds=FieldKinds(time_field="time", entities=("cart",)))
    task.process(messages(late(payments(300))))
    assert "'cart'" in task.watch.warnings()["field-not-found"]
    assert "'time'" not in task.watch.warnings()["field-not-found"]


def test_a_label_may_say_when_it_came():
    stream = late(payments(50))
    timed = [each | {"time": 5} if "label" in each else each for each in [*stream, stream[-1]]]
    task, twin = new_task(kinds=KINDS), new_task(kinds=KINDS)
    assert chances(task.process(messages(timed))) == chances(twin.process(messages(stream)))
    assert task.counters["duplicate_labels"] == 1
