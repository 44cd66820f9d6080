"""Side inputs from files: their records go among the events, each at its time."""

import heapq
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from bodl.errors import BodlError, SettingsError
from bodl.read.records import Headers
from bodl.read.side_inputs import SideInput, side_names
from bodl_producers import SourceError, SourceOptions
from bodl_producers.errors import Warn
from bodl_producers.events import ColumnsRead
from bodl_producers.formats.dumps import Dumped
from bodl_producers.formats.file import File
from bodl_producers.replay.schedule import Message
from bodl_schemas.fields import FieldRoles
from bodl_schemas.layout import is_beside_value, value_at
from bodl_schemas.times import epoch_ms

_FROM_THE_START = 1  # To a batch, 0 means no time.


class SideMessage(NamedTuple):
    time_ms: int
    side: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None


def with_side_files(
    messages: Iterable[Message], inputs: Sequence[SideInput], warn: Warn
) -> Iterator[Message | SideMessage]:
    """At the same time the event goes first, as it does from topics."""
    files = [
        _messages(name, side, [it for it in inputs if it.name == name], warn)
        for side, name in enumerate(side_names(inputs), 1)
    ]
    coming = heapq.merge(*files, key=attrgetter("time_ms"))
    head = next(coming, None)
    for message in messages:
        while head and (head.time_ms == _FROM_THE_START or head.time_ms < (message.time_ms or 0)):
            yield head
            head = next(coming, None)
        if head and message.time_ms is None:
            raise SettingsError(
                "The side inputs have times and the events have none, so nothing says which came "
                "first. Name the events' time with --time-field."
            )
        yield message
    yield from chain(filter(None, [head]), coming)


def _messages(name: str, side: int, inputs: list[SideInput], warn: Warn) -> Iterator[SideMessage]:
    """A dump is in its topic's order, and a table with no times has no order. Others are sorted."""
    times = [it.time_field for it in inputs if it.time_field]
    exact = [path for it in inputs for path in it.own_paths if not is_beside_value(path)]
    file = File(Path(name), SourceOptions(), lambda it: warn(f"{name}: {it}"), ColumnsRead())
    roles = FieldRoles(
        label_field=None,
        id_field=None,
        features=(),
        ignore=(),
        wanted=times,
        max_depth=64,
        max_features=2**20,
    )
    timed: list[SideMessage] = []
    try:
        for number, record in enumerate(file.records(exact, times), 1):
            if (time_ms := record.timestamp_ms) is not None or not times:
                if time_ms is None and inputs[0].role != "tables":
                    raise SettingsError(
                        f"{inputs[0].title} has no time-field, so nothing says when its records "
                        "came. Name one."
                    )
                yield _message(record, side, time_ms or 0)
                continue
            leaves = roles.flatten(record.value or {})
            found = (epoch_ms(value_at(leaves, path)) for path in times)
            if (time_ms := next((it for it in found if it is not None), None)) is not None:
                timed.append(_message(record, side, time_ms))
            elif any(it.layout.selects(leaves) for it in inputs):
                raise BodlError(
                    f"{name}: row {number:,} has no time in {times[0]!r}. Check time-field, or "
                    "pass such rows over with where."
                )
    except SourceError as error:
        raise SourceError(f"{name}: {error}") from error
    yield from sorted(timed, key=attrgetter("time_ms"))


def _message(record: Dumped, side: int, time_ms: int) -> SideMessage:
    value = None if record.value is None else _as_json(record.value)
    headers = [(name, _encoded(it)) for name, it in record.headers or ()] or None
    return SideMessage(max(time_ms, _FROM_THE_START), side, _encoded(record.key), value, headers)


def _as_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:
        return json.dumps(value, default=str).encode()


def _encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="backslashreplace")
