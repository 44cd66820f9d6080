"""Merging by the records' own times, where every input has a field for that."""

from collections.abc import Sequence
from typing import Any

from bodl.read.codec.schema_source import SchemaSource
from bodl.read.inputs import Rejection
from bodl.read.records import Records
from bodl.read.settings import FieldMapping, Limits
from bodl.read.side_inputs import SideInput, side_names
from bodl.read.side_reader import MessageReader
from bodl_schemas.layout import first_time

_FARTHEST_MS = 2**58

TimedTopic = tuple[FieldMapping, Sequence[str]]
"""How its messages are encoded, and the paths that may hold their time."""


class MergeTimes:
    """It keeps no state, and has readers of its own, so any one thread may use it.

    So it cannot know that small numbers count seconds. Read as days, they keep their order.
    """

    def __init__(
        self, topics: Sequence[TimedTopic], limits: Limits, schemas: SchemaSource | None
    ) -> None:
        self._topics = [
            (MessageReader(fields, limits, schemas, paths, paths[0]), paths)
            for fields, paths in topics
        ]

    def __call__(self, side: int, records: Records) -> list[int]:
        """A record that has no time keeps its timestamp. May raise RegistryUnavailable."""
        (reader, paths), times_ms = self._topics[side], list(records.timestamps)
        for at in range(len(times_ms)):
            try:
                reading = first_time(reader.leaves(records, at, side > 0), paths)
            except Rejection:
                continue
            time_ms = reading.dated_ms if reading else times_ms[at]
            times_ms[at] = max(min(time_ms, _FARTHEST_MS), -_FARTHEST_MS)
        return times_ms


def merge_times_of(
    time_fields: Sequence[str | None],
    inputs: Sequence[SideInput],
    fields: FieldMapping,
    limits: Limits,
    schemas: SchemaSource | None,
) -> MergeTimes | None:
    """`time_fields` are those of the events, and of the labels topic if there is one.

    None unless there are several topics, and all have such a field: two clocks are never mixed.
    """
    topics: list[tuple[FieldMapping, list[Any]]] = [(fields, [it]) for it in time_fields]
    for name in side_names(inputs):
        sharing = [it for it in inputs if it.name == name]
        topics.append((sharing[0].encoding, [it.time_field for it in sharing]))
    is_timed = len(topics) > 1 and all(all(paths) for _, paths in topics)
    return MergeTimes(topics, limits, schemas) if is_timed else None
