"""One model's task: messages in, messages out, and a state that can be saved between calls.

read → core → encode
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, replace
from typing import Any

from bodl import compiling
from bodl.core import key_book
from bodl.core.core import Core
from bodl.core.erasure import note_new_entities
from bodl.core.features import history, text
from bodl.core.join.label_join import NO_LOCK
from bodl.core.peek import Answer, Requests
from bodl.core.processed import Processed
from bodl.core.quality import tables
from bodl.core.quality.accounts import Accounts
from bodl.core.quality.stream_watch import StreamWatch
from bodl.core.reasons import TYPICAL_SECTION, swaps
from bodl.core.settings import StreamSettings
from bodl.core.side.joiner import stored_inputs
from bodl.core.target import stored_learner, target_of
from bodl.learner import learner as learning
from bodl.learner.learner import Learner
from bodl.learner.settings import ModelSettings
from bodl.learner.storage import PENDING_SECTION
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.habits import HABITS_SECTION
from bodl.read.input_reader import InputReader
from bodl.read.inputs import Rejection
from bodl.read.merge import Batch, merge
from bodl.read.merge_times import MergeTimes, merge_times_of
from bodl.read.records import EMPTY, Outputs, Records
from bodl.read.side_reader import SideReader
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.write.encode import OutputWriter
from bodl_schemas import FORMATS, encode_event

_DEFAULT_TOPICS = ("events", None)
# Which of the stream's settings each section of a snapshot holds.
_SETTINGS = {
    "decode": ("limits",),
    "extract": ("fields", "readings", "side_inputs", "label_time_field"),
    "join": ("join",),
    "derive": (),
    "learn": ("frozen",),
    "decide": ("answers",),
    "encode": ("output_format",),
}
# The learner takes about as long to compile as all the rest.
_HELPER = """
import json, sys
from bodl.task import ModelSettings, _warm_up_the_rest
_warm_up_the_rest(ModelSettings.from_facts(json.loads(sys.argv[1])))
"""


class ModelTask:
    """The same calls give the same outputs. With one input topic, so does any batching."""

    def __init__(
        self,
        model_number: int,
        model: ModelSettings | Learner,
        stream: StreamSettings,
        *,
        engine: str = "compiled",
        device: str = "cpu",
        topics: tuple[str, str | None] = _DEFAULT_TOPICS,
        schemas: SchemaSource | None = None,
        blocks: BlockStore | None = None,
    ) -> None:
        if not isinstance(model, Learner):
            model = target_of(model).learner(model, engine=engine, device=device)
        self.device, self._schemas = device, schemas
        self.core = Core(model, stream, blocks or BlockStore(), model_number)
        self.writer = OutputWriter(model_number, topics, schemas)
        self.accounts = Accounts(self.core)
        self.watch = StreamWatch(self.core, self.accounts)
        # Called in each batch once it has been read. From then on `read_ahead` is safe.
        self.before_learning: Callable[[], None] | None = None
        self._is_given_labels_topic = topics[1] is not None
        self._read_facts = {"has_labels_topic": topics[1] is not None}
        self._configure(stream)

    def _configure(self, stream: StreamSettings) -> None:
        self.reader = _reader(self.learner.settings, stream, self._read_facts, self._schemas)
        self._requests: Requests | None = None
        self.core.configure(stream)
        self.writer.configure(stream, self.core.target)
        self._configure_side_inputs(stream)
        self.watch.watch_fields(self.reader, self._read_facts["has_labels_topic"])

    def _configure_side_inputs(self, stream: StreamSettings) -> None:
        inputs, kinds, has_labels = (
            stream.side_inputs,
            self.learner.settings.kinds,
            self._read_facts["has_labels_topic"],
        )
        reader = SideReader(
            inputs, 1 + has_labels, kinds, stream.fields, stream.limits, self._schemas
        )
        self._side_reader = reader if inputs else None
        if inputs:
            self.reader.leave_to_side_inputs(reader.first_side)
        self.writer.side_topics = dict(enumerate(reader.names, reader.first_side))
        placed = list(zip(reader.sides, inputs, strict=True))
        self.table_sides = {side for side, it in placed if it.role == "tables"}
        # The topics that hold nothing but labels that name their events.
        self.label_sides = set(range(1, reader.first_side + len(reader.names))) - {
            side for side, it in placed if it.join
        }
        labels = [stream.label_time_field] * has_labels
        self.merge_times: MergeTimes | None = merge_times_of(
            [kinds.time_field, *labels], inputs, stream.fields, stream.limits, self._schemas
        )

    def retune(self, model: ModelSettings, stream: StreamSettings) -> bool:
        """Go on with other settings, and say whether any differ. The caller checks `misfits`."""
        before, facts = self.learner.settings, self._read_facts
        self.learner.retune(model)
        if has_new_kinds := bool(model.kinds) and model.kinds != before.kinds:
            self.learner.settings = replace(
                self.learner.settings, kinds=model.kinds, max_entities=model.max_entities
            )
            self.core.use_deriver(self.core.deriver)
            note_new_entities(self.core, before.kinds)
        self._read_facts = facts | {"has_labels_topic": self._is_given_labels_topic}
        stream = stream.reading_like(self.stream)
        if differs := has_new_kinds or (stream, self._read_facts) != (self.stream, facts):
            self._configure(stream)
        return differs or self.learner.settings != before

    def read_as_trained(self, sections: Mapping[str, Section], *, keeps_ids: bool = False) -> None:
        """The core has just been given the model in these sections, which was trained elsewhere.

        It `keeps_ids` if it must still find its own entities or waiting events.
        """
        kinds = self.learner.settings.kinds
        self.core.take_habits(sections)
        stream = replace(self.stream, fields=kinds.freed_from(self.stream.fields))
        stream = stream.reading_like(StreamSettings.of_model(sections))
        verbatim_ids = (self.stream if keeps_ids else stream).readings.verbatim_ids
        self._configure(
            replace(stream, readings=replace(stream.readings, verbatim_ids=verbatim_ids))
        )

    @property
    def learner(self) -> Learner:
        return self.core.learner

    @property
    def stream(self) -> StreamSettings:
        return self.core.stream

    @property
    def counters(self) -> dict[str, int]:
        """Totals over the model's whole life. A copy."""
        return self.accounts.counters

    @property
    def digest(self) -> int:
        """Of every prediction so far, whatever the batching and the output format."""
        return self.accounts.scoreboard.digest

    def process(self, events: Records, labels: Records = EMPTY) -> Outputs:
        return self.process_batch(merge(events, labels))

    def process_batch(self, batch: Batch) -> Outputs:
        """Raises RegistryUnavailable before anything has changed, so the call can be repeated."""
        self.writer.encoder()
        processed = self.step(batch)
        if processed.origins is not None:
            batch = batch.taken(processed.origins)
        return self.writer.encode(batch, processed, self.learner.columns)

    def step(self, batch: Batch, lock: AbstractContextManager[Any] = NO_LOCK) -> Processed:
        """Predict and learn as `process` does, but encode nothing. `lock` is the core's."""
        side_reader, origins = self._side_reader, None
        arrived = self.reader.read(batch)
        if side_reader:
            side_batch = side_reader.read(batch, arrived.inputs)
            with lock:
                arrived, origins = self.core.side_joiner.take(arrived, side_batch)
            batch = batch if origins is None else batch.taken(origins)
        processed = self.core.step(arrived, lock, self.before_learning)._replace(origins=origins)
        self.accounts.record(processed, batch.is_label)
        self.watch.look_at(processed, batch)
        return processed.with_steps_for_repeats()

    def read_ahead(self, batch: Batch) -> None:
        """Decode the next batch's events, on any thread."""
        self.reader.read_ahead(batch)

    def peek(self, events: Records, reason_count: int = 0) -> list[Answer | Rejection]:
        """What each of these would get as the next event. Nothing changes."""
        self._requests = self._requests or Requests(self.core)
        return self._requests.answers(events, reason_count)

    def state(self, *, by_change: bool = False) -> dict[str, Section]:
        """It stands alone or, `by_change`, refers to the core's `block_names`."""
        sections = self.core.state(by_change=by_change)
        sections |= {"decode": Section({}, {}), "extract": Section(dict(self._read_facts), {})}
        sections["encode"] = self.writer.state()
        self.accounts.add_to(sections)
        return self._with_settings(sections)

    def model_state(self) -> dict[str, Section]:
        """What a model file holds: the learner and its history, without the waiting events."""
        sections = self.learner.state() | {"derive": self.core.deriver.state()}
        sections[HABITS_SECTION] = self.core.habits.state()
        sections[TYPICAL_SECTION] = self.core.typical.state()
        sections |= self.core.side_joiner.state()
        del sections[PENDING_SECTION]
        return self._with_settings(sections | {"extract": Section(dict(self._read_facts), {})})

    def _with_settings(self, sections: dict[str, Section]) -> dict[str, Section]:
        settings = self.stream.facts()
        for section in sections.keys() & _SETTINGS.keys():
            sections[section].facts["settings"] = {it: settings[it] for it in _SETTINGS[section]}
        return sections

    @classmethod
    def from_state(
        cls,
        sections: Mapping[str, Section],
        model_number: int = 0,
        *,
        warm_start: bool = False,
        engine: str = "compiled",
        device: str = "cpu",
        topics: tuple[str, str | None] = _DEFAULT_TOPICS,
        schemas: SchemaSource | None = None,
        blocks: BlockStore | None = None,
    ) -> "ModelTask":
        """The task as it was saved, settings and all.

        With `warm_start`, or from a bare model file, it is a new task with only the model taken.
        """
        is_new = warm_start or not holds_task(sections)
        learner = stored_learner(
            model_alone(sections) if is_new else sections,
            engine=engine,
            device=device,
            blocks=blocks,
        )
        options: Any = {"device": device, "topics": topics, "schemas": schemas, "blocks": blocks}
        task = cls(model_number, learner, StreamSettings(), **options)
        if is_new:
            learner.fits.forget_blocks()
            task.read_as_trained(sections)
            task.core.replace_history(sections)
            if not warm_start:  # A worker reads its side inputs for itself.
                task.core.side_joiner.restore(sections)
                task._configure(replace(task.stream, side_inputs=stored_inputs(sections)))
            return task
        task.core.restore(sections)
        task.accounts.restore(sections)
        task.writer.restore(sections["encode"])
        task._read_facts = {name: sections["extract"].facts[name] for name in task._read_facts}
        task._configure(stored_settings(sections)[1])
        return task


