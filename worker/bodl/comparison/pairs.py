"""Joins events, labels and two apps' predictions. SQLite does it on disk, so memory is bounded."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from bodl.comparison.clock import InputClock
from bodl.core.settings import JoinSettings

_ROWS_AT_ONCE = 2048
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA temp_store = FILE;
PRAGMA cache_size = -32768;
CREATE TABLE events (
    part, position, model, id, sent_ms, time_ms, label, weight, fingerprint, clock_ms
);
CREATE TABLE labels (model, id, sent_ms, label, weight);
CREATE TABLE answers (
    part, position, id, app, prediction, probabilities, PRIMARY KEY (part, position, id, app)
) WITHOUT ROWID;
"""
# Records that are no new event: a copy, an update with the same time, or one that brings the label.
_REPEATS = """
CREATE TABLE repeats AS
WITH records AS (
    SELECT rowid AS record, *,
        lag(sent_ms) OVER (PARTITION BY model, id, fingerprint ORDER BY sent_ms, position)
            AS original_ms,
        lag(sent_ms) OVER same_id AS previous_ms,
        time_ms >= 0 AND time_ms = lag(time_ms) OVER same_id AS has_same_time,
        label IS NOT NULL AND lag(label) OVER same_id IS NULL AS brings_label
    FROM events WHERE id != '' WINDOW same_id AS (PARTITION BY model, id ORDER BY sent_ms, position)
)
SELECT record, model, id, sent_ms, label, weight FROM records r
WHERE sent_ms - original_ms <= :kept_ms OR sent_ms - previous_ms <= :kept_ms AND (
    has_same_time OR brings_label AND NOT EXISTS (
        SELECT 1 FROM labels
        WHERE model = r.model AND id = r.id AND sent_ms BETWEEN r.previous_ms AND r.sent_ms
    )
)
"""
# An id may be used again, so an event takes the labels that were sent before its id's next event.
_JOIN = """
CREATE TABLE joined AS
WITH spans AS (
    SELECT *,
        CASE WHEN row_number() OVER same_id = 1 THEN -9e18 ELSE sent_ms END AS from_ms,
        lead(sent_ms, 1, 9e18) OVER same_id AS to_ms
    FROM events WINDOW same_id AS (PARTITION BY model, id ORDER BY sent_ms, position)
)
SELECT max(e.time_ms, e.clock_ms) AS time_ms, e.clock_ms, e.sent_ms, e.part, e.position,
    e.label IS NOT NULL OR l.label IS NOT NULL AS has_label,
    coalesce({label}, :timeout_label) AS label,
    coalesce(l.weight, e.weight, 1.0) AS weight,
    a.app IS NOT NULL AND b.app IS NOT NULL AS is_answered,
    a.prediction AS prediction_a, a.probabilities AS probabilities_a,
    b.prediction AS prediction_b, b.probabilities AS probabilities_b
FROM spans e
LEFT JOIN answers a ON (a.part, a.position, a.id, a.app) = (e.part, e.position, e.id, 0)
LEFT JOIN answers b ON (b.part, b.position, b.id, b.app) = (e.part, e.position, e.id, 1)
LEFT JOIN labels l ON l.rowid = (
    SELECT rowid FROM labels
    WHERE model = e.model AND id = e.id AND sent_ms >= e.from_ms AND sent_ms < e.to_ms
    ORDER BY sent_ms {direction}, rowid {direction} LIMIT 1
)
"""
# The event times from which and until which labels were heard. Where records were loaded in bulk
# their timestamps tell nothing, but the first and the last event that has a label still do.
_HEARD = """
SELECT
    min(time_ms) FILTER (WHERE sent_ms >= (SELECT coalesce(min(sent_ms), -9e18) FROM labels)),
    min(time_ms) FILTER (WHERE has_label) + :timeout_ms,
    max(clock_ms) FILTER (WHERE has_label OR sent_ms <= (SELECT max(sent_ms) FROM labels))
FROM joined
"""
_OUTCOME = """
CASE WHEN NOT is_answered THEN 'not_answered_by_both'
    WHEN time_ms > :closed_ms THEN 'window_open'
    WHEN label IS NULL OR weight = 0 OR time_ms < :heard_ms THEN 'unlabelled'
    WHEN prediction_a IS NULL OR prediction_b IS NULL THEN 'untrained'
    ELSE 'paired' END
"""
OUTCOMES = ("paired", "not_answered_by_both", "window_open", "unlabelled", "untrained")
_PROBABILITIES = msgspec.msgpack.Decoder(dict[str, float])


class PredictedEvent(NamedTuple):
    partition: int
    offset: int
    model: int  # Ids are joined within a model.
    id: str
    sent_ms: int  # The message's timestamp.
    time_ms: int  # Event time. Negative if it has none.
    label: str | None
    weight: float | None = None
    fingerprint: bytes = b""  # The same for a record that is delivered again.


