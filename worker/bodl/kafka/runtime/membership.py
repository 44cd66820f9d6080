"""Membership of the consumer group: which models are ours, and what is fetched for them.

The protocol is classic and the assignor `range`, so every rebalance revokes everything. The member
that is given partition N of the layout's subscription owns model N, and assigns itself all of that
model's sources. They arrive paused, and stay so until resumed.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import structlog
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from bodl.errors import BodlError
from bodl.kafka.client import deadline
from bodl.kafka.client.connection import FETCH_BYTES, Connection, explain
from bodl.kafka.client.retry import Retry, is_refusal
from bodl.kafka.clock import Clock
from bodl.kafka.topics.layout import Layout
from bodl.read.merge import InputPartition

_LEAVE_S = 2.0
_LOOK_UP_S = 0.5
_JOIN_GRACE_S = 10.0
_FENCED_AGAIN_S = 30.0
_FETCH_BYTES_PER_SOURCE = 2 << 10  # A request costs more for each partition that it names.
# A seek's answers once the client has let go of the partition. A later poll should say why.
_UNASSIGNED_ERRORS = (
    KafkaError._STATE,
    KafkaError._OUTDATED,
    KafkaError._PREV_IN_PROGRESS,
    KafkaError._UNKNOWN_PARTITION,
)

log = structlog.get_logger()


class RebalanceListener(Protocol):
    def assigned(self, models: list[int]) -> None: ...
    def revoked(self) -> None:
        """The models are still ours, and a commit may succeed."""

    def lost(self) -> None:
        """The models may be another's already."""


class Fetched(NamedTuple):
    """Consecutive records of one input partition, or word that it ends at `end`."""

    source: InputPartition
    messages: list[Message]
    end: int | None = None


class PositionLost(Exception):
    """An input no longer holds the offset that was to be read next."""


class _StaleAssignment(Exception):
    """The assignment was made for other topics, read by an earlier holder of our identity."""


def _is_fencing(error: KafkaError | None) -> bool:
    return error is not None and (
        error.code() == KafkaError.FENCED_INSTANCE_ID or "fenced" in error.str().lower()
    )


def _fetch_sizes(layout: Layout) -> dict[str, int | str]:
    """A merge needs a little of every partition, so one fetch should bring some of several."""
    if layout.is_one_per_partition and not layout.names.side_inputs:
        return {}
    count = sum(topic.partitions for topic in layout.inputs)
    return {
        "max.partition.fetch.bytes": FETCH_BYTES // 2,
        "fetch.max.bytes": max(FETCH_BYTES, _FETCH_BYTES_PER_SOURCE * count),
    }


