"""A model's task, and what it has done since its last commit and snapshot."""

import math
from collections.abc import Collection, Mapping, Sequence, Set

from bodl.kafka.clock import Clock
from bodl.kafka.commit.table_records import TableRecords
from bodl.kafka.commit.transactions import Checkpoint
from bodl.kafka.runtime.batch_limits import BatchLimits
from bodl.kafka.settings import SnapshotSettings
from bodl.kafka.state.block_cache import CachedBlocks
from bodl.kafka.state.block_catalog import CATALOG_SECTION, BlockChanges
from bodl.kafka.state.progress import (
    EDITOR,
    NO_COMMANDS,
    CommandMark,
    JoinStatus,
    Journal,
    LastAlert,
    Position,
    Progress,
    SnapshotRef,
    extend_journal,
    journal_from,
)
from bodl.kafka.state.retention import apply_retention
from bodl.kafka.state.state_topic import split_chunks
from bodl.kafka.state.sweep import Sweep, block_keys, chunk_keys
from bodl.kafka.topics.layout import Layout
from bodl.read.merge import Batch
from bodl.read.records import Outputs
from bodl.snapshot import pack
from bodl.task import ModelTask

# Every progress record repeats the whole journal, which has an offset per entry and source.
_LONGEST_JOURNAL, _MOST_OFFSETS = 256, 32_768
_MOST_MERGED_BYTES = 64 << 20  # A replay holds the input of a merge in memory.
MOST_UNSENT_BYTES = 32 << 20  # Of blocks, which only a snapshot commits.
_SENDING_BYTES_PER_S = 200e6  # And of packing, until that has been timed.
_BYTES_PER_MESSAGE = 200  # What a held output costs beyond its key and value.
_LOADING_S = 3.0  # Between the commits of a model that reads nothing but a large table.


