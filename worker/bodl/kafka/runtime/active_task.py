"""A model that is being served: its intake feeds its task."""

from collections.abc import Callable

import structlog

from bodl.core.quality.label_warnings import FIRST_WINDOW, TOO_MANY_LOADED_LABELS
from bodl.errors import BodlError, SnapshotError
from bodl.kafka.clock import Clock
from bodl.kafka.recovery.loader import REGISTRY_RETRY_S
from bodl.kafka.recovery.restore import Recovered
from bodl.kafka.runtime.batch_limits import BATCH_S
from bodl.kafka.runtime.batch_thread import BatchThread
from bodl.kafka.runtime.erasing import Erasing
from bodl.kafka.runtime.intake import Intake, TaskInput
from bodl.kafka.runtime.membership import Member
from bodl.kafka.runtime.stats import ModelReport
from bodl.kafka.state.progress import Position
from bodl.kafka.topics.layout import Layout, model_fields
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.merge import InputPartition
from bodl.storage.blocks import BlockLost
from bodl_producers.profile.keys import about_split_entities

_REPEAT_WARNING_S = 60.0
# These judge the first records, and the user may know better.
_SAID_ONCE = frozenset({"ids-as-numbers", "time-as-number", "label-leak", "entity-not-key"})

log = structlog.get_logger()


