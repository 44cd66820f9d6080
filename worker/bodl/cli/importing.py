"""Imports make many objects and free few, so collecting garbage meanwhile only costs time."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # This makes everything old without a look at it.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
