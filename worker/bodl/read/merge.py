"""One order for the records of a model's input partitions.

Each partition keeps its own order. Between partitions, the earlier timestamp goes first, then the
lower sequence header, then the event, then the earlier input, then the lower partition.

Stored journals name only which records each batch held, so a replay relies on this order.
"""

import functools
import itertools
from array import array
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Flags, Int64s
from bodl.read.headers import NamedColumn, SingleHeader, may_have
from bodl.read.records import EMPTY, Headers, Records, concatenated
from bodl_schemas import SEQUENCE_HEADER

LOOK_AHEAD = 100  # Records are steadied by up to this many successors.
_DISORDER_MS, _JUDGES = 3_600_000, 9
_FIRST, _LAST = -1, 10**18  # Where an event and a label with no sequence header stand in a tie.
_MOST_DIGITS = 18


class InputPartition(NamedTuple):
    """One partition of one input topic."""

    side: int  # Its place among the inputs: the events, the labels topic if any, then side inputs.
    partition: int


class Batch(NamedTuple):
    records: Records
    is_label: Flags  # Whether each came from another topic than that of the events.
    partitions: Int64s | None = None  # Where each came from. None is the task's own number.
    sides: Int64s | None = None  # Of their inputs. None if `is_label` tells.

    @property
    def all_sides(self) -> Int64s:
        return self.is_label.astype(np.int64) if self.sides is None else self.sides

    def cut(self, start: int, end: int | None = None) -> "Batch":
        return self._with(self.records.cut(start, end), slice(start, end))

    def taken(self, positions: Int64s) -> "Batch":
        """A position may stand several times."""
        headers, places = self.records.headers, positions.tolist()
        columns: list[Any] = [*self.records[:4], *([] if headers is None else [list(headers)])]
        picked = (list(map(it.__getitem__, places)) for it in columns)
        return self._with(Records(*picked), positions)

    def _with(self, records: Records, chosen: slice | Int64s) -> "Batch":
        partitions, sides = (None if it is None else it[chosen] for it in self[2:])
        return Batch(records, self.is_label[chosen], partitions, sides)


class Run(NamedTuple):
    """Consecutive records of one source."""

    source: InputPartition
    records: Records
    sequence: "array[int] | None" = None  # Their `sequence_numbers`, if already known.
    times: Sequence[int] | None = None  # What they are merged by, if not their timestamps.


def merge(events: Records, labels: Records = EMPTY) -> Batch:
    """For a model that has one partition."""
    runs = [Run(InputPartition(0, 0), events), Run(InputPartition(1, 0), labels)]
    return merge_runs(runs)._replace(partitions=None)


def merge_runs(runs: Sequence[Run]) -> Batch:
    """`runs` are in the order of their sources, with at most one of each."""
    runs = [run for run in runs if run.records.offsets]
    lengths = np.array([len(run.records.offsets) for run in runs], np.int64)
    sides = np.array([run.source.side for run in runs], np.int64)
    partitions = np.array([run.source.partition for run in runs], np.int64)
    if len(runs) < 2:
        records = runs[0].records if runs else EMPTY
        sides = sides.repeat(lengths)
        return Batch(records, sides > 0, partitions.repeat(lengths), sides)

    offsets, timestamps, keys, values, _ = concatenated([Records(*it.records[:4]) for it in runs])
    sequence = [run.sequence or sequence_numbers(run.records, run.source) for run in runs]
    times = np.concatenate([np.asarray(it.times or it.records.timestamps, np.int64) for it in runs])
    owners = interleave(steadied(times, lengths), joined(sequence), lengths)
    # The k-th place that a run owns goes to its k-th record.
    order = np.empty(len(owners), np.int64)
    order[np.argsort(owners, kind="stable")] = np.arange(len(owners))
    pick = itemgetter(*order.tolist())
    has_headers = any(run.records.headers is not None for run in runs)
    records = Records(
        list(pick(offsets)),
        list(pick(timestamps)),
        list(pick(keys)),
        list(pick(values)),
        _MergedHeaders(runs, pick) if has_headers else None,
    )
    return Batch(records, sides[owners] > 0, partitions[owners], sides[owners])


def interleave(times: Int64s, sequence: Int64s, lengths: Int64s) -> Int64s:
    """For each place in the merged order, the run that takes it. The runs lie end to end."""
    return np.arange(len(lengths)).repeat(lengths)[np.lexsort((sequence, times))]


def joined(parts: Sequence["array[int]"]) -> Int64s:
    return np.frombuffer(b"".join(parts), np.int64)


def steadied(times: Int64s, lengths: Int64s) -> Int64s:
    """Timestamps that never fall within a run, and in which those from the future hold nothing up.

    That is any single one, and several that lie ahead of the other runs and of what follows them.
    The runs lie end to end, and none is empty.
    """
    ends = np.cumsum(lengths)
    falls = times[1:] < times[:-1]
    falls[ends[:-1] - 1] = False
    if not falls.any():
        return times
    result = times.copy()
    for run in np.unique(ends.searchsorted(np.flatnonzero(falls), "right")):
        part = slice(ends[run] - lengths[run], ends[run])
        ours = result[part]
        still_to_come = np.minimum.accumulate(ours[::-1])[::-1]
        if len(wild := np.flatnonzero(ours - _DISORDER_MS > still_to_come)):
            wild = wild[ours[wild] - _DISORDER_MS > np.median(np.delete(times, part))]
            wild = wild[_is_outvoted(ours, wild[:, None])]
            ours[wild] = still_to_come[wild]
        ours[:-1] = np.minimum(ours[:-1], ours[1:])
        np.maximum.accumulate(ours, out=ours)
    return result


def _is_outvoted(times: Int64s, places: Int64s) -> Flags:
    """Whether most of the farthest successors in sight are earlier. The nearest may be wild too."""
    judges = np.minimum(places + LOOK_AHEAD, len(times) - 1) - np.arange(_JUDGES)
    is_earlier = times[judges.clip(0)] < times[places] - _DISORDER_MS
    votes: Int64s = np.where(is_earlier, 1, -1).sum(axis=1, where=judges > places)
    return votes > 0


def sequence_numbers(records: Records, source: InputPartition) -> "array[int]":
    column = records.headers if may_have(records.headers, SEQUENCE_HEADER) else None
    if isinstance(column, SingleHeader):
        values: list[Any] = column.values
        if all(values) and b"".join(values).isdigit() and max(map(len, values)) <= _MOST_DIGITS:
            return array("q", list(map(int, values)))
    numbers = array("q", [_LAST if source.side else _FIRST]) * len(records.offsets)
    for index, headers in enumerate(column or ()):
        for name, value in headers or ():
            if name == SEQUENCE_HEADER and value and len(value) <= _MOST_DIGITS and value.isdigit():
                numbers[index] = int(value)
    return numbers


class _MergedHeaders(NamedColumn):
    """Put in order only if they are looked at, as few are."""

    def __init__(self, runs: Sequence[Run], pick: "itemgetter[Any]") -> None:
        self._runs, self._pick = runs, pick

    @functools.cached_property
    def _headers(self) -> list[Headers | None]:
        parts = (run.records.all_headers() for run in self._runs)
        return list(self._pick(list(itertools.chain.from_iterable(parts))))

    def may_have(self, name: str) -> bool:
        return any(may_have(run.records.headers, name) for run in self._runs)

    def __len__(self) -> int:
        return sum(len(run.records.offsets) for run in self._runs)

    def __iter__(self) -> Any:
        return iter(self._headers)

    def __getitem__(self, index: int | slice) -> Any:
        return self._headers[index]
