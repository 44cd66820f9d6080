"""Keeps a copy of each of an app's models up to date. It writes nothing and joins no group.

A round notes where the state topic ends, reads the progress records up to there, and takes each
copy through them. A record that no replay leads to, as after a rollback, an import, a rescale or a
change of settings, has its snapshot loaded into a new copy. Only committed records are read, and
nothing waits for a worker.
"""

import dataclasses
import math
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaException

from bodl.errors import BodlError, SnapshotError
from bodl.kafka.client.connection import explain
from bodl.kafka.client.metadata import partitions_of
from bodl.kafka.client.reader import LogReader, OutOfRange
from bodl.kafka.client.retry import Retry
from bodl.kafka.clock import SYSTEM_CLOCK, Clock
from bodl.kafka.commit.transactions import CommitFailed
from bodl.kafka.follow.blocks import CopyFolders
from bodl.kafka.follow.replica import Replaying, Replica
from bodl.kafka.recovery.prefetch import prefetching_news
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.progress import Progress, decode_progress, in_service
from bodl.kafka.state.state_topic import StateLog, progress_key, unreadable
from bodl.kafka.topics.layout import model_fields
from bodl.kafka.topics.names import TopicNames

ROUND_S = 0.025  # The pause after a round.
_WAIT_S = 15.0  # For the cluster. The round is then given up, as the state may have moved on.
_LOOK_FOR_PARTITIONS_S = 3.0
_RETRY_MODEL_S = 2.0
_IDLE_S = 2.0  # After which the reader stops fetching.
_REPEAT_PROBLEM_S = 60.0
_MOST_UNREAD_OFFSETS = 2000  # Beyond this, only the newest progress record is looked up.
_FAILURES = (BodlError, KafkaException, OutOfRange, CommitFailed)

log = structlog.get_logger()


class Followed(NamedTuple):
    """The copies, and how the events are shared among them. Replaced whole, for other threads."""

    replicas: Mapping[int, Replica] = {}
    model_count: int = 0
    partition_count: int = 0


@dataclasses.dataclass
class _Model:
    read_up_to: int | None = None  # In its partition of the state topic.
    progress: Progress | None = None
    replica: Replica | None = None
    retry_at: float = -math.inf
    nearby: Path | None = None  # The blocks of an earlier copy.


