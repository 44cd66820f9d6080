"""Totals over the latest steps, however many of them are asked for.

Steps are summed in blocks, and older blocks are merged in pairs. So the memory grows with the
logarithm of the stream's length, and a window's edge is known to within a part of its length.
"""

from collections.abc import Iterator

import numpy as np

from bodl.native.arrays import Arrays, Doubles, Floats, Int64s, grown

BLOCK_STEPS = 128
_LARGEST_BLOCK = BLOCK_STEPS << 17  # Larger ones would lose counts in 32-bit floats.
_FEW_BLOCKS = 8


class RecentTotals:
    """Each block is a table with a row for each track. Blocks are listed from the newest."""

    def __init__(self, width: int, blocks_of_a_size: int) -> None:
        self._blocks_of_a_size = blocks_of_a_size
        self._blocks: list[Floats] = [np.zeros((0, width), np.float32)]  # The first is open.
        self._sizes = [0]
        self._closed = 0

    def fill(self, steps: Int64s, tracks: int) -> Iterator[tuple[Floats, Int64s]]:
        """Gives the steps in runs, each with the block to which the caller must add it."""
        if tracks > len(self._blocks[0]):
            self._blocks = [grown(block, tracks) for block in self._blocks]
        while len(steps):
            space = BLOCK_STEPS - self._sizes[0]
            run, steps = steps[:space], steps[space:]
            yield self._blocks[0], run
            self._sizes[0] += len(run)
            if len(run) == space:
                self._close()

    def _close(self) -> None:
        blocks, sizes, kept = self._blocks, self._sizes, self._blocks_of_a_size
        first = 0
        while sizes[first + kept + 1 : first + kept + 2] == [sizes[first]]:
            first += kept
            if sizes[first] == _LARGEST_BLOCK:
                del blocks[-1], sizes[-1]
                break
            blocks[first] += blocks.pop(first + 1)
            sizes[first] += sizes.pop(first + 1)
        blocks.insert(0, np.zeros_like(blocks[0]))
        sizes.insert(0, 0)
        self._closed += 1

    @property
    def version(self) -> tuple[int, int, int]:
        """Changes whenever `read` would."""
        return self._closed, self._sizes[0] * (self._closed < _FEW_BLOCKS), len(self._blocks[0])

    def read(self) -> tuple[Floats, Int64s]:
        """The blocks and their sizes. The open one counts only while there are few."""
        first = int(self._closed >= _FEW_BLOCKS)
        return np.array(self._blocks[first:]), np.array(self._sizes[first:])

    def stored(self, name: str) -> Arrays:
        counts = np.array([self._closed, *self._sizes], np.int64)
        return {f"{name}.blocks": np.array(self._blocks), f"{name}.counts": counts}

    def restore(self, name: str, arrays: Arrays) -> None:
        self._blocks = [block.copy() for block in arrays[f"{name}.blocks"]]
        self._closed, *self._sizes = arrays[f"{name}.counts"].tolist()


def shares_within(sizes: Int64s, steps: int) -> Doubles:
    """How much of each block lies among so many of the latest steps."""
    shares: Doubles = np.clip((steps - (sizes.cumsum() - sizes)) / np.maximum(sizes, 1), 0, 1)
    return shares


def fading(sizes: Int64s, steps: float) -> Doubles:
    """A weight for each block, which falls by a factor of e with every so many steps of age."""
    weights: Doubles = np.exp((sizes / 2 - sizes.cumsum()) / steps)
    return weights
