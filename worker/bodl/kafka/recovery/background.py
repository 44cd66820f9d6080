"""Restores and slow requests, made on another thread so that the main loop keeps polling."""

import contextlib
import dataclasses
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import structlog

from bodl.kafka.client.reader import OutOfRange
from bodl.kafka.client.retry import Cancelled, Retry
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.transactions import Transactions
from bodl.kafka.follow.standby import Standby
from bodl.kafka.recovery.restore import Recovered, Recovery
from bodl.kafka.runtime.heap import Heap
from bodl.kafka.state import stale_folders
from bodl.kafka.state.commands import Command, CommandWatch
from bodl.kafka.state.progress import Progress
from bodl.kafka.state.state_topic import StateLog
from bodl.kafka.state.sweep import Sweep, sweep
from bodl.kafka.topics.layout import model_fields
from bodl.kafka.topics.manager import TopicManager

_TOPIC_CHECK_S = 3.0
_END_CHECK_S = 0.1
_REST_PER_SWEEP, _LONGEST_REST_S = 4, 0.5  # A sweep leaves most of the time to serving.

log = structlog.get_logger()


class UndoneCommands(NamedTuple):
    commands: list[Command]


Result = Recovered | Sweep | UndoneCommands


class _Job:
    """The work for one assignment. Once it is cancelled, nothing that it finds is looked at."""

    def __init__(self, retry: Retry) -> None:
        self.retry = retry
        self.results: queue.SimpleQueue[Result | Exception] = queue.SimpleQueue()
        self.journaled: list[JournaledTask] = []
        self.all_restored = threading.Event()
        self.unswept: list[tuple[StateLog, Progress | None]] = []
        self.check_topics_at = retry.clock.now() + _TOPIC_CHECK_S
        self.others_done = False


class BackgroundRestorer:
    def __init__(
        self,
        recovery: Recovery,
        topics: TopicManager,
        transactions: Transactions,
        standby: Standby | None = None,
    ) -> None:
        self._recovery = recovery
        self._standby = standby
        self._topics = topics
        self._transactions = transactions
        self._clock = recovery.retry.clock
        self._thread = self._clock.executor("bodl-restore")
        self._heap = Heap()
        self._commands = CommandWatch(recovery.reader, recovery.layout.names)
        self._tend_folders_at = self._clock.now() + stale_folders.TEND_EVERY_S
        self._job = _Job(Retry(clock=self._clock))

    def begin(self, models: Sequence[int], suspended: Mapping[int, JournaledTask]) -> None:
        """Restore the models, sweep their state, and watch the topics. No commit may be pending."""
        self.cancel()
        self._thread.submit(self._run, self._restore, self._job, models, dict(suspended))
        self._thread.submit(self._run, self._sweep, self._job)
        self._thread.submit(self._run, self._watch, self._job, models)

    def cancel(self) -> None:
        self._job.retry.cancel()
        self._job = _Job(Retry(clock=self._clock))

    def restored(self) -> Iterator[Result]:
        """The models that are ready, their sweeps, then commands. Raises the thread's failure."""
        results = self._job.results
        while not results.empty():
            if isinstance(result := results.get(), Exception):
                raise result
            yield result

    def await_restores(self, timeout_s: float) -> None:
        self._clock.wait(self._job.all_restored, timeout_s)

    @property
    def others_done(self) -> bool:
        """With --stop-at-end: whether other workers' models are committed to their ends."""
        return self._job.others_done and self._job.results.empty()

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown()

    def _run(self, step: Callable[..., None], job: _Job, *arguments: object) -> None:
        try:
            step(job, *arguments)
        except Cancelled:
            pass
        except Exception as error:
            job.results.put(error)

    def _restore(self, job: _Job, ours: Sequence[int], suspended: dict[int, JournaledTask]) -> None:
        recovery = dataclasses.replace(self._recovery, retry=job.retry)
        recovery.reader.refresh_metadata()
        self._heap.trim()
        self._topics.check_unchanged(recovery.layout, job.retry)
        self._transactions.open(job.retry)
        # Stored state turns away a worker with another number of models. A new app has none yet.
        checked = recovery.layout.is_one_per_partition
        followed = self._standby.hand_over(ours, job.retry) if self._standby else {}
        for recovered in recovery.recover(ours, suspended | followed):
            if recovered.journaled is followed.pop(recovered.journaled.model, None):
                recovered = recovered._replace(source="standby")
            if not checked and recovered.journaled.stored is None:
                self._topics.check_sole_layout(recovery.layout, job.retry)
                checked = True
            if recovered.state:
                job.unswept.append((recovered.state, recovered.journaled.stored))
            job.journaled.append(recovered.journaled)
            job.results.put(recovered)
        job.all_restored.set()
        if self._standby:
            self._standby.resume()

    def _sweep(self, job: _Job) -> None:
        # A worker that is to stop at the end waits for this, so it takes no rest.
        rest = 0 if self._recovery.settings.stop_at_end else _REST_PER_SWEEP
        began = self._clock.now()

        def pause() -> None:
            nonlocal began
            job.retry.sleep(min(rest * (self._clock.now() - began), _LONGEST_REST_S))
            self._check_topics_if_due(job)
            began = self._clock.now()

        try:
            for state, progress in job.unswept:
                with contextlib.suppress(OutOfRange):  # Compaction has moved the start.
                    found = sweep(state, progress, job.retry, pause)
                    if found.unused:
                        log.info(
                            "reclaiming records of the state topic that no snapshot needs",
                            problem="state-reclaimed",
                            **model_fields(found.model),
                            records=len(found.unused),
                        )
                    job.results.put(found)
        finally:
            self._recovery.reader.unassign()

    def _watch(self, job: _Job, ours: Sequence[int]) -> None:
        stop_at_end = self._recovery.settings.stop_at_end
        while True:
            marks = (it.erased_to for it in job.journaled)
            if commands := self._commands.undone(marks, job.retry):
                job.results.put(UndoneCommands(commands))
            self._tend_folders(ours)
            if stop_at_end and self._all_committed(ours, job.retry):
                job.others_done = True
            job.retry.sleep(_END_CHECK_S if stop_at_end else _TOPIC_CHECK_S)
            self._check_topics_if_due(job)

    def _tend_folders(self, ours: Sequence[int]) -> None:
        settings, state = self._recovery.settings, self._recovery.layout.names.state
        stale_folders.mark_in_use(settings, state, ours)
        if self._clock.now() >= self._tend_folders_at:
            self._tend_folders_at = self._clock.now() + stale_folders.TEND_EVERY_S
            stale_folders.remove_stale(settings, state)

    def _check_topics_if_due(self, job: _Job) -> None:
        if self._clock.now() >= job.check_topics_at:
            self._topics.check_unchanged(self._recovery.layout, job.retry)
            self._heap.trim_if_grown()
            job.check_topics_at = self._clock.now() + _TOPIC_CHECK_S

    def _all_committed(self, but: Sequence[int], retry: Retry) -> bool:
        reader, layout = self._recovery.reader, self._recovery.layout
        others = [number for number in range(layout.model_count) if number not in but]
        places = [layout.place(source) for model in others for source in layout.own_sources(model)]
        if not places:
            return True
        starts, ends = reader.starts(places, retry), reader.stable_ends(places, retry)
        offsets = reader.committed(places, retry)
        return all(max(offsets[place] or 0, starts[place]) >= ends[place] for place in places)
