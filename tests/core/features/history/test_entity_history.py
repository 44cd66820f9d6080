"""What history says of simple streams, and what it makes of bad ones."""

import copy
import math

import numpy as np
import pytest

from bodl import snapshot
from bodl.core.features.history import EntityHistory, HistoryLog, entity_history, warm_up
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.features.history.sighting import sight
from bodl.errors import SettingsError, SnapshotError
from bodl.learner.steps import Steps
from bodl.read.batch import NO_TIME, features_from_matrix, features_from_rows
from bodl.storage.blocks import BlockStore
from tests.core.features.history.helpers import (
    DAY,
    HOUR,
    SECOND,
    START,
    Event,
    Label,
    as_dicts,
    enrich,
    new_history,
    peek,
)

AMOUNTS = [40.0, 55.0, 47.0, 62.0, 38.0, 51.0] * 5
YEAR_9999 = 253_400_000_000_000


def hourly(amounts, id="a"):
    return [Event((id,), START + at * HOUR, {"amount": x}) for at, x in enumerate(amounts)]


def after(steps, limit=100):
    history = new_history(limit=limit)
    enrich(history, steps)
    return history


def stored(history):
    return snapshot.pack({"history": history.state()})


def labelled(labels, id="a"):
    return [Event((id,), START + at * DAY, label=label) for at, label in enumerate(labels)]


def test_features_are_named_after_the_field_and_hold_the_past_alone():
    steps = [
        Event(("a",), START, {"amount": 10.0}, label="ok"),
        Event(("a",), START + 9 * SECOND, {"amount": 30.0}, label="fraud"),
        Event(("a",), START + 99 * SECOND, {"amount": 95.0}, label="ok"),
    ]
    first, _, third = enrich(new_history(), steps)
    assert first == {"amount": 10, "card:events": 0}
    assert third == pytest.approx(
        {
            "amount": 95,
            "card:events": 2 / 6,
            "card:age": math.log(100),
            "card:gap": math.log(91),
            "card:recent gap": math.log(910) / 2,
            "card:usual gap": math.log(910) / 2,
            "card:amount mean": 15,  # The second value pulls as 20 would: twice the first.
            "card:amount distance": 80 / (10 + 15 / 4),
            "card:amount recent distance": 2**2 / 8,
            "card:labels": (2 - 1 / 128) / (6 - 1 / 128),
            "card:latest label": "fraud",
            "card:label run": "1.49 min",
            "card:label ok age": math.log(100),
            "card:label fraud age": math.log(91),
            "card:label fraud share of 2": math.log(1.5 / 1),
            "card:label fraud share of 8": math.log(1.5 / (1.5 - 1 / 8)),
            "card:label fraud share of 128": math.log(1.5 / (1.5 - 1 / 128)),
        },
        abs=1e-6,
    )


def test_derived_features_have_the_keys_that_their_names_give():
    history, rows = after(labelled("aab")), features_from_rows([{"shop": "x"}])
    keys = history.state().arrays["entities.key"].reshape(1, 1)
    named = features_from_rows([peek(history, Event(("a",), START, {"shop": "x"}))])
    assert history.peek(rows, np.array([START]), keys).keys.tolist() == named.keys.tolist()


def test_a_field_with_a_derived_name_stands():
    assert peek(after([]), Event(("a",), START, {"card:events": 7})) == {"card:events": 7}


def test_a_missing_entity_has_no_history_and_takes_no_row():
    history = new_history()
    rows = enrich(history, [Event((None,), START, {"amount": 1.0}, label="a")] * 3)
    assert rows == [{"amount": 1}] * 3
    assert history.entities == 0


def test_keys_that_differ_in_any_of_64_bits_are_different_entities():
    keys = np.array([[2**64 - 1 - 2**bit] for bit in range(64)] * 2, np.uint64)
    history = new_history()
    history.enrich(
        Steps.in_order(features_from_rows([{}] * 128), [None] * 128), keys[:, 0] * 0, keys
    )
    assert history.state().arrays["entities.events"].tolist() == [2] * 64


def test_the_least_recently_seen_makes_way_and_its_late_label_goes_nowhere():
    events = [Event(("a",)), Event(("b",), slot=0), Event(("a",)), Event(("c",)), Label(0, "x")]
    history = after(events, limit=2)
    assert [peek(history, Event((id,))) for id in "abc"] == [
        {"card:events": count / (count + 4)} for count in (2, 0, 1)
    ]
    assert (history.entities, history.evictions) == (2, 1)


def test_an_event_out_of_order_counts_and_leaves_the_last_time_alone():
    history = after(hourly(AMOUNTS))
    [late] = enrich(history, [Event(("a",), START + 27 * HOUR)])
    assert late["card:gap"] == pytest.approx(math.log(7201))
    assert peek(history, Event(("a",), START + 30 * HOUR))["card:gap"] == pytest.approx(8.189, 1e-3)


