"""Runs the routes on a thread of their own, while the calling thread follows the models."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

import structlog

from bodl.errors import BodlError
from bodl.listener import listen
from bodl.read.batch import features_from_rows
from bodl.serve.models import Models
from bodl.serve.routes import Routes
from bodl.serve.settings import ServeSettings

_MOST_CONNECTIONS = 2048
_YOUNG_OBJECTS = 1000  # A collection is as short as they are few.
_SWITCH_S = 0.0005  # Python's default would let the follower hold a request up for 5 ms at a time.

log = structlog.get_logger()


@contextlib.contextmanager
def listening(models: Models, settings: ServeSettings) -> Iterator[int]:
    """Yields the port, which the system chooses if it is 0."""
    app, host = Routes(models, settings).application(), settings.host
    with contextlib.ExitStack() as stack:
        try:
            port = stack.enter_context(listen(app, host, settings.port, _MOST_CONNECTIONS))
        except (OSError, UnicodeError) as error:
            raise BodlError(
                f"Cannot listen on {host}:{settings.port} ({error}). "
                "Choose another --port or --host."
            ) from error
        log.info("listening", host=host, port=port)
        yield port


def serve(models: Models, settings: ServeSettings, stop: threading.Event) -> None:
    """Until told to stop. The calling thread keeps the models up to date."""
    with contextlib.ExitStack() as stack:
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_S)
        features_from_rows([{"x": 1}])  # Numba imports much more at its first kernel.
        gc.freeze()  # A full collection over all that was imported would hold requests up.
        stack.callback(gc.unfreeze)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_YOUNG_OBJECTS)
        stack.enter_context(listening(models, settings))
        models.run(stop)
