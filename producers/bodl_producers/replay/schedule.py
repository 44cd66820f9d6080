"""From rows to messages: the one order, with keys and times, that `replay` and `evaluate` share."""

import heapq
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import chain, islice, pairwise, repeat
from statistics import median_high
from typing import Any, NamedTuple, TypeVar

from bodl_producers.errors import SourceError, listed, quoted
from bodl_schemas import Event, canonical_id
from bodl_schemas.fields import INSIDE, folded
from bodl_schemas.times import epoch_ms, moment_of, reading_of, rescaled, small_unit

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhd])")
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_MOST_LABELS_HELD = 50_000_000
_ROWS_SAMPLED = 1000
_MAPPINGS = dict, Mapping  # The first is far quicker to tell.

Row = TypeVar("Row")


def parse_delay(text: str) -> int | timedelta:
    """A bare number is rows. `90s`, `15m`, `1.5h` and `7d` are event time."""
    text = text.strip().lower()
    with suppress(ValueError):
        if (rows := int(text)) >= 0:
            return rows
    if found := _DURATION.fullmatch(text):
        return timedelta(seconds=float(found[1]) * _UNIT_S[found[2]])
    raise SourceError(
        f"The label delay is {quoted(text)}. Give a number of rows, or a time such as 90s, 15m, "
        "1h or 7d."
    )


@dataclass(frozen=True, kw_only=True)
class Schedule:
    label_delay: int | timedelta | None = None  # Rows, or event time. None acts as 0.
    time_field: str | None = None
    label_time_field: str | None = None  # When each row's label arrived.
    timeout_label: str | None = None  # No label of this class is sent.
    key_field: str | None = None  # None takes the id.

    def __post_init__(self) -> None:
        in_rows = not isinstance(self.label_delay, timedelta)
        if self.label_delay and self.label_delay < self.label_delay * 0:  # type: ignore[operator]
            raise SourceError(f"The label delay is {self.label_delay}. Give 0 or more.")
        if self.time_field is None and (self.label_time_field or not in_rows):
            raise SourceError(
                "Labels are to be late by a time, but the events have none. Name their time with "
                "--time-field, or give --label-delay in rows."
            )
        if self.label_time_field and self.label_delay and in_rows:
            raise SourceError(
                "--label-time-field and a --label-delay in rows contradict each other. Drop one."
            )

    @property
    def changes_nothing(self) -> bool:
        """Whether each row is sent as it is, with its id for its key, and with no time."""
        return replace(self, label_delay=self.label_delay or None) == Schedule()

    @property
    def is_timed(self) -> bool:
        return isinstance(self.label_delay, timedelta) or self.label_time_field is not None


class Message(NamedTuple):
    event: Event  # A label alone has no features.
    key: bytes | None
    time_ms: int | None  # None without a time field.
    truth: Any  # The source's label, even if it is sent later or never. None if this is that later.


_message = partial(tuple.__new__, Message)  # The constructor is Python, and takes twice as long.


def scheduled(
    events: Iterable[Event], schedule: Schedule, *, labels_apart: bool = False
) -> Iterator[Message]:
    """Labels that are still held at the end follow the last event."""
    delay, is_timed, silent = schedule.label_delay, schedule.is_timed, schedule.timeout_label
    labels_apart = labels_apart or bool(delay) or is_timed
    delay_ms = delay // timedelta(milliseconds=1) if isinstance(delay, timedelta) else None
    key_name, time_name, arrival_name, events = _find_fields(events, schedule)
    held: list[tuple[float, int, Event, bytes | None]] = []  # A heap, by when each is due.
    now_ms = None
    clocked, label_time_in = _clocked(events, time_name, is_timed)
    for row, (event, time_ms) in enumerate(clocked):
        # Kafka has no timestamp before 1970, and to its clients 0 means the time of sending.
        now_ms = None if time_ms is None else time_ms if time_ms > 0 else 1
        features, label = event.get("features"), event.get("label")
        identifier = None if key_name else event.get("id")
        if type(identifier) is str and identifier.isascii():
            key: bytes | None = identifier.encode()
        else:
            key = _key(event, key_name)
        sent = (
            None if silent is not None and label is not None and _text(label) == silent else label
        )
        if not labels_apart:
            if sent is label or features is not None:
                yield _message(
                    (event if sent is label else event | {"label": None}, key, now_ms, label)
                )
            continue
        due: float | None
        if is_timed:
            assert time_ms is not None
            while held and held[0][0] <= time_ms:
                yield _released(held, now_ms)
            due = label_time_in(_value(features, arrival_name)) if arrival_name else None
            if due is None and delay_ms is not None:
                due = time_ms + delay_ms
        else:
            due = row + (delay or 0)  # type: ignore[operator]
        if features is not None:
            if arrival_name and isinstance(features, _MAPPINGS):
                features = dict(features)
                features.pop(arrival_name, None)
            yield _message(
                ({"id": event["id"], "features": features, "label": None}, key, now_ms, label)
            )
        if sent is not None and due is not None:
            if len(held) >= _MOST_LABELS_HELD:
                raise SourceError(
                    f"More than {_MOST_LABELS_HELD:,} labels wait for their turn. Give a shorter "
                    "--label-delay, or fewer rows with --limit."
                )
            alone: Event = {"id": event["id"], "features": None, "label": sent}
            heapq.heappush(held, (due, row, alone, key))
        while held and not is_timed and held[0][0] <= row:
            yield _released(held, now_ms)
    while held:
        yield _released(held, now_ms)