def holds_task(sections: Mapping[str, Section]) -> bool:
    """As a snapshot or an export does. A model file does not, nor does one of the library's."""
    return "join" in sections and "library" not in sections


def model_alone(sections: Mapping[str, Section]) -> dict[str, Section]:
    return {name: section for name, section in sections.items() if name != PENDING_SECTION}


def stored_settings(sections: Mapping[str, Section]) -> tuple[ModelSettings, StreamSettings]:
    """A task's, without loading its model."""
    stream: dict[str, Any] = {}
    for section in _SETTINGS:
        stream |= sections[section].facts["settings"]
    model = ModelSettings.from_facts(sections["learner"].facts["settings"])
    return model, StreamSettings.from_facts(stream)


def stored_reader(sections: Mapping[str, Section], schemas: SchemaSource | None) -> InputReader:
    """It reads as that task does."""
    return _reader(*stored_settings(sections), sections["extract"].facts, schemas)


def _reader(
    model: ModelSettings,
    stream: StreamSettings,
    facts: Mapping[str, Any],
    schemas: SchemaSource | None,
) -> InputReader:
    settings, has_labels_topic = (stream.fields, stream.limits), facts["has_labels_topic"]
    reader = InputReader(
        model.kinds, *settings, stream.readings, schemas, has_labels_topic=has_labels_topic
    )
    # An older model may have learned a whole class from them. With corrections, its labels topic
    # may be there only to correct the events' own.
    has_own_labels = stream.join.corrections or not has_labels_topic
    reader.trusts_default_labels = stream.readings.verbatim_values and has_own_labels
    return reader


