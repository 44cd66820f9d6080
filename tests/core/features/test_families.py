"""Patterns that only a derived feature shows are learned, and the fields can change meanwhile."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest

from bodl import BODL, BodlError
from bodl.administration import adopt_model
from bodl.core.features.lists import with_lists
from bodl.learner.settings import ModelSettings
from bodl.read.batch import features_from_rows
from bodl.read.settings import FieldKinds
from harness.scoring import average_precision
from tests.core.features.history.helpers import as_dicts
from tests.core.helpers import (
    decode,
    exactly,
    messages,
    named_features,
    new_task,
    predictions,
    restored,
)

START_S, COUNT = 1_700_000_000, 5000


def burst(rng):
    """Every run has the same gaps. Only its sixth event and those after it are bad."""
    for _ in range(COUNT):
        card = rng.randrange(150)
        for at in range(rng.choice([2, 4, 5, 9])):
            yield {"card": card}, at >= 5


def shared_device(rng):
    """Every device has six events. A bad one has them from six accounts, all as busy as any."""
    for first in range(0, COUNT, 5):
        owners = {first + at: rng.randrange(200) if rng.random() < 0.7 else None for at in range(5)}
        for turn in range(6):
            for device, owner in owners.items():
                account = rng.randrange(200) if owner is None else owner
                yield {"account": account, "device": device}, owner is None and turn >= 3


def first_use(rng):
    used = [[rng.randrange(300)] for _ in range(100)]
    while True:
        customer, device = rng.randrange(100), rng.randrange(300)
        is_first = rng.random() < 0.1 and device not in used[customer]
        used[customer] += [device] * is_first
        yield (
            {"customer": customer, "device": device if is_first else rng.choice(used[customer])},
            is_first,
        )


def wait(rng):
    for at in range(COUNT):
        seconds = rng.lognormvariate(6, 1.5)
        signed_up = datetime.fromtimestamp(START_S + 600 * at - int(seconds), UTC).isoformat()
        yield {"signed_up": signed_up}, seconds < 100


@pytest.mark.parametrize(
    ("stream", "entities", "family", "words"),
    [
        (burst, ["card"], "rates", "events in"),
        (shared_device, ["account", "device"], "distinct", "account"),
        (first_use, ["customer", "device"], "pairs", "has not come with this device"),
        (wait, [], "other times", "before the event"),
    ],
)
def test_the_pattern_is_learned_and_put_into_words(stream, entities, family, words):
    rows = list(zip(range(COUNT), stream(random.Random(0)), strict=False))
    events = [{"id": at, "time": START_S + 600 * at, **fields} for at, (fields, _) in rows]
    truth, records = np.array([is_bad for _, (_, is_bad) in rows]), []
    for at, event in enumerate(events):
        records += [event, {"id": at - 40, "label": int(truth[at - 40])}][: 1 + (at >= 40)]
    task = new_task(kinds=FieldKinds(time_field="time", entities=tuple(entities)), explain=2)
    outputs = task.process(messages(records))
    chances = np.array([it["probabilities"].get("1", 0) for it in predictions(outputs)])
    assert average_precision(truth[-1500:], chances[-1500:]) > 0.8 > 3 * truth.mean()
    assert task.core.deriver.history.kept_features()[0].family == family
    assert any(words.encode() in it for it in outputs.explanations.values)


def test_one_rating_serves_a_team_at_home_and_away():
    rng, model = random.Random(0), BODL(same_entities=[["home", "away"]])
    strengths = [rng.gauss(0, 1.5) for _ in range(40)]
    games = [rng.sample(range(40), 2) for _ in range(4000)]
    wins = [strengths[a] - strengths[b] > rng.gauss(0, 1) for a, b in games]
    model.learn_many([{"home": a, "away": b} for a, b in games], wins)
    best = model._core.deriver.history.kept_features()[0]
    assert best.name.endswith(":rating with the others")
    assert model._core.deriver.history.entities == 40


def test_a_key_of_several_parts_is_one_id_in_both_readers():
    kinds = FieldKinds(entities=("shop+user", "account"), categorical=("shop",))
    records = [
        {"shop": 1, "user": "2+3", "account": {"bank": 1, "number": 2}, "x": 1},
        {"user": "2+3", "shop": "1", "account": {"number": 2.0, "bank": 1}},
        {"shop": "1+2", "user": 3, "account": {"bank": 2, "number": 1}},
        {"shop": 1, "account": "plain"},
    ]
    inputs = decode(messages(records), kinds=kinds)
    assert exactly(inputs) == exactly(decode(messages(records), kinds=kinds, plainly=True))
    first, same, other, partial = inputs.kinds.entity_keys
    assert first.all() and (first == same).all() and (first != other).all()
    assert partial[0] and not partial[1]
    assert named_features(inputs, 0) == {"shop": "1", "x": 1.0}


@pytest.mark.parametrize("kinds", [{"entities": ("a+",)}, {"same_entities": (("a",),)}])
def test_a_key_or_a_group_that_lacks_a_field_is_refused(kinds):
    with pytest.raises(BodlError, match=r"such as|as in"):
        FieldKinds(**kinds)


def test_an_array_gives_its_count_sums_and_members_in_any_order():
    def derived(*items):
        row = {f"items.{at}.{k}": v for at, it in enumerate(items) for k, v in it.items()}
        [found] = as_dicts(with_lists(features_from_rows([row | {"x": 1}])))
        return {name: value for name, value in found.items() if ":" in name}

    a, b = {"price": 2.0, "sku": "a"}, {"price": 3.5, "sku": "a"}
    wanted = {"items:count": 2, "items.price:sum": 5.5, "items.sku:has": "a"}
    assert derived(a, b) == derived(b, a) == wanted and derived() == {}


CARD = FieldKinds(time_field="time", entities=("card",))
BOTH = replace(CARD, entities=("card", "atm"), categorical=("size",), text=("note",))


def payments(first, end):
    fields = {"note": "hello", "size": 3}
    return [
        {"id": at, "time": START_S + at, "card": at % 7, "atm": at % 3, **fields}
        for at in range(first, end)
    ]


def history_of(task, card=0):
    inputs = decode(messages(payments(card, card + 1)), kinds=task.learner.settings.kinds)
    return as_dicts(task.core.peek(inputs).features)[0]


@pytest.mark.parametrize(("before", "after"), [(CARD, BOTH), (BOTH, CARD)])
@pytest.mark.parametrize("door", ["restart", "import"])
def test_the_model_history_and_waiting_events_outlast_a_change_of_fields(before, after, door):
    task = new_task(kinds=before)
    task.process(messages([*payments(0, 70), {"id": 1, "label": "ok"}]))
    if door == "restart":
        assert task.retune(ModelSettings(kinds=after), task.stream)
    else:
        adopt_model(task, new_task(kinds=after).model_state())
    task = restored(task)
    task.process(messages([*payments(70, 77), {"id": 63, "label": "bad"}]))
    found = history_of(task)
    assert (found["card:events"], found["card:latest label"]) == (11 / 15, "bad")
    assert found.get("atm:events") == (2 / 6 if after is BOTH else None)
    assert "atm:latest label" not in found
    assert task.accounts.quality()["pending"] == 75
    assert task.learner.model_step == 1 + (door == "restart")
