"""The cache of a model that has moved to another worker would keep what is erased there."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterable

from bodl.kafka.settings import WorkerSettings

TEND_EVERY_S = 600.0
_STALE_S = 3000.0


def mark_in_use(settings: WorkerSettings, state_topic: str, models: Iterable[int]) -> None:
    """Workers on one machine may share the folders."""
    for model in models:
        with contextlib.suppress(OSError):
            os.utime(settings.block_folder(state_topic, model))


def remove_stale(settings: WorkerSettings, state_topic: str) -> None:
    with contextlib.suppress(OSError):
        for folder in list(settings.block_folder(state_topic, 0).parent.iterdir()):
            if folder.name.isdecimal() and folder.stat().st_mtime < time.time() - _STALE_S:
                shutil.rmtree(folder, ignore_errors=True)
