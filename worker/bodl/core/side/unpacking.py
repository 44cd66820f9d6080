"""Reads the store's MessagePack in a kernel, one item at a time."""

import numpy as np

from bodl.native.arrays import Bytes
from bodl.native.jit import subroutine

WHOLE, REAL, FLAG, TEXT, OTHER = range(5)


@subroutine
def unpack(data: Bytes, at: int) -> tuple[int, float, int]:
    """The item's type, its number, and where the next begins. The number of nil is NaN.

    The number of an array, a map or a text is its length, and its content comes next.
    """
    head, at = int(np.int64(data[at])), at + 1
    if head < 0x80 or head >= 0xE0:
        return WHOLE, float(head if head < 0x80 else head - 256), at
    if head < 0xC0:
        return (OTHER, float(head & 15), at) if head < 0xA0 else (TEXT, float(head & 31), at)
    if head < 0xC4:
        return (OTHER, np.nan, at) if head == 0xC0 else (FLAG, float(head & 1), at)
    if head < 0xD9:
        kind, width = (REAL, 8) if head == 0xCB else (WHOLE, 1 << (head & 3))
    else:
        kind, width = (TEXT, 1 << (head - 0xD9)) if head < 0xDC else (OTHER, 2 << (head & 1))
    is_signed = 0xD0 <= head <= 0xD3
    bits = np.int64(-1 if is_signed and data[at] >= 0x80 else 0)
    for byte in range(width):
        bits = bits << 8 | np.int64(data[at + byte])
    if kind == REAL:
        return kind, float(np.int64(bits).view(np.float64)), at + width
    return kind, float(bits) + (2.0**64 if bits < 0 and not is_signed else 0.0), at + width
