"""What a user chooses about the worker, as opposed to its model and its records."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bodl.errors import SettingsError
from bodl.paths import cache_dir

ResetTarget = Literal["state", "group", "earliest", "latest"]
# Which inputs a reset moves in: "all", those of a role, one topic, or "replaced". Those are the
# ones that a model's state was not made from.
ResetInput = str
# "auto" is the input's, unless that is so old that retention would delete the output early.
OutputTimestamp = Literal["auto", "input", "now"]


@dataclass(frozen=True, kw_only=True)
class SnapshotSettings:
    interval_s: float | None = None  # The longest that any change goes without a snapshot.
    kept: int = 8
    spacing_s: float = 1800.0  # Older snapshots are thinned until they lie this far apart.

    def __post_init__(self) -> None:
        if self.interval_s is not None and not self.interval_s > 0:
            raise SettingsError(f"The snapshot interval is {self.interval_s} s. Give more than 0.")
        if not 2 <= self.kept <= 64:
            raise SettingsError(f"{self.kept} snapshots cannot be kept. Give from 2 to 64.")
        if not self.spacing_s >= 0:
            raise SettingsError(f"The snapshot spacing is {self.spacing_s} s. Give 0 or more.")


@dataclass(frozen=True, kw_only=True)
class WorkerSettings:
    instance_id: str | None = None  # None takes the host's name and its first free number.
    models: int | None = None  # None is one for each partition of the events.
    merge_wait_s: float = 10.0  # For a partition that has a backlog but delivers nothing.
    commit_interval_ms: int = 100
    state_dir: Path | None = None  # The cache of blocks. None is `state` in bodl's cache folder.
    snapshots: SnapshotSettings = SnapshotSettings()
    stop_at_end: bool = False
    standby: bool = False  # Follow the models that other workers own.
    manage_topics: bool = True  # False: topics are neither created nor described.
    output_timestamp: OutputTimestamp = "auto"
    on_gap: Literal["stop", "skip"] = "stop"
    accept_partitions: int | None = None  # Go on although the partition count changed to this.

    @property
    def state_folder(self) -> Path:
        return self.state_dir or cache_dir() / "state"

    def block_folder(self, state_topic: str, model: int) -> Path:
        return self.state_folder / state_topic / str(model)

    def __post_init__(self) -> None:
        if self.instance_id is not None and not re.fullmatch(
            r"(?a)[\w.-]{1,200}", self.instance_id
        ):
            raise SettingsError(
                f"The instance id {self.instance_id!r} cannot be used. "
                "Give up to 200 letters, digits, dots, hyphens and underscores."
            )
        if self.models is not None and self.models < 1:
            raise SettingsError(f"An app cannot have {self.models} models. Give 1 or more.")
        if not self.merge_wait_s > 0:
            raise SettingsError(f"The merge wait is {self.merge_wait_s} s. Give more than 0.")
        if not 1 <= self.commit_interval_ms <= 60_000:
            raise SettingsError(
                f"The commit interval is {self.commit_interval_ms} ms. Give from 1 to 60000."
            )
