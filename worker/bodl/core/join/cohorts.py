"""When the join's records arrived, in event time.

A cohort is the records of one tick of the clock. Records are known by their number in order of
arrival, which spares the join a time for each. The last cohort is open, and takes all that come.
"""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Int64s, Structs, struct_of
from bodl.native.jit import inlined, subroutine
from bodl.read.batch import NO_TIME

MOST_COHORTS = 4096  # Then the older half are merged in pairs.
_TICKS_PER_TIMEOUT = 1000
_LEAPS_PER_TIMEOUT = 16
_YEAR_MS = 365 * 86_400_000  # No stream pauses for so long beyond its timeout.

COHORT = struct_of(
    np.int64,
    "first_number",
    "time_ms",  # They came before this time.
    "timestamp_ms",  # The messages' own at that time.
    "is_void",  # Nothing can be concluded from their silence.
    "events",  # Those that wait.
    "labels",  # Those of them that have a real label.
)
TIMELINE = struct_of(
    np.int64,
    "first",
    "last",
    "now_ms",  # These two are as of the last tick.
    "timestamp_ms",
    "first_early",  # An early label with a lower number has waited long enough.
    "first_kept",  # Likewise an event that has been learned.
    "back_number",  # The first record since the clock went back, while that is in doubt. Else 0.
    "is_shifted",  # The cohorts were moved along with an impossible leap forward.
)


class Cohorts(NamedTuple):
    state: Structs  # One struct.
    rows: Structs


