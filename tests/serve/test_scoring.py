"""Requests that wait together share a call, and each still gets its own answers."""

import asyncio

from bodl.serve.scoring import ScoringQueue
from bodl.serve.turns import TurnLock
from tests.core.test_peek import records


class Echo:
    def __init__(self):
        self.calls = []

    def peek(self, events, reason_count=0):
        self.calls.append((len(events.values), reason_count))
        if b"fatal" in events.values:
            raise ValueError("fatal")
        return list(events.values)


def scored(*requests, cancel=()):
    async def ask():
        queue = ScoringQueue(TurnLock())
        futures = [queue.score(model, records(rows), count) for model, rows, count in requests]
        for index in cancel:
            futures[index].cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(ask())


def test_a_call_takes_the_requests_that_are_alike_and_fit():
    one, other = Echo(), Echo()
    requests = [
        (one, [b"a"], 0),
        (other, [b"b"], 0),
        (one, [b"c"], 3),
        (one, [b"d"] * 32, 0),
        (one, [b"e", b"f"], 0),
    ]
    assert scored(*requests) == [rows for _, rows, _ in requests]
    assert (one.calls, other.calls) == ([(3, 0), (1, 3), (32, 0)], [(1, 0)])


def test_a_request_that_fails_or_is_given_up_costs_the_others_nothing():
    model = Echo()
    _, failed, answered = scored(*((model, [it], 0) for it in (b"a", b"fatal", b"b")), cancel=[0])
    assert isinstance(failed, ValueError) and answered == [b"b"]
