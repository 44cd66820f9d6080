"""Samples the newest records of the input topics, and reads them as the worker would."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bodl.core.settings import StreamSettings
from bodl.errors import BodlError
from bodl.inspection.observation import Observation
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.sampler import TopicSample, sample_topic
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.topics.names import TopicNames
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.extractor import Extractor
from bodl.read.input_reader import InputReader
from bodl.read.merge import Batch
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping
from bodl_producers.profile.topic_roles import guess_id, guess_label, values_by_path

_BATCH_RECORDS = 500
_RECORDS_FOR_ROLES = 500


class Topics(NamedTuple):
    events: TopicSample
    labels: TopicSample | None


def observe_topics(
    connection: Connection,
    names: TopicNames,
    stream: StreamSettings,
    kinds: FieldKinds,
    schemas: SchemaSource | None,
    rows: int,
) -> tuple[Observation, Topics]:
    """The observation's mapping has the label's and the id's fields, where those were guessed."""
    group = f"{names.app}.inspect"  # The client insists on a name, though it joins nothing.
    events = sample_topic(connection, names.events, group, rows)
    labels = sample_topic(connection, names.labels, group, rows) if names.labels else None
    if not events.messages:
        remedy = "Check the brokers" if events.unread_partitions else "Send some events first"
        raise BodlError(f"The topic {names.events} gave no committed record. {remedy}.")

    def decoded(sample: TopicSample | None) -> Iterator[tuple[Any, bytes | None, bytes | None]]:
        reader = InputReader(kinds, stream.fields, stream.limits, stream.readings, schemas)
        messages = sample.messages if sample else []
        for start in range(0, len(messages), _BATCH_RECORDS):
            records = to_records(messages[start : start + _BATCH_RECORDS])
            is_label = np.full(len(records.keys), sample is labels)
            batch = reader.decode_plainly(Batch(records, is_label))
            yield from zip(batch.values, batch.keys, records.keys, strict=True)

    firsts = [
        (it[0] for it in islice(decoded(side), _RECORDS_FOR_ROLES)) for side in (events, labels)
    ]
    stream = replace(stream, fields=_with_guesses(stream, kinds, *firsts))
    observation = Observation(stream.fields, kinds, stream.limits, rows)
    for record in decoded(events):
        observation.add(*record)
        if not observation.sample.rows_left:
            break
    for record in decoded(labels):
        observation.add(*record, label_only=True)
    return observation, Topics(events, labels)


def _with_guesses(stream: StreamSettings, kinds: FieldKinds, *sides: Iterator[Any]) -> FieldMapping:
    """`sides` are the decoded records of the events topic, and of the labels topic."""
    mapping, roles = stream.fields, Extractor(stream.fields, stream.limits).roles
    in_events, in_labels = (values_by_path(records, roles) for records in sides)
    taken = (*kinds.paths, *mapping.ignore, *mapping.features, *mapping.numeric)
    label, identifier = mapping.label_field, mapping.id_field
    if identifier == FieldMapping.id_field:
        identifier = guess_id(in_events, in_labels, taken) or KEY_AS_ID
    if label == FieldMapping.label_field:
        label = guess_label(in_events, in_labels, (*taken, identifier))
    if label == identifier:
        return mapping
    return replace(mapping, label_field=label, id_field=identifier)
