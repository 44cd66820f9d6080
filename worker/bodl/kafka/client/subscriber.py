"""Reads the committed records of one output topic."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import structlog
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from bodl.errors import BodlError
from bodl.kafka.client import deadline
from bodl.kafka.client.connection import Connection, explain
from bodl.kafka.client.metadata import ask_committed, ask_partitions
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Cancelled, Retry
from bodl_schemas import DecodeError

Record = TypeVar("Record")

_TIMEOUT_S = 30
_LOOK_FOR_PARTITIONS_S = 30

log = structlog.get_logger()


class Received(NamedTuple, Generic[Record]):
    record: Record
    partition: int
    offset: int


@dataclass(frozen=True, kw_only=True)
class Subscription:
    topic: str
    group: str
    # Join the group and commit to it, so that the next run goes on where this one stopped.
    durable: bool = False
    from_beginning: bool = True  # Where a partition with no committed offset starts.
    stop_at_end: bool = False  # The end as it was when reading began.


def _warn_if_failed(error: KafkaError | None, places: list[TopicPartition]) -> None:
    if error := error or next(filter(None, (place.error for place in places)), None):
        log.warning("A record may be handled again", reason=explain(error))


class Subscriber(Generic[Record]):
    """Iterate to read. A record counts as handled only when the next is asked for."""

    def __init__(
        self,
        connection: Connection,
        subscription: Subscription,
        decode: Callable[[bytes | None, Any], Record],
        stop: threading.Event,
    ) -> None:
        self._connection = connection
        self._subscription = subscription
        self._decode = decode
        self._stop = stop
        # A reader that is to stay outlasts any outage.
        self._retry = Retry(_TIMEOUT_S if subscription.stop_at_end else math.inf, stop)
        self._unread: dict[int, int] | None = None  # End offsets not yet reached, once assigned.
        self._assigned: set[int] = set()
        self._from_beginning = subscription.from_beginning

    def __iter__(self) -> Iterator[Received[Record]]:
        self._connection.check()
        ours = {
            "group.id": self._subscription.group,
            "auto.offset.reset": "earliest",
            "on_commit": _warn_if_failed,
        }
        self._consumer, self._closing = self._connection.consumer(ours), False
        try:
            self._await_topic()
            yield from self._read()
        except Cancelled:
            pass
        except KafkaException as error:
            raise self._failure(error.args[0]) from error
        finally:
            self._closing = True
            deadline.close(self._consumer)

    def _partitions(self) -> set[int]:
        topic = self._subscription.topic
        return set(self._retry.wait_for(topic, lambda: ask_partitions(self._consumer, topic)))

    def _await_topic(self) -> None:
        if self._partitions():
            return
        topic = self._subscription.topic
        if self._subscription.stop_at_end:
            raise BodlError(f"There is no topic {topic}. Check --app, or start `bodl run` first.")
        log.warning("Waiting for the topic; `bodl run` creates it", problem="no-topic", topic=topic)
        self._from_beginning = True
        while not self._partitions():
            self._retry.sleep(0.5)

    def _read(self) -> Iterator[Received[Record]]:
        subscription = self._subscription
        if subscription.durable:
            self._consumer.subscribe(
                [subscription.topic], on_assign=self._on_assign, on_revoke=self._on_revoke
            )
        else:
            self._assign_new_partitions()
        log.debug("Reading", topic=subscription.topic)
        looked = time.monotonic()
        while not self._stop.is_set() and not (subscription.stop_at_end and self._unread == {}):
            if (message := self._consumer.poll(0.1)) is not None:
                yield from self._handle(message)
            if not subscription.durable and time.monotonic() > looked + _LOOK_FOR_PARTITIONS_S:
                looked = time.monotonic()
                self._assign_new_partitions()

    def _end(self, partition: int) -> int:
        place = TopicPartition(self._subscription.topic, partition)
        return self._retry.wait_for(
            f"the end of {place.topic}[{partition}]",
            lambda: int(self._consumer.get_watermark_offsets(place, REQUEST_TIMEOUT_S)[1]),
        )

    def _assign_new_partitions(self) -> None:
        ends = {
            partition: self._end(partition) for partition in self._partitions() - self._assigned
        }
        whole = self._from_beginning or self._unread is not None
        self._consumer.incremental_assign(
            [
                TopicPartition(self._subscription.topic, number, OFFSET_BEGINNING if whole else end)
                for number, end in ends.items()
            ]
        )
        self._assigned |= ends.keys()
        self._unread = {**(self._unread or {}), **ends}

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        if self._closing:
            deadline.outlast_group()
            return
        if self._subscription.stop_at_end:
            self._unread = {place.partition: self._end(place.partition) for place in partitions}
        if not self._from_beginning:
            places = self._retry.wait_for(
                "the group's offsets", lambda: ask_committed(consumer, partitions)
            )
            for place in places:
                if place.offset < 0:
                    # Committed at once, or a restart would skip whatever came while it was down.
                    place.offset = self._end(place.partition)
                    self._commit(place.partition, place.offset)
            consumer.assign(places)

    def _on_revoke(self, *_: object) -> None:
        if self._closing:
            deadline.outlast_group()

    def _handle(self, message: Message) -> Iterator[Received[Record]]:
        error, partition, offset = message.error(), message.partition(), message.offset()
        if error and error.code() != KafkaError._PARTITION_EOF:
            if error.fatal() or "AUTHORIZATION" in error.name():
                raise self._failure(error)
            log.warning(explain(error), topic=self._subscription.topic)
            return
        assert partition is not None and offset is not None
        unread = self._unread or {}
        if error or offset >= unread.get(partition, 0):
            unread.pop(partition, None)
            if error or self._subscription.stop_at_end:
                return
        try:
            record = self._decode(message.value(), message.headers())
        except DecodeError as fault:
            log.warning("Skipped a record", partition=partition, offset=offset, reason=str(fault))
        else:
            yield Received(record, partition, offset)
        if self._subscription.durable:
            self._commit(partition, offset + 1)

    def _commit(self, partition: int, offset: int) -> None:
        place = TopicPartition(self._subscription.topic, partition, offset)
        # Waiting for the answer has no timeout. Closing waits for it, within a deadline.
        self._consumer.commit(offsets=[place], asynchronous=True)

    def _failure(self, error: KafkaError) -> BodlError:
        resource = {
            KafkaError.TOPIC_AUTHORIZATION_FAILED: f"topic {self._subscription.topic}",
            KafkaError.GROUP_AUTHORIZATION_FAILED: f"consumer group {self._subscription.group}",
        }.get(error.code())
        if resource:
            return BodlError(f"An ACL is missing. Grant Read on the {resource}.")
        return BodlError(explain(error))