def cohorts_of(rows: Structs) -> Cohorts:
    cohorts = Cohorts(np.zeros(1, TIMELINE), np.zeros(MOST_COHORTS + MOST_COHORTS // 8, COHORT))
    cohorts.rows[: len(rows)], cohorts.state["last"] = rows, len(rows) - 1
    return cohorts


def new_cohorts() -> Cohorts:
    cohorts = cohorts_of(np.zeros(1, COHORT))
    cohorts.state["now_ms"] = cohorts.rows["time_ms"][0] = NO_TIME
    return cohorts


def live_cohorts(cohorts: Cohorts) -> Structs:
    return cohorts.rows[cohorts.state[0]["first"] : cohorts.state[0]["last"] + 1]


def cohorts_at(cohorts: Cohorts, numbers: Int64s, field: str) -> Int64s:
    """That field of each record's cohort."""
    rows = live_cohorts(cohorts)
    values: Int64s = rows[field][np.searchsorted(rows["first_number"][1:], numbers, side="right")]
    return values


@inlined
def tick_ms(timeout_ms: int) -> int:
    return max(1, timeout_ms // _TICKS_PER_TIMEOUT)


@inlined
def leap_ms(timeout_ms: int) -> int:
    """A part of the timeout that is too long to be overlooked."""
    return timeout_ms // _LEAPS_PER_TIMEOUT + tick_ms(timeout_ms)


@inlined
def place_of(cohorts: Cohorts, number: int) -> int:
    low, high = int(cohorts.state[0]["first"]), int(cohorts.state[0]["last"])
    if cohorts.rows[high]["first_number"] <= number:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        if cohorts.rows[middle]["first_number"] <= number:
            low = middle
        else:
            high = middle - 1
    return low


@inlined
def tally(cohorts: Cohorts, number: int, events: int, labels: int) -> None:
    cohort = cohorts.rows[place_of(cohorts, number)]
    cohort["events"] += events
    cohort["labels"] += labels


@inlined
def age_ms(cohorts: Cohorts, place: int) -> int:
    return int(cohorts.state[0]["now_ms"] - cohorts.rows[place]["time_ms"])


@inlined
def is_hurried(cohorts: Cohorts, place: int) -> bool:
    """Whether event time has outrun the messages' timestamps since then, as in a bulk load."""
    passed_ms = cohorts.state[0]["timestamp_ms"] - cohorts.rows[place]["timestamp_ms"]
    return bool(2 * passed_ms < age_ms(cohorts, place))


@inlined
def ends_tick(cohorts: Cohorts, now_ms: int, timeout_ms: int) -> bool:
    end_ms = cohorts.rows[cohorts.state[0]["last"]]["time_ms"]
    return bool(now_ms >= end_ms or now_ms < end_ms - leap_ms(timeout_ms))


@subroutine
def _make_room(cohorts: Cohorts) -> None:
    state, rows = cohorts.state[0], cohorts.rows
    count = state["last"] - state["first"] + 1
    if count < MOST_COHORTS and state["last"] + 1 < len(rows):
        return
    merged_end = state["first"] + (MOST_COHORTS // 2 if count >= MOST_COHORTS else 0)
    last = -1
    for place in range(state["first"], state["last"] + 1):
        if place < merged_end and (place - state["first"]) % 2:
            later, merged = rows[place], rows[last]
            merged["time_ms"] = max(merged["time_ms"], later["time_ms"])
            merged["timestamp_ms"] = later["timestamp_ms"]
            merged["is_void"] |= later["is_void"]
            merged["events"] += later["events"]
            merged["labels"] += later["labels"]
        else:
            last += 1
            rows[last] = rows[place]
    state["first"], state["last"] = 0, last


@subroutine
def _follow_impossible_leap(
    cohorts: Cohorts, now_ms: int, timestamp_ms: int, longest_ms: int
) -> None:
    """A clock that is wrong by years, as in another unit, ages nothing on its way there or back."""
    state, rows = cohorts.state[0], cohorts.rows
    step_ms = now_ms - state["now_ms"]
    if step_ms > longest_ms or (state["is_shifted"] and step_ms < -longest_ms):
        state["is_shifted"] = now_ms - rows[state["first"]]["time_ms"] > longest_ms
        for place in range(state["first"], state["last"] + 1):
            if abs(now_ms - rows[place]["time_ms"]) > longest_ms:
                rows[place]["time_ms"] += step_ms
                rows[place]["timestamp_ms"] += timestamp_ms - state["timestamp_ms"]


@subroutine
def begin_tick(
    cohorts: Cohorts, now_ms: int, timestamp_ms: int, number: int, timeout_ms: int
) -> None:
    """Records from this number on are of the new tick. The caller tallies them there."""
    state, rows = cohorts.state[0], cohorts.rows
    if state["now_ms"] != NO_TIME:
        _follow_impossible_leap(cohorts, now_ms, timestamp_ms, timeout_ms + _YEAR_MS)
    if state["now_ms"] != NO_TIME and number > rows[state["last"]]["first_number"]:
        _make_room(cohorts)
        state["last"] += 1
        cohort = rows[state["last"]]
        cohort["first_number"] = number
        cohort["is_void"] = cohort["events"] = cohort["labels"] = 0
    cohort, step_ms = rows[state["last"]], tick_ms(timeout_ms)
    if now_ms < state["now_ms"]:
        state["back_number"] = cohort["first_number"]
    cohort["time_ms"], cohort["timestamp_ms"] = (now_ms // step_ms + 1) * step_ms, timestamp_ms
    state["now_ms"], state["timestamp_ms"] = now_ms, timestamp_ms


@subroutine
def _void_the_future(cohorts: Cohorts, arrivals: int, timeout_ms: int) -> None:
    """The clock went back. Either those records were wrong that lie ahead, or the present ones are.

    The smaller group gives way, so a backfill amid live events closes none of their windows.
    """
    state, rows = cohorts.state[0], cohorts.rows
    first, end = int(state["first"]), place_of(cohorts, state["back_number"])
    while first < end and -age_ms(cohorts, first) <= leap_ms(timeout_ms):
        first += 1
    ahead = rows[end]["first_number"] - rows[first]["first_number"]
    if arrivals - state["back_number"] >= ahead:
        for place in range(first, end):
            if -age_ms(cohorts, place) > leap_ms(timeout_ms):
                rows[place]["time_ms"], rows[place]["is_void"] = rows[end]["time_ms"], 1
                rows[place]["timestamp_ms"] = rows[end]["timestamp_ms"]
        state["back_number"] = 0


@subroutine
def let_age(cohorts: Cohorts, arrivals: int, timeout_ms: int, kept_ms: int) -> None:
    """After each tick."""
    state, rows = cohorts.state[0], cohorts.rows
    if state["back_number"]:
        _void_the_future(cohorts, arrivals, timeout_ms)
    place = place_of(cohorts, state["first_kept"])
    while age_ms(cohorts, place) >= kept_ms:
        place += 1
        state["first_kept"] = rows[place]["first_number"]
    # Labels that were loaded ahead of their events wait by the timestamps too.
    place = place_of(cohorts, state["first_early"])
    while age_ms(cohorts, place) >= timeout_ms and not is_hurried(cohorts, place):
        place += 1
        state["first_early"] = rows[place]["first_number"]
    needed = place_of(cohorts, min(state["first_kept"], state["first_early"]))
    while state["first"] < needed and not rows[state["first"]]["events"]:
        state["first"] += 1
