"""Which input index each numeric feature and each category has. It changes only with a label.

Indexes go out in order of first appearance, so a feature's name has no effect on any result. When
they run out, one that has long been unused is handed over.
"""

from typing import NamedTuple

import numpy as np

from bodl.learner.inputs.scaling import SCALE_FIELDS
from bodl.learner.inputs.whitening import new_whitening
from bodl.learner.trees.tags import TAG_SHIFT, tag_of
from bodl.native.arrays import Floats, Int32s, Int64s, Keys, Struct, Structs, grown, struct_of
from bodl.native.jit import inlined, kernel
from bodl.read.batch import is_category

BINS = 12
EXTRA_INPUTS = 2 + BINS  # Those that follow an expanded column's own: change, residual and bins.
MOST_EXPANDED = 64
_NARROW_RECORD = 100  # Wider records are images or embeddings, where bins cost more than they give.
_FREELY_ADMITTED = 512  # Past this many columns, a category must come twice to be let in.
_SELECTIVE_SIGHTINGS = 4  # Where another voter learns the categories that are left out.
_IDLE_STEPS_PER_COLUMN = 8  # There, a category replaces only a column unused for limit * this.
_CANDIDATES = 4096
_EVICTION_SAMPLE = 8
UNKNOWN = -1

COLUMN = np.dtype(
    [
        ("key", np.uint64),  # 0 at an extra input.
        ("next", np.int32),  # In the same hash bucket.
        ("axis", np.int16),  # For the neighbours' sketch.
        ("expanded", np.bool_),
        ("rank", np.int8),  # Among the expanded columns.
        ("last_step", np.int64),
        ("first_step", np.int64),
        ("trend", np.float32),  # A fast running mean of the scaled value.
        ("change_square", np.float32),
        *SCALE_FIELDS,
    ],
    align=True,
)
SIZES = struct_of(np.int64, "inputs", "columns", "expanded", "cursor")


class Vocabulary(NamedTuple):
    limit: int
    expands: bool
    selective: bool
    sizes: Structs  # One struct.
    columns: Structs  # By index.
    candidates: Keys
    whitening: Floats
    # Rebuilt whenever the capacity changes. Not state.
    buckets: Int32s
    values: Floats  # By index: the record being encoded.
    filled: Int64s  # A bit per index: which of `values` are set.


def new_vocabulary(limit: int, expands: bool, selective: bool = False) -> Vocabulary:
    sizes, candidates = np.zeros(1, SIZES), np.zeros(_CANDIDATES, np.uint64)
    arrays = sizes, np.zeros(0, COLUMN), candidates, new_whitening()
    return Vocabulary(limit, expands, selective, *arrays, *_unlinked(0))


