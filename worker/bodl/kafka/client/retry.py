"""Waiting out a cluster's bad moments, and telling them from refusals that waiting will not end."""

import math
import threading
from collections.abc import Callable
from typing import TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException

from bodl.errors import BodlError
from bodl.kafka.clock import SYSTEM_CLOCK, Clock

Result = TypeVar("Result")

REQUEST_TIMEOUT_S = 3.0  # Of one attempt, and so the longest that a cancellation goes unnoticed.
_RETRY_S = 0.05
_FIRST_REPORT_S, _REPORT_EVERY_S = 2.0, 15.0

# Kafka's protocol guide marks these as not retriable. Left out are those that a recovery mends,
# such as fencing. Whatever else goes on for long shows in the health check.
_REFUSALS = frozenset(
    {
        KafkaError._AUTHENTICATION,
        KafkaError._BAD_COMPRESSION,
        KafkaError._INVALID_ARG,
        KafkaError.CLUSTER_AUTHORIZATION_FAILED,
        KafkaError.GROUP_AUTHORIZATION_FAILED,
        KafkaError.GROUP_MAX_SIZE_REACHED,
        KafkaError.INCONSISTENT_GROUP_PROTOCOL,
        KafkaError.INVALID_COMMIT_OFFSET_SIZE,
        KafkaError.INVALID_CONFIG,
        KafkaError.INVALID_GROUP_ID,
        KafkaError.INVALID_RECORD,
        KafkaError.INVALID_REPLICATION_FACTOR,
        KafkaError.INVALID_REQUIRED_ACKS,
        KafkaError.INVALID_SESSION_TIMEOUT,
        KafkaError.INVALID_TIMESTAMP,
        KafkaError.INVALID_TRANSACTION_TIMEOUT,
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.OFFSET_METADATA_TOO_LARGE,
        KafkaError.POLICY_VIOLATION,
        KafkaError.RECORD_LIST_TOO_LARGE,
        KafkaError.SASL_AUTHENTICATION_FAILED,
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.TOPIC_EXCEPTION,
        KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
        KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT,
        KafkaError.UNSUPPORTED_SASL_MECHANISM,
    }
)

log = structlog.get_logger()


def is_refusal(error: KafkaError) -> bool:
    return error.code() in _REFUSALS


class Cancelled(Exception):
    """The work is no longer wanted."""


class Retry:
    """How long one piece of work may wait: until it is cancelled, or for at most `limit_s`."""

    def __init__(
        self,
        limit_s: float = math.inf,
        stop: threading.Event | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.clock = clock
        self._cancelled = stop or threading.Event()
        self._limit_s = limit_s

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def sleep(self, seconds: float) -> None:
        if self.clock.wait(self._cancelled, seconds):
            raise Cancelled

    def wait_for(self, what: str, attempt: Callable[[], Result | None]) -> Result:
        """Repeat `attempt`, which takes its own time, until it gives a result."""
        began = self.clock.now()
        report_at_s = _FIRST_REPORT_S
        while not self.cancelled:
            cause = {}
            try:
                if (result := attempt()) is not None:
                    return result
            except KafkaException as error:
                if is_refusal(error.args[0]):
                    raise
                cause = {"cause": error.args[0].str()}
                self.sleep(_RETRY_S)
            waited_s = self.clock.now() - began
            if waited_s > self._limit_s:
                raise BodlError(
                    f"Gave up waiting for {what} after {waited_s:.0f} s. "
                    "Check the cluster's health, and try again."
                )
            if waited_s > report_at_s:
                log.warning(
                    "still waiting",
                    problem="still-waiting",
                    waiting_for=what,
                    seconds=round(waited_s),
                    **cause,
                )
                report_at_s = waited_s + _REPORT_EVERY_S
        raise Cancelled
