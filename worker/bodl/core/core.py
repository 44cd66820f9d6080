"""Inputs in, outcomes out. The worker, `serve`, `evaluate` and the library all run this.

    join → derive → predict and learn → decide

The join comes first, because a label enters the history of the event that it is joined to.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from bodl.core.decide.decider import Decider
from bodl.core.features.deriver import DERIVE_SECTION, Deriver
from bodl.core.join.answers import FirstAnswers
from bodl.core.join.label_join import NO_LOCK, LabelJoin
from bodl.core.join.storage import load_join, save_join
from bodl.core.placeholders import without_placeholders
from bodl.core.processed import Processed
from bodl.core.settings import StreamSettings
from bodl.core.waiting import HISTORY_PART, WaitingEvents
from bodl.learner.learner import Learner
from bodl.learner.steps import Results, Steps
from bodl.read.batch import Features
from bodl.read.input_reader import Arrived
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.storage.embedded import BLOCKS_SECTION, embedded, with_embedded
from bodl.storage.row_log import RowLog

_BLOCKS_FREED_AT_ONCE = 16


class Peeked(NamedTuple):
    features: Features  # With the derived ones.
    results: Results  # By row. Those of one row last only until the core's next call.
    repeats: Sequence[FirstAnswers]


class Core:
    """Its results depend on the inputs and their order alone, and not on how they are batched."""

    def __init__(
        self, learner: Learner, stream: StreamSettings, blocks: BlockStore, model_number: int = 0
    ) -> None:
        self.blocks, self.model_number = blocks, model_number
        self.join, self.decider = LabelJoin(stream.join, blocks), Decider()
        self.learner_seconds = 0.0
        self._waiting, self._history_log = WaitingEvents(self.join), RowLog(blocks)
        self.use_model(learner)
        self.configure(stream)

    def use_model(self, learner: Learner) -> None:
        """Its history starts empty."""
        self.learner, kinds = learner, learner.settings.kinds
        self.deriver = Deriver(kinds, learner.settings.max_entities)
        self.join.has_time_field = bool(kinds.time_field)
        self.join.lasting_parts = {HISTORY_PART} if kinds.entities else set()

    def configure(self, stream: StreamSettings) -> None:
        self.stream, self.join.settings = stream, stream.join
        self.decider.configure(stream.answers)
        # A frozen model gains no class, but the join must know those of the labels that it keeps.
        keeps_labels = stream.join.corrections or stream.join.timeout_label is not None
        self._max_classes = stream.limits.max_classes if keeps_labels or not stream.frozen else 0

    @property
    def thresholds(self) -> dict[str, float]:
        """Those in force, by class: the fixed ones and those of the flag rates."""
        moving = {name: rate.threshold for name, rate in self.decider.flag_rates.items()}
        return {**self.learner.settings.thresholds, **moving}

    def step(
        self,
        arrived: Arrived,
        lock: AbstractContextManager[Any] = NO_LOCK,
        before_learning: Callable[[], None] | None = None,
    ) -> Processed:
        """Predict each event, and learn each label.

        `lock` is held while anything changes that `peek` reads, and never while a block is read.
        """
        inputs, times_ms, timestamps_ms, partitions = arrived
        learner, join = self.learner, self.join
        if partitions is None:
            partitions = np.full(len(inputs.ids), self.model_number)
        real = without_placeholders(inputs, join.settings)
        plan = join.plan(
            real, times_ms, timestamps_ms, partitions, learner.classes, self._max_classes, lock
        )
        with lock:
            if plan.recalled:
                self._waiting.load(plan.recalled, learner, self.deriver)
            steps = plan.steps
            if inputs.kinds is not None:
                steps = steps._replace(features=self.deriver.enrich(plan.noted, inputs.kinds))
            decisions = self.decider.begin(learner, steps, inputs.kinds, times_ms)
            if before_learning:
                before_learning()
            started = time.perf_counter()
            results, alerts = learner.process(
                steps,
                frozen=self.stream.frozen,
                watched=inputs.features,  # Alerts watch only the user's own features.
                pauses=decisions if self.stream.answers.explain else None,
                times_ms=times_ms,
            )
            self.learner_seconds += time.perf_counter() - started
            results = decisions.finish(results)
            repeats = join.answer(plan, results, learner.classes)
        if self.decider.flag_rates:
            self._waiting.recall_emitted(steps, results, plan.slots)
        if plan.slots:
            self._waiting.store(plan, learner, self.deriver)
            if join.log.dropped_blocks >= _BLOCKS_FREED_AT_ONCE:
                self.free_blocks()
        rejected, reasons = dict(sorted(plan.rejected.items())), decisions.reasons
        made = plan.steps, results, alerts, plan.positions, rejected, reasons, steps.features
        return Processed(inputs, *made, plan.scored, repeats)

    def peek(self, arrived: Arrived) -> Peeked:
        """What each record would get as the next event. Nothing changes, and no label is read."""
        inputs, learner = arrived.inputs, self.learner
        features = inputs.features
        if inputs.kinds is not None:
            features = self.deriver.peek(features, inputs.kinds)
        if features.rows == 1:
            results = learner.predict_one(features)
        else:
            results = learner.predict(Steps.in_order(features, [None] * features.rows))
        results = self.decider.peek(learner, results, arrived.times_ms)
        return Peeked(features, results, self.join.first_answers(inputs))

    def state(self, *, by_change: bool = False) -> dict[str, Section]:
        """It stands alone or, `by_change`, refers to `block_names` and costs what has changed."""
        sections = self.learner.state() | {
            "join": save_join(self.join, by_change=by_change),
            DERIVE_SECTION: self.deriver.state(self._history_log if by_change else None),
            "decide": self.decider.state(),
        }
        if not by_change:
            return sections | embedded(self.blocks, self.join.log.block_names)
        self.free_blocks()
        return sections

    def restore(self, sections: Mapping[str, Section]) -> None:
        """Into a new core, whose learner was made from the same sections."""
        with_embedded(self.blocks, sections)
        load_join(self.join, sections["join"])
        self.deriver.restore(sections[DERIVE_SECTION], self._history_log)
        self.decider.restore(sections["decide"])

    def replace_history(self, sections: Mapping[str, Section]) -> None:
        """Its blocks are in the snapshot or, if that is an older one of ours, in our store."""
        is_foreign = BLOCKS_SECTION in sections
        blocks = with_embedded(BlockStore(), sections) if is_foreign else self.blocks
        self.deriver.restore(sections[DERIVE_SECTION], RowLog(blocks), with_waiting=False)
        self._history_log.clear()

    @property
    def block_names(self) -> list[str]:
        return self.join.block_names + self._history_log.block_names

    def free_blocks(self) -> None:
        self.blocks.keep_only(set(self.block_names))
        self.join.log.dropped_blocks = 0
