"""Blocks as files, one each.

They never change and are checked when read, so no database is needed to keep them consistent. They
are read with `pread`, not mapped, so they take none of the process's memory.
"""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection
from pathlib import Path

from bodl.errors import BodlError
from bodl.storage.blocks import BlockLost, BlockStore, name_of

_NAME = "[0-9a-f]" * 32


def _for_owner(path: str, flags: int) -> int:
    """Blocks hold users' records. A file that is there already may have a wider mode."""
    file = os.open(path, flags, 0o600)
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        os.fchmod(file, 0o600)
    return file


class BlockFiles:
    """Any method may raise OSError."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._prefix = f"{folder}{os.sep}"

    def write(self, name: str, block: bytes) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with open(self._prefix + name, "wb", opener=_for_owner) as file:
                file.write(block)
        except OSError:
            self.delete([name])
            raise

    def read(self, name: str, start: int, length: int) -> bytes:
        file = os.open(self._prefix + name, os.O_RDONLY)
        try:
            return os.pread(file, length, start)
        finally:
            os.close(file)

    def checked(self, name: str) -> bytes | None:
        """None if the file is damaged."""
        block = (self.folder / name).read_bytes()
        return block if name_of(block) == name else None

    def names(self) -> set[str]:
        return {path.name for path in self.folder.glob(_NAME)}

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.unlink(self._prefix + name)


class TemporaryStore(BlockStore):
    """Keeps blocks in a temporary folder, which lasts as long as the store."""

    def __init__(self) -> None:
        super().__init__()
        self._files: BlockFiles | None = None
        self._names: set[str] = set()

    def _open(self) -> BlockFiles:
        if self._files is None:
            self._files = BlockFiles(Path(tempfile.mkdtemp(prefix="bodl-")))
            weakref.finalize(self, shutil.rmtree, self._files.folder, ignore_errors=True)
        return self._files

    def put(self, block: bytes) -> str:
        name = name_of(block)
        try:
            self._open().write(name, block)
        except OSError as error:
            raise BodlError(
                f"Cannot write waiting events to {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room, or lower --max-pending."
            ) from error
        self._names.add(name)
        return name

    def get(self, name: str) -> bytes:
        with contextlib.suppress(OSError):
            if block := self._open().checked(name):
                return block
        raise BlockLost(f"The temporary file {self._open().folder / name} is damaged or gone.")

    def read(self, name: str, start: int, length: int) -> bytes:
        try:
            return self._open().read(name, start, length)
        except OSError:
            return b""

    def keep_only(self, names: Collection[str]) -> None:
        if unused := self._names.difference(names):
            self._open().delete(unused)
            self._names -= unused
