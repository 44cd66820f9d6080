"""Entity history counts labels, so a score with it means nothing until we know when they come."""

from collections.abc import Iterable, Iterator

from bodl.errors import SettingsError
from bodl.read.settings import FieldKinds
from bodl_producers.replay.schedule import Schedule
from bodl_schemas import Event


def with_known_label_timing(
    events: Iterable[Event], kinds: FieldKinds, schedule: Schedule
) -> Iterable[Event]:
    """The same events. It raises at the first label whose time would be a guess."""
    is_told = schedule.label_delay is not None or schedule.label_time_field is not None
    return events if is_told or not kinds.entities else _with_labels_apart(events)


def _with_labels_apart(events: Iterable[Event]) -> Iterator[Event]:
    """A label that is a record of its own says by its place when it came."""
    for event in events:
        if event.get("features") is not None and event.get("label") is not None:
            raise SettingsError(
                "With --entity, a row's label goes into the history that later rows are scored "
                "with, so the score depends on when labels arrive, and the source does not say. "
                "Give --label-delay, such as 7d or 100 (rows), or 0 if a label is truly known "
                "before the next event. Or name the column of arrival times with "
                "--label-time-field."
            )
        yield event
