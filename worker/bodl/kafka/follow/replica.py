"""One model's copy, which repeats what the model's owner commits."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.follow.blocks import CopiedBlocks, CopyFolders
from bodl.kafka.recovery.loader import (
    ReplayBatch,
    input_starts,
    load_snapshot,
    replay,
    replay_batch,
    warn_of_mismatch,
)
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.state.block_catalog import BlockCatalog
from bodl.kafka.state.block_reader import BlockReader
from bodl.kafka.state.progress import Journal, Progress, journal_from
from bodl.kafka.state.state_topic import StateLog
from bodl.read.merge import InputPartition
from bodl.snapshot import unpack
from bodl.task import ModelTask

_LOAD_MARGIN_S = 1.0  # What loading a snapshot must save before it is preferred to a replay.


class Replaying(NamedTuple):
    """How batches are given to a task. The default leaves it just as its owner's is."""

    replay: ReplayBatch = replay_batch
    prepare: Callable[[ModelTask], object] = id  # For each task that has been loaded.
    may_take_over: bool = True  # It must then know which blocks the state topic holds.


@dataclasses.dataclass
class _Cost:
    load_s: float
    replay_s: float = 0.0
    offsets: int = 0

    def favours_loading(self, offsets: int) -> bool:
        return offsets * self.replay_s / max(self.offsets, 1) > self.load_s + _LOAD_MARGIN_S

    def add(self, seconds: float, offsets: int) -> None:
        """Older replays fade, so that the estimate follows the stream."""
        self.replay_s, self.offsets = (
            0.9 * self.replay_s + seconds,
            self.offsets * 9 // 10 + offsets,
        )


class Replica:
    def __init__(
        self,
        progress: Progress,
        state: StateLog,
        factory: TaskFactory,
        folders: CopyFolders,
        nearby: Sequence[Path],
        replaying: Replaying,
        retry: Retry,
    ) -> None:
        began, topic = retry.clock.now(), BlockReader(state.reader, state.names, progress.model)

        def open_blocks(catalog: BlockCatalog) -> CopiedBlocks:
            self.blocks = CopiedBlocks(folders, nearby, topic, catalog, retry)
            return self.blocks

        self.journaled = load_snapshot(progress, state, factory, open_blocks, retry)
        self.task = self.journaled.task
        self.progress = progress
        self.is_interrupted = False  # Part-way through a replay, at no known position.
        self.differs = False  # Whether a replay has given other predictions than were committed.
        self.bytes_apart = 0  # What a takeover would have to write again of the owner's blocks.
        self._replaying, self._cost = replaying, _Cost(retry.clock.now() - began)
        replaying.prepare(self.task)
        starts = input_starts(progress, {}, state.reader, retry)
        self._replay(progress, progress.journal, starts, state.reader, retry)

    @property
    def is_unsound(self) -> bool:
        return self.differs or self.is_interrupted

    def can_follow(self, records: Sequence[Progress]) -> bool:
        """Whether a replay leads through these records, and sooner than their newest snapshot."""
        before, newest = self.progress, records[-1]
        if self.is_interrupted or (self.differs and newest.snapshot != before.snapshot):
            return False
        for record in records:
            is_next = record.journal_to_snapshot and record.sequence == before.sequence + 1
            if not (is_next or record.snapshot == before.snapshot):
                return False
            before = record
        skipped = sum(newest.journal[0]) - sum(self.progress.position)
        return not self._cost.favours_loading(skipped)

    def follow(self, records: Sequence[Progress], state: StateLog, retry: Retry) -> None:
        has_blocks = bool(self.blocks.catalog.in_use or self.blocks.catalog.retired)
        before = self.progress.snapshot
        for record in records:
            if record.snapshot == self.progress.snapshot:
                journal = journal_from(self.progress.position, record.journal)
            else:
                journal = record.journal_to_snapshot
            self._replay(record, journal, {}, state.reader, retry)
            has_blocks |= bool(record.snapshot and record.snapshot.blocks_offset >= 0)
        if has_blocks and self._replaying.may_take_over and self.progress.snapshot != before:
            self._adopt_catalog(state, retry)

    def _adopt_catalog(self, state: StateLog, retry: Retry) -> None:
        assert self.progress.snapshot
        self.is_interrupted, ref = True, self.progress.snapshot
        names = set(self.task.core.block_names)
        self.blocks.adopt_catalog(BlockCatalog.of(unpack(state.snapshot(ref, retry)), ref), names)
        self.is_interrupted, self.bytes_apart = False, self.blocks.bytes_apart(names)

    def _replay(
        self,
        progress: Progress,
        journal: Journal,
        starts: Mapping[InputPartition, int],
        reader: LogReader,
        retry: Retry,
    ) -> None:
        self.is_interrupted, process = True, self._replaying.replay
        seconds = replay(self.journaled, progress, journal, starts, reader, retry, process)
        self._cost.add(seconds, sum(journal[-1]) - sum(journal[0]))
        self.progress, self.is_interrupted = progress, False
        if self.task.digest != progress.digest and not self.differs:
            self.differs = True
            warn_of_mismatch(progress.model, "the next snapshot will replace this copy")
