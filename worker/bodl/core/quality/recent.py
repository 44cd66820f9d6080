"""Totals over the latest steps, however many of them are asked for.

Steps are summed in blocks, and older blocks are merged in pairs. So the memory grows with the
logarithm of the stream's length, and a window's edge is known to within a part of its length.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bodl.core.quality.certainty import clumping_in, ends_of, period_of
from bodl.core.quality.figures import Period
from bodl.native.arrays import Arrays, Doubles, Floats, Int64s, grown
from bodl.read.batch import NO_TIME

BLOCK_STEPS = 128
_LARGEST_BLOCK = BLOCK_STEPS << 17  # Larger ones would lose counts in 32-bit floats.
_FEW_BLOCKS = 8

# Of tables of sums: for each track, the part and the whole of the share whose clumping matters.
ShareOf = Callable[[Floats], tuple[Floats, Floats]]


class Blocks(NamedTuple):
    """From the newest. Each method takes how much of each block lies in the window."""

    sums: Floats  # [block, track, sum]
    sizes: Int64s
    squares: Doubles  # [block, track]: what `clumping_in` takes.
    ends_ms: Int64s  # [block]: the times of its first event and its last.
    share_of: ShareOf

    def summed(self, shares: Doubles, tracks: int | slice | list[int]) -> Doubles:
        return np.tensordot(shares, self.sums[:, tracks], 1)

    def clumping(self, shares: Doubles, track: int) -> float:
        part, whole = (float(shares @ it) for it in self.share_of(self.sums[:, track]))
        return clumping_in(part, whole, shares @ self.squares[:, track], float(shares @ self.sizes))

    def period(self, shares: Doubles) -> Period:
        within = np.flatnonzero(shares * self.sizes)
        if not len(within):
            return None, None
        (*firsts, first), lasts = self.ends_ms[within].T.tolist()
        if first != NO_TIME:
            first += round((lasts[-1] - first) * (1 - shares[within[-1]]))
        return period_of(min([*firsts, first]), max(lasts))


class RecentTotals:
    """Each block is a table with a row for each track. Blocks are listed from the newest."""

    def __init__(self, width: int, share_of: ShareOf, blocks_of_a_size: int) -> None:
        self._share_of, self._blocks_of_a_size = share_of, blocks_of_a_size
        self._blocks: list[Floats] = [np.zeros((0, width), np.float32)]  # The first is open.
        self._sizes = [0]
        # Of the open block, these two are worked out when they are needed.
        self._squares: list[Doubles] = [np.zeros((0, 3))]
        self._ends_ms = [(NO_TIME, NO_TIME)]
        self._open_times_ms = np.full(BLOCK_STEPS, NO_TIME)
        self._closed = 0

    def fill(self, steps: Int64s, tracks: int, times_ms: Int64s) -> Iterator[tuple[Floats, Int64s]]:
        """Gives the steps in runs, each with the block to which the caller must add it."""
        if tracks > len(self._blocks[0]):
            self._blocks = [grown(block, tracks) for block in self._blocks]
            self._squares = [grown(squares, tracks) for squares in self._squares]
        while len(steps):
            size = self._sizes[0]
            run, steps = steps[: BLOCK_STEPS - size], steps[BLOCK_STEPS - size :]
            yield self._blocks[0], run
            self._sizes[0] += len(run)
            self._open_times_ms[size : size + len(run)] = times_ms[run]
            if self._sizes[0] == BLOCK_STEPS:
                self._close()

    def _of_open_block(self) -> tuple[Doubles, tuple[int, int]]:
        part, whole = np.array(self._share_of(self._blocks[0]), np.float64)
        squares = np.array([part * part, part * whole, whole * whole]).T
        return squares, ends_of(self._open_times_ms[: max(self._sizes[0], 1)])

    def _close(self) -> None:
        blocks, sizes, squares, ends = self._blocks, self._sizes, self._squares, self._ends_ms
        squares[0], ends[0] = self._of_open_block()
        first, kept = 0, self._blocks_of_a_size
        while sizes[first + kept + 1 : first + kept + 2] == [sizes[first]]:
            first += kept
            if sizes[first] == _LARGEST_BLOCK:
                del blocks[-1], sizes[-1], squares[-1], ends[-1]
                break
            blocks[first] += blocks.pop(first + 1)
            sizes[first] += sizes.pop(first + 1)
            squares[first] += squares.pop(first + 1)
            both = *ends[first], *ends.pop(first + 1)
            ends[first] = min(both), max(both)
        blocks.insert(0, np.zeros_like(blocks[0]))
        sizes.insert(0, 0)
        squares.insert(0, np.zeros_like(squares[0]))
        ends.insert(0, (NO_TIME, NO_TIME))
        self._closed += 1

    @property
    def version(self) -> tuple[int, int, int]:
        """Changes whenever `read` would."""
        return self._closed, self._sizes[0] * (self._closed < _FEW_BLOCKS), len(self._blocks[0])

    def read(self) -> Blocks:
        """The open block counts only while there are few."""
        squares, ends = np.array(self._squares), np.array(self._ends_ms, np.int64)
        squares[0], ends[0] = self._of_open_block()
        first = int(self._closed >= _FEW_BLOCKS)
        sums, sizes = np.array(self._blocks[first:]), np.array(self._sizes[first:])
        return Blocks(sums, sizes, squares[first:], ends[first:], self._share_of)

    def stored(self, name: str) -> Arrays:
        return {
            f"{name}.blocks": np.array(self._blocks),
            f"{name}.counts": np.array([self._closed, *self._sizes], np.int64),
            f"{name}.squares": np.array(self._squares),
            f"{name}.ends_ms": np.array(self._ends_ms, np.int64),
            f"{name}.open_times_ms": self._open_times_ms.copy(),
        }

    def restore(self, name: str, arrays: Arrays) -> None:
        self._blocks = [block.copy() for block in arrays[f"{name}.blocks"]]
        self._closed, *self._sizes = arrays[f"{name}.counts"].tolist()
        self._squares = [squares.copy() for squares in arrays[f"{name}.squares"]]
        self._ends_ms = list(map(tuple, arrays[f"{name}.ends_ms"].tolist()))
        self._open_times_ms = arrays[f"{name}.open_times_ms"].copy()


def shares_within(sizes: Int64s, steps: int) -> Doubles:
    """How much of each block lies among so many of the latest steps."""
    shares: Doubles = np.clip((steps - (sizes.cumsum() - sizes)) / np.maximum(sizes, 1), 0, 1)
    return shares


def fading(sizes: Int64s, steps: float) -> Doubles:
    """A weight for each block, which falls by a factor of e with every so many steps of age."""
    weights: Doubles = np.exp((sizes / 2 - sizes.cumsum()) / steps)
    return weights
