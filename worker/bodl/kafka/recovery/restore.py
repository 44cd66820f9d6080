"""Recovery: from what is committed to a model that is ready to serve.

1. Settle our own last transaction, and wait for the former owner's (`fetch_offsets`).
2. Find the newest progress record, and check it against the topics and the group's offsets.
3. Load its snapshot, replay its journal, and compare digests.
4. Switch to this worker's settings.
"""

import contextlib
import dataclasses
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from bodl.errors import BodlError, SettingsError, SnapshotError
from bodl.kafka.client.reader import LogReader, OutOfRange
from bodl.kafka.client.retry import Retry
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.recovery import checks
from bodl.kafka.recovery.checks import ModelOffsets, fetch_offsets
from bodl.kafka.recovery.loader import input_starts, load_snapshot, replay, warn_of_mismatch
from bodl.kafka.recovery.prefetch import prefetching_snapshots
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.app_settings import SettingsInForce
from bodl.kafka.state.block_cache import BlockUnavailable, CachedBlocks
from bodl.kafka.state.block_catalog import BlockCatalog
from bodl.kafka.state.block_reader import BlockReader
from bodl.kafka.state.progress import EDITOR, Progress, renumbered
from bodl.kafka.state.state_topic import StateLog, unreadable
from bodl.kafka.topics.layout import Layout, model_fields
from bodl.read.merge import InputPartition
from bodl.snapshot import unpack

_BLOCK_WAIT_S = 30.0

log = structlog.get_logger()


class Recovered(NamedTuple):
    journaled: JournaledTask
    ends: Mapping[InputPartition, int]
    source: str  # "new", "init", "memory", "standby" or "snapshot".
    replay_differed: bool = False
    skipped_offsets: int = 0
    state: StateLog | None = None  # As far as it was read.


def _is_untouched(progress: Progress, found: ModelOffsets) -> bool:
    """Whether the model was stored only to record the settings, and so may be made anew."""
    has_read = progress.digest or any(
        found.starts.get(it) != at for it, at in found.stored_offsets(progress).items()
    )
    has_inherited = progress.model_step or (progress.waiting and progress.waiting.events)
    return not (has_read or has_inherited or progress.owner == EDITOR)


