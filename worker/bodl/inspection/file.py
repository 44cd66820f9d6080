"""Inspects the first rows of files, or of a benchmark or a generator."""

import glob
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from bodl.errors import SettingsError
from bodl.inspection.app import ROWS_ALONE, App, Asked
from bodl.inspection.observation import Observation
from bodl.inspection.report import Report
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_producers import Source, SourceError, SourceOptions
from bodl_producers.events import ColumnsRead
from bodl_producers.formats.dumps import Dumped
from bodl_producers.formats.file import File
from bodl_producers.profile.file_roles import given_roles
from bodl_producers.profile.input_sample import InputSample, SampledRecord, take_records
from bodl_producers.profile.names import Hint, hint_of
from bodl_producers.profile.proposal import Proposal, propose
from bodl_schemas.layout import is_beside_value
from bodl_schemas.rejection import Rejection

_READING_S = 20.0
_MOST_RECORDS_FOR_A_ROW = 4  # Late labels and rejected records fill no row of the sample.


def inspect_files(
    paths: Sequence[str],
    reading: SourceOptions,
    asked: Asked,
    open_source: Callable[[str, SourceOptions], Source],
) -> App:
    """The first path is the events'. Alone, it may be any source."""
    source, *others = dict.fromkeys(paths)
    known = [it.file for it in asked.inputs if it.file]
    others = [it for it in others if it not in known]
    others += dict.fromkeys(it.file for it in asked.inputs if it.file and it.role == "labels")
    proposal, events = Proposal(), None
    if others or os.path.isfile(source):  # A pipe cannot be read twice.
        for path in (source, *others):
            if not os.path.isfile(path):
                raise SettingsError(f"{path!r} is no file. Give files, with the events' first.")
        events = _sample_of(source, reading, asked.rows if others else ROWS_ALONE)
        samples = [_sample_of(it, SourceOptions(), asked.rows) for it in others]
        labels = [it.name for it in samples if it.spelling(asked.label_id_field)]
        proposal = propose(events, samples, asked.given(labels))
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
    observation = _observed(rows, asked.kinds, asked.limits, asked.rows)
    observation.add_labels(proposal)
    report = Report(observation, reading.numeric, reading.label_time_field, proposal)
    if not reading.unlabelled:
        report.add_label_timing(asked.label_delay, asked.timeout_s, asked.timeout_label)
    app = App(rows.name, report, proposal.not_found)
    app.add_inputs((it for it in proposal.sides if it.sample.name not in known), "file")
    is_repeated = asked.label_field and not app.takes_label_options
    app.add_options(proposal, asked, None if is_repeated else label_field)
    if "--regression" in app.options and events and not reading.unlabelled:
        is_nested = any("." in path for path in events.records[0].leaves)
        if is_nested and not (asked.label_field or proposal.label_field):
            app.not_found.append("No field is named as a label. Name one with --label-field.")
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


def _observed(events: Source, kinds: FieldKinds, limits: Limits, rows: int) -> Observation:
    observation = Observation(FieldMapping(), kinds, limits, rows)
    until = time.monotonic() + _READING_S
    for event in events:
        if not observation.records:  # An option that names a later field would be refused.
            observation.nameable = set(events.readings()) or None
        observation.add(event)
        is_full = not observation.sample.rows_left
        if is_full or observation.records > _MOST_RECORDS_FOR_A_ROW * rows:
            break
        if time.monotonic() > until:
            break
    return observation


def _sample_of(path: str, options: SourceOptions, rows: int) -> InputSample:
    """Its first records, whole."""
    file = File(Path(path), options, lambda _: None, ColumnsRead())
    sample, roles = InputSample(path, []), given_roles(replace(options, ignore=(), features=()))

    def flattened(messages: Iterable[Dumped]) -> Iterator[SampledRecord]:
        for message in messages:
            sample.has_tombstones |= message.value is None
            with suppress(Rejection):
                if leaves := roles.flatten(message.value or {}):
                    yield SampledRecord(leaves | message.beside_value, message.timestamp_ms)

    try:
        with closing(file.records((), ())) as messages:
            names = next(messages, Dumped(None)).value or ()
        # As numbers, a table's long ids would lose digits.
        ids = [glob.escape(it) for it in names if hint_of(it) in (Hint.ID, Hint.ENTITY)]
        times = [glob.escape(it) for it in names if hint_of(it) is Hint.TIME]
        with closing(file.records(ids, times)) as messages:
            sample.records, sample.is_whole = take_records([flattened(messages)], rows)
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from error
    return sample
