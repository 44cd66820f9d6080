"""The topic of commands, through which `bodl forget` reaches the workers.

It is no part of the merge. A model carries a command out between two batches, and commits that with
a snapshot. So no replay needs the command, and it can be deleted as soon as it is done.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

import msgspec
import structlog
from confluent_kafka import KafkaError, KafkaException, Message

from bodl.kafka.client.metadata import ask_partitions
from bodl.kafka.client.reader import LogReader, OutOfRange
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.progress import CommandMark, Input
from bodl.kafka.topics.names import TopicNames
from bodl.read.merge import InputPartition

_MOST_AT_ONCE = 100
_AFTER_REFUSAL_S = 60.0

log = structlog.get_logger()


def commands_topic(names: TopicNames) -> str:
    return f"{names.state}.commands"


class InputEnds(msgspec.Struct, frozen=True):
    topic: Input
    ends: tuple[int, ...]  # By partition.


class Forget(msgspec.Struct, frozen=True):
    """A command's value, as JSON."""

    entities: dict[str, list[str]]  # Their ids by field.
    after: tuple[InputEnds, ...]  # What had been sent by then is read first, and so erased too.


class Command(NamedTuple):
    mark: CommandMark  # Of a model that has carried it out.
    forget: Forget

    def is_due(self, offsets: Mapping[InputPartition, int], inputs: Sequence[Input]) -> bool:
        return all(
            offset >= sent.ends[partition]
            for sent in self.forget.after
            for (side, partition), offset in offsets.items()
            if not sent.topic.differs_from(inputs[side]) and partition < len(sent.ends)
        )


def covers(done: CommandMark, mark: CommandMark) -> bool:
    """The time tells a new command from an old one in a topic that was created again."""
    return done[0] >= mark[0] and done[1] >= mark[1]


def undone(commands: Iterable[Command], done: CommandMark) -> list[Command]:
    return [it for it in commands if not covers(done, it.mark)]


def due(
    commands: Iterable[Command], offsets: Mapping[InputPartition, int], inputs: Sequence[Input]
) -> list[Command]:
    return list(takewhile(lambda it: it.is_due(offsets, inputs), commands))


def mark_after(done: CommandMark, commands: Iterable[Command]) -> CommandMark:
    for command in commands:
        done = command.mark[0], max(done[1], command.mark[1])
    return done


def entities_of(commands: Iterable[Command]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for command in commands:
        for field, ids in command.forget.entities.items():
            found.setdefault(field, []).extend(ids)
    return found


def mark_of(message: Message) -> CommandMark:
    return (message.offset() or 0) + 1, message.timestamp()[1]


def read_commands(reader: LogReader, names: TopicNames, retry: Retry) -> Iterator[Command]:
    place = commands_topic(names), 0
    start, end = reader.starts([place], retry)[place], reader.stable_ends([place], retry)[place]
    for batch in reader.read(place, start, end, retry):
        for message in batch:
            try:
                forget = msgspec.json.decode(message.value() or b"", type=Forget)
            except (msgspec.MsgspecError, ValueError):
                log.warning(
                    f"Offset {message.offset()} of {place[0]} is no command, and is passed over. "
                    "Only `bodl forget` may write to that topic.",
                    problem="bad-command",
                )
            else:
                yield Command(mark_of(message), forget)


class CommandWatch:
    """A worker's look at the topic, which need not exist, and which it need not be allowed."""

    def __init__(self, reader: LogReader, names: TopicNames) -> None:
        self._reader, self._names = reader, names
        self._settled: tuple[int, set[CommandMark]] | None = None  # An end with nothing to do.
        self._refused_until = 0.0

    def undone(self, marks: Iterable[CommandMark], retry: Retry) -> list[Command]:
        """The first commands that a model with one of these marks has yet to carry out."""
        if retry.clock.now() >= self._refused_until:
            try:
                with contextlib.suppress(OutOfRange):  # They were done, and have been deleted.
                    return self._read(set(marks), retry)
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    self._refused_until = retry.clock.now() + _AFTER_REFUSAL_S
        return []

    def _read(self, marks: set[CommandMark], retry: Retry) -> list[Command]:
        reader, place = self._reader, (commands_topic(self._names), 0)
        if not (marks and ask_partitions(reader.admin, place[0])):
            self._settled = None
            return []
        if (now := (reader.stable_ends([place], retry)[place], marks)) == self._settled:
            return []
        commands = read_commands(reader, self._names, retry)
        wanted = (it for it in commands if not all(covers(done, it.mark) for done in marks))
        try:
            found = list(islice(wanted, _MOST_AT_ONCE))
        finally:
            reader.unassign()
        self._settled = None if found else now
        return found
