"""What the demo has seen so far. Its threads write here, and the views read."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field
from pathlib import Path

from bodl.kafka.runtime.stats import WorkerReport
from bodl_producers import Source
from bodl_schemas import DriftAlert, Event, Explanation

_TREND_POINTS = 400
_RATE_POINTS = 10


@dataclass
class Board:
    source: Source
    story: str = ""  # Set for the built-in fraud stream, which is shown by precision and recall.
    # Labels that come at once make history better than a worker's, so no score is shown then.
    flatters_history: bool = False
    doing: str = "Reading the first rows"  # Empty while records flow.
    broker: str = ""
    simulated: bool = False
    ending: str = ""  # Why the source was not replayed to its end.
    report: WorkerReport = field(
        default_factory=lambda: WorkerReport(phase="starting", heartbeat=0)
    )
    # Each is replaced whole, never changed in place, as another thread may be drawing it.
    trends: dict[int, tuple[float, ...]] = field(default_factory=dict)
    alerts: tuple[DriftAlert, ...] = ()  # The latest.
    flagged: tuple[Explanation, ...] = ()  # The latest.
    takeovers: set[str] = field(default_factory=set)  # The ids of the story's.
    caught_takeovers: int = 0
    latest_takeover: Explanation | None = None
    last_event: Event | None = None
    model_file: Path | None = None
    alert_counts: Counter[str] = field(default_factory=Counter)
    records_per_s: float = 0.0
    elapsed_s: float = 0.0
    _began: float | None = None
    _totals: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_RATE_POINTS))

    def take_report(self, report: WorkerReport) -> None:
        now = time.monotonic()
        if self._began is None:
            self._began = now
        self.report, self.elapsed_s = report, now - self._began
        self._totals.append((now, report.records))
        then, before = self._totals[0]
        self.records_per_s = (report.records - before) / (now - then) if now > then else 0.0
        if self.flatters_history:
            return
        # A partition that starts late is filled in backwards, so that all trends line up in time.
        earlier = max(map(len, self.trends.values()), default=0)
        self.trends = {
            one.model: (
                *self.trends.get(one.model, (figure,) * earlier)[-_TREND_POINTS:],
                figure,
            )
            for one in report.models
            if (figure := one.quality.get("recall" if self.story else "accuracy")) is not None
        }

    def take_alert(self, alert: DriftAlert) -> None:
        self.alerts = (*self.alerts[-19:], alert)
        self.alert_counts = self.alert_counts + Counter([alert["kind"]])

    def take_explanation(self, explanation: Explanation) -> None:
        self.flagged = (*self.flagged[-2:], explanation)
        if explanation["id"] in self.takeovers:
            self.caught_takeovers, self.latest_takeover = self.caught_takeovers + 1, explanation

    def total(self, counter: str) -> int:
        return sum(one.counters.get(counter, 0) for one in self.report.models)
