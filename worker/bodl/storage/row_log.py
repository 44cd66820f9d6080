"""Stores a large table by what has changed.

Each save writes the rows that changed, and as many again from a sweep that goes round the table.
Once the sweep has gone round since a save, every row has a newer copy, and that save's blocks are
dropped. So a save costs what changed, and the log stays within about twice the table.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy

from bodl.errors import SnapshotError
from bodl.native.arrays import Arrays, Flags, Int64s
from bodl.native.byte_rows import bytes_of, copy_rows
from bodl.native.resizing import allow_resizing_in_place
from bodl.storage.blocks import BLOCK_BYTES, BlockStore


def _row_bytes(array: Any) -> int:
    return int(math.prod(array.shape[1:]) * array.itemsize)


def _layout(table: Arrays) -> dict[str, str]:
    return {name: str(array.dtype.descr) for name, array in table.items()}


class RowLog:
    """A table is arrays with the same first axis. Their second axes may grow, with zeros."""

    def __init__(self, blocks: BlockStore) -> None:
        self._blocks = blocks
        self._sweep = [0, 0]  # Rounds completed, and the next row.
        self._saves: list[tuple[list[int], list[str]]] = []  # The sweep after each, and its blocks.

    @property
    def block_names(self) -> list[str]:
        return [name for _, names in self._saves for name in names]

    def clear(self) -> None:
        self._sweep, self._saves = [0, 0], []

    def save(self, table: Arrays, count: int, changed: Int64s) -> dict[str, Any] | None:
        """The facts that `load` needs. None if the table is small enough for the snapshot."""
        per_block = max(1, BLOCK_BYTES // (4 + sum(map(_row_bytes, table.values()))))
        if count <= per_block:
            self.clear()
            return None
        if not self._saves:
            self._write(table, np.arange(count, dtype=np.int32), per_block)
        elif len(changed):
            rounds, first = self._sweep
            # Filling the last block keeps the number of blocks low when little changes.
            length = len(changed) + -2 * len(changed) % per_block
            end = min(first + length, count)
            self._sweep = [rounds, end] if end < count else [rounds + 1, 0]
            before, after = np.searchsorted(changed, [first, end])
            rows = np.concatenate([changed[:before], np.arange(first, end), changed[after:]])
            self._write(table, rows.astype(np.int32), per_block)
            a_round_ago = [self._sweep[0] - 1, self._sweep[1]]
            self._saves = [save for save in self._saves if save[0] > a_round_ago]
        facts = {"layout": _layout(table), "sweep": self._sweep, "saves": list(self._saves)}
        return facts | {"count": count}

    def _write(self, table: Arrays, rows: Any, per_block: int) -> None:
        names = []
        for first in range(0, len(rows), per_block):
            some = rows[first : first + per_block]
            block, wide = {"row numbers": some}, some.astype(np.int64)
            for name, array in table.items():
                if not (width := _row_bytes(array)):
                    continue
                block[name] = np.empty((len(some), width), np.uint8)
                spans = wide * width, np.full(len(some), width), bytes_of(array)
                copy_rows(*spans, bytes_of(block[name]), np.arange(len(some)) * width)
            names.append(self._blocks.put(safetensors.numpy.save(block)))
        self._saves.append((self._sweep, names))

    def drop_copies(self, choose: Callable[[Arrays], Flags], count: int) -> None:
        """Write the blocks again without the chosen copies of rows, or any from row `count` on.

        `choose` gets a block's arrays as rows of bytes. A row whose latest copy goes must be among
        the changed ones of the next save.
        """

        def cleaned(name: str) -> str:
            block = safetensors.numpy.load(self._blocks.get(name))
            if (is_kept := ~choose(block) & (block["row numbers"] < count)).all():
                return name
            rest = {part: array[is_kept] for part, array in block.items()}
            return self._blocks.put(safetensors.numpy.save(rest))

        self._blocks.prefetch(self.block_names)
        self._saves = [(sweep, list(map(cleaned, names))) for sweep, names in self._saves]

    def load(self, facts: dict[str, Any], table: Arrays) -> None:
        """Fill arrays of zeros that have the stored number of rows, and go on from there."""
        if facts["layout"] != _layout(table):
            raise SnapshotError("the rows in its blocks have an unknown layout")
        for array in table.values():
            allow_resizing_in_place(array)
        self._sweep = list(facts["sweep"])
        self._saves = [(list(sweep), list(names)) for sweep, names in facts["saves"]]
        self._blocks.prefetch(self.block_names)
        for block in map(safetensors.numpy.load, map(self._blocks.get, self.block_names)):
            rows = block.pop("row numbers").astype(np.int64)
            for name in block:  # An array that had no columns then is not in it.
                array, (count, width) = table[name], block[name].shape
                data = bytes_of(np.require(block[name], requirements="W"))  # As kernels take it.
                spans = np.arange(count) * width, np.full(count, width), data
                copy_rows(*spans, bytes_of(array), rows * _row_bytes(array))


def names_in(facts: dict[str, Any] | None) -> list[str]:
    """The blocks that these facts of a save refer to."""
    return [name for _, names in facts["saves"] for name in names] if facts else []