@pytest.mark.parametrize("time", [NO_TIME, -5, 0, START // 1000, YEAR_9999, 2**63 - 1])
def test_a_wild_or_unknown_time_counts_as_the_present(time):
    dirty, clean = hourly(AMOUNTS), hourly(AMOUNTS)
    dirty[10].time, clean[10].time = time, clean[9].time
    assert enrich(new_history(), dirty) == enrich(new_history(), clean)


@pytest.mark.parametrize("first_time", [1, YEAR_9999])
def test_a_wild_first_time_is_given_up_after_three_events(first_time):
    events = labelled("xyyyy")
    events[0].time = first_time
    row = peek(after(events), Event(("a",), START + 5 * DAY))
    assert row["card:gap"] == row["card:label y age"] == pytest.approx(math.log(86_401))
    assert row["card:latest label"] == "y"


@pytest.mark.parametrize("gap", [5, SECOND, DAY, 365 * DAY])
def test_streams_of_any_pace_get_their_true_gaps(gap):
    rows = enrich(new_history(), [Event(("a",), START + at * gap) for at in range(30)])
    assert [row["card:gap"] for row in rows[15:]] == pytest.approx([math.log1p(gap / 1000)] * 15)


@pytest.mark.parametrize("wild", [1e12, -1e12, 1e300, math.inf, math.nan])
@pytest.mark.parametrize("at", [0, 1, 2, 20])
def test_one_wild_amount_hardly_moves_an_entity(wild, at):
    history = after(hourly([*AMOUNTS[:at], wild, *AMOUNTS[at:]]))
    usual, high = (peek(history, Event(("a",), values={"amount": x})) for x in (50.0, 250.0))
    assert usual["card:amount mean"] == pytest.approx(49, abs=5)
    assert abs(usual["card:amount distance"]) < 1 and high["card:amount distance"] > 8


def test_a_field_that_is_mostly_zero_keeps_its_mean():
    history = after(hourly(([0.0] * 19 + [100.0]) * 50))
    assert peek(history, Event(("a",)))["card:amount mean"] == pytest.approx(5, rel=0.1)


def test_the_mean_follows_a_lasting_change():
    history = after(hourly(AMOUNTS + [x * 1000 for x in AMOUNTS] * 50))
    assert peek(history, Event(("a",)))["card:amount mean"] == pytest.approx(49_000, rel=0.1)


def test_many_classes_and_numbers_give_a_bounded_row(monkeypatch):
    monkeypatch.setattr(entity_history, "MOST_CLASSES", 50)
    values = {f"x{column:03}": 1.0 for column in reversed(range(100))}
    history = after([Event(("a",), START, values, label=f"c{at}") for at in range(60)])
    row = peek(history, Event(("a",), START, values))
    assert len(history.classes) == 50 and row["card:latest label"] == "c49"
    assert len(row) - len(values) == 8 + 48 + 4 + 3 * 7


def test_the_commonest_class_has_no_shares_even_if_it_did_not_come_first():
    row = peek(after(labelled("1000")), Event(("a",)))
    assert "card:label 1 share of 2" in row and "card:label 0 share of 2" not in row


def test_the_latest_label_is_that_of_the_newest_event():
    events = [Event(("a",), START, slot=0), Event(("a",), START + DAY, slot=1)]
    history = after([*events, Label(1, "fraud"), Label(0, "ok")])
    assert peek(history, Event(("a",)))["card:latest label"] == "fraud"


@pytest.mark.parametrize(("timeout", "is_overdue"), [(2 * DAY, True), (9 * DAY, False)])
def test_windows_that_close_after_an_outage_do_not_wash_out_its_backlog(timeout, is_overdue):
    past = [Event(("a",), START + at * HOUR, label="ok") for at in range(-60, 0)]
    held = [Event(("a",), START + at * 4 * HOUR, slot=at) for at in range(20)]
    backlog = [Label(18, "fraud"), Label(19, "fraud")]
    closing, now = [Label(at, "ok") for at in range(18)], Event(("a",), START + 6 * DAY)

    def shares(labels):
        history = new_history()
        history.timeout_ms = float(timeout)
        row = enrich(history, [*past, *held, now, *labels, now])[-1]
        return [row[f"card:label fraud share of {span}"] for span in (2, 8, 128)]

    in_order = pytest.approx(shares(closing + backlog), abs=0.02)
    assert (shares(backlog + closing) == in_order) == is_overdue


def test_a_label_that_comes_again_is_not_counted_again():
    events = [*labelled("ab"), Event(("a",), START + 2 * DAY, slot=3)]
    twice = after(events)
    enrich(twice, [Label(3, "b")], keeps_slots=True)
    enrich(twice, [Label(3, "b")])
    assert stored(twice) == stored(after([*events, Label(3, "b")]))


@pytest.mark.parametrize("later", ["", "aa"])
def test_a_corrected_label_leaves_what_the_right_one_would_have(later):
    def ending_with(first, *labels):
        history, slot = (
            after([*labelled("aaab"), Event(("a",), START + 4 * DAY, slot=0)]),
            np.array([0]),
        )
        enrich(history, [Label(0, first)], keeps_slots=True)
        exported = history.export_waiting(slot)
        history.release(slot)
        enrich(history, [Event(("a",), START + 5 * DAY, label=label) for label in later])
        history.load_waiting(slot, exported)
        enrich(history, [Label(0, label) for label in labels], keeps_slots=True)
        return peek(history, Event(("a",), START + 6 * DAY))

    assert ending_with("b") != ending_with("a")
    for labels in ("ba", "ca", "bca"):
        assert ending_with(*labels) == pytest.approx(ending_with("a"), abs=1e-5)


@pytest.mark.parametrize(("shift", "count"), [(6 * DAY, 1), (YEAR_9999, 5), (-20_000 * DAY, 5)])
@pytest.mark.parametrize("delay", [0, 10])
def test_a_few_wrong_times_spoil_no_entity_even_through_their_labels(shift, count, delay):
    def ending(shift):
        steps = []
        for at in range(70):
            is_wrong = 40 <= at < 40 + count
            steps += [Event(("a",), START + at * HOUR + shift * is_wrong, slot=at)]
            steps += [Label(at - delay, "bad" if 40 <= at - delay < 40 + count else "ok")] * (
                at >= delay
            )
        return peek(after(steps), Event(("a",), START + 70 * HOUR))

    got, wanted = ending(shift), ending(0)
    for name in ("age", "gap", "latest label", "label ok age"):
        assert got[f"card:{name}"] == wanted[f"card:{name}"]


def test_times_before_1970_count_like_any_other():
    early = labelled("abab")
    for event in early:
        event.time -= START + 2 * DAY + HOUR
    assert enrich(new_history(), early) == enrich(new_history(), labelled("abab"))


def test_released_events_leave_the_snapshot():
    history = after([Event(("a",), START, slot=5)])
    history.release([5, 10_000])
    assert stored(history) == stored(after([Event(("a",), START)]))


def test_only_the_rows_that_were_written_are_reported_as_changed():
    history = after([Event((id,), slot=at) for at, id in enumerate("abcd")])
    assert history._entities.changed[:5].tolist() == [1, 1, 1, 1, 0]
    history.state(HistoryLog(BlockStore()))
    enrich(history, [Label(1, "x"), Event(("d",))])
    peek(history, Event(("a",)))
    assert np.flatnonzero(history._entities.changed).tolist() == [1, 3]


def test_a_full_table_still_finds_every_entity_after_much_churn():
    history, keys = new_history(limit=3000), np.arange(1, 50_001, dtype=np.uint64)[:, None]
    features, times = features_from_matrix(np.zeros((1000, 0))), np.full(1000, NO_TIME)
    for part in np.split(keys, 50):
        history.enrich(Steps.in_order(features, [None] * 1000), times, part)
    known = [
        row["card:events"]
        for p in np.split(keys, 50)
        for row in as_dicts(history.peek(features, times, p))
    ]
    assert np.array_equal(np.flatnonzero(known), np.arange(47_000, 50_000))


@pytest.mark.parametrize("limit", [0, 2**31])
def test_unusable_settings_are_refused(limit):
    with pytest.raises(SettingsError):
        new_history(limit=limit)


def test_arrays_that_do_not_fit_are_a_snapshot_error():
    section = after(hourly(AMOUNTS) + hourly(AMOUNTS, "b")).state()
    section.facts["entities"]["shape"][0] += 1
    with pytest.raises(SnapshotError, match="do not fit"):
        EntityHistory.from_state(section)


def test_warming_up_compiles_all_that_a_stream_needs():
    warm_up()
    warm_up(regression=True)
    kernels = [sight, *(aggregate.take for aggregate in AGGREGATES.values())]
    peek(after([*labelled("ab"), *hourly(AMOUNTS)]), Event(("a",)))
    assert all(len(getattr(kernel, "signatures", [None])) == 1 for kernel in kernels)


def test_the_arrays_that_short_runs_keep_follow_tables_that_grow_and_a_copy_has_its_own():
    events = [
        Event((str(at % 700),), START + at * HOUR, {"amount": at % 13}, label="abc"[at % 3])
        for at in range(1500)
    ]
    history, peeked = new_history(), []
    for at, event in enumerate(events):
        history = copy.deepcopy(history) if at % 400 == 399 else history
        peeked.append(peek(history, event))
        enrich(history, [event])
    whole = new_history()
    assert peeked == enrich(whole, events)
    assert stored(history) == stored(whole)
