"""Inspects the events with other inputs, in files or on topics, and says what app they make."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from bodl.core.settings import JoinSettings
from bodl.errors import BodlError, SettingsError
from bodl.inspection.file import observe_events, sample_file
from bodl.inspection.observation import Observation
from bodl.inspection.report import Report
from bodl.kafka.client.connection import Connection
from bodl.kafka.topics.names import TopicNames
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl.read.side_inputs import SideInput
from bodl_producers import Source, SourceOptions
from bodl_producers.profile.input_sample import InputSample
from bodl_producers.profile.join_ids import rival_id
from bodl_producers.profile.proposal import Given, Proposal, propose
from bodl_producers.profile.side_classes import last_column, own_label_field
from bodl_producers.profile.sides import Side
from bodl_schemas.layout import is_beside_value

_ROWS_ALONE = 2_000  # Enough to tell the types of record, if there is nothing to join.


class Asked(NamedTuple):
    """The user's options. What they have not set is None."""

    rows: int
    kinds: FieldKinds
    limits: Limits
    inputs: Sequence[SideInput]
    id_field: str | None
    label_field: str | None
    label_id_field: str | None
    label_value: str | None
    label_time_field: str | None
    where: tuple[str, ...]
    label_delay: str | None
    timeout_s: float | None
    timeout_label: str | None
    models: int | None

    def given(self, labels: Iterable[str]) -> Given:
        """`labels` are the inputs that the options about labels mean."""
        flags = {
            "id-field": self.label_id_field,
            "label-field": self.label_field,
            "value": self.label_value,
            "time-field": self.label_time_field,
        }
        told: dict[str, dict[str, Any]] = dict.fromkeys(labels, flags)
        for side in self.inputs:
            if side.role == "labels":
                keys = ("id-field", "label-field", "value", "time-field", "join", "where")
                own = {key: getattr(side, key.replace("-", "_")) for key in keys}
                told |= {name: own for name in (side.topic, side.file) if name}
        told = {
            name: {key: it for key, it in keys.items() if it} | {"event-id-field": self.id_field}
            for name, keys in told.items()
        }
        return Given(self.id_field, self.label_field, self.kinds.time_field, self.where, told)


@dataclass
class App:
    """What to add to the user's own options."""

    name: str
    report: Report
    not_found: list[str]
    options: list[str] = field(default_factory=list)
    tables: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # Each with its role.
    # Whether the user's options about labels have gone into `tables`, and so must not be repeated.
    takes_label_options: bool = False

    def add_inputs(self, sides: Iterable[Side], key: str) -> None:
        """`key` is `topic` or `file`."""
        for side in sides:
            if side.role:
                self.tables.append((side.role, {key: side.sample.name, **side.keys()}))
                self.takes_label_options |= side.role == "labels"

    def add_options(self, proposal: Proposal, asked: Asked, label_field: str | None) -> None:
        first = [word for condition in proposal.where for word in ("--where", condition)]
        if label_field:
            first += "--label-field", label_field
        if proposal.id_field not in (None, FieldMapping.id_field):
            first += "--id-field", str(proposal.id_field)
        self.options[:0] = first
        if asked.timeout_label is None:
            self.report.add_timeout_label()
        else:
            self.report.warnings.pop("one-class", None)
        self.options += self.report.options
        # Waiting costs nothing, unless the wait's end is itself a label.
        is_exact = asked.timeout_label or "--timeout-label" in self.options
        is_by_entity = any(not it.names_events for it in proposal.in_role("labels"))
        timeout_s = proposal.timeout_s or 0
        is_needed = is_exact or is_by_entity or timeout_s > JoinSettings.label_timeout_s
        if timeout_s and is_needed and asked.timeout_s is None:
            self.options += "--label-timeout-s", str(timeout_s)


