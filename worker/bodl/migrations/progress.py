"""Brings an older progress record, as parsed JSON, to the present format."""

from collections.abc import Callable
from typing import Any


def _from_version_1(record: dict[str, Any]) -> None:
    """Version 1 has a model for each partition, and a journal of pairs of offsets."""
    record["model"], record["model_count"] = record.pop("partition"), record.pop("partition_count")
    for source in record["inputs"]:
        source["partitions"] = record["model_count"]
    journal, before = [], [0] * len(record["inputs"])
    for position in record["journal"]:
        journal.append([position[side] - offset for side, offset in enumerate(before)])
        before = position[: len(before)]
    record["journal"] = journal


def _from_version_2(record: dict[str, Any]) -> None:
    """Version 2 has no settings. `app_settings` finds them in a snapshot."""
    record["settings"] = None


# The first step takes version 1 to version 2, and so on. Each edits the record in place.
_STEPS: tuple[Callable[[dict[str, Any]], None], ...] = (_from_version_1, _from_version_2)
PROGRESS_VERSION = len(_STEPS) + 1


def migrate_progress(record: dict[str, Any], version: int) -> dict[str, Any]:
    for step in _STEPS[version - 1 :]:
        step(record)
    return record | {"version": PROGRESS_VERSION}
