"""Two models' tables as one, for models that are put together.

A key that only one table knows keeps its row. For one that both know, the rows are blended, which
approximates the row that a single table would have had. Where one of the two is only a copy from
when a table was split, the other has all that it says, and stands alone.
"""

from collections.abc import Mapping

import numpy as np

from bodl.core.features.history.aggregate import Candidate, Twins
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.features.history.aggregates.arrivals import merge_gaps
from bodl.core.features.history.aggregates.labels import (
    MOST_TALLIES,
    STREAM_LABELS,
    merged_tallies,
)
from bodl.core.features.history.budget import Seat
from bodl.core.features.history.fading import SPANS_MS
from bodl.core.features.history.table import CHANGED, ENTITY, Rows, by_name, rows_of, widened
from bodl.native.arrays import Doubles, Flags, Int64s, Structs

Homes = Mapping[tuple[Candidate, int], Seat]  # By the tag of the rows that hold the seat's cell.
_Arrays = tuple[Structs, ...]  # Heads, cells, tallies and tags.


def combined(
    ours: Rows,
    our_homes: Homes,
    theirs: Rows,
    their_homes: Homes,
    class_indexes: Int64s,
    splits_ms: tuple[int, int],
) -> Rows:
    """Every cell of the result is its seat's, whenever that began.

    Beyond the bound, the keys that were seen least recently are left out.
    """
    own = _laid_out(ours, our_homes, our_homes, ours)
    other = _laid_out(theirs, their_homes, our_homes, ours)
    tallies = other[2]
    used = tallies["count"] > 0
    tallies["label"][used] = class_indexes[tallies["label"][used]]
    tallies[tallies["label"] < 0] = 0
    _, in_own, in_other = np.intersect1d(own[0]["key"], other[0]["key"], return_indices=True)
    a, b = _at(own, in_own), _at(other, in_other)
    b_is_copy = _is_copy(b[0], a[0], splits_ms[1])
    a_is_copy = _is_copy(a[0], b[0], splits_ms[0]) & ~b_is_copy
    for array, blend, a_rows, b_rows in zip(own, _blended(a, b, our_homes), a, b, strict=True):
        blend[a_is_copy], blend[b_is_copy] = b_rows[a_is_copy], a_rows[b_is_copy]
        array[in_own] = blend
    both = [np.concatenate((a, np.delete(b, in_other, 0))) for a, b in zip(own, other, strict=True)]
    kept = np.lexsort((both[0]["seen"], both[0]["last_ms"]))[-ours.limit :]
    heads, *others = (array[kept].copy() for array in both)
    heads["seen"] = np.arange(1, len(kept) + 1)
    ours.sizes["evictions"] += len(both[0]) - len(kept)
    rows = rows_of(ours.limit, ours.sizes, heads, *others)
    rows.changed[:] = CHANGED
    return rows


def _is_copy(heads: Structs, others: Structs, split_ms: int) -> Flags:
    """Whether each row has had no event since the split, and the other began as the same row."""
    is_idle = (heads["last_ms"] > 0) & (heads["last_ms"] <= split_ms)
    is_kin = (heads["first_ms"] == others["first_ms"]) & (heads["events"] <= others["events"])
    return np.asarray(is_idle & is_kin)


def _at(arrays: _Arrays, indexes: Int64s) -> _Arrays:
    return tuple(array[indexes] for array in arrays)


def _has_tag(tags: Structs, tag: int) -> Flags:
    """A row with no tag has only cells that were in the same places for every field."""
    return np.isin(tags["tag"], (tag, 0))


def _laid_out(rows: Rows, homes: Homes, new_homes: Homes, like: Rows) -> _Arrays:
    """A copy, with each cell that is in use in its new place."""
    heads, cells, tallies, tags = (it[: rows.count].copy() for it in by_name(rows).values())
    moved = np.zeros((rows.count, like.cells.shape[1]), cells.dtype)
    for (candidate, tag), seat in homes.items():
        new = new_homes.get((candidate, tag))
        if new and AGGREGATES[candidate.family].cell.itemsize == cells.itemsize:
            chosen = _has_tag(tags, tag) & (heads["seen"] > seat.since)
            moved[chosen, new.place] = cells[chosen, seat.place]
    return heads, moved, widened(tallies, like.tallies.shape[1]), tags


def _blended(a: _Arrays, b: _Arrays, homes: Homes) -> _Arrays:
    heads, cells, tallies, tags = (array.copy() for array in a)
    tags["tag"] = np.maximum(a[3]["tag"], b[3]["tag"])
    firsts = np.stack((a[0]["first_ms"], b[0]["first_ms"]))  # 0 is unknown.
    lasts = np.stack((a[0]["last_ms"], b[0]["last_ms"]))
    heads["first_ms"] = np.where(firsts.all(axis=0), firsts.min(axis=0), firsts.sum(axis=0))
    heads["last_ms"] = np.where(lasts.all(axis=0), lasts.max(axis=0), lasts.sum(axis=0))
    heads["events"] = np.minimum(a[0]["events"].astype(np.int64) + b[0]["events"], 2**31 - 1)
    if heads.dtype == ENTITY:
        merge_gaps(heads, a[0], b[0])
        tallies = merged_tallies(heads, (a[0], a[2]), (b[0], b[2]))
    is_newer = (lasts[0] >= lasts[1])[:, None]
    newer, older = np.where(is_newer, a[1], b[1]), np.where(is_newer, b[1], a[1])
    fading = np.exp(-np.abs(lasts[0] - lasts[1])[:, None] / np.array(SPANS_MS))
    for (candidate, tag), seat in homes.items():
        aggregate, chosen = AGGREGATES[candidate.family], _has_tag(tags, tag)
        if aggregate.cell.itemsize == cells.itemsize:
            twins = (it[chosen, seat.place].view(aggregate.cell) for it in (newer, older))
            merged = aggregate.merge(Twins(next(twins), next(twins), fading[chosen]))
            cells[chosen, seat.place] = merged.view(cells.dtype)
    return heads, cells, tallies, tags


def add_classes(stream: Structs, ours: Doubles, theirs: Doubles, class_indexes: Int64s) -> None:
    known = class_indexes >= 0
    ours[class_indexes[known]] += theirs[: len(known)][known]
    while ours.sum() >= STREAM_LABELS:
        ours /= 2
    stream["label_total"], stream["usual_class"] = ours.sum(), ours.argmax() if len(ours) else 0
    if len(ours) > MOST_TALLIES:
        stream["common_classes"] = np.argsort(-ours, kind="stable")[:MOST_TALLIES]
    else:
        stream["common_classes"] = range(MOST_TALLIES)
