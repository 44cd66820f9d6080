"""Reads two apps' predictions and their shared input. It writes nothing and joins no group."""

import contextlib
import math
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import structlog
import xxhash
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from bodl.comparison.numbers import judge_estimates
from bodl.comparison.pairs import Answered, Pairs, PredictedEvent, SeenLabel
from bodl.comparison.side_labels import SideLabels
from bodl.comparison.verdict import Comparison, describe_time, judge
from bodl.core.placeholders import without_placeholders, without_unknown_outcomes
from bodl.core.settings import StreamSettings
from bodl.core.target import target_of
from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import partitions_of
from bodl.kafka.client.reader import LogReader, OutOfRange, Place
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Retry
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.state.progress import Progress
from bodl.kafka.state.snapshots import fetch_snapshot, no_state
from bodl.kafka.state.state_topic import read_progress
from bodl.kafka.topics.names import TopicNames
from bodl.learner.numbers.estimates import FIELDS
from bodl.learner.settings import ModelSettings
from bodl.read.codec.schema_source import SchemaSource
from bodl.read.habits import HABITS_SECTION, Habits
from bodl.read.input_reader import InputReader
from bodl.read.merge import InputPartition, Run, merge_runs
from bodl.read.records import Records
from bodl.read.side_reader import SideReader
from bodl.snapshot import unpack
from bodl.task import stored_reader, stored_settings
from bodl_schemas import DecodeError, decode_estimate, decode_prediction
from bodl_schemas.ids import folded_id, folded_ids

log = structlog.get_logger()


class _App(NamedTuple):
    progress: Progress
    model: ModelSettings
    stream: StreamSettings
    reader: InputReader  # Reads the input as the app does.
    habits: Habits
    side_labels: SideLabels


def compare_apps(
    connection: Connection,
    names: tuple[TopicNames, TopicNames],
    schemas: SchemaSource | None,
    since_ms: int | None = None,
    positive: str | None = None,
) -> Comparison:
    apps = [_open(connection, it, schemas) for it in names]
    events = [app.progress.inputs[0] for app in apps]
    if events[0].differs_from(events[1]):
        raise BodlError(
            f"{names[0].app} reads {events[0].topic} and {names[1].app} reads {events[1].topic}, "
            "which is another topic, so their predictions cannot be paired. Run the shadow with "
            f"--events-topic {events[0].topic}."
        )
    if (regression := apps[0].model.regression) != apps[1].model.regression:
        raise BodlError(
            f"Only {names[not regression].app} runs with --regression, and a number cannot be "
            "compared with a class. Name two apps that learn the same label."
        )
    if regression and positive is not None:
        raise BodlError("--class is about classes, and these apps run with --regression. Drop it.")
    # The first app's labels are the truth, unless only the second is told of any.
    labelled = max(apps, key=_has_late_labels)
    flagged = {
        name for app in apps for name in (*app.model.thresholds, *app.stream.answers.flag_rates)
    }
    try:
        with (
            LogReader(connection, names[0].app) as reader,
            contextlib.closing(Pairs(labelled.stream.join)) as pairs,
        ):
            topics = _Topics(reader, since_ms)
            # Noted together, so that every event that is read has had its time for a label.
            outputs = [topics.ranges(it.predictions) for it in names]
            inputs = [topics.ranges(it.topic) for it in labelled.progress.inputs]
            for index, ranges in enumerate(outputs):
                for _, records in topics.read(ranges):
                    answers = _answers(records, names[index].predictions, regression)
                    pairs.add_answers(index, answers)
            if since_ms is not None and not any(inputs[0].values()):
                raise BodlError(
                    f"{events[0].topic} has no event since {describe_time(since_ms)}. --since goes "
                    "by the messages' timestamps, which for replayed events may lie far back: "
                    "give an earlier time, such as --since 2025-01-08."
                )
            _add_inputs(pairs, topics, inputs, labelled)
            both = names[0].app, names[1].app
            if regression:
                return judge_estimates(both, pairs, apps[0].model.interval)
            return judge(both, pairs, flagged, positive)
    except sqlite3.OperationalError as error:
        raise BodlError(
            f"Cannot pair the predictions in a temporary file ({error}). "
            "Set TMPDIR to a folder with more room, or compare fewer events with --since."
        ) from error


def _has_late_labels(app: _App) -> bool:
    has_topic = app.side_labels.reader.first_side > 1 or bool(app.side_labels.sides)
    return has_topic or app.stream.join.timeout_label is not None


def _open(connection: Connection, names: TopicNames, schemas: SchemaSource | None) -> _App:
    stored = [it for it in read_progress(connection, names).values() if it.snapshot]
    if not stored:
        raise no_state(names)
    newest = max(stored, key=lambda it: it.committed_at_ms)
    _, snapshot = fetch_snapshot(connection, names, newest.model)
    sections = unpack(snapshot)
    habits = Habits.from_state(sections[HABITS_SECTION])
    model, stream = stored_settings(sections)
    first_side, settings = sum(not it.role for it in newest.inputs), (stream.fields, stream.limits)
    reader = SideReader(stream.side_inputs, first_side, model.kinds, *settings, schemas)
    side_labels = SideLabels(reader, stream, habits, model.regression)
    return _App(newest, model, stream, stored_reader(sections, schemas), habits, side_labels)


