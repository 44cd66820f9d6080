"""The compiled history equals the plain one on random streams, however they are cut and stored."""

import math
import random

import pytest

from bodl import snapshot
from bodl.core.features.history import EntityHistory, budget, census, entity_history, table
from bodl.read.batch import NO_TIME
from tests.core.features.history.helpers import (
    DAY,
    START,
    Event,
    Label,
    enrich,
    keep_everything,
    new_history,
    peek,
)
from tests.core.features.history.twin import PlainHistory

FIELDS = ["card", "shop"]
SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "y": 365.25 * 86_400}


def random_stream(seed, length=400):
    """Steps with every kind of dirt, and a limit on entities that some of them pass."""
    rng = random.Random(seed)
    ids, classes, numbers = rng.choice([3, 40]), rng.choice([2, 3, 9]), rng.choice([0, 2, 11])
    pace, now, steps, waiting = rng.choice([7, 70_001, 30 * DAY]), START, [], []
    for _ in range(length):
        label = f"c{int(classes * rng.random() ** 2)}"
        if waiting and rng.random() < 0.35:
            steps.append(Label(waiting.pop(rng.randrange(len(waiting))), label))
            continue
        now += rng.randrange(pace) + (rng.random() < 0.01) * 400 * DAY
        odd_times = [NO_TIME, 0, 2**63 - 1, now - 3 * pace]
        odd_values = [0.0, math.nan, math.inf, 1e200, -1e12, None, "text"]
        event = Event(
            tuple(rng.randrange(ids) if rng.random() < 0.9 else None for _ in FIELDS),
            rng.choice(odd_times) if rng.random() < (0.1 if steps else 0.5) else now,
            {
                f"x{column}": rng.choice(odd_values) if rng.random() < 0.2 else rng.gauss(50, 20)
                for column in rng.sample(range(numbers), numbers)
            },
        )
        event.values |= {
            "colour": rng.choice([*"abc", None]),
            "due": now / 1000 + rng.gauss(0, 1e5),
        }
        if (fate := rng.random()) < 0.6:
            event.slot = min(set(range(len(waiting) + 1)) - set(waiting))
            waiting.append(event.slot)
        elif fate < 0.9:
            event.label = label
        steps.append(event)
    return steps, rng.choice([1, 25, 1000])


def crowded_stream(seed):
    """More numbers than the census holds. Some come and go, and some tell the label."""
    steps, _ = random_stream(seed, 700)
    rng, width = random.Random(seed), (14, 75)[seed % 2]
    for at, event in enumerate(step for step in steps if isinstance(step, Event)):
        first = at // 100 * 6
        event.values = {
            f"y{column}": rng.gauss(column % 3 * 30, 5)
            + 40 * (column % 9 == 8 and event.label == "c1")
            for column in range(first, first + (width if at > 20 else 5))
            if rng.random() < (1 + column % 4) / 4
        }
    return steps, (25, 1000, 1000)[seed % 3]


def any_stream(seed, length, monkeypatch):
    for name, value in {"_TURN_LABELS": 60, "_TURN_RARE_LABELS": 5, "_LATE_EVENTS": 8}.items():
        monkeypatch.setattr(budget, name, value)
    monkeypatch.setattr(census, "MOST_FIELDS", 40)
    return crowded_stream(-seed) if seed < 0 else random_stream(seed, length)


def derived(row):
    """Runs are compared in seconds, to the three digits that their names have."""
    row = {name: value for name, value in row.items() if ":" in name}
    for name in row.keys() & {f"{field}:label run" for field in FIELDS}:
        amount, unit = row[name].split()
        row[name] = pytest.approx(float(amount) * SECONDS[unit], rel=0.01)
    return row


def stored(history):
    return snapshot.pack({"history": history.state()})


@pytest.mark.parametrize("seed", range(24))
def test_the_kernels_give_what_their_plain_twins_do(seed, monkeypatch):
    monkeypatch.setattr(budget.Budget, "review", keep_everything)
    monkeypatch.setattr(budget.Budget, "most_features", 1000)
    monkeypatch.setattr(entity_history, "MOST_LANES", 1000)  # So no link is evicted.
    (steps, limit), is_clean = random_stream(seed, 250), seed % 3 == 0
    numbers = {"x0": 1.0, "x1": 2.0}
    events = [step for step in steps if isinstance(step, Event)]
    for at, event in enumerate(events):
        kept = {name: event.values.get(name) for name in numbers}
        event.values = {
            name: it for name, it in kept.items() if isinstance(it, float) and it != -1e12
        } | {name: event.values[name] for name in ("colour", "due") if event.values[name]}
        event.time = START + 1013 * at * at if is_clean else event.time
    # It brings every field at once.
    first = Event((0, 0), START, numbers | {"colour": "a", "due": START / 1000}, "c0")
    steps, limit = [first, first, *steps], 1000 if is_clean else limit
    history = new_history(FIELDS, limit)
    plain = PlainHistory(FIELDS, limit, numbers, ["colour"], ["due"])
    expected = [row for row in map(plain.take, steps) if row is not None]
    for row, wanted in zip(map(derived, enrich(history, steps)[1:]), expected[1:], strict=True):
        assert row.keys() == wanted.keys()
        for name, value in wanted.items():
            is_exact = name.endswith(("label run", "latest label"))
            if is_clean or not ("distinct" in name or "sum in" in name):
                assert row[name] == (value if is_exact else pytest.approx(value, 1e-3, 1e-3)), name
    assert history.entities == len(plain.entities)


@pytest.mark.parametrize("seed", range(-2, 12))
def test_batches_capacity_restarts_and_peeks_change_no_bit(seed, monkeypatch):
    steps, limit = any_stream(seed, 200, monkeypatch)
    whole = new_history(FIELDS, limit, shared=seed % 4 == 1)
    expected = enrich(whole, steps)

    monkeypatch.setattr(table, "_LEAST_ROWS", 1)
    rng, cut, rows, start = (
        random.Random(seed),
        new_history(FIELDS, limit, shared=seed % 4 == 1),
        [],
        0,
    )
    while start < len(steps):
        batch = steps[start : start + rng.choice([0, 1, 1, 5, 30])]
        start += len(batch)
        peeked = peek(cut, batch[0]) if batch and isinstance(batch[0], Event) else None
        new_rows = enrich(cut, batch)
        assert peeked is None or repr(peeked) == repr(new_rows[0])
        rows += new_rows
        if rng.random() < 0.3:
            cut = EntityHistory.from_state(snapshot.unpack(stored(cut))["history"])
    assert repr(rows) == repr(expected)
    assert stored(cut) == stored(whole)


@pytest.mark.parametrize("seed", range(6))
def test_a_label_changes_nothing_before_it_arrives(seed):
    steps, limit = random_stream(seed, 200)
    before = enrich(new_history(FIELDS, limit, shared=seed % 4 == 1), steps)
    at = next(at for at in range(100, 200) if steps[at].label is not None)
    steps[at].label = "another"
    after = enrich(new_history(FIELDS, limit, shared=seed % 4 == 1), steps)
    unseen = sum(isinstance(step, Event) for step in steps[: at + 1])  # With its own event.
    assert repr(after[:unseen]) == repr(before[:unseen])
    assert limit == 1 or repr(after[unseen:]) != repr(before[unseen:])
