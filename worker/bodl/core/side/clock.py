"""Puts a batch's events and side records on one clock, however each input spells a time."""

from collections.abc import Sequence
from typing import Any

from bodl.read.habits import Habits, timed_rows
from bodl.read.input_reader import Arrived
from bodl.read.inputs import Rejection, RejectionCause
from bodl.read.side_inputs import SideInput
from bodl_schemas.times import TimeReading, small_unit


class BatchClock:
    def __init__(self, arrived: Arrived, habits: Habits | None, *, learns: bool) -> None:
        """There are no `habits` for a model that takes every number as it stands."""
        self.events_ms: Sequence[int] = arrived.times_ms
        self._unit = habits.time_unit if habits else "seconds"
        self._known_from = 0  # The position in the batch whose time showed the unit.
        if habits and (kinds := arrived.inputs.kinds):
            if (dated := habits.with_dates(kinds, learns=learns)) is not kinds:
                self.events_ms = dated.times_ms.tolist()
            if self._unit != habits.time_unit:
                self._unit, self._known_from = habits.time_unit, int(timed_rows(kinds)[0])

    def record_ms(self, time: TimeReading, at: int, side: SideInput, memory: dict[str, Any]) -> int:
        """Until an event has had a time, the input's own first decides. May raise Rejection."""
        unit = self._unit if at >= self._known_from else None
        unit = unit or memory.setdefault("time_unit", small_unit(time.seconds_ms))
        if unit == "seconds" and not time.is_in_order:
            raise Rejection(
                RejectionCause.UNDECODABLE,
                f"{side.time_field!r} is {time.seconds_ms // 1000}, and the app's times count "
                "seconds from a start of their own. From 19000000 on, those cannot be told from "
                f"dates such as 20250310. Send the times of the events and of {side.title} as ISO "
                "8601, or as seconds since 1970.",
            )
        return time.beside(unit)
