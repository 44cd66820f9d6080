"""The features that the model gets are those that earn it, whichever came first."""

import random

import pytest

from bodl.core.features.history import EntityHistory, census
from bodl.core.features.history.budget import MOST_LANES, MOST_PLACES
from bodl.snapshot import pack, unpack
from bodl.task import ModelTask
from tests.core.features.history.helpers import START, Event, Label, enrich, new_history, peek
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
    history = new_history()
    enrich(history, events)
    return history


def kept(history):
    return [feature.name for feature in history.kept_features()]


@pytest.mark.parametrize(("noise", "telling"), [(50, 0), (0, 20)])
def test_the_one_useful_number_is_kept_within_the_budget(noise, telling):
    history = after(payments(6000, noise, telling=telling))
    assert "card:z distance" in kept(history) and len(kept(history)) <= 48
    assert history.candidates[0] > 60 and history.candidates[1] <= MOST_LANES
    assert history.state().arrays["moments.bytes"].shape[1] == MOST_PLACES


def test_features_that_say_nothing_are_never_given_or_soon_dropped():
    events = payments(2500, 3, None)
    for at, event in enumerate(events):
        event.values["colour"] = str(at * 7919 % 13)
    rows = enrich(history := new_history(), events)
    assert not kept(history)
    assert not any(word in name for row in rows for name in row for word in ("rating", "colour:"))


def test_while_labels_are_late_a_feature_is_given_until_it_has_failed():
    events = payments(3500, 1, None)
    steps = []
    for at, event in enumerate(events):
        steps.append(Event(event.ids, event.time, event.values, slot=at))
        steps += [Label(at - 1000, events[at - 1000].label)] * (at >= 1000)
    rows = enrich(new_history(), steps)
    rates = [[name for name in rows[at] if "events in" in name] for at in (900, -1)]
    assert rates[0] and not rates[1]


def reported(events, delay=300):
    """Only the frauds get a label, and no window has closed yet."""
    history, steps = new_history(), []
    history.timeout_label = "0"
    for at, event in enumerate(events):
        steps.append(Event(event.ids, event.time, event.values, slot=at))
        steps += [Label(at - delay, "1")] * (at >= delay and events[at - delay].label == "1")
    enrich(history, steps)
    return history


def test_where_silence_is_a_label_features_are_judged_before_any_window_closes():
    names = kept(reported(payments(8000, 30)))
    assert "card:z distance" in names and len(names) < 20


def test_beyond_the_census_each_number_gets_its_turn(monkeypatch):
    monkeypatch.setattr(census, "MOST_FIELDS", 6)
    history = after(payments(200, 9, None))
    enrich(history, payments(6000, 9, seed=1))
    assert "card:z distance" in kept(history)


def test_fields_that_came_once_make_way_without_any_label():
    once = Event((0,), START, {f"once{it}": 1.0 for it in range(300)})
    events = [Event(it.ids, it.time, it.values) for it in payments(800, 3)]
    assert {"card:z mean", "card:n0 mean"} <= set(kept(after([once, *events])))


def test_combined_histories_keep_what_each_entity_has_of_a_number_wherever_it_lies():
    ours, theirs = after(payments(1300, 3)), after(payments(1300, 5, seed=1))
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
        enrich(history, [Label(0, label) for label in labels], keeps_slots=True)
        return history.state().arrays["evidence"].tolist()

    assert evidence_after("0", "1") == evidence_after("1") != evidence_after("0")


def test_the_common_classes_have_shares_everywhere_even_if_rare_ones_came_first():
    labels = [*"wxyz", *"aaaaaaaabbbbcccc"]
    history = after([*(Event((0,), label=it) for it in labels), Event((1,), label="a")])
    shares = [name for name in peek(history, Event((1,))) if name.endswith("share of 2")]
    assert {"card:label b share of 2", "card:label c share of 2"} < set(shares) and len(shares) == 3


def test_a_history_of_version_2_gains_a_number_and_the_new_families_through_late_labels():
    """Its rows and waiting events lie in blocks that the release wrote."""
    task, probe = opened("worker"), recorded("worker")["probes"][0]
    sent = payments(2000, 2)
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
    names = kept(task.core.deriver.history)
    assert {"customer:z distance", "customer:z change"} <= set(names)
    assert not any("first" in name for name in names)
