"""Samples the first rows of a file, a benchmark or a generator."""

import time
from collections.abc import Iterable

from bodl.inspection.observation import Observation
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl_schemas import Event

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