class ActiveTask:
    def __init__(
        self,
        member: Member,
        recovered: Recovered,
        merge_wait_s: float,
        clock: Clock,
        peers: Callable[[InputPartition], list[int]],
    ) -> None:
        self._clock = clock
        self.journaled = journaled = recovered.journaled
        self.intake = Intake(member, journaled.position, recovered.ends, merge_wait_s, clock)
        self.intake.peers, self.intake.merge_times = peers, journaled.task.merge_times
        self._partitions = tuple(it.partition for it in recovered.ends if it.side == 0)
        self.erasing = Erasing(journaled, clock)
        self.stalled: TaskInput | None = None  # The call that waits for the schema registry.
        self._next: TaskInput | None = None  # Released while the one before it was learned.
        self.has_backlog = False  # Whether its last turn left records that it could have used.
        self._first_position = journaled.position
        self._restored_from = journaled.stored
        self._retry_at = 0.0
        self._awaits_fit = False
        self._warned_at: dict[str, float] = {}
        self._ask_for_loaded_labels()
        self.intake.apply_backpressure()

    @property
    def has_work(self) -> bool:
        return self._next is not None or self.intake.has_work

    def work(self, thread: BatchThread, fetch: Callable[[int], bool]) -> int:
        """Run the task on a batch, and on more while they are small. Says how many records.

        While a large batch is learned, `fetch` is asked for as many records again. It says whether
        the model is still being served.
        """
        self.has_backlog = False
        if self.stalled and (self._clock.now() < self._retry_at or not self._run(self.stalled)):
            return 0
        limits, until = self.journaled.limits, self._clock.now() + BATCH_S
        count = size = 0
        while call := self._next or self._release(
            self.journaled.task.core.records_without_waiting()
        ):
            self._next, length = None, len(call.batch.is_label)
            if limits.is_measured and 2 * length > limits.records:
                return count + length * self._run_and_read_ahead(call, thread, fetch)
            if not self._run(call):
                return count
            count += length
            if not self.intake.has_work:
                break
            size += call.batch.records.size_bytes()
            if 2 * count > limits.records or 2 * size > limits.bytes or self._clock.now() > until:
                self.has_backlog = True
                break
        self.intake.apply_backpressure()
        return count

    def _release(self, room: int) -> TaskInput | None:
        """Input that would have to wait for a fit stays in the intake, and the loop goes on."""
        limits, self._awaits_fit = self.journaled.limits, room <= 0
        return self.intake.release(min(limits.records, room), limits.bytes) if room > 0 else None

    @property
    def committed(self) -> Position:
        # The record that it was restored from may speak of other sources.
        stored = self.journaled.stored
        is_newer = stored is not None and stored is not self._restored_from
        return stored.position if stored and is_newer else self._first_position

    @property
    def should_commit(self) -> bool:
        """Whether there is input that nothing keeps it from committing."""
        is_waiting = self.stalled is not None or self.intake.is_held_up or self._awaits_fit
        return self.journaled.position != self.committed or not (is_waiting or self.finished)

    @property
    def finished(self) -> bool:
        is_idle = self.stalled is None and self._next is None and not self.erasing.is_under_way
        return is_idle and self.intake.exhausted

    def warn(self, layout: Layout) -> None:
        task, model_count = self.journaled.task, layout.model_count
        if self.intake.outage:
            self._warn("registry-unavailable", str(self.intake.outage))
        for code, sentence in task.watch.warnings().items():
            if not (layout.shares_labels and code == "unmatched-labels"):
                self._warn(code, sentence)
        if split := about_split_entities(task.watch.split_entities(), model_count):
            self._warn("entity-not-key", split)
        for side, partition in self.intake.silent()[:1]:
            self._warn(
                "partition-silent",
                f"Partition {partition} of {layout.inputs[side].topic} has unread records but "
                "delivers none, so the model goes on with its other partitions. Check that "
                "partition's broker, or raise --merge-wait-s to wait longer.",
            )

    def report(self) -> ModelReport:
        journaled, task = self.journaled, self.journaled.task
        committed = self.committed
        snapshot = journaled.stored.snapshot if journaled.stored else None
        return ModelReport(
            model=journaled.model,
            partitions=self._partitions,
            phase="waiting" if self.stalled else "serving",
            lag=sum(
                max(0, end - at) for end, at in zip(self.intake.ends(), committed, strict=True)
            ),
            model_step=task.learner.model_step,
            counters=task.counters,
            quality=task.accounts.quality(),
            side_inputs=task.core.side_joiner.figures(),
            live_quality=task.accounts.live_quality(),
            thresholds=task.core.thresholds,
            snapshot_at=snapshot.taken_at_ms / 1000 if snapshot else None,
            snapshot_bytes=snapshot.size_bytes if snapshot else 0,
        )

    def _run_and_read_ahead(
        self, call: TaskInput, thread: BatchThread, fetch: Callable[[int], bool]
    ) -> bool:
        limits, intake = self.journaled.limits, self.intake
        room = self.journaled.task.core.records_without_waiting() - len(call.batch.is_label)

        def read_ahead() -> None:
            if not fetch(max(len(call.batch.is_label), limits.records - intake.buffered)):
                return
            if 2 * intake.buffered > limits.records:  # Fewer had better wait for more.
                self._next = self._release(room)
            if self._next:
                self.journaled.task.read_ahead(self._next.batch)
            self.has_backlog = self._next is not None
            intake.apply_backpressure()

        return self._run(call, lambda: thread.run(self.journaled, call, read_ahead))

    def _run(self, call: TaskInput, on_thread: Callable[[], None] | None = None) -> bool:
        try:
            if on_thread:
                on_thread()
            else:
                self.journaled.process(*call)
        except BlockLost as error:
            raise SnapshotError(
                f"Model {self.journaled.model} cannot go on, as {error}. Nothing but bodl may "
                "delete records from the state topic. Run `bodl state reset`, and then "
                "`bodl state rollback` to get the model back without its waiting events."
            ) from error
        except RegistryUnavailable as error:
            # Only this model waits. The worker goes on polling, and so stays in the group.
            self._warn("registry-unavailable", str(error))
            self.intake.pause()
            self.stalled = call
            self._retry_at = self._clock.now() + REGISTRY_RETRY_S
            return False
        self.stalled = None
        self._mind_bulk_load()
        return True

    def _mind_bulk_load(self) -> None:
        windows = self.journaled.task.core.join.windows
        if windows.lacks_loaded_labels:
            raise BodlError(f"Model {self.journaled.model} cannot go on. {TOO_MANY_LOADED_LABELS}")
        self._ask_for_loaded_labels()

    def _ask_for_loaded_labels(self) -> None:
        task = self.journaled.task
        is_asked = task.core.join.windows.awaits_loaded_labels and not task.merge_times
        self.intake.labels_first = task.label_sides if is_asked else ()

    def _warn(self, code: str, sentence: str) -> None:
        if code in _SAID_ONCE and code in self._warned_at:
            return
        if self._clock.now() >= self._warned_at.get(code, -_REPEAT_WARNING_S) + _REPEAT_WARNING_S:
            self._warned_at[code] = self._clock.now()
            say = log.info if code == FIRST_WINDOW else log.error
            say(sentence, problem=code, **model_fields(self.journaled.model))