class Member:
    _listener: RebalanceListener

    def __init__(
        self, connection: Connection, layout: Layout, instance_id: str, clock: Clock
    ) -> None:
        self._connection = connection
        self._layout, self._names = layout, layout.names
        self._instance_id = instance_id
        self._clock = clock
        self._callback_error: Exception | None = None
        self.group_metadata: object | None = None  # Our proof of this generation, while it lasts.
        self._config = _fetch_sizes(layout) | {
            "group.id": layout.names.app,
            "group.instance.id": instance_id,
            "client.id": instance_id,
        }
        self._session_s = connection.session_s
        self._consumer = self._connection.consumer(self._config)
        self._unassigned_since: float | None = self._clock.now()  # Until the next assignment.
        self._subscribed: Consumer | None = None  # Callbacks of one that is closing are ignored.
        self._fenced_at = -math.inf
        self._first_assignment = True
        self._to_look_up: set[str] = set()  # Inputs that are assigned but not subscribed to.

    def join(self, listener: RebalanceListener) -> None:
        self._listener = listener
        self._unassigned_since, self._subscribed = self._clock.now(), self._consumer
        self._consumer.subscribe(
            list(self._layout.subscription),
            on_assign=self._guarded(self._on_assign),
            on_revoke=self._guarded(lambda _: self._on_release(listener.revoked)),
            on_lost=self._guarded(lambda _: self._on_release(listener.lost)),
        )

    def rejoin(self) -> None:
        """Ask for a new assignment, which alone revives a partition that has lost its position."""
        self._consumer.unsubscribe()
        self.join(self._listener)

    def leave(self) -> None:
        """Closing alone would keep a static member's place until its session times out."""
        try:
            self._consumer.unsubscribe()
            until = self._clock.now() + _LEAVE_S
            while self._consumer.memberid() and self._clock.now() < until:
                self._consumer.poll(0.005)
        except KafkaException as error:
            log.debug("could not leave the group", cause=str(error))
        self._close()

    def poll(self, most: int, timeout_s: float) -> Iterator[Fetched]:
        """The listener is called from here, before any record is handed out."""
        self._replace_if_unassigned()
        messages = self._consumer.consume(most, timeout_s)
        if failure := self._callback_error:
            self._callback_error = None
            if not isinstance(failure, _StaleAssignment):
                raise failure
            self.rejoin()
            return
        # Left to itself, the client finds their leaders only at its once-a-second scan. Asking
        # from within a callback would abort the process at the next one.
        while self._to_look_up:
            with contextlib.suppress(KafkaException):
                self._consumer.list_topics(self._to_look_up.pop(), _LOOK_UP_S)
        start = 0
        for index in itertools.compress(itertools.count(), map(Message.error, messages)):
            yield from self._runs(messages[start:index])
            if _is_fencing(messages[index].error()):
                self._on_fenced()
                return
            yield from self._event(messages[index])
            start = index + 1
        yield from self._runs(messages[start:])

    def resume(self, source: InputPartition, offset: int, end: int) -> None:
        """Read on from `offset`. The input is known to reach `end`."""
        place = TopicPartition(*self._layout.place(source), offset)
        try:
            self._consumer.seek(place)
            self._consumer.resume([place])  # A pause outlives even a rebalance.
            # The client's fetcher sleeps for up to a second, and only a seek past 0 wakes it.
            if offset == 0 < end:
                self._consumer.seek(TopicPartition(place.topic, place.partition, 1))
            self._consumer.seek(place)
        except KafkaException as error:
            if error.args[0].code() not in _UNASSIGNED_ERRORS:
                raise
            log.warning(
                "a partition was taken away as it began to flow",
                problem="seek-failed",
                partition=source.partition,
            )
            self._consumer.pause([place])
            self._unassigned_since = self._unassigned_since or self._clock.now()

    def pause(self, source: InputPartition) -> None:
        self._consumer.pause([TopicPartition(*self._layout.place(source))])

    def pause_all(self) -> None:
        self._consumer.pause(self._consumer.assignment())

    def known_end(self, source: InputPartition) -> int | None:
        """The input's end as of the last fetch."""
        place = TopicPartition(*self._layout.place(source))
        _, high = self._consumer.get_watermark_offsets(place, cached=True)
        return high if high >= 0 else None

    def _replace_if_unassigned(self) -> None:
        """After a broker's restart the client may never ask to join again. A new one does."""
        if self._unassigned_since is None:
            return
        waited_s = self._clock.now() - self._unassigned_since
        # A rebalance may rightly take a session, while the group waits for a member that died.
        if waited_s > self._session_s + _JOIN_GRACE_S:
            log.warning(
                "still waiting for a place in the group",
                problem="join-stalled",
                seconds=round(waited_s),
            )
            self._replace()

    def _replace(self) -> None:
        if self.group_metadata is not None:
            self._on_release(self._listener.lost)
        self._close()
        self._consumer = self._connection.consumer(self._config)
        self.join(self._listener)

    def _close(self) -> None:
        self._subscribed = None
        deadline.close(self._consumer)

    def _on_fenced(self) -> None:
        """After an outage a stale request can fence the client itself. A twin does it again."""
        if self._clock.now() - self._fenced_at < _FENCED_AGAIN_S:
            raise BodlError(
                f"Another worker has joined the group {self._names.app} as {self._instance_id}, "
                "and has taken this one's place. Give each worker an --instance-id of its own."
            )
        log.warning("the group has fenced this --instance-id; joining once more", problem="fenced")
        self._fenced_at = self._clock.now()
        self._replace()

    def _runs(self, messages: list[Message]) -> Iterator[Fetched]:
        inputs = self._names.inputs
        by_topic = (
            itertools.groupby(messages, Message.topic) if inputs[1:] else [(inputs[0], messages)]
        )
        for topic, of_topic in by_topic:
            for partition, run in itertools.groupby(of_topic, Message.partition):
                yield Fetched(InputPartition(inputs.index(topic), partition or 0), list(run))

    def _event(self, message: Message) -> Iterator[Fetched]:
        error = message.error()
        assert error is not None
        if error.code() == KafkaError._PARTITION_EOF:
            side = self._names.inputs.index(message.topic())
            yield Fetched(InputPartition(side, message.partition() or 0), [], message.offset())
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise PositionLost(f"{message.topic()}[{message.partition()}]: {error.str()}")
        elif error.fatal() or error.code() == KafkaError._FATAL or is_refusal(error):
            raise BodlError(explain(error, self._names))
        else:
            log.warning("the consumer reports a problem", cause=error.str())

    def _guarded(
        self, callback: Callable[[list[TopicPartition]], None]
    ) -> Callable[[Consumer, list[TopicPartition]], None]:
        """An exception must not leave a callback: the client would be left halfway through."""

        def guarded(consumer: Consumer, places: list[TopicPartition]) -> None:
            try:
                if consumer is self._subscribed:
                    callback(places)
                else:
                    deadline.outlast_group()
            except Exception as error:
                self._callback_error = error

        return guarded

    def _on_assign(self, places: list[TopicPartition]) -> None:
        layout = self._layout
        given, *others = (
            sorted(it.partition for it in places if it.topic == topic)
            for topic in layout.subscription
        )
        models = [number for number in given if number < layout.model_count]
        # A placeholder that is never out of range and, if it is fetched, cannot skip anything.
        sources = dict.fromkeys(source for model in models for source in layout.sources(model))
        ours = [TopicPartition(*layout.place(source), OFFSET_BEGINNING) for source in sources]
        self._consumer.assign(ours)
        self._consumer.pause(ours)
        # A static member that comes back within its session is given what it had, unasked.
        first, self._first_assignment = self._first_assignment, False
        if first and places and {it.topic for it in places} != set(layout.subscription):
            raise _StaleAssignment
        # With --models the topics may grow one after the other, and the events alone decide.
        if others and others != [given] and not (layout.models and others[0]):
            raise BodlError(
                f"This worker was given partitions {given} of {self._names.events} but "
                f"{others[0]} of {self._names.labels}. Give both topics the same number of "
                "partitions, and every worker of the app the same --labels-topic."
            )
        self._to_look_up = {it.topic for it in ours}.difference(layout.subscription)
        self.group_metadata, self._unassigned_since = self._consumer.consumer_group_metadata(), None
        self._listener.assigned(models)

    def _on_release(self, notify: Callable[[], None]) -> None:
        try:
            notify()
        finally:
            self.group_metadata = None
            self._unassigned_since = self._clock.now()


class _StandIn(Member):
    """Takes another member's place, only to give it up."""

    is_done = False

    def assigned(self, models: list[int]) -> None:
        self.is_done = True

    def revoked(self) -> None:
        pass

    lost = revoked

    def _on_fenced(self) -> None:
        self.is_done = True  # The member has come back, and keeps its place.


def remove_members(
    connection: Connection, layout: Layout, instance_ids: Sequence[str], retry: Retry
) -> None:
    """Join under each instance id, and leave. The client has no call that removes a member."""
    clock = retry.clock
    with contextlib.ExitStack() as stack:
        waiting = []
        for instance_id in instance_ids:
            waiting.append(stand_in := _StandIn(connection, layout, instance_id, clock))
            stack.callback(stand_in.leave)
            stand_in.join(stand_in)
        until = clock.now() + _JOIN_GRACE_S
        while waiting and clock.now() < until and not retry.cancelled:
            for stand_in in waiting:
                list(stand_in.poll(1, 0.05))
            waiting = [it for it in waiting if not it.is_done]
