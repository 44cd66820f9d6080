"""When to commit and to snapshot. A commit is written on its own thread while learning goes on.

What is learned meanwhile builds on a commit that may yet fail. That is safe because it is only held
in memory: the next commit starts after this one has succeeded, and a failure discards everything.
"""

from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from bodl.kafka.clock import Clock
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.schedule import SnapshotSchedule
from bodl.kafka.commit.transactions import Checkpoint, Transactions
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.progress import NO_COMMANDS, Progress

_FULL_BYTES = 8 << 20  # Of held outputs, and again of snapshots in one transaction.
_FINAL_SNAPSHOTS_S = 5.0
# A broker expires a live group's old offsets in the topics that the group does not subscribe to.
_RENEW_OFFSETS_S = 600.0


def next_due(due_at: float, began: float, interval_s: float) -> float:
    """A commit begins a little late, after the batch in hand. That must not delay all the rest."""
    lateness_s = min(max(began - due_at, 0.0), interval_s / 4)
    return began - lateness_s + interval_s


def is_full(tasks: Collection[JournaledTask]) -> bool:
    """Whether they hold as many outputs as one transaction should."""
    return sum(journaled.held_bytes for journaled in tasks) >= _FULL_BYTES


class _PendingCommit(NamedTuple):
    result: Future[tuple[list[Progress], float]]
    tasks: list[JournaledTask]
    checkpoints: list[Checkpoint]
    records: int
    began: float


@dataclass
class Committer:
    """Any method that waits may raise CommitFailed, after which no task may be used again."""

    transactions: Transactions
    settings: WorkerSettings
    counters: WorkerCounters
    clock: Clock

    def __post_init__(self) -> None:
        interval_s, layout = self.settings.snapshots.interval_s, self.transactions.layout
        self._schedule = SnapshotSchedule(interval_s, layout.input_retention_s, self.clock.now())
        self._thread = self.clock.executor("bodl-commit")
        self._pending: _PendingCommit | None = None
        self.due_at = 0.0
        self._renewed_at = self.clock.now()

    @property
    def busy_since(self) -> float | None:
        return self._pending and self._pending.began

    def step(self, tasks: Collection[JournaledTask], group_metadata: object) -> bool:
        """Start a commit if one is due. Says whether more input may be taken."""
        full = is_full(tasks)
        if self._pending is not None:
            if not self.clock.join(self._pending.result, 0.1 if full else 0):
                return not full
            self.await_pending()
        if self.clock.now() - self._renewed_at >= _RENEW_OFFSETS_S:
            self._renewed_at = self.clock.now()
            for journaled in tasks:
                journaled.changed |= not self.transactions.layout.is_one_per_partition
                # Only a write ends the segment that holds what was erased.
                journaled.changed |= journaled.erased_to != NO_COMMANDS
        if tasks and (full or self.clock.now() >= self.due_at):
            due = [it for it in tasks if full or not it.is_loading_table]
            self._begin(due, self._schedule.choose(due, self.clock.now()), group_metadata)
        return True

    def drain(self, tasks: Collection[JournaledTask], group_metadata: object) -> None:
        """Commit everything. Snapshots only spare the next owner a replay, so they come second."""
        self.await_pending()
        while self._begin(tasks, (), group_metadata):
            self.await_pending()
        deadline = self.clock.now() + _FINAL_SNAPSHOTS_S
        while self.clock.now() < deadline:
            if not self._begin(tasks, [it for it in tasks if it.ahead_of_snapshot], group_metadata):
                return
            self.await_pending()

    def await_pending(self) -> None:
        """Wait for the commit that is under way, if any."""
        pending, self._pending = self._pending, None
        if pending is not None:
            self.clock.join(pending.result)
            records, seconds = pending.result.result()
            for journaled, progress in zip(pending.tasks, records, strict=True):
                journaled.committed(progress)
            self.counters.committed(pending.checkpoints, pending.records, seconds)

    def close(self) -> None:
        self._thread.shutdown()

    def _begin(
        self,
        tasks: Collection[JournaledTask],
        to_snapshot: Collection[JournaledTask],
        group_metadata: object,
    ) -> bool:
        layout, owner = self.transactions.layout, self.transactions.owner
        retention = self.settings.snapshots
        chosen, checkpoints = [], []
        records = snapshot_bytes = 0
        for journaled in sorted(tasks, key=lambda it: -it.replay_s):
            has_space = snapshot_bytes < _FULL_BYTES
            snapshot = has_space and journaled in to_snapshot
            deferred = journaled.snapshot_required and not has_space
            if deferred or not (snapshot or journaled.changed):
                continue
            records += journaled.held_records
            began = self.clock.now()
            checkpoint = journaled.checkpoint(layout, owner, retention, snapshot=snapshot)
            if checkpoint.chunks:
                snapshot_bytes += sum(map(len, checkpoint.chunks)) + checkpoint.blocks.added_bytes
                self.counters.snapshot_taken(self.clock.now() - began)
            chosen.append(journaled)
            checkpoints.append(checkpoint)
        if not chosen:
            return False
        assert group_metadata is not None  # The broker would not check a commit from a non-member.
        result = self._thread.submit(self._commit, checkpoints, group_metadata)
        now = self.clock.now()
        self._pending = _PendingCommit(result, chosen, checkpoints, records, now)
        self.due_at = next_due(self.due_at, now, self.settings.commit_interval_ms / 1000)
        return True

    def _commit(
        self, checkpoints: list[Checkpoint], group_metadata: object
    ) -> tuple[list[Progress], float]:
        began = self.clock.now()
        return self.transactions.commit(checkpoints, group_metadata), self.clock.now() - began
