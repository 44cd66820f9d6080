"""Finds the members that have died but stay in the group, and removes them.

A restarted coordinator can lose a member's session timer, and then keeps that member for ever.
Lag without progress does not tell it from one that restores or waits. So while any model is
stalled, every live member answers a roll call: it writes its instance id to the state topic.

Removing a member is safe even if it lives. It is fenced, can commit nothing, and joins again.
"""

import contextlib
import threading
from collections.abc import Collection, Mapping

import structlog
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import MemberDescription

from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import members_of
from bodl.kafka.client.reader import LogReader, OutOfRange
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Cancelled, Retry
from bodl.kafka.clock import Clock
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.runtime.membership import remove_members
from bodl.kafka.state.progress import EDITOR
from bodl.kafka.state.state_topic import answer_key
from bodl.kafka.topics.layout import Layout, model_fields

# Time is counted in rounds that succeeded, so an outage or a freeze counts against nobody.
_ROUNDS_PER_SESSION = 4
_STALLED_AFTER = 5  # By then the group should have removed a dead member itself.
_ANSWER_EVERY = 3
_ABSENT_AFTER = 6
_REMOVE_AFTER = 9
_MOST_DOUBLINGS = 6
_PATIENCE_S = 2.0  # With the cluster, before a round is given up.
_FAILURES = (BodlError, KafkaException, OutOfRange)
_UNCOMMITTED = {"isolation.level": "read_uncommitted"}  # An open transaction must hide no answer.

log = structlog.get_logger()


