"""Side inputs from files: their records go among the events, each at its time."""

import heapq
import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from bodl.errors import BodlError, SettingsError
from bodl.read.records import Headers
from bodl.read.side_inputs import SideInput, side_names
from bodl_producers import SourceError, SourceOptions
from bodl_producers.errors import Warn
from bodl_producers.events import ColumnsRead
from bodl_producers.formats.dumps import Dumped
from bodl_producers.formats.file import File
from bodl_producers.formats.rows import Stamped
from bodl_producers.replay.schedule import Message, with_clock
from bodl_schemas import Event
from bodl_schemas.fields import FieldRoles
from bodl_schemas.layout import first_time, is_beside_value
from bodl_schemas.times import SmallUnit, small_unit

_FROM_THE_START = 1  # To a batch, 0 means no time.
_ROWS_SAMPLED = 2000  # As many as the schedule searches for a time.
_as_json = msgspec.json.Encoder(enc_hook=str).encode


class SideMessage(NamedTuple):
    time_ms: int
    side: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None


def with_side_files(
    events: Iterable[Event],
    schedule: Callable[[Iterable[Event]], Iterable[Message]],
    inputs: Sequence[SideInput],
    time_field: str | None,
    warn: Warn,
) -> Iterator[Message | SideMessage]:
    """As topics are merged: dumps go by their timestamps, unless every input has a time field.

    At the same time the event goes first.
    """
    by_fields = bool(time_field) and all(it.time_field for it in inputs if not it.is_among_events)
    stamped: set[str] = set()  # The files that go by timestamps. Each says so at its first record.
    events = iter(events)
    first: list[Any] = list(islice(events, _ROWS_SAMPLED))
    unit = _unit_of(first, time_field) if time_field else None
    files = [
        _messages(
            name, side, [it for it in inputs if it.name == name], by_fields, unit, stamped, warn
        )
        for side, name in enumerate(side_names(inputs), 1)
    ]
    coming = heapq.merge(*files, key=attrgetter("time_ms"))
    head = next(coming, None)
    if stamped and first and isinstance(first[0], Stamped):
        messages = _with_timestamps(chain(first, events), schedule)
        timed = with_clock((it, it.time_ms) for it in messages)  # No wild one lets the future in.
    else:
        timed = ((it, it.time_ms) for it in schedule(chain(first, events)))
    for message, now_ms in timed:
        while head and (head.time_ms == _FROM_THE_START or head.time_ms < (now_ms or 0)):
            yield head
            head = next(coming, None)
        if head and now_ms is None:
            raise SettingsError(
                "The side inputs have times and the events have none, so nothing says which came "
                "first. Name the events' time with --time-field."
            )
        yield message
    yield from chain(filter(None, [head]), coming)


def _unit_of(events: Sequence[Event], time_field: str) -> SmallUnit | None:
    rows = (it for event in events if isinstance(it := event.get("features"), Mapping))
    first = next(filter(None, (first_time(it, [time_field]) for it in rows)), None)
    return small_unit(first.seconds_ms) if first else None


def _with_timestamps(
    events: Iterable[Event], schedule: Callable[[Iterable[Event]], Iterable[Message]]
) -> Iterator[Message]:
    """Those of a dump, in place of the schedule's times. A label has that of the row before it."""
    coming: deque[int | None] = deque()  # For the rows that the schedule has read ahead.

    def noted() -> Iterator[Event]:
        for event in events:
            if event.get("features") is not None:
                row: object = event
                coming.append(row.timestamp_ms if isinstance(row, Stamped) else None)
            yield event

    time_ms = _FROM_THE_START
    for message in schedule(noted()):
        if message.event.get("features") is not None:
            time_ms = max(coming.popleft() or time_ms, _FROM_THE_START)
        yield message._replace(time_ms=time_ms)


def _messages(
    name: str,
    side: int,
    inputs: list[SideInput],
    by_fields: bool,
    unit: SmallUnit | None,
    stamped: set[str],
    warn: Warn,
) -> Iterator[SideMessage]:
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
        time_field=times[0] if times else None,
        max_depth=64,
        max_features=2**20,
    )
    timed: list[SideMessage] = []
    try:
        for number, record in enumerate(file.records(exact, times), 1):
            is_dumped, time_ms = record.timestamp_ms is not None, record.timestamp_ms
            if times and (by_fields or not is_dumped):
                leaves = roles.flatten(record.value or {})
                if own := first_time(leaves, times):
                    time_ms = own.beside(unit)
            if is_dumped or not times:
                if time_ms is None and inputs[0].role != "tables":
                    raise SettingsError(
                        f"{inputs[0].title} has no time-field, so nothing says when its records "
                        "came. Name one."
                    )
                if is_dumped and not by_fields:
                    stamped.add(name)
                yield _message(record, side, time_ms or 0)
            elif time_ms is not None:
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
    value, key, _, pairs = record
    try:
        text = None if value is None else _as_json(value)
    except UnicodeEncodeError:
        text = json.dumps(value, default=str).encode()
    headers = [(name, _encoded(it)) for name, it in pairs] if pairs else None
    time_ms = time_ms if time_ms > 0 else _FROM_THE_START
    return tuple.__new__(SideMessage, (time_ms, side, _encoded(key), text, headers))


def _encoded(text: str | None) -> bytes | None:
    return None if text is None else text.encode(errors="backslashreplace")