class JournaledTask:
    def __init__(
        self,
        model: int,
        task: ModelTask,
        journal: list[Position],
        stored: Progress | None,
        clock: Clock,
    ) -> None:
        self.model = model
        self.task = task
        self.stored = stored  # What the state topic says.
        self.changed = False  # Whether there is anything to commit.
        self.held_records = 0
        self.held_bytes = 0
        self.limits = BatchLimits()
        self._merged_bytes = 0  # Since the snapshot.
        self.replay_s = 0.0  # The work that a recovery would have to repeat.
        self.replay_cpu_s = 0.0  # The same for live input, without the time that it waited.
        size = stored.snapshot.size_bytes if stored and stored.snapshot else 0
        self.snapshot_cost_s = 2 * size / _SENDING_BYTES_PER_S
        self.snapshot_at = clock.now()
        self._clock = clock
        # With any other store, a snapshot holds the blocks itself.
        self._blocks = task.core.blocks if isinstance(task.core.blocks, CachedBlocks) else None
        self._journal = journal
        self._oldest_ms = 0.0 if len(journal) > 1 else math.inf  # Of the journal's input.
        self._outputs: list[Outputs] = []
        self._table_records, self._holds_only_rows = TableRecords(), True
        self._snapshot_required = stored is None or stored.snapshot is None
        self._saved_fits_s = task.core.fits_cpu_s
        self._sweep: Sweep | None = None  # Until a commit takes it.
        self.erased_to = stored.erased_to if stored else NO_COMMANDS
        self._has_erased = False  # Since the last checkpoint.
        self._unsearched: dict[str, tuple[int, float]] = {}  # Likewise.

    @property
    def position(self) -> Position:
        return self._journal[-1]

    @property
    def snapshot_required(self) -> bool:
        """Whether the snapshot and the journal fail to lead here, or too much has piled up."""
        longest = min(_LONGEST_JOURNAL, max(1, _MOST_OFFSETS // len(self.position)))
        is_long = len(self._journal) > longest or self._merged_bytes > _MOST_MERGED_BYTES
        is_much = is_long or self.unsent_bytes > MOST_UNSENT_BYTES or self._table_records.is_full
        return self._snapshot_required or is_much

    @property
    def unsent_bytes(self) -> int:
        return self._blocks.unsent_bytes if self._blocks else 0

    @property
    def is_loading_table(self) -> bool:
        """Its commit would take a snapshot, and no prediction waits for it."""
        is_soon = self._clock.now() < self.snapshot_at + _LOADING_S
        return self._table_records.lacks_some and self._holds_only_rows and is_soon

    @property
    def ahead_of_snapshot(self) -> bool:
        return len(self._journal) > 1

    @property
    def snapshot_bytes_per_record(self) -> float:
        """What a snapshot would cost for each record that it takes out of the journal.

        It is 0 if the journal holds a table's records, which every progress record repeats.
        """
        if not self.stored or not self.stored.snapshot or self.stored.table_records:
            return 0.0
        return self.stored.snapshot.size_bytes / max(sum(self.position) - sum(self._journal[0]), 1)

    @property
    def journal_age_s(self) -> float:
        """By the timestamps of its input, as retention counts. It is vast after a replay."""
        return (self._clock.unix_ms() - self._oldest_ms) / 1000

    @property
    def unsaved_fits_s(self) -> float:
        """The finished fits of the trees that a recovery would have to repeat, in CPU time."""
        return self.task.core.fits_cpu_s - self._saved_fits_s

    def process(self, batch: Batch, position: Position) -> None:
        if count := len(batch.is_label):
            cpu_before = self._clock.cpu_s()
            outputs, seconds = self.limits.measure(self.task.process_batch, batch, self._clock)
            self.replay_s += seconds
            self.replay_cpu_s += self._clock.cpu_s() - cpu_before
            if len(position) > 1:
                self._merged_bytes += batch.records.size_bytes()
            self._outputs.append(outputs)
            self.held_records += count
            rows = self._table_records.add(batch, self.task.table_sides, self.model)
            self._holds_only_rows &= rows == count
            self.held_bytes += (count - rows) * _BYTES_PER_MESSAGE + sum(
                sum(map(len, outgoing.values)) + sum(map(len, filter(None, outgoing.keys)))
                for outgoing in outputs
            )
        if position != self.position:
            extend_journal(self._journal, position)
            oldest_ms = min(batch.records.timestamps, default=math.inf)
            self._oldest_ms = min(self._oldest_ms, oldest_ms, self._clock.unix_ms())
            self.changed = True

    def require_snapshot(self, position: Position | None = None) -> None:
        """Note a change that no replay could repeat. Only a snapshot can commit it."""
        self._journal = [position or self.position]
        self._snapshot_required = self.changed = True

    def erased(self, mark: CommandMark, unsearched: Mapping[str, tuple[int, float]]) -> None:
        """The next commit takes a snapshot, and drops all the older ones, which hold the erased."""
        self.require_snapshot()
        self.erased_to, self._has_erased = mark, True
        self._unsearched |= unsearched

    def reclaim(self, sweep: Sweep) -> None:
        """Have the next commit delete what the sweep has found."""
        self._sweep = sweep
        self.changed |= bool(sweep.unused)

    def follow(self, progress: Progress, replay_s: float) -> None:
        """A replay has brought the task to what the model's owner committed."""
        self.replay_s += replay_s
        if self.stored and progress.snapshot != self.stored.snapshot:
            self.replay_s, self.snapshot_at = 0.0, self._clock.now()
            self._saved_fits_s = self.task.core.fits_cpu_s
        self.stored, self._journal = progress, list(progress.journal)
        self._oldest_ms = 0.0 if self.ahead_of_snapshot else math.inf
        self.erased_to = progress.erased_to
        self._table_records = TableRecords(progress.table_records if self.ahead_of_snapshot else ())

    def _journal_to_snapshot(self) -> Journal:
        """Empty after a change that no replay could repeat."""
        if self._snapshot_required or self.stored is None or self._table_records.lacks_some:
            return ()
        return journal_from(self.stored.position, self._journal)

    def checkpoint(
        self,
        layout: Layout,
        owner: str,
        settings: SnapshotSettings,
        *,
        snapshot: bool,
        protected: Collection[int] = (),
    ) -> Checkpoint:
        """Hand over all that is uncommitted. `committed` must be called before the next."""
        sequence = self.stored.sequence + 1 if self.stored else 1
        snapshots = self.stored.snapshots if self.stored else ()
        quality = self.task.accounts.quality()
        accuracy = quality.get("accuracy")
        model_step, now_ms = self.task.learner.model_step, self._clock.unix_ms()
        chunks: list[bytes] = []
        dropped: tuple[SnapshotRef, ...] = ()
        blocks = BlockChanges()
        snapshot = snapshot or self.snapshot_required
        to_snapshot = self._journal_to_snapshot() if snapshot else ()
        table_records = self._table_records.commit(with_snapshot=snapshot)
        if snapshot:
            key_set, kept, dropped = apply_retention(
                snapshots, now_ms, settings, protected=protected
            )
            if self._has_erased:
                kept, dropped, self._has_erased = (), snapshots, False
            chunks, blocks = self._take_snapshot(sequence, [ref.number for ref in kept])
            size = sum(map(len, chunks))
            new = SnapshotRef(
                sequence, key_set, -1, len(chunks), size, now_ms, model_step, accuracy
            )
            snapshots = (new, *kept)
        swept_to, unused = self._take_sweep(layout.names.app, snapshots)
        unsearched = (self.stored.unsearched if self.stored else {}) | self._unsearched
        alert, self._unsearched = self.task.writer.last_alert, {}
        progress = Progress(
            app=layout.names.app,
            model=self.model,
            model_count=layout.model_count,
            sequence=sequence,
            committed_at_ms=now_ms,
            owner=owner,
            inputs=layout.inputs,
            journal=tuple(self._journal),
            journal_to_snapshot=to_snapshot,
            table_records=table_records if to_snapshot or not snapshot else (),
            digest=self.task.digest,
            snapshot=snapshots[0],
            older_snapshots=snapshots[1:],
            # An edit may replace an unreadable snapshot, whose blocks could lie anywhere.
            swept_to=0 if owner == EDITOR else swept_to,
            erased_to=self.erased_to,
            unsearched={field: it for field, it in unsearched.items() if it[0]},
            model_step=model_step,
            accuracy=accuracy,
            quality=self.task.accounts.live_quality(),
            last_alert=LastAlert(alert["kind"], alert["offset"]) if alert else None,
            waiting=self._waiting(quality),
        )
        outputs, self._outputs = self._outputs, []
        self.held_records = self.held_bytes = 0
        self.changed, self._holds_only_rows = False, True
        return Checkpoint(progress, outputs, chunks, dropped, blocks, unused)

    def committed(self, progress: Progress) -> None:
        self.stored = progress
        if self._blocks and progress.snapshot and progress.snapshot.number == progress.sequence:
            self._blocks.committed(progress.snapshot)

    def _take_sweep(self, app: str, snapshots: Sequence[SnapshotRef]) -> tuple[int, Set[bytes]]:
        """A snapshot may have put one of its keys to use since, or be doing so in this commit."""
        sweep, self._sweep = self._sweep, None
        if sweep is None:
            return self.stored.swept_to if self.stored else 0, frozenset()
        unused = sweep.unused - chunk_keys(app, self.model, snapshots)
        if unused and self._blocks:
            catalog = self._blocks.catalog
            unused -= block_keys(app, self.model, catalog.in_use | catalog.retired)
        return sweep.end, unused

    def _waiting(self, quality: Mapping[str, float]) -> JoinStatus:
        classes = self.task.learner.classes
        only_class = classes[0] if len(classes) == 1 and self.task.learner.model_step else None
        share, first_close_ms = quality["sampled_share"], self.task.accounts.first_close_ms
        counters = self.task.counters
        same_id = (counters[f"{it}_events"] for it in ("repeated", "updated", "reused_id"))
        pending, held = int(quality["pending"]), int(quality["held"])
        return JoinStatus(pending, share, first_close_ms, only_class, held, *same_id)

    def _take_snapshot(self, number: int, kept: list[int]) -> tuple[list[bytes], BlockChanges]:
        began, blocks = self._clock.cpu_s(), BlockChanges()
        self._saved_fits_s = self.task.core.fits_cpu_s
        sections = self.task.state(by_change=True) if self._blocks else self.task.state()
        if self._blocks:
            blocks = self._blocks.checkpoint(number, self.task.core.block_names, kept)
            sections[CATALOG_SECTION] = self._blocks.catalog.state()
        snapshot = pack(sections)
        self.snapshot_cost_s = self._clock.cpu_s() - began + len(snapshot) / _SENDING_BYTES_PER_S
        self.snapshot_at = self._clock.now()
        self._snapshot_required, self._merged_bytes = False, 0
        self._journal, self._oldest_ms = [self.position], math.inf
        self.replay_s = self.replay_cpu_s = 0.0
        return split_chunks(snapshot), blocks
