"""The progress record: where one model stands. Every transaction that moves it writes one.

It is a small JSON object, and the only way in to the rest of the state: it says where the snapshots
are, and its journal says which input to replay on top of the newest.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from operator import add, sub
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from bodl.core.quality.figures import Quality
from bodl.errors import NewerFormatError, SnapshotError
from bodl.kafka.state.app_settings import Choice
from bodl.migrations.progress import PROGRESS_VERSION, migrate_progress
from bodl.read.merge import InputPartition

EDITOR = "bodl-state"  # The owner of the records that the state commands write.

Position = tuple[int, ...]
"""The next offset to read from each of a model's sources."""

Journal = tuple[Position, ...]

CommandMark = tuple[int, int]
"""The next offset in the topic of commands, and the latest timestamp before it."""

NO_COMMANDS = 0, 0
_Value = TypeVar("_Value")


class Input(msgspec.Struct, frozen=True):
    topic: str
    topic_id: str | None  # None where the topic could not be described.
    partitions: int
    # Of a side input, which every model reads whole. None for the events and --labels-topic.
    role: str | None = None

    def differs_from(self, other: "Input") -> bool:
        """Whether it is known to be another topic, if only under the same name."""
        ids = (self.topic_id, other.topic_id)
        return self.topic != other.topic or (all(ids) and ids[0] != ids[1])


def sources_of(model: int, model_count: int, inputs: Sequence[Input]) -> list[InputPartition]:
    """The partitions that a model reads, in the order of the inputs."""
    return [
        InputPartition(side, partition)
        for side, topic in enumerate(inputs)
        for partition in _partitions_read(model, model_count, topic)
    ]


def _partitions_read(model: int, model_count: int, topic: Input) -> range:
    return range(topic.partitions) if topic.role else range(model, topic.partitions, model_count)


def has_one_each(inputs: Sequence[Input], model_count: int) -> bool:
    """Whether the topics that are shared out have one partition for each model."""
    return all(topic.partitions == model_count for topic in inputs if not topic.role)


def counterparts(before: Sequence[Input], now: Sequence[Input]) -> dict[int, int]:
    """For each input that is still read, its place now by its place before."""
    places = {it.topic: side for side, it in enumerate(now) if side}
    found = {0: 0} | {
        side: places[it.topic] for side, it in enumerate(before) if side and it.topic in places
    }
    # Another --labels-topic takes the place of the first. Side inputs are known by name alone.
    has_labels = all(len(inputs) > 1 and not inputs[1].role for inputs in (before, now))
    return found | {1: 1} if has_labels and 1 not in {*found, *found.values()} else found


def renumbered(
    by_source: Mapping[InputPartition, _Value], before: Sequence[Input], now: Sequence[Input]
) -> dict[InputPartition, _Value]:
    """Without the sources of inputs that have gone."""
    sides = counterparts(before, now)
    return {
        InputPartition(sides[side], partition): value
        for (side, partition), value in by_source.items()
        if side in sides
    }


class TableRecord(msgspec.Struct, frozen=True, array_like=True):
    """A message of a table, which compaction may remove from its topic."""

    side: int
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]] | None


class SnapshotRef(msgspec.Struct, frozen=True):
    """One of the snapshots that are kept."""

    number: int  # The sequence number of the progress record that was committed with it.
    key_set: int = msgspec.field(name="slot")  # Part of its chunks' keys.
    offset: int  # Of its first chunk, in the same partition of the state topic.
    chunks: int
    size_bytes: int
    taken_at_ms: int
    model_step: int
    accuracy: float | None
    blocks_offset: int = -1  # Of the first block that was written with it, if any was.


class JoinStatus(msgspec.Struct, frozen=True):
    """How the model's labels stand, for `bodl status`."""

    events: int
    sampled_share: float
    first_close_ms: int | None  # While it waits for its first window to close.
    only_class: str | None  # If it has learned no other, so that its accuracy says nothing.
    held_events: int = 0  # Past the timeout, while the labels are silent.
    # The join's counters of those names, over the model's life.
    repeated_events: int = 0
    updated_events: int = 0
    reused_id_events: int = 0


