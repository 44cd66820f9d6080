"""The present, in event time. No small group of records can move it, and it always comes back.

It is the median of the latest times, carried forward through the later ones for as long as each
follows the last by a step that is ordinary for this stream. On a steady stream that is simply the
latest time. A longer leap, forward or back, is believed once most of the latest records agree.
"""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Int64s, Structs, struct_of
from bodl.native.jit import inlined, subroutine
from bodl.read.batch import NO_TIME

FARTHEST_MS = 2**58  # Times are cut off here, so that no sum of their differences overflows.
WITNESSES = 1001

_REVIEW_RECORDS = 64  # The median is found this often, and more often in a young stream.
_STEP_MARGIN = 2  # An ordinary step is up to this many times the longest that was seen.
_LEAD_MARGIN = 4  # The present leads the median by at most this many times what the pace explains.

CLOCK = struct_of(np.int64, "now_ms", "step_ms", "limit_ms", "times", "reviewed_times")
WITNESS = struct_of(np.int64, "time_ms", "number")


class EventClock(NamedTuple):
    state: Structs  # One struct.
    witnesses: Structs  # A ring of the latest records that had a time.
    ordered: Int64s  # Not state.


def new_clock() -> EventClock:
    state = np.zeros(1, CLOCK)
    state["now_ms"] = NO_TIME
    return EventClock(state, np.zeros(WITNESSES, WITNESS), np.zeros(WITNESSES, np.int64))


@inlined
def observe(clock: EventClock, time_ms: int, number: int) -> int:
    """Take a record's time. Says which record is the first of the time that the clock moves to."""
    state = clock.state[0]
    witness = clock.witnesses[state["times"] % WITNESSES]
    witness["time_ms"], witness["number"] = time_ms, number
    state["times"] += 1
    if state["times"] - state["reviewed_times"] >= min(state["times"] // 16, _REVIEW_RECORDS):
        return _review(clock, number)
    if state["now_ms"] < time_ms <= min(state["now_ms"] + state["step_ms"], state["limit_ms"]):
        state["now_ms"] = time_ms
    return number


@inlined
def _sort(values: Int64s, count: int) -> None:
    """Shell's method, since Numba's own sort allocates."""
    for gap in (121, 40, 13, 4, 1):
        for start in range(gap, count):
            value, place = values[start], start
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value


@subroutine
def _present(clock: EventClock, count: int) -> int:
    """The pace is that of the second quarter, which wrong times on either side leave alone."""
    state, ordered = clock.state[0], clock.ordered
    _sort(ordered, count)
    quartile, middle, longest_ms = (count - 1) // 4, (count - 1) // 2, 0
    for place in range(quartile, middle):
        longest_ms = max(longest_ms, ordered[place + 1] - ordered[place])
    state["step_ms"] = _STEP_MARGIN * longest_ms
    state["limit_ms"] = ordered[middle] + _LEAD_MARGIN * 2 * (ordered[middle] - ordered[quartile])
    while middle + 1 < count and ordered[middle + 1] <= min(
        ordered[middle] + state["step_ms"], state["limit_ms"]
    ):
        middle += 1
    return int(ordered[middle])


@subroutine
def _review(clock: EventClock, number: int) -> int:
    state, witnesses = clock.state[0], clock.witnesses
    end, newest = int(state["times"]), int(state["reviewed_times"])
    first, state["reviewed_times"] = max(end - WITNESSES, 0), end
    for ordinal in range(first, end):
        clock.ordered[ordinal - first] = witnesses[ordinal % WITNESSES]["time_ms"]
    before_ms, now_ms = int(state["now_ms"]), _present(clock, end - first)

    if now_ms <= before_ms:
        # After a slow stretch the median lags too. It goes back only if the newest records do.
        behind = 0
        for ordinal in range(newest, end):
            behind += witnesses[ordinal % WITNESSES]["time_ms"] <= now_ms
        if before_ms - now_ms <= state["step_ms"] or 2 * behind <= end - newest:
            return number
        before_ms = 2 * now_ms - before_ms
    state["now_ms"] = now_ms
    for ordinal in range(first, end):
        if before_ms < witnesses[ordinal % WITNESSES]["time_ms"] <= now_ms:
            return int(witnesses[ordinal % WITNESSES]["number"])
    return number
