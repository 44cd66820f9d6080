"""A warm standby: follows the models that other workers own, and hands them over on assignment.

A copy only spares recovery the loading. Recovery still waits for the former owner's transaction,
and takes the copy only if it stands at the very progress record that it then finds.

A copy's blocks drift apart from its owner's, and a takeover must write those that differ. So a
second thread loads a new copy whenever that has become much, while the old one stays ready.
"""

import threading
from collections.abc import Callable, Collection

import structlog

from bodl.kafka.client.retry import Cancelled, Retry
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.follow.follower import ROUND_S, Follower

_MOST_BYTES_APART = 16 << 20
_RENEWAL_CHECK_S = 0.25

log = structlog.get_logger()


class Standby:
    def __init__(self, follower: Follower, renewer: Follower) -> None:
        self._follower, self._renewer = follower, renewer
        self._ours: frozenset[int] = frozenset()
        self._in_use = threading.Lock()  # Held by whichever thread uses the follower.
        self._paused = True  # Restoring our own models comes first.
        self._renewed: int | None = None  # A model whose new copy the renewer holds ready.
        self._threads = [follower.clock.executor(f"bodl-{it}") for it in ("standby", "renew")]
        self._running = self._threads[0].submit(self._run, self._follow, follower, ROUND_S)
        self._threads[1].submit(self._run, self._renew, renewer, _RENEWAL_CHECK_S)

    def hand_over(self, ours: Collection[int], retry: Retry) -> dict[int, JournaledTask]:
        """The copies of these models, brought up to date. Following pauses until `resume`."""
        follower = self._follower
        self._paused, self._ours = True, frozenset(ours)
        if self._running.done() or self._ours.isdisjoint(follower.replicas()):
            return {}
        retry.wait_for("the standby's copies", lambda: self._in_use.acquire(timeout=0.1) or None)
        try:
            follower.catch_up(self._ours.intersection(follower.replicas()))
            replicas = filter(None, map(follower.release, ours))
            sound = {it.progress.model: it for it in replicas if not it.is_unsound}
        finally:
            self._in_use.release()
        for number, replica in sound.items():
            replica.blocks.move_to(follower.owners_folder(number))
        return {number: replica.journaled for number, replica in sound.items()}

    def resume(self) -> None:
        self._paused = False

    def close(self) -> None:
        self._follower.stop.set()
        self._renewer.stop.set()
        for thread in self._threads:
            thread.shutdown()

    def _run(self, step: Callable[[], None], follower: Follower, pause_s: float) -> None:
        try:
            while not self._follower.clock.wait(self._follower.stop, pause_s):
                step()
        except Cancelled:
            pass
        except Exception:  # The worker's own models do not depend on this thread.
            log.exception("the standby has stopped following", problem="not-following")
            with self._in_use:  # A copy that follows nothing would never hear of an erasure.
                for number in follower.replicas():
                    follower.release(number)

    def _follow(self) -> None:
        follower = self._follower
        with self._in_use:
            if self._paused:
                return
            if self._renewed is not None:
                follower.take_from(self._renewer, self._renewed)
                self._renewed = None
            for number in self._ours.intersection(follower.replicas()):
                follower.release(number)
            for _ in follower.step(but=self._ours):
                if self._paused:
                    break

    def _renew(self) -> None:
        if self._paused or self._renewed is not None:
            return
        replicas, clock = self._follower.replicas(), self._follower.clock
        number = max(replicas, key=lambda it: replicas[it].bytes_apart, default=None)
        if number is not None and replicas[number].bytes_apart > _MOST_BYTES_APART:
            began, nearby = clock.now(), replicas[number].blocks.folder
            del replicas  # Or the old copy would stay in memory through the pause.
            self._renewer.load_anew(number, nearby)
            self._renewed = number
            clock.wait(self._follower.stop, clock.now() - began)  # At most half of a core.
