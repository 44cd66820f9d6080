"""Histories that are put together know every entity, about as one history would have."""

import random

import pytest

from bodl.core.features.history import EntityHistory
from bodl.core.features.history.budget import Budget
from tests.core.features.history.helpers import (
    HOUR,
    START,
    Event,
    enrich,
    keep_everything,
    new_history,
    peek,
)


def after(events, limit=100):
    history = new_history(limit=limit)
    enrich(history, events)
    return history


def probe(history, card):
    return peek(history, Event((card,), START + 70 * HOUR, {"amount": 50.0, "fee": 1.0}))


def test_an_entity_of_one_history_is_unchanged_whatever_the_order_of_classes_and_numbers():
    ours = [Event(("a",), START + at * HOUR, {"fee": 1.0 + at}, label="ok") for at in range(40)]
    theirs = [
        Event(("b",), START + at * HOUR, {"amount": 40.0 + at, "fee": 2.0}, label=label)
        for at, label in enumerate(["fraud", "ok", "odd", "fraud"])
    ]
    history, whole = after(ours), after(ours + theirs)
    history.absorb(after(theirs))
    restored = EntityHistory.from_state(history.state())
    for card in "ab":
        assert probe(history, card) == probe(restored, card) == pytest.approx(probe(whole, card))
    later = [Event((card,), START + 71 * HOUR, {"fee": 3.0}, label="odd") for card in "bcb"]
    for got, wanted in zip(enrich(history, later), enrich(whole, later), strict=True):
        assert got == pytest.approx(wanted)


def test_an_entity_of_both_has_the_events_and_labels_of_both():
    rng = random.Random(0)
    events = [
        Event(("a",), START + at * HOUR, {"amount": rng.gauss(50, 5)}, label=label)
        for at, label in enumerate(["ok"] * 57 + ["fraud", "ok", "fraud"])
    ]
    other = [Event(("z",), START, label="ok")] * 100
    history = after(other + events[::2])
    assert "card:label fraud age" not in probe(history, "a")
    history.absorb(after(events[1::2]))
    got, wanted = probe(history, "a"), probe(after(other + events), "a")
    assert got.keys() == wanted.keys()
    for name in ("events", "age", "gap", "latest label", "label fraud age", "label ok age"):
        assert got[f"card:{name}"] == wanted[f"card:{name}"]
    for name in ("amount mean", "usual gap", "labels", "label fraud share of 128"):
        assert got[f"card:{name}"] == pytest.approx(wanted[f"card:{name}"], rel=0.15)


def test_beyond_the_bound_the_least_recently_seen_make_way():
    history = after([Event((card,), START + at * HOUR) for at, card in ((0, "a"), (3, "d"))], 3)
    history.absorb(after([Event((card,), START + at * HOUR) for at, card in ((1, "b"), (2, "c"))]))
    assert [card for card in "abcd" if probe(history, card)["card:events"]] == ["b", "c", "d"]
    assert history.evictions == 1
    history.absorb(after([]))
    assert history.entities == 3


def test_every_family_survives_the_merge_and_counts_by_the_clock_add_up(monkeypatch):
    monkeypatch.setattr(Budget, "review", keep_everything)
    events = [
        Event(
            (card,),
            START + at * HOUR,
            {"amount": 1.0 + at, "shop": "xy"[at % 3 > 0]},
            "ab"[at % 5 == 4],
        )
        for at in range(60)
        for card in ("both", f"only {at % 2}")
    ]
    halves = [[it for it in events if it.time // HOUR % 2 == half] for half in (0, 1)]
    history, whole = after(halves[0]), after(events)
    history.absorb(after(halves[1]))
    for card in ("both", "only 0", "only 1"):
        event = Event((card,), START + 61 * HOUR, {"amount": 5.0, "shop": "x"})
        got, wanted = peek(history, event), peek(whole, event)
        exact = [name for name in wanted if "events" in name or "sum" in name or "change" in name]
        assert got.keys() == wanted.keys() and len(exact) > 20
        assert [got[it] for it in exact] == pytest.approx([wanted[it] for it in exact], abs=1e-4)


def test_the_parts_of_a_split_history_count_their_common_past_once():
    def events(cards, hours):
        return [
            Event((card,), START + at * HOUR, {"amount": 40.0 + at}, label="ok")
            for at in hours
            for card in cards
        ]

    past, lately = events("abc", range(20)), [events(card, range(20, 30)) for card in "ab"]
    source = after(past)
    source.note_split()
    parts = [EntityHistory.from_state(source.state()) for _ in lately]
    for part, its_events in zip(parts, lately, strict=True):
        enrich(part, its_events)
    parts[0].absorb(parts[1])
    whole = after(past + events("ab", range(20, 30)))
    for card in "abc":
        for name in ("events", "amount mean", "labels"):
            assert probe(parts[0], card)[f"card:{name}"] == probe(whole, card)[f"card:{name}"]
