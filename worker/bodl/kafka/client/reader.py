"""Reading offsets and ranges of partitions, without joining the group."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import ListOffsetsResultInfo, OffsetSpec

from bodl.kafka.client import deadline
from bodl.kafka.client.connection import Config, Connection
from bodl.kafka.client.metadata import ask_committed
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Retry, is_refusal

Place = tuple[str, int]
"""A topic and a partition number."""

_BATCH_RECORDS = 2000
_PREFETCH_BYTES = 16 << 20
_PREFETCH_S = 0.5
_READ_EVENTS = (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET)
_TUNING = {"fetch.wait.max.ms": 5, "queued.max.messages.kbytes": 4096}
_MANY = 2  # The consumer that reads a little of many partitions, and so fetches little of each.
_MANY_TUNING = {"max.partition.fetch.bytes": 8 << 10}


class OutOfRange(Exception):
    """The log does not hold the offset that was asked for, or no longer does."""


@dataclass
class _Prefetched:
    """All the committed records from some offset to before `end`."""

    end: int
    messages: list[Message]


def _offset(place: TopicPartition, answer: "Future[ListOffsetsResultInfo]") -> int:
    """The client reports a leader's silence as offset -1001, which would read as an empty log."""
    offset: int = answer.result().offset
    if offset < 0:
        cause = f"The leader of {place.topic}[{place.partition}] did not answer"
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, cause))
    return offset


def _fetch(consumer: Consumer) -> list[Message]:
    first = consumer.poll(0.1)
    return [] if first is None else [first, *consumer.consume(_BATCH_RECORDS, 0)]


def _fetch_some(consumer: Consumer) -> list[Message] | None:
    messages = _fetch(consumer)
    errors = map(Message.error, messages)
    if messages and all(it and it.code() not in _READ_EVENTS for it in errors):
        raise KafkaException(messages[-1].error())  # No progress, so it counts as waiting.
    return messages or None


