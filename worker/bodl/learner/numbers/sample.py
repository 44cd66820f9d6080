"""The labelled records that the trees are fitted on, with their features as they were seen.

Between refits, rows are only added. So the rows of a fit that is under way stay as they are.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.trees.tags import WIDEST, Tags, clipped, is_seen, tag_of
from bodl.native.arrays import Doubles, Floats, Keys, Structs, struct_of
from bodl.native.jit import inlined
from bodl.native.signatures import OWNERS

# The trees also see where the stream stood: the median of its last few labels, and of many.
CONTEXT_SPANS = (32, 512)
CONTEXT = len(CONTEXT_SPANS)
_MOST_ROWS, _MOST_VALUES = 60_000, 6_000_000  # Of a fit.
_LONGEST_SPAN = 1_000_000

ROW = np.dtype([("event", np.int64), *((it, float) for it in ("number", "weight", "draw")), OWNERS])
SIZES = struct_of(np.int64, "rows", "width", "offers")


class NumberSample(NamedTuple):
    sizes: Structs  # One struct.
    chance: Doubles  # One number: of being added.
    rows: Structs
    tags: Tags  # [row, entry]. They are 0 past the last entry.
    values: Floats


def new_sample() -> NumberSample:
    table = np.zeros(0, ROW), np.zeros((0, 0), np.uint32), np.zeros((0, 0), np.float32)
    return NumberSample(np.zeros(1, SIZES), np.ones(1), *table)


@inlined
def context_key(place: int) -> np.uint64:
    return np.uint64(place + 1) << np.uint64(34)


def fitted_rows(sample: NumberSample) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // max(int(sample.sizes[0]["width"]), 1))


def is_full(sample: NumberSample) -> bool:
    return bool(sample.sizes[0]["rows"] >= fitted_rows(sample) * 3 // 2)


def with_room_for(sample: NumberSample, records: int, features: int) -> NumberSample:
    """No result depends on its capacity."""
    count, used, _ = sample.sizes[0].tolist()
    (rows, width), needed = sample.values.shape, min(features, WIDEST) + CONTEXT
    if count + records <= rows and needed <= width:
        return sample
    rows = rows if count + records <= rows else (count + records) * 5 // 4
    width = width if needed <= width else needed + needed // 16
    table = np.zeros(rows, ROW), np.zeros((rows, width), np.uint32), np.zeros((rows, width), "f4")
    table[0][:count] = sample.rows[:count]
    for new, old in zip(table[1:], (sample.tags, sample.values), strict=True):
        new[:count, :used] = old[:count, :used]
    return NumberSample(sample.sizes, sample.chance, *table)


@inlined
def _draw(event: int) -> float:
    """An event always has the same one, so a correction gets in if its first label did."""
    mixed = np.uint64(event + 1) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return float(mixed >> np.uint64(11)) / 2.0**53


@inlined
def offer(sample: NumberSample, keys: Keys, values: Doubles, context: Doubles, event: int) -> int:
    """The record's row, whose label the caller fills in, or -1 if it is not drawn."""
    sizes, width = sample.sizes[0], CONTEXT
    sizes["offers"] += 1
    if _draw(event) >= sample.chance[0]:
        return -1
    at = int(sizes["rows"])
    for place in range(CONTEXT):
        sample.tags[at, place], sample.values[at, place] = (
            tag_of(context_key(place)),
            context[place],
        )
    for entry in range(len(keys)):
        if is_seen(keys[entry], values[entry]):
            sample.tags[at, width] = tag_of(keys[entry])
            sample.values[at, width] = clipped(values[entry])
            width += 1
    sample.rows[at]["event"], sample.rows[at]["draw"] = event, _draw(event)
    sizes["rows"], sizes["width"] = at + 1, max(sizes["width"], width)
    return at


def relevance(rows: Structs) -> Doubles:
    """1 for the newest event. A quarter for the first one or, at the latest, a million back."""
    newest = int(rows["event"].max())
    closeness = 1 / (1 + (newest - rows["event"]) / min(newest + 1, _LONGEST_SPAN))
    squared: Doubles = closeness * closeness
    return squared


def thinned(sample: NumberSample) -> NumberSample:
    """Cut to the size of a fit, in favour of new rows. The same sample if no row has to go."""
    count, width, _ = sample.sizes[0].tolist()
    rows, room = sample.rows[:count], fitted_rows(sample)
    # Of an event's rows, the last has its corrected label.
    kept = np.sort(count - 1 - np.unique(rows["event"][::-1], return_index=True)[1])
    if len(kept) > room:
        ranks = (rows["draw"] / relevance(rows))[kept]
        order = np.argsort(ranks, kind="stable")
        kept, sample.chance[0] = np.sort(kept[order[:room]]), min(ranks[order[room]], 1.0)
    if len(kept) == count:
        return sample
    tags = sample.tags[kept, :width]
    sample.sizes["rows"], sample.sizes["width"] = len(kept), tags.any(axis=0).sum()
    return NumberSample(sample.sizes, sample.chance, rows[kept], tags, sample.values[kept, :width])
