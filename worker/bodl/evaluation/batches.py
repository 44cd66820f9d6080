"""Encodes and numbers the scheduled messages, as a producer and the broker would."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from confluent_kafka import murmur2

from bodl.evaluation.side_files import SideMessage
from bodl.native.arrays import Flags, Int64s
from bodl.read.merge import Batch
from bodl.read.records import Records
from bodl_producers.replay.schedule import Message
from bodl_producers.runs import EventRun

_SMALLEST_BATCH, _LARGEST_BATCH = 8, 4096
_BATCH_BYTES = 4 << 20
# Without a time field, rows come a millisecond apart from a fixed time, so that a run repeats.
_FIRST_TIMESTAMP_MS = 1_700_000_000_000
# Of an encoded message: value, key, time or 0, whether it is a row, truth, side and headers.
_COLUMNS = 7


class SentBatch(NamedTuple):
    """Messages, and what only the evaluation knows of each."""

    records: Records
    partitions: Int64s
    rows: Int64s  # For a label alone, the latest row before it.
    is_row: Flags
    truths: list[Any]
    sides: Int64s  # 0 for the source. Every model gets all the others.

    @property
    def merged(self) -> Batch:
        return Batch(self.records, self.sides > 0, None, self.sides)

    def by_model(self, models: int) -> Iterator["SentBatch"]:
        if models == 1:
            yield self
            return
        owners = self.partitions % models
        for model in range(models):
            yield self.taken(np.flatnonzero((owners == model) | (self.sides > 0)))

    def taken(self, places: Int64s) -> "SentBatch":
        def of(column: Any) -> Any:
            return list(map(column.__getitem__, places.tolist()))

        arrays = self.partitions[places], self.rows[places], self.is_row[places]
        records = Records._make(it and of(it) for it in self.records)
        return SentBatch(records, *arrays, of(self.truths), self.sides[places])


def batches(
    messages: Iterable[Message | SideMessage | EventRun], partitions: int, growth: float
) -> Iterator[SentBatch]:
    """Each is `growth` times the rows before it, within bounds. None has labels after its rows."""
    offsets, last_row = np.zeros(partitions, np.int64), -1
    for batch in _encoded(messages, growth):
        values, keys, times, flags, truths, places, headers = (
            batch[at::_COLUMNS] for at in range(_COLUMNS)
        )
        is_row, times_ms = np.array(flags, np.bool_), np.array(times, np.int64)
        rows = last_row + np.cumsum(is_row, dtype=np.int64)
        last_row = int(rows[-1])
        times_ms = np.where(times_ms != 0, times_ms, _FIRST_TIMESTAMP_MS + rows)
        chosen = rows % partitions  # A producer deals out messages that have no key in turn.
        if partitions > 1:
            for at, key in enumerate(keys):
                if key:
                    chosen[at] = murmur2(key, partitions)
        sides, numbers = np.array(places, np.int64), np.zeros(len(rows), np.int64)
        numbers[sides == 0] = _take_offsets(offsets, chosen[sides == 0])
        records = Records(
            numbers.tolist(), times_ms.tolist(), keys, values, headers if any(headers) else None
        )
        yield SentBatch(records, chosen, rows, is_row, truths, sides)


def _take_offsets(next_offsets: Int64s, partitions: Int64s) -> list[int]:
    order, offsets = np.argsort(partitions, kind="stable"), next_offsets[partitions]
    offsets[order] += np.arange(len(order)) - np.searchsorted(partitions[order], partitions[order])
    next_offsets += np.bincount(partitions, minlength=len(next_offsets))
    taken: list[int] = offsets.tolist()
    return taken


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise NotImplementedError(f"An event cannot hold a {type(value).__name__}.")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode


class _Event(msgspec.Struct, gc=False):
    id: str
    features: Any
    label: str | None


@functools.lru_cache(1)
def _struct_with(names: tuple[str, ...]) -> type[msgspec.Struct] | None:
    """It is encoded as a dictionary is, and is far quicker to make. None for unusual names."""
    by_field = {f"f{at}": name for at, name in enumerate(names)}
    try:
        return msgspec.defstruct("Features", list(by_field), rename=by_field, gc=False)
    except ValueError:
        return None


def _encoded_run(run: EventRun) -> list[Any]:
    struct = _struct_with(run.names)
    features = map(struct, *run.columns) if struct else run.features()
    encoded: list[Any] = [None, None, 0, True, None, 0, None] * len(run.ids)
    encoded[0::_COLUMNS] = map(_encode, map(_Event, run.ids, features, run.labels))
    encoded[1::_COLUMNS], encoded[4::_COLUMNS] = map(str.encode, run.ids), run.labels
    return encoded


def _encoded(
    messages: Iterable[Message | SideMessage | EventRun], growth: float
) -> Iterator[list[Any]]:
    """Each batch is one flat list, of which a column is a slice."""
    batch: list[Any] = []
    rows = size = rows_end = 0
    most = _SMALLEST_BATCH * _COLUMNS
    for message in messages:
        if isinstance(message, Message):
            event, key, time_ms, truth = message
            value, is_row = _encode(event), event.get("features") is not None
            batch += value, key, time_ms or 0, is_row, truth, 0, None
            size += len(value)
            if is_row:
                rows, rows_end = rows + 1, len(batch)
        elif isinstance(message, SideMessage):
            time_ms, side, key, text, headers = message
            batch += text, key, time_ms, False, None, side, headers
            size += len(text or b"")
            most = min(most + _COLUMNS, _LARGEST_BATCH * _COLUMNS)  # A table precedes all rows.
        else:
            batch += (encoded := _encoded_run(message))
            size += sum(map(len, encoded[::_COLUMNS]))
            rows, rows_end = rows + len(message.ids), len(batch)
        if len(batch) >= most or size > _BATCH_BYTES:
            yield batch[: rows_end or None]
            batch = batch[rows_end:] if rows_end else []
            size, rows_end = sum(map(len, filter(None, batch[::_COLUMNS]))), 0
            most = min(max(_SMALLEST_BATCH, int(growth * rows)), _LARGEST_BATCH) * _COLUMNS
    yield from filter(None, (batch[:rows_end], batch[rows_end:]))