class Follower:
    """One thread at a time, but any may read `followed`, `current_at` and `problem`."""

    def __init__(
        self,
        reader: LogReader,
        names: TopicNames,
        factory: TaskFactory,
        settings: WorkerSettings,
        replaying: Replaying = Replaying(),  # noqa: B008
        clock: Clock = SYSTEM_CLOCK,
        stop: threading.Event | None = None,
    ) -> None:
        self._reader, self._names, self._factory, self._settings = reader, names, factory, settings
        self._replaying, self.clock = replaying, clock
        self.stop = stop or threading.Event()
        self._retry = Retry(_WAIT_S, self.stop, clock)
        self._folders = CopyFolders(settings.state_folder)
        self._models: dict[int, _Model] = {}
        self._look_at = self._moved_at = -math.inf
        self._logged_at: dict[int | None, float] = {}
        self.followed = Followed()
        self.current_at: dict[int, float] = {}  # When each copy was last known to be the newest.
        self.problem: str | None = None  # What went wrong last, until a round succeeds.
        self.loads = 0

    def step(self, only: Collection[int] | None = None, but: Collection[int] = ()) -> Iterator[int]:
        """One round. It yields before each model that has moved, and may be abandoned there."""
        began = self.clock.now()
        try:
            ends = self._ends()
            chosen = [n for n in ends if n not in but and (only is None or n in only)]
            moved = [n for n in chosen if self._models[n].read_up_to != ends[n]]
            self.current_at |= {number: began for number in chosen if number not in moved}
            due = {n: ends[n] for n in moved if began >= self._models[n].retry_at}
            with self._prefetching(due):
                for number, end in due.items():
                    yield number
                    self._advance(number, end, began)
            self._rest_if_idle(bool(moved))
        except _FAILURES as error:
            self._look_at = -math.inf
            self._complain(None, error)
            self._retry.sleep(_RETRY_MODEL_S / 4)
        else:
            if ends and all(self._models[number].read_up_to is not None for number in chosen):
                self.problem = None
            self._publish()

    def catch_up(self, only: Collection[int] | None = None) -> None:
        for _ in self.step(only):
            pass

    def replicas(self) -> dict[int, Replica]:
        """All that it holds, even while the models disagree about their number."""
        models = list(self._models.items())
        return {number: replica for number, it in models if (replica := it.replica)}

    def owners_folder(self, number: int) -> Path:
        return self._settings.block_folder(self._names.state, number)

    def release(self, number: int) -> Replica | None:
        """Stop following a model, and give its copy."""
        if (model := self._models.get(number)) is None:
            return None
        self._models[number] = _Model()
        self.current_at.pop(number, None)
        self.followed = Followed()
        return model.replica

    def load_anew(self, number: int, nearby: Path) -> None:
        """Load the model's newest snapshot and catch up. `nearby` may hold many of its blocks."""
        self._models[number] = _Model(nearby=nearby)
        for _ in range(2):
            self.catch_up([number])
        self._reader.unassign()

    def take_from(self, other: "Follower", number: int) -> None:
        """Go on with the other's copy of a model in place of this one's."""
        model = other._models.get(number)
        if other.release(number) and model and model.read_up_to is not None:
            self._models[number] = model
            self._publish()

    def _ends(self) -> dict[int, int]:
        state = self._names.state
        if self.clock.now() >= self._look_at:
            numbers = partitions_of(self._reader.admin, state, self._retry, "Read")
            self._models = {number: self._models.get(number) or _Model() for number in numbers}
            if not numbers:
                raise BodlError(f"There is no topic {state}. Check --app, or start `bodl run`.")
            self._look_at = self.clock.now() + _LOOK_FOR_PARTITIONS_S
        ends = self._reader.stable_ends([(state, number) for number in self._models], self._retry)
        return {number: ends[state, number] for number in self._models}

    def _prefetching(self, ends: Mapping[int, int]) -> AbstractContextManager[None]:
        copies, unread = [], {}
        for number, end in ends.items():
            start, replica = self._models[number].read_up_to, self._models[number].replica
            if replica and start is not None and end - start <= _MOST_UNREAD_OFFSETS:
                copies.append(replica.progress)
                unread[number] = range(start, end)
        return prefetching_news(self._reader, self._names, copies, unread, self._retry)

    def _advance(self, number: int, end: int, began: float) -> None:
        model = self._models[number]
        try:
            records = self._unread(number, end)
            if records:
                self._follow(model, records, end)
        except _FAILURES as error:
            model.read_up_to, model.retry_at = None, self.clock.now() + _RETRY_MODEL_S
            if isinstance(error, SnapshotError):
                error = unreadable(self._names, number, error)
            self._complain(number, error)
        else:
            model.read_up_to, self.current_at[number] = end, began

    def _unread(self, number: int, end: int) -> list[Progress | None]:
        """The progress records that matter: those with and just before a snapshot, and the last."""
        start, place = self._models[number].read_up_to, (self._names.state, number)
        if start is None or not 0 <= end - start <= _MOST_UNREAD_OFFSETS:
            return [self._state_log(number, end).latest_progress(self._retry)]
        key, records = progress_key(self._names.app, number), list[Progress | None]()
        for messages in self._reader.read(place, start, end, self._retry):
            for value in (message.value() for message in messages if message.key() == key):
                record = None if value is None else decode_progress(value)
                if records and _repeats(record, records[-1]):
                    records.pop()
                records.append(record)
        return records

    def _state_log(self, number: int, end: int) -> StateLog:
        place = (self._names.state, number)
        start = self._reader.starts([place], self._retry)[place]
        return StateLog(self._reader, self._names, number, start, end)

    def _follow(self, model: _Model, records: list[Progress | None], end: int) -> None:
        newest, present = records[-1], [record for record in records if record]
        if newest is None or newest.snapshot is None:  # Retired by a rescale, or reset.
            model.replica = None
        elif model.replica and len(present) == len(records) and model.replica.can_follow(present):
            state = StateLog(self._reader, self._names, newest.model, 0, end)
            model.replica.follow(present, state, self._retry)
        else:
            model.replica = self._load(model, newest, end)
        model.progress = newest

    def _load(self, model: _Model, progress: Progress, end: int) -> Replica:
        began, (events, *labels) = self.clock.now(), [it for it in progress.inputs if not it.role]
        # The state knows its inputs, so they need not be named again.
        names = dataclasses.replace(
            self._names,
            events=events.topic,
            labels=labels[0].topic if labels else None,
            side_inputs=(),
        )
        state = dataclasses.replace(self._state_log(progress.model, end), names=names)
        earlier = model.replica.blocks.folder if model.replica else model.nearby
        nearby = [*filter(None, [earlier]), self.owners_folder(progress.model)]
        replica = Replica(
            progress, state, self._factory, self._folders, nearby, self._replaying, self._retry
        )
        self.loads += 1
        log.info(
            "following",
            **model_fields(progress.model),
            model_step=progress.model_step,
            load_s=round(self.clock.now() - began, 3),
        )
        return replica

    def _publish(self) -> None:
        """While the models disagree about their number, the earlier set stays in use."""
        records = in_service([it.progress for it in self._models.values() if it.progress])
        counts = {record.model_count for record in records}
        if max(counts, default=0) > len(self._models):
            self._look_at = -math.inf
        elif len(counts) <= 1:
            replicas = {it.model: self._models[it.model].replica for it in records}
            self.followed = Followed(
                {number: replica for number, replica in replicas.items() if replica},
                max(counts, default=0),
                max((record.inputs[0].partitions for record in records), default=0),
            )

    def _rest_if_idle(self, moved: bool) -> None:
        if moved:
            self._moved_at = self.clock.now()
        elif self.clock.now() > self._moved_at + _IDLE_S:
            self._reader.unassign()
            self._moved_at = math.inf

    def _complain(self, number: int | None, error: Exception) -> None:
        self.problem = explain(error) if isinstance(error, KafkaException) else str(error)
        if self.clock.now() >= self._logged_at.get(number, -math.inf) + _REPEAT_PROBLEM_S:
            self._logged_at[number] = self.clock.now()
            fields = {} if number is None else model_fields(number)
            log.warning(self.problem, problem="not-following", **fields)


def _repeats(record: Progress | None, earlier: Progress | None) -> bool:
    """Whether the record's journal holds all that the earlier one has to tell."""
    if record is None or earlier is None:
        return False
    return record.snapshot == earlier.snapshot and not earlier.journal_to_snapshot
