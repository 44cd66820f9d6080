"""Repeating, silently, the batches that a journal records."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.runtime.batch_limits import BatchLimits
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.state.progress import Position, Progress, moved
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.merge import Batch, InputPartition, Run, merge_runs
from bodl.read.records import Outputs
from bodl.task import ModelTask

REGISTRY_RETRY_S = 1.0
_OFFSETS_AT_ONCE = 50_000
_Result = TypeVar("_Result")


def replay(
    task: ModelTask,
    progress: Progress,
    starts: Mapping[InputPartition, int],
    reader: LogReader,
    retry: Retry,
) -> None:
    """Bring a task from its snapshot to the committed position. Input before `starts` is gone."""
    limits = BatchLimits()
    for batch in batches_to_replay(progress, progress.journal, starts, reader, retry):
        replay_batch(task, batch, limits, retry)


def replay_batch(task: ModelTask, batch: Batch, limits: BatchLimits, retry: Retry) -> None:
    """In parts: the order is settled, so where they end does not matter."""
    while len(batch.is_label):
        part, batch = limits.split(batch)
        limits.measure(lambda it: _process(task, it, retry), part, retry.clock)


def batches_to_replay(
    progress: Progress,
    journal: Sequence[Position],
    starts: Mapping[InputPartition, int],
    reader: LogReader,
    retry: Retry,
) -> Iterator[Batch]:
    firsts = [starts.get(source, 0) for source in progress.sources]
    for stretch in _stretches([tuple(map(max, position, firsts)) for position in journal]):
        yield from journal_batches(progress, stretch, reader, retry)


def _stretches(journal: Sequence[Position]) -> Iterator[Sequence[Position]]:
    """Parts of the journal whose records fit in memory together, or that have only one entry."""
    totals, first = list(map(sum, journal)), 0
    while first < len(journal) - 1:
        last = max(first + 1, bisect.bisect(totals, totals[first] + _OFFSETS_AT_ONCE) - 1)
        yield journal[first : last + 1]
        first = last


def journal_batches(
    progress: Progress, journal: Sequence[Position], reader: LogReader, retry: Retry
) -> Iterator[Batch]:
    """The batches that lead from the first of these positions of the model to the last."""
    sources, first, last = progress.sources, journal[0], journal[-1]
    places = {
        index: (progress.inputs[sources[index].side].topic, sources[index].partition)
        for index in moved(first, last)
    }
    if len(places) == 1:  # It may be of any length, and its batching does not matter.
        [(index, place)] = places.items()
        # Consumer 0 is left to the state topic, as one that changes topic must look it up again.
        for messages in reader.read(place, first[index], last[index], retry, consumer_index=1):
            yield merge_runs([Run(sources[index], to_records(messages))])
        return
    read = reader.read_all({at: range(first[i], last[i]) for i, at in places.items()}, retry)
    records = {index: to_records(read[place]) for index, place in places.items()}
    for before, after in itertools.pairwise(journal):
        runs = []
        for index in moved(before, after):
            offsets = records[index].offsets
            start, end = (bisect.bisect_left(offsets, it[index]) for it in (before, after))
            runs.append(Run(sources[index], records[index].cut(start, end)))
        yield merge_runs(runs)


def _process(task: ModelTask, batch: Batch, retry: Retry) -> Outputs:
    return with_registry(lambda: task.process_batch(batch), retry)


def with_registry(process: Callable[[], _Result], retry: Retry) -> _Result:
    """Repeat the call for as long as the schema registry is away."""

    def attempt() -> _Result | None:
        try:
            return process()
        except RegistryUnavailable:
            retry.sleep(REGISTRY_RETRY_S)
            return None

    return retry.wait_for("the schema registry", attempt)
