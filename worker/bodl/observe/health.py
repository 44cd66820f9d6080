"""Tells a worker that makes no progress from one that restores or waits, and should be left to."""

from typing import Literal, NamedTuple

from bodl.kafka.runtime.stats import WorkerReport

STUCK_AFTER_S = 120.0  # Above the longest call that the main loop makes to an absent broker.
_SLOWEST_START_S = 900.0  # The first start compiles the kernels.

State = Literal[
    "starting", "joining", "restoring", "waiting", "serving", "ownerless", "stopping", "stuck"
]


class WorkerHealth(NamedTuple):
    state: State
    silent_s: float  # Since the main loop turned, the commit under way began, or a model stalled.

    @property
    def alive(self) -> bool:
        return self.state != "stuck"

    @property
    def ready(self) -> bool:
        return self.state == "serving"


def assess(report: WorkerReport, now: float) -> WorkerHealth:
    """`now` is on the monotonic clock. A spare worker with no model counts as serving."""
    silent_s = max(0.0, now - report.heartbeat, report.stalled_s)
    if silent_s > (_SLOWEST_START_S if report.phase == "starting" else STUCK_AFTER_S):
        return WorkerHealth("stuck", silent_s)
    if report.ownerless and report.phase != "stopping":
        return WorkerHealth(
            "ownerless", silent_s
        )  # Still alive: a restart of this worker mends nothing.
    if report.phase != "running":
        return WorkerHealth(report.phase, silent_s)
    unready = (model.phase for model in report.models if model.phase != "serving")
    return WorkerHealth(min(unready, default="serving"), silent_s)
