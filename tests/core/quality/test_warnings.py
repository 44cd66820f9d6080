"""A task warns of the fields and labels that `bodl inspect` flags, and no result changes."""

import random

import pytest

from bodl.core.quality.watch import FieldWatch
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds
from bodl.task import ModelTask
from tests.core.helpers import delayed, learnable, messages, new_task, saved, settings


def with_field(name, make, count=300):
    rng, events = random.Random(1), learnable(count)
    for row, event in enumerate(events):
        event["features"][name] = make(rng, row, event["label"])
    return events


def warnings_of(events, **options):
    task = new_task(**options)
    task.process(messages(events))
    return task.watch.warnings()


@pytest.mark.parametrize(
    ("code", "name", "make", "remedy"),
    [
        ("ids-as-numbers", "shop_id", lambda rng, *_: rng.randrange(9), {"categorical": "shop_id"}),
        ("time-as-number", "t", lambda _, row, __: 1.7e9 + row, {"time_field": "t"}),
        ("free-text", "c", lambda rng, *_: f"we paid {rng.random()} for it", {"text": "c"}),
    ],
)
def test_a_misread_field_is_named_until_it_has_its_kind(code, name, make, remedy):
    events = with_field(name, make)
    warnings = warnings_of(events)
    assert list(warnings) == [code] and repr(name) in warnings[code]
    assert warnings_of(events, kinds=FieldKinds(**remedy)) == {}


def test_a_field_that_gives_away_a_late_label_is_named():
    events = delayed(with_field("refund", lambda _, __, label: label == "high"), 50)
    assert "'refund' alone" in warnings_of(events)["label-leak"]
    assert warnings_of(events, ignore=("refund",)) == {}


def test_a_category_that_never_repeats_is_found_among_many_numbers():
    rng = random.Random(0)
    wide = [{"v": [rng.random() for _ in range(300)], "ref": f"r{row}"} for row in range(250)]
    assert "'ref'" in warnings_of(wide)["row-id-as-feature"]


def test_a_continuous_label_is_reported_within_a_few_dozen_records():
    events = [event | {"label": event["features"]["x"]} for event in learnable(25)]
    sentence = warnings_of(events)["label-not-a-class"]
    assert "a quantity" in sentence and "--label-field" in sentence
    numbered = [event | {"label": row % 60} for row, event in enumerate(learnable(240))]
    assert warnings_of(numbered) == {}


def test_positive_labels_alone_name_the_timeout_label():
    events = [it | {"label": None if row % 5 else 1} for row, it in enumerate(learnable(200))]
    assert "--timeout-label 0" in warnings_of(events)["one-class"]
    assert "one-class" not in warnings_of(events, timeout_label="0")


def test_the_first_late_labels_of_a_rare_class_stream_earn_no_warning():
    assert warnings_of(delayed([it | {"label": 0} for it in learnable(400)], 300)[:500]) == {}


@pytest.mark.parametrize("option", ["thresholds", "class_weights"])
def test_an_option_for_a_class_that_never_occurs_lists_the_classes(option):
    for name, is_known in (("High", False), ("high", True)):
        task = ModelTask(0, ModelSettings(**{option: {name: 0.2}}), settings())
        task.process(messages(learnable(40)))
        sentence = task.watch.warnings().get("unknown-class", "")
        assert not sentence if is_known else all(it in sentence for it in ("'High'", "'low'"))


def test_entities_that_are_not_the_key_are_known():
    events = [{"card": row % 30, "shop": row % 7, "x": 1.0} for row in range(100)]
    task = new_task(kinds=FieldKinds(entities=("card", "shop")))
    task.process(messages(events, keys=[b"%d" % it["card"] for it in events]))
    assert task.watch.split_entities() == ["shop"]


def test_watching_changes_no_state_and_ends(monkeypatch):
    monkeypatch.setattr("bodl.core.quality.watch._MOST_ROWS", 250)
    events = with_field("shop_id", lambda rng, *_: rng.randrange(9))
    watched = new_task()
    for start in range(0, 300, 50):
        watched.process(messages(events[start : start + 50], start=start))
        warnings = watched.watch.warnings()
    assert list(warnings) == ["ids-as-numbers"] and watched.watch._field_watch._sample is None
    monkeypatch.setattr(FieldWatch, "look_at", lambda *_: None)
    unwatched = new_task()
    unwatched.process(messages(events))
    assert saved(watched) == saved(unwatched)