class SeenLabel(NamedTuple):
    model: int
    id: str
    sent_ms: int
    label: str
    weight: float | None = None


class Answered(NamedTuple):
    partition: int
    offset: int
    id: str
    prediction: str | None
    probabilities: dict[str, float]


class Pair(NamedTuple):
    time_ms: int
    label: str
    weight: float
    predictions: tuple[str, str]
    probabilities: tuple[dict[str, float], dict[str, float]]


class Pairs:
    """Add everything, then `join`. The file is temporary, and goes with `close`."""

    def __init__(self, settings: JoinSettings) -> None:
        self.settings = settings
        self._database = sqlite3.connect("")
        self._database.executescript(_TABLES)
        self._clock = InputClock()

    def close(self) -> None:
        self._database.close()

    def add_events(self, events: Iterable[PredictedEvent]) -> None:
        """Each partition's come in their own order."""
        rows = ((*it, self._clock.observe(it.partition, it.time_ms)) for it in events)
        self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def add_labels(self, labels: Iterable[SeenLabel]) -> None:
        self._database.executemany("INSERT INTO labels VALUES (?, ?, ?, ?, ?)", labels)

    def add_answers(self, app: int, answers: Iterable[Answered]) -> None:
        """Of two for one event the first stands: after a reset, the second has seen the label."""
        rows = ((*it[:3], app, it.prediction, msgspec.msgpack.encode(it[-1])) for it in answers)
        self._database.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?)", rows)

    def join(self) -> dict[str, int]:
        """How many events have each of the `OUTCOMES`, and how many records are `repeated`."""
        settings, execute = self.settings, self._database.execute
        execute("CREATE INDEX by_id ON labels (model, id, sent_ms)")
        execute(_REPEATS, {"kept_ms": 1000 * (settings.label_timeout_s + settings.grace_s)})
        execute(
            "INSERT INTO labels SELECT model, id, sent_ms, label, weight FROM repeats "
            "WHERE label IS NOT NULL"
        )
        self._repeated = execute(
            "DELETE FROM events WHERE rowid IN (SELECT record FROM repeats)"
        ).rowcount
        last_stands = settings.corrections
        label, direction = ("l.label, e.label", "DESC") if last_stands else ("e.label, l.label", "")
        query = _JOIN.format(label=label, direction=direction)
        execute(query, {"timeout_label": settings.timeout_label})
        return self._counted_within(self._find_limits())

    def take_open_windows(self) -> dict[str, int]:
        """From now on they count too, with the timeout label if they have no other yet."""
        [first_ms] = self._database.execute(
            "SELECT coalesce(min(time_ms), 9e18) FROM joined WHERE has_label"
        ).fetchone()
        heard_ms = min(self._limits["heard_ms"], first_ms)
        return self._counted_within({"heard_ms": heard_ms, "closed_ms": 9e18})

    def _counted_within(self, limits: dict[str, float]) -> dict[str, int]:
        self._limits, query = limits, f"SELECT {_OUTCOME}, count(*) FROM joined GROUP BY 1"
        counts = dict(self._database.execute(query, limits).fetchall())
        return dict.fromkeys(OUTCOMES, 0) | counts | {"repeated": self._repeated}

    def _find_limits(self) -> dict[str, float]:
        """Where silence is a label, only windows that the labels cover from end to end count.

        That goes for events with a real label too, or the positives would be too many.
        """
        if self.settings.timeout_label is None:
            return {"heard_ms": -9e18, "closed_ms": 9e18}
        timeout_ms = 1000 * self.settings.label_timeout_s
        *starts, end = self._database.execute(_HEARD, {"timeout_ms": timeout_ms}).fetchone()
        return {
            "heard_ms": min((it for it in starts if it is not None), default=9e18),
            "closed_ms": min(self._clock.now_ms, -1 if end is None else end) - timeout_ms,
        }

    def support(self) -> dict[str, float]:
        """The pairs' weight by class."""
        query = f"SELECT label, sum(weight) FROM joined WHERE {_OUTCOME} = 'paired' GROUP BY 1"
        return dict(self._database.execute(query, self._limits).fetchall())

    def in_time_order(self) -> Iterator[Sequence[Pair]]:
        cursor = self._database.execute(
            "SELECT time_ms, label, weight, prediction_a, prediction_b, probabilities_a, "
            f"probabilities_b FROM joined WHERE {_OUTCOME} = 'paired' "
            "ORDER BY time_ms, sent_ms, position, part",
            self._limits,
        )
        decode = _PROBABILITIES.decode
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            yield [
                Pair(time_ms, label, weight, (a, b), (decode(of_a), decode(of_b)))
                for time_ms, label, weight, a, b, of_a, of_b in rows
            ]
