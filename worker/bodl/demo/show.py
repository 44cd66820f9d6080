"""Runs the demo's parts, each on a thread, and takes them down in order."""

import logging
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient

from bodl.broker import open_broker
from bodl.demo.board import Board
from bodl.demo.scenario import DemoSettings
from bodl.demo.takeovers import logins_input, with_takeovers
from bodl.demo.views import View
from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection, explain
from bodl.kafka.client.subscriber import Subscriber, Subscription
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.topics.names import TopicNames
from bodl_producers.replay.producer import PRODUCER_DEFAULTS, ReplaySettings, Sent, replay
from bodl_producers.replay.topics import ensure_topics
from bodl_schemas import Event, decode_alert, decode_explanation

if TYPE_CHECKING:
    from bodl.kafka.runtime.worker import Worker

_TICK_S = 0.2
_SWITCH_S = 0.0002  # After each kernel, the worker waits this long for the replay to yield.
_FAREWELL_S = 10.0
_BACKLOG_CELLS = 400_000  # The simulated broker keeps only a few megabytes of a partition.

log = structlog.get_logger()


class Show:
    def __init__(self, board: Board, view: View, settings: DemoSettings) -> None:
        self._board = board
        self._view = view
        self._settings = settings
        is_at_once = settings.schedule.label_delay is None and not settings.schedule.is_timed
        board.flatters_history = is_at_once and bool(settings.model.kinds.entities)
        app = f"bodl-demo-{secrets.token_hex(4)}"
        # A source's labels share its topic, which keeps their order however fast its time runs.
        names = TopicNames.of(app, labels=f"{app}.labels" if board.story else None)
        if board.story:
            names = names.with_side_inputs([logins_input(f"{app}.logins")])
        self._names = replace(names, explains=bool(settings.stream.answers.explain))
        self._stop = threading.Event()
        self._failure: BaseException | None = None
        self._sent: Sent | None = None

    def run(self) -> None:
        """However it ends, no process, file or topic of the demo is left."""
        self._begin("Reading the first rows")
        first = list(islice(self._board.source, 1))
        compiling = self._spawn(self._compile)
        with ExitStack() as stack:
            stack.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_S)
            self._begin("Starting Kafka (the first start fetches it)")
            connection, partitions = self._open_cluster(stack)
            self._begin("Loading the learner (the first start compiles it)")
            self._wait(lambda: not compiling.is_alive())
            self._begin("Starting the worker")
            worker, working = self._start_worker(stack, connection, partitions)
            for listen in (self._take_alerts, self._take_explanations)[: 1 + self._names.explains]:
                stack.callback(self._spawn(partial(listen, connection)).join, _FAREWELL_S)
            events = self._paced(chain(first, self._board.source), worker)
            stack.callback(self._spawn(lambda: self._replay(connection, events)).join, 1.0)
            stack.callback(self._stop.set)
            stack.callback(self._begin, "Cleaning up")
            self._begin("")
            self._watch(worker)
            if path := self._settings.model_file:
                self._begin("Saving the model")
                worker.stop()  # It takes a snapshot as it leaves.
                working.join(_FAREWELL_S)
                self._save_model(connection, path)

    def _save_model(self, connection: Connection, path: Path) -> None:
        from bodl.kafka.state.snapshots import fetch_snapshot, write_snapshot

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            ref, snapshot = fetch_snapshot(connection, self._names, 0)
            write_snapshot(connection, self._names, 0, ref, snapshot, path)
            self._board.model_file = path
        except (OSError, BodlError) as error:  # The demo itself has gone well.
            log.warning("The demo's model could not be saved", cause=str(error))

    def _begin(self, doing: str) -> None:
        self._board.doing = doing
        self._view.changed()

    def _spawn(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failure = self._failure or error

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _wait(self, is_over: Callable[[], bool]) -> None:
        while not is_over() and not self._failure:
            time.sleep(_TICK_S)
        if self._failure:
            raise self._failure

    def _compile(self) -> None:
        from bodl.task import warm_up

        warm_up(self._settings.model)

    def _open_cluster(self, stack: ExitStack) -> tuple[Connection, int]:
        board, names, given = self._board, self._names, self._settings.cluster
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="bodl-demo-"))
        address = given.bootstrap if given else None
        broker = stack.enter_context(open_broker(Path(folder), address, simulate=True))
        board.broker, board.simulated = broker.description, broker.kind == "mock"
        connection = given or Connection(broker.bootstrap)
        connection.check()
        if given:
            stack.callback(self._delete_topics, connection)
        if board.simulated:  # It makes topics, of a size of its own, when they are first asked for.
            admin = AdminClient(connection.admin_config() | {"allow.auto.create.topics": True})
            topics = [*names.inputs, *names.outputs, names.state]
            return connection, ensure_topics(admin, topics, None, log.warning)
        wanted = self._settings.partitions
        since_ms = 1 if self._settings.schedule.time_field else None  # They may be of any age.
        admin, topics = connection.admin(), list(names.inputs)
        return connection, ensure_topics(admin, topics, wanted, log.warning, since_ms)

    def _delete_topics(self, connection: Connection) -> None:
        names, admin = self._names, connection.admin()
        topics = [*names.inputs, *names.outputs, names.state]
        if self._settings.models:
            topics.append(names.ownership(self._settings.models))
        for topic, future in admin.delete_topics(topics, request_timeout=_FAREWELL_S).items():
            try:
                future.result()
            except KafkaException as error:
                if error.args[0].name() != "UNKNOWN_TOPIC_OR_PART":
                    log.warning("Delete this topic yourself", topic=topic, cause=explain(error))
        with suppress(KafkaException):  # A group that is left expires by itself.
            admin.delete_consumer_groups([names.app], request_timeout=2)[names.app].result()

    def _start_worker(
        self, stack: ExitStack, connection: Connection, partitions: int
    ) -> tuple["Worker", threading.Thread]:
        from bodl.kafka.runtime.task_factory import TaskFactory
        from bodl.kafka.runtime.worker import Worker

        # The view says what the worker's lines would, and a new broker makes clients retry aloud.
        if logging.getLogger("bodl").level == logging.INFO:
            for name, level in (("bodl", logging.WARNING), ("bodl.librdkafka", logging.ERROR)):
                logger = logging.getLogger(name)
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(level)
        # The simulated broker cannot make the topic through which workers share out models.
        simulated = self._board.simulated
        models = None if simulated else self._settings.models
        settings = WorkerSettings(instance_id="demo", models=models, manage_topics=not simulated)
        stream = replace(self._settings.stream, side_inputs=self._names.side_inputs)
        factory = TaskFactory(self._settings.model, stream)
        worker = Worker(connection, self._names, factory, settings)
        working = self._spawn(worker.run)
        stack.callback(working.join, _FAREWELL_S)
        stack.callback(worker.stop)
        serving = ["serving"] * (models or partitions)
        self._wait(lambda: [one.phase for one in worker.report().models] == serving)
        return worker, working

    def _take_explanations(self, connection: Connection) -> None:
        topic = self._names.explanations
        subscription = Subscription(topic=topic, group=topic)
        for received in Subscriber(connection, subscription, decode_explanation, self._stop):
            self._board.take_explanation(received.record)

    def _take_alerts(self, connection: Connection) -> None:
        subscription = Subscription(topic=self._names.alerts, group=f"{self._names.app}.alerts")
        for received in Subscriber(connection, subscription, decode_alert, self._stop):
            self._board.take_alert(received.record)
            self._view.alerted(received.record)

    def _replay(self, connection: Connection, events: Iterable[Event]) -> None:
        names, demo = self._names, self._settings
        settings = ReplaySettings(
            topic=names.events, labels_topic=names.labels, schedule=demo.schedule, rate=demo.rate
        )
        config = connection.producer_config(PRODUCER_DEFAULTS)
        if self._board.story:
            events = self._with_logins(events, Producer(config))
        self._sent = replay(events, config, settings, self._stop)

    def _with_logins(self, payments: Iterable[Event], producer: Producer) -> Iterator[Event]:
        """A replay reads a thousand rows ahead, so the logins reach the broker first."""
        topic = self._names.inputs[-1]

        def send(key: str, value: str, timestamp_ms: int) -> None:
            producer.produce(topic, value, key, timestamp=timestamp_ms)
            producer.poll(0)

        try:
            yield from with_takeovers(payments, self._board.takeovers, send)
        finally:
            producer.flush(_FAREWELL_S)

    def _paced(self, events: Iterable[Event], worker: "Worker") -> Iterator[Event]:
        """Keep close to the worker, so that it is done soon after the time is up."""
        duration_s = self._settings.duration_s
        deadline = time.monotonic() + duration_s
        committed = 0
        for row, event in enumerate(events):
            backlog = min(10_000, 100 + _BACKLOG_CELLS // (1 + len(event["features"] or ())))
            while row - committed > backlog and not self._stop.is_set():
                if row - (committed := self._committed(worker)) > backlog:
                    time.sleep(0.02)
            if duration_s and time.monotonic() > deadline:
                self._board.ending = f"stopped after {duration_s:g} s; --duration-s 0 runs it all"
                return
            self._board.last_event = event
            yield event

    def _committed(self, worker: "Worker") -> int:
        report = worker.report()  # Its records include the story's logins, for each model.
        return report.predictions if self._board.story else report.records

    def _watch(self, worker: "Worker") -> None:
        board = self._board

        def is_over() -> bool:
            board.take_report(worker.report())
            self._view.changed()
            return (
                self._sent is not None
                and min(board.report.records, board.total("records")) >= sum(self._sent)
                and (not board.story or board.report.predictions >= self._sent.events)
                and board.alert_counts.total() >= board.report.alerts
            )

        self._wait(is_over)