@dataclasses.dataclass(frozen=True)
class Recovery:
    reader: LogReader
    layout: Layout
    factory: TaskFactory
    settings: WorkerSettings
    retry: Retry
    in_force: SettingsInForce | None = None

    def recover(
        self, models: Sequence[int], suspended: Mapping[int, JournaledTask]
    ) -> Iterator[Recovered]:
        """`suspended` tasks were in step with the state topic when they were last ours."""
        offsets = fetch_offsets(self.reader, self.layout, models, self.retry)
        prefetched = prefetching_snapshots(
            self.reader, self.layout.names, offsets, suspended, self.retry
        )
        with contextlib.closing(prefetched):
            for found in prefetched:
                recovered = self._recover_when_stable(found, suspended.get(found.model))
                if isinstance(blocks := recovered.journaled.task.core.blocks, CachedBlocks):
                    # From now on it is read by the main loop, which must not wait for ever.
                    blocks.retry = Retry(_BLOCK_WAIT_S, clock=self.retry.clock)
                yield recovered
        self.reader.unassign()

    def _recover_when_stable(
        self, found: ModelOffsets, suspended: JournaledTask | None
    ) -> Recovered:
        """Trust a complaint only if nothing moved meanwhile: we may have been replaced unawares."""
        while True:
            failure = None
            try:
                state = found.state_log(self.reader, self.layout.names)
                return self._recover(found, suspended)._replace(state=state)
            except (OutOfRange, BlockUnavailable):
                self.retry.sleep(0.1)
            except BodlError as error:
                failure = error
            [again] = fetch_offsets(self.reader, self.layout, [found.model], self.retry)
            # A commit may have come between the look at the group's offsets and that at the state.
            if failure and again.group_offsets == found.group_offsets:
                state = again.state_log(self.reader, self.layout.names)
                if not state.has_progress_from(max(found.state_end, state.start), self.retry):
                    raise failure
            found = again

    def _recover(self, found: ModelOffsets, suspended: JournaledTask | None) -> Recovered:
        names, model, clock = self.layout.names, found.model, self.retry.clock
        try:
            progress = found.state_log(self.reader, names).latest_progress(self.retry)
            if progress is None:
                checks.check_no_history(found, names)
                origin = self._first_model(model)
                task = self.factory.new(model, names, self.open_blocks(found, None))
                journaled = JournaledTask(model, task, [tuple(found.starts.values())], None, clock)
                # What a restart need not be told again is to be on record even if no input comes.
                journaled.changed = (
                    not self.layout.is_one_per_partition
                    or origin == "init"
                    or (model == 0 and self.in_force is not None)
                )
                return Recovered(journaled, found.ends, origin)
            is_outdated = self.in_force is not None and self.in_force.reconcile(progress.settings)
            checks.check_same_topics(progress, self.layout, self.settings.accept_partitions)
            checks.check_offsets(progress, found)
            if _is_untouched(progress, found) and (is_outdated or self.factory.initial_model):
                progress = replace(progress, snapshot=None, older_snapshots=progress.snapshots)
                is_outdated = True
            recovered = self._resume(progress, found, suspended)
        except SnapshotError as error:
            raise unreadable(names, model, error) from error
        self._bring_up_to_date(recovered.journaled, progress, found)
        recovered.journaled.changed |= is_outdated
        if recovered.source == "snapshot":
            self._log_unused_options(recovered.journaled)
        return recovered

    def _first_model(self, model: int) -> str:
        """Where a model that has no snapshot is to come from."""
        if self.factory.initial_model is not None:
            return "init"
        if self.factory.stream.frozen:
            raise SettingsError(
                f"Model {model} is new, and with --frozen it would never learn, "
                "so every prediction would be null. Add --init FILE, or give --no-frozen."
            )
        return "new"

    def _log_unused_options(self, journaled: JournaledTask) -> None:
        if self.factory.initial_model is not None:
            log.info(
                "--init is not used, as the model has state; `bodl state import` replaces it",
                problem="init-unused",
                **model_fields(journaled.model),
            )
        if self.factory.stream.frozen and journaled.task.learner.model_step == 0:
            log.warning(
                "the model has learned nothing, and with --frozen it never will; "
                "give --no-frozen, or load a model with `bodl state import`",
                **model_fields(journaled.model),
            )

    def _resume(
        self, progress: Progress, found: ModelOffsets, suspended: JournaledTask | None
    ) -> Recovered:
        unchanged = suspended is not None and suspended.stored == progress and not suspended.changed
        needed = progress.position if unchanged else progress.journal[0]
        starts = input_starts(progress, found.starts_for(progress), self.reader, self.retry)
        skipped = 0
        for (source, start), offset in zip(starts.items(), needed, strict=True):
            side, partition = source
            if progress.is_table(source):  # A replay has copies of what it needs from there.
                offset = progress.offsets[source]
            if offset < start and self.settings.on_gap == "stop":
                raise checks.input_gap(progress.inputs[side].topic, partition, offset, start)
            skipped += max(0, start - offset)
        if suspended is not None and unchanged:
            journaled, origin = suspended, "memory"
        else:
            origin = "snapshot" if progress.snapshot else self._first_model(found.model)
            journaled = self.load(progress, found)
        differed = origin == "snapshot" and not skipped and journaled.task.digest != progress.digest
        if differed:
            warn_of_mismatch(found.model, "those stand")
            journaled.require_snapshot()
        if skipped:
            log.warning(
                "going on without lost input",
                problem="input-skipped",
                **model_fields(found.model),
                offsets=skipped,
            )
            journaled.require_snapshot(tuple(map(max, progress.position, starts.values())))
        return Recovered(journaled, found.ends, origin, differed, skipped)

    def load(self, progress: Progress, found: ModelOffsets) -> JournaledTask:
        """The snapshot, and on top of it as much of the journal as the input still holds."""
        names, model, clock = self.layout.names, found.model, self.retry.clock
        if progress.snapshot is None:
            task = self.factory.new(model, names, self.open_blocks(found, progress))
            return JournaledTask(model, task, [progress.position], progress, clock)
        reader, retry, state = self.reader, self.retry, found.state_log(self.reader, names)
        journaled = load_snapshot(progress, state, self.factory, partial(self._cache, model), retry)
        starts = input_starts(progress, found.starts_for(progress), reader, retry)
        replay(journaled, progress, progress.journal, starts, reader, retry)
        return journaled

    def open_blocks(self, found: ModelOffsets, progress: Progress | None) -> CachedBlocks:
        """For a task that is new. It takes over the blocks that the kept snapshots need."""
        refs, catalog = progress.snapshots if progress else (), BlockCatalog()
        for ref in refs:
            with contextlib.suppress(SnapshotError):
                snapshot = found.state_log(self.reader, self.layout.names).snapshot(ref, self.retry)
                catalog = BlockCatalog.of(unpack(snapshot), ref)
                break
        catalog.prune([ref.number for ref in refs])
        return self._cache(found.model, catalog)

    def _cache(self, model: int, catalog: BlockCatalog) -> CachedBlocks:
        names = self.layout.names
        folder = self.settings.block_folder(names.state, model)
        return CachedBlocks(folder, BlockReader(self.reader, names, model), catalog, self.retry)

    def _bring_up_to_date(
        self, journaled: JournaledTask, progress: Progress, found: ModelOffsets
    ) -> None:
        if misfits := self.factory.model.misfits(journaled.task.learner.settings):
            raise SettingsError(
                f"The settings do not fit the stored model {found.model}: "
                f"{'; '.join(misfits)}. Run with the model's settings, or start a new model with "
                "`bodl state reset`."
            )
        if journaled.task.retune(self.factory.model, self.factory.stream):
            journaled.require_snapshot()
        topics = (
            [(it.topic, it.role) for it in inputs] for inputs in (progress.inputs, found.inputs)
        )
        if progress.sources != list(found.starts) or operator.ne(*topics):
            self._change_sources(journaled, progress, found)
        self._rewind_unread(journaled, found)
        lacks_offsets = any(
            at is None and found.is_in_group(it) for it, at in found.group_offsets.items()
        )
        if progress.model_count != self.layout.model_count or lacks_offsets:
            journaled.changed = True

    def _rewind_unread(self, journaled: JournaledTask, found: ModelOffsets) -> None:
        """A new model, or one whose input has a new layout, needs its context and tables whole."""
        unread = journaled.task.core.side_joiner.unread
        topics = {side for side, it in enumerate(found.inputs) if it.role and it.topic in unread}
        position = tuple(
            start if source.side in topics else offset
            for (source, start), offset in zip(
                found.starts.items(), journaled.position, strict=True
            )
        )
        if position != journaled.position:
            journaled.require_snapshot(position)

    def _change_sources(
        self, journaled: JournaledTask, progress: Progress, found: ModelOffsets
    ) -> None:
        """Partitions have been added, or an input has come or gone."""
        counts = (progress.inputs[0].partitions, self.layout.partition_count)
        if counts[0] != counts[1] and any(count % self.layout.model_count for count in counts):
            log.warning(
                "with the added partitions some keys have moved to another model, while their "
                "history and the events that wait for labels have not",
                problem="keys-moved",
                **model_fields(found.model),
            )
        known = dict(zip(progress.sources, journaled.position, strict=True))
        known = renumbered(known, progress.inputs, found.inputs)
        journaled.require_snapshot(
            tuple(
                known.get(source, max(start, found.group_offsets[source] or 0))
                for source, start in found.starts.items()
            )
        )
