"""The records that the trees are fitted on, with their features as they were seen.

Between refits, rows are only added. So the rows of a fit that is under way stay as they are.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.trees.tags import WIDEST, Tags, clipped, is_seen, tag_of
from bodl.native.arrays import Doubles, Floats, Keys, Structs, struct_of
from bodl.native.jit import inlined, kernel
from bodl.native.random import draw, new_generator
from bodl.native.signatures import OWNERS

_MOST_ROWS, _MOST_VALUES = 30_000, 4_000_000  # Of a fit.
_DRAWS = 2**30

ROW = np.dtype(
    [
        ("offer", np.int64),  # How many records had been offered before it.
        ("event", np.int64),  # Its number in the order of prediction.
        ("delay", np.int64),  # The events that came between it and its label.
        ("label", np.int32),
        ("weight", np.float32),
        ("chance", np.float32),  # With which it is in the sample.
        ("draw", np.float32),  # Even between 0 and its chance.
        (
            "is_open",
            np.bool_,
        ),  # Its event still waits, and the label is what has been heard so far.
        OWNERS,
    ],
    align=True,
)
SIZES = struct_of(np.int64, "rows", "width", "offers")


class TreeSample(NamedTuple):
    sizes: Structs  # One struct.
    generator: Keys
    chances: Floats  # By class, of being added. A class beyond these has 1.
    rows: Structs
    tags: Tags  # [row, entry]. They are 0 past the last entry.
    values: Floats  # [row, entry]


def new_sample(seed: int) -> TreeSample:
    table = np.zeros(0, ROW), np.zeros((0, 0), np.uint32), np.zeros((0, 0), np.float32)
    return TreeSample(np.zeros(1, SIZES), new_generator(seed), np.zeros(0, np.float32), *table)


@inlined
def fitted_rows(width: int) -> int:
    return min(_MOST_ROWS, _MOST_VALUES // max(width, 1))


@inlined
def most_rows(width: int) -> int:
    return fitted_rows(width) * 3 // 2


@inlined
def can_offer(sample: TreeSample, width: int) -> bool:
    """Whether the arrays can take a record with so many features."""
    has_row = sample.sizes[0]["rows"] < len(sample.rows)
    return width > WIDEST or bool(has_row and width <= sample.values.shape[1])


def with_shape(sample: TreeSample, rows: int, width: int) -> TreeSample:
    """New arrays with this capacity. No result depends on it."""
    count, used, _ = sample.sizes[0].tolist()
    table = np.zeros(rows, ROW), np.zeros((rows, width), np.uint32), np.zeros((rows, width), "f4")
    table[0][:count] = sample.rows[:count]
    for new, old in zip(table[1:], (sample.tags, sample.values), strict=True):
        new[:count, :used] = old[:count, :used]
    return sample._replace(rows=table[0], tags=table[1], values=table[2])


def with_room_for(sample: TreeSample, width: int) -> TreeSample:
    count, used, _ = sample.sizes[0].tolist()
    rows = max(min(2 * count + 256, most_rows(max(used, width))), count + 1)
    return with_shape(sample, rows, max(width + width // 16, sample.values.shape[1]))


@inlined
def chance_of(sample: TreeSample, label: int) -> float:
    return float(sample.chances[label]) if label < len(sample.chances) else 1.0


@inlined
def even_draw(generator: Keys) -> float:
    return draw(generator, _DRAWS) / _DRAWS


@inlined
def find_row(sample: TreeSample, offer: int) -> int:
    """Its number, or -1 if it has left the sample."""
    low, count = 0, int(sample.sizes[0]["rows"])
    high = count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sample.rows[middle]["offer"] < offer else (low, middle)
    return low if low < count and sample.rows[low]["offer"] == offer else -1


@kernel
def offer(sample: TreeSample, keys: Keys, values: Doubles, offered: Structs) -> None:
    """Add the record if its draw is below its chance. `offered` is one row, but for its `offer`."""
    sizes, width = sample.sizes[0], 0
    offered[0]["offer"], number = sizes["offers"], sizes["rows"]
    sizes["offers"] += 1
    if offered[0]["draw"] >= offered[0]["chance"]:
        return
    for entry in range(len(keys)):
        if is_seen(keys[entry], values[entry]):
            sample.tags[number, width] = tag_of(keys[entry])
            sample.values[number, width] = clipped(values[entry])
            width += 1
    sample.rows[number] = offered[0]
    sizes["rows"], sizes["width"] = number + 1, max(sizes["width"], width)
