"""Finds a table's row by its `key`, and keeps the rows in order, from the oldest to the newest.

Nothing here is state: it is all worked out again from the rows. A row whose key is 0 is unused.
"""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Int32s, Int64s, Structs
from bodl.native.jit import inlined, kernel
from bodl.native.prefetch import prefetch

NO_ROW = -1
_OLDER, _NEWER = 0, 1
_FETCHED_AHEAD = 16


class Index(NamedTuple):
    buckets: Int32s  # Open addressing with linear probing. Each holds a row, or NO_ROW.
    # A ring in order of age. Entry 0 is its head, and entry r + 1 is row r's.
    links: Int32s


@inlined
def _home(index: Index, key: np.uint64) -> int:
    spread = (key * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return int(np.int64((spread * np.uint64(len(index.buckets))) >> np.uint64(32)))


@inlined
def _after(index: Index, bucket: int) -> int:
    return bucket + 1 if bucket + 1 < len(index.buckets) else 0


@inlined
def _bucket_of(index: Index, rows: Structs, key: np.uint64) -> int:
    """The key's bucket, or the empty one where it would go."""
    bucket = _home(index, key)
    while index.buckets[bucket] != NO_ROW and rows[index.buckets[bucket]]["key"] != key:
        bucket = _after(index, bucket)
    return bucket


@inlined
def find(index: Index, rows: Structs, key: np.uint64) -> int:
    return int(index.buckets[_bucket_of(index, rows, key)])


@inlined
def prefetch_bucket(index: Index, key: np.uint64) -> None:
    prefetch(index.buckets, _home(index, key))


@inlined
def likely_row(index: Index, key: np.uint64) -> int:
    """The first row that a search for the key would try."""
    return int(index.buckets[_home(index, key)])


@inlined
def _unlink(index: Index, row: int) -> None:
    older, newer = index.links[row + 1, _OLDER], index.links[row + 1, _NEWER]
    index.links[older, _NEWER], index.links[newer, _OLDER] = newer, older


@inlined
def _link_as_newest(index: Index, row: int) -> None:
    newest = index.links[0, _OLDER]
    index.links[row + 1, _OLDER], index.links[row + 1, _NEWER] = newest, 0
    index.links[newest, _NEWER] = index.links[0, _OLDER] = row + 1


@inlined
def add(index: Index, rows: Structs, row: int) -> None:
    index.buckets[_bucket_of(index, rows, rows[row]["key"])] = row
    _link_as_newest(index, row)


@inlined
def mark_seen(index: Index, row: int) -> None:
    _unlink(index, row)
    _link_as_newest(index, row)


@inlined
def next_newer(index: Index, row: int) -> int:
    """After NO_ROW comes the oldest row, and after the newest comes NO_ROW."""
    return int(index.links[row + 1, _NEWER]) - 1


@inlined
def next_older(index: Index, row: int) -> int:
    """After NO_ROW comes the newest row, and after the oldest comes NO_ROW."""
    return int(index.links[row + 1, _OLDER]) - 1


@inlined
def remove_oldest(index: Index, rows: Structs) -> int:
    row = next_newer(index, NO_ROW)
    remove(index, rows, row)
    return row


@inlined
def remove(index: Index, rows: Structs, row: int) -> None:
    _unlink(index, row)
    _empty_bucket(index, rows, row)


@inlined
def change_key(index: Index, rows: Structs, row: int, key: np.uint64) -> None:
    """The row keeps its place in the order."""
    _empty_bucket(index, rows, row)
    rows[row]["key"] = key
    index.buckets[_bucket_of(index, rows, key)] = row


@inlined
def _empty_bucket(index: Index, rows: Structs, row: int) -> None:
    """Later keys close the gap, so that probes stay short however many leave."""
    gap = _bucket_of(index, rows, rows[row]["key"])
    bucket, size = _after(index, gap), len(index.buckets)
    while index.buckets[bucket] != NO_ROW:
        home = _home(index, rows[index.buckets[bucket]]["key"])
        if (bucket - home) % size >= (bucket - gap) % size:
            index.buckets[gap], gap = index.buckets[bucket], bucket
        bucket = _after(index, bucket)
    index.buckets[gap] = NO_ROW


@kernel
def _fill_buckets(index: Index, rows: Structs, count: int) -> None:
    for row in range(count):
        if row + _FETCHED_AHEAD < count:
            prefetch_bucket(index, rows[row + _FETCHED_AHEAD]["key"])
        if rows[row]["key"]:
            bucket = _home(index, rows[row]["key"])
            while index.buckets[bucket] != NO_ROW:
                bucket = _after(index, bucket)
            index.buckets[bucket] = row


def index_of(rows: Structs, count: int, links: Int32s, buckets_per_row: float = 2.0) -> Index:
    """An index of the first `count` rows, with room for all of them. It takes `links` over."""
    links.resize((len(rows) + 1, 2), refcheck=False)
    index = Index(np.full(int(buckets_per_row * len(rows)) + 1, NO_ROW, np.int32), links)
    _fill_buckets(index, rows, count)
    return index


@kernel
def _link_all(index: Index, order: Int64s) -> None:
    for row in order:
        _link_as_newest(index, row)


def links_of(order: Int64s, count: int) -> Int32s:
    """For a table of `count` rows, of which these are in use, the oldest first."""
    links = np.zeros((count + 1, 2), np.int32)
    _link_all(Index(np.zeros(0, np.int32), links), order)
    return links