class LogReader:
    """Every call waits for a true answer while its `retry` lasts. One thread at a time."""

    def __init__(self, connection: Connection, group: str, config: Config | None = None) -> None:
        self._connection = connection
        self.refresh_metadata()
        self._config = {"group.id": group, **_TUNING, **(config or {})}
        self._consumers = {0: self._connection.consumer(self._config)}
        self._topics_by_consumer: dict[int, set[str]] = {}
        self._prefetched: dict[tuple[str, int, int], _Prefetched] = {}  # By place and first offset.
        self._group = group
        self._spare: LogReader | None = None
        self._spare_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for consumer in self._consumers.values():
            deadline.close(consumer)
        if self._spare:
            self._spare.__exit__()

    @contextlib.contextmanager
    def spare(self) -> Iterator["LogReader"]:
        """Another reader, which any thread may borrow."""
        with self._spare_lock:
            self._spare = self._spare or LogReader(self._connection, self._group)
            try:
                yield self._spare
            finally:
                self._spare.unassign()

    def refresh_metadata(self) -> None:
        """An admin client goes on asking a former leader, or naming its former epoch."""
        self.admin = self._connection.admin()
        self._admin_is_new = True

    def committed(self, places: Sequence[Place], retry: Retry) -> dict[Place, int | None]:
        """The group's offsets, once no open transaction holds any of them."""

        def attempt() -> dict[Place, int | None]:
            wanted = [TopicPartition(*place) for place in places]
            try:
                answers = ask_committed(self._consumers[0], wanted)
            except KafkaException:
                # A consumer that has not subscribed may never find a restarted coordinator again.
                deadline.close(self._consumers[0])
                self._consumers[0] = self._connection.consumer(self._config)
                self._topics_by_consumer.pop(0, None)
                raise
            return {
                (it.topic, it.partition): it.offset if it.offset >= 0 else None for it in answers
            }

        return retry.wait_for("the group's offsets to be settled", attempt)

    def starts(self, places: Sequence[Place], retry: Retry) -> dict[Place, int]:
        return self._list(places, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED, retry)

    def ends(self, places: Sequence[Place], retry: Retry) -> dict[Place, int]:
        """Past everything written, open transactions included."""
        return self._list(places, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED, retry)

    def stable_ends(self, places: Sequence[Place], retry: Retry) -> dict[Place, int]:
        """Up to the first open transaction, behind which newer committed records may lie."""
        return self._list(places, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED, retry)

    def _list(
        self, places: Sequence[Place], spec: OffsetSpec, level: IsolationLevel, retry: Retry
    ) -> dict[Place, int]:
        def attempt() -> dict[Place, int]:
            try:
                if self._admin_is_new and places:
                    # Asked for offsets while it still connects, the client at times never answers.
                    self.admin.list_topics(places[0][0], REQUEST_TIMEOUT_S)
                    self._admin_is_new = False
                futures = self.admin.list_offsets(
                    {TopicPartition(*place): spec for place in places},
                    isolation_level=level,
                    request_timeout=REQUEST_TIMEOUT_S,
                )
                return {(it.topic, it.partition): _offset(it, futures[it]) for it in futures}
            except KafkaException:
                self.refresh_metadata()
                raise

        return retry.wait_for("the partitions' offsets", attempt)

    def read(
        self, place: Place, start: int, end: int, retry: Retry, *, consumer_index: int = 0
    ) -> Iterator[list[Message]]:
        """Committed records from `start` to before `end`. Concurrent reads take a consumer each.

        Transaction markers and compaction leave holes, so `end - 1` may never be delivered. The end
        of the partition counts only once it has reached `end`: it stops at an open transaction.
        """
        if prefetch := self._prefetched.get((*place, start)):
            if batch := [it for it in prefetch.messages if (it.offset() or 0) < end]:
                yield batch
            start = prefetch.end
        if start >= end:
            return
        consumer = self._assign(consumer_index, {place: start}, retry)
        what = f"{place[0]}[{place[1]}] to be committed up to offset {end}"
        while start < end:
            batch = []
            for message in retry.wait_for(what, lambda: _fetch_some(consumer)):
                offset = message.offset() or 0
                if (error := message.error()) is None:
                    start = offset + 1
                    if offset < end:
                        batch.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    start = max(start, offset)
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    raise OutOfRange(f"{place[0]}[{place[1]}] has no offset {start}")
                elif is_refusal(error):
                    raise KafkaException(error)
            if batch:
                yield batch

    def read_all(self, wanted: Mapping[Place, range], retry: Retry) -> dict[Place, list[Message]]:
        """What `read` gives, for short ranges of many partitions at once."""
        found: dict[Place, list[Message]] = {place: [] for place in wanted}
        unread: dict[Any, int] = {place: it.stop for place, it in wanted.items() if it}
        for at, offsets in wanted.items():
            prefetch = self._prefetched.get((*at, offsets.start))
            if offsets and prefetch and prefetch.end >= offsets.stop:
                found[at] = [it for it in prefetch.messages if it.offset() in offsets]
                del unread[at]
        if not unread:
            return found
        consumer = self._assign(_MANY, {place: wanted[place].start for place in unread}, retry)
        while unread:
            (topic, partition), end = next(iter(unread.items()))
            what = f"{topic}[{partition}] to be committed up to offset {end}"
            for message in retry.wait_for(what, lambda: _fetch_some(consumer)):
                place: Any = (message.topic(), message.partition())
                offset, error = message.offset() or 0, message.error()
                if error is not None and is_refusal(error):
                    raise KafkaException(error)
                if place not in unread:
                    continue
                if error is None:
                    if offset < unread[place]:
                        found[place].append(message)
                    offset += 1
                elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                    raise OutOfRange(f"{place[0]}[{place[1]}] has no offset {wanted[place].start}")
                elif error.code() != KafkaError._PARTITION_EOF:
                    continue
                if offset >= unread[place]:
                    del unread[place]
                    consumer.incremental_unassign([TopicPartition(*place)])
        return found

    @contextlib.contextmanager
    def prefetch(
        self, topic: str, wanted: Mapping[int, range], retry: Retry
    ) -> Iterator[dict[int, list[Message]]]:
        """Fetch offsets of many partitions at once, for each `read` that begins where they do.

        It only saves round trips: whatever is slow, large or amiss is left for `read` to meet.
        """
        wanted = {number: offsets for number, offsets in wanted.items() if offsets}
        found = self._fetch_together(topic, wanted, retry) if len(wanted) > 1 else {}
        before = self._prefetched
        self._prefetched = before | {(topic, n, wanted[n].start): it for n, it in found.items()}
        try:
            yield {number: prefetched.messages for number, prefetched in found.items()}
        finally:
            self._prefetched = before

    def _fetch_together(
        self, topic: str, wanted: Mapping[int, range], retry: Retry
    ) -> dict[int, _Prefetched]:
        found = {number: _Prefetched(offsets.start, []) for number, offsets in wanted.items()}
        consumer = self._assign(0, {(topic, n): it.start for n, it in wanted.items()}, retry)
        unread, size, until = set(wanted), 0, retry.clock.now() + _PREFETCH_S
        while unread and size < _PREFETCH_BYTES and retry.clock.now() < until:
            for message in _fetch(consumer):
                number, offset, error = message.partition(), message.offset() or 0, message.error()
                if number is None or number not in unread:
                    continue
                prefetched, stop = found[number], wanted[number].stop
                if error is None:
                    prefetched.end = min(offset + 1, stop)
                    if offset < stop:
                        prefetched.messages.append(message)
                        size += len(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    prefetched.end = min(max(prefetched.end, offset), stop)
                if error is not None or prefetched.end == stop:
                    unread.remove(number)
        return found

    def _assign(self, consumer_index: int, starts: Mapping[Place, int], retry: Retry) -> Consumer:
        if consumer_index not in self._consumers:
            tuning = _MANY_TUNING if consumer_index == _MANY else {}
            self._consumers[consumer_index] = self._connection.consumer(self._config | tuning)
        consumer = self._consumers[consumer_index]
        consumer.assign([TopicPartition(*place, start) for place, start in starts.items()])
        topics = {topic for topic, _ in starts}
        for topic in topics - self._topics_by_consumer.get(consumer_index, set()):
            # Left to itself, the client looks a new topic up only at its next once-a-second scan.
            retry.wait_for(topic, partial(consumer.list_topics, topic, REQUEST_TIMEOUT_S))
        self._topics_by_consumer[consumer_index] = topics
        return consumer

    def unassign(self) -> None:
        """Stop fetching ahead, and let go of what was."""
        self._topics_by_consumer.clear()
        for consumer in self._consumers.values():
            consumer.unassign()
            consumer.poll(0)
