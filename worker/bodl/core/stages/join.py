"""The join stage: from events and labels in order of arrival to the learner's steps."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from bodl.core.join.answers import FirstAnswers
from bodl.core.join.label_join import NO_LOCK, LabelJoin
from bodl.core.join.plan import Plan
from bodl.core.join.same_id import about_reused_ids
from bodl.core.join.storage import load_join, save_join
from bodl.core.placeholders import without_placeholders
from bodl.core.quality.diagnostics import JoinWatch
from bodl.core.quality.label_warnings import about_held_windows, about_sampling
from bodl.core.settings import JoinSettings, StreamSettings
from bodl.core.stages.stage import Stage
from bodl.learner.settings import ModelSettings
from bodl.learner.steps import Results
from bodl.read.inputs import Inputs
from bodl.read.merge import Batch
from bodl.sections import Section
from bodl.storage.blocks import BlockStore


class JoinStage(Stage):
    section = "join"
    setting_names = ("join",)

    def __init__(self, partition: int, blocks: BlockStore) -> None:
        self.table = LabelJoin(JoinSettings(), blocks)
        self._partition = partition
        self._watch = JoinWatch()

    def use_model(self, model: ModelSettings) -> None:
        self.table.has_time_field = bool(model.kinds.time_field)

    def configure(self, settings: StreamSettings) -> None:
        join = self.table.settings = settings.join
        # A frozen model gains no class, but the join must know those of the labels that it keeps.
        adds_classes = not settings.frozen or join.corrections or join.timeout_label is not None
        self._max_classes = settings.limits.max_classes if adds_classes else 0

    def join(
        self,
        batch: Batch,
        inputs: Inputs,
        times_ms: Sequence[int],
        classes: Sequence[str],
        lock: AbstractContextManager[Any] = NO_LOCK,
    ) -> Plan:
        partitions = batch.partitions
        if partitions is None:
            partitions = np.full(len(inputs.ids), self._partition)
        inputs = without_placeholders(inputs, self.table.settings)
        return self.table.plan(
            inputs, times_ms, batch.records.timestamps, partitions, classes, self._max_classes, lock
        )

    def answer(self, plan: Plan, results: Results, classes: Sequence[str]) -> list[FirstAnswers]:
        """Keep the answers that the plan's events got, and give those for its repeats."""
        self.table.answer_log.fill(plan.new_answers, results, classes)
        return self.table.answer_log.read(plan.first_answers)

    def state(self) -> Section:
        return save_join(self.table, by_change=False)

    def state_by_change(self) -> Section:
        return save_join(self.table, by_change=True)

    def restore(self, section: Section) -> None:
        load_join(self.table, section)

    @property
    def block_names(self) -> list[str]:
        return self.table.block_names

    @property
    def counters(self) -> dict[str, int]:
        return self.table.counters

    def warnings(self) -> dict[str, str | None]:
        table = self.table
        return {
            "unmatched-labels": self._watch.about_unmatched_labels(self.counters, table.unmatched),
            "labels-silent": about_held_windows(table.windows.held_events),
            "sampling": about_sampling(table.share, table.pending),
            "reused-ids": about_reused_ids(table.answer_log.reused_share, self.counters),
        }
