"""The container of every snapshot and model file: versioned, checksummed, and never pickle.

    "BODL" | format version (uint32, little-endian) | SHA-256 of the rest | a safetensors file

The tensors are named `section/array`. One more, `facts`, holds each section's facts as UTF-8 JSON.
"""

import hashlib
import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from bodl.errors import NewerFormatError, SnapshotError

FORMAT_VERSION = 1
_MAGIC = b"BODL"
_HEADER = struct.Struct("<4sI32s")


class Section(NamedTuple):
    """One component's state: whatever JSON can hold, and named arrays."""

    facts: dict[str, Any]
    arrays: dict[str, NDArray[Any]]


def pack(sections: Mapping[str, Section]) -> bytes:
    """Serialise the sections. Equal state gives equal bytes."""
    tensors = {
        f"{name}/{key}": np.ascontiguousarray(array)
        for name, section in sections.items()
        for key, array in section.arrays.items()
    }
    facts = json.dumps({name: section.facts for name, section in sections.items()}, sort_keys=True)
    tensors["facts"] = np.frombuffer(facts.encode(), np.uint8)
    body = safetensors.numpy.save(tensors)
    return _HEADER.pack(_MAGIC, FORMAT_VERSION, hashlib.sha256(body).digest()) + body


def unpack(blob: bytes) -> dict[str, Section]:
    """Check and read what `pack` wrote. The caller adds where the bytes came from, and a remedy."""
    if len(blob) < _HEADER.size or not blob.startswith(_MAGIC):
        raise SnapshotError("it is not a bodl snapshot or model file")
    _, version, checksum = _HEADER.unpack_from(blob)
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}"
        )
    body = blob[_HEADER.size :]
    if hashlib.sha256(body).digest() != checksum:
        raise SnapshotError("its checksum does not match, so it is damaged or cut short")
    tensors = safetensors.numpy.load(body)
    facts = json.loads(tensors.pop("facts").tobytes())
    sections = {name: Section(section_facts, {}) for name, section_facts in facts.items()}
    for path, array in tensors.items():
        name, key = path.split("/", 1)
        sections[name].arrays[key] = array if array.flags.writeable else array.copy()
    return sections
