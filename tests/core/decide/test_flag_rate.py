"""A flag rate keeps to its share as the scores drift, and lets a burst through."""

import numba
import numpy as np
import pytest

from bodl.core.decide.flag_rate import FlagRate
from bodl.core.join.clock import new_clock, observe
from bodl.core.settings import AnswerSettings
from bodl.errors import SettingsError
from tests.core.helpers import (
    delayed,
    learnable,
    messages,
    new_task,
    predictions,
    restored,
    saved,
)

PER_HOUR, HOUR_MS = 400, 3_600_000
WEEK = 7 * 24 * PER_HOUR


@numba.njit
def by_the_clock(clock, times_ms):
    now_ms = np.empty_like(times_ms)
    for number, time_ms in enumerate(times_ms):
        now_ms[number] = clock.state[0]["now_ms"]
        observe(clock, time_ms, number)
    return now_ms


def flags(scores, times_ms, share=0.01, batch=5000):
    times_ms = by_the_clock(new_clock(), times_ms)
    rate, found, at = FlagRate(share), [], 0
    while at < len(scores):
        count = rate.span(times_ms[at : at + batch])
        found.append(scores[at : at + count] >= np.float64(rate.threshold))
        rate.add(scores[at : at + count])
        at += count
    return np.concatenate(found)


def stream(weeks, drift=0.0):
    log_odds = np.random.default_rng(0).normal(-6, 1, weeks * WEEK)
    log_odds += np.linspace(0, drift, len(log_odds))
    times_ms = 1_700_000_000_000 + np.arange(len(log_odds)) * (HOUR_MS // PER_HOUR)
    return (1 / (1 + np.exp(-log_odds))).astype(np.float32), times_ms


@pytest.mark.parametrize("drift", [-3, 0, 3])
@pytest.mark.parametrize("clock", ["running", "stopped", "wild"])
def test_every_week_is_within_a_tenth_of_the_share(drift, clock):
    scores, times_ms = stream(4, drift)
    if clock == "stopped":
        times_ms[:] = times_ms[0]
    if clock == "wild":
        times_ms[5::997], times_ms[11::1009] = 10**17, -1
    weekly = flags(scores, times_ms).reshape(4, WEEK).mean(axis=1)
    assert weekly == pytest.approx([0.01] * 4, rel=0.1)


@pytest.mark.parametrize("minute", [0, 30, 59])
def test_a_burst_is_flagged_in_full_for_an_hour(minute):
    scores, times_ms = stream(2)
    start = WEEK + minute * PER_HOUR // 60
    burst = slice(start, start + PER_HOUR)
    scores[burst] = np.random.default_rng(1).uniform(0.2, 0.9, PER_HOUR)  # Four days' budget.
    assert flags(scores, times_ms)[burst].all()


@pytest.mark.parametrize("hours_off", [-4800, -5, 2, 23, 4800])
@pytest.mark.parametrize(("group", "every"), [(2, 50), (10, 1000)])
def test_groups_of_wrong_times_do_not_end_the_hour_of_a_burst(group, every, hours_off):
    scores, times_ms = stream(2)
    burst = slice(WEEK, WEEK + PER_HOUR)
    scores[burst] = np.random.default_rng(1).uniform(0.2, 0.9, PER_HOUR)
    times_ms[(np.arange(len(times_ms)) - WEEK - 50) % every < group] += hours_off * HOUR_MS
    assert flags(scores, times_ms)[burst].all()


@pytest.mark.parametrize("group", [2, 200])
def test_times_from_tomorrow_do_not_freeze_the_threshold(group):
    scores, times_ms = stream(2)
    scores[WEEK:] *= 3
    next_day = slice(WEEK, WEEK + 24 * PER_HOUR)
    control = flags(scores, times_ms)[next_day].mean()
    times_ms[WEEK - group : WEEK] += 23 * HOUR_MS
    assert flags(scores, times_ms)[next_day].mean() == pytest.approx(control, rel=0.15)


def test_batches_change_no_flag():
    scores, times_ms = (column[:30_000] for column in stream(1, 3))
    times_ms[::7], times_ms[20_000:20_100] = -1, 0
    assert np.array_equal(flags(scores, times_ms), flags(scores, times_ms, batch=37))


def test_a_task_flags_its_share_and_scores_what_it_emitted():
    events = learnable(6000)
    for event in events[::7]:
        event["label"] = "low"
    values = delayed(events, 200)
    records = messages(values, timestamps=range(10**12, 10**12 + 20_000 * len(values), 20_000))
    whole, pieced = (new_task(flag_rates={"high": 0.1}) for _ in "ab")
    found = [each["prediction"] for each in predictions(whole.process(records))]
    assert found[2000:].count("high") == pytest.approx(400, rel=0.15)
    right = sum(one == event["label"] for one, event in zip(found, events, strict=True))
    assert whole.counters["correct"] == right and 0.5 < whole.core.thresholds["high"] < 1

    for start in range(0, len(values), 2311):
        pieced = restored(pieced)
        pieced.process(records.cut(start, start + 2311))
    assert pieced.digest == whole.digest and saved(pieced) == saved(whole)


@pytest.mark.parametrize("rates", [{"a": 0}, {"a": 1}, {"a": float("nan")}, {"a": 0.6, "b": 0.6}])
def test_a_share_that_cannot_be_met_is_refused(rates):
    with pytest.raises(SettingsError, match="flag rate"):
        AnswerSettings(flag_rates=rates)
