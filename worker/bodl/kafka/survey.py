"""What the cluster says about partitions that have just become ours, and whether it adds up."""

from collections.abc import Sequence
from dataclasses import dataclass

from bodl.errors import BodlError
from bodl.kafka.names import TopicNames
from bodl.kafka.patience import Patience
from bodl.kafka.progress import Progress
from bodl.kafka.reader import LogReader
from bodl.kafka.state_log import StateLog
from bodl.kafka.topics import Layout, recreated, repartitioned


class StateMismatch(BodlError):
    """The stored state, the group's offsets and the input do not belong together."""


class InputGap(BodlError):
    """Retention has removed input that is still needed."""


@dataclass(frozen=True)
class Survey:
    """One partition. The lists have an entry for each input."""

    partition: int
    group_offsets: list[int | None]
    starts: list[int]
    ends: list[int]
    state_start: int
    state_end: int

    def state_log(self, reader: LogReader, names: TopicNames) -> StateLog:
        return StateLog(reader, names, self.partition, self.state_start, self.state_end)


def survey(
    reader: LogReader, names: TopicNames, partitions: Sequence[int], patience: Patience
) -> list[Survey]:
    if not partitions:
        return []
    inputs = [(topic, partition) for partition in partitions for topic in names.inputs]
    everything = inputs + [(names.state, partition) for partition in partitions]
    # First the barrier: a former owner that has sent its offsets can still commit. Once they are
    # settled it cannot, and all that it did commit lies before the state topic's end.
    group_offsets = reader.committed(inputs, patience)
    ends = reader.ends(everything, patience)
    starts = reader.starts(everything, patience)
    return [
        Survey(
            partition,
            [group_offsets[topic, partition] for topic in names.inputs],
            [starts[topic, partition] for topic in names.inputs],
            [ends[topic, partition] for topic in names.inputs],
            starts[names.state, partition],
            ends[names.state, partition],
        )
        for partition in partitions
    ]


def check_no_history(found: Survey, names: TopicNames) -> None:
    """A partition without state must be new, or its model would come back blank in mid-stream."""
    for topic, offset in zip(names.inputs, found.group_offsets, strict=True):
        if offset is not None:
            raise StateMismatch(
                f"The group {names.app} has read {topic}[{found.partition}] up to offset {offset}, "
                f"but {names.state} holds no state for it. Check --state-topic. If the state is "
                "lost, go on from that offset with `bodl state import FILE`, or with a new model "
                "after `bodl state reset`."
            )


def check_same_topics(progress: Progress, layout: Layout, accepted_count: int | None) -> None:
    for before, now in zip(progress.inputs, layout.inputs, strict=False):
        if before.topic != now.topic:
            raise StateMismatch(
                f"The state of {progress.app} was made from the topic {before.topic}, not from "
                f"{now.topic}. Name that topic, or move the model over to this one with "
                "`bodl state reset --keep-model --to earliest`."
            )
        if before.topic_id and now.topic_id and before.topic_id != now.topic_id:
            raise recreated(now.topic)
    if layout.partition_count not in (progress.partition_count, accepted_count):
        raise repartitioned(layout.names.events, progress.partition_count, layout.partition_count)


def check_offsets(progress: Progress, found: Survey) -> None:
    sides = zip(progress.inputs, progress.position, found.group_offsets, found.ends, strict=False)
    for source, stored, of_group, end in sides:
        place = f"{source.topic}[{found.partition}]"
        if end < stored:
            raise StateMismatch(
                f"The state has read {place} up to offset {stored}, but it ends at {end}: the "
                "topic was created again or has lost data. Go on with `bodl state reset "
                "--keep-model` and --to earliest or --to latest."
            )
        # Offsets that have expired are no loss: the state topic is the authority.
        if of_group not in (None, stored):
            raise StateMismatch(
                f"The group's offset in {place} is {of_group}, but the model has read up to "
                f"{stored}: the offsets were reset. To follow them, run `bodl state reset "
                "--keep-model --to group`; to undo the reset, `bodl state reset --keep-model`."
            )


def input_gap(topic: str, partition: int, needed: int, earliest: int) -> InputGap:
    return InputGap(
        f"Cannot recover {topic}[{partition}]: its state needs offset {needed}, but retention has "
        f"removed everything before {earliest}. Run with --on-gap skip to go on without those "
        f"{earliest - needed} offsets."
    )
