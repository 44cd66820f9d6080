"""An app's settings as they apply to files, for `bodl evaluate`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bodl.errors import SettingsError
from bodl.read.settings import FieldKinds
from bodl.read.side_inputs import SideInput, check_side_inputs
from bodl_producers import SourceOptions
from bodl_schemas import Event
from bodl_schemas.fields import folded, matches


class FileApp(NamedTuple):
    """How an app's side inputs and its events are read from files."""

    inputs: tuple[SideInput, ...]
    reading: SourceOptions
    only_joined: tuple[str, ...] = ()  # The events' paths that a join needs, and the model not.

    def completed(self, events: Iterable[Event]) -> Iterable[Event]:
        """A source takes the id out of the features, and a join may need it there."""
        paths = [it for it in self.only_joined if folded(it) == folded(self.reading.id_field or "")]

        def with_id(event: Event) -> Event:
            if isinstance(features := event["features"], dict):
                event["features"] = features | dict.fromkeys(paths, event["id"])
            return event

        return map(with_id, events) if paths else events


def file_app(inputs: Sequence[SideInput], reading: SourceOptions, kinds: FieldKinds) -> FileApp:
    own = []
    for side in inputs:
        if side.file is None:
            raise SettingsError(f"{side.title} has no file, and `bodl evaluate` reads no topic.")
        side = replace(
            side, topic=None, avro_schema=None, protobuf_descriptor=None, protobuf_message=None
        )
        if side.role == "labels":  # As on a topic, what is left out is as for the events.
            id_field = side.id_field or reading.label_id_field or reading.id_field
            side = replace(
                side,
                id_field=None if side.join else id_field,
                label_field=side.label_field or reading.label_field,
            )
        own.append(side)
    check_side_inputs(own)
    if any(it.role == "labels" for it in own) and reading.label_field is None:
        reading = replace(reading, unlabelled=True, label_id_field=None, label_value=None)
    paths = dict.fromkeys(path for side in own for path in side.event_paths)
    ids = [it for it in paths if folded(it) == folded(reading.id_field or "")]
    unused = [
        it
        for it in paths
        if it not in ids
        and not matches(kinds.paths, it)
        and (matches(reading.ignore, it) or not matches(reading.features or [it], it))
    ]
    ignore = [it for it in reading.ignore if not any(matches([it], path) for path in unused)]
    freed = [it for it in reading.ignore if it not in ignore]
    reading = replace(reading, ignore=tuple(ignore), as_text=(*reading.as_text, *unused))
    return FileApp(tuple(own), reading, tuple(dict.fromkeys((*ids, *unused, *freed))))
