"""Inspects samples of topics, and reads them as the worker would."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from confluent_kafka import Message

from bodl.errors import BodlError
from bodl.inspection.app import ROWS_ALONE, App, Asked
from bodl.inspection.observation import Observation
from bodl.inspection.report import Report
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.sampler import TopicSample, sample_topic
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.topics.names import TopicNames
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.input_reader import InputReader
from bodl.read.inputs import Rejection
from bodl.read.merge import Batch
from bodl.read.readings import Readings
from bodl.read.settings import FieldMapping, Limits
from bodl.read.side_reader import MessageReader
from bodl_producers.profile.input_sample import InputSample, SampledRecord, take_records
from bodl_producers.profile.join_ids import rival_id
from bodl_producers.profile.proposal import Proposal, propose
from bodl_producers.profile.sides import Side
from bodl_schemas.layout import HEADER_AS_ID, KEY_AS_ID

_BATCH_RECORDS = 500


def inspect_topics(
    connection: Connection,
    names: TopicNames,
    others: Sequence[str],
    fields: FieldMapping,
    asked: Asked,
    schemas: SchemaSource | None,
) -> App:
    known = {it.topic: it for it in asked.inputs if it.topic}
    labelling = [name for name, it in known.items() if it.role == "labels" and name != names.events]
    wanted = [*names.shared_out, *labelling, *(it for it in others if it not in known)]
    group = f"{names.app}.inspect"  # The client insists on a name, though it joins nothing.
    # Labels that come late are about events that are old.
    topics = {
        name: sample_topic(connection, name, group, asked.rows, both_ends=len(wanted) > 1)
        for name in dict.fromkeys(wanted)
    }
    events = topics[names.events]
    if not events.messages:
        remedy = "Check the brokers" if events.unread_partitions else "Send some events first"
        raise BodlError(f"The topic {names.events} gave no committed record. {remedy}.")
    if events.is_compacted:
        raise BodlError(
            f"The topic {names.events} is compacted, so it can be a table but not the events. "
            "Name it with --side-topic, and the events with --events-topic."
        )

    def sample_of(name: str) -> InputSample:
        own = known[name].encoding if name in labelling else FieldMapping()
        reader = MessageReader(
            fields if name in names.shared_out else own, asked.limits, schemas, (), None
        )
        topic = topics[name]
        if len(topics) == 1:
            topic = topic._replace(messages=topic.messages[-ROWS_ALONE:])
        return _decoded(topic, reader, name == names.labels)

    own, *samples = map(sample_of, topics)
    proposal = propose(own, samples, asked.given(names.shared_out[1:]))
    mapping = replace(
        fields,
        where=asked.where or proposal.where,
        id_field=proposal.id_field or fields.id_field,
        label_field=proposal.label_field or fields.label_field,
    )
    if samples:
        mapping = replace(mapping, label_id_field=None, label_value=None)
    observation = Observation(mapping, asked.kinds, asked.limits, asked.rows)
    _observe(observation, events, asked.limits, schemas)
    observation.add_labels(proposal)
    report = Report(observation, fields.numeric, None, proposal)
    app = App(names.events, report, proposal.not_found)
    sides = [it for it in proposal.sides if it.where or it.sample.name not in known]
    flagged = next((it for it in sides if it.sample.name == names.labels and it.role), None)
    if flagged and not _fits_flags(flagged, own, proposal):
        flagged = None
    shared_out = topics[flagged.sample.name] if flagged else None
    if flagged and not flagged.meets_its_events(
        report.models_for(events, shared_out, asked.models)
    ):
        flagged = shared_out = None  # Its labels would go to other models than their events.
    report.add_topics(events, shared_out, asked.models)
    app.add_inputs((it for it in sides if it is not flagged), "topic")
    if flagged:
        app.takes_label_options = False
        app.options += _flags(flagged, asked, mapping.id_field, own)
    label_field = flagged.label_field if flagged else proposal.label_field
    if app.takes_label_options:
        label_field = label_field or own.spelling(asked.label_field)
    elif asked.label_field:
        label_field = None
    app.add_options(proposal, asked, None if label_field == "label" else label_field)
    return app


def _fits_flags(side: Side, events: InputSample, proposal: Proposal) -> bool:
    """--label-field would also take a field of that name out of the events."""
    is_alone = all(it is side or not it.role for it in proposal.sides)
    is_clear = side.label_field in (proposal.label_field, None) or not events.spelling(
        side.label_field
    )
    return side.names_events and is_alone and is_clear


def _flags(side: Side, asked: Asked, id_field: str, events: InputSample) -> list[str]:
    own_id = side.joined[0].own_path
    has_clocks = (asked.kinds.time_field or events.first_clock) and side.time_field
    first = ([it.leaves for it in sample.records[:ROWS_ALONE]] for sample in (events, side.sample))
    is_in_doubt = own_id != id_field or rival_id(next(first), next(first), id_field)  # To a worker.
    flags = {
        "--label-id-field": not asked.label_id_field and is_in_doubt and own_id,
        "--label-value": not asked.label_value and side.value,
        # It is never a feature, so the events must not need a field of that name.
        "--label-time-field": not (asked.label_time_field or events.spelling(side.time_field))
        and has_clocks,
    }
    return [word for flag, it in flags.items() if it for word in (flag, it)]


def _decoded(topic: TopicSample, reader: MessageReader, is_labels_topic: bool) -> InputSample:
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


def _observe(
    observation: Observation, topic: TopicSample, limits: Limits, schemas: SchemaSource | None
) -> None:
    reader = InputReader(observation.kinds, observation.mapping, limits, Readings(), schemas)
    for start in range(0, len(topic.messages), _BATCH_RECORDS):
        records = to_records(topic.messages[start : start + _BATCH_RECORDS])
        it = reader.decode_plainly(Batch(records, np.full(len(records.keys), False)))
        columns = it.values, it.keys, records.keys, it.label_keys, it.is_admitted.tolist()
        for record in zip(*columns, strict=True):
            observation.add(*record)
            if not observation.sample.rows_left:
                return
