"""The container of every snapshot and model file: versioned, checksummed, and never pickle.

    "BODL" | format version (uint32, little-endian) | SHA-256 of the rest | a safetensors file

The tensors are named `section/array`. One more, `facts`, holds each section's facts as UTF-8 JSON.
"""

import hashlib
import json
import struct
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from bodl.errors import NewerFormatError, SnapshotError
from bodl.migrations import FORMAT_VERSION, migrate
from bodl.sections import Section

__all__ = ["FORMAT_VERSION", "pack", "unpack"]

_MAGIC = b"BODL"
_HEADER = struct.Struct("<4sI32s")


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
    """Check and read what this or an earlier release packed, as the present format has it.

    To a SnapshotError, the caller adds where the bytes came from, and a remedy.
    """
    if len(blob) < _HEADER.size or not blob.startswith(_MAGIC):
        raise SnapshotError("it is not a bodl snapshot or model file")
    _, version, checksum = _HEADER.unpack_from(blob)
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}"
        )
    if version < 1:
        raise SnapshotError("it has format version 0, which no release writes, so it is damaged")
    body = blob[_HEADER.size :]
    if hashlib.sha256(body).digest() != checksum:
        raise SnapshotError("its checksum does not match, so it is damaged or cut short")
    tensors = safetensors.numpy.load(body)
    facts = json.loads(tensors.pop("facts").tobytes())
    sections = {name: Section(section_facts, {}) for name, section_facts in facts.items()}
    for path, array in tensors.items():
        name, key = path.split("/", 1)
        sections[name].arrays[key] = array if array.flags.writeable else array.copy()
    return migrate(sections, version)
