"""Rewriting the state by hand: import, rollback, reset, rescale and erasure.

The editor refuses to start beside a running worker. It then joins the group, owns every model
as a worker would, and commits as one does, so a worker that starts meanwhile cannot interleave.
"""

import contextlib
import dataclasses
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import structlog
from confluent_kafka import KafkaException
from msgspec.structs import replace

from bodl.administration import adopt_model, erase, take_waiting
from bodl.core.erasure import Erasure
from bodl.errors import BodlError, NewerFormatError, SnapshotError
from bodl.kafka.admin.positions import chosen_sides, position_after, readable_journal
from bodl.kafka.admin.rescale import predecessors, successor
from bodl.kafka.client.connection import Connection, explain
from bodl.kafka.client.metadata import members_of
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.transactions import Checkpoint, CommitFailed, Transactions
from bodl.kafka.recovery import checks
from bodl.kafka.recovery.checks import ModelOffsets, StateMismatch, fetch_offsets
from bodl.kafka.recovery.restore import Recovery
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.runtime.membership import Member
from bodl.kafka.runtime.roll_call import RollCall
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import ResetInput, ResetTarget, WorkerSettings
from bodl.kafka.state.app_settings import AppSettings, changed, merged, shape_options, values_of
from bodl.kafka.state.block_cache import BlockUnavailable
from bodl.kafka.state.commands import due, entities_of, mark_after, read_commands, undone
from bodl.kafka.state.progress import EDITOR, NO_COMMANDS, Position, Progress
from bodl.kafka.state.recall import StoredApp
from bodl.kafka.state.snapshots import original
from bodl.kafka.state.state_topic import unreadable
from bodl.kafka.state.sweep import stored_keys, sweep
from bodl.kafka.topics.layout import Layout, model_fields
from bodl.kafka.topics.manager import TopicManager
from bodl.kafka.topics.names import TopicNames
from bodl.learner.settings import ModelSettings
from bodl.read.merge import InputPartition
from bodl.read.settings import FieldMapping
from bodl.sections import Section
from bodl.snapshot import unpack
from bodl.task import ModelTask

_TIMEOUT_S = 60.0
# Nothing polls during an edit, and moving millions of events outlasts the default 5 minutes.
_PATIENT = {"max.poll.interval.ms": "86400000"}

log = structlog.get_logger()


class WorkersRunning(BodlError):
    def __init__(self, app: str, members: Sequence[str] = ()) -> None:
        named = f" ({', '.join(members)})" if members else ""
        super().__init__(
            f"Workers of {app} are running{named}, and nothing was changed. Stop them first. "
            "One that crashed counts until its session times out, by default for 10 s."
        )


