"""One app on a real broker: its input, its workers, and a judge of what they have committed."""

import bisect
import contextlib
import dataclasses
import itertools
import json
import re
import time
from collections import defaultdict

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from bodl.core.settings import AnswerSettings, JoinSettings, StreamSettings
from bodl.kafka.client import deadline
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.retry import Retry
from bodl.kafka.runtime.columns import to_records
from bodl.kafka.state.state_topic import read_progress
from bodl.kafka.topics.names import TopicNames
from bodl.learner.settings import ModelSettings
from bodl.read.merge import InputPartition, Run, merge_runs
from bodl.read.records import EMPTY, concatenated
from bodl.read.settings import FieldKinds, FieldMapping
from bodl.task import ModelTask
from harness import side_traffic
from harness.batch_log import batch_topic
from harness.cleanup import open_consumer
from harness.commands import bodl
from harness.processes import WorkerProcess, eventually, repeating
from harness.traffic import is_late_label, reports, traffic

QUICK = ("-X", "session.timeout.ms=2000", "-X", "heartbeat.interval.ms=100")


def persistently(attempt):
    """For the tests' own questions to a cluster that is being disturbed."""
    return Retry(limit_s=90).wait_for("the cluster", lambda: (attempt(),))[0]


class _Cursor:
    def __init__(self, batches):
        self._batches, self._rest = map(to_records, batches), EMPTY

    def until(self, end):
        """The next records, up to before that offset."""
        parts = []
        while self._rest.offsets or (more := next(self._batches, None)):
            rest = self._rest if self._rest.offsets else more
            cut = bisect.bisect_left(rest.offsets, end)
            parts.append(rest.cut(0, cut))
            self._rest = rest.cut(cut)
            if self._rest.offsets:
                break
        return concatenated(parts)


