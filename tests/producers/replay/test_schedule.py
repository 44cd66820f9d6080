"""Labels are sent when they would have come, and never sooner."""

from datetime import timedelta

import pytest

from bodl_producers import SourceError
from bodl_producers.replay.schedule import Schedule, parse_delay, scheduled

START_S = 1_600_000_000


def rows(*seconds, labels=None, **columns):
    return [
        {
            "id": str(row),
            "features": {"At": None if time is None else START_S + time}
            | {name: values[row] for name, values in columns.items()},
            "label": labels[row] if labels else "a",
        }
        for row, time in enumerate(seconds)
    ]


def order(events, **options):
    """Such as "0 1 L0": two events, then the first one's label."""
    sent = scheduled(events, Schedule(time_field="at", **options))
    return " ".join(("" if it.event["features"] else "L") + it.event["id"] for it in sent)


@pytest.mark.parametrize(
    ("text", "delay"),
    [
        ("100", 100),
        ("+1_000", 1000),
        ("90s", timedelta(seconds=90)),
        ("1.5H", timedelta(minutes=90)),
    ],
)
def test_a_delay_is_rows_or_a_time(text, delay):
    assert parse_delay(text) == delay


@pytest.mark.parametrize("text", ["", "-1", "7 weeks", "1e3", "d", "9" * 20 + "d"])
def test_anything_else_is_refused(text):
    with pytest.raises(SourceError, match="rows, or a time"):
        parse_delay(text)


def test_a_label_comes_before_the_first_event_at_or_after_its_time():
    found = order(rows(0, 5, 9, 10, 30, 31), label_delay=timedelta(seconds=10))
    assert found == "0 1 2 L0 3 L1 L2 L3 4 5 L4 L5"


@pytest.mark.parametrize("wild", [10**9, -(10**9), None])
def test_one_wild_time_releases_no_label_and_times_never_fall(wild):
    events, delay = rows(0, 1, wild, 3, 4, 20, 21), timedelta(seconds=10)
    assert order(events, label_delay=delay).startswith("0 1 2 3 4 L0")
    times = [it.time_ms for it in scheduled(events, Schedule(time_field="at"))]
    assert times == sorted(times) and times[-1] == (START_S + 21) * 1000


def test_each_label_may_have_its_own_time_which_is_no_feature():
    events = rows(0, 10, 20, 30, known=[START_S + 25, START_S - 5, None, START_S + 99])
    assert order(events, label_time_field="known") == "0 1 L1 2 L0 3 L3"
    sent = scheduled(events, Schedule(time_field="at", label_time_field="known"))
    assert {name for it in sent for name in it.event["features"] or ()} == {"At"}


@pytest.mark.parametrize("delay", [0, 1])
def test_the_timeout_class_is_never_sent_but_is_still_the_truth(delay):
    events = rows(0, 1, 2, labels=["0", "1", 0.0])
    sent = list(scheduled(events, Schedule(label_delay=delay, timeout_label="0")))
    assert [it.event["label"] for it in sent if it.event["label"] is not None] == ["1"]
    assert [it.truth for it in sent if it.event["features"]] == ["0", "1", 0.0]


def test_a_label_has_the_key_of_its_event():
    sent = scheduled(rows(0, 1, card=[7.0, None]), Schedule(label_delay=5, key_field="Card"))
    assert [it.key for it in sent] == [b"7", b"1", b"7", b"1"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"label_delay": timedelta(days=1)}, "--time-field"),
        ({"key_field": "nobody"}, "--key names 'nobody'"),
        ({"time_field": "note"}, "Check --time-field"),
    ],
)
def test_a_field_that_cannot_serve_is_named(options, remedy):
    with pytest.raises(SourceError, match=remedy):
        list(scheduled(rows(0, note=["soon"]), Schedule(**options)))


@pytest.mark.parametrize("count", [2, 300, 1500])
def test_a_group_of_rows_from_the_future_does_not_stop_the_labels(count):
    seconds = [*range(3000), *[10**7] * count, *range(3000, 7000)]
    schedule = Schedule(time_field="at", label_delay=timedelta(seconds=10))
    sent = list(scheduled(rows(*seconds), schedule))[-2000 - count :][:2000]
    assert sum(it.event["features"] is None for it in sent) == pytest.approx(1000, abs=20)
    assert all(it.time_ms < (START_S + 7000) * 1000 for it in sent)
