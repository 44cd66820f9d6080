"""Inputs in, outcomes out. The worker, `serve`, `evaluate` and the library all run this.

    join → derive → predict and learn → decide

The join comes first, because a label enters the history of the event that it is joined to.
"""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from bodl.core.decide.batch import BatchDecisions
from bodl.core.decide.decider import Decider
from bodl.core.features.deriver import DERIVE_SECTION, Deriver
from bodl.core.features.history import HistoryLog
from bodl.core.join.answers import FirstAnswers
from bodl.core.join.label_join import NO_LOCK, LabelJoin
from bodl.core.join.storage import load_join, save_join
from bodl.core.key_book import KeyBook
from bodl.core.placeholders import without_placeholders, without_unknown_outcomes
from bodl.core.processed import Processed
from bodl.core.reasons import TYPICAL_SECTION, TypicalEvents
from bodl.core.settings import StreamSettings
from bodl.core.side.entries import extended
from bodl.core.side.joiner import SideJoiner
from bodl.core.target import target_of
from bodl.core.waiting import HISTORY_PART, WaitingEvents
from bodl.drift import Alert
from bodl.learner.decision import decided
from bodl.learner.learner import Learner
from bodl.learner.steps import NONE, Results, Steps
from bodl.read.batch import Features
from bodl.read.habits import HABITS_SECTION, Habits
from bodl.read.input_reader import Arrived
from bodl.read.inputs import Inputs
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.storage.embedded import BLOCKS_SECTION, embedded, with_embedded
from bodl_schemas.ids import folded_ids

_KEY_BOOK = "key_book"
_BLOCKS_FREED_AT_ONCE = 16
_SPARE_SLOTS, _SLOTS_PER_EVENT, _MOST_SLOTS = 1024, 4, 2**18


class Peeked(NamedTuple):
    features: Features  # With the derived ones.
    results: Results  # By row. Those of one row last only until the core's next call.
    repeats: Sequence[FirstAnswers]
    inputs: Inputs  # Settled.


def _with_rows(inputs: Inputs) -> Features:
    return extended(inputs.features, inputs.joined.fields) if inputs.joined else inputs.features


def _with_context(features: Features, inputs: Inputs) -> Features:
    return extended(features, inputs.joined.context) if inputs.joined else features


