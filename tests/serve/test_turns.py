"""The follower never holds a model for longer than it takes to learn a few records."""

import math
import threading
from types import SimpleNamespace

import pytest

from bodl.kafka.client.retry import Retry
from bodl.learner.trees import fitting
from bodl.learner.trees.forest import no_forest
from bodl.learner.trees.refits import FIRST_LABELS
from bodl.read.merge import merge
from bodl.serve import turns
from tests.core.helpers import learnable, messages, new_task


def test_a_fit_is_never_awaited_under_the_lock_however_long_a_turn_may_be(monkeypatch):
    lock, is_awaited, was_free = turns.TurnLock(), threading.Event(), []
    join = threading.Thread.join

    def watched_join(thread):
        if thread.name == "bodl-fit" and not is_awaited.is_set():
            was_free.append(lock.acquire(0))
            if was_free[-1]:
                lock.release()
            is_awaited.set()
        join(thread)

    monkeypatch.setattr(threading.Thread, "join", watched_join)
    monkeypatch.setattr(fitting, "fit", lambda *_: is_awaited.wait(60) and no_forest())
    monkeypatch.setattr(turns, "_LONGEST_TURN_S", 1000)
    monkeypatch.setattr(turns, "MOST_RECORDS", 10**6)
    task, count = new_task(), FIRST_LABELS + 400
    batch = merge(messages(learnable(count)))
    turns.Turns(lock).replay(task, batch, None, Retry(60, threading.Event()))
    assert was_free == [True]
    assert task.learner.model_step == count


@pytest.mark.parametrize(
    ("fixed_s", "record_s", "settled"),
    [(0.0005, 0.00001, 350), (0.002, 0.0001, 32), (0.002, 0.002, 9), (0.002, 0.1, 4)],
    ids=["quick", "slow machine", "costly records", "very costly records"],
)
def test_turns_are_short_but_not_so_short_that_they_are_all_fixed_cost(fixed_s, record_s, settled):
    lock, counts = SimpleNamespace(asked_at=math.inf), []

    def step(part, _):
        counts.append(len(part.is_label))
        lock.held_s = fixed_s + record_s * counts[-1]
        return part

    task = SimpleNamespace(step=step, core=SimpleNamespace(records_without_waiting=lambda: 10**6))
    batch = merge(messages([b""] * 3000))
    turns.Turns(lock).replay(task, batch, None, Retry(60, threading.Event()))
    assert abs(counts[-2] - settled) <= 2