class _Topics:
    def __init__(self, reader: LogReader, since_ms: int | None) -> None:
        self._reader, self.since_ms, self._retry = reader, since_ms, Retry(limit_s=60)

    def ranges(self, topic: str) -> dict[Place, range]:
        reader, retry = self._reader, self._retry
        places = [(topic, number) for number in partitions_of(reader.admin, topic, retry, "Read")]
        if not places:
            raise BodlError(
                f"There is no topic {topic}. If an app's topics have names of their own, "
                "give --predictions-topics."
            )
        starts, ends = reader.starts(places, retry), reader.stable_ends(places, retry)
        if self.since_ms is not None:
            since = OffsetSpec.for_timestamp(max(self.since_ms, 0))
            asked = {TopicPartition(*place): since for place in places}

            def attempt() -> dict[Place, int]:
                futures = reader.admin.list_offsets(asked, request_timeout=REQUEST_TIMEOUT_S)
                return {(topic, it.partition): futures[it].result().offset for it in futures}

            found = retry.wait_for(f"the offsets of {topic}", attempt)
            starts = {place: at if at >= 0 else ends[place] for place, at in found.items()}
        return {place: range(starts[place], ends[place]) for place in places}

    def read(self, ranges: dict[Place, range]) -> Iterator[tuple[int, Records]]:
        for place, offsets in ranges.items():
            start = offsets.start
            while start < offsets.stop:
                try:
                    for messages in self._reader.read(place, start, offsets.stop, self._retry):
                        records = to_records(messages)
                        start = records.offsets[-1] + 1
                        yield place[1], records
                    break
                except OutOfRange as error:
                    earliest = self._reader.starts([place], self._retry)[place]
                    if earliest <= start:
                        raise BodlError(f"{error}, as it has changed. Try again.") from error
                    start = earliest  # Retention has overtaken us.


def _answers(records: Records, topic: str, regression: bool) -> Iterator[Answered]:
    """An estimate's fields stand in for the probabilities."""
    decode = decode_estimate if regression else decode_prediction
    for index, value in enumerate(records.values):
        try:
            it: Any = decode(value, records.headers_at(index))
        except DecodeError as error:
            raise BodlError(
                f"Offset {records.offsets[index]} of {topic} holds no prediction ({error}). "
                "Check --predictions-topics, or start after it with --since."
            ) from error
        if regression:
            it["prediction"] = None if it["value"] is None else FIELDS[0]
            it["probabilities"] = {name: it[name] or 0.0 for name in FIELDS}
        yield Answered(
            it["partition"],
            it["offset"],
            folded_id(it["id"] or ""),
            it["prediction"],
            it["probabilities"],
        )


def _add_inputs(
    pairs: Pairs, topics: _Topics, inputs: Sequence[dict[Place, range]], app: _App
) -> None:
    rejected = total = 0
    since_ms, last_rejection = -math.inf if topics.since_ms is None else topics.since_ms, ""
    side_labels, models = app.side_labels, app.progress.model_count
    app.reader.leave_to_side_inputs(side_labels.reader.first_side)
    for side in side_labels.sides:
        for partition, records in topics.read(inputs[side]):
            batch = merge_runs([Run(InputPartition(side, partition), records)])
            arrived = app.reader.read(batch)
            pairs.add_labels(list(side_labels.take_labels(batch, arrived, models)))
    for side, ranges in enumerate(inputs[: side_labels.reader.first_side]):
        for partition, records in topics.read(ranges):
            batch = merge_runs([Run(InputPartition(side, partition), records)])
            read, times_ms, *_ = arrived = app.reader.read(batch)
            if read.kinds and app.model.kinds.time_field and app.habits.time_unit:
                times_ms = app.habits.with_dates(read.kinds, learns=False).times_ms.tolist()
                arrived = arrived._replace(times_ms=times_ms)
            read = target_of(app.model).with_labels(read, app.habits, app.stream.join.unknown_label)
            read = without_placeholders(read, app.stream.join)
            read = without_unknown_outcomes(read, app.stream)
            model, events, ids = partition % models, [], folded_ids(read.ids)
            is_timed = bool(app.model.kinds.time_field)
            labels = list(side_labels.for_events(batch, arrived, ids, model, is_timed))
            weights = [math.nan] * len(read.ids) if read.weights is None else read.weights.tolist()
            for row, (identifier, label) in enumerate(zip(ids, read.labels, strict=True)):
                sent_ms = records.timestamps[row]
                weight = None if math.isnan(weights[row]) else weights[row]
                if read.has_features[row] and sent_ms >= since_ms:
                    place = (partition, records.offsets[row], model, identifier)
                    fingerprint = xxhash.xxh3_64_digest(records.values[row] or b"")
                    events.append(
                        PredictedEvent(*place, sent_ms, times_ms[row], label, weight, fingerprint)
                    )
                elif label is not None and not read.has_features[row]:
                    labels.append(SeenLabel(model, identifier, sent_ms, label, weight))
            pairs.add_events(events)
            pairs.add_labels(labels)
            rejected, total = rejected + len(read.rejected), total + len(read.ids)
            last_rejection = next((it.message for it in read.rejected.values()), last_rejection)
    if rejected * 10 > total:
        log.warning(f"{rejected:,} of {total:,} input records cannot be read. {last_rejection}")