class Core:
    """Its results depend on the inputs and their order alone, and not on how they are batched."""

    # Storing costs much the same for one event as for a thousand. So a caller whose batches are
    # single records has the events left in their slots, and stored many at a time.
    stores_every_batch = True

    def __init__(
        self, learner: Learner, stream: StreamSettings, blocks: BlockStore, model_number: int = 0
    ) -> None:
        self.blocks, self.model_number = blocks, model_number
        self.target = target = target_of(learner.settings)
        self.join = LabelJoin(stream.join, blocks, model_number, target.label_texts())
        self.decider = Decider(target.decisions)
        self.learner_seconds, self.habits = 0.0, Habits()
        self._waiting, self.history_log = WaitingEvents(self.join), HistoryLog(blocks)
        self.side_joiner, self.typical = SideJoiner(blocks, model_number), TypicalEvents()
        self.use_model(learner)
        self.configure(stream)

    def use_model(self, learner: Learner) -> None:
        """Its history starts empty."""
        self.learner, settings = learner, learner.settings
        self.use_deriver(Deriver(settings.kinds, settings.max_entities, settings.regression))

    def use_deriver(self, deriver: Deriver) -> None:
        """It takes the learner's field kinds, and keeps the history of the fields that stay."""
        self.deriver, kinds = deriver, self.learner.settings.kinds
        deriver.use_kinds(kinds, self.learner.settings.max_entities)
        deriver.configure(self.join.settings)
        self.join.has_time_field = bool(kinds.time_field)
        self.join.lasting_parts = {HISTORY_PART} if self.deriver.history else set()

    def configure(self, stream: StreamSettings) -> None:
        self.target.check(stream)
        self.stream, self.join.settings = stream, stream.join
        self.deriver.configure(stream.join)
        self.decider.configure(stream.answers)
        self.side_joiner.configure(stream, self.learner.settings.kinds, self.habits)
        model = self.learner.settings
        named = stream.classes((*model.thresholds, *model.class_weights))
        self.habits.know_classes((*self.learner.classes, *named))
        # A frozen model gains no class, but the join must know those of the labels that it keeps.
        keeps_labels = stream.join.corrections or stream.join.timeout_label is not None
        self._max_classes = stream.limits.max_classes if keeps_labels or not stream.frozen else 0

    def take_habits(self, sections: Mapping[str, Section]) -> None:
        """Those of the model in these sections. `configure` must follow."""
        has_any = HABITS_SECTION in sections
        self.habits = Habits.from_state(sections[HABITS_SECTION]) if has_any else Habits()

    def settled(self, inputs: Inputs, *, learns: bool = False) -> Inputs:
        """With each value in the one spelling that the model knows it by."""
        if learns:
            inputs = self.target.with_labels(inputs, self.habits, self.stream.join.unknown_label)
        if self.stream.fields.literal or self.stream.readings.verbatim_values:
            return inputs
        features, kinds = self.habits.with_numbers(inputs.features, learns=learns), inputs.kinds
        if kinds and self.join.has_time_field:
            kinds = self.habits.with_dates(kinds, learns=learns)
        is_same = features is inputs.features and kinds is inputs.kinds
        return inputs if is_same else inputs._replace(features=features, kinds=kinds)

    def _taken_in(self, arrived: Arrived) -> Arrived:
        inputs = self.settled(arrived.inputs, learns=True)
        if inputs.kinds and inputs.kinds is not arrived.inputs.kinds:
            arrived = arrived._replace(times_ms=inputs.kinds.times_ms.tolist())
        return arrived if inputs is arrived.inputs else arrived._replace(inputs=inputs)

    def join_ids(self, ids: list[str]) -> list[str]:
        """As the join knows them. Outputs keep each id as it was sent."""
        return ids if self.stream.readings.verbatim_ids or not any(ids) else folded_ids(ids)

    def _by_join_ids(self, inputs: Inputs) -> Inputs:
        ids = self.join_ids(inputs.ids)
        return inputs if ids is inputs.ids else inputs._replace(ids=ids)

    @property
    def thresholds(self) -> dict[str, float]:
        """Those in force, by class: the fixed ones and those of the flag rates."""
        moving = {name: rate.threshold for name, rate in self.decider.flag_rates.items()}
        return {**self.learner.settings.thresholds, **moving}

    def records_without_waiting(self) -> int:
        """How many records `step` can take now without waiting for a fit of the trees. Maybe 0."""
        if self.stream.frozen:
            return sys.maxsize
        return self.learner.fits.records_without_waiting(self.learner.model, self.join.pending)

    @property
    def fits_cpu_s(self) -> float:
        return self.learner.fits.fitter.cpu_s

    def step(
        self,
        arrived: Arrived,
        lock: AbstractContextManager[Any] = NO_LOCK,
        before_learning: Callable[[], None] | None = None,
    ) -> Processed:
        """Predict each event, and learn each label.

        `lock` is held while anything changes that `peek` reads, and never while a block is read.
        """
        with lock:
            arrived = self._taken_in(arrived)
        inputs, times_ms, timestamps_ms, partitions = arrived
        learner, join = self.learner, self.join
        real = without_placeholders(self._by_join_ids(inputs), join.settings)
        real = without_unknown_outcomes(real, self.stream)
        clock_ms = times_ms or timestamps_ms
        plan = join.plan(
            real, clock_ms, timestamps_ms, partitions, learner.columns, self._max_classes, lock
        )
        with lock:
            if plan.recalled:
                self._waiting.load(plan.recalled, learner, self.deriver)
            steps = self._derived(inputs, plan.steps, plan.noted)
            decisions = self.decider.begin(learner, self.typical, steps, inputs.kinds, plan.now_ms)
            if before_learning:
                before_learning()
            results, alerts = self._learn(arrived, steps, decisions)
            repeats = join.answer(plan, results, learner.columns, steps.owners)
        if self.decider.flag_rates:
            self._waiting.recall_emitted(steps, results)
        event_times_ms = self._waiting.event_times(plan, clock_ms)
        most = min(_SPARE_SLOTS + _SLOTS_PER_EVENT * join.pending, _MOST_SLOTS)
        if self.stores_every_batch or join.slots > most:
            self.store_waiting()
        rejected = dict(sorted(plan.rejected.items()))
        made = results, alerts, plan.positions, rejected, decisions.reasons if decisions else {}
        return Processed(
            inputs, plan.steps, *made, steps.features, plan.scored, repeats, event_times_ms
        )

    @property
    def needs_every_event(self) -> bool:
        """Otherwise the join has nothing to decide about a record with no id."""
        return self.stream.join.timeout_label is not None or bool(self.decider.flag_rates)

    def step_unjoined(self, arrived: Arrived) -> tuple[Results, list[Alert]]:
        """A quicker `step` for events with no id, unless the core `needs_every_event`."""
        arrived = self._taken_in(arrived)
        inputs = arrived.inputs
        steps = Steps.in_order(inputs.features, inputs.labels, inputs.weights)
        return self._learn(arrived, self._derived(inputs, steps, steps), None)

    def _derived(self, inputs: Inputs, steps: Steps, noted: Steps) -> Steps:
        if inputs.kinds is None and inputs.joined is None:
            return steps
        features = _with_rows(inputs)
        if inputs.kinds is not None:
            features = self.deriver.enrich(noted._replace(features=features), inputs.kinds)
        features = _with_context(features, inputs)
        if self.deriver.history:
            self.key_book.enter(features.keys)
        return self._signed(steps._replace(features=features), inputs)

    def _signed(self, steps: Steps, inputs: Inputs) -> Steps:
        """Whatever keeps a record must know whose it is, to be able to erase it."""
        if (kinds := inputs.kinds) is None:
            return steps
        if (windows := steps.open_windows) and len(slots := windows.slots):
            heard = self.deriver.owners(np.full(len(slots), NONE), slots, kinds)
            steps = steps._replace(open_windows=windows._replace(owners=heard))
        return steps._replace(owners=self.deriver.owners(steps.rows, steps.slots, kinds))

    def _learn(
        self, arrived: Arrived, steps: Steps, decisions: BatchDecisions | None
    ) -> tuple[Results, list[Alert]]:
        learner, started = self.learner, time.perf_counter()
        self.typical.begin(steps, arrived.inputs.kinds)
        results, alerts = learner.process(
            steps,
            frozen=self.stream.frozen,
            watched=arrived.inputs.features,  # Alerts watch only the user's own features.
            pauses=decisions if self.stream.answers.explain else None,
            times_ms=arrived.times_ms,
        )
        self.typical.reach()
        self.learner_seconds += time.perf_counter() - started
        if decisions:
            return decisions.finish(results), alerts
        return decided(results, learner.classes, learner.settings), alerts

    def store_waiting(self) -> None:
        if self.join.slots:
            self._waiting.store(self.learner, self.deriver)
            if self.join.log.dropped_blocks >= _BLOCKS_FREED_AT_ONCE:
                self.free_blocks()

    def peek(self, inputs: Inputs) -> Peeked:
        """What each record would get as the next event. Nothing changes, and no label is read."""
        inputs = self.settled(inputs)
        features, learner, thresholds = _with_rows(inputs), self.learner, None
        if inputs.kinds is not None:
            features = self.deriver.peek(features, inputs.kinds)
        features = _with_context(features, inputs)
        if features.rows == 1:
            results = learner.predict_one(features)
        else:
            results = learner.predict(Steps.in_order(features, [None] * features.rows))
        if self.decider.flag_rates:
            thresholds = self.thresholds | self.decider.thresholds_at(self.join.now_ms)
        results = decided(results, learner.classes, learner.settings, thresholds)
        return Peeked(features, results, self.join.first_answers(self._by_join_ids(inputs)), inputs)

    def state(self, *, by_change: bool = False) -> dict[str, Section]:
        """It stands alone or, `by_change`, refers to `block_names` and costs what has changed."""
        self.store_waiting()
        sections = self.learner.state(self.blocks if by_change else None) | {
            "join": save_join(self.join, by_change=by_change),
            DERIVE_SECTION: self.deriver.state(self.history_log if by_change else None),
            "decide": self.decider.state(),
            HABITS_SECTION: self.habits.state(),
            TYPICAL_SECTION: self.typical.state(),
        }
        sections |= self.side_joiner.state(by_change=by_change)
        if len(keys := self.key_book.keys):
            sections["join"].arrays[_KEY_BOOK] = keys
        if not by_change:
            return sections | embedded(self.blocks, self.join.log.block_names)
        self.free_blocks()
        return sections

    def restore(self, sections: Mapping[str, Section]) -> None:
        """Into a new core, whose learner was made from the same sections."""
        with_embedded(self.blocks, sections)
        load_join(self.join, sections["join"])
        self._waiting.key_book = KeyBook(sections["join"].arrays.get(_KEY_BOOK))
        self.deriver.restore(sections[DERIVE_SECTION], self.history_log)
        self.decider.restore(sections["decide"])
        self.side_joiner.restore(sections)
        self.typical.restore(sections[TYPICAL_SECTION])
        self.take_habits(sections)

    def replace_history(self, sections: Mapping[str, Section]) -> None:
        """Its blocks are in the snapshot or, if that is an older one of ours, in our store."""
        is_foreign = BLOCKS_SECTION in sections
        blocks = with_embedded(BlockStore(), sections) if is_foreign else self.blocks
        self.deriver.restore(sections[DERIVE_SECTION], HistoryLog(blocks), with_waiting=False)
        self.history_log.clear()
        self.typical.restore(sections[TYPICAL_SECTION])

    @property
    def key_book(self) -> KeyBook:
        return self._waiting.key_book

    @property
    def block_names(self) -> list[str]:
        parts = self.join, self.history_log, self.side_joiner, self.learner.fits
        return [name for part in parts for name in part.block_names]

    def free_blocks(self) -> None:
        self.blocks.keep_only(set(self.block_names))
        self.join.log.dropped_blocks = 0
