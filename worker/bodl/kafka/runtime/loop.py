"""The main loop: poll, learn, commit, and answer the group's rebalances.

A model that is ours is either restoring, on the background thread, or being served here. Any
doubt about what is committed has one answer: drop every model and restore it.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import structlog

from bodl.kafka.client.retry import Retry
from bodl.kafka.clock import Clock
from bodl.kafka.commit.committer import Committer, is_full
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.transactions import CommitFailed
from bodl.kafka.recovery.background import BackgroundRestorer, UndoneCommands
from bodl.kafka.recovery.restore import Recovered
from bodl.kafka.runtime.active_task import ActiveTask
from bodl.kafka.runtime.batch_limits import BATCH_S, FIRST_RECORDS, MOST_RECORDS
from bodl.kafka.runtime.batch_thread import BatchThread
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.runtime.intake import Intake
from bodl.kafka.runtime.membership import Member, PositionLost
from bodl.kafka.runtime.misjoins import MisjoinCheck
from bodl.kafka.runtime.stats import ModelReport
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.progress import Position
from bodl.kafka.state.sweep import Sweep
from bodl.kafka.topics.layout import Layout, model_fields
from bodl.kafka.topics.manager import PartitionsAdded
from bodl.kafka.topics.old_timestamps import OldTimestampCheck
from bodl.kafka.topics.partitioners import PartitionerCheck
from bodl.read.merge import InputPartition

_POLL_BYTES = 4 << 20
_LINGER_S = 0.02  # The longest wait for a batch to fill.
_BRIEF_S, _IDLE_S = 0.002, 0.1
_REPORT_S = _LONGEST_TURN_S = 0.25
_YIELD_S, _YIELD_UNTIL_S = 0.2, 10.0  # A restore that takes longer is probably waiting.
_LONGEST_STEP_S = 10.0  # Time in which a model is not served, as in an outage, counts this much.


log = structlog.get_logger()


@dataclass
class Loop:
    member: Member
    committer: Committer
    restorer: BackgroundRestorer
    layout: Layout
    settings: WorkerSettings
    counters: WorkerCounters
    clock: Clock

    def __post_init__(self) -> None:
        self._partitioners = PartitionerCheck(self.layout)
        self._misjoins = MisjoinCheck(self.layout)
        self._assigned: list[int] | None = None
        self._assigned_at = 0.0
        self._active: dict[int, ActiveTask] = {}
        self._suspended: dict[int, JournaledTask] = {}  # Revoked with all committed.
        keeps = self.settings.output_timestamp == "input"
        self._timestamps = OldTimestampCheck(self.layout, outputs_keep_timestamps=keeps)
        self._stalls = Stalls()
        self._batch_thread = BatchThread(self.clock)
        self._batch = FIRST_RECORDS  # How many records to poll for.
        self._record_bytes = 1  # The size of the latest.
        self._quiet = True
        self._backlog_since: float | None = None  # While there is more to work on without a fetch.
        self._report_at = self._polled_at = 0.0

    def run(self, retry: Retry) -> None:
        try:
            self.counters.set(phase="joining")
            self.member.join(self)
            while not retry.cancelled and not self._at_end():
                self._run_once()
            self._release()
        except PartitionsAdded:
            self._release()
            raise
        finally:
            self._active.clear()  # After an error, leaving must commit nothing.
            self.counters.set(phase="stopping")
            self.restorer.cancel()
            self._batch_thread.close()
            self.committer.close()
            self.member.leave()

    def assigned(self, models: list[int]) -> None:
        log.info("assigned", **self._assignment_fields(models))
        self._assigned = models
        self._suspended = {n: it for n, it in self._suspended.items() if n in models}
        self._stalls.keep_only(models)
        self.counters.set(phase="running")
        self._restore()

    def revoked(self) -> None:
        if self._active:
            log.info("revoked", **self._assignment_fields(self._assigned))
        self._release()
        self._unassign()

    def lost(self) -> None:
        log.warning("lost the group's membership", **self._assignment_fields(self._assigned))
        with self._discarding_on_failure():
            self._await_batch()
            self.committer.await_pending()
        self._suspend()
        self._unassign()

    def _run_once(self) -> None:
        self.counters.heartbeat = self.committer.busy_since or self.clock.now()
        if self._active and self.clock.now() < self._assigned_at + _YIELD_UNTIL_S:
            # Serving flat out would take most of the interpreter from the restores that remain.
            self.restorer.await_restores(_YIELD_S)
        self._activate_restored()
        try:
            if self.committer.step(self._tasks(), self.member.group_metadata):
                self._receive()
            for active in self._active.values():
                active.erasing.step(self.layout)
        except CommitFailed as failure:
            self._discard(failure)
            self._restore()
        except PositionLost as lost:
            # Recovery tells what became of the input, and what can be done about it.
            log.warning("an input has lost our position", cause=str(lost))
            self.revoked()
            self.member.rejoin()
        if self.clock.now() >= self._report_at:
            self._report()

    def _receive(self) -> None:
        most, timeout_s = self._poll_limits()
        received = self._fetch(most, timeout_s)
        began = self.clock.now()
        ready = [it for it in self._active.values() if it.stalled or it.has_work]
        # A partition is not to blame while the worker is busy with others, or stands still.
        waited_s, self._polled_at = min(began - self._polled_at, _LONGEST_TURN_S), began
        for active in ready if received < most and timeout_s else ():
            active.intake.waited(waited_s)
        self._choose_field_checker(ready)
        count, has_backlog = self._work(ready)
        self._quiet = not received and not any(it.has_work for it in self._active.values())
        if not has_backlog:
            self._backlog_since = None
        elif self._backlog_since is None or most > 1:
            self._backlog_since = self.clock.now()
        if count * 2 > self._batch:
            fitting = int(count * BATCH_S / max(self.clock.now() - began, 1e-9))
            self._batch = max(FIRST_RECORDS, min(fitting, 4 * self._batch, MOST_RECORDS))

    def _choose_field_checker(self, ready: list[ActiveTask]) -> None:
        """The checks take as long as thousands of records, and all models read the same fields."""
        fullest = max(ready, key=lambda it: it.intake.buffered, default=None)
        is_chosen = any(it.journaled.task.watch.checks_fields for it in self._active.values())
        if fullest and fullest.intake.buffered and not is_chosen:
            fullest.journaled.task.watch.checks_fields = True

    def _fetch(self, most: int, timeout_s: float) -> int:
        """Hand what the consumer has to the models' intakes, and say how many records that was."""
        received = 0
        for source, messages, end in self.member.poll(most, timeout_s):
            if not (intakes := self._intakes_of(source)):
                continue
            if end is None:
                records = to_records(messages)
                self._partitioners.observe(*source, records.keys)
                if not self.layout.inputs[source.side].role:
                    self._timestamps.observe(records.timestamps[-1], self.clock.unix_ms())
                self._record_bytes = len(messages[-1]) or 1
                for intake in intakes:
                    intake.add(source, records)
                received += len(messages)
            else:
                for intake in intakes:
                    intake.ended(source, end)
        return received

    def _intakes_of(self, source: InputPartition) -> list[Intake]:
        if self.layout.inputs[source.side].role:
            return [active.intake for active in self._active.values()]
        active = self._active.get(source.partition % self.layout.model_count)
        return [active.intake] if active else []

    def _fetched_from(self, source: InputPartition) -> list[int]:
        offsets = (intake.fetching_from(source) for intake in self._intakes_of(source))
        return [offset for offset in offsets if offset is not None]

    def _fetch_ahead(self, wanted: int) -> bool:
        """Fetch while a batch is learned. False if a rebalance has taken the models away."""
        self._fetch(min(wanted, self._largest_poll), 0.0)
        return bool(self._active)

    def _work(self, ready: list[ActiveTask]) -> tuple[int, bool]:
        """Give each a turn. Says how many records they took, and whether they could take more."""
        count, until = 0, self.clock.now() + _LONGEST_TURN_S
        for active in ready:
            if count and (self.clock.now() > until or is_full(self._tasks())):
                return count, True
            count += active.work(self._batch_thread, self._fetch_ahead)
            if not self._active:
                return count, False
            model = active.journaled.model
            self._active[model] = self._active.pop(model)  # It comes last next time.
        return count, any(active.has_backlog for active in ready)

    @property
    def _largest_poll(self) -> int:
        return max(2, min(MOST_RECORDS, _POLL_BYTES // self._record_bytes))

    def _poll_limits(self) -> tuple[int, float]:
        """How many records to ask for, and how long to wait for that many."""
        largest = self._largest_poll
        if self._backlog_since is not None:
            # The records of an idle model may lie behind those of a slow one. Reading on fills the
            # slow one's buffer, and so pauses its partitions.
            is_long = self.clock.now() > self._backlog_since + _LONGEST_TURN_S
            if is_long and not all(it.has_work for it in self._active.values()):
                return largest, 0.0
            return 1, 0.0  # Only to hear from the group.
        restoring = len(self._active) < len(self._assigned or ())
        if self._quiet and not (restoring or self._uncommitted()):
            return 1, _IDLE_S  # Asking for more would hold the first record up.
        until_commit_s = self.committer.due_at - self.clock.now()
        # Records that a merge only buffers cost little, and the awaited ones lie behind them.
        is_held_up = any(active.intake.is_held_up for active in self._active.values())
        most = largest if is_held_up else min(self._batch, largest)
        return most, max(_BRIEF_S, min(until_commit_s, _LINGER_S))

    def _partitions(self, models: list[int]) -> tuple[int, ...]:
        """Those of the events that the models read."""
        sources = (it for model in models for it in self.layout.sources(model))
        return tuple(sorted(it.partition for it in sources if it.side == 0))

    def _assignment_fields(self, models: list[int] | None) -> dict[str, object]:
        return {"models": models, "partitions": models and list(self._partitions(models))}

    def _tasks(self) -> list[JournaledTask]:
        return [active.journaled for active in self._active.values()]

    def _restore(self) -> None:
        if self._assigned is not None:
            self._assigned_at = self.clock.now()
            self.member.pause_all()
            self.restorer.begin(self._assigned, self._suspended)
            self._report()

    def _activate_restored(self) -> None:
        for result in self.restorer.restored():
            if isinstance(result, Sweep):
                self._active[result.model].journaled.reclaim(result)
            elif isinstance(result, UndoneCommands):
                for active in self._active.values():
                    active.erasing.take(result.commands)
            else:
                self._activate(result)

    def _activate(self, recovered: Recovered) -> None:
        journaled, seconds = recovered.journaled, self.clock.now() - self._assigned_at
        model, wait_s = journaled.model, self.settings.merge_wait_s
        self._suspended.pop(model, None)
        self._active[model] = ActiveTask(
            self.member, recovered, wait_s, self.clock, self._fetched_from
        )
        self._misjoins.note_restored(journaled.task)
        self.counters.recovered(recovered, seconds)
        log.info(
            "serving",
            **model_fields(model),
            offset=journaled.position[0],
            model_step=journaled.task.learner.model_step,
            model_from=recovered.source,
            restore_s=round(seconds, 3),
        )

    def _release(self) -> None:
        """Commit and snapshot what the models have done, and stop serving them."""
        self.restorer.cancel()
        with self._discarding_on_failure():
            self._await_batch()
            self.committer.drain(self._tasks(), self.member.group_metadata)
        self._report()
        self._suspend()

    def _await_batch(self) -> None:
        """A rebalance may be heard of while a batch is being learned."""
        try:
            self._batch_thread.wait()
        except CommitFailed:
            raise
        except Exception:
            self._active.clear()  # Its task has stopped halfway.
            raise

    def _suspend(self) -> None:
        self.restorer.cancel()
        self._suspended |= {it.model: it for it in self._tasks() if not it.changed}
        self._active.clear()

    def _unassign(self) -> None:
        self._assigned = None
        if self.counters.report().phase == "running":
            self.counters.set(phase="joining", models=(), stalled_s=0.0)

    @contextlib.contextmanager
    def _discarding_on_failure(self) -> Iterator[None]:
        try:
            yield
        except CommitFailed as failure:
            self._discard(failure)

    def _discard(self, failure: CommitFailed) -> None:
        with contextlib.suppress(CommitFailed):  # A block may fail while a commit is under way.
            self.committer.await_pending()
        log.warning(
            "a commit failed; going back to what is committed",
            problem="commit-failed",
            cause=str(failure),
        )
        self.counters.commit_failed()
        self._note_stalls()
        self._active.clear()

    def _at_end(self) -> bool:
        """With --stop-at-end: whether all input is committed."""
        if not self.settings.stop_at_end or self._assigned is None:
            return False
        if sum(active.finished for active in self._active.values()) < len(self._assigned):
            return False
        self.committer.due_at = 0.0  # Nothing more is coming to wait for.
        return self.restorer.others_done and not self._uncommitted()

    def _uncommitted(self) -> bool:
        return self.committer.busy_since is not None or any(it.changed for it in self._tasks())

    def _note_stalls(self) -> None:
        for model, it in self._active.items():
            self._stalls.observe(model, it.committed, self.clock.now(), has_work=it.should_commit)

    def _report(self) -> None:
        self._note_stalls()
        self._report_at = self.clock.now() + _REPORT_S
        for active in self._active.values():
            active.warn(self.layout)
        self._misjoins.check([it.task for it in self._tasks()])
        self.counters.set(
            stalled_s=self._stalls.longest_s,
            models=tuple(
                self._active[number].report()
                if number in self._active
                else ModelReport(
                    model=number, phase="restoring", partitions=self._partitions([number])
                )
                for number in self._assigned or ()
            ),
        )


class Stalls:
    """A model's count goes on across the restores that follow failed commits."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Position, float, float]] = {}  # Committed, when, and stalled.

    def observe(self, model: int, committed: Position, now: float, *, has_work: bool) -> None:
        before, seen_at, stalled_s = self._seen.get(model, (None, now, 0.0))
        is_stalled = has_work and committed == before
        stalled_s = stalled_s + min(now - seen_at, _LONGEST_STEP_S) if is_stalled else 0.0
        self._seen[model] = (committed, now, stalled_s)

    def keep_only(self, models: list[int]) -> None:
        self._seen = {model: it for model, it in self._seen.items() if model in models}

    @property
    def longest_s(self) -> float:
        return max((stalled_s for _, _, stalled_s in self._seen.values()), default=0.0)
