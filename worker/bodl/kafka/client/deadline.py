"""A deadline for client calls that ignore their own: each runs on a thread that can be left behind.

librdkafka's `send_offsets_to_transaction` waits for good if the group's coordinator has left the
cluster's metadata (librdkafka 5456 and 5511), and closing a consumer takes no timeout at all.

One hang is beyond any deadline. A consumer that closes ends its group without waiting for a
rebalance callback that is already due, and if the callback's `assign` comes at that very moment it
is never answered (librdkafka 4884). It holds the interpreter's lock, so the whole process stops.
`close` and `outlast_group` keep the two apart.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException

from bodl.errors import BodlError

Result = TypeVar("Result")

_CLOSING_S = 3.0
_GROUP_ENDING_S = 0.05  # It takes about a millisecond.
_MOST_PENDING_EVENTS = 100
_MOST_LEFT_BEHIND = 32  # Each holds a client, with its threads and sockets, until it returns.

_left_behind: list[threading.Thread] = []
_lock = threading.Lock()


def within(limit_s: float, what: str, call: Callable[[], Result]) -> Result:
    """Raises the client's own timeout error. The call may then still take effect, at any time."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="bodl-call", daemon=True)
    thread.start()
    thread.join(limit_s)
    if outcome.done():
        return outcome.result()
    with _lock:
        _left_behind[:] = filter(threading.Thread.is_alive, [*_left_behind, thread])
        if len(_left_behind) > _MOST_LEFT_BEHIND:
            raise BodlError(
                f"{len(_left_behind)} calls to the Kafka client have never returned, the last one "
                f"{what}. Check the cluster's health, and start again."
            )
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"No answer in {limit_s:g} s {what}"))


def close(consumer: Consumer) -> None:
    """Its callbacks run on another thread, and may do so after this has returned."""

    def serve_callbacks_and_close() -> None:
        try:
            consumer.consume(_MOST_PENDING_EVENTS, 0)
        finally:
            consumer.close()

    with contextlib.suppress(KafkaException):
        within(_CLOSING_S, "while closing a consumer", serve_callbacks_and_close)


def outlast_group(*_: object) -> None:
    """For the rebalance callbacks of a closing consumer: one may fall due just as it closes."""
    time.sleep(_GROUP_ENDING_S)
