"""Samples the first rows of a file, a benchmark or a generator."""

import glob
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from bodl.inspection.observation import Observation
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_producers import SourceError, SourceOptions
from bodl_producers.events import ColumnsRead
from bodl_producers.formats.dumps import Dumped
from bodl_producers.formats.file import File
from bodl_producers.profile.file_roles import given_roles
from bodl_producers.profile.input_sample import InputSample, SampledRecord, take_records
from bodl_producers.profile.names import Hint, hint_of
from bodl_schemas import Event
from bodl_schemas.rejection import Rejection

_READING_S = 20.0
_MOST_RECORDS_FOR_A_ROW = 4  # Late labels and rejected records fill no row of the sample.


def observe_events(
    events: Iterable[Event], kinds: FieldKinds, limits: Limits, rows: int
) -> Observation:
    observation = Observation(FieldMapping(), kinds, limits, rows)
    until = time.monotonic() + _READING_S
    for event in events:
        observation.add(event)
        is_full = not observation.sample.rows_left
        if is_full or observation.records > _MOST_RECORDS_FOR_A_ROW * rows:
            break
        if time.monotonic() > until:
            break
    return observation


def sample_file(path: str, options: SourceOptions, rows: int) -> InputSample:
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
        with closing(file.records(())) as messages:
            names = next(messages, Dumped(None)).value or ()
        # As numbers, a table's long ids would lose digits.
        ids = [glob.escape(it) for it in names if hint_of(it) in (Hint.ID, Hint.ENTITY)]
        with closing(file.records(ids)) as messages:
            sample.records, sample.is_whole = take_records([flattened(messages)], rows)
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from error
    return sample
