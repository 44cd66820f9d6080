"""Writing files that hold users' data, as models, predictions and reports do.

Only its owner can read such a file, and a crash or a full disk leaves the old one whole.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from bodl.errors import BodlError


def write_whole(path: Path, content: bytes) -> None:
    with writing_whole(path) as file:
        file.write(content)


@contextlib.contextmanager
def writing_whole(path: Path) -> Iterator[BinaryIO]:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device, which must not be replaced.
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        # It is new and has mode 0600, so nobody who could read the old file can have it open.
        handle, partial = tempfile.mkstemp(".partial", f".{target.name[:40]}.", target.parent)
        try:
            with open(handle, "wb") as file:
                yield file
                file.flush()
                os.fsync(handle)
            os.replace(partial, target)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise BodlError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
