"""Loads a committed model, for recovery and for followers: a snapshot, then a silent replay."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import structlog

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.commit.table_records import copied_records
from bodl.kafka.runtime.batch_limits import BatchLimits
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.state.block_cache import CachedBlocks
from bodl.kafka.state.block_catalog import BlockCatalog
from bodl.kafka.state.progress import Position, Progress, moved
from bodl.kafka.state.state_topic import StateLog
from bodl.kafka.topics.layout import model_fields
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.merge import Batch, InputPartition, Run, merge_runs
from bodl.read.merge_times import MergeTimes
from bodl.read.records import Outputs, Records
from bodl.snapshot import unpack
from bodl.task import ModelTask

REGISTRY_RETRY_S = 1.0
_OFFSETS_AT_ONCE = 50_000
_Result = TypeVar("_Result")
ReplayBatch = Callable[[ModelTask, Batch, BatchLimits, Retry], None]

log = structlog.get_logger()


def load_snapshot(
    progress: Progress,
    state: StateLog,
    factory: TaskFactory,
    open_blocks: Callable[[BlockCatalog], CachedBlocks],
    retry: Retry,
) -> JournaledTask:
    """The model at the start of its journal."""
    assert progress.snapshot
    sections = unpack(state.snapshot(progress.snapshot, retry))
    blocks = open_blocks(BlockCatalog.of(sections, progress.snapshot))
    task = factory.restored(progress.model, state.names, sections, blocks=blocks)
    return JournaledTask(progress.model, task, [progress.journal[0]], progress, retry.clock)


def input_starts(
    progress: Progress, known: Mapping[InputPartition, int], reader: LogReader, retry: Retry
) -> dict[InputPartition, int]:
    """Where each source of the journal begins. Only those that it reads are looked up."""
    places = {
        source: (progress.inputs[source.side].topic, source.partition)
        for source, first in zip(progress.sources, progress.journal[0], strict=True)
        if source not in known
        and first < progress.offsets[source]
        and not progress.is_table(source)
    }
    found = reader.starts(list(places.values()), retry) if places else {}
    return {
        source: found[places[source]] if source in places else known.get(source, last)
        for source, last in progress.offsets.items()
    }


def replay_batch(task: ModelTask, batch: Batch, limits: BatchLimits, retry: Retry) -> None:
    """In parts: the order is settled, so where they end does not matter."""

    def process(part: Batch) -> Outputs:
        return with_registry(lambda: task.process_batch(part), retry)

    while len(batch.is_label):
        part, batch = limits.split(batch)
        limits.measure(process, part, retry.clock)


def replay(
    journaled: JournaledTask,
    progress: Progress,
    journal: Sequence[Position],
    starts: Mapping[InputPartition, int],
    reader: LogReader,
    retry: Retry,
    process: ReplayBatch = replay_batch,
) -> float:
    """Bring a task to `progress`, and give the seconds of work. Input before `starts` is gone."""
    firsts = [0 if progress.is_table(it) else starts.get(it, 0) for it in progress.sources]
    seconds, merge_times = 0.0, journaled.task.merge_times
    for stretch in _stretches([tuple(map(max, position, firsts)) for position in journal]):
        for batch in _batches(progress, stretch, merge_times, reader, retry):
            began = retry.clock.now()
            process(journaled.task, batch, journaled.limits, retry)
            seconds += retry.clock.now() - began
    journaled.follow(progress, seconds)
    return seconds


def warn_of_mismatch(model: int, outcome: str) -> None:
    log.warning(
        f"the replay gave other outputs than were committed; {outcome}",
        problem="replay-mismatch",
        **model_fields(model),
        likely_cause="another engine, release or processor",
    )


def _stretches(journal: Sequence[Position]) -> Iterator[Sequence[Position]]:
    """Parts of the journal whose records fit in memory together, or that have only one entry."""
    totals, first = list(map(sum, journal)), 0
    while first < len(journal) - 1:
        last = max(first + 1, bisect.bisect(totals, totals[first] + _OFFSETS_AT_ONCE) - 1)
        yield journal[first : last + 1]
        first = last


def _batches(
    progress: Progress,
    journal: Sequence[Position],
    merge_times: MergeTimes | None,
    reader: LogReader,
    retry: Retry,
) -> Iterator[Batch]:
    """The batches that lead from the first of these positions of the model to the last."""
    sources, first, last = progress.sources, journal[0], journal[-1]
    places = {
        index: (progress.inputs[sources[index].side].topic, sources[index].partition)
        for index in moved(first, last)
        if not progress.is_table(sources[index])
    }
    records: dict[int, Records] = {
        index: copied_records(progress.table_records, sources[index])
        for index in moved(first, last)
        if index not in places
    }
    if (
        len(places) == 1 and not records
    ):  # It may be of any length, and its batching does not matter.
        [(index, place)] = places.items()
        # Consumer 0 is left to the state topic, as one that changes topic must look it up again.
        for messages in reader.read(place, first[index], last[index], retry, consumer_index=1):
            yield merge_runs([Run(sources[index], to_records(messages))])
        return
    read = reader.read_all({at: range(first[i], last[i]) for i, at in places.items()}, retry)
    records |= {index: to_records(read[place]) for index, place in places.items()}
    for before, after in itertools.pairwise(journal):
        runs = []
        for index in moved(before, after):
            offsets = records[index].offsets
            start, end = (bisect.bisect_left(offsets, it[index]) for it in (before, after))
            run = Run(sources[index], records[index].cut(start, end))
            if merge_times:
                times = with_registry(partial(merge_times, run.source.side, run.records), retry)
                run = run._replace(times=times)
            runs.append(run)
        yield merge_runs(runs)


def with_registry(process: Callable[[], _Result], retry: Retry) -> _Result:
    """Repeat the call for as long as the schema registry is away."""

    def attempt() -> _Result | None:
        try:
            return process()
        except RegistryUnavailable:
            retry.sleep(REGISTRY_RETRY_S)
            return None

    return retry.wait_for("the schema registry", attempt)