class Editor:
    """Each method is one transaction. `models` of None are all of them."""

    def __init__(
        self,
        recovery: Recovery,
        transactions: Transactions,
        group_metadata: object,
        remembered: AppSettings,
    ) -> None:
        self._recovery = recovery
        self._layout = recovery.layout
        self._names = recovery.layout.names
        self._clock = recovery.retry.clock
        self._transactions = transactions
        self._group_metadata = group_metadata
        self._remembered = remembered

    def models_of(self, partitions: Sequence[int]) -> list[int]:
        """The models that read these partitions of an input."""
        count = max(topic.partitions for topic in self._layout.inputs)
        for partition in partitions:
            if partition not in range(count):
                raise BodlError(
                    f"{self._names.events} has no partition {partition}. "
                    f"Give one from 0 to {count - 1}."
                )
        return sorted({partition % self._layout.model_count for partition in partitions})

    def import_model(
        self,
        snapshot: bytes,
        models: Sequence[int] | None,
        *,
        with_history: bool = False,
        waiting: ModelTask | None = None,
    ) -> list[Progress]:
        """Each model also gains the events of its partitions that wait in the task `waiting`."""
        checkpoints = []
        for found in self._offsets(models):
            journaled, position = self._with_model(
                found, self._progress(found), unpack(snapshot), with_history
            )
            if waiting:
                take_waiting(
                    journaled.task,
                    waiting,
                    {it.partition for it in self._layout.own_sources(found.model)},
                )
            checkpoints.append(self._checkpoint(journaled, position))
        return self._commit(checkpoints)

    def roll_back(
        self, numbers: Mapping[int, int], *, with_history: bool = False
    ) -> list[Progress]:
        """Take each model back to one of its snapshots. Its position stays."""
        if max(numbers) >= self._layout.model_count:  # Tell why the input has fewer.
            [first] = self._offsets([0])
            if progress := self._progress(first):
                checks.check_same_topics(progress, self._layout, None)
        checkpoints = []
        for found in self._offsets(list(numbers)):
            progress, number = self._progress(found), numbers[found.model]
            kept = {ref.number: ref for ref in progress.snapshots} if progress else {}
            state = found.state_log(self._recovery.reader, self._names)
            try:
                if progress is None or number not in kept:
                    raise SnapshotError("it is no longer kept")
                model = unpack(state.snapshot(kept[number], self._recovery.retry))
            except SnapshotError as error:
                raise type(error)(
                    f"Cannot use snapshot {number} of model {found.model}: {error}. "
                    "Give --snapshot another number from `bodl state list`."
                ) from error
            # The original stays, so that the next rollback can tell where this one went.
            protected = [original(progress, kept[number]).number]
            journaled, position = self._with_model(found, progress, model, with_history)
            checkpoints.append(self._checkpoint(journaled, position, protected))
        return self._commit(checkpoints)

    def reset(
        self,
        models: Sequence[int] | None,
        to: ResetTarget,
        *,
        keep_model: bool,
        inputs: ResetInput = "all",
        partitions: Collection[int] | None = None,
    ) -> list[Progress]:
        """Only the chosen `inputs` move: to read an intact one again would repeat its outputs.

        Given `partitions`, only those of them move.
        """
        checkpoints, any_chosen = [], False
        for found in self._offsets(models):
            try:
                progress = self._progress(found)
            except NewerFormatError:
                if keep_model:
                    raise
                progress = None
            sides = chosen_sides(inputs, progress, self._layout)
            any_chosen |= bool(sides)
            moving = [
                it
                for it in found.starts
                if it.side in sides and (not partitions or it.partition in partitions)
            ]
            position = position_after(self._recovery, found, progress, to, moving)
            if keep_model and progress and progress.snapshot:
                checkpoints.append(self._checkpoint(self._load(found, progress), position))
            elif keep_model and progress is None and any(found.group_offsets):
                raise StateMismatch(
                    f"Model {found.model} has no readable state, so there is nothing to "
                    "keep. Leave out --keep-model, or load one with `bodl state import`."
                )
            else:
                checkpoints.append(Checkpoint(self._blank(found, progress, position)))
        if not any_chosen:
            raise StateMismatch(
                f"No input of {self._names.app} is known to have been replaced, and nothing was "
                "changed. Give the new topic's name or, if one was, say which with --input "
                "events or --input labels."
            )
        return self._commit(checkpoints)

    def erase(self) -> list[Progress]:
        """Carry out every command. One stays undone if there is unread input from before it."""
        reader, retry, checkpoints = self._recovery.reader, self._recovery.retry, []
        commands = list(read_commands(reader, self._names, retry))
        for found in self._offsets(None):
            state = found.state_log(reader, self._names)
            if progress := self._progress(found):
                checks.check_same_topics(progress, self._layout, None)
                checks.check_offsets(progress, found)
            else:
                checks.check_no_history(found, self._names)
            done = progress.erased_to if progress else NO_COMMANDS
            if not (own := undone(commands, done)):
                continue
            position = position_after(self._recovery, found, progress)
            offsets = dict(zip(found.starts, position, strict=True))
            done = mark_after(done, due(own, offsets, self._layout.inputs))
            if progress and progress.snapshot:
                journaled = self._load(found, progress)
                erasure = Erasure(journaled.task.core, entities_of(own))
                journaled.erased(done, erase(journaled.task, erasure))
                journaled.reclaim(sweep(state, progress, retry, lambda: None))
                checkpoints.append(self._checkpoint(journaled, position))
            else:
                blank = self._blank(found, progress, position)
                blank = replace(blank, older_snapshots=(), erased_to=done)
                checkpoints.append(
                    Checkpoint(blank, unused=stored_keys(state, state.start, retry)[0])
                )
        return self._commit(checkpoints) if checkpoints else []

    def rescale(self, model_count: int) -> list[Progress]:
        """From `model_count` models to the layout's. Every partition keeps its position."""
        before = dataclasses.replace(self._layout, models=model_count)
        settings = self._recovery.settings
        settings = dataclasses.replace(settings, state_dir=Path(str(settings.state_dir), "former"))
        recovery = dataclasses.replace(self._recovery, layout=before, settings=settings)
        former = Editor(recovery, self._transactions, self._group_metadata, self._remembered)
        tasks, retired, marks = {}, [], []
        offsets: dict[int, dict[InputPartition, int]] = {}
        for found in former._offsets(None):
            try:
                progress = found.state_log(recovery.reader, self._names).latest_progress(
                    recovery.retry
                )
            except SnapshotError as error:
                raise unreadable(self._names, found.model, error) from error
            if progress is None:
                checks.check_no_history(found, self._names)
            else:
                checks.check_same_topics(progress, before, None)
                checks.check_offsets(progress, found)
                marks.append(progress.erased_to)
                if progress.snapshot:
                    tasks[found.model] = former._load(found, progress).task
                if found.model >= self._layout.model_count:
                    # No worker will sweep this partition again.
                    state = found.state_log(recovery.reader, self._names)
                    keys, _ = stored_keys(state, state.start, recovery.retry)
                    retired.append(Checkpoint(progress, unused=keys))
            position = position_after(recovery, found, progress)
            offsets[found.model] = dict(zip(found.starts, position, strict=True))
        checkpoints = []
        for found in self._offsets(None):
            position = self._rescaled_position(found, before, tasks, offsets)
            stored = self._progress(found)
            store = self._recovery.open_blocks(found, stored)
            if task := successor(found.model, self._layout, before, tasks, recovery.factory, store):
                journaled = JournaledTask(found.model, task, [position], stored, self._clock)
                checkpoints.append(self._checkpoint(journaled, position))
            else:
                checkpoints.append(Checkpoint(self._blank(found, stored, position)))
        done = min(marks, default=NO_COMMANDS)  # Each may have taken over from any other.
        checkpoints = [
            it._replace(progress=replace(it.progress, erased_to=done)) for it in checkpoints
        ]
        return self._commit(checkpoints, retired)

    def _rescaled_position(
        self,
        found: ModelOffsets,
        before: Layout,
        tasks: Mapping[int, ModelTask],
        offsets: Mapping[int, Mapping[InputPartition, int]],
    ) -> Position:
        """Context and tables come from its first predecessor. No label of any may be missed."""
        numbers = predecessors(found.model, self._layout, before, tasks) or [0]
        readers = {"labels": numbers, "context": numbers[:1], "tables": numbers[:1]}
        return tuple(
            min(offsets[number][source] for number in readers[role])
            if (role := found.inputs[source.side].role)
            else offsets[source.partition % before.model_count][source]
            for source in found.starts
        )

    def _offsets(self, models: Sequence[int] | None) -> list[ModelOffsets]:
        everything = range(self._layout.model_count)
        for model in models or ():
            if model not in everything:
                raise BodlError(
                    f"{self._names.app} has no model {model}. Give one from 0 to {everything[-1]}."
                )
        chosen = sorted(set(models or everything))
        return fetch_offsets(self._recovery.reader, self._layout, chosen, self._recovery.retry)

    def _progress(self, found: ModelOffsets) -> Progress | None:
        """A damaged record counts as none: replacing it is what the editor is for."""
        state = found.state_log(self._recovery.reader, self._names)
        try:
            return state.latest_progress(self._recovery.retry)
        except NewerFormatError as error:
            raise unreadable(self._names, found.model, error) from error
        except SnapshotError:
            return None

    def _load(self, found: ModelOffsets, progress: Progress) -> JournaledTask:
        """The model as it was last committed, less what only an input that is gone could tell."""
        journal = tuple(readable_journal(progress, found, self._layout))
        try:
            journaled = self._recovery.load(replace(progress, journal=journal), found)
        except SnapshotError as error:
            raise unreadable(self._names, found.model, error) from error
        if journaled.task.digest != progress.digest:
            log.warning(
                "what was learned since the last snapshot could not be repeated exactly",
                **model_fields(found.model),
            )
        return journaled

    def _with_model(
        self,
        found: ModelOffsets,
        progress: Progress | None,
        model: dict[str, Section],
        with_history: bool,
    ) -> tuple[JournaledTask, Position]:
        position = position_after(self._recovery, found, progress)
        journaled = None
        if progress:
            checks.check_same_topics(progress, self._layout, None)
            checks.check_offsets(progress, found)
        if progress and progress.snapshot:
            try:
                journaled = self._load(found, progress)
            except NewerFormatError:
                raise
            except SnapshotError:
                log.warning(
                    "replacing an unreadable snapshot, without the events that waited in it",
                    **model_fields(found.model),
                )
        if journaled is None:
            blocks = self._recovery.open_blocks(found, progress)
            task = self._recovery.factory.restored(
                found.model, self._names, model, warm=True, blocks=blocks
            )
            journaled = JournaledTask(found.model, task, [position], progress, self._clock)
        else:
            evicted = journaled.task.counters["evicted_events"]
            adopt_model(journaled.task, model, with_history=with_history)
            if dropped := journaled.task.counters["evicted_events"] - evicted:
                log.warning(
                    f"the new model has another --time-field, so it cannot learn the "
                    f"{dropped:,} events that waited for labels, and they are dropped",
                    **model_fields(found.model),
                )
        self._remember_shape(journaled.task.learner.settings)
        return journaled, position

    def _remember_shape(self, model: ModelSettings) -> None:
        """The options that a model cannot change come with it, or no worker could load it."""
        before, changes = values_of(self._remembered), shape_options(model)
        for name in ("ignore", "numeric"):
            paths = [it.strip() for text in before.get(name, ()) for it in text.split(",")]
            freed = model.kinds.freed_from(FieldMapping(ignore=tuple(filter(None, paths))))
            changes[name] = list(freed.ignore) or None
        self._remembered = changed(self._remembered, changes, self._clock.unix_ms())

    def _checkpoint(
        self, journaled: JournaledTask, position: Position, protected: Sequence[int] = ()
    ) -> Checkpoint:
        journaled.require_snapshot(position)
        settings = self._recovery.settings.snapshots
        # The workers may keep more snapshots than this command was told of.
        stored = [ref.number for ref in journaled.stored.snapshots] if journaled.stored else []
        settings = dataclasses.replace(settings, kept=max(settings.kept, len(stored)))
        # The snapshot that is being replaced stays, so that the edit can be undone.
        protected = [*stored[:1], *protected]
        return journaled.checkpoint(
            self._layout, EDITOR, settings, snapshot=True, protected=protected
        )

    def _blank(self, found: ModelOffsets, before: Progress | None, position: Position) -> Progress:
        return Progress(
            app=self._names.app,
            model=found.model,
            model_count=self._layout.model_count,
            sequence=before.sequence + 1 if before else 1,
            committed_at_ms=self._clock.unix_ms(),
            owner=EDITOR,
            inputs=self._layout.inputs,
            journal=(position,),
            digest=0,
            snapshot=None,
            older_snapshots=before.snapshots if before else (),
            erased_to=before.erased_to if before else NO_COMMANDS,
            model_step=0,
            accuracy=None,
            last_alert=None,
        )

    def _commit(
        self, checkpoints: list[Checkpoint], retired: Sequence[Checkpoint] = ()
    ) -> list[Progress]:
        models = {"models": self._layout.models}
        settings = changed(self._remembered, models, self._clock.unix_ms())
        checkpoints = [
            it._replace(progress=replace(it.progress, settings=settings)) for it in checkpoints
        ]
        try:
            return self._transactions.commit(checkpoints, self._group_metadata, retired)
        except CommitFailed as failure:
            raise BodlError(
                f"The commit failed ({failure}). The change was made in full or not at all: "
                "see `bodl state list`, and try again with no worker running."
            ) from failure


