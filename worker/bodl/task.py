"""One model's task: messages in, messages out, and a state that can be saved between calls."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from bodl.core.features import history, text
from bodl.core.join.handover import take_waiting
from bodl.core.join.label_join import NO_LOCK
from bodl.core.join.plan import Plan
from bodl.core.join.storage import log_slots
from bodl.core.join.windows import Windows
from bodl.core.peek import Answer, RequestReader, peek
from bodl.core.quality import tables
from bodl.core.quality.figures import Quality
from bodl.core.quality.label_warnings import FIRST_WINDOW, about_first_window
from bodl.core.settings import StreamSettings
from bodl.core.stages.decide import DecideStage, Processed
from bodl.core.stages.decode import DecodeStage
from bodl.core.stages.derive import DeriveStage
from bodl.core.stages.extract import ExtractStage
from bodl.core.stages.join import JoinStage
from bodl.core.stages.learn import LearnStage
from bodl.core.stages.stage import Stage
from bodl.learner import learner as learning
from bodl.learner.learner import Learner
from bodl.learner.pending import new_pending
from bodl.learner.settings import ModelSettings
from bodl.learner.storage import PENDING_SECTION
from bodl.native.arrays import Int64s
from bodl.native.byte_rows import ByteRows
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.inputs import Inputs, Rejection
from bodl.read.merge import Batch, merge
from bodl.read.readings import Readings
from bodl.read.records import EMPTY, Outputs, Records
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.storage.embedded import BLOCKS_SECTION, embedded, with_embedded
from bodl.write.encode import EncodeStage
from bodl_schemas import FORMATS, encode_event

_Stage = TypeVar("_Stage", bound=Stage)
_DEFAULT_TOPICS = ("events", None)
_BLOCKS_FREED_AT_ONCE = 16


class PartitionTask:
    """The same calls give the same outputs. With one input topic, so does any batching."""

    def __init__(
        self,
        partition: int,
        model: ModelSettings | Learner,
        stream: StreamSettings,
        *,
        engine: str = "compiled",
        device: str = "cpu",
        topics: tuple[str, str | None] = _DEFAULT_TOPICS,
        schemas: SchemaSource | None = None,
        blocks: BlockStore | None = None,
    ) -> None:
        self.blocks = blocks or BlockStore()  # Its own, for what is too large for memory.
        self.partition = partition  # The model's number, which is also its first partition's.
        # Called in each batch once it has been read. From then on `read_ahead` is safe.
        self.before_learning: Callable[[], None] | None = None
        self._device = device
        if not isinstance(model, Learner):
            model = Learner(model, engine=engine, device=device)
        self._stages: list[Stage] = []
        self._decode = self._add(DecodeStage(schemas))
        self._extract = self._add(ExtractStage())
        self._has_labels_topic = self._extract.has_labels_topic = topics[1] is not None
        self._join = self._add(JoinStage(partition, self.blocks))
        self._derive = self._add(DeriveStage(self.blocks))
        self._learn = self._add(LearnStage(model))
        self._decide = self._add(DecideStage())
        self._encode = self._add(EncodeStage(partition, topics, schemas))
        self._use_model(stream)

    def _add(self, stage: _Stage) -> _Stage:
        self._stages.append(stage)
        return stage

    def _use_model(self, stream: StreamSettings) -> None:
        for stage in self._stages:
            stage.use_model(self.learner.settings)
        self._configure(stream)

    def _configure(self, stream: StreamSettings) -> None:
        self.stream = stream
        self._peek_reader: RequestReader | None = None
        for stage in self._stages:
            stage.configure(stream)

    @property
    def checks_fields(self) -> bool:
        """Whether it examines its first records for warnings. No result depends on that."""
        return self._extract.checks_fields

    @checks_fields.setter
    def checks_fields(self, checks: bool) -> None:
        self._extract.checks_fields = checks

    def process(self, events: Records, labels: Records = EMPTY) -> Outputs:
        return self.process_batch(merge(events, labels))

    def process_batch(self, batch: Batch) -> Outputs:
        """Raises RegistryUnavailable before anything has changed, so the call can be repeated."""
        self._encode.encoder()
        return self._encode.encode(batch, self.score(batch), self.learner.classes)

    def read_ahead(self, batch: Batch) -> None:
        """Decode the next batch, on any thread. It saves time, and changes no result."""
        self._decode.read_ahead(batch)

    def score(self, batch: Batch, lock: AbstractContextManager[Any] = NO_LOCK) -> Processed:
        """Every stage but the last: the model changes as in `process`, and nothing is encoded.

        `lock` is held while anything changes that `peek` reads, and never while a block is read.
        """
        decoded = self._decode.decode(batch)
        inputs = self._extract.extract(batch, decoded)
        times_ms = self._extract.event_times(batch, inputs)
        plan = self._join.join(batch, inputs, times_ms, self.learner.classes, lock)
        with lock:
            processed = self._follow_plan(inputs, plan, times_ms)
        if plan.slots:
            self._store_waiting(plan)
        return processed

    def _follow_plan(self, inputs: Inputs, plan: Plan, times_ms: list[int]) -> Processed:
        if plan.recalled:
            for stage in self._stages:
                stage.load_waiting(plan.recalled)
        steps = self._derive.derive(inputs, plan)
        decisions = self._decide.begin(self.learner, inputs, steps, times_ms)
        pauses = decisions if self.stream.answers.explain else None
        if self.before_learning:
            self.before_learning()
        results, alerts = self._learn.learn(plan, steps, times_ms, pauses)
        results = decisions.finish(results)
        repeats = self._join.answer(plan, results, self.learner.classes)
        processed = self._decide.decide(inputs, plan, steps, results, alerts, decisions)
        return processed.with_repeats(repeats)

    def _store_waiting(self, plan: Plan) -> None:
        self._join.table.store(plan, self._export_waiting(plan.stored))
        for stage in self._stages:
            stage.clear_waiting(plan.slots)
        if self._join.table.log.dropped_blocks >= _BLOCKS_FREED_AT_ONCE:
            self._free_blocks()

    def _export_waiting(self, slots: Int64s) -> dict[str, ByteRows]:
        exported = (stage.export_waiting(slots) for stage in self._stages)
        return {name: part for parts in exported for name, part in parts.items()}

    def peek(self, events: Records, reason_count: int = 0) -> list[Answer | Rejection]:
        """What each of these would get as the next event. Nothing changes."""
        self._peek_reader = self._peek_reader or RequestReader(self.learner.settings, self.stream)
        deriver, flag_rates = self._derive.deriver, self._decide.flag_rates
        reader, join = self._peek_reader, self._join.table
        return peek(reader, events, join, deriver, self.learner, flag_rates, reason_count)

    @property
    def learner(self) -> Learner:
        return self._learn.learner

    @property
    def learner_seconds(self) -> float:
        return self._learn.seconds

    @property
    def last_alert(self) -> dict[str, Any] | None:
        return self._encode.last_alert

    @property
    def rejections(self) -> dict[str, int]:
        """Dead letters by reason."""
        return dict(self._decide.rejections)

    @property
    def digest(self) -> int:
        """Of every prediction so far, whatever the batching and the output format."""
        return self._decide.scoreboard.digest

    @property
    def counters(self) -> dict[str, int]:
        """Totals over the partition's whole life. A copy."""
        return {name: count for stage in self._stages for name, count in stage.counters.items()}

    def quality(self) -> dict[str, float]:
        """`pending`, `held`, `unmatched`, `sampled_share` and the known measures of quality."""
        table = self._join.table
        waiting = {
            "pending": table.pending,
            "held": table.windows.held_events,
            "unmatched": table.unmatched,
            "sampled_share": table.share,
        }
        return self.live_quality().known_figures() | self._decide.scoreboard.recent() | waiting

    @property
    def first_close_ms(self) -> int | None:
        """In event time, when a model that waits for its first window to close will start."""
        table = self._join.table
        has_started = self.learner.classes or table.counters["assumed_events"]
        return (
            None
            if has_started or not self.stream.join.timeout_label
            else table.windows.next_close_ms
        )

    @property
    def windows(self) -> Windows:
        return self._join.table.windows

    @property
    def thresholds(self) -> dict[str, float]:
        """Those in force, by class: the fixed ones and those of the flag rates."""
        moving = {name: rate.threshold for name, rate in self._decide.flag_rates.items()}
        return {**self.learner.settings.thresholds, **moving}

    def live_quality(self) -> Quality:
        """The positive class's figures on the latest labels, and estimates for waiting events."""
        flagged, waiting = sorted(self.thresholds), self._join.table.pending
        return self._decide.scoreboard.live.read(self.learner.classes, flagged, waiting)

    def warnings(self) -> dict[str, str]:
        """What somebody should be told about this stream now: a sentence by code."""
        notice = about_first_window(self._join.table.pending, self.first_close_ms)
        found = [*(stage.warnings().items() for stage in self._stages), [(FIRST_WINDOW, notice)]]
        return {code: sentence for pairs in found for code, sentence in pairs if sentence}

    def split_entities(self) -> list[str]:
        """The entity fields that are not the messages' key, and so may reach other models too."""
        return self._extract.key_watch.split_entities()

    def retune(self, model: ModelSettings, stream: StreamSettings) -> bool:
        """Go on with other settings, and say whether any differ. The caller checks `misfits`."""
        before = (self.learner.settings, self.stream, self._extract.has_labels_topic)
        self._extract.has_labels_topic = self._has_labels_topic
        self.learner.retune(model)
        stream = _with_reading(stream, self.stream.fields.literal, self.stream.readings)
        if stream != self.stream:
            self._configure(stream)
        return (self.learner.settings, self.stream, self._has_labels_topic) != before

    def adopt_model(self, sections: Mapping[str, Section], *, with_history: bool = False) -> None:
        """Go on with the model in a snapshot or a model file.

        Waiting events stay, and so does the entity history, unless it is empty or the model is to
        come `with_history`. Neither can stay if the model gives the fields other kinds.
        """
        deriver, kinds = self._derive.deriver, self.learner.settings.kinds
        self._learn.learner = _model_alone(sections, self.learner.engine, self._device)
        fields = self.learner.settings.kinds.freed_from(self.stream.fields)
        stream = replace(self.stream, fields=fields)
        self._use_model(_with_reading(stream, *_reading_of(sections)))
        self._extract.adopt_classes(self.learner.classes)
        fits, table = kinds == self.learner.settings.kinds, self._join.table
        if fits and not with_history and deriver.history and deriver.history.entities:
            deriver.history.allow(self.learner.settings.max_entities)
            self._derive.deriver = deriver
        else:
            self._replace_history(sections)
            table.history += 1
        if not fits:
            table.forget_events()
        table.change_model()
        self._decide.scoreboard.forget_recent()

    def take_history(self, other: "PartitionTask") -> None:
        """Add the entity history of a task whose fields have the same kinds."""
        ours, theirs = self._derive.deriver.history, other._derive.deriver.history
        if ours and theirs:
            ours.absorb(theirs)

    def _replace_history(self, sections: Mapping[str, Section]) -> None:
        """Its blocks are in the snapshot or, if that is an older one of ours, in our store."""
        blocks = (
            with_embedded(BlockStore(), sections) if BLOCKS_SECTION in sections else self.blocks
        )
        self._derive.replace_history(sections[DeriveStage.section], blocks)

    def take_waiting(
        self, other: "PartitionTask", partitions: Collection[int] | None = None
    ) -> None:
        """Add the other's waiting events and early labels, from those input partitions or all.

        Its history is taken to be part of this one's already.
        """
        translate = partial(self._derive.translated, other._derive)
        take_waiting(self._join.table, other._join.table, partitions, translate)

    def model_state(self) -> dict[str, Section]:
        """What a model file holds: the learner and its history, without the waiting events."""
        sections = self.learner.state() | self._sections([self._extract, self._derive], False)
        del sections[PENDING_SECTION]
        return sections

    def state(self) -> dict[str, Section]:
        """A snapshot that stands alone."""
        sections = self.learner.state() | self._sections(self._stages, False)
        return sections | embedded(self.blocks, self._join.table.log.block_names)

    def state_by_change(self) -> dict[str, Section]:
        """A snapshot that refers to `block_names`. Its cost follows what changed since the last."""
        sections = self.learner.state() | self._sections(self._stages, True)
        self._free_blocks()
        return sections

    def _sections(self, stages: Iterable[Stage], by_change: bool) -> dict[str, Section]:
        sections, settings = {}, self.stream.facts()
        for stage in stages:
            section = stage.state_by_change() if by_change else stage.state()
            section.facts["settings"] = {name: settings[name] for name in stage.setting_names}
            sections[stage.section] = section
        return sections

    @property
    def block_names(self) -> list[str]:
        return [name for stage in self._stages for name in stage.block_names]

    def _free_blocks(self) -> None:
        self.blocks.keep_only(set(self.block_names))
        self._join.table.log.dropped_blocks = 0

    @classmethod
    def from_state(
        cls,
        sections: Mapping[str, Section],
        partition: int = 0,
        *,
        warm_start: bool = False,
        engine: str = "compiled",
        device: str = "cpu",
        topics: tuple[str, str | None] = _DEFAULT_TOPICS,
        schemas: SchemaSource | None = None,
        blocks: BlockStore | None = None,
    ) -> "PartitionTask":
        """The task as it was saved, settings and all.

        With `warm_start`, or from a bare model file, it is a new task with only the model taken.
        """
        is_new = warm_start or JoinStage.section not in sections
        learner = (
            _model_alone(sections, engine, device)
            if is_new
            else Learner.from_state(sections, engine=engine, device=device)
        )
        stream = _with_reading(StreamSettings(), *_reading_of(sections))
        task = cls(
            partition, learner, stream, device=device, topics=topics, schemas=schemas, blocks=blocks
        )
        if is_new:
            task._replace_history(sections)
            task._extract.adopt_classes(learner.classes)
            return task
        with_embedded(task.blocks, sections)
        settings: dict[str, Any] = {}
        for stage in task._stages:
            stage.restore(sections[stage.section])
            settings |= sections[stage.section].facts["settings"]
        task._configure(StreamSettings.from_facts(settings))
        if (slots := sections[JoinStage.section].arrays.get("slots")) is not None:
            log_slots(task._join.table, slots, partition, task._export_waiting)
            learner.model = learner.model._replace(pending=new_pending())
        return task


