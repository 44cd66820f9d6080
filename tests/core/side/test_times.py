"""Side inputs, the merge and files read every form of a time as the events' own field does."""

import itertools
import json
from datetime import date, timedelta

import pytest

from bodl.evaluation.side_files import SideMessage, with_side_files
from bodl.read.settings import FieldKinds
from bodl.read.side_inputs import SideInput
from bodl_producers.replay.schedule import Schedule, scheduled
from tests.core.helpers import messages
from tests.core.side.helpers import batch_of, reloaded, seen, side, task_with

FORMS = {
    "iso": date.isoformat,
    "seconds": lambda day: (day - date(1970, 1, 1)).days * 86_400,
    "days": lambda day: (day - date(1970, 1, 1)).days,
    "digits": lambda day: int(f"{day:%Y%m%d}"),
    "digits as text": lambda day: f"{day:%Y%m%d}",
}
ISO, SECONDS = FORMS["iso"], FORMS["seconds"]
every_pair = pytest.mark.parametrize(
    ("ours", "theirs"),
    [pytest.param(FORMS[a], FORMS[b], id=f"{a}, {b}") for a, b in itertools.product(FORMS, FORMS)],
)
LOGINS = side("context", "logins", join={"who": "user"}, time_field="at")
TIMED = FieldKinds(time_field="t")
DAYS = [date(2025, 1, 1) + timedelta(days=it) for it in (0, 68, 69, 72)]


def login(at):
    return "logins", 0, {"who": "ann", "at": at}


def event(name, at):
    return "events", 0, {"id": name, "user": "ann", "x": 1, "t": at}


def features(times, cut=0):
    """Logins and events take turns. The task is stored and restored at the cut."""
    sent = [event(str(row), at) if row % 2 else login(at) for row, at in enumerate(times)]
    task = task_with(LOGINS, kinds=TIMED)
    found = seen(task, sent[:cut]) if cut else {}
    return found | seen(reloaded(task), sent[cut:])


def in_turn(ours, theirs):
    return [spell(day) for spell, day in zip([theirs, ours] * 2, DAYS, strict=True)]


@every_pair
def test_a_record_has_the_same_age_in_every_form(ours, theirs):
    expected = features(in_turn(ISO, ISO))
    assert expected != features([DAYS[1].isoformat(), *in_turn(ISO, ISO)[1:]])
    assert all(features(in_turn(ours, theirs), cut) == expected for cut in range(4))


@pytest.mark.parametrize("times", [(0, 100, 5000, 5060), (100, 86_400, 20_157, 90_000)])
def test_seconds_from_a_start_of_ones_own_stay_seconds(times):
    expected = features([2900 * 7 * 86_400 + it for it in times])  # The same hours of the week.
    assert all(features(times, cut) == expected for cut in range(4))


def test_such_seconds_are_refused_where_they_could_be_dates():
    task = task_with(LOGINS, kinds=TIMED)
    outputs = task.process_batch(batch_of(task, [event("a", 100), login(20250310)]))
    (letter,) = outputs.dead_letters.values
    assert b"cannot be told from dates" in letter


def merge_times(side_number, times):
    task = task_with(LOGINS, kinds=TIMED)
    return task.merge_times(side_number, messages([{"t": it, "at": it} for it in times]))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("side_number", [0, 1])
def test_the_merge_reads_every_form(form, side_number):
    assert merge_times(side_number, map(FORMS[form], DAYS)) == [1000 * SECONDS(it) for it in DAYS]


def test_the_merge_keeps_the_order_of_own_seconds_and_of_dates_around_1970():
    own = [0, 0.5, 3651, 3652, 20_157.5, 32_874, 100_000, 18_999_999]
    for times in (own, ["1969-12-31", "1970-01-02", "1970-08-30", "1975-01-01"]):
        assert (found := merge_times(1, times)) == sorted(set(found))


def order_in_files(folder, times):
    path = folder / "logins.jsonl"
    path.write_text("".join(json.dumps(login(it)[2]) + "\n" for it in times[::2]))
    given = {"file": str(path), "join": {"who": "user"}, "time-field": "at"}
    found = with_side_files(
        [{"id": str(it), "features": {"t": it}, "label": None} for it in times[1::2]],
        lambda rows: scheduled(rows, Schedule(time_field="t")),
        [SideInput.of("context", given)],
        "t",
        pytest.fail,
    )
    return [(type(it) is SideMessage, it.time_ms // 1000) for it in found]


@every_pair
def test_files_are_merged_alike_in_every_form(tmp_path, ours, theirs):
    expected = list(zip([True, False] * 2, map(SECONDS, DAYS), strict=True))
    assert order_in_files(tmp_path, in_turn(ours, theirs)) == expected


def test_files_keep_seconds_from_a_start_of_ones_own(tmp_path):
    times = [50, 100, 5000, 5060]
    assert [at for _, at in order_in_files(tmp_path, times)] == times


@every_pair
def test_a_label_is_held_until_its_time_in_every_form(ours, theirs):
    rows = [
        {"id": str(at), "features": {"t": ours(day), "end": theirs(DAYS[2])}, "label": "1"}
        for at, day in enumerate([*DAYS[:2], DAYS[3]])
    ]
    sent = scheduled(rows, Schedule(time_field="t", label_time_field="end"))
    assert [it.event["id"] for it in sent] == ["0", "1", "0", "1", "2", "2"]
