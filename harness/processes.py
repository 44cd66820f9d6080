"""Workers in processes of their own, to be killed, frozen and watched."""

import contextlib
import multiprocessing
import os
import signal
import threading
import time

import psutil

from harness.cleanup import child_group
from harness.launcher import launch
from harness.logs import logged
from harness.tripwire import Tripwire

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["pytest", "lightgbm", "harness.launcher"])


def eventually(condition, what, timeout_s=120, every_s=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s} s for {what}.")
        time.sleep(every_s)
    return value


@contextlib.contextmanager
def repeating(action, every_s):
    """Calls `action` on another thread while the block runs."""
    done = threading.Event()

    def repeat():
        while not done.wait(every_s):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class WorkerProcess:
    def __init__(
        self,
        arguments,
        log_path,
        *,
        trip=None,
        slow_restore_s=0.0,
        log_batches=False,
        block_bytes=None,
        keeps_journal=False,
    ):
        """`keeps_journal` leaves out the snapshots that timing decides, for a test of a replay.

        Otherwise a slow batch or a finished fit of the trees may empty the journal at any commit.
        """
        self.tripwire = Tripwire()
        if trip:
            self.tripwire.arm(*trip)
        self._log_path, self._logged = log_path, {}
        log_path.touch()
        given = (
            child_group(),
            list(map(str, arguments)),
            log_path,
            self.tripwire,
            slow_restore_s,
            log_batches,
            block_bytes,
            keeps_journal,
        )
        self._process = FORKS.Process(target=launch, args=given, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def alive(self):
        return self._process.is_alive()

    @property
    def text(self):
        return self._log_path.read_text()

    def whereabouts(self):
        """The end of its log, and where each of its threads is now."""
        self.signal(signal.SIGUSR1)
        time.sleep(0.5)
        return f"{self._log_path}:\n{self.text[-12_000:]}"

    def logged(self, name):
        size = self._log_path.stat().st_size
        if self._logged.get(name, (None,))[0] != size:  # Polling must not parse it again.
            self._logged[name] = size, logged(self.text, name)
        return list(self._logged[name][1])

    @property
    def models(self):
        """Those of its latest assignment."""
        return [entry["models"] for entry in [{"models": []}, *self.logged("assigned")]][-1]

    def await_log(self, event, count=1, timeout_s=120):
        def seen():
            alive = self.alive
            entries = self.logged(event)
            assert alive or len(entries) >= count, f"The worker has exited:\n{self.text}"
            return entries if len(entries) >= count else None

        return eventually(seen, f"{count} of {event!r} in {self._log_path}", timeout_s)

    def await_waiting(self, *texts):
        """Until it has been kept waiting for something that one of these texts is part of."""

        def is_waiting():
            assert self.alive and not self.logged("serving"), f"It did not wait:\n{self.text}"
            return any(t in it["waiting_for"] for it in self.logged("still-waiting") for t in texts)

        eventually(is_waiting, f"a wait for {texts} in {self._log_path}")

    def await_trip(self):
        eventually(lambda: not self.tripwire.armed, f"the tripwire; see {self._log_path}")

    def trip(self, step, signal_number):
        """Return once the worker has sent itself the signal at that step of a commit."""
        self.tripwire.arm(step, signal_number)
        self.await_trip()
        if signal_number == signal.SIGSTOP:
            self.await_freeze()

    def trip_while_owner(self, step, signal_number, timeout_s=120):
        """The same, but False if a rebalance first leaves the worker nothing to commit."""
        before = self.tripwire.count
        self.tripwire.arm(step, signal_number)
        what = f"a trip in {self._log_path}"
        eventually(lambda: not (self.tripwire.armed and self.models), what, timeout_s)
        self.tripwire.disarm()
        if self.tripwire.count > before and signal_number == signal.SIGSTOP:
            self.await_freeze()
        return self.tripwire.count > before

    def await_freeze(self):
        """Until it has really stopped, or a SIGCONT could come first."""
        self.await_trip()
        process = psutil.Process(self.pid)
        eventually(lambda: process.status() == psutil.STATUS_STOPPED, "the worker to freeze")

    def signal(self, number):
        if self.alive:
            os.kill(self.pid, number)

    def wait(self, timeout_s=120):
        """Its exit status."""
        self._process.join(timeout_s)
        assert not self.alive, f"The worker is still running:\n{self.text}"
        return self._process.exitcode

    def stop(self):
        assert self.alive, f"The worker has exited:\n{self.text}"
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.text

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()
