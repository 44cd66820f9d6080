"""The state topic: its keys, and how the newest progress record and a snapshot are found in it.

Partition N of the topic holds the state of model N, under keys that are reused or deleted, so
that compaction keeps one progress record, the retained snapshots and the blocks that they need.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from bodl.errors import BodlError, NewerFormatError, SnapshotError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import partitions_of
from bodl.kafka.client.reader import LogReader, OutOfRange
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.progress import Progress, SnapshotRef, decode_progress, in_service
from bodl.kafka.topics.names import TopicNames

CHUNK_BYTES = 512 << 10
_FIRST_WINDOW = 2  # A log at rest ends in a progress record and its commit marker.


class ForeignState(BodlError):
    """The state topic is somebody else's."""


def progress_key(app: str, model: int) -> bytes:
    return f"{app}/{model}/progress".encode()


def chunk_key(app: str, model: int, key_set: int, index: int) -> bytes:
    return f"{app}/{model}/snapshot/{key_set}/{index}".encode()


def block_key(app: str, model: int, name: str, index: int) -> bytes:
    return f"{app}/{model}/block/{name}/{index}".encode()


def content_prefixes(app: str, model: int) -> tuple[bytes, ...]:
    """What every key of a snapshot's chunk or of a block begins with."""
    return f"{app}/{model}/snapshot/".encode(), f"{app}/{model}/block/".encode()


def answer_key(app: str, model: int, instance_id: str) -> bytes:
    """Of a member's answer to a roll call."""
    return f"{app}/{model}/alive/{instance_id}".encode()


def roll_key(app: str, model: int) -> bytes:
    """Of a record that is written only to end a segment of the log."""
    return f"{app}/{model}/roll".encode()


def split_chunks(snapshot: bytes) -> list[bytes]:
    return [snapshot[at : at + CHUNK_BYTES] for at in range(0, len(snapshot), CHUNK_BYTES)]


@dataclass(frozen=True)
class StateLog:
    """One partition of the state topic, from offset `start` to before `end`."""

    reader: LogReader
    names: TopicNames
    partition: int
    start: int
    end: int

    def windows(self) -> Iterator[range]:
        """Ever longer runs of offsets, back from the end, so the log's length does not matter."""
        end, length = self.end, _FIRST_WINDOW
        while end > self.start:
            yield range(max(self.start, end - length), end)
            end, length = end - length, length * 8

    def latest_progress(self, retry: Retry) -> Progress | None:
        key = progress_key(self.names.app, self.partition)
        ours = f"{self.names.app}/".encode()
        place = (self.names.state, self.partition)
        for window in self.windows():
            latest = foreign = None
            for batch in self.reader.read(place, window.start, window.stop, retry):
                for message in batch:
                    if message.key() == key:
                        latest = message
                    elif not (message.key() or b"").startswith(ours):
                        foreign = message
            if latest is not None:
                value = latest.value()
                return None if value is None else decode_progress(value)
            if foreign is not None and (window.start == self.start or len(window) > 1000):
                raise ForeignState(
                    f"The state topic {place[0]} does not belong to the app {self.names.app}: "
                    f"it holds a record with the key {(foreign.key() or b'')[:80]!r}. "
                    "Check --app, or give this app a topic of its own with --state-topic."
                )
        return None

    def has_progress_from(self, start: int, retry: Retry) -> bool:
        """Whether a progress record was committed at that offset or later."""
        key = progress_key(self.names.app, self.partition)
        batches = self.reader.read((self.names.state, self.partition), start, self.end, retry)
        return any(message.key() == key for batch in batches for message in batch)

    def snapshot(self, ref: SnapshotRef, retry: Retry) -> bytes:
        """The chunks, joined. The snapshot's own checksum tells whether they are sound."""
        keys = [
            chunk_key(self.names.app, self.partition, ref.key_set, i) for i in range(ref.chunks)
        ]
        chunks: list[bytes] = []
        place = (self.names.state, self.partition)
        for batch in self.reader.read(place, max(ref.offset, self.start), self.end, retry):
            for message in batch:
                if message.key() != keys[len(chunks)]:
                    continue
                if not chunks and message.offset() != ref.offset:
                    raise SnapshotError("its first chunk has been replaced")
                chunks.append(message.value() or b"")
                if len(chunks) == ref.chunks:
                    return b"".join(chunks)
        raise SnapshotError(f"only {len(chunks)} of its {ref.chunks} chunks are in {place[0]}")


def open_state_logs(reader: LogReader, names: TopicNames, retry: Retry) -> dict[int, StateLog]:
    """Every partition as far as it is committed: a look at the state that waits for no worker."""
    partitions = partitions_of(reader.admin, names.state, retry, "Read")
    places = [(names.state, partition) for partition in partitions]
    if not places:
        return {}
    starts, ends = reader.starts(places, retry), reader.stable_ends(places, retry)
    return {at[1]: StateLog(reader, names, at[1], starts[at], ends[at]) for at in places}


def first_progress(reader: LogReader, names: TopicNames, retry: Retry) -> Progress | None:
    """Model 0's, which tells how many models the app has. Recovery reports what is unreadable."""
    place = (names.state, 0)
    start, end = reader.starts([place], retry)[place], reader.stable_ends([place], retry)[place]
    try:
        return StateLog(reader, names, 0, start, end).latest_progress(retry)
    except (SnapshotError, OutOfRange):
        return None


def read_progress(connection: Connection, names: TopicNames) -> dict[int, Progress]:
    """The latest progress of each model that has any and is still in service."""
    retry = Retry(limit_s=30)
    found = []
    with LogReader(connection, names.app) as reader:
        for partition, state in open_state_logs(reader, names, retry).items():
            try:
                progress = state.latest_progress(retry)
            except OutOfRange as error:
                raise BodlError(
                    f"The state moved while it was read: {error}. Try again."
                ) from error
            except SnapshotError as error:
                raise unreadable(names, partition, error) from error
            if progress:
                found.append(progress)
    return {progress.model: progress for progress in in_service(found)}


def unreadable(names: TopicNames, model: int, error: SnapshotError) -> SnapshotError:
    """The error with its place and its remedy added."""
    remedy = (
        "Upgrade bodl, or discard the model"
        if isinstance(error, NewerFormatError)
        else f"Go back to an older snapshot with `bodl state rollback --model {model}`, "
        "load a model with `bodl state import`, or start a new one"
    )
    return type(error)(
        f"Cannot read the state of model {model} in {names.state}: {error}. "
        f"{remedy} with `bodl state reset --model {model}`."
    )