class LastAlert(msgspec.Struct, frozen=True):
    kind: str
    offset: int


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    version: int = PROGRESS_VERSION
    app: str
    model: int
    model_count: int
    sequence: int
    committed_at_ms: int
    owner: str
    inputs: tuple[Input, ...]  # The events, the labels topic if there is one, then side inputs.
    # The snapshot's position, then the position after each batch since.
    journal: tuple[Position, ...]
    # Where this record commits a routine snapshot: the previous record's position, then the
    # batches since. A follower repeats those, and so need not load the snapshot.
    journal_to_snapshot: tuple[Position, ...] = ()
    table_records: tuple[TableRecord, ...] = ()  # All that either journal reads from tables.
    digest: int
    snapshot: SnapshotRef | None  # None after a reset: a new model is started.
    older_snapshots: tuple[SnapshotRef, ...]  # Newest first.
    model_step: int
    accuracy: float | None
    last_alert: LastAlert | None
    quality: Quality = Quality()
    waiting: JoinStatus | None = None
    swept_to: int = 0  # No unused block or chunk is left before this offset of the state topic.
    erased_to: CommandMark = NO_COMMANDS
    # By field: the waiting events that its last erasure could not search, and their seconds left.
    unsearched: dict[str, tuple[int, float]] = {}
    settings: dict[str, Choice] | None = None  # The app's. None if only its snapshots tell them.

    @property
    def position(self) -> Position:
        return self.journal[-1]

    @property
    def sources(self) -> list[InputPartition]:
        return sources_of(self.model, self.model_count, self.inputs)

    @property
    def offsets(self) -> dict[InputPartition, int]:
        return dict(zip(self.sources, self.position, strict=True))

    @property
    def is_one_per_partition(self) -> bool:
        return has_one_each(self.inputs, self.model_count)

    @property
    def group_offsets(self) -> dict[InputPartition, int]:
        """Those that it commits to the group. For a side input, only the first model does."""
        offsets = self.offsets.items()
        return {it: at for it, at in offsets if not (self.model and self.inputs[it.side].role)}

    def is_table(self, source: InputPartition) -> bool:
        return self.inputs[source.side].role == "tables"

    @property
    def snapshots(self) -> tuple[SnapshotRef, ...]:
        """All that are kept, newest first."""
        return (self.snapshot, *self.older_snapshots) if self.snapshot else self.older_snapshots


class _Versioned(msgspec.Struct):
    version: int


def encode_progress(progress: Progress) -> bytes:
    """After its first position the journal is stored as differences, which are short."""
    return msgspec.json.encode(_with_journals(progress, _as_steps))


def _as_steps(journal: Journal) -> Journal:
    steps = (tuple(map(sub, after, before)) for before, after in itertools.pairwise(journal))
    return (*journal[:1], *steps)


def _as_positions(steps: Journal) -> Journal:
    return tuple(itertools.accumulate(steps, lambda at, step: tuple(map(add, at, step))))


def _with_journals(progress: Progress, convert: Callable[[Journal], Journal]) -> Progress:
    journal, to_snapshot = convert(progress.journal), convert(progress.journal_to_snapshot)
    return replace(progress, journal=journal, journal_to_snapshot=to_snapshot)


def decode_progress(value: bytes) -> Progress:
    """Read a progress record. The caller adds where the bytes came from, and a remedy."""
    try:
        version = msgspec.json.decode(value, type=_Versioned).version
        if version > PROGRESS_VERSION:
            raise NewerFormatError(
                f"its progress record has format version {version}, "
                f"and this release reads up to {PROGRESS_VERSION}"
            )
        if version < 1:
            raise SnapshotError(f"its progress record is damaged (it has version {version})")
        stored = msgspec.convert(migrate_progress(msgspec.json.decode(value), version), Progress)
    except (msgspec.MsgspecError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise SnapshotError(f"its progress record is damaged ({error})") from error
    if not _is_whole(stored):
        raise SnapshotError("its progress record is damaged (its journal does not fit its inputs)")
    return _with_journals(stored, _as_positions)


def _is_whole(progress: Progress) -> bool:
    model, count = progress.model, progress.model_count
    if not (progress.inputs and 0 <= model < count <= progress.inputs[0].partitions):
        return False
    if not all(0 <= topic.partitions < 2**31 for topic in progress.inputs):
        return False
    width = sum(len(_partitions_read(model, count, topic)) for topic in progress.inputs)
    entries = (*progress.journal, *progress.journal_to_snapshot)
    return bool(progress.journal) and {len(entry) for entry in entries} == {width}


def in_service(records: Sequence[Progress]) -> list[Progress]:
    """Without the models that the app left behind when it moved to an input with fewer."""
    if not records:
        return []
    count = max(records, key=lambda it: it.committed_at_ms).model_count
    return [it for it in records if it.model < count]


def moved(before: Position, after: Position) -> list[int]:
    """The indexes of the sources that have advanced."""
    return list(itertools.compress(itertools.count(), map(sub, after, before)))


def journal_from(position: Position, journal: Sequence[Position]) -> Journal:
    """What remains of a journal for a task that has followed it as far as `position`."""
    reached = sum(position)
    return (position, *(entry for entry in journal if sum(entry) > reached))


def extend_journal(journal: list[Position], position: Position) -> None:
    """Record one batch. Batches that read the same single source share an entry."""
    if position == journal[-1]:
        return
    # How the records of one source are batched never matters, but how several interleave does.
    if len(journal) > 1 and len(moved(journal[-2], position)) == 1:
        journal[-1] = position
    else:
        journal.append(position)
