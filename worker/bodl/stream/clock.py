"""Event time, for the join: which records arrived longer ago than the timeout."""

from collections import deque
from typing import Any

_TICKS_PER_TIMEOUT = 1000
_WITNESS_RANGE = 2  # How many records apart two timestamps may be and still confirm each other.


class EventClock:
    """Moves only when two of three consecutive records agree that it should, and never back.

    So one wild timestamp neither expires everything nor stops the clock. Records are known by
    their number in order of arrival, which spares the join a timestamp for each.
    """

    def __init__(self) -> None:
        self.next_tick_ms = 0  # Records earlier than this need not be shown to `observe`.
        self.first_alive = 0  # Records with a lower number are past the timeout.
        self._ahead: tuple[int, int] | None = None  # An unconfirmed (timestamp, number).
        self._marks: deque[tuple[int, int]] = deque()  # Before this time came those below number.

    def observe(self, timestamp_ms: int, number: int, timeout_ms: int) -> None:
        witness, self._ahead = self._ahead, (timestamp_ms, number)
        if witness is None or number - witness[1] > _WITNESS_RANGE:
            return
        now_ms = min(timestamp_ms, witness[0])
        self._marks.append((self.next_tick_ms, witness[1]))
        tick_ms = max(1, timeout_ms // _TICKS_PER_TIMEOUT)
        self.next_tick_ms = (now_ms // tick_ms + 1) * tick_ms
        later = max(witness, self._ahead)
        self._ahead = later if later[0] >= self.next_tick_ms else None
        while self._marks and self._marks[0][0] <= now_ms - timeout_ms:
            self.first_alive = self._marks.popleft()[1]

    def facts(self) -> dict[str, Any]:
        return {
            "next_tick_ms": self.next_tick_ms,
            "first_alive": self.first_alive,
            "ahead": self._ahead,
            "marks": list(self._marks),
        }

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "EventClock":
        clock = cls()
        clock.next_tick_ms, clock.first_alive = facts["next_tick_ms"], facts["first_alive"]
        clock._ahead = facts["ahead"] and tuple(facts["ahead"])
        clock._marks.extend(map(tuple, facts["marks"]))
        return clock