class RollCall:
    """Runs on a thread of its own, so a member answers whatever its main loop is doing."""

    def __init__(
        self,
        connection: Connection,
        layout: Layout,
        instance_id: str,
        counters: WorkerCounters,
        clock: Clock,
    ) -> None:
        self._connection, self._layout, self._names = connection, layout, layout.names
        self._instance_id, self._counters, self._clock = instance_id, counters, clock
        self._stop = threading.Event()
        self._retry = Retry(_PATIENCE_S, self._stop, clock)
        # By model with lag: its offsets, and for how many rounds they have not moved.
        self._unmoved: dict[int, tuple[list[int], int]] = {}
        self._end_call()
        self._thread = clock.executor("bodl-roll-call")
        self._thread.submit(self._run)

    def close(self) -> None:
        self._stop.set()
        self._thread.shutdown()

    def _end_call(self) -> None:
        self._round = self._removals = 0
        self._read_to: dict[int, int] = {}  # By partition of the state topic.
        self._silent: dict[str, int] = {}  # Rounds since each member id answered, or joined.
        self._answered: set[str] = set()  # The member ids that ever have.
        self._unowned: set[int] = set()  # In the last round.
        self._producer: Producer | None = None
        self._counters.ownerless = ()

    def _run(self) -> None:
        round_s = self._connection.session_s / _ROUNDS_PER_SESSION
        try:
            self._retry.sleep(round_s)
            with LogReader(self._connection, self._names.app, _UNCOMMITTED) as reader:
                while True:
                    with contextlib.suppress(*_FAILURES):  # The main loop reports an outage.
                        self._run_round(reader)
                    self._retry.sleep(round_s)
        except Cancelled:
            pass
        except Exception:
            log.exception("the roll call has stopped", problem="roll-call-failed")

    def _run_round(self, reader: LogReader) -> None:
        self._observe_offsets(reader)
        stalled = {model: n for model, (_, n) in self._unmoved.items() if n >= _STALLED_AFTER}
        if not stalled:
            self._end_call()
            return
        try:
            members = members_of(self._connection, self._names.app, self._retry)
            self._count_silence(members, self._read_answers(reader))
            if len(members) > 1 and self._round % _ANSWER_EVERY == 0:
                self._answer(min(stalled))
            self._round += 1
        except _FAILURES as error:
            log.debug("a round of the roll call failed", cause=str(error))
            members = []
        present = [it for it in members if self._silence(it) < _ABSENT_AFTER]
        owned = {place.partition for it in present for place in it.assignment.topic_partitions}
        owned |= {it.model for it in self._counters.report().models}
        if any(it.group_instance_id == EDITOR for it in present):  # The workers wait for it.
            owned.update(stalled)
        overdue = {model for model, n in stalled.items() if n >= _STALLED_AFTER + _ABSENT_AFTER}
        # Twice running, as any rebalance leaves the models without owners for a moment.
        before, self._unowned = self._unowned, overdue - owned
        self._show(sorted(before & self._unowned), members)
        if self._counters.ownerless and self._is_first_of(present):
            self._remove_absent(members)

    def _observe_offsets(self, reader: LogReader) -> None:
        layout, retry = self._layout, self._retry
        models = [
            list(map(layout.place, layout.own_sources(it))) for it in range(layout.model_count)
        ]
        inputs = [place for places in models for place in places]
        starts, ends = reader.starts(inputs, retry), reader.stable_ends(inputs, retry)
        committed = reader.committed(inputs, retry)
        before, self._unmoved = self._unmoved, {}
        for model, places in enumerate(models):
            if any(max(committed[it] or 0, starts[it]) < ends[it] for it in places):
                offsets = [committed[it] or 0 for it in places]
                former, rounds = before.get(model, (None, 0))
                self._unmoved[model] = (offsets, rounds + 1 if offsets == former else 0)

    def _read_answers(self, reader: LogReader) -> set[str]:
        """The instance ids that have answered since the last round."""
        # Another member may already count a model as stalled that we do not.
        places = [(self._names.state, model) for model, (_, n) in self._unmoved.items() if n]
        ends = reader.ends(places, self._retry)
        wanted = {it: range(self._read_to.get(it[1], end), end) for it, end in ends.items()}
        try:
            found = reader.read_all(wanted, self._retry)
        finally:
            reader.unassign()
            self._read_to = {model: end for (_, model), end in ends.items()}
        answers = set()
        for (_, model), messages in found.items():
            prefix = answer_key(self._names.app, model, "")
            keys = (it.key() or b"" for it in messages)
            answers |= {it.removeprefix(prefix) for it in keys if it.startswith(prefix)}
        return {it.decode(errors="replace") for it in answers}

    def _answer(self, model: int) -> None:
        """A tombstone, so that compaction leaves nothing of it."""
        if self._producer is None:
            self._producer = self._connection.producer({"enable.idempotence": False})
        key = answer_key(self._names.app, model, self._instance_id)
        self._producer.list_topics(self._names.state, REQUEST_TIMEOUT_S)
        self._producer.produce(self._names.state, None, key, model)
        if self._producer.flush(REQUEST_TIMEOUT_S):
            self._producer.purge(blocking=False)
            self._producer = None

    def _count_silence(self, members: list[MemberDescription], answers: Collection[str]) -> None:
        """By member id, as a worker that starts again under its instance id gets a new one."""
        answering = {it.member_id for it in members if it.group_instance_id in answers}
        ids = [it.member_id for it in members]
        self._silent = {it: 0 if it in answering else self._silent.get(it, -1) + 1 for it in ids}
        self._answered = answering.union(self._answered.intersection(ids))

    def _silence(self, member: MemberDescription) -> int:
        is_ours = member.group_instance_id == self._instance_id
        return 0 if is_ours else self._silent[member.member_id]

    def _is_first_of(self, present: list[MemberDescription]) -> bool:
        """One member acts for all: the first by name of those that are heard."""
        heard = (it.group_instance_id for it in present if it.member_id in self._answered)
        return min(filter(None, heard), default=None) == self._instance_id

    def _show(self, ownerless: list[int], members: list[MemberDescription]) -> None:
        holders: Mapping[int, str] = {
            place.partition: it.group_instance_id or it.client_id
            for it in members
            for place in it.assignment.topic_partitions
        }
        for model in ownerless:
            if model not in self._counters.ownerless:
                log.error(
                    "the model has input to read, and no live worker is known to own it",
                    problem="model-ownerless",
                    **model_fields(model),
                    assigned_to=holders.get(model),
                )
        self._counters.ownerless = tuple(ownerless)

    def _remove_absent(self, members: list[MemberDescription]) -> None:
        """All at once, as the rebalance that follows would wait for any that was left."""
        # A live worker of an older release never answers, and must be able to finish a restore.
        limit = _REMOVE_AFTER << min(self._removals, _MOST_DOUBLINGS)
        absent = [it.group_instance_id for it in members if self._silence(it) >= limit]
        if names := sorted(filter(None, absent)):
            log.warning(
                "removing members from the group that show no sign of life",
                problem="members-removed",
                instance_ids=names,
            )
            remove_members(self._connection, self._layout, names, self._retry)
            self._removals += 1
            self._counters.removed_members += len(names)
