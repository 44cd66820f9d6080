"""A start that must compile kernels says how far it is, and gives half the work to another process.

The two meet only in the cache, where each kernel has a lock.
"""

import contextlib
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from numba.core import event

from bodl.paths import cache_dir

_REPORT_EVERY_S = 5.0

log = logging.getLogger("bodl")  # Not structlog's, which would print in a user's own program.


def _can_share() -> bool:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return cores > 1 and os.access(cache_dir() / "kernels", os.W_OK)


class _Watch(event.Listener):  # type: ignore[misc]
    def __init__(self, helper: Sequence[str], processes: contextlib.ExitStack) -> None:
        self._helper, self._processes = helper, processes
        self._compiled, self._began, self._reported_at = 0, time.monotonic(), 0.0

    def on_start(self, compiling: Any) -> None:
        function = compiling.data["dispatcher"].py_func
        if not function.__module__.startswith("bodl"):
            return
        now = time.monotonic()
        if not self._compiled:
            log.info(f"Compiling kernels into {cache_dir()}. That takes a minute or two, once.")
            self._reported_at = now
            self._start_helper()
        elif now - self._reported_at >= _REPORT_EVERY_S:
            done = f"Kernels compiled after {now - self._began:.0f} s: {self._compiled}"
            log.info(f"{done}. Next is {function.__module__}.")
            self._reported_at = now
        self._compiled += 1

    def on_end(self, compiling: Any) -> None:
        pass

    def _start_helper(self) -> None:
        if not _can_share():
            return
        command = [sys.executable, "-P", "-c", *self._helper]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        silent: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with contextlib.suppress(OSError):  # Whatever it leaves undone is done here.
            process = subprocess.Popen(command, env=environment, **silent)
            self._processes.callback(process.wait)
            self._processes.callback(process.kill)


@contextlib.contextmanager
def shared_with(*helper: str) -> Iterator[None]:
    """`helper` is Python code and its arguments. It runs only if a kernel is not in the cache."""
    with (
        contextlib.ExitStack() as processes,
        event.install_listener("numba:compile", _Watch(helper, processes)),
    ):
        yield
