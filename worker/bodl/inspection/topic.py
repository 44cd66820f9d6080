"""Reads the samples of topics as the worker would."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from confluent_kafka import Message

from bodl.inspection.observation import Observation
from bodl.kafka.client.sampler import TopicSample
from bodl.kafka.runtime.columns import to_records
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.input_reader import InputReader
from bodl.read.inputs import Rejection
from bodl.read.merge import Batch
from bodl.read.readings import Readings
from bodl.read.settings import Limits
from bodl.read.side_reader import MessageReader
from bodl_producers.profile.input_sample import InputSample, SampledRecord, take_records
from bodl_schemas.layout import HEADER_AS_ID, KEY_AS_ID

_BATCH_RECORDS = 500


def decoded(topic: TopicSample, reader: MessageReader, is_labels_topic: bool) -> InputSample:
    """Its records whole, with their keys and headers."""
    sample = InputSample(topic.topic, [], is_compacted=topic.is_compacted)

    def flattened(messages: list[Message]) -> Iterator[SampledRecord]:
        records = to_records(messages)
        for at, timestamp_ms in enumerate(records.timestamps):
            if not records.values[at]:
                sample.has_tombstones = True
                continue
            try:
                leaves = reader.leaves(records, at, is_labels_topic)
            except Rejection as rejection:
                sample.why_unread = sample.why_unread or rejection.message
                continue
            headers = (HEADER_AS_ID + name for name, _ in records.headers_at(at) or ())
            for path in (KEY_AS_ID, *headers):
                with suppress(Rejection):
                    leaves[path] = reader.beside(records, at, path)
            partition = messages[at].partition() or 0
            yield SampledRecord(leaves, max(timestamp_ms, 0) or None, partition=partition)

    parts = [flattened(it) for it in (topic.oldest, topic.messages) if it]
    sample.records, is_all = take_records(parts, len(topic.messages) + len(topic.oldest))
    sample.is_whole = is_all and topic.is_whole
    return sample


def observe_topic(
    observation: Observation, topic: TopicSample, limits: Limits, schemas: SchemaSource | None
) -> None:
    reader = InputReader(observation.kinds, observation.mapping, limits, Readings(), schemas)
    for start in range(0, len(topic.messages), _BATCH_RECORDS):
        records = to_records(topic.messages[start : start + _BATCH_RECORDS])
        it = reader.decode_plainly(Batch(records, np.full(len(records.keys), False)))
        for record in zip(it.values, it.keys, records.keys, it.label_keys, strict=True):
            observation.add(*record)
            if not observation.sample.rows_left:
                return
