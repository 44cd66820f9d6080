"""Runs fits beside the learner. All the models of a process share a few threads' worth of work."""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_AT_ONCE = min(max((os.cpu_count() or 1) // 2, 1), 4)
_turns = threading.Semaphore(_AT_ONCE)
_running: set["BackgroundFit[Any]"] = set()
_Forest = TypeVar("_Forest")


class _Cancelled(Exception):
    pass


class BackgroundFit(Generic[_Forest]):
    def __init__(self, fit: Callable[[Callable[[Any], None]], _Forest]) -> None:
        """`fit` calls its argument after each round."""
        self.forest: _Forest | None = None  # Once it is fitted.
        self._fit = fit
        self._is_cancelled = False
        self._thread = threading.Thread(target=self._run, name="bodl-fit", daemon=True)
        _running.add(self)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def result(self) -> _Forest:
        """Wait for it. If the thread failed or was lost in a fork, fit here, and raise here."""
        self.join()
        if self.forest is None:
            self.forest = self._fit(lambda _: None)
        return self.forest

    def join(self) -> None:
        self._thread.join()

    def cancel(self) -> None:
        self._is_cancelled = True

    def _run(self) -> None:
        with _turns, contextlib.suppress(Exception):
            self._check()
            self.forest = self._fit(self._check)
        _running.discard(self)

    def _check(self, _: Any = None) -> None:
        if self._is_cancelled:
            raise _Cancelled


@atexit.register
def _stop_all() -> None:
    """LightGBM must not be at work when its library is unloaded."""
    fits = list(_running)
    for fit in fits:
        fit.cancel()
    for fit in fits:
        fit.join()


def _forget_threads() -> None:
    global _turns
    _turns = threading.Semaphore(_AT_ONCE)
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