def inspect_files(
    paths: Sequence[str],
    reading: SourceOptions,
    asked: Asked,
    open_source: Callable[[str, SourceOptions], Source],
) -> App:
    """The first path is the events'. Alone, it may be any source."""
    source, *others = paths
    known = [it.file for it in asked.inputs if it.file]
    others = [it for it in others if it not in known]
    others += dict.fromkeys(it.file for it in asked.inputs if it.file and it.role == "labels")
    proposal, events = Proposal(), None
    if others or os.path.isfile(source):  # A pipe cannot be read twice.
        for path in (source, *others):
            if not os.path.isfile(path):
                raise SettingsError(f"{path!r} is no file. Give files, with the events' first.")
        events = sample_file(source, reading, asked.rows if others else _ROWS_ALONE)
        samples = [sample_file(it, SourceOptions(), asked.rows) for it in others]
        labels = [it.name for it in samples if it.spelling(asked.label_id_field)]
        given = asked.given(labels)
        if not (others or given.label_field or own_label_field(events)):
            given = given._replace(label_field=last_column(events))
        proposal = propose(events, samples, given)
    reading = replace(reading, check_labels=False, limit=None, where=asked.where or proposal.where)
    label_field = None
    if proposal.in_role("labels") or proposal.not_found:
        assert events is not None
        label_field = proposal.label_field or events.spelling(asked.label_field)
        reading = replace(
            reading,
            label_field=label_field,
            unlabelled=label_field is None,
            label_id_field=None,
            label_value=None,
            label_time_field=None,
        )
    if is_beside_value(proposal.id_field):
        reading = replace(reading, message_id=proposal.id_field)
    elif proposal.id_field:
        reading = replace(reading, id_field=proposal.id_field)
    rows = open_source(source, reading)
    observation = observe_events(rows, asked.kinds, asked.limits, asked.rows)
    observation.add_labels(proposal)
    report = Report(observation, reading.numeric, reading.label_time_field, proposal)
    if not reading.unlabelled:
        report.add_label_timing(asked.label_delay, asked.timeout_s, asked.timeout_label)
    app = App(rows.name, report, proposal.not_found)
    app.add_inputs((it for it in proposal.sides if it.sample.name not in known), "file")
    is_repeated = asked.label_field and not app.takes_label_options
    app.add_options(proposal, asked, None if is_repeated else label_field)
    has_clock = asked.kinds.time_field or "--time-field" in app.options
    app.not_found += _about_missing_times(proposal, bool(has_clock))
    return app


def _about_missing_times(proposal: Proposal, has_clock: bool) -> list[str]:
    """Only their times can put the records of several files in order."""
    sentences = []
    for side in proposal.sides:
        is_timed = side.time_field or side.sample.timestamps_ms
        if side.role == "tables" and not is_timed:
            proposal.warn(
                "table-untimed",
                f"{side.title} does not say when its rows were written, so they count as known "
                "from the start. Take out any field that was filled in after the events.",
            )
        elif side.role and not is_timed:
            sentences.append(
                f"No field of {side.title} has a time in every row, so nothing says when its "
                "records came. Add one, or put the labels in the events' file."
            )
        elif side.role and not has_clock:
            return [
                "No field of the events holds their time, so nothing says whether they came "
                f"before the records of {side.title}. Name one with --time-field."
            ]
    return sentences


def inspect_topics(
    connection: Connection,
    names: TopicNames,
    others: Sequence[str],
    fields: FieldMapping,
    asked: Asked,
    schemas: SchemaSource | None,
) -> App:
    from bodl.inspection.topic import decoded, observe_topic
    from bodl.kafka.client.sampler import sample_topic
    from bodl.read.side_reader import MessageReader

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
            topic = topic._replace(messages=topic.messages[-_ROWS_ALONE:])
        return decoded(topic, reader, name == names.labels)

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
    observe_topic(observation, events, asked.limits, schemas)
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
    first = ([it.leaves for it in sample.records[:_ROWS_ALONE]] for sample in (events, side.sample))
    is_in_doubt = own_id != id_field or rival_id(next(first), next(first), id_field)  # To a worker.
    flags = {
        "--label-id-field": not asked.label_id_field and is_in_doubt and own_id,
        "--label-value": not asked.label_value and side.value,
        # It is never a feature, so the events must not need a field of that name.
        "--label-time-field": not (asked.label_time_field or events.spelling(side.time_field))
        and has_clocks,
    }
    return [word for flag, it in flags.items() if it for word in (flag, it)]
