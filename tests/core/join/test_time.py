"""No small group of records moves the clock, and it comes back if a large one has."""

import random

import pytest

from bodl.core.join import clock, cohorts
from bodl.read.settings import FieldKinds
from tests.core.helpers import messages, model_bytes, new_task, restored

DAY = 86_400_000
START = 1_700_000_000_000
STEP = 60_000


def presents(times):
    one, found = clock.new_clock(), []
    for number, time_ms in enumerate(times):
        clock.observe(one, time_ms, number)
        found.append(int(one.state[0]["now_ms"]))
    return found


def steady(first, end):
    return [START + STEP * number for number in range(first, end)]


def test_on_a_steady_stream_the_present_is_the_latest_time():
    assert presents(steady(0, 1200))[10:] == steady(10, 1200)


@pytest.mark.parametrize("off", [DAY // 24, 200 * DAY, 10**15, -200 * DAY])
@pytest.mark.parametrize(("count", "apart"), [(2, 1), (200, 1), (200, 3_600_000)])
def test_a_group_of_wrong_times_does_not_move_it(off, count, apart):
    wild = [START + 1100 * STEP + off + apart * number for number in range(count)]
    found = presents([*steady(0, 1100), *wild])
    assert set(found[1099:]) == {START + 1099 * STEP}


def test_a_device_that_is_always_wrong_does_not_move_it():
    rng, right = random.Random(0), steady(0, 2500)
    found = presents(
        [it + 9 * DAY * (at > 100 and rng.random() < 0.3) for at, it in enumerate(right)]
    )
    assert all(it - 100 * STEP < now <= it for now, it in zip(found, right, strict=True))


@pytest.mark.parametrize("off", [30 * DAY, -30 * DAY])
def test_it_follows_the_majority_there_and_back(off):
    found = presents(
        [*steady(0, 1100), *(it + off for it in steady(1100, 2200)), *steady(2200, 3300)]
    )
    assert (found[2199], found[-1]) == (START + 2199 * STEP + off, START + 3299 * STEP)


def test_it_does_not_go_back_when_a_slow_stretch_follows_a_busy_one():
    busy = [START + 1200 * STEP + number for number in range(400)]
    found = presents([*steady(0, 1200), *busy, *steady(1201, 2400)])
    assert found == sorted(found) and found[-1] == START + 2399 * STEP


def payments(times, prefix=""):
    """One in 25 is reported 100 payments later."""
    records = []
    for number, time_ms in enumerate(times):
        records.append({"id": f"{prefix}{number}", "at": time_ms, "x": number % 25})
        if number >= 100 and number % 25 == 0:
            records.append({"id": f"{prefix}{number - 100}", "label": "1"})
    return records


def with_times(records):
    timestamps = []
    for record in records:
        timestamps.append(record.get("at") or timestamps[-1])
    return messages(records, timestamps=timestamps)


def reporting_task(timeout_steps=1000):
    kinds = FieldKinds(time_field="at")
    return new_task(kinds=kinds, timeout_label="0", label_timeout_s=timeout_steps * STEP / 1000)


@pytest.mark.parametrize(("count", "least"), [(2, 4990), (300, 4990), (1500, 4400)])
def test_learning_goes_on_after_events_from_the_future(count, least):
    """No reported event is taken for an honest one, and a restart among them changes nothing."""
    records = payments(steady(0, 6000))
    wild = [{"id": f"w{n}", "at": START + 200 * DAY + n, "x": 1} for n in range(count)]
    stream = with_times([*records[:2500], *wild, *records[2500:]])
    task, unbroken = reporting_task(), reporting_task()
    unbroken.process(stream)
    task.process(stream.cut(0, 2500 + count // 2))
    task = restored(task)
    task.process(stream.cut(2500 + count // 2))
    # Where a block of waiting events ends depends on the batches, so the snapshots may differ.
    assert (task.digest, task.counters) == (unbroken.digest, unbroken.counters)
    assert model_bytes(task) == model_bytes(unbroken) and task.learner.model_step >= least
    assert task.counters["expired_labels"] <= 4 * (count > clock.WITNESSES // 2)
    assert 990 < task.accounts.quality()["pending"] < 1010


def test_a_backfill_amid_live_events_closes_none_of_their_windows():
    task, live = reporting_task(3000), payments(steady(0, 5000))
    old = [{"id": f"old{n}", "at": START - 400 * DAY + n * DAY // 4, "x": 1} for n in range(1200)]
    task.process(with_times(live[:4500]))
    learned = task.learner.model_step
    task.process(with_times(old))
    assert task.learner.model_step == learned > 0
    task.process(with_times(live[4500:]))
    assert task.learner.model_step > learned and not task.counters["expired_labels"]


def test_a_stream_that_starts_again_from_an_earlier_time_is_learned():
    task = reporting_task(500)
    task.process(with_times(payments(steady(0, 4000))))
    learned = task.learner.model_step
    task.process(with_times(payments(steady(0, 3000), "again")))
    assert task.learner.model_step - learned > 2300


def test_events_that_follow_a_real_pause_wait_for_their_whole_timeout():
    task = new_task(label_timeout_s=2000 * STEP / 1000)
    times = [*steady(0, 1500), *steady(10_000, 11_500)]
    task.process(messages([{"id": n, "x": 1} for n in range(3000)], timestamps=times))
    assert (task.counters["expired_events"], task.accounts.quality()["pending"]) == (1500, 1500)


def test_the_cohorts_are_bounded_however_long_windows_are_held():
    task = reporting_task(10)
    task.process(with_times([{"id": n, "at": it} for n, it in enumerate(steady(0, 9000))]))
    rows = cohorts.live_cohorts(task.core.join.join.cohorts)
    assert len(rows) <= cohorts.MOST_COHORTS and rows["events"].sum() == 9000
