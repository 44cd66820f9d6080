"""Dumps of topics are merged as the topics are."""

import json

import pytest

from bodl.evaluation.side_files import SideMessage, with_side_files
from bodl.read.side_inputs import SideInput
from bodl_producers import SourceOptions, open_source
from bodl_producers.replay.schedule import Schedule, scheduled

START_S = 1_760_000_000


def merged(folder, events, logins, **keys):
    """Each record is its timestamp and its own time, in seconds. Gives each message's time."""
    for name, records in (("events", events), ("logins", logins)):
        lines = (
            {"ts": 1000 * (START_S + ts), "key": "a", "payload": {"user": "a", "at": START_S + at}}
            for ts, at in records
        )
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    given = {"file": str(folder / "logins.jsonl"), "join": {"user": "user"}, **keys}
    messages = with_side_files(
        open_source(str(folder / "events.jsonl"), SourceOptions(unlabelled=True)),
        lambda rows: scheduled(rows, Schedule(time_field="at")),
        [SideInput.of("context", given)],
        "at",
        pytest.fail,
    )
    kinds = {True: "login", False: "event"}
    return [f"{kinds[type(it) is SideMessage]} {it.time_ms // 1000 - START_S}" for it in messages]


def test_dumps_go_by_their_timestamps_although_an_event_is_sent_again(tmp_path):
    found = merged(tmp_path, [(10, 5), (20, 15), (22, 5)], [(18, 18)])
    assert found == ["event 10", "login 18", "event 20", "event 22"]


def test_one_wild_timestamp_does_not_show_later_records_to_earlier_events(tmp_path):
    found = merged(tmp_path, [(1, 1), (9999, 2), (3, 3), (6, 6), (7, 7)], [(5, 5)])
    assert found == ["event 1", "event 9999", "event 3", "login 5", "event 6", "event 7"]


def test_dumps_go_by_their_time_fields_if_all_have_one(tmp_path):
    found = merged(tmp_path, [(100, 1), (101, 3)], [(200, 2)], **{"time-field": "at"})
    assert found == ["event 1", "login 2", "event 3"]
