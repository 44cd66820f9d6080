"""Runs fits beside the learner. All the models of a process share a few threads' worth of work."""

import atexit
import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from bodl.learner.trees.booster import load_lightgbm

_AT_ONCE = min(max((os.cpu_count() or 1) // 2, 1), 4)
_turns = threading.Semaphore(_AT_ONCE)
_running: set["_Fit[Any]"] = set()
_Forest = TypeVar("_Forest")
_Fitting = Callable[[Callable[[Any], None]], _Forest]  # It calls its argument after each round.


class _Cancelled(Exception):
    pass


def _fitted_or(
    present: _Forest, fitting: _Fitting[_Forest], each_round: Callable[[Any], None]
) -> _Forest:
    """On rare samples LightGBM fails a check of its own, and would again in every replay."""
    try:
        return fitting(each_round)
    except load_lightgbm().basic.LightGBMError as error:
        if not str(error).startswith("Check failed"):
            raise
        return present


class _Fit(Generic[_Forest]):
    def __init__(self, fitting: _Fitting[_Forest]) -> None:
        self.forest: _Forest | None = None  # Once it is fitted.
        self.cpu_s = 0.0
        self.fitting, self._is_cancelled = fitting, False
        self.thread = threading.Thread(target=self._run, name="bodl-fit", daemon=True)
        _running.add(self)
        self.thread.start()

    def cancel(self) -> None:
        self._is_cancelled = True

    def _run(self) -> None:
        with _turns, contextlib.suppress(Exception):
            self._check()
            load_lightgbm()
            began = time.thread_time()
            self.forest, self.cpu_s = self.fitting(self._check), time.thread_time() - began
        _running.discard(self)

    def _check(self, _: Any = None) -> None:
        if self._is_cancelled:
            raise _Cancelled


class Fitter(Generic[_Forest]):
    """One learner's refit, from its start until it takes effect. `forest` is a snapshot's."""

    def __init__(self, forest: _Forest | None = None) -> None:
        self._forest, self._earlier_cpu_s = forest, 0.0
        self._fit: _Fit[_Forest] | None = None

    @property
    def is_idle(self) -> bool:
        return self._fit is None and self._forest is None

    @property
    def is_running(self) -> bool:
        return self._fit is not None and self._fit.thread.is_alive()

    @property
    def finished(self) -> _Forest | None:
        return self._fit.forest if self._fit else self._forest

    @property
    def cpu_s(self) -> float:
        """Of all its finished fits. It depends on timing, so no result may depend on it."""
        return self._earlier_cpu_s + (self._fit.cpu_s if self._fit else 0.0)

    def start(self, fitting: _Fitting[_Forest], present: _Forest) -> None:
        self._fit = _Fit(partial(_fitted_or, present, fitting))
        self._cancel = weakref.finalize(self, self._fit.cancel)

    def join(self) -> None:
        if self._fit:
            self._fit.thread.join()

    def result(self) -> _Forest:
        """Wait for it. If the thread failed or was lost in a fork, fit here, and raise here."""
        self.join()
        if (forest := self.finished) is not None:
            return forest
        assert self._fit is not None
        return self._fit.fitting(lambda _: None)

    def end(self) -> None:
        if self._fit:
            self._cancel()
        self._earlier_cpu_s, self._fit, self._forest = self.cpu_s, None, None


@atexit.register
def _stop_all() -> None:
    """LightGBM must not be at work when its library is unloaded."""
    fits = list(_running)
    for fit in fits:
        fit.cancel()
    for fit in fits:
        fit.thread.join()


def _forget_threads() -> None:
    global _turns
    _turns = threading.Semaphore(_AT_ONCE)
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
