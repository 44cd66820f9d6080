"""Stores a sample's rows, which between refits are only added to."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from bodl.learner.trees.tags import Tags
from bodl.native.arrays import Floats, Structs, from_fields
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.storage.embedded import BLOCKS_SECTION, with_embedded
from bodl.storage.row_log import RowLog, names_in

TABLE = ("rows", "tags", "values")


class _Sample(Protocol):
    @property
    def sizes(self) -> Structs: ...


class SampleLog:
    def __init__(self) -> None:
        self._log: RowLog | None = None
        self._logged_rows = 0

    @property
    def block_names(self) -> list[str]:
        return self._log.block_names if self._log else []

    def start_again(self) -> None:
        """The rows have changed, so the next save writes them all."""
        self._logged_rows = 0

    def save(self, sample: _Sample, blocks: BlockStore | None) -> Section:
        """Given blocks, a large sample goes to them, as far as it has changed."""
        count, width = sample.sizes[0][["rows", "width"]].tolist()
        table = {name: getattr(sample, name) for name in TABLE}
        facts: dict[str, Any] = {"rows": None}
        if blocks:
            log = self._log = self._log if self._log and self._logged_rows else RowLog(blocks)
            facts["rows"] = log.save(table, count, np.arange(self._logged_rows, count))
            facts["width"], self._logged_rows = table["values"].shape[1], count
        if facts["rows"]:
            return Section(facts, {})
        entries = {name: table[name][:count, :width] for name in TABLE[1:]}
        return Section(facts, {"rows": table["rows"][:count], **entries})

    def load(
        self,
        sections: Mapping[str, Section],
        name: str,
        row: np.dtype[Any],
        count: int,
        blocks: BlockStore | None,
    ) -> tuple[Structs, Tags, Floats]:
        """Its blocks are among the sections, or else in `blocks`."""
        facts, arrays = sections[name]
        if not facts["rows"]:
            return from_fields(arrays, "rows", row), arrays["tags"].copy(), arrays["values"].copy()
        shape = count, facts["width"]
        table = np.zeros(count, row), np.zeros(shape, np.uint32), np.zeros(shape, np.float32)
        embedded = sections[BLOCKS_SECTION].arrays if BLOCKS_SECTION in sections else {}
        if blocks is None or embedded.keys() >= set(names_in(facts["rows"])):
            log = RowLog(with_embedded(BlockStore(), sections))
        else:
            log = self._log = RowLog(blocks)
            self._logged_rows = count
        log.load(facts["rows"], dict(zip(TABLE, table, strict=True)))
        return table
