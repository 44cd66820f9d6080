"""The follower and the requests take turns at a model."""

import math
import threading
import time
from functools import partial

from bodl.kafka.client.retry import Retry
from bodl.kafka.recovery.loader import with_registry
from bodl.kafka.runtime.batch_limits import MOST_RECORDS, BatchLimits
from bodl.read.merge import Batch
from bodl.task import ModelTask

_TURN_S = 0.004  # The follower aims to hold a model this long, and then lets requests in.
_LONGEST_TURN_S, _QUIET_AFTER_S = 0.02, 5.0  # Longer turns are cheaper, while nobody asks.
# A turn costs as much as 30 records before it takes any. With shorter ones, a follower on a slow
# machine would use up the time that requests need, and so slow its turns further.
_WORTHWHILE_RECORDS, _FEWEST_RECORDS = 32, 4


class TurnLock:
    """With a plain lock, a thread that lets go and asks again at once would starve the other."""

    def __init__(self) -> None:
        self._next, self._held = threading.Lock(), threading.Lock()
        self.asked_at = -math.inf  # When a request last came for it.
        self.held_s = 0.0  # The follower's last turn, in CPU time, which other load leaves alone.

    def __enter__(self) -> None:
        self.acquire()
        self._entered_at = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self.held_s = time.thread_time() - self._entered_at
        self.release()

    def acquire(self, timeout_s: float = -1) -> bool:
        if not self._next.acquire(timeout=timeout_s):
            return False
        try:
            return self._held.acquire(timeout=timeout_s)
        finally:
            self._next.release()

    def release(self) -> None:
        self._held.release()


class Turns:
    def __init__(self, lock: TurnLock) -> None:
        self._lock = lock
        self._record_s = _TURN_S / _FEWEST_RECORDS  # What a record costs under the lock.

    def replay(self, task: ModelTask, batch: Batch, _: BatchLimits, retry: Retry) -> None:
        """Nothing is encoded, as that would register the outputs' schemas."""
        start, lock = 0, self._lock
        while start < len(batch.is_label):
            if not task.core.records_without_waiting():
                task.learner.fits.fitter.join()  # Under the lock, requests would wait too.
            count = max(min(self._records_in_turn(), task.core.records_without_waiting()), 1)
            part, start = batch.cut(start, start + count), start + count
            with_registry(partial(task.step, part, lock), retry)
            if len(part.is_label) == count:  # One that was held up counts for little.
                self._record_s = min(lock.held_s / count, 1.25 * self._record_s)

    def _records_in_turn(self) -> int:
        is_quiet = time.monotonic() > self._lock.asked_at + _QUIET_AFTER_S
        wanted = math.inf if is_quiet else max(_TURN_S / self._record_s, _WORTHWHILE_RECORDS)
        most = min(_LONGEST_TURN_S / self._record_s, MOST_RECORDS)
        return max(int(min(wanted, most)), _FEWEST_RECORDS)
