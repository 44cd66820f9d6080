"""The stream's present time, which no small group of timestamps can carry off.

In history, the time 0 stands for none.
"""

import numpy as np

from bodl.native.arrays import Struct
from bodl.native.jit import inlined
from bodl.read.batch import NO_TIME

LEAST_REACH_MS = 7 * 86_400_000
REACH_STEPS = 64  # The reach is this many usual steps from one event to the next, if that is more.
JUMP_EVENTS = 3  # So many events in a row beyond reach mean that time really has jumped.
LEAP_REACHES, LEAP_EVENTS = 16, 32  # A jump of more reaches than this takes more events.
WITNESSES = 7
LEAST_SLACK_MS = 3_600_000
FARTHEST_MS = 2**58

CLOCK_FIELDS = [
    ("now_ms", np.int64),  # The last time that was believed. 0 before any.
    ("usual_step_ms", np.float64),
    ("far_streak", np.int64),
    ("believed", np.int64),  # Times since the last jump.
    ("witnesses_ms", np.int64, WITNESSES),  # The latest of them.
    ("witnessed_ms", np.int64),  # Their median, which a few wrong ones do not move.
    ("slack_ms", np.int64),  # How far ahead of that a true time may be.
]


@inlined
def later(first_ms: int, second_ms: int) -> int:
    return int(max(first_ms, second_ms) if first_ms and second_ms else first_ms + second_ms)


@inlined
def earlier(first_ms: int, second_ms: int) -> int:
    return int(min(first_ms, second_ms) if first_ms and second_ms else first_ms + second_ms)


@inlined
def _is_known(time_ms: int) -> bool:
    return time_ms != NO_TIME and 0 < abs(time_ms) < FARTHEST_MS


@inlined
def reach_ms(clock: Struct) -> float:
    return max(float(LEAST_REACH_MS), REACH_STEPS * float(clock["usual_step_ms"]))


@inlined
def _is_believed(clock: Struct, time_ms: int) -> bool:
    reaches = abs(time_ms - clock["now_ms"]) / reach_ms(clock)
    is_leap = reaches > LEAP_REACHES and clock["believed"] >= LEAP_EVENTS
    has_jumped = clock["far_streak"] + 1 >= (LEAP_EVENTS if is_leap else JUMP_EVENTS)
    return bool(reaches <= 1 or clock["now_ms"] == 0 or has_jumped)


@inlined
def time_of(clock: Struct, time_ms: int) -> int:
    """The time that an event counts at: its own, or the present if its own is unknown or wild."""
    return time_ms if _is_known(time_ms) and _is_believed(clock, time_ms) else int(clock["now_ms"])


@inlined
def date(clock: Struct, time_ms: int, step: Struct) -> None:
    """Give a step at this time its present, and the ceiling for stored times."""
    is_jump = abs(time_ms - clock["witnessed_ms"]) > reach_ms(clock)
    step["present_ms"] = time_ms if is_jump else later(time_ms, clock["witnessed_ms"])
    step["ceiling_ms"] = step["present_ms"] + clock["slack_ms"] + LEAST_SLACK_MS


@inlined
def _witness(clock: Struct, time_ms: int) -> None:
    witnesses = clock["witnesses_ms"]
    for at in range(WITNESSES):
        if not clock["believed"] or at == clock["believed"] % WITNESSES:
            witnesses[at] = time_ms
    clock["believed"] += 1
    median, least = -FARTHEST_MS, time_ms
    for candidate in range(WITNESSES):
        before, least = 0, min(least, witnesses[candidate])
        for other in range(WITNESSES):
            before += witnesses[other] < witnesses[candidate]
        if before <= WITNESSES // 2:
            median = max(median, witnesses[candidate])
    clock["witnessed_ms"], clock["slack_ms"] = median, 4 * (median - least)


@inlined
def advance(clock: Struct, time_ms: int) -> None:
    if not _is_known(time_ms):
        return
    if not _is_believed(clock, time_ms):
        clock["far_streak"] += 1
        return
    if clock["now_ms"]:
        step, reach = float(abs(time_ms - clock["now_ms"])), reach_ms(clock)
        if step > reach:
            clock["believed"] = 0
        # A jump counts as one reach, so it takes a habit of jumps to widen the reach by much.
        clock["usual_step_ms"] += (min(step, reach) - clock["usual_step_ms"]) / (REACH_STEPS / 4)
    clock["now_ms"], clock["far_streak"] = time_ms, 0
    _witness(clock, time_ms)
