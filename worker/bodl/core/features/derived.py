"""Features that bodl works out from a user's field, and how they join a record's own."""

from typing import NamedTuple

import numpy as np

from bodl.native.arrays import Doubles, Int32s
from bodl.native.jit import inlined, kernel
from bodl.read.batch import Features

SEPARATOR = ":"  # Between the user's field and what was derived from it.


def derived_name(field: str, detail: str) -> str:
    return f"{field}{SEPARATOR}{detail}"


class Derived(NamedTuple):
    """The derived features of a batch. Row r has the first `counts[r]` of its entries."""

    counts: Int32s
    codes: Int32s  # [row, entry]: which entry of a table of names this feature is.
    values: Doubles  # [row, entry]


def no_derived(rows: int, width: int) -> Derived:
    shape = rows, width
    return Derived(np.zeros(rows, np.int32), np.empty(shape, np.int32), np.empty(shape))


@inlined
def put(derived: Derived, row: int, code: int, value: float) -> None:
    entry = derived.counts[row]
    derived.codes[row, entry], derived.values[row, entry] = code, value
    derived.counts[row] = entry + 1


@inlined
def _copy_entry(source: Features, entry: int, target: Features, at: int, text_start: int) -> None:
    target.keys[at], target.values[at] = source.keys[entry], source.values[entry]
    for edge in range(4):
        position = source.spans[entry, edge]
        target.spans[at, edge] = position + text_start if position >= 0 else position


@kernel
def _interleave(own: Features, names: Features, derived: Derived, out: Features) -> int:
    at = 0
    for row in range(len(derived.counts)):
        first = at
        for entry in range(own.starts[row], own.starts[row + 1]):
            _copy_entry(own, entry, out, at, 0)
            at += 1
        own_end = at
        for entry in range(derived.counts[row]):
            code, taken = derived.codes[row, entry], False
            for other in range(first, own_end):
                taken |= out.keys[other] == names.keys[code]
            if not taken:
                _copy_entry(names, code, out, at, len(own.text))
                out.values[at] = derived.values[row, entry]
                at += 1
        out.starts[row + 1] = at
    return at


def appended(features: Features, names: Features, derived: Derived) -> Features:
    """The rows, each followed by its derived features.

    If a record has a field of the very same name, the field stands: no key may be twice in a row.
    """
    counts = derived.counts
    size = len(features.keys) + (counts.item() if len(counts) == 1 else int(counts.sum()))
    out = Features(
        np.zeros(features.rows + 1, np.int64),
        np.empty(size, np.uint64),
        np.empty(size, np.float64),
        np.empty((size, 4), np.int32),
        np.concatenate((features.text, names.text)),
    )
    size = _interleave(features, names, derived, out)
    return Features(out.starts, out.keys[:size], out.values[:size], out.spans[:size], out.text)
