"""The numbers and classes that get a history are those that earn it, whichever came first."""

import random

import numpy as np
import pytest

from bodl.core.features.history import EntityHistory
from bodl.core.features.history.waiting import as_bytes, from_bytes
from bodl.snapshot import pack, unpack
from bodl.task import ModelTask
from tests.core.features.history.twin import START, Event, enrich, peek
from tests.core.helpers import messages
from tests.formats.test_version_2 import opened, recorded

CARDS = 100


def payments(count, noise, useful="z", seed=0, telling=0):
    """Fraud is an amount that is usual for another card, so only history can tell it.

    `telling` numbers give the label away by themselves, and gain nothing from history.
    """
    usual = [random.Random(card).lognormvariate(4, 1.2) for card in range(CARDS)]
    rng, events = random.Random(seed), []
    for at in range(count):
        card, is_fraud = rng.randrange(CARDS), rng.random() < 0.05
        values = {f"n{column}": rng.gauss(0, 1) for column in range(noise)}
        values |= {f"a{column}": rng.gauss(3 * is_fraud, 1) for column in range(telling)}
        if useful:
            values[useful] = (rng.choice(usual) if is_fraud else usual[card]) * rng.uniform(
                0.8, 1.2
            )
        events.append(Event((card,), START + at * 1000, values, label=str(int(is_fraud))))
    return events


def after(events):
    history = EntityHistory(["card"])
    enrich(history, events)
    return history


@pytest.mark.parametrize(("noise", "telling"), [(30, 0), (50, 0), (0, 20)])
def test_the_one_useful_number_gets_a_place(noise, telling):
    assert "z" in after(payments(2000, noise, telling=telling)).numbers


def test_numbers_that_say_nothing_do_not_take_turns():
    assert after(payments(3000, 20, None)).numbers == sorted(f"n{it}" for it in range(20))[:8]


def test_a_number_that_comes_late_gets_a_place_with_what_each_entity_has_shown_of_it():
    history, later = after(payments(1000, 30, None)), payments(1536, 30, seed=1)
    rows = enrich(history, later)
    first = next(at for at, row in enumerate(rows) if "card:z distance" in row)
    fresh = [abs(row["card:z distance"]) for row in rows[first:][:50] if "card:z distance" in row]
    assert len(fresh) >= 40 and sorted(fresh)[20] < 1.5  # Few of the cards come twice in 50.


def test_beyond_the_candidates_each_number_gets_its_turn():
    history = after(payments(200, 80, None))
    enrich(history, payments(5000, 80, seed=1))
    assert "z" in history.numbers


@pytest.mark.parametrize("items", [8, 100])
def test_numbers_that_came_once_make_way_without_any_label(items):
    basket = Event((0,), START, {f"basket.{it}": 1.0 for it in range(items)})
    events = [Event(it.ids, it.time, it.values) for it in payments(600, 3)]
    assert {"z", "n0", "n1", "n2"} <= set(after([basket, *events]).numbers)


def test_combined_histories_keep_what_each_entity_has_of_a_number_that_won_its_place():
    ours, theirs = after(payments(1300, 30)), after(payments(1300, 30, seed=1))
    stranger = Event(("far",), START, {"z": 5.0})
    enrich(theirs, [stranger] * 3)
    probes = [Event((card,), START, {"z": 50.0}) for card in range(CARDS)]
    before = [peek(ours, probe)["card:z mean"] for probe in probes]
    ours.absorb(theirs)
    ours = EntityHistory.from_state(ours.state())
    assert peek(ours, stranger)["card:z mean"] == 5
    ratios = sorted(
        peek(ours, it)["card:z mean"] / was for it, was in zip(probes, before, strict=True)
    )
    assert ratios[20] > 0.7 and ratios[80] < 1.4


def test_a_corrected_label_counts_as_the_right_one_would_have():
    def evidence_after(*labels):
        history = after([*payments(300, 10), Event((1,), START, {"z": 1.0}, slot=0)])
        event = from_bytes(as_bytes(history.export_waiting(np.array([0]))), 1)
        for label in labels:
            history.set_labels(event, [label])
        return history.state().arrays["evidence"].tolist()

    assert evidence_after("0", "1") == evidence_after("1") != evidence_after("0")


def test_a_waiting_event_stores_nothing_for_the_trial_while_every_number_has_a_place():
    for noise, size in ((7, 34), (8, 106)):
        history = after([*payments(300, noise), Event((1,), START, {"z": 1.0}, slot=0)])
        assert as_bytes(history.export_waiting(np.array([0]))).lengths.tolist() == [size]


def test_the_common_classes_have_shares_everywhere_even_if_rare_ones_came_first():
    labels = [*"wxyz", *"aaaaaaaabbbbcccc"]
    history = after([*(Event((0,), label=it) for it in labels), Event((1,), label="a")])
    shares = [name for name in peek(history, Event((1,))) if name.endswith("share of 2")]
    assert {"card:label b share of 2", "card:label c share of 2"} < set(shares) and len(shares) == 3


def test_a_history_of_version_2_gives_a_new_number_a_place_through_late_labels():
    """Its rows and waiting events lie in blocks that the release wrote."""
    task, probe = opened("worker"), recorded("worker")["probes"][0]
    sent = payments(2000, 12)
    first = probe | {f"first{it}": 1 for it in range(8)} | {"id": "first"}
    events = [
        probe | it.values | {"id": f"new{at}", "customer": it.ids[0]} for at, it in enumerate(sent)
    ]
    task.process(messages([first]))
    for start in range(0, len(sent), 500):
        part = range(start, start + 500)
        task.process(messages(events[start : part.stop]))
        task.process(messages([{"id": f"new{at}", "label": sent[at].label} for at in part]))
        task = ModelTask.from_state(
            unpack(pack(task.state(by_change=True))), blocks=task.core.blocks
        )
    numbers = task.core.deriver.history.numbers
    assert "z" in numbers and not any(name.startswith("first") for name in numbers)
