"""The derive stage: events gain their entities' history, their calendar and their words.

It follows the join, because a label enters the history of the event that it is joined to.
"""

import numpy as np

from bodl.core.features.deriver import DERIVE_SECTION, Deriver
from bodl.core.features.history.waiting import as_bytes, from_bytes
from bodl.core.join.label_join import HISTORY_PART
from bodl.core.join.plan import Plan, Recalled
from bodl.core.quality.diagnostics import about_evicted_entities
from bodl.core.stages.stage import Stage
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import Steps
from bodl.native.arrays import Int64s
from bodl.native.byte_rows import ByteRows
from bodl.read.inputs import Inputs
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.storage.row_log import RowLog


class DeriveStage(Stage):
    """Its settings, the kinds of the fields, are stored with the model."""

    section = DERIVE_SECTION

    def __init__(self, blocks: BlockStore) -> None:
        self._rows = RowLog(blocks)

    def use_model(self, model: ModelSettings) -> None:
        self.deriver = Deriver(model.kinds, model.max_entities)

    def derive(self, inputs: Inputs, plan: Plan) -> Steps:
        if inputs.kinds is None:
            return plan.steps
        features = self.deriver.enrich(plan.noted, inputs.kinds)
        return plan.steps._replace(features=features)

    def load_waiting(self, recalled: Recalled) -> None:
        if history := self.deriver.history:
            events = from_bytes(recalled.parts[HISTORY_PART], len(history.fields))
            for name in ("class_number", "label_number", "replaced_ms", "last_seen", "bins"):
                events[name][recalled.other_history] = 0  # This history has not counted them.
            history.load_waiting(recalled.slots, events)

    def export_waiting(self, slots: Int64s) -> dict[str, ByteRows]:
        history = self.deriver.history
        return {HISTORY_PART: as_bytes(history.export_waiting(slots))} if history else {}

    def translated(self, other: "DeriveStage", parts: dict[str, ByteRows]) -> None:
        """Make what the other exported fit this history, which has absorbed the other's."""
        own, theirs = self.deriver.history, other.deriver.history
        if own and theirs:
            events = from_bytes(parts[HISTORY_PART], len(own.fields))
            places = {name: number for number, name in enumerate(own.classes, 1)}
            numbers = np.array([0, *(places.get(name, 0) for name in theirs.classes)])
            events["class_number"] = numbers.take(events["class_number"], mode="clip")
            events["label_number"] = 0  # Its place among the entity's labels is no longer known.
            events["last_seen"] = events["bins"] = 0  # They were for the other's candidates.
            parts[HISTORY_PART] = as_bytes(events)

    def clear_waiting(self, slots: int) -> None:
        self.deriver.release(np.arange(slots))

    def state(self) -> Section:
        return self.deriver.state()

    def state_by_change(self) -> Section:
        return self.deriver.state(self._rows)

    def restore(self, section: Section) -> None:
        self.deriver.restore(section, self._rows)

    def replace_history(self, section: Section, blocks: BlockStore) -> None:
        """From another task or a file, whose blocks are not ours to refer to."""
        self.deriver.restore(section, RowLog(blocks), with_waiting=False)
        self._rows.clear()

    @property
    def block_names(self) -> list[str]:
        return self._rows.block_names

    def warnings(self) -> dict[str, str | None]:
        if not (history := self.deriver.history):
            return {}
        return {"entities-evicted": about_evicted_entities(history.evictions, history.max_entities)}
