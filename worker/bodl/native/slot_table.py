"""A struct for each waiting event's slot, which goes to storage with the event."""

from typing import Any

import numpy as np

from bodl.native.arrays import Int64s, grown
from bodl.native.byte_rows import ByteRows, from_structs, to_structs


class SlotTable:
    def __init__(self, item: np.dtype[Any]) -> None:
        self.rows = np.zeros(1, item)  # The last serves events with no slot.

    def make_room(self, slots: int) -> None:
        if slots >= len(self.rows):
            self.rows = grown(self.rows[:-1], 2 * slots)

    def load(self, slots: Int64s, stored: ByteRows, blank: Int64s) -> None:
        """Those in the `blank` slots were made by another, and mean nothing here."""
        self.make_room(int(slots.max()) + 1)
        self.rows[slots], self.rows[blank] = to_structs(stored, self.rows.dtype), 0

    def export(self, slots: Int64s) -> ByteRows:
        self.make_room(int(slots.max(initial=0)) + 1)
        return from_structs(self.rows[slots])
