"""The one owner of what is kept for a waiting event: it alone packs the parts, and unpacks them.

While a batch deals with an event, the learner and history have it in a slot. Otherwise it is bytes
in the join's log, which the join carries unopened. The names and the bytes are part of the format.
"""

from collections import ChainMap

import numpy as np

from bodl.core.features.deriver import Deriver
from bodl.core.join.label_join import LabelJoin
from bodl.core.join.plan import Recalled
from bodl.core.key_book import KeyBook
from bodl.learner import pending_bytes
from bodl.learner.learner import Learner
from bodl.learner.steps import NONE, Results, Steps
from bodl.native.arrays import Int32s, Int64s, grown
from bodl.native.byte_rows import ByteRows, from_structs, to_structs
from bodl.native.jit import kernel

HISTORY_PART, _EMITTED_PART = "history", "emitted"


@kernel
def _recall_emitted(rows: Int64s, slots: Int64s, predicted: Int32s, emitted: Int32s) -> None:
    for step, slot in enumerate(slots):
        if slot == NONE:
            continue
        if rows[step] != NONE:
            emitted[slot] = predicted[step] + 1
        elif emitted[slot]:
            predicted[step] = emitted[slot] - 1


class WaitingEvents:
    def __init__(self, join: LabelJoin) -> None:
        self._join = join
        self._emitted: Int32s = np.zeros(0, np.int32)  # By slot: 1 + the class emitted, or 0.
        self._keeps_emitted = False
        self.key_book = KeyBook()

    def load(self, recalled: Recalled, learner: Learner, deriver: Deriver) -> None:
        slots, parts, other_model, other_history = recalled
        if history := deriver.history:
            history.load_waiting(slots, parts[HISTORY_PART], slots[other_history])
        opened = ChainMap(self.key_book.unpacked(parts), parts)  # type: ignore[arg-type]
        pending = pending_bytes.with_records(learner.model.pending, slots, opened, other_model)
        if pending is not learner.model.pending:  # A new model must be bound again.
            learner.model = learner.model._replace(pending=pending)
        if parts[_EMITTED_PART].lengths.any():
            self._make_space()
            self._emitted[slots] = (
                to_structs(parts[_EMITTED_PART], self._emitted.dtype) * ~other_model
            )

    def recall_emitted(self, steps: Steps, results: Results) -> None:
        """Under a moving threshold, a late label is scored against the class that was emitted."""
        self._keeps_emitted = True
        self._make_space()
        _recall_emitted(steps.rows, steps.slots, results.predicted, self._emitted)

    def _make_space(self) -> None:
        if self._join.slots > len(self._emitted):
            self._emitted = grown(self._emitted, 2 * self._join.slots)

    def store(self, learner: Learner, deriver: Deriver) -> None:
        """Log the events that still wait, and empty the slots."""
        count, slots, parts = self._join.slots, self._join.waiting_slots(), {}
        if deriver.history:
            parts[HISTORY_PART] = deriver.history.export_waiting(slots)
        parts |= pending_bytes.export_records(learner.model.pending, slots)
        if deriver.history:
            parts = self.key_book.packed(parts)
        if self._keeps_emitted:
            parts[_EMITTED_PART] = from_structs(self._emitted[slots])
        self._join.store(parts)
        deriver.release(np.arange(count))
        pending_bytes.clear(learner.model.pending, count)
        self._emitted, self._keeps_emitted = self._emitted[:0], False


def translate(own: Deriver, other: Deriver, its_book: KeyBook, parts: dict[str, ByteRows]) -> None:
    """Make the other model's waiting events fit our history, which has absorbed the other's."""
    parts |= its_book.unpacked(parts)
    if own.history and other.history:
        parts[HISTORY_PART] = own.history.translated(other.history, parts[HISTORY_PART])