class _Assignment:
    models: list[int] | None = None

    def assigned(self, models: list[int]) -> None:
        self.models = models

    def revoked(self) -> None:
        self.models = None

    lost = revoked


@contextlib.contextmanager
def open_editor(
    connection: Connection,
    names: TopicNames,
    factory: TaskFactory,
    settings: WorkerSettings,
    remembered: AppSettings | None = None,
    *,
    rescaling: bool = False,
) -> Iterator[Editor]:
    """Each edit stores the settings `remembered`, or else those that the app has."""
    retry = Retry(_TIMEOUT_S)
    try:
        with contextlib.ExitStack() as stack:
            reader = stack.enter_context(LogReader(connection, names.app))
            refuse_if_running(connection, names.app)
            app = StoredApp(reader, names, retry)
            stored, remembered = app.records, merged(remembered or {}, app.settings)

            def check_state(layout: Layout) -> None:
                if stored and not rescaling:
                    checks.check_model_count(stored[0], layout)

            topics = TopicManager(connection, names, settings)
            layout = topics.prepare(retry, wait=False, outputs=False, check_state=check_state)
            transactions = Transactions(connection, layout, EDITOR, retry.clock)
            stack.callback(transactions.close)
            transactions.open(retry)

            assignment = _Assignment()
            patient = dataclasses.replace(
                connection, properties=_PATIENT | {**connection.properties}
            )
            member = Member(patient, layout, EDITOR, retry.clock)
            stack.callback(member.leave)
            member.join(assignment)
            # A worker that starts meanwhile must not take a long edit for a dead member.
            counters = WorkerCounters(retry.clock.now())
            stack.callback(RollCall(connection, layout, EDITOR, counters, retry.clock).close)

            def await_assignment() -> list[int] | None:
                list(member.poll(1, 0.05))
                return assignment.models

            if len(retry.wait_for("the group", await_assignment)) < layout.model_count:
                raise WorkersRunning(names.app)
            if (
                rescaling
            ):  # Workers subscribe to other topics, so the assignment does not show them.
                refuse_if_running(connection, names.app, but=EDITOR)
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="bodl-"))
            settings = dataclasses.replace(settings, state_dir=Path(folder))
            recovery = Recovery(reader, layout, factory, settings, retry)
            yield Editor(recovery, transactions, member.group_metadata, remembered)
    except BlockUnavailable as error:
        raise BodlError(f"{error} Nothing was changed.") from error
    except KafkaException as error:
        raise BodlError(explain(error, names, outputs=False)) from error


def refuse_if_running(connection: Connection, app: str, but: str | None = None) -> None:
    members = members_of(connection, app, Retry(_TIMEOUT_S))
    if names := sorted(member.client_id for member in members if member.client_id != but):
        raise WorkersRunning(app, names)
