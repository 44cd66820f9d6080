"""Samples the newest records of the input topics, and reads them as the worker would."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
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
from bodl.read.input_reader import InputReader
from bodl.read.merge import Batch
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping
from bodl_producers.profile.first_rows import take_sample
from bodl_producers.profile.join_ids import Records, matching_ids, rival_id
from bodl_producers.profile.topic_roles import guess_id, guess_label, values_by_path

_BATCH_RECORDS = 500
_VALUE_SIZE = 10  # In the characters that bound a sample.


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

    def batches(sample: TopicSample | None) -> Iterator[tuple[InputReader, Batch]]:
        reader = InputReader(kinds, stream.fields, stream.limits, stream.readings, schemas)
        messages = sample.messages if sample else []
        for start in range(0, len(messages), _BATCH_RECORDS):
            records = to_records(messages[start : start + _BATCH_RECORDS])
            yield reader, Batch(records, np.full(len(records.keys), sample is labels))

    def first(sample: TopicSample | None) -> list[dict[str, Any]]:
        found = (it.described(batch, range(len(batch.is_label))) for it, batch in batches(sample))
        return take_sample(chain.from_iterable(found), lambda it: _VALUE_SIZE * len(it), rows)

    def decoded(sample: TopicSample | None) -> Iterator[tuple[Any, ...]]:
        for reader, batch in batches(sample):
            it = reader.decode_plainly(batch)
            yield from zip(it.values, it.keys, batch.records.keys, it.label_keys, strict=True)

    mapping, doubt = _with_guesses(stream.fields, kinds, first(events), first(labels))
    stream = replace(stream, fields=mapping)
    observation = Observation(mapping, kinds, stream.limits, rows, bool(labels))
    observation.about_label_ids = doubt
    for record in decoded(events):
        observation.add(*record)
        if not observation.sample.rows_left:
            break
    for record in decoded(labels):
        observation.add(*record, label_only=True)
    return observation, Topics(events, labels)


def _with_guesses(
    mapping: FieldMapping, kinds: FieldKinds, events: Records, labels: Records
) -> tuple[FieldMapping, str | None]:
    """With a warning, if it cannot tell by which field the labels name their events."""
    in_events, in_labels = values_by_path(events), values_by_path(labels)
    taken = (*kinds.paths, *mapping.ignore, *mapping.features, *mapping.numeric)
    label, identifier, label_id = mapping.label_field, mapping.id_field, mapping.label_id_field
    doubt = None
    if identifier == FieldMapping.id_field and label_id is None:
        shared = guess_id(in_events, in_labels, taken)
        found = None if shared else matching_ids(events, labels)
        identifier, label_id = found or (shared or KEY_AS_ID, None)
    if label_id in (None, identifier) and not mapping.label_id_field:
        rival, label_id = rival_id(events, labels, identifier), None
        if rival and rival.is_sure:
            identifier, label_id = rival.in_events, rival.in_labels
        elif rival:
            doubt = rival.sentence(identifier)
    if label == FieldMapping.label_field and mapping.label_value is None:
        label = guess_label(in_events, in_labels, (*taken, identifier, label_id or identifier))
    if label == identifier:
        return mapping, doubt
    label_id = mapping.label_id_field if label_id == identifier else label_id
    return replace(mapping, label_field=label, id_field=identifier, label_id_field=label_id), doubt
