"""The one owner of what is kept for a waiting event: it alone packs the parts, and unpacks them.

While a batch deals with an event, the learner and history have it in a slot. Otherwise it is bytes
in the join's log, which the join carries unopened. The names and the bytes are part of the format.
"""

from collections import ChainMap
from collections.abc import Sequence

import numpy as np

from bodl.core.features.deriver import Deriver
from bodl.core.join.label_join import LabelJoin
from bodl.core.join.plan import Plan, Recalled
from bodl.core.key_book import KeyBook
from bodl.learner import pending_bytes
from bodl.learner.learner import Learner
from bodl.learner.steps import NONE, Results, Steps
from bodl.native.arrays import Int32s, Int64s, grown
from bodl.native.byte_rows import ByteRows, from_structs, to_structs
from bodl.native.jit import kernel
from bodl.read.batch import NO_TIME

HISTORY_PART, _EMITTED_PART, _TIME_PART = "history", "emitted", "time"


@kernel
def _recall_emitted(rows: Int64s, slots: Int64s, predicted: Int32s, emitted: Int32s) -> None:
    for step, slot in enumerate(slots):
        if slot == NONE:
            continue
        if rows[step] != NONE:
            emitted[slot] = predicted[step] + 1
        elif emitted[slot]:
            predicted[step] = emitted[slot] - 1


@kernel
def _find_event_times(
    own_ms: Int64s,
    now_ms: Int64s,
    positions: Int64s,
    rows: Int64s,
    slots: Int64s,
    kept_ms: Int64s,
    found: Int64s,
) -> None:
    for step, at in enumerate(positions):
        if rows[step] != NONE:
            found[step] = kept_ms[slots[step]] = now_ms[at] if own_ms[at] == NO_TIME else own_ms[at]
    for step, slot in enumerate(slots):
        if rows[step] == NONE:
            found[step] = kept_ms[slot]


class WaitingEvents:
    def __init__(self, join: LabelJoin) -> None:
        self._join = join
        self._emitted: Int32s = np.zeros(0, np.int32)  # By slot: 1 + the class emitted, or 0.
        self._keeps_emitted = False
        self._times_ms: Int64s = np.zeros(1, np.int64)  # By slot. The last takes those with none.
        self.key_book = KeyBook()

    def load(self, recalled: Recalled, learner: Learner, deriver: Deriver) -> None:
        slots, parts, other_model, other_history = recalled
        if history := deriver.history:
            history.load_waiting(slots, parts[HISTORY_PART], slots[other_history])
        opened = ChainMap(self.key_book.unpacked(parts), parts)  # type: ignore[arg-type]
        pending = pending_bytes.with_records(learner.model.pending, slots, opened, other_model)
        if pending is not learner.model.pending:  # A new model must be bound again.
            learner.model = learner.model._replace(pending=pending)
        self._make_space()
        times = parts[_TIME_PART]  # Format version 2 kept none.
        times_ms = to_structs(times, self._times_ms.dtype)
        self._times_ms[slots] = np.where(times.lengths, times_ms, NO_TIME)
        for owner, is_other in (learner, other_model), (deriver, other_history):
            for name, table in owner.slot_tables.items():
                table.load(slots, parts[name], slots[is_other])
        if parts[_EMITTED_PART].lengths.any():
            self._emitted[slots] = (
                to_structs(parts[_EMITTED_PART], self._emitted.dtype) * ~other_model
            )

    def recall_emitted(self, steps: Steps, results: Results) -> None:
        """Under a moving threshold, a late label is scored against the class that was emitted."""
        self._keeps_emitted = True
        self._make_space()
        _recall_emitted(steps.rows, steps.slots, results.predicted, self._emitted)

    def event_times(self, plan: Plan, times_ms: Sequence[int]) -> Int64s:
        """By step, the time of its event. One that came with none has the clock's."""
        self._make_space()
        own, found = np.array(times_ms, np.int64), np.empty(len(plan.positions), np.int64)
        places = plan.positions, plan.steps.rows, plan.steps.slots
        _find_event_times(own, plan.now_ms, *places, self._times_ms, found)
        return found

    def _make_space(self) -> None:
        if self._join.slots >= len(self._times_ms):
            self._times_ms = grown(self._times_ms, 2 * self._join.slots)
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
        parts[_TIME_PART] = from_structs(self._times_ms[slots])
        for name, table in (learner.slot_tables | deriver.slot_tables).items():
            parts[name] = table.export(slots)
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
