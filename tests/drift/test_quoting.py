"""An alert names the field that moved, and never a person."""

import json
import random

import numpy as np
import pytest

from bodl.drift import Monitor
from bodl.migrations.version_2 import learner as version_2_learner
from bodl.read.batch import features_from_rows
from bodl.read.settings import FieldKinds
from bodl_schemas import decode_alert
from tests.core.helpers import messages, new_task
from tests.drift.helpers import Stream

ONSET, ROWS = 3000, 4000
CARD = 4111_2222_3333_4444


def rows_of(usual, unusual, share=0.4):
    """From the onset on, one sender has this share of the records."""
    rng = random.Random(0)
    return [unusual if row > ONSET and rng.random() < share else usual(rng) for row in range(ROWS)]


def only_alert(rows):
    [(_, alert)] = Stream(features_from_rows(rows)).alerts()
    return alert, alert.features[0], json.dumps(alert.record())


def name_among(rng, count):
    return "".join(random.Random(rng.randrange(count)).choices("abcdefgh", k=8))


@pytest.mark.parametrize("people", [60, 3000, 10**9])
@pytest.mark.parametrize("present", [1, 0.1])
def test_a_value_of_a_field_with_many_is_not_quoted(people, present):
    def usual(rng):
        return {"user": name_among(rng, people) if rng.random() < present else None}

    alert, shift, text = only_alert(rows_of(usual, {"user": "pat"}))
    assert (shift.name, shift.category, shift.direction) == ("user", "*", "up")
    assert "one value of user rose" in alert.summary and "pat" not in text


@pytest.mark.parametrize(
    ("value", "quoted"),
    [("PT", "PT"), ("1.20.3", "1.20.3")]
    + [(it, "*") for it in ("pat@example.test", "+1 (555) 010-9999", "10.0.0.7", "fe80::1:2:3")],
)
def test_a_value_of_a_field_with_few_is_quoted_unless_it_is_an_address(value, quoted):
    rows = rows_of(lambda rng: {"from": name_among(rng, 12)}, {"from": value})
    rows = [row | {"id": f"u{number}"} for number, row in enumerate(rows)]
    _, shift, text = only_alert(rows)
    assert (shift.name, shift.category) == ("from", quoted) and (value in text) == (value == quoted)


@pytest.mark.parametrize("inner", ["", ".balance"])
@pytest.mark.parametrize("value", [5, "gold"])
def test_a_key_of_a_map_of_people_is_not_quoted(inner, value):
    def usual(rng):
        return {f"data.accounts.{name_among(rng, 3000)}{inner}": value}

    _, shift, text = only_alert(rows_of(usual, {f"data.accounts.pat{inner}": value}))
    assert shift.name == "data.accounts.*" and "pat" not in text and "gold" not in text


@pytest.mark.parametrize(
    ("name", "quoted"),
    [
        ("to.pat.smith@example.test", "to.*"),
        ("pat@example.test", "*"),
        ("calls.+15550109999", "calls.*"),
        ("meta.@type", "meta.@type"),
        ("cart.items.0.price", "cart.items.0.price"),
    ],
)
def test_a_name_is_cut_at_an_address(name, quoted):
    assert only_alert(rows_of(lambda rng: {}, {name: 1}))[1].name == quoted


def test_a_field_that_every_record_has_is_named_among_keys_that_come_and_go():
    def usual(rng):
        return {"data.amount": rng.gauss(5, 1), f"data.{name_among(rng, 3000)}": 1}

    assert only_alert(rows_of(usual, {"data.amount": 9.5}))[1].name == "data.amount"


@pytest.mark.parametrize("spread", [10**15, 10**6])
def test_a_card_number_keeps_three_digits(spread):
    """One card sends every record, so the mean is its number."""
    rows = rows_of(lambda rng: {"card": CARD + rng.randrange(spread)}, {"card": CARD}, share=1)
    alert, shift, text = only_alert(rows)
    assert (shift.name, shift.measure, shift.direction) == ("card", "mean", "down")
    assert shift.after == 4.11e15 and "mean of card fell" in alert.summary and "4111" not in text


def test_a_stray_label_is_not_quoted_if_it_is_an_address():
    labels = np.r_[np.arange(2000) % 2, 2, 3]
    stream = Stream(None, np.zeros(2002, bool), labels, ["a", "b", "pat@example.test", "refund"])
    assert [alert.classes[0].label for _, alert in stream.alerts()] == ["*", "refund"]


def test_a_monitor_of_version_2_quotes_no_value_before_it_has_counted_them():
    stream = Stream(
        features_from_rows(rows_of(lambda rng: {"u": name_among(rng, 3000)}, {"u": "pat"}, 1))
    )
    stream.feed(monitor := Monitor(), 0, ONSET + 130)
    version_2_learner.upgrade(sections := {"alerts": monitor.state()})
    [(_, alert)] = stream.feed(Monitor.from_state(sections["alerts"]), ONSET + 130, ROWS)
    assert alert.features[0].category == "*"


@pytest.mark.parametrize("kinds", [{}, {"text": ("note",), "entities": ("user",)}])
def test_a_workers_alerts_hold_no_word_of_a_text_and_no_entity(kinds):
    def usual(rng):
        return {
            "note": f"hello {name_among(rng, 500)}",
            "user": name_among(rng, 500),
            "x": rng.random(),
        }

    rows = rows_of(usual, {"note": "call pat", "user": "pat", "x": 2.5})
    values = new_task(kinds=FieldKinds(**kinds)).process(messages(rows)).alerts.values
    assert values and "pat" not in str([decode_alert(value) for value in values])