def warm_up(model: ModelSettings, engine: str = "compiled") -> None:
    """Compile or load every kernel that `process` can reach."""
    with warm_learner(model, engine):
        _warm_up_the_rest(model, engine)


@contextmanager
def warm_learner(model: ModelSettings, engine: str) -> Iterator[None]:
    """Ready the learner's kernels. The others are loaded or compiled when they are first called."""
    with compiling.shared_with(_HELPER, json.dumps(asdict(model))):
        learning.warm_up(model, engine)
        yield


def _warm_up_the_rest(model: ModelSettings, engine: str = "compiled") -> None:
    tables.warm_up()
    swaps.warm_up()
    if model.kinds:
        history.warm_up(model.regression)
        key_book.warm_up()
    if model.kinds.text:
        text.warm_up()
    event = {"id": "0", "features": {"x": 1.0}, "label": "0"}
    events: list[Any] = [event, event | {"id": "1", "label": None}]
    values: list[bytes | None] = [b"", *(encode_event(it, to) for it in events for to in FORMATS)]
    count = len(values)
    # A replay runs under stored settings, so both formats are readied.
    for format in FORMATS:
        task = ModelTask(0, model, StreamSettings(output_format=format), engine=engine)
        task.process(Records(list(range(count)), [0] * count, [None] * count, values))
        task.process(EMPTY, Records([0], [0], [None], [b'{"id": "1", "label": "0"}']))
    ModelTask.from_state(task.state(by_change=True), engine=engine)
