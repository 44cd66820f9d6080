"""Records that wait for their turn in the merge, and how many of them may go now.

A batch ends where the merged time changes. Merging batch after batch then gives the order that one
merge of everything would, however the records were fetched.
"""

from array import array
from collections import deque
from collections.abc import Callable, Collection, Sequence

import numpy as np

from bodl.native.arrays import Int64s
from bodl.read.merge import (
    LOOK_AHEAD,
    InputPartition,
    Run,
    interleave,
    joined,
    sequence_numbers,
    steadied,
)
from bodl.read.records import Records, concatenated

_SOURCE_RECORDS, _SOURCE_BYTES = 20_000, 16 << 20
_TOTAL_RECORDS, _TOTAL_BYTES = 256_000, 64 << 20
_FEWEST_WHEN_FULL = 3  # With fewer, a source could hold the merge up while it is not fetched.


class _Queue:
    """Taking from the front does not copy the rest."""

    def __init__(self, source: InputPartition, *, merging: bool) -> None:
        self.source = source
        self.count = self.bytes = 0
        self.last_taken = 0
        self.times, self.sequence = array("q"), array("q")  # Only if there is anything to merge.
        self._merging = merging
        self._parts: deque[Records] = deque()
        self._start = 0  # In the first part.

    def add(self, records: Records, times: list[int]) -> None:
        self._parts.append(records)
        self.count += len(records.offsets)
        self.bytes += records.size_bytes()
        if self._merging:
            self.times.fromlist(times)
            self.sequence.extend(sequence_numbers(records, self.source))

    def take(self, count: int) -> Run:
        parts, left = [], count
        while left:
            first, end = self._parts[0], self._start + left
            is_whole = self._start == 0 and end >= len(first.offsets)
            parts.append(first if is_whole else first.cut(self._start, end))
            left -= len(parts[-1].offsets)
            self._start = end
            if end >= len(first.offsets):
                self._parts.popleft()
                self._start = 0
        run = Run(self.source, concatenated(parts), self.sequence[:count], self.times[:count])
        self.count -= count
        self.bytes = self.bytes - run.records.size_bytes() if self.count else 0
        if self._merging:
            del self.times[:count], self.sequence[:count]
        return run

    def bytes_of_first(self, count: int) -> int:
        size, start = 0, self._start
        for part in self._parts:
            if count <= 0:
                break
            size += Records(*part[:4]).cut(start, start + count).size_bytes()
            count, start = count - (len(part.offsets) - start), 0
        return size


