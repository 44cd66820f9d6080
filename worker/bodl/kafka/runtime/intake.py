"""One model's input between the consumer and the task: what has come, and what may be used."""

import bisect
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from bodl.kafka.clock import Clock
from bodl.kafka.runtime.membership import Member
from bodl.kafka.state.progress import Position
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.merge import Batch, InputPartition, merge_runs
from bodl.read.merge_buffer import MergeBuffer
from bodl.read.merge_times import MergeTimes
from bodl.read.records import Records

# Each batch adds an offset for every source to the journal, and a full journal costs a snapshot.
# So a model with many sources leaves time between its batches, unless it has a backlog.
_GAP_PER_SOURCE_S, _LONGEST_GAP_S, _FEW_SOURCES = 0.0002, 0.1, 32
_REFETCH_S = 1.0


class TaskInput(NamedTuple):
    """One call of the task, and where the sources stand after it."""

    batch: Batch
    position: Position


class _Cursor:
    def __init__(self, offset: int, end: int) -> None:
        self.used = offset  # Everything before this has gone to the task.
        self.received = offset  # And everything before this has arrived.
        self.end = end  # The least that the partition is known to reach.
        self.ended_at = -1  # Where the consumer last found nothing more to read.
        self.fetching = False
        self.awaited_s = 0.0  # How long the merge has waited for its next record.


class Intake:
    def __init__(
        self,
        member: Member,
        position: Position,
        ends: Mapping[InputPartition, int],
        merge_wait_s: float,
        clock: Clock,
    ) -> None:
        self._member = member
        self._merge_wait_s = merge_wait_s
        self._clock = clock
        self._cursors = {
            source: _Cursor(offset, end)
            for (source, end), offset in zip(ends.items(), position, strict=True)
        }
        self._buffer = MergeBuffer(list(ends))
        self._position = position
        gap_s = min(_GAP_PER_SOURCE_S * len(ends), _LONGEST_GAP_S)
        self._gap_s = gap_s if len(ends) > _FEW_SOURCES else 0.0
        self._next_batch_at = 0.0
        self.is_held_up = False  # Whether the buffered records wait for some that have not come.
        self.labels_first: Collection[int] = ()  # The sides whose labels the task asks for early.
        self.merge_times: MergeTimes | None = None
        # Where the worker's other models are fetching a source from, if they read it too.
        self.peers: Callable[[InputPartition], list[int]] = lambda _: []
        self.outage: RegistryUnavailable | None = None  # While it keeps times from being read.
        self._refetch_at = 0.0
        self._has_news = False

    def add(self, source: InputPartition, records: Records) -> None:
        cursor = self._cursors[source]
        if not cursor.fetching or records.offsets[-1] < cursor.received:
            return
        if records.offsets[0] < cursor.received:
            records = records.cut(bisect.bisect_left(records.offsets, cursor.received))
        try:
            times = self.merge_times(source.side, records) if self.merge_times else None
        except RegistryUnavailable as error:
            self.outage, self._refetch_at = error, self._clock.now() + _REFETCH_S
            self._stop_fetching(source)
            return
        cursor.received, cursor.awaited_s = records.offsets[-1] + 1, 0.0
        self._buffer.add(source, records, times)

    def fetching_from(self, source: InputPartition) -> int | None:
        cursor = self._cursors.get(source)
        return cursor.received if cursor and cursor.fetching else None

    def ended(self, source: InputPartition, offset: int) -> None:
        cursor = self._cursors[source]
        if cursor.fetching:
            cursor.ended_at, cursor.awaited_s = offset, 0.0
            self._has_news = True

    @property
    def has_work(self) -> bool:
        """Whether `release` may have something to give, now or after a while."""
        return self._has_news or len(self._buffer) > 0 or self.outage is not None

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def release(self, limit: int, max_bytes: int) -> TaskInput | None:
        """The next batch that may be used. It may hold no records, and only move on."""
        now = self._clock.now()
        if now < self._next_batch_at and len(self._buffer) < limit:
            return None
        self._has_news = False
        runs = self._buffer.release(self._holds_nothing_up, limit, max_bytes, self.labels_first)
        self.is_held_up = len(self._buffer) > 0 and not runs
        for run in runs:
            self._cursors[run.source].used = run.records.offsets[-1] + 1
        for cursor in self._cursors.values():
            if cursor.used == cursor.received < cursor.ended_at:
                # Only transaction markers lie between. Their removal must not look like a gap.
                cursor.used = cursor.received = cursor.ended_at
        before, self._position = self._position, tuple(it.used for it in self._cursors.values())
        if self._position == before:
            return None
        self._next_batch_at = now + self._gap_s
        return TaskInput(merge_runs(runs), self._position)

    def waited(self, seconds: float) -> None:
        """Note time in which the consumer had no more to give."""
        for source, cursor in self._cursors.items() if self.is_held_up else ():
            if cursor.fetching and not self._drained(source):
                cursor.awaited_s += seconds

    def apply_backpressure(self) -> None:
        """Fetch each source, unless it has run too far ahead of the others."""
        if self.outage and self._clock.now() >= self._refetch_at:
            self.outage = None
        for source, cursor in self._cursors.items():
            if cursor.fetching and self._buffer.is_full(source):
                self._stop_fetching(source)
            elif not cursor.fetching and self._buffer.is_low(source) and not self.outage:
                # Models share one fetch, which goes back as far as any of them needs.
                if peers := self.peers(source):
                    self._member.pause(source)
                self._member.resume(source, min([cursor.received, *peers]), cursor.end)
                cursor.fetching, cursor.awaited_s = True, 0.0

    def pause(self) -> None:
        for source in self._cursors:
            self._stop_fetching(source)

    def _stop_fetching(self, source: InputPartition) -> None:
        self._cursors[source].fetching = False
        if not self.peers(source):
            self._member.pause(source)

    def ends(self) -> list[int]:
        return list(map(self._end, self._cursors))

    def silent(self) -> list[InputPartition]:
        """The sources that have a backlog, and that the merge has stopped waiting for."""
        return [
            it for it, cursor in self._cursors.items() if cursor.awaited_s >= self._merge_wait_s
        ]

    @property
    def exhausted(self) -> bool:
        return not self.has_work and all(map(self._drained, self._cursors))

    def _holds_nothing_up(self, source: InputPartition) -> bool:
        return self._cursors[source].awaited_s >= self._merge_wait_s or self._drained(source)

    def _drained(self, source: InputPartition) -> bool:
        """Whether all that can be read so far has arrived."""
        cursor = self._cursors[source]
        # The end is announced only after an empty fetch, which a busy topic may never have.
        return cursor.received <= cursor.ended_at or (
            cursor.received >= cursor.end and cursor.received >= self._end(source)
        )

    def _end(self, source: InputPartition) -> int:
        cursor = self._cursors[source]
        cursor.end = max(cursor.end, self._member.known_end(source) or 0)
        return cursor.end
