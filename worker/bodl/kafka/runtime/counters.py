"""The worker's running totals, kept as the report that other threads read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bodl.kafka.commit.transactions import Checkpoint
from bodl.kafka.recovery.restore import Recovered
from bodl.kafka.runtime.stats import WorkerReport


class WorkerCounters:
    """Each value has one writer, and a change replaces the whole report: reads need no lock."""

    def __init__(self, now: float) -> None:
        self.heartbeat = now
        self.ownerless: tuple[int, ...] = ()  # These two are the roll call's to write.
        self.removed_members = 0
        self._report = WorkerReport(phase="starting", heartbeat=self.heartbeat)

    def report(self) -> WorkerReport:
        return replace(
            self._report,
            heartbeat=self.heartbeat,
            ownerless=self.ownerless,
            removed_members=self.removed_members,
        )

    def set(self, **values: Any) -> None:
        self._report = replace(self._report, **values)

    def committed(self, checkpoints: Sequence[Checkpoint], records: int, seconds: float) -> None:
        so_far = self._report
        outputs = [outputs for checkpoint in checkpoints for outputs in checkpoint.outputs]
        self.set(
            records=so_far.records + records,
            predictions=so_far.predictions + sum(len(it.predictions.values) for it in outputs),
            alerts=so_far.alerts + sum(len(it.alerts.values) for it in outputs),
            dead_letters=so_far.dead_letters + sum(len(it.dead_letters.values) for it in outputs),
            explanations=so_far.explanations + sum(len(it.explanations.values) for it in outputs),
            commits=so_far.commits.plus(seconds),
        )

    def commit_failed(self) -> None:
        self.set(failed_commits=self._report.failed_commits + 1)

    def snapshot_taken(self, seconds: float) -> None:
        self.set(snapshots=self._report.snapshots.plus(seconds))

    def recovered(self, recovered: Recovered, seconds: float) -> None:
        so_far = self._report
        self.set(
            restores=so_far.restores.plus(seconds),
            replay_mismatches=so_far.replay_mismatches + recovered.replay_differed,
            skipped_offsets=so_far.skipped_offsets + recovered.skipped_offsets,
        )
