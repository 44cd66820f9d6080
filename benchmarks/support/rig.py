"""A local broker, and stream processors measured on it from outside, all in the same way."""

import contextlib
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import psutil
from confluent_kafka import (
    OFFSET_BEGINNING,
    ConsumerGroupState,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic

from bodl.broker import LocalCluster
from bodl.kafka.client.metadata import ask_committed, ask_partitions
from bodl.kafka.client.retry import Retry
from bodl.kafka.topics.names import TopicNames
from bodl_schemas import SEQUENCE_HEADER, encode_event
from harness.cleanup import child_group, open_consumer
from harness.streams import Stream

Name, Result = TypeVar("Name"), TypeVar("Result")

_PATIENCE_S = 180
_SAMPLE_S = 0.025
_RESTORE_S, _RESTORE_EACH_S = 0.5, 0.025  # From a settled group until every partition is served.


def messages(stream: Stream, count: int, format: str, delay: int = 0) -> list[bytes]:
    """So many events, from the stream over and over. Each has a new id, or it would be a repeat.

    With a delay, label i is a message of its own after event i + delay.
    """
    encoded, labels = [], np.resize(stream.labels, count).tolist()
    for row, features in zip(range(count), itertools.cycle(stream.rows())):
        event = {"id": row, "features": features, "label": None if delay else labels[row]}
        encoded.append(encode_event(event, format))
        if delay and row >= delay:
            encoded.append(encode_event({"id": row - delay, "label": labels[row - delay]}, format))
    return encoded


class Sample(NamedTuple):
    """Taken when a commit is seen."""

    messages: int
    wall_s: float
    cpu_s: float  # Of every thread of the processors.
    broker_cpu_s: float
    resident_bytes: int


class Pace(NamedTuple):
    per_second: float
    cpu_microseconds: float
    broker_microseconds: float
    resident_mb: float

    @classmethod
    def of(cls, samples: Sequence[Sample], messages_per_record: float = 1) -> "Pace":
        if len(samples) < 2:
            raise RuntimeError("The messages went in too few commits to time. Send more.")
        first, last = samples[0], samples[-1]
        records = (last.messages - first.messages) / messages_per_record
        return cls(
            records / (last.wall_s - first.wall_s),
            1e6 * (last.cpu_s - first.cpu_s) / records,
            1e6 * (last.broker_cpu_s - first.broker_cpu_s) / records,
            last.resident_bytes / 1e6,
        )

    @staticmethod
    def cells(rounds: Sequence["Pace"]) -> list[str]:
        """The rate with its range, then the median CPU times of the processor and the broker."""
        rates, *times, _ = zip(*rounds, strict=True)
        return [spread(rates, ",.0f"), *(f"{statistics.median(each):.1f}" for each in times)]


def spread(figures: Sequence[float], style: str) -> str:
    """The median, and in brackets the least and the greatest."""
    median, least, most = (format(of(figures), style) for of in (statistics.median, min, max))
    return f"{median} ({least} to {most})" if len(figures) > 1 else median


def ratios(ours: Sequence[Pace], theirs: Sequence[Pace]) -> list[float]:
    """How many times as fast, round by round."""
    return [one.per_second / other.per_second for one, other in zip(ours, theirs, strict=True)]


def interleaved(
    cases: Mapping[Name, Callable[[], Result]], rounds: int
) -> dict[Name, list[Result]]:
    """Each round runs every case once, so that a slow spell of the machine hits all alike."""
    results: dict[Name, list[Result]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, case in cases.items():
            results[name].append(case())
    return results


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _produce(
    producer: Producer,
    topic: str,
    values: list[bytes],
    count: int,
    partitions: int,
    sequenced: bool,
) -> None:
    for row, value in zip(range(count), values[:count], strict=True):
        key = b"%d" % row
        headers = [(SEQUENCE_HEADER, key)] if sequenced else []
        producer.produce(topic, value, key, row % partitions, headers=headers)
        if row % 50_000 == 0:
            producer.flush()
    if producer.flush(60):
        raise RuntimeError("The broker did not take all of the input.")


class Rig:
    def __init__(self, cluster: LocalCluster, folder: Path) -> None:
        self.client = {"bootstrap.servers": cluster.bootstrap, "log_level": 2}
        self.bootstrap = cluster.bootstrap
        self._admin = AdminClient(self.client)
        self._broker = psutil.Process(cluster.pid())
        self._log = folder / "processors.log"
        self._apps = itertools.count()
        self._running: list[subprocess.Popen] = []
        with self._offsets("first", [self.new_app().events]) as offsets:
            offsets()  # The broker starts its group coordinator when it is first asked.

    def new_app(self, partitions: int = 1) -> TopicNames:
        names = TopicNames.of(f"bench-{next(self._apps)}")
        kept = {"retention.ms": "-1"}  # Predictions keep the timestamps of old datasets.
        topics = [NewTopic(it, partitions, config=kept) for it in (names.events, names.predictions)]
        for created in self._admin.create_topics(topics).values():
            created.result()
        return names

    def worker(self, names: TopicNames, *options: object) -> list[str]:
        where = ["--bootstrap", self.bootstrap, "--app", names.app]
        return [sys.executable, "-m", "bodl", "run", *where, *map(str, options)]

    @contextlib.contextmanager
    def running(self, command: list[str], copies: int = 1) -> Iterator[list[psutil.Process]]:
        # The user's own BODL_* settings, such as a registry, must not reach the workers.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("BODL_") or name == "BODL_CACHE_DIR"
        }
        with self._log.open("w") as log:
            self._running = [
                subprocess.Popen(
                    command, stdout=log, stderr=log, env=environment, process_group=child_group()
                )
                for _ in range(copies)
            ]
        try:
            yield [psutil.Process(process.pid) for process in self._running]
        finally:
            for process in self._running:
                process.terminate()
            for process in self._running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
                process.kill()
            self._running = []

    def check(self, since: float) -> None:
        """Fail if a processor has exited, or nothing has happened for too long."""
        exited = any(process.poll() is not None for process in self._running)
        if exited or time.monotonic() > since + _PATIENCE_S:
            trouble = "exited" if exited else "stalled"
            raise RuntimeError(f"A processor {trouble}. Its log:\n{self._log.read_text()[-3000:]}")

    def await_group(self, names: TopicNames, members: int = 1, partitions: int = 1) -> None:
        since = time.monotonic()
        while True:
            self.check(since)
            answer = self._admin.describe_consumer_groups([names.app])[names.app]
            if answer.exception() is None:
                group = answer.result()
                if group.state == ConsumerGroupState.STABLE and len(group.members) == members:
                    return time.sleep(_RESTORE_S + _RESTORE_EACH_S * partitions)
            time.sleep(0.1)

    def _partitions(self, *topics: str) -> list[TopicPartition]:
        def ask(topic: str) -> list[int] | None:
            return list(ask_partitions(self._admin, topic)) or None

        return [
            TopicPartition(topic, number, OFFSET_BEGINNING)
            for topic in topics
            for number in Retry(_PATIENCE_S).wait_for(topic, partial(ask, topic))
        ]

    @contextlib.contextmanager
    def _offsets(self, group: str, topics: Sequence[str]) -> Iterator[Callable[[], int]]:
        """A function that sums a group's offsets. An admin client can hang on a new coordinator."""
        places = self._partitions(*topics)
        settings = {"group.id": group, "isolation.level": "read_uncommitted"}  # Or it would wait.

        def committed() -> int:
            return sum(max(it.offset, 0) for it in ask_committed(consumer, places))

        with open_consumer(self.client | settings | {"enable.auto.commit": False}) as consumer:
            yield lambda: Retry(_PATIENCE_S).wait_for("the group's offsets", committed)

    def drain(
        self,
        command: Callable[[TopicNames], list[str]],
        values: list[bytes],
        count: int,
        partitions: int = 1,
        copies: int = 1,
    ) -> list[Sample]:
        """Have processors work off a backlog of `count` messages, taken from `values` in rounds.

        The backlog is one transaction, committed once the processors are ready, so that neither
        their start nor the producer's work is measured. The last commit, which may have waited
        for its interval, is left out.
        """
        names = self.new_app(partitions)
        transaction = {
            "transactional.id": f"{names.app}.backlog",
            "transaction.timeout.ms": 600_000,
        }
        producer = Producer(self.client | transaction | {"compression.type": "lz4"})
        producer.init_transactions()
        producer.begin_transaction()
        with self.running(command(names), copies) as processes:
            _produce(producer, names.events, values, count, partitions, sequenced=False)
            self.await_group(names, copies, partitions)
            producer.commit_transaction()
            return self.watch(names, processes, count, names.events)

    def fill(self, values: list[bytes], count: int, partitions: int) -> str:
        """A topic for any number of apps to read, with the header that `replay` sets."""
        topic = self.new_app(partitions).events
        # Without idempotence, a retry on a partition that is not yet ready changes its order.
        producer = Producer(self.client | {"compression.type": "lz4", "enable.idempotence": True})
        _produce(producer, topic, values, count, partitions, sequenced=True)
        return topic

    def predictions(self, names: TopicNames) -> Iterator[bytes]:
        """All that are committed."""
        unread = len(places := self._partitions(names.predictions))
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        with open_consumer(self.client | settings | {"fetch.queue.backoff.ms": 10}) as consumer:
            consumer.assign(places)
            since = time.monotonic()
            while unread:
                self.check(since)
                for message in consumer.consume(10_000, 0.1):
                    if (error := message.error()) is None:
                        yield message.value()
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unread -= 1

    def watch(
        self, names: TopicNames, processes: list[psutil.Process], count: int, *inputs: str
    ) -> list[Sample]:
        """A sample at each commit but the one that completes `count` messages of the inputs."""
        samples: list[Sample] = []
        done, since = 0, time.monotonic()
        with self._offsets(names.app, inputs) as offsets:
            while (committed := offsets()) < count:
                self.check(since)
                if committed > done:
                    done, since = committed, time.monotonic()
                    cpu = sum(map(_cpu_seconds, processes))
                    resident = sum(process.memory_info().rss for process in processes)
                    samples.append(Sample(done, since, cpu, _cpu_seconds(self._broker), resident))
                time.sleep(_SAMPLE_S)
        return samples


@contextlib.contextmanager
def local_rig() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="bodl-bench-") as name:
        folder = Path(name)
        with LocalCluster(folder / "kafka") as cluster:
            yield Rig(cluster, folder)
