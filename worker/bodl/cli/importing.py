"""Most of a short command's time goes to imports."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Imports make many objects and free few."""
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


def import_without(module: str, optional: str) -> None:
    """Import a module as if a package that it can do without were not installed."""
    if optional not in sys.modules:
        sys.modules[optional] = None  # type: ignore[assignment]
        try:
            importlib.import_module(module)
        finally:
            del sys.modules[optional]
