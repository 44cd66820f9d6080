"""The stream's present time, which no single timestamp can carry off."""

import numpy as np

from bodl.native.arrays import Struct
from bodl.native.jit import inlined

LEAST_REACH_MS = 7 * 86_400_000
REACH_STEPS = 64  # The reach is this many usual steps from one event to the next, if that is more.
JUMP_EVENTS = 3  # So many events in a row beyond reach mean that time really has jumped.

CLOCK_FIELDS = [
    ("now_ms", np.int64),  # The last time that was believed. 0 before any.
    ("usual_step_ms", np.float64),
    ("far_streak", np.int64),
]


@inlined
def reach_ms(clock: Struct) -> float:
    return max(float(LEAST_REACH_MS), REACH_STEPS * float(clock["usual_step_ms"]))


@inlined
def _is_believed(clock: Struct, time_ms: int) -> bool:
    near = abs(time_ms - clock["now_ms"]) <= reach_ms(clock)
    return bool(near or clock["now_ms"] == 0 or clock["far_streak"] + 1 >= JUMP_EVENTS)


@inlined
def time_of(clock: Struct, time_ms: int) -> int:
    """The time that an event counts at: its own, or the present if its own is unknown or wild."""
    return time_ms if time_ms >= 0 and _is_believed(clock, time_ms) else int(clock["now_ms"])


@inlined
def advance(clock: Struct, time_ms: int) -> None:
    if time_ms < 0:
        return
    if not _is_believed(clock, time_ms):
        clock["far_streak"] += 1
        return
    if clock["now_ms"]:
        # A jump counts as one reach, so it takes a habit of jumps to widen the reach by much.
        step = min(float(abs(time_ms - clock["now_ms"])), reach_ms(clock))
        clock["usual_step_ms"] += (step - clock["usual_step_ms"]) / (REACH_STEPS / 4)
    clock["now_ms"], clock["far_streak"] = time_ms, 0
