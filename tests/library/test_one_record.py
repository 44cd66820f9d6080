"""The quick paths for one record give, bit for bit, what the paths for batches give."""

import copy
import random
from enum import StrEnum

import numpy as np
import pytest

from bodl import BODL
from bodl.library import layouts
from bodl.library.records import ValueReader
from bodl.read.batch import features_from_rows
from bodl.read.readings import Readings
from bodl.read.settings import FieldKinds, FieldMapping
from bodl.snapshot import pack
from tests.learner.helpers import learner_of, plane, run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Name(StrEnum):
    A = "a"

    def __format__(self, _):
        return "spelled apart"


NAMES = [("a", "n"), ("n", "a"), (Name.A, "n"), (1,), (True,), ("id", "a"), ("Unnamed: 0", "a"), ()]
NAMES += [("features", "a"), ("features.a", "n")]
VALUES = [1.5, -0.0, float("nan"), 7, 2**63 + 1025, 10**400, True, None, np.float32(0.1)]
VALUES += [np.int64(2**53 + 1), np.True_, "red", "blue", "TRUE", "n/a", "12", [1, 2], {"b": 3}]


@pytest.mark.parametrize("literal", [False, True])
def test_a_record_reads_the_same_through_a_kept_layout(literal, monkeypatch):
    fields = FieldMapping(numeric=["n"], literal=literal)
    quick, plain = (ValueReader(FieldKinds(), fields, Readings()) for _ in range(2))
    generator, uses, features = random.Random(0), [], layouts.KeyOrder.features
    monkeypatch.setattr(layouts.KeyOrder, "features", lambda *it: uses.append(1) or features(*it))
    for _ in range(5000):
        record = {name: generator.choice(VALUES) for name in generator.choice(NAMES)}
        found, expected = quick.read_one(record).features, plain.read([record]).features
        assert [it.tobytes() for it in found] == [it.tobytes() for it in expected], record
    assert len(uses) > 500


def test_the_kept_layouts_are_bounded():
    reader = ValueReader(FieldKinds(), FieldMapping(), Readings())
    for number in range(300):
        reader.read_one({"note": f"note {number} " + "x" * 10_000})
    assert len(reader._layouts._layouts) * 10_000 < layouts.MOST_BYTES


@pytest.mark.parametrize("options", [{}, {"preset": "paper"}, {"thresholds": {"1": 0.3}}])
def test_one_record_at_a_time_is_one_batch(options):
    rows, labels = plane(2500, flip_at=1500, classes=3)
    generator = random.Random(1)
    for index in generator.sample(range(len(rows)), 400):
        fields = generator.sample(list(rows[index].items()), generator.randint(0, 5))
        rows[index] = dict(fields) | {f"rare {index % 40}": 1.0}
    for index in generator.sample(range(len(rows)), 60):
        labels[index] = generator.choice([None, "N/A", 1, 1.0, True, f"late {index // 900}"])
    single, batched = BODL(**options), BODL(**options)
    predictions = []
    for row, label in zip(rows, labels, strict=True):
        predictions.append(single.predict_one(row))
        single.learn_one(row, label)
    assert predictions == batched.test_then_train(rows, labels)
    assert [alert.summary for alert in single.alerts] == [it.summary for it in batched.alerts]
    assert single.alerts
    assert pack(single._core.learner.state()) == pack(batched._core.learner.state())


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_what_comes_between_a_prediction_and_its_label_changes_nothing(preset):
    """`learn_one` takes over the votes of `predict_one`, but only while they are the record's."""
    rows, labels = plane(1500, flip_at=1000, classes=3)
    single, batched, generator = BODL(preset), BODL(preset), random.Random(2)
    calls = [
        lambda row: single.predict_one(row),
        lambda row: single.predict_one(row),
        lambda row: single.predict_one(generator.choice(rows)),
        lambda row: single.predict_one({f"{name}'": value for name, value in row.items()}),
        lambda row: single.predict_many(generator.sample(rows, 2)),
        lambda row: single.network_inputs(generator.sample(rows, 2)),
    ]
    for index in range(10, len(rows), 10):
        rows[index] = rows[index - 1] if index % 20 else rows[index] | {f"new {index}": 1.0}
    for row, label in zip(rows, labels, strict=True):
        for call in generator.choices(calls, k=generator.randint(0, 3)):
            call(row)
        single.learn_one(row, label)
    batched.learn_many(rows, labels)
    assert pack(single._core.learner.state()) == pack(batched._core.learner.state())


def test_a_copy_of_a_learner_learns_in_its_own_arrays():
    (rows, labels), learner = plane(300), learner_of()
    run(learner, rows[:200], labels[:200])
    learner.predict_one(features_from_rows(rows[:1]))
    before, twin = pack(learner.state()), copy.deepcopy(learner)
    for row, label in zip(rows[200:], labels[200:], strict=True):
        twin.learn_one(features_from_rows([row]), label)
    assert twin.model_step == 300
    assert pack(learner.state()) == before


def test_weights_one_at_a_time_are_those_of_one_batch():
    rows, labels = plane(600, classes=3)
    weights = random.Random(2).choices([None, 0, 1e-40, 0.5, 3, 1e40, float("nan")], k=len(rows))
    one, many, predictions = BODL(), BODL(), []
    for row, label, weight in zip(rows, labels, weights, strict=True):
        predictions.append(one.predict_one(row))
        one.learn_one(row, label, weight)
    assert predictions == many.test_then_train(rows, labels, weights)
    assert pack(one._core.learner.state()) == pack(many._core.learner.state())


def test_a_record_is_read_again_only_if_it_may_have_changed():
    reader = ValueReader(FieldKinds(entities=["card"]), FieldMapping(), Readings())
    record = {"card": "a", "amount": 0.0}
    first = reader.read_one(record)
    assert reader.read_one(dict(record)) is first
    record["amount"] = -0.0
    assert np.signbit(reader.read_one(record).features.values).tolist() == [True]
    record["amount"] = inner = {"net": 1.0}
    reader.read_one(record)
    inner["net"] = 2.0
    assert reader.read_one(record).features.values.tolist() == [2.0]
