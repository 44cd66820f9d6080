"""Lets a command that runs until it is told to stop finish what it is doing."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that Ctrl-C and SIGTERM set, in place of ending the process."""
    stop = threading.Event()

    def request(*_: object) -> None:
        # The handler may have interrupted `stop.wait` while that holds the event's lock.
        threading.Thread(target=stop.set).start()

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
