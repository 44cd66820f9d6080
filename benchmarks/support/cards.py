"""The card payments as a payment system would send them: flat JSON, with late labels."""

from datetime import timedelta
from typing import NamedTuple

import msgspec
from confluent_kafka import Producer

from benchmarks.support.rig import Pace, Rig
from bodl.kafka.client.connection import Connection
from bodl.kafka.topics.names import TopicNames
from bodl_producers import SourceOptions, open_source
from bodl_producers.replay.producer import PRODUCER_DEFAULTS
from bodl_producers.replay.schedule import Schedule, scheduled
from bodl_producers.replay.topics import ensure_topics
from bodl_schemas import SEQUENCE_HEADER

_KINDS = ("--time-field", "time", "--entity", "customer,terminal")


class Message(NamedTuple):
    is_label: bool
    key: bytes | None
    value: bytes
    time_ms: int


class Sent(NamedTuple):
    events: str
    labels: str | None
    partitions: int
    count: int
    timed: range  # The messages from the first label to the last event, of which half are labels.


def messages(rows: int, delay_days: int) -> list[Message]:
    """In the order of `bodl replay`."""
    schedule = Schedule(
        label_delay=timedelta(days=delay_days), time_field="time", key_field="customer"
    )
    found, source = [], open_source("cards", SourceOptions(limit=rows))
    for event, key, time_ms, _ in scheduled(source, schedule):
        if features := event["features"]:
            record = {name: int(features[name]) for name in ("time", "customer", "terminal")}
            record["amount"] = features["amount"]
        else:
            record = {"label": int(event["label"])}
        value = msgspec.json.encode({"id": int(event["id"])} | record)
        found.append(Message(not features, key, value, time_ms))
    return found


def send(rig: Rig, stream: list[Message], partitions: int, *, two_topics: bool = True) -> Sent:
    app = rig.new_app().app
    events, labels = f"{app}.payments", f"{app}.labels" if two_topics else None
    topics = list(filter(None, (events, labels)))
    ensure_topics(Connection(rig.bootstrap).admin(), topics, partitions, print, first_time_ms=1)
    producer = Producer(PRODUCER_DEFAULTS | rig.client)
    for number, (is_label, key, value, time_ms) in enumerate(stream):
        headers = [(SEQUENCE_HEADER, b"%d" % number)]
        producer.produce(topics[-is_label], value, key, timestamp=time_ms, headers=headers)
        if number % 50_000 == 0:
            producer.flush()
    if producer.flush(60):
        raise RuntimeError("The broker did not take all of the input.")
    sides = [it.is_label for it in stream]
    timed = range(sides.index(True), len(sides) - sides[::-1].index(False))
    return Sent(events, labels, partitions, len(stream), timed)


def worker(rig: Rig, names: TopicNames, sent: Sent) -> list[str]:
    topics = ("--events-topic", sent.events, "--labels-topic", sent.labels)
    return rig.worker(names, *topics, "--models", 1, *_KINDS)


def pace(rig: Rig, names: TopicNames, command: list[str], sent: Sent, until: int) -> Pace:
    """For an event and its label. The processor runs until it has committed so many messages."""
    with rig.running(command) as processes:
        samples = rig.watch(names, processes, until, *filter(None, sent[:2]))
    return Pace.of([it for it in samples if it.messages in sent.timed], 2)