class Rig:
    def __init__(self, bootstrap, app, folder):
        self.connection = Connection(bootstrap)
        self.admin = self.connection.admin()
        self.names = TopicNames.of(app)
        self.folder = folder
        self.partitions = 0
        self.label_partitions = None  # If they are not as many as the events'.
        self.output_partitions = None  # The same.
        self.models = None
        self.model = ModelSettings()  # What the workers are run with.
        self._log_batches = False
        self.workers = []
        self.undisturbed_tasks = {}  # By model, as the judge last left them.
        self.producer = self._new_producer()
        self._offset_reader = self._new_offset_reader()
        self._traffic, self._side_traffic = {}, {}
        self._shape = {}
        self._source = traffic
        self._stream = StreamSettings()
        self._options, self._block_bytes = (), None

    def _new_producer(self):
        return Producer(self.connection.producer_config({"log_level": 2}))

    def _new_offset_reader(self):
        config = {"group.id": self.names.app, "isolation.level": "read_uncommitted", "log_level": 0}
        return Consumer(self.connection.consumer_config(config))

    def close(self):
        for worker in self.workers:
            worker.kill()
        deadline.close(self._offset_reader)
        self.producer.purge()

    # Topics and input.

    def create(self, partitions=1, *, labels=False, models=None, config=None, **shape):
        """`labels` is whether there is a labels topic, or else its partition count."""
        self.partitions, self.models, self._shape = partitions, models, shape
        self.label_partitions = None if isinstance(labels, bool) else labels
        if labels:
            self.names = TopicNames.of(self.names.app, labels=f"{self.names.app}.labels")
        for topic in self.names.inputs:
            self.create_topic(topic, self.partitions_of(topic), config)
        return self

    def create_outputs(self, partitions):
        self.output_partitions = partitions
        for topic in self.names.outputs:
            self.create_topic(topic, partitions)
        return self

    def log_batches(self):
        """Have the spawned workers say how they merged, so that live input can be judged."""
        self.create_topic(batch_topic(self.names.app), self.model_count)
        self._log_batches = True
        return self

    def send_reports(
        self, *, timeout_s, max_pending, timeout_label="0", latest=1500, seed=0, block_bytes=4096
    ):
        """Feed `reports`, and give the workers every option that keeps state, and small blocks."""
        self._source, self._block_bytes = reports, block_bytes
        self._shape = {"latest": latest, "negatives": timeout_label is None, "seed": seed}
        kinds = FieldKinds(time_field="time", entities="card", categorical="shop", text="note")
        self._options = (
            *kinds.as_options(),
            *("--weight-field", "w", "--corrections", "--flag-rate", "1=0.03", "--explain", 2),
            *("--max-entities", 1500),
            *("--label-timeout-s", timeout_s, "--max-pending", max_pending),
            *(("--timeout-label", timeout_label) if timeout_label else ()),
        )
        self.names = dataclasses.replace(self.names, explains=True)
        self.model = ModelSettings(kinds=kinds, max_entities=1500)
        self._stream = StreamSettings(
            fields=FieldMapping(weight_field="w"),
            answers=AnswerSettings(flag_rates={"1": 0.03}, explain=2),
            join=JoinSettings(
                timeout_label=timeout_label,
                corrections=True,
                label_timeout_s=timeout_s,
                max_pending=max_pending,
            ),
        )
        return self

    def add_side_inputs(self):
        """After `send_reports`: one of each kind, with a table that is compacted all the time."""
        app = self.names.app
        self.names = self.names.with_side_inputs(side_traffic.side_inputs(app))
        self._stream = dataclasses.replace(self._stream, side_inputs=self.names.side_inputs)
        self._options = (*self._options, *side_traffic.side_options(app))
        for side in self.names.side_inputs:
            config = side_traffic.COMPACTED_AT_ONCE if side.role == "tables" else None
            self.create_topic(side.topic, side_traffic.PARTITIONS, config)
            if config:
                self.create_topic(side_traffic.whole_copy(side.topic), side_traffic.PARTITIONS)
        return self

    def _feed_side_inputs(self, partition, producer):
        records = side_traffic.side_records(partition, self._shape["seed"])
        for suffix, key, value, place in next(self._side_traffic.setdefault(partition, records)):
            topic, now_ms = f"{self.names.app}.{suffix}", int(time.time() * 1000)
            for name in (topic, *[side_traffic.whole_copy(topic)] * (topic in self._tables)):
                producer.produce(name, value, key, place, timestamp=now_ms)

    @property
    def _tables(self):
        return [it.topic for it in self.names.side_inputs if it.role == "tables"]

    def state_dir(self, name="a"):
        """Each named worker has a disk of its own."""
        return self.folder / "disks" / f"{self.names.app}-{name}"

    def partitions_of(self, topic):
        if topic in self.names.outputs:
            return self.output_partitions or self.partitions
        if topic in (self.names.state, batch_topic(self.names.app)):
            return self.model_count
        if any(topic.startswith(it.topic) for it in self.names.side_inputs):
            return side_traffic.PARTITIONS
        return (topic == self.names.labels and self.label_partitions) or self.partitions

    @property
    def model_count(self):
        return self.models or self.partitions

    def add_partitions(self, topic, count):
        self.admin.create_partitions([NewPartitions(topic, count)])[topic].result()
        eventually(
            lambda: len(self.producer.list_topics(topic, 5).topics[topic].partitions) == count,
            "the new partitions",
        )

    def create_topic(self, topic, partitions=1, config=None):
        wanted = [NewTopic(topic, partitions, config=config or {})]
        persistently(lambda: self.admin.create_topics(wanted)[topic].result())
        eventually(lambda: self.producer.list_topics(topic, 10).topics[topic].partitions, topic)

    def delete_topic(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        eventually(lambda: topic not in self.admin.list_topics(timeout=10).topics, "the deletion")
        self.producer = self._new_producer()  # The old one would stall.

    def configure(self, topic, config):
        changes = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        resource = ConfigResource("topic", topic, incremental_configs=changes)
        self.admin.incremental_alter_configs([resource])[resource].result()
        eventually(lambda: config.items() <= self.config(topic).items(), "the new settings")

    def config(self, topic):
        resource = ConfigResource("topic", topic)
        entries = self.admin.describe_configs([resource])[resource].result()
        return {name: entry.value for name, entry in entries.items()}

    def feed(self, count, partitions=None, producer=None, flush=True):
        """`count` more records for each partition."""
        producer = self.producer if producer is None else producer
        for partition in range(self.partitions) if partitions is None else partitions:
            source = self._traffic.setdefault(partition, self._source(partition, **self._shape))
            for key, value in itertools.islice(source, count):
                while len(producer) > 50_000:
                    producer.poll(0.01)
                is_label = self.names.labels and is_late_label(value)
                topic = self.names.labels if is_label else self.names.events
                producer.produce(topic, value, key, partition % self.partitions_of(topic))
                if self.names.side_inputs:
                    self._feed_side_inputs(partition, producer)
        if flush:
            assert producer.flush(90) == 0
        producer.poll(0)
        return self

    @contextlib.contextmanager
    def load(self, per_s=500, partitions=None, every_s=0.02):
        """Feeds each partition steadily while the block runs."""
        count = round(per_s * every_s)
        with repeating(lambda: self.feed(count, partitions, flush=False), every_s):
            yield
        self.feed(0)

    def transactional_producer(self, name, **properties):
        config = {"transactional.id": f"{self.names.app}.{name}", **properties}
        producer = Producer(self.connection.producer_config(config))
        producer.init_transactions(30)
        return producer

    # Workers and commands.

    @property
    def target(self):
        return ("--bootstrap", self.connection.bootstrap, "--app", self.names.app)

    def _run_arguments(self, *arguments):
        labels = ("--labels-topic", self.names.labels) if self.names.labels else ()
        is_named = self.models or self.model.kinds.entities  # Entities would get one model.
        models = ("--models", self.model_count) if is_named else ()
        return (
            "run",
            *self.target,
            *labels,
            *models,
            *QUICK,
            *("--output-timestamp", "input"),  # The judge compares them, however long a test takes.
            *self._options,
            "--commit-interval-ms",
            30,
            *arguments,
        )

    def attempt(self, *arguments):
        """A worker in this process, until the input's end or its first complaint."""
        return bodl(
            *self._run_arguments("--stop-at-end", "--state-dir", self.state_dir(), *arguments)
        )

    def run(self, *arguments):
        outcome = self.attempt(*arguments)
        assert outcome.code == 0, outcome.err
        return outcome

    def state(self, *arguments):
        outcome = bodl("state", *arguments, *self.target)
        assert outcome.code == 0, outcome.err
        return outcome

    def follow(self, message, *arguments):
        """Run the first state command that a message names, as it is written."""
        return self.state(*re.search("`bodl state (.+?)`", message)[1].split(), *arguments, "--yes")

    def spawn(self, *arguments, name="a", **faults):
        log_path = self.folder / f"{self.names.app}-{len(self.workers)}-{name}.log"
        identity = ("--instance-id", name) if name else ()
        self.workers.append(
            WorkerProcess(
                self._run_arguments(*identity, "--state-dir", self.state_dir(name), *arguments),
                log_path,
                log_batches=self._log_batches,
                block_bytes=self._block_bytes,
                **faults,
            )
        )
        return self.workers[-1]

    def crash_with_journal(self, count=300):
        """Leave committed work that no snapshot holds, as a crash does."""
        self.feed(count)
        worker = self.spawn(keeps_journal=True)
        self.await_end()
        self.feed(count).await_end()
        worker.kill()
        assert all(len(progress.journal) > 1 for progress in self.progress().values())
        return self

    def members(self):
        app = self.names.app
        return self.admin.describe_consumer_groups([app])[app].result().members

    def await_empty_group(self):
        eventually(lambda: not self.members(), "the crashed worker's session to end")

    # What is committed.

    def offsets(self, topic, spec=None):
        """The end of each partition, open transactions included."""
        wanted = {
            TopicPartition(topic, n): spec or OffsetSpec.latest()
            for n in range(self.partitions_of(topic))
        }

        def ask():
            level = IsolationLevel.READ_UNCOMMITTED
            futures = self.admin.list_offsets(wanted, isolation_level=level, request_timeout=3)
            try:
                offsets = [futures[place].result().offset for place in wanted]
                if min(offsets) < 0:  # How the client reports a leader that does not answer.
                    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                return offsets
            except KafkaException:
                self.admin = self.connection.admin()  # The leader may have changed.
                raise

        return persistently(ask)

    def progress(self):
        return read_progress(self.connection, self.names)

    def committed(self):
        """The group's offsets in the events, without waiting for open transactions."""

        places = [
            TopicPartition(it, n) for it in self.names.inputs for n in range(self.partitions_of(it))
        ]

        # Not through the admin client, which aborts the process if such a request times out
        # and the broker then goes away.
        def ask():
            try:
                return self._offset_reader.committed(places, timeout=3)
            except KafkaException:
                deadline.close(self._offset_reader)
                self._offset_reader = self._new_offset_reader()
                raise

        found = {(it.topic, it.partition): max(it.offset, 0) for it in persistently(ask)}
        return {
            topic: [found[topic, n] for n in range(self.partitions_of(topic))]
            for topic in self.names.inputs
        }

    def await_end(self, timeout_s=120, every_s=0.02):
        """Wait until all that is in the input now is committed."""
        ends = {topic: self.offsets(topic) for topic in self.names.inputs}

        def reached():
            committed = self.committed()
            return all(min(map(int.__sub__, committed[it], ends[it])) >= 0 for it in ends)

        try:
            what = f"the input to be committed; logs are in {self.folder}"
            eventually(reached, what, timeout_s, every_s)
        except TimeoutError as error:
            error.add_note("\n".join(it.whereabouts() for it in self.workers if it.alive))
            with contextlib.suppress(KafkaException):
                members = [(it.member_id, it.assignment.topic_partitions) for it in self.members()]
                error.add_note(f"The group's members: {members}")
            raise

    def batches(self, topic, partition, isolation="read_committed"):
        """Everything in a partition, as a plain subscriber sees it."""
        end = self.offsets(topic)[partition]
        if end == 0:
            return
        config = {
            "bootstrap.servers": self.connection.bootstrap,
            "group.id": "judge",
            "isolation.level": isolation,
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 5,
            "fetch.queue.backoff.ms": 5,
            "log_level": 0,
        }
        start = self.offsets(topic, OffsetSpec.earliest())[partition]
        with open_consumer(config) as consumer:
            consumer.assign([TopicPartition(topic, partition, start)])
            until = time.monotonic() + 90
            while time.monotonic() < until:
                messages = consumer.consume(5000, 0.01)
                if records := [message for message in messages if message.error() is None]:
                    yield records
                    until = time.monotonic() + 90
                for message in messages:
                    error = message.error()
                    if (
                        error
                        and error.code() == KafkaError._PARTITION_EOF
                        and message.offset() >= end
                    ):
                        return
        raise TimeoutError(f"{topic}[{partition}] did not settle up to offset {end}.")

    def read(self, topic, partition=0, **options):
        return list(itertools.chain.from_iterable(self.batches(topic, partition, **options)))

    def emitted(self, partition=0):
        """(key, value, timestamp) of the predictions, of the alerts and of the dead letters."""
        return [
            [(it.key(), it.value(), it.timestamp()[1]) for it in self.read(topic, partition)]
            for topic in self.names.outputs
        ]

    def new_task(self, partition=0, stream=None):
        topics = (self.names.events, self.names.labels)
        return ModelTask(partition, self.model, stream or self._stream, topics=topics)

    def model_batches(self, model):
        """The model's input: in the committed batches if they were logged, else merged whole."""
        cursors, tables = {}, self._tables
        for side, topic in enumerate(self.names.inputs):
            share = (model, self.model_count) if topic in self.names.shared_out else (0, 1)
            name = side_traffic.whole_copy(topic) if topic in tables else topic
            for partition in range(share[0], self.partitions_of(topic), share[1]):
                cursors[InputPartition(side, partition)] = _Cursor(self.batches(name, partition))
        logged = self.read(batch_topic(self.names.app), model) if self._log_batches else ()
        batches = [batch for message in logged for batch in json.loads(message.value())]
        # The last batch is whatever no worker has committed.
        for position, rows in (*batches, ([2**63] * len(cursors), [])):
            ends = zip(cursors.items(), position, strict=True)
            runs = [Run(source, cursor.until(end)) for (source, cursor), end in ends]
            read = set(map(tuple, rows))
            for at, (source, records, *_) in enumerate(runs):
                if self.names.inputs[source.side] in tables:
                    kept = [n for n, it in enumerate(records.offsets) if (*source, it) in read]
                    runs[at] = Run(source, concatenated([records.cut(n, n + 1) for n in kept]))
            yield merge_runs(runs)

    def model_outputs(self, model, stream=None):
        """What one task emits that is given all the model's input, and is never interrupted.

        Each is the index of its topic, its partition, and its key, value and timestamp.
        """
        task = self.undisturbed_tasks[model] = self.new_task(model, stream)
        for batch in self.model_batches(model):
            for kind, it in enumerate(task.process_batch(batch)):
                messages = zip(it.keys, it.values, it.timestamps, strict=True)
                partitions = it.partitions or itertools.repeat(model)
                for partition, message in zip(partitions, messages, strict=False):
                    yield kind, partition % (self.output_partitions or self.partitions), message

    def _undisturbed(self, models, stream=None):
        expected = defaultdict(lambda: [[] for _ in self.names.outputs])
        for model in models:
            for kind, partition, message in self.model_outputs(model, stream):
                expected[partition][kind].append(message)
        return expected

    def undisturbed(self, partition=0, stream=None):
        """The same as `emitted`, from a task that is never interrupted."""
        return self._undisturbed([partition % self.model_count], stream)[partition]

    def assert_exactly_once(self, stream=None):
        undisturbed = self._undisturbed(range(self.model_count), stream)
        for partition in range(self.partitions):
            emitted, expected = self.emitted(partition), undisturbed[partition]
            assert expected[0], "There was nothing to predict."
            for topic, got, wanted in zip(self.names.outputs, emitted, expected, strict=True):
                assert len(got) == len(wanted), f"{topic}[{partition}]: {len(got)} of {len(wanted)}"
                differing = [at for at, it in enumerate(got) if it != wanted[at]]
                assert not differing, f"{topic}[{partition}] differs from record {differing[0]} on"

    def assert_each_answered_once(self):
        """Nothing is lost or doubled, though the model may have been another."""
        undisturbed = self._undisturbed(range(self.model_count))
        for partition in range(self.partitions):
            emitted, expected = self.emitted(partition), undisturbed[partition]
            assert [it[0] for it in emitted[0]] == [it[0] for it in expected[0]]
            assert emitted[2] == expected[2]

    def finish(self, *workers):
        """Let the workers reach the end, stop them, and judge."""
        self.await_end()
        for worker in workers:
            worker.stop()
        self.assert_exactly_once()