def _unlinked(input_size: int) -> tuple[Int32s, Floats, Int64s]:
    buckets = np.full(4 << max(input_size, 32).bit_length(), UNKNOWN, np.int32)
    return buckets, np.zeros(input_size, np.float32), np.zeros(input_size // 64 + 1, np.int64)


def with_capacity(vocabulary: Vocabulary, input_size: int) -> Vocabulary:
    buckets, values, filled = _unlinked(input_size)
    columns = grown(vocabulary.columns, input_size)
    vocabulary = vocabulary._replace(columns=columns, buckets=buckets, values=values, filled=filled)
    _link_all(vocabulary)
    return vocabulary


@inlined
def _bucket(vocabulary: Vocabulary, key: np.uint64) -> int:
    return int(np.int64(key >> np.uint64(TAG_SHIFT))) & (len(vocabulary.buckets) - 1)


@inlined
def _link(vocabulary: Vocabulary, index: int) -> None:
    bucket = _bucket(vocabulary, vocabulary.columns[index]["key"])
    vocabulary.columns[index]["next"] = vocabulary.buckets[bucket]
    vocabulary.buckets[bucket] = index


@inlined
def _unlink(vocabulary: Vocabulary, index: int) -> None:
    columns = vocabulary.columns
    bucket = _bucket(vocabulary, columns[index]["key"])
    earlier = vocabulary.buckets[bucket]
    if earlier == index:
        vocabulary.buckets[bucket] = columns[index]["next"]
        return
    while columns[earlier]["next"] != index:
        earlier = columns[earlier]["next"]
    columns[earlier]["next"] = columns[index]["next"]


@kernel
def _link_all(vocabulary: Vocabulary) -> None:
    for index in range(len(vocabulary.columns)):
        if vocabulary.columns[index]["key"]:
            _link(vocabulary, index)


@inlined
def find(vocabulary: Vocabulary, key: np.uint64) -> int:
    index = int(vocabulary.buckets[_bucket(vocabulary, key)])
    while index != UNKNOWN and vocabulary.columns[index]["key"] != key:
        index = int(vocabulary.columns[index]["next"])
    return index


@inlined
def find_tag(vocabulary: Vocabulary, tag: np.uint32) -> int:
    """Of keys with one tag, the lowest index: the order within a bucket is not state."""
    found, key = UNKNOWN, np.uint64(tag) >> np.uint64(2) << np.uint64(TAG_SHIFT)
    index = int(vocabulary.buckets[_bucket(vocabulary, key)])
    while index != UNKNOWN:
        if tag_of(vocabulary.columns[index]["key"]) == tag and (found == UNKNOWN or index < found):
            found = index
        index = int(vocabulary.columns[index]["next"])
    return found


@inlined
def input_size_needed(vocabulary: Vocabulary, newcomers: int) -> int:
    """The capacity that is sure to hold so many more features."""
    sizes = vocabulary.sizes[0]
    columns = min(newcomers, vocabulary.limit - sizes["columns"])
    expanded = min(columns, MOST_EXPANDED - sizes["expanded"]) if vocabulary.expands else 0
    return int(sizes["inputs"] + columns + expanded * EXTRA_INPUTS)


@inlined
def _came_before(vocabulary: Vocabulary, key: np.uint64, times: int) -> bool:
    """Whether it came so many times lately. A candidate's low bits count its returns."""
    place = int(np.int64(key >> np.uint64(40))) % _CANDIDATES
    added = vocabulary.candidates[place] ^ key
    before = int(np.int64(added)) // 2 + 1 if added < np.uint64(2 * times) else 0
    vocabulary.candidates[place] = key ^ np.uint64(2 * min(before, times - 1))
    return before == times


@inlined
def _stalest(vocabulary: Vocabulary, step: int) -> int:
    """Among the next few columns, the longest unused, if it was last used before the step."""
    sizes = vocabulary.sizes[0]
    stalest, oldest_step = UNKNOWN, step
    for _ in range(_EVICTION_SAMPLE):
        index = sizes["cursor"]
        column = vocabulary.columns[index]
        sizes["cursor"] = (index + 1 + column["expanded"] * EXTRA_INPUTS) % sizes["inputs"]
        if column["last_step"] < oldest_step:
            stalest, oldest_step = index, column["last_step"]
    return stalest


@inlined
def _start_column(column: Struct, key: np.uint64, step: int) -> None:
    column["key"] = key
    column["first_step"] = column["last_step"] = step
    column["seen"] = column["non_zero"] = column["count"] = column["far_streak"] = 0
    column["origin"] = column["mean"] = column["variance"] = column["gain"] = column["lift"] = 0
    column["last_far"] = column["former_variance"] = 0
    column["scaled_zero"] = column["density"] = column["trend"] = column["change_square"] = 0


@kernel
def admit(vocabulary: Vocabulary, key: np.uint64, record_width: int, step: int) -> int:
    """Give a feature an index, or refuse it for now. The caller ensures the capacity."""
    sizes = vocabulary.sizes[0]
    full = sizes["columns"] == vocabulary.limit
    choosy = full or (is_category(key) and sizes["columns"] >= _FREELY_ADMITTED)
    selective = vocabulary.selective and is_category(key)
    if choosy and not _came_before(vocabulary, key, _SELECTIVE_SIGHTINGS - 1 if selective else 1):
        return UNKNOWN
    if full:
        index = _stalest(vocabulary, step - selective * _IDLE_STEPS_PER_COLUMN * vocabulary.limit)
        if index == UNKNOWN:
            return UNKNOWN
        _unlink(vocabulary, index)
    else:
        index = sizes["inputs"]
        expanded = (
            vocabulary.expands
            and not is_category(key)
            and record_width <= _NARROW_RECORD
            and sizes["expanded"] < MOST_EXPANDED
        )
        vocabulary.columns[index]["expanded"] = expanded
        vocabulary.columns[index]["axis"] = sizes["columns"] % 2**15
        vocabulary.columns[index]["rank"] = sizes["expanded"]
        sizes["columns"] += 1
        sizes["expanded"] += expanded
        sizes["inputs"] += 1 + expanded * EXTRA_INPUTS
    _start_column(vocabulary.columns[index], key, step)
    _link(vocabulary, index)
    return index
