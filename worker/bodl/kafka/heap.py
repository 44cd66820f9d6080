"""Gives freed memory back to the system.

glibc keeps a heap for each thread and seldom shrinks one. Models are built on one thread and grown
on another, and fetches fill a third, so a worker would come to hold the sum of all their peaks.
"""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim_heap() -> None:
    if _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
