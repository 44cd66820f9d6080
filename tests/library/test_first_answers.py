"""A record that is predicted twice under its id is one event."""

import pickle
import random

import pytest

from bodl import BODL

THEFT = {"time": 1_780_100_000, "card": "c1", "amount": 900.0, "note": "gift"}


@pytest.fixture(scope="module")
def trained():
    model = BODL(time_field="time", entities=["card"], text=["note"], thresholds={True: 0.3})
    rng = random.Random(0)
    for at in range(1000):
        card, is_theft = rng.randrange(20), rng.random() < 0.1
        amount = 1.4**card * rng.uniform(0.9, 1.1) * (8 if is_theft else 1)
        x = {"time": 1_780_000_000 + 100 * at, "card": f"c{card}", "amount": amount, "note": "a"}
        model.learn_one(x, is_theft)
    return pickle.dumps(model)


def test_asking_again_gives_the_first_answer_and_leaves_no_trace(trained):
    once, again = pickle.loads(trained), pickle.loads(trained)
    wanted, predicted = once.predict_proba_one(THEFT, id=7), again.predict_one(THEFT, id=7)
    for model in (once, again):
        model.learn_one({"card": "c1", "amount": 1.0}, "a new class")
    again = pickle.loads(pickle.dumps(again))
    reordered = dict(reversed(THEFT.items()))
    assert again.predict_proba_one(reordered, id="7") == wanted | {"a new class": 0}
    assert again.predict_one(THEFT, id=7) is predicted is True
    for model in (once, again):
        model.learn_one({}, True, id=7)
    assert again.predict_proba_one(THEFT) == once.predict_proba_one(THEFT)


@pytest.mark.parametrize(
    "change", [{"time": 1_780_100_009}, {"card": "c2"}, {"amount": 1.5}, {"note": "rent"}]
)
def test_another_record_under_that_id_is_scored_for_itself(trained, change):
    model = pickle.loads(trained)
    first = model.predict_proba_one(THEFT, id=7)
    wanted = model.predict_proba_one(THEFT | change)
    assert model.predict_proba_one(THEFT | change, id=7) == pytest.approx(wanted, rel=1e-5)
    assert wanted != first


def test_an_answer_from_before_any_class_stays_empty():
    model = BODL(thresholds={1: 0.5})
    model.predict_one({"x": 1}, id=7)
    model.learn_one({"x": 2}, 1)
    assert model.predict_one({"x": 1}, id=7) is None
    assert model.predict_proba_one({"x": 1}, id=7) == {}


def test_a_flagged_record_is_explained_with_the_history_that_it_had(trained):
    model = pickle.loads(trained)
    before = model.explain_one(THEFT)
    model.predict_one(THEFT, id=7)
    assert model.explain_one(THEFT) == before
    model.learn_one({}, True, id=7)
    assert model.explain_one(THEFT) != before