class MergeBuffer:
    """Holds each source back until no other can bring anything earlier.

    A source is drained when the broker has nothing more of it. A drained source holds nothing up.
    """

    def __init__(
        self,
        sources: Sequence[InputPartition],
        max_records: int = _SOURCE_RECORDS,
        max_bytes: int = _SOURCE_BYTES,
    ) -> None:
        self._queues = {it: _Queue(it, merging=len(sources) > 1) for it in sources}
        self._max_records = min(max_records, _TOTAL_RECORDS // len(sources))
        self._max_bytes = min(max_bytes, _TOTAL_BYTES // len(sources))
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def is_full(self, source: InputPartition) -> bool:
        """Whether the caller should stop fetching it for now."""
        queue = self._queues[source]
        return queue.count >= _FEWEST_WHEN_FULL and (
            queue.count >= self._max_records or queue.bytes >= self._max_bytes
        )

    def is_low(self, source: InputPartition) -> bool:
        """Whether the caller must fetch it again. That is well below full, as pausing is costly."""
        queue = self._queues[source]
        return queue.count < _FEWEST_WHEN_FULL or (
            queue.count <= self._max_records // 4 and queue.bytes <= self._max_bytes // 4
        )

    def add(self, source: InputPartition, records: Records, times: list[int] | None = None) -> None:
        """`times` are what they are merged by, if not their timestamps."""
        if records.offsets:
            self._queues[source].add(records, times or records.timestamps)
            self._count += len(records.offsets)

    def release(
        self,
        is_drained: Callable[[InputPartition], bool],
        limit: int = 2_000,
        max_bytes: int = _TOTAL_BYTES,
        labels_first: Collection[int] = (),
    ) -> list[Run]:
        """The next batch, of about `limit` records and `max_bytes` at most.

        Call again until it is empty. Labels of the sides in `labels_first` that were loaded after
        all the events at hand go ahead of them.
        """
        # A source's last record has no place until its successor has come.
        short = (source for source, queue in self._queues.items() if queue.count < 2)
        if len(self._queues) > 1 and not all(map(is_drained, short)):
            return []
        queues = [queue for queue in self._queues.values() if queue.count]
        if labels_first and (loaded := _loaded_later(queues, labels_first)):
            queues = loaded
        all_fits = sum(queue.bytes for queue in queues) <= max_bytes
        while True:
            if len(queues) > 1:
                counts = self._counts(queues, is_drained, limit)
            else:
                counts = [min(limit, queue.count) for queue in queues]
            size = 0 if all_fits else sum(map(_Queue.bytes_of_first, queues, counts))
            if size <= max_bytes or limit == 1:
                break
            limit = max(1, min(limit // 2, sum(counts) * max_bytes // size))
        for queue, count in zip(queues, counts, strict=True):
            queue.last_taken = count
        self._count -= sum(counts)
        return [queue.take(count) for queue, count in zip(queues, counts, strict=True) if count]

    def _counts(
        self, queues: list[_Queue], is_drained: Callable[[InputPartition], bool], limit: int
    ) -> list[int]:
        """How many records of each queue begin the merged order."""
        # Each queue is looked into about as far as it is likely to be taken from.
        share = limit // len(queues) + 2
        lengths = []
        last_known = {}  # For each queue with more to come, its last record whose place is known.
        for index, queue in enumerate(queues):
            depth = min(limit, 2 * queue.last_taken) + share
            lengths.append(min(queue.count, depth + LOOK_AHEAD))
            if queue.count > lengths[-1]:
                last_known[index] = depth - 1
            elif not is_drained(queue.source):
                last_known[index] = max(0, queue.count - 2)
        sizes = np.array(lengths, np.int64)
        starts = np.cumsum(sizes) - sizes
        times = steadied(
            joined([it.times[:n] for it, n in zip(queues, lengths, strict=True)]), sizes
        )

        horizons = times[[starts[index] + last for index, last in last_known.items()]].tolist()
        if len(times) > limit:
            horizons.append(int(np.partition(times, limit)[limit]))
        if not horizons:
            return lengths
        counts: list[int] = np.add.reduceat(times < min(horizons), starts, dtype=np.int64).tolist()
        if any(counts):
            return counts

        # The next time is shared by more records than fit a batch, or than have been looked at.
        tied = np.add.reduceat(times == times.min(), starts, dtype=np.int64)
        unfinished = [index for index, last in last_known.items() if last < tied[index]]
        if not unfinished and tied.sum() <= limit + LOOK_AHEAD:
            return list(map(int, tied))
        rest_is_coming = any(
            queues[it].count == lengths[it] and self.is_low(queues[it].source) for it in unfinished
        )
        if rest_is_coming and tied.sum() < limit:
            return counts
        sequence = joined([it.sequence[:n] for it, n in zip(queues, lengths, strict=True)])
        return _known_beginning(interleave(times, sequence, sizes), last_known, len(queues), limit)


def _loaded_later(queues: list[_Queue], sides: Collection[int]) -> list[_Queue]:
    labels = [queue for queue in queues if queue.source.side in sides]
    events_ms = max((it.times[-1] for it in queues if labels and not it.source.side), default=0)
    return labels if all(queue.times[0] >= events_ms for queue in labels) else []


def _known_beginning(
    owners: Int64s, last_known: dict[int, int], queues: int, limit: int
) -> list[int]:
    """How many places each queue has, up to the first at which an unseen record could come in."""
    places = np.argsort(owners, kind="stable")
    starts = owners[places].searchsorted(np.arange(queues))
    end = min([limit, *(places[starts[index] + last] + 1 for index, last in last_known.items())])
    return list(map(int, np.bincount(owners[:end], minlength=queues)))
