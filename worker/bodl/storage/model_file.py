"""Model files. One is a snapshot or, if that refers to blocks, a ZIP archive of it and them.

An archive is written and read a block at a time, as it may be far larger than memory.
"""

import contextlib
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from bodl.errors import SnapshotError
from bodl.sections import Section
from bodl.snapshot import pack, unpack
from bodl.storage.blocks import BlockLost, BlockStore, name_of
from bodl.storage.embedded import embedded
from bodl.storage.row_log import names_in

_SNAPSHOT, _BLOCKS = "snapshot.bodl", "blocks/"
_ZIP_MAGIC = b"PK"


def write_archive(file: BinaryIO, snapshot: bytes, blocks: Iterable[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_SNAPSHOT, snapshot)
        for block in blocks:
            archive.writestr(_BLOCKS + name_of(block), block)


class _ArchiveStore(BlockStore):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        self._archive = archive

    def get(self, name: str) -> bytes:
        if name in self._in_memory:
            return self._in_memory[name]
        try:
            return self._archive.read(_BLOCKS + name)
        except (KeyError, zipfile.BadZipFile, EOFError) as error:
            raise BlockLost(f"its block {name} is missing or damaged") from error


@contextlib.contextmanager
def open_model_file(path: Path) -> Iterator[tuple[bytes, BlockStore | None]]:
    """The snapshot, and an archive's blocks. Raises OSError or SnapshotError."""
    with path.open("rb") as file:
        if not file.peek(len(_ZIP_MAGIC)).startswith(_ZIP_MAGIC):
            yield file.read(), None
            return
        try:
            archive = zipfile.ZipFile(file)
            snapshot = archive.read(_SNAPSHOT)
        except (KeyError, zipfile.BadZipFile, EOFError) as error:
            raise SnapshotError(
                "it is not a bodl snapshot or model file, or is cut short"
            ) from error
        yield snapshot, _ArchiveStore(archive)


def with_history(sections: Mapping[str, Section], blocks: BlockStore) -> dict[str, Section]:
    """With the blocks that the model itself needs, for its entity history and its trees."""
    facts = sections["derive"].facts
    tables = (facts[name] for name in ("entities", "links") if name in facts)
    names = [name for table in tables for name in names_in(table["rows"])]
    names += names_in(sections["trees"].facts["rows"])
    blocks.prefetch(names)
    return {**sections, **embedded(blocks, names)}


def read_model(path: Path) -> bytes:
    """A snapshot from which the model and its history can be taken."""
    with open_model_file(path) as (snapshot, blocks):
        return pack(with_history(unpack(snapshot), blocks)) if blocks else snapshot