def _released(held: list[tuple[float, int, Event, bytes | None]], now_ms: int | None) -> Message:
    _, _, label, key = heapq.heappop(held)
    return _message((label, key, now_ms, None))


def _clocked(
    events: Iterable[Event], name: str | None, needs_dates: bool
) -> tuple[Iterator[tuple[Event, int | None]], Callable[[Any], int | None]]:
    """The events with their times, and how a label's time is read."""
    if name is None:
        return zip(events, repeat(None)), epoch_ms
    events = iter(events)
    rows = list(islice(events, 2 * _ROWS_SAMPLED))
    moments = [it for row in rows if (it := moment_of(_value(row.get("features"), name)))]
    first_ms = next((it.ms for it in moments if it.ms is not None), None)
    if first_ms is None and moments and not needs_dates:  # Times of day.
        return zip(chain(rows, events), repeat(None)), epoch_ms
    if first_ms is None:
        raise SourceError(
            f"None of the first {len(rows):,} rows has a time in {quoted(name)}. A time is a "
            "date, or a number of s, ms, µs or ns since 1970. Check --time-field."
        )
    unit = small_unit(first_ms)

    def time_in(value: Any) -> int | None:
        return None if (time_ms := epoch_ms(value)) is None else rescaled(time_ms, unit)

    def label_time_in(value: Any) -> int | None:
        return reading.beside(unit) if (reading := reading_of(value)) else None

    if unit in ("seconds", "none"):
        time_in = epoch_ms

    timed = ((it, time_in(_value(it.get("features"), name))) for it in chain(rows, events))
    return with_clock(timed), label_time_in


def with_clock(timed: Iterator[tuple[Row, int | None]]) -> Iterator[tuple[Row, int | None]]:
    """Each event, with a time that rises only as far as the next row and most later ones agree.

    It falls only after so many rows lay ahead that it was carried off.
    """
    rows = list(islice(timed, 2 * _ROWS_SAMPLED))
    known = [time_ms for _, time_ms in rows if time_ms is not None]
    now_ms = min(*known[:2], median_high(known))
    while rows:
        half = (len(rows) + 1) // 2
        later = [time_ms for _, time_ms in rows[half:] if time_ms is not None]
        most_ms = median_high(later) if later else math.inf
        if len(later) > _ROWS_SAMPLED // 2:
            now_ms = int(min(now_ms, most_ms))
        for (event, own), (_, following) in pairwise([*rows, (rows[0][0], math.inf)][: half + 1]):
            if own is not None and following is not None:
                agreed_ms = own if own <= following else following
                if now_ms < agreed_ms <= most_ms:
                    now_ms = int(agreed_ms)
            yield event, now_ms
        rows = [*rows[half:], *islice(timed, half)]


def _find_fields(
    events: Iterable[Event], schedule: Schedule
) -> tuple[str | None, str | None, str | None, Iterable[Event]]:
    """The names that the rows have for the key, the time and the label's time."""
    key_field = None if folded(schedule.key_field or "id") == "id" else schedule.key_field
    asked = {
        "--key": key_field,
        "--time-field": schedule.time_field,
        "--label-time-field": schedule.label_time_field,
    }
    if not any(asked.values()):
        return None, None, None, events
    events = iter(events)
    first = list(islice(events, _ROWS_SAMPLED))
    rows = (event.get("features") for event in first)
    names = {folded(name): name for row in rows if isinstance(row, Mapping) for name in row}
    found = []
    for option, path in asked.items():
        found.append(path and names.get(folded(path.removeprefix(INSIDE))))
        if path and not found[-1]:
            raise SourceError(
                f"{option} names {quoted(path)}, which is not among the features of the first "
                f"{len(first):,} rows. Choose among {listed(list(names.values()))}."
            )
    return found[0], found[1], found[2], chain(first, events)


def _value(features: Any, name: str) -> Any:
    return features.get(name) if isinstance(features, _MAPPINGS) else None


def _key(event: Event, name: str | None) -> bytes | None:
    value = _value(event.get("features"), name) if name else None
    if value is None:
        value = event.get("id")
    return None if value is None else _text(value).encode(errors="backslashreplace")


def _text(value: Any) -> str:
    try:
        return value if type(value) is str else canonical_id(value)
    except ValueError:
        return ""
