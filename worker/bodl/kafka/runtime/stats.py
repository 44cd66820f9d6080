"""What a worker says about itself, for metrics and health checks. Plain values, safe to share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bodl.core.quality.figures import Quality, SideFigures

WorkerPhase = Literal["starting", "joining", "running", "stopping"]
ModelPhase = Literal["restoring", "serving", "waiting"]  # Waiting for the schema registry.


@dataclass(frozen=True)
class Timings:
    """How often something was done, and how long it took."""

    count: int = 0
    total_s: float = 0.0

    def plus(self, seconds: float) -> "Timings":
        return Timings(self.count + 1, self.total_s + seconds)


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    """At most a moment old. While the model restores, only that is known."""

    model: int
    phase: ModelPhase
    partitions: tuple[int, ...] = ()  # Of the events.
    lag: int | None = None  # Offsets between the committed position and the end of the inputs.
    model_step: int = 0
    counters: Mapping[str, int] = field(default_factory=dict)  # The task's, over its whole life.
    quality: Mapping[str, float] = field(default_factory=dict)  # Those that are known.
    side_inputs: Sequence[SideFigures] = ()
    thresholds: Mapping[str, float] = field(default_factory=dict)  # In force, by class.
    live_quality: Quality = field(default_factory=Quality)
    snapshot_at: float | None = None  # Unix time.
    snapshot_bytes: int = 0


@dataclass(frozen=True, kw_only=True)
class WorkerReport:
    """Totals count from the start of this process, and only what was committed."""

    phase: WorkerPhase
    heartbeat: float  # time.monotonic() at the last turn of the main loop.
    stalled_s: float = 0.0  # The longest that a model has had input, and committed none of it.
    models: tuple[ModelReport, ...] = ()
    models_chosen: bool = False  # Whether --models was given.
    ownerless: tuple[int, ...] = ()  # The app's models that have lag and no live owner.
    removed_members: int = 0
    records: int = 0
    predictions: int = 0
    alerts: int = 0
    dead_letters: int = 0
    explanations: int = 0
    commits: Timings = Timings()
    snapshots: Timings = Timings()
    restores: Timings = Timings()
    failed_commits: int = 0
    replay_mismatches: int = 0
    skipped_offsets: int = 0  # Given up with --on-gap skip.
