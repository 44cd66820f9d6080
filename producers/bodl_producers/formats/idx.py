"""The IDX files in which MNIST is published."""

import gzip
import struct
from collections.abc import Iterator
from pathlib import Path


def read_idx(path: Path) -> Iterator[bytes]:
    """Each item (an image or a label) of a gzipped IDX file of unsigned bytes."""
    with gzip.open(path) as file:
        dimensions = file.read(4)[3]
        count, *shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
        size = shape[0] * shape[1] if shape else 1
        for _ in range(count):
            yield file.read(size)
