"""The worker: a member of a consumer group that serves the models that it is assigned."""

import contextlib
from dataclasses import dataclass, replace

import structlog
from confluent_kafka import KafkaException

from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection, explain
from bodl.kafka.client.instance_id import claim_instance_id
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Cancelled, Retry
from bodl.kafka.clock import SYSTEM_CLOCK, Clock
from bodl.kafka.commit.committer import Committer
from bodl.kafka.commit.transactions import Transactions
from bodl.kafka.follow.follower import Follower
from bodl.kafka.follow.standby import Standby
from bodl.kafka.recovery.background import BackgroundRestorer
from bodl.kafka.recovery.checks import check_model_count
from bodl.kafka.recovery.restore import Recovery
from bodl.kafka.runtime.counters import WorkerCounters
from bodl.kafka.runtime.loop import Loop
from bodl.kafka.runtime.membership import Member
from bodl.kafka.runtime.roll_call import RollCall
from bodl.kafka.runtime.settings_watch import watching_settings
from bodl.kafka.runtime.stats import WorkerReport
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.app_settings import SettingsInForce
from bodl.kafka.state.state_topic import first_progress
from bodl.kafka.topics.layout import Layout
from bodl.kafka.topics.manager import PartitionsAdded, TopicManager
from bodl.kafka.topics.names import TopicNames

log = structlog.get_logger()


@dataclass
class Worker:
    connection: Connection
    names: TopicNames
    factory: TaskFactory
    settings: WorkerSettings
    clock: Clock = SYSTEM_CLOCK
    in_force: SettingsInForce | None = None  # The options that all the above were made from.

    def __post_init__(self) -> None:
        stream, answers = self.factory.stream, self.factory.stream.answers
        self.names = replace(
            self.names, explains=bool(answers.explain), logs_features=answers.log_features
        )
        self.names = self.names.with_side_inputs(stream.side_inputs or self.names.side_inputs)
        self.factory = replace(
            self.factory, stream=replace(stream, side_inputs=self.names.side_inputs)
        )
        self._retry = Retry(clock=self.clock)
        self._counters = WorkerCounters(self.clock.now())

    def run(self) -> None:
        """Serve until told to stop or, if the settings say so, until all input is committed."""
        try:
            while not self._serve():
                log.info("partitions-added")
        except Cancelled:
            pass
        except KafkaException as error:
            raise BodlError(explain(error, self.names)) from error
        report, totals = self.report(), ("records", "predictions", "alerts", "dead_letters")
        log.info("stopped", **{name: getattr(report, name) for name in totals})

    def stop(self) -> None:
        """Ask `run` to commit, snapshot, leave the group and return. For any thread."""
        self._retry.cancel()

    def report(self) -> WorkerReport:
        """For any thread."""
        return self._counters.report()

    def _serve(self) -> bool:
        """False if the inputs have grown, and all has been committed in order to start afresh."""
        try:
            with contextlib.ExitStack() as stack:
                self._start(stack).run(self._retry)
        except PartitionsAdded:
            return self._retry.cancelled
        return True

    def _start(self, stack: contextlib.ExitStack) -> Loop:
        connection, names, settings = self.connection, self.names, self.settings
        clock, counters = self.clock, self._counters
        counters.set(phase="starting", models=(), models_chosen=settings.models is not None)
        counters.heartbeat = clock.now()
        connection.check()
        instance_id = settings.instance_id or stack.enter_context(claim_instance_id(names.app))
        log.info("starting", app=names.app, instance_id=instance_id)
        reader = stack.enter_context(LogReader(connection, names.app))
        topics = TopicManager(connection, names, settings)

        def check_state(layout: Layout) -> None:
            if progress := first_progress(reader, names, self._retry):
                if self.in_force:
                    self.in_force.reconcile(progress.settings)
                check_model_count(progress, layout)

        def open_transactions() -> Transactions:
            layout, timestamp = prepared.result(), settings.output_timestamp
            transactions = Transactions(
                connection, layout, instance_id, clock, timestamp, self.in_force
            )
            stack.callback(transactions.close)
            transactions.open(self._retry)
            return transactions

        # Compile before joining: the group would not wait for it. The cluster is asked meanwhile.
        with clock.executor("bodl-start") as thread:
            prepared = thread.submit(
                topics.prepare, self._retry, wait=not settings.stop_at_end, check_state=check_state
            )
            opened = thread.submit(open_transactions)
            try:
                if clock.join(prepared, 1.0):  # A mistake should not wait for a compiler.
                    prepared.result()
                self.factory.warm_up(names)
            except BaseException:
                self.stop()
                raise
        layout, transactions = prepared.result(), opened.result()
        if self.in_force and layout.model_count > 1:
            watch = watching_settings(connection, names, self.in_force, self.stop, clock)
            stack.enter_context(watch)
        recovery = Recovery(reader, layout, self.factory, settings, self._retry, self.in_force)
        standby = None
        if settings.standby:
            readers = (stack.enter_context(LogReader(connection, names.app)) for _ in range(2))
            standby = Standby(
                *(Follower(it, names, self.factory, settings, clock=clock) for it in readers)
            )
        restorer = BackgroundRestorer(recovery, topics, transactions, standby)
        stack.callback(restorer.close)
        if standby:
            stack.callback(standby.close)
        committer = Committer(transactions, settings, counters, clock)
        stack.callback(RollCall(connection, layout, instance_id, counters, clock).close)
        member = Member(connection, layout, instance_id, clock)
        return Loop(member, committer, restorer, layout, settings, counters, clock)
