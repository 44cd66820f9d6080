"""Some records of a topic, and its rate. Nothing is written, and no group is joined."""

import math
from collections import Counter
from typing import NamedTuple

from confluent_kafka import KafkaException, Message, TopicPartition
from confluent_kafka.admin import ConfigResource, OffsetSpec, ResourceType

from bodl.errors import BodlError
from bodl.kafka.client import deadline
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import partitions_of
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Retry, is_refusal

_MOST_BYTES = 48 << 20
_MESSAGE_OVERHEAD_BYTES = 100
_READING_S = 10.0
_RATE_WINDOW_MS = 3_600_000
_SHORTEST_WINDOW_MS = 60_000  # A burst that is over sooner says little of the lasting rate.
_TUNING = {"fetch.wait.max.ms": 5, "queued.max.messages.kbytes": 4096}


class TopicSample(NamedTuple):
    topic: str
    partitions: int
    messages: list[Message]  # By timestamp, then partition, then offset.
    records_per_s: float | None  # Over the hour before the newest record.
    unread_partitions: int  # Those that hold records, but gave none in time.
    oldest: list[Message]  # Likewise in order. None of them is among the newest `messages`.
    is_whole: bool
    is_compacted: bool


def sample_topic(
    connection: Connection, topic: str, group: str, most_records: int, *, both_ends: bool = False
) -> TopicSample:
    """Each partition gives its share of the records, so that all cover about the same time."""
    retry = Retry(_READING_S)
    with LogReader(connection, group) as reader:
        places = [(topic, number) for number in partitions_of(reader.admin, topic, retry, "Read")]
        if not places:
            raise BodlError(f"There is no topic {topic}. Check its name, and --bootstrap.")
        starts, ends = reader.starts(places, retry), reader.stable_ends(places, retry)
        held = {place[1]: range(starts[place], ends[place]) for place in places}
        share = min(most_records / max(sum(map(len, held.values())), 1), 1)
        # Two at least, as the last offset may be a transaction's marker.
        wanted = {n: it[-max(math.ceil(len(it) * share), 2) :] for n, it in held.items() if it}
        messages, unread = _read(connection, topic, group, wanted, retry)
        rest = {n: held[n][: -len(it)][: len(it)] for n, it in wanted.items() if both_ends}
        rest = {n: it for n, it in rest.items() if it}
        oldest = _read(connection, topic, group, rest, retry)[0] if rest else []
        newest_ms = messages[-1].timestamp()[1] if messages else -1
        rate = _rate(reader, topic, held, newest_ms, retry) if newest_ms > 0 else None
        is_whole = len(messages) + len(oldest) >= 0.9 * sum(map(len, held.values()))
        is_compacted = _is_compacted(reader, topic)
    return TopicSample(topic, len(places), messages, rate, unread, oldest, is_whole, is_compacted)


def _is_compacted(reader: LogReader, topic: str) -> bool:
    """False also if the ACLs do not let us ask."""
    resource = ConfigResource(ResourceType.TOPIC, topic)
    asked = reader.admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)
    try:
        policy = asked[resource].result().get("cleanup.policy")
    except KafkaException:
        return False
    return policy is not None and "compact" in policy.value


def _read(
    connection: Connection, topic: str, group: str, wanted: dict[int, range], retry: Retry
) -> tuple[list[Message], int]:
    """A partition is left at its end, at its share of the bytes, or when the time is up."""
    messages: list[Message] = []
    unfinished, sizes = set(wanted), Counter[int]()
    # Should retention overtake the first offset that is wanted, later ones serve as well.
    consumer = connection.consumer({"group.id": group, "auto.offset.reset": "earliest", **_TUNING})
    try:
        consumer.assign([TopicPartition(topic, number, it.start) for number, it in wanted.items()])
        retry.wait_for(topic, lambda: consumer.list_topics(topic, REQUEST_TIMEOUT_S))
        until = retry.clock.now() + _READING_S
        while unfinished and sizes.total() < _MOST_BYTES and retry.clock.now() < until:
            for message in consumer.consume(200, 0.05):
                number, offset, error = message.partition(), message.offset() or 0, message.error()
                if error is not None and is_refusal(error):
                    raise KafkaException(error)
                if number is None or number not in unfinished:
                    continue
                if error is None:
                    if offset < wanted[number].stop:
                        messages.append(message)
                        sizes[number] += len(message) + _MESSAGE_OVERHEAD_BYTES
                    offset += 1
                if offset >= wanted[number].stop or sizes[number] > _MOST_BYTES / len(wanted):
                    unfinished.remove(number)
                    consumer.pause([TopicPartition(topic, number)])
    finally:
        deadline.close(consumer)
    messages.sort(key=lambda it: (it.timestamp()[1], it.partition(), it.offset()))
    return messages, len(unfinished - sizes.keys())


def _rate(
    reader: LogReader, topic: str, held: dict[int, range], newest_ms: int, retry: Retry
) -> float | None:
    since = OffsetSpec.for_timestamp(max(newest_ms - _RATE_WINDOW_MS, 0))
    asked = {TopicPartition(topic, number): since for number, it in held.items() if it}

    def attempt() -> dict[int, tuple[int, int]]:
        futures = reader.admin.list_offsets(asked, request_timeout=REQUEST_TIMEOUT_S)
        answers = {place.partition: future.result() for place, future in futures.items()}
        return {n: (it.offset, it.timestamp) for n, it in answers.items() if it.offset >= 0}

    if not (firsts := retry.wait_for("the offsets of the last hour", attempt)):
        return None
    records = sum(max(held[number].stop - offset, 0) for number, (offset, _) in firsts.items())
    window_ms = newest_ms - min(timestamp for _, timestamp in firsts.values())
    return 1000 * records / max(window_ms, _SHORTEST_WINDOW_MS)
