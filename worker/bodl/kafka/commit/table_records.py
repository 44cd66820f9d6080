"""Copies of the records that a model has read from tables since its snapshot.

Compaction may remove them from their topic at any time, so a replay takes them from the progress
record. When they are too many for that, a snapshot is due.
"""

from collections.abc import Collection, Sequence

import numpy as np

from bodl.kafka.state.progress import TableRecord
from bodl.read.merge import Batch, InputPartition
from bodl.read.records import Records

MOST_BYTES = 128 << 10
_BYTES_BESIDE = 48  # Of a copy's numbers and punctuation.


def _size(record: TableRecord) -> int:
    headers = sum(6 * len(name) + len(value or b"") + 8 for name, value in record.headers or ())
    return _BYTES_BESIDE + len(record.key or b"") + len(record.value or b"") + headers


class TableRecords:
    def __init__(self, committed: Sequence[TableRecord] = ()) -> None:
        self._committed, self._new = list(committed), list[TableRecord]()
        self._committed_bytes, self._new_bytes = sum(map(_size, committed)), 0

    @property
    def is_full(self) -> bool:
        return self._committed_bytes + self._new_bytes > MOST_BYTES

    @property
    def lacks_some(self) -> bool:
        """Whether even those since the last commit were too many to keep."""
        return self._new_bytes > MOST_BYTES

    def add(self, batch: Batch, sides: Collection[int], own_partition: int) -> int:
        """Says how many of the batch's records are from the tables at these `sides`."""
        if not sides:
            return 0
        records, all_sides, partitions = batch.records, batch.all_sides, batch.partitions
        positions = np.flatnonzero(np.isin(all_sides, list(sides))).tolist()
        for at in positions:
            if self.lacks_some:
                break
            record = TableRecord(
                int(all_sides[at]),
                own_partition if partitions is None else int(partitions[at]),
                records.offsets[at],
                records.timestamps[at],
                records.keys[at],
                records.values[at],
                list(records.headers_at(at) or ()) or None,
            )
            self._new.append(record)
            self._new_bytes += _size(self._new[-1])
        return len(positions)

    def commit(self, *, with_snapshot: bool) -> tuple[TableRecord, ...]:
        """Those for the progress record. With a snapshot, followers need only the newest."""
        new, self._new = self._new, []
        self._committed = [] if with_snapshot else self._committed + new
        self._committed_bytes = 0 if with_snapshot else self._committed_bytes + self._new_bytes
        self._new_bytes = 0
        return tuple(new if with_snapshot else self._committed)


def copied_records(copies: Sequence[TableRecord], source: InputPartition) -> Records:
    own = [it for it in copies if (it.side, it.partition) == source]
    return Records(
        [it.offset for it in own],
        [it.timestamp_ms for it in own],
        [it.key for it in own],
        [it.value for it in own],
        [it.headers for it in own],
    )
