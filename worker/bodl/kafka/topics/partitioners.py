"""Noticing that events and labels are placed by different partitioners, and so will not meet."""

from collections import Counter
from collections.abc import Callable, Sequence

import confluent_kafka
import structlog

from bodl.kafka.topics.layout import Layout

_SAMPLE = 100
BY_NAME: dict[str, Callable[[bytes, int], int]] = {
    "murmur2": confluent_kafka.murmur2,
    "crc32": confluent_kafka.consistent,
    "fnv1a": confluent_kafka.fnv1a,
}
_PARTITIONERS: dict[str, Callable[[bytes, int], int]] = {
    "murmur2 (Java's default)": confluent_kafka.murmur2,
    "CRC32 (librdkafka's default)": confluent_kafka.consistent,
    "FNV-1a (Sarama's default)": confluent_kafka.fnv1a,
}

log = structlog.get_logger()


class PartitionerCheck:
    """Looks at the first keys of both inputs, and then rests."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._seen: tuple[set[bytes], set[bytes]] = (set(), set())
        self._hits: tuple[Counter[str], Counter[str]] = (Counter(), Counter())
        self._done = layout.names.labels is None or layout.model_count == 1

    def observe(self, side: int, partition: int, keys: Sequence[bytes | None]) -> None:
        if self._done or side > 1 or len(seen := self._seen[side]) >= _SAMPLE:
            return
        count = self._layout.inputs[side].partitions
        for key in keys[:_SAMPLE]:
            if key and key not in seen:
                seen.add(key)
                for name, place in _PARTITIONERS.items():
                    self._hits[side][name] += place(key, count) == partition
        if all(len(keys) >= _SAMPLE for keys in self._seen):
            self._conclude()

    def _conclude(self) -> None:
        self._done = True
        events, labels = (
            next((name for name in _PARTITIONERS if hits[name] >= 0.9 * len(seen)), "another rule")
            for hits, seen in zip(self._hits, self._seen, strict=True)
        )
        if events != labels:
            names = self._layout.names
            log.warning(
                f"Partitioner mismatch: {names.events} is partitioned by {events} and "
                f"{names.labels} by {labels}, so most labels will miss their events. Give both "
                "producers the same partitioner, such as partitioner=murmur2_random.",
                problem="partitioner-mismatch",
            )
