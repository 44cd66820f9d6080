"""A field called `features` means the same in a file as on a topic."""

import json

import pytest

from tests.core.helpers import decode, messages, named_features
from tests.producers.helpers import read

MAP = {"price": 2, "features": {"w": 1}, "label": 1}
TAGS = {"price": 2, "features": ["wifi"], "label": 1}
ORDER = {"order": {"id": 7, "total": 2}, "features": {"w": 1}, "outcome": {"fraud": 1}}


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("record", "options", "features", "is_reported"),
    [
        (TAGS, {}, {"price": 2, "wifi": 1}, False),
        (TAGS, {"ignore": ("features",)}, {"price": 2}, False),
        (TAGS, {"features": ("features",)}, {"wifi": 1}, False),
        (TAGS | {"features": []}, {}, {"price": 2}, False),
        (TAGS | {"features": None}, {}, {"price": 2}, False),
        (TAGS | {"features": "wifi"}, {}, {"price": 2, "features": "wifi"}, False),
        (TAGS | {"features": [{"kg": 3}]}, {}, {"price": 2, "0.kg": 3}, False),
        (TAGS | {"features": [3, "a"]}, {}, {"0": 3, "1": "a"}, True),
        ({"features": ["wifi"], "label": 1}, {}, {"wifi": 1}, False),
        (MAP, {}, {"w": 1}, True),
        (MAP, {"label_field": "label"}, {"w": 1}, True),
        (MAP, {"ignore": ("price",)}, {"w": 1}, False),
        (MAP, {"ignore": ("features",)}, {"price": 2}, False),
        (MAP, {"features": ("*",)}, {"price": 2, "w": 1}, False),
        (MAP, {"features": ("features.*",)}, {"w": 1}, False),
        (MAP | {"w": 5}, {"features": ("w",)}, {"w": 5, "features.w": 1}, False),
        ({"features": {"w": 1}, "label": 1, "target": 1}, {}, {"w": 1}, True),
        ({"features": {"w": 1, "y": 1}, "at": 5}, {"label_field": "y"}, {"w": 1}, True),
        (
            ORDER,
            {"label_field": "outcome.fraud", "id_field": "order.id"},
            {"order.total": 2, "w": 1},
            False,
        ),
    ],
)
def test_files_and_topics_agree_on_the_features(tmp_path, record, options, features, is_reported):
    [event], warnings = read(tmp_path, lines(record), **options)
    inputs = decode(messages([record]), **options)
    assert event["features"] == named_features(inputs, 0) == features
    assert event["label"] == inputs.labels[0] == "1"
    assert len(warnings) == is_reported


def test_metadata_is_left_out_and_reported_once(tmp_path):
    event = {"id": 7, "features": {"x": 1}, "label": None, "sent": 5}
    label = {"id": 7, "features": None, "label": "a", "sent": 6}
    events, [warning] = read(tmp_path, lines(event, label, event))
    assert [event["features"] for event in events] == [{"x": 1}, None, {"x": 1}]
    assert "line 1" in warning and "not 'sent'. Pass --features '*'" in warning
    assert decode(messages([event, label])).has_features == [True, False]


def test_a_row_with_null_tags_is_no_late_label(tmp_path):
    events, warnings = read(tmp_path, lines(TAGS | {"id": 1}, TAGS | {"id": 2, "features": None}))
    assert (events[1]["features"], warnings) == ({"price": 2}, [])


def test_the_last_feature_of_an_event_is_never_its_label(tmp_path):
    event = {"id": 1, "features": {"x": 1, "class": "b"}}
    assert read(tmp_path, lines(event)) == ([event | {"id": "1", "label": None}], [])
    events, warnings = read(tmp_path, lines(event, {"id": 1, "target": "a"}))
    assert (events[1], warnings) == ({"id": "1", "features": None, "label": "a"}, [])
