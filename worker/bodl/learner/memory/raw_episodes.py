"""The raw features of the episodic memory's records, for `rehearsal.py`.

The memory keeps inputs. They go stale when the columns' means move, as they do when the classes
change.
"""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Doubles, Keys
from bodl.native.jit import inlined
from bodl.native.ragged import RaggedRows, empty_rows, has_space, rewrite, with_space

MOST_FEATURES = 100  # Wider records are rehearsed from their inputs, which take far less space.


class RawEpisodes(NamedTuple):
    """A row for each of the episodic memory's."""

    keys: RaggedRows
    values: RaggedRows


RAW_ITEMS = {"keys": np.uint64, "values": np.float64}


def new_raw_episodes(count: int) -> RawEpisodes:
    return RawEpisodes(*(empty_rows(count, np.dtype(item)) for item in RAW_ITEMS.values()))


def with_space_for_one(raw: RawEpisodes) -> RawEpisodes:
    if not len(raw.keys.lengths):
        return raw
    return RawEpisodes(*(with_space(rows, MOST_FEATURES) for rows in raw))


@inlined
def is_full(raw: RawEpisodes) -> bool:
    fits = has_space(raw.keys, MOST_FEATURES) and has_space(raw.values, MOST_FEATURES)
    return len(raw.keys.lengths) > 0 and not fits


@inlined
def keep_raw(raw: RawEpisodes, episode: int, keys: Keys, values: Doubles) -> None:
    count = len(keys) if len(keys) <= MOST_FEATURES else 0
    kept_keys, kept_values = rewrite(raw.keys, episode, count), rewrite(raw.values, episode, count)
    for entry in range(count):
        kept_keys[entry], kept_values[entry] = keys[entry], values[entry]
