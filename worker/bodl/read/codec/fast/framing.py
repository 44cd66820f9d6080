"""Which messages of a batch the kernels can read, and by which schema."""

from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Int64s
from bodl.read.codec.wire import Encoding, WireReader
from bodl.read.headers import may_have
from bodl.read.inputs import MAX_KEY_BYTES
from bodl.read.records import Records
from bodl_schemas.framing import SCHEMA_ID_HEADER


class Framed(NamedTuple):
    values: list[bytes]  # Empty where the plain path must read the message.
    lengths: Int64s
    size: int
    encodings: list[Encoding | None]  # None is the plain path.
    choices: Int64s  # Each message's place in `encodings`.


def frame(records: Records, wire: WireReader, max_record_bytes: int) -> Framed:
    """Asks the plain reader once for each distinct start. May raise RegistryUnavailable."""
    values = [value or b"" for value in records.values]
    lengths = np.fromiter(map(len, values), np.int64, len(values))
    too_long = np.flatnonzero(lengths > max_record_bytes).tolist()
    if max(map(len, filter(None, records.keys)), default=0) > MAX_KEY_BYTES:
        too_long += [at for at, key in enumerate(records.keys) if len(key or b"") > MAX_KEY_BYTES]
    for position in too_long:
        values[position], lengths[position] = b"", 0

    deciding, size = wire.deciding_bytes, int(lengths.sum())
    column = records.headers if may_have(records.headers, SCHEMA_ID_HEADER) else None
    if column is None and lengths.all() and set(map(itemgetter(0), values)) == set(b"{"):
        return Framed(values, lengths, size, [wire.encoding(b"{", None)], np.zeros_like(lengths))

    heads: list[Any] = [value and value[: deciding[value[0]]] for value in values]
    named = {
        position: content
        for position, headers in enumerate(column or ())
        if headers
        for name, content in headers
        if name == SCHEMA_ID_HEADER
    }
    for position, content in named.items():
        heads[position] = (heads[position], content)
    distinct = {head: place for place, head in enumerate(dict.fromkeys(heads))}
    encodings = [
        wire.encoding(*head) if isinstance(head, tuple) else wire.encoding(head, None)
        for head in distinct
    ]
    choices = np.fromiter(map(distinct.__getitem__, heads), np.int64, len(heads))
    return Framed(values, lengths, size, encodings, choices)