def _reading_of(sections: Mapping[str, Section]) -> tuple[bool, Readings]:
    """A model goes on reading its fields as it did in training."""
    if ExtractStage.section not in sections:
        return False, Readings()
    settings = sections[ExtractStage.section].facts["settings"]
    return settings["fields"]["literal"], Readings.of_model(settings)


def _with_reading(stream: StreamSettings, literal: bool, readings: Readings) -> StreamSettings:
    return replace(stream, fields=replace(stream.fields, literal=literal), readings=readings)


def _model_alone(sections: Mapping[str, Section], engine: str, device: str) -> Learner:
    model = {name: section for name, section in sections.items() if name != PENDING_SECTION}
    return Learner.from_state(model, engine=engine, device=device)


def warm_up(model: ModelSettings, engine: str = "compiled") -> None:
    """Compile or load every kernel that `process` can reach."""
    learning.warm_up(model, engine)
    tables.warm_up()
    if model.kinds.entities:
        history.warm_up()
    if model.kinds.text:
        text.warm_up()
    event = {"id": "0", "features": {"x": 1.0}, "label": "0"}
    events: list[Any] = [event, event | {"id": "1", "label": None}]
    values: list[bytes | None] = [b"", *(encode_event(it, to) for it in events for to in FORMATS)]
    count = len(values)
    # A replay runs under stored settings, so both formats are readied.
    for format in FORMATS:
        task = PartitionTask(0, model, StreamSettings(output_format=format), engine=engine)
        task.process(Records(list(range(count)), [0] * count, [None] * count, values))
        task.process(EMPTY, Records([0], [0], [None], [b'{"id": "1", "label": "0"}']))
    PartitionTask.from_state(task.state_by_change(), engine=engine)
