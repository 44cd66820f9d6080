"""Scores the requests that wait together in one call, as most of a call's cost is fixed.

So a server that has been held up catches up at once. Scoring is brief, and runs on the event loop.
"""

import asyncio
import itertools
import time
from collections import deque
from http import HTTPStatus
from typing import NamedTuple

from bodl.core.peek import Answer
from bodl.read.inputs import Rejection
from bodl.read.records import Records, concatenated
from bodl.serve.models import ServedModel
from bodl.serve.requests import Refusal
from bodl.serve.turns import TurnLock

_RECORDS_PER_CALL, _EXPLAINED_PER_CALL = 32, 4
_BLOCKING_S, _BUSY_S = 0.02, 2.0  # The wait for the follower: blocking the loop, and in all.

Outcomes = list[Answer | Rejection]


def most_records(reason_count: int) -> int:
    """In one call, after which other requests and the follower get their turn."""
    return _EXPLAINED_PER_CALL if reason_count else _RECORDS_PER_CALL


class _Waiting(NamedTuple):
    scorer: ServedModel
    reason_count: int
    events: Records
    since: float
    outcomes: asyncio.Future[Outcomes]


class ScoringQueue:
    """Each request that is under way has at most one entry, which bounds it."""

    def __init__(self, lock: TurnLock) -> None:
        self._lock = lock
        self._waiting = deque[_Waiting]()

    def score(
        self, scorer: ServedModel, events: Records, reason_count: int
    ) -> asyncio.Future[Outcomes]:
        """Of up to `most_records`."""
        loop, self._lock.asked_at = asyncio.get_running_loop(), time.monotonic()
        if not self._waiting:
            loop.call_soon(self._take_turn)
        entry = _Waiting(scorer, reason_count, events, self._lock.asked_at, loop.create_future())
        self._waiting.append(entry)
        return entry.outcomes

    def _take_turn(self) -> None:
        loop = asyncio.get_running_loop()
        if is_ours := self._lock.acquire(_BLOCKING_S):
            try:
                self._answer(self._next_call())
            finally:
                self._lock.release()
        else:
            self._refuse_overdue()
        if self._waiting:
            loop.call_later(0 if is_ours else _BLOCKING_S, self._take_turn)

    def _next_call(self) -> list[_Waiting]:
        """The oldest entry, with those that ask the same of the same model and fit beside it."""
        first = self._waiting.popleft()
        room = most_records(first.reason_count) - len(first.events.values)
        chosen, others = [first], deque[_Waiting]()
        for it in self._waiting:
            is_alike = it.scorer is first.scorer and it.reason_count == first.reason_count
            if is_alike and len(it.events.values) <= room:
                chosen.append(it)
                room -= len(it.events.values)
            else:
                others.append(it)
        self._waiting = others
        return chosen

    def _answer(self, entries: list[_Waiting]) -> None:
        first = entries[0]
        events = concatenated([it.events for it in entries])
        try:
            outcomes = iter(first.scorer.peek(events, first.reason_count))
        except Exception as error:
            if len(entries) == 1:
                _settle(first, error)
            else:  # Only the request that caused it is to fail.
                for entry in entries:
                    self._answer([entry])
        else:
            for entry in entries:
                _settle(entry, list(itertools.islice(outcomes, len(entry.events.values))))

    def _refuse_overdue(self) -> None:
        message = "The model is part-way through an update that has stalled. Try again."
        while self._waiting and time.monotonic() > self._waiting[0].since + _BUSY_S:
            refusal = Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "busy", message)
            _settle(self._waiting.popleft(), refusal)


def _settle(entry: _Waiting, result: Outcomes | Exception) -> None:
    if entry.outcomes.cancelled():
        return
    if isinstance(result, Exception):
        entry.outcomes.set_exception(result)
    else:
        entry.outcomes.set_result(result)
