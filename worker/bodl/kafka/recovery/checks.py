"""What the cluster says about models that have just become ours, and whether it adds up."""

from collections.abc import Sequence
from dataclasses import dataclass

from bodl.errors import BodlError
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.progress import Input, Progress, counterparts, renumbered
from bodl.kafka.state.state_topic import StateLog
from bodl.kafka.topics.layout import Layout
from bodl.kafka.topics.manager import recreated, repartitioned
from bodl.kafka.topics.names import TopicNames
from bodl.read.merge import InputPartition


class StateMismatch(BodlError):
    """The stored state, the group's offsets and the input do not belong together."""


class InputGap(BodlError):
    """Retention has removed input that is still needed."""


@dataclass(frozen=True)
class ModelOffsets:
    """One model's partitions of the inputs, and its partition of the state topic."""

    model: int
    group_offsets: dict[InputPartition, int | None]
    starts: dict[InputPartition, int]
    ends: dict[InputPartition, int]
    state_start: int
    state_end: int
    inputs: Sequence[Input]  # What the sources' sides refer to.

    def stored_offsets(self, progress: Progress) -> dict[InputPartition, int]:
        """In those of its inputs that are still read."""
        return renumbered(progress.offsets, progress.inputs, self.inputs)

    def starts_for(self, progress: Progress) -> dict[InputPartition, int]:
        """By the record's own sources."""
        return renumbered(self.starts, self.inputs, progress.inputs)

    def is_in_group(self, source: InputPartition) -> bool:
        """Whether the group's offset is this model's. A side input's is the first model's."""
        return not (self.model and self.inputs[source.side].role)

    def state_log(self, reader: LogReader, names: TopicNames) -> StateLog:
        return StateLog(reader, names, self.model, self.state_start, self.state_end)


def fetch_offsets(
    reader: LogReader, layout: Layout, models: Sequence[int], retry: Retry
) -> list[ModelOffsets]:
    if not models:
        return []
    state = layout.names.state
    places = {model: {it: layout.place(it) for it in layout.sources(model)} for model in models}
    inputs = list(dict.fromkeys(place for model in models for place in places[model].values()))
    everything = inputs + [(state, model) for model in models]
    # First the barrier: a former owner that has sent its offsets can still commit. Once they are
    # settled it cannot, and all that it did commit lies before the state topic's end.
    group_offsets = reader.committed(inputs, retry)
    ends = reader.ends(everything, retry)
    starts = reader.starts(everything, retry)
    return [
        ModelOffsets(
            model,
            {
                source: None if model and layout.inputs[source.side].role else group_offsets[place]
                for source, place in places[model].items()
            },
            {source: starts[place] for source, place in places[model].items()},
            {source: ends[place] for source, place in places[model].items()},
            starts[state, model],
            ends[state, model],
            layout.inputs,
        )
        for model in models
    ]


def check_no_history(found: ModelOffsets, names: TopicNames) -> None:
    """A model without state must be new, or it would come back blank in mid-stream."""
    for (side, partition), offset in found.group_offsets.items():
        if offset is not None:
            raise StateMismatch(
                f"The group {names.app} has read {names.inputs[side]}[{partition}] up to offset "
                f"{offset}, but {names.state} holds no state for it. Check --state-topic. If the "
                "state is lost, go on from that offset with `bodl state import FILE`, or with a "
                "new model after `bodl state reset`."
            )


def check_model_count(progress: Progress, layout: Layout) -> None:
    stored, wanted = progress.model_count, layout.model_count
    # Without --models, the count follows the partitions, whose changes are checked elsewhere.
    if stored != wanted and not (layout.models is None and progress.is_one_per_partition):
        raise StateMismatch(
            f"The number of models in the state of {progress.app} is {stored}, but this start "
            f"asks for {wanted}. Give --models {stored}, or stop the workers and change it with "
            f"`bodl state rescale --models {wanted}`."
        )


def check_same_topics(progress: Progress, layout: Layout, accepted_count: int | None) -> None:
    sides = counterparts(progress.inputs, layout.inputs).items()
    pairs = {side: (progress.inputs[former], layout.inputs[side]) for former, side in sides}
    for side, (before, now) in pairs.items():
        check_same_topic(progress.app, side, before, now)
    check_model_count(progress, layout)
    if layout.model_count not in (progress.model_count, accepted_count):
        raise repartitioned(layout.names.events, progress.model_count, layout.model_count)
    for before, now in pairs.values():
        if (
            layout.models or now.role
        ) and now.partitions < before.partitions:  # No topic can shrink.
            raise recreated(now.topic)


def check_same_topic(app: str, side: int, before: Input, now: Input) -> None:
    if before.topic != now.topic:
        option = "--labels-topic" if side else "--events-topic"
        raise StateMismatch(
            f"The state of {app} was made from the topic {before.topic}, not from {now.topic}. "
            f"Name that topic with {option}, or move the model over to this one with `bodl state "
            f"reset --keep-model --to earliest --input replaced {option} {now.topic}`."
        )
    if before.differs_from(now):
        raise recreated(now.topic)


def check_long_enough(found: ModelOffsets, source: InputPartition, stored: int) -> None:
    end, topic = found.ends[source], found.inputs[source.side]
    role = topic.topic if topic.role else "labels" if source.side else "events"
    if end < stored:
        raise StateMismatch(
            f"The state has read {topic.topic}[{source.partition}] up to "
            f"offset {stored}, but it ends at {end}. If the topic was created again, run `bodl "
            f"state reset --keep-model --to earliest --input {role}`; if it has lost data, `bodl "
            f"state reset --keep-model --to latest --input {role} --partition {source.partition}`."
        )


def check_offsets(progress: Progress, found: ModelOffsets) -> None:
    own = renumbered(progress.group_offsets, progress.inputs, found.inputs)
    for source, stored in found.stored_offsets(progress).items():
        if source not in found.ends:
            continue
        place = f"{found.inputs[source.side].topic}[{source.partition}]"
        check_long_enough(found, source, stored)
        # Offsets that have expired are no loss: the state topic is the authority.
        if source in own and (of_group := found.group_offsets[source]) not in (None, stored):
            raise StateMismatch(
                f"The group's offset in {place} is {of_group}, but the model has read up to "
                f"{stored}: the offsets were reset. To follow them, run `bodl state reset "
                "--keep-model --to group`; to undo the reset, `bodl state reset --keep-model`."
            )


def input_gap(topic: str, partition: int, needed: int, earliest: int) -> InputGap:
    return InputGap(
        f"Cannot recover {topic}[{partition}]: its state needs offset {needed}, but retention has "
        f"removed everything before {earliest}. Use `bodl run --on-gap skip` to go on without "
        f"those {earliest - needed} offsets."
    )
