"""Runs a large batch on a second thread, so that the next one can be read meanwhile.

The learner is compiled, and lets go of the interpreter for most of a batch. The stages before it
take the interpreter back every few microseconds, so reading beside those would only hold them up.
"""

from collections.abc import Callable
from concurrent.futures import Future

from bodl.kafka.clock import Clock
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.runtime.intake import TaskInput

_HEAD_START = 0.1  # Of a batch's time: what the learner needs to reach its compiled loop.


class BatchThread:
    """The main loop's. No batch is under way once `run` has returned."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._thread = clock.executor("bodl-batch")
        self._job: Future[None] | None = None
        self._batch_s = 0.0

    def run(self, journaled: JournaledTask, call: TaskInput, meanwhile: Callable[[], None]) -> None:
        """Process `call`. `meanwhile` must `wait` before it uses the task, except to read ahead."""
        is_learning: Future[bool] = Future()
        self._job = job = self._thread.submit(self._process, journaled, call, is_learning)
        try:
            self._clock.join(is_learning)
            if is_learning.result():
                self._clock.join(job, _HEAD_START * self._batch_s)
                meanwhile()
        finally:
            self.wait()

    def wait(self) -> None:
        """Return when no batch is under way, or raise what the one under way has raised."""
        job, self._job = self._job, None
        if job is not None:
            self._clock.join(job)
            job.result()

    def close(self) -> None:
        self._thread.shutdown()

    def _process(
        self, journaled: JournaledTask, call: TaskInput, is_learning: Future[bool]
    ) -> None:
        began = self._clock.now()
        journaled.task.before_learning = lambda: is_learning.set_result(True)
        try:
            journaled.process(*call)
        finally:
            journaled.task.before_learning = None
            self._batch_s = self._clock.now() - began
            if not is_learning.done():
                is_learning.set_result(False)
