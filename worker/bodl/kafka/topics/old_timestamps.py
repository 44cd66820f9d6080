"""Retention goes by timestamps, so an output that kept an old one would be deleted at once."""

import math

import structlog

from bodl.kafka.topics.configs import DEFAULT_RETENTION_MS
from bodl.kafka.topics.layout import Layout
from bodl.read.records import Outputs

_REPEAT_MS = 600_000
_SHARE_OF_RETENTION = 0.01  # The most that an output may lose by keeping its input's timestamp.
_LIVE_MS = 60_000  # The same, where the retention is not known.

log = structlog.get_logger()


def with_lasting_timestamps(outputs: Outputs, layout: Layout, now_ms: int) -> Outputs:
    """With the present in place of each timestamp that is too old for its topic."""
    renewed = list(outputs)
    for kind, topic in layout.outputs.items():
        retention_ms, timestamps = layout.retention_ms.get(topic), outputs[kind].timestamps
        oldest = now_ms - (_LIVE_MS if retention_ms is None else _SHARE_OF_RETENTION * retention_ms)
        if timestamps and min(timestamps) < oldest:
            timestamps = [now_ms if it < oldest else it for it in timestamps]
            renewed[kind] = outputs[kind]._replace(timestamps=timestamps)
    return Outputs(*renewed)


class OldTimestampCheck:
    """Warns where the user has asked for the input's timestamps all the same."""

    def __init__(self, layout: Layout, *, outputs_keep_timestamps: bool) -> None:
        self._topic = layout.names.predictions
        retention_ms = layout.retention_ms.get(self._topic, DEFAULT_RETENTION_MS)
        self._retention_ms = retention_ms if outputs_keep_timestamps else math.inf
        self._warn_at_ms = 0

    def observe(self, timestamp_ms: int, now_ms: int) -> None:
        """An input with no timestamp gives its output the present time."""
        if timestamp_ms <= 0 or now_ms < self._warn_at_ms:
            return
        if (age_ms := now_ms - timestamp_ms) > 0.9 * self._retention_ms:
            self._warn_at_ms = now_ms + _REPEAT_MS
            log.warning(
                f"Outputs keep their input's timestamp, which is {_hours(age_ms)} old, while "
                f"{self._topic} keeps records for {_hours(self._retention_ms)}. They may be "
                "deleted before anyone reads them. Run with --output-timestamp auto, or raise "
                "retention.ms on the output topics.",
                problem="outputs-expire",
            )


def _hours(ms: float) -> str:
    return f"{ms / 3_600_000:,.1f} hours"
