"""Where each model of an app stands, as far as the cluster can tell without its workers."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

from bodl.core.quality.figures import Quality
from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import members_of, partitions_of
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.progress import Input, JoinStatus, LastAlert, renumbered, sources_of
from bodl.kafka.state.state_topic import read_progress
from bodl.kafka.topics.names import TopicNames

_STALLED_AFTER_S = 30.0
_SECOND_LOOK_S = 1.0


@dataclass(frozen=True, kw_only=True)
class ModelStatus:
    model: int
    partition: int  # The same number, under its name from before `--models`.
    partitions: list[int]  # Those of the events that it reads.
    owner: str | None  # The member of the group that holds it now.
    lag: int | None  # In offsets, over all its partitions. None if an input has gone.
    lag_by_input: dict[str, int] = field(default_factory=dict)
    stalled: bool = False  # It has lag, and has committed nothing for half a minute or more.
    model_step: int | None = None
    accuracy: float | None = None
    quality: Quality = field(default_factory=Quality)
    last_alert: LastAlert | None = None
    snapshot_at_ms: int | None = None
    committed_at_ms: int | None = None
    waiting: JoinStatus | None = None


def read_status(connection: Connection, names: TopicNames) -> list[ModelStatus]:
    progress = read_progress(connection, names)
    # The stored state knows its inputs, so they need not be named again.
    stored = next(iter(progress.values()), None)
    roles = {it: "side" * (it not in names.shared_out) or None for it in names.inputs}
    roles = {it.topic: it.role for it in stored.inputs} if stored else roles
    inputs = list(roles)
    retry = Retry(limit_s=30)
    with LogReader(connection, names.app) as reader:
        places = [
            (topic, partition)
            for topic in inputs
            for partition in partitions_of(reader.admin, topic, retry, "Describe")
        ]
        if not places and not progress:
            raise BodlError(
                f"The app {names.app} has no state and no topic {names.events}. "
                "Check --app and --bootstrap."
            )
        starts = reader.starts(places, retry) if places else {}
        ends = reader.stable_ends(places, retry) if places else {}
    owners = {
        place.partition: member.group_instance_id or member.client_id
        for member in members_of(connection, names.app, retry)
        for place in member.assignment.topic_partitions
    }

    counts = Counter(topic for topic, _ in places)
    is_chosen = stored is not None and not stored.is_one_per_partition
    model_count = stored.model_count if stored and is_chosen else max(counts[inputs[0]], 1)
    now = [Input(topic, None, counts[topic], roles[topic]) for topic in inputs]

    def status(model: int) -> ModelStatus:
        known, sources = progress.get(model), sources_of(model, model_count, now)
        lag, lags = None, Counter[str]()
        if len({it.side for it in sources}) == len(inputs):
            offsets = renumbered(known.offsets, known.inputs, now) if known else {}
            ours = {it: (inputs[it.side], it.partition) for it in sources}
            for source, at in ours.items():
                lags[at[0]] += max(0, ends[at] - offsets.get(source, starts[at]))
            lag = lags.total()
        row = ModelStatus(
            model=model,
            partition=model,
            partitions=[it.partition for it in sources if it.side == 0],
            owner=owners.get(model),
            lag=lag,
            lag_by_input=dict(lags),
        )
        if known is None:
            return row
        return replace(
            row,
            model_step=known.model_step,
            accuracy=known.accuracy,
            quality=known.quality,
            last_alert=known.last_alert,
            snapshot_at_ms=known.snapshot.taken_at_ms if known.snapshot else None,
            committed_at_ms=known.committed_at_ms,
            waiting=known.waiting,
        )

    rows = list(map(status, sorted({*range(model_count), *progress})))
    return _with_stalls(rows, connection, names)


def _with_stalls(
    rows: list[ModelStatus], connection: Connection, names: TopicNames
) -> list[ModelStatus]:
    """A model that was idle may only just have been given input, so it gets a second look."""
    since_ms = (time.time() - _STALLED_AFTER_S) * 1000
    stalled = {it.model for it in rows if it.lag and (it.committed_at_ms or 0) < since_ms}
    if any(it.owner and it.model in stalled for it in rows):
        time.sleep(_SECOND_LOOK_S)
        again = read_progress(connection, names).values()
        stalled -= {it.model for it in again if it.committed_at_ms >= since_ms}
    return [replace(it, stalled=it.model in stalled) for it in rows]
