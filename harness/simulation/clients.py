"""The clients of a simulated cluster. Each request takes time, and its answer may be lost."""

from collections import defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec

from bodl.kafka.client.connection import Connection
from harness.simulation.group import Group
from harness.simulation.log import GroupOffsets, Partition, TransactionalId

COMMIT_STEPS = (
    "begun",
    "output-sent",
    "chunk-sent",
    "progress-sent",
    "flushed",
    "before-offsets",
    "after-offsets",
    "committed",
)
RESTORE_STEPS = ("initialised", "offsets-fetched", "ends-listed", "fetched")
_EOF = KafkaError(KafkaError._PARTITION_EOF)


def _error(code):
    return KafkaException(KafkaError(code, retriable=code == KafkaError._TIMED_OUT))


class Cluster:
    def __init__(self, scheduler, partition_counts):
        self.scheduler = scheduler
        self.partition_counts = partition_counts
        self.partitions = {
            (topic, number): Partition(topic, number)
            for topic, count in partition_counts.items()
            for number in range(count)
        }
        self.group, self.offsets = Group(scheduler, partition_counts), GroupOffsets()
        self.transactional_ids = defaultdict(lambda: TransactionalId(scheduler))
        self.loss_rate = 0.0  # The share of requests that get no answer.
        self.lost_answers = 0

    @property
    def is_settled(self):
        """Whether every transaction has ended, and has all its markers."""
        is_stable = all(it.stable_end == it.end for it in self.partitions.values())
        return is_stable and self.offsets.are_stable(self.partitions)


class _Client:
    def __init__(self, cluster, process, config):
        self.cluster, self.process, self.config = cluster, process, config
        self.scheduler, self.rng = cluster.scheduler, cluster.scheduler.rng

    def travel(self):
        self.process.sleep(self.scheduler.latency_s())

    def is_lost(self, request, weight=1):
        if is_lost := self.rng.random() < weight * self.cluster.loss_rate:
            self.cluster.lost_answers += 1
            self.scheduler.note(self.process.name, "gets no answer to", request)
        return is_lost

    def ask(self, request):
        """One that changes nothing."""
        self.travel()
        if self.is_lost(request, 0.3):
            self.process.sleep(self.rng.random() / 2)
            raise _error(KafkaError._TIMED_OUT)

    def list_topics(self, topic, timeout=None):
        partitions = dict.fromkeys(range(self.cluster.partition_counts.get(topic, 0)))
        return SimpleNamespace(topics={topic: SimpleNamespace(error=None, partitions=partitions)})


class _Answer(SimpleNamespace):
    def result(self):
        return self


class Admin(_Client):
    def describe_topics(self, topics, request_timeout):
        self.ask("describe_topics")
        counts, partition = self.cluster.partition_counts, SimpleNamespace(replicas=[0])
        return {
            name: _Answer(topic_id=name, partitions=[partition] * counts[name])
            for name in topics.topic_names
        }

    def describe_configs(self, resources, request_timeout):
        policy = "compact" if resources[0].name.endswith(".state") else "delete"
        config = {"cleanup.policy": policy, "max.message.bytes": "1048588"}
        entries = {name: SimpleNamespace(value=value) for name, value in config.items()}
        return {resources[0]: SimpleNamespace(result=lambda: entries)}

    def describe_consumer_groups(self, groups, request_timeout):
        group, members = self.cluster.group, []
        for name, consumer in group.members.items():
            places = group.assignments.get(name, ()) if group.is_stable else ()
            members.append(
                SimpleNamespace(
                    member_id=consumer.member_id,
                    client_id=name,
                    group_instance_id=name,
                    assignment=SimpleNamespace(
                        topic_partitions=[TopicPartition(*it) for it in places]
                    ),
                )
            )
        return {groups[0]: _Answer(members=members)}

    def list_offsets(self, specs, isolation_level, request_timeout):
        self.travel()
        is_lost, answers = self.is_lost("list_offsets", 0.3), {}
        for place, spec in specs.items():
            partition = self.cluster.partitions[place.topic, place.partition]
            is_stable = isolation_level is IsolationLevel.READ_COMMITTED
            end = partition.stable_end if is_stable else partition.end
            offset = 0 if spec is OffsetSpec.earliest() else end
            answers[place] = _Answer(offset=-1001 if is_lost else offset)  # As the client does.
        self.process.reach("ends-listed")
        return answers


class Producer(_Client):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._id = self.cluster.transactional_ids[self.config["transactional.id"]]
        self._timeout_s = int(self.config["transaction.timeout.ms"]) / 1000
        self._epoch = self._failure = None
        self._unsent, self._callbacks = deque(), deque()

    def init_transactions(self, timeout_s):
        self.ask("init_transactions")
        self._id.fence()
        self._epoch = self._id.epoch
        self.process.until(self._id.is_settled)
        self.process.reach("initialised")

    def begin_transaction(self):
        self._raise_failure()
        self.process.reach("begun")

    def produce(self, topic, value, key, partition, callback=None, on_delivery=None, timestamp=0):
        if self._failure:
            raise _error(KafkaError._STATE)
        if not self._unsent:
            self.scheduler.after(self.scheduler.latency_s(), self._send)
        self._unsent.append(((topic, partition), key, value, timestamp, on_delivery))
        if self.process.tripwire:
            kind = "progress" if key.endswith(b"/progress") else "chunk"
            self.process.reach(f"{kind if topic.endswith('.state') else 'output'}-sent")

    def flush(self, timeout_s):
        self.process.until(lambda: not self._unsent, timeout_s)
        self.poll(0)
        self.process.reach("flushed")
        return len(self._unsent)

    def poll(self, timeout_s):
        while self._callbacks:
            callback, *arguments = self._callbacks.popleft()
            callback(*arguments)

    def purge(self, blocking):
        self._unsent.clear()

    def send_offsets_to_transaction(self, offsets, group_metadata, timeout_s):
        self.process.reach("before-offsets")
        self._raise_failure()
        offsets = {(it.topic, it.partition): it.offset for it in offsets}

        def arrive():
            if self._epoch != self._id.epoch:
                return KafkaError._FENCED
            if not self.cluster.group.accepts(*group_metadata):
                return KafkaError.ILLEGAL_GENERATION
            if not self._id.is_settled():
                return KafkaError._TIMED_OUT
            self.cluster.offsets.append(offsets, self._id.ongoing(self._timeout_s))
            return None

        self._request("send_offsets", arrive)
        self.process.reach("after-offsets")

    def commit_offsets_at_once(self, offsets, group_metadata, timeout_s):
        """As a consumer's plain commit does. Only a planted bug calls this."""
        self.process.reach("before-offsets")
        self.travel()
        if not self.cluster.group.accepts(*group_metadata):
            raise _error(KafkaError.ILLEGAL_GENERATION)
        self.cluster.offsets.committed |= {(it.topic, it.partition): it.offset for it in offsets}
        self.process.reach("after-offsets")

    def commit_transaction(self, timeout_s):
        self.flush(timeout_s)
        self._raise_failure()

        def arrive():
            return None if self._id.commit(self._epoch) else KafkaError._FENCED

        if self.is_lost("its first commit request"):
            # The client sends it again, and the first may yet arrive, in a later transaction.
            self.process.sleep(1.1)
            self.scheduler.after(self.rng.random() / 2, arrive)
        self._request("commit", arrive)
        self.process.reach("committed")

    def _request(self, name, arrive):
        """One with no answer has taken effect, or will, or never does."""
        self.travel()
        if self.is_lost(name, 2):
            if self.rng.random() < 0.8:
                self.scheduler.after(self.rng.choice((0, 1)) * self.rng.random(), arrive)
            self.process.sleep(self.rng.random() / 2)
            self._failure = KafkaError._TIMED_OUT
        else:
            self._failure = arrive()
            self.travel()
        self._raise_failure()

    def _raise_failure(self):
        if self._failure:
            raise _error(self._failure)

    def _send(self):
        """The client's own thread. What a killed process has sent may still arrive."""
        if self.process.frozen_until > self.scheduler.time:
            wait_s = self.process.frozen_until - self.scheduler.time
            self.scheduler.after(wait_s + 0.001, self._send)
            return
        if self._unsent and self.is_lost("produce", 0.5):
            self._callbacks.append((self.config["error_cb"], KafkaError(KafkaError._TRANSPORT)))
            self._failure = self.rng.choice((self._failure, KafkaError._MSG_TIMED_OUT))
        if self._epoch != self._id.epoch:
            self._failure = KafkaError._FENCED
        count = min(len(self._unsent), self.rng.randrange(1, 30)) * self._id.is_settled()
        for _ in range(count):
            place, *record, on_delivery = self._unsent.popleft()
            if self._failure:
                report = (KafkaError(self._failure), Message())
            else:
                transaction = self._id.ongoing(self._timeout_s)
                report = (None, self.cluster.partitions[place].append(*record, transaction))
            if on_delivery:
                self._callbacks.append((on_delivery, *report))
        if self._unsent and not self.process.dead:
            self.scheduler.after(self.scheduler.latency_s() + (0 if count else 0.01), self._send)


class PlainProducer(_Client):
    def produce(self, topic, value, key, partition):
        self.travel()
        if not self.is_lost("produce", 0.5):
            self.cluster.partitions[topic, partition].append(key, value, 0)

    def flush(self, timeout_s):
        return 0


class Consumer(_Client):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.instance_id = self.config.get("group.instance.id")
        self.member_id = self._generation = None
        self.subscription = ()
        self._news, self._fetched = deque(), deque()
        self._positions, self._ended_at, self._known_ends = {}, {}, {}
        self._paused = set()

    # Membership.

    def subscribe(self, topics, **callbacks):
        self.subscription, self._callbacks = topics, callbacks
        self.travel()
        self.cluster.group.join(self)

    def unsubscribe(self):
        self.subscription = ()
        self._news.clear()
        self.tell("revoke")

    def tell(self, *news):
        heard_at = self.scheduler.time + self.rng.random() / 5 * bool(self.subscription)
        self._news.append((heard_at, self.member_id, *news))

    def memberid(self):
        return self.member_id

    def consumer_group_metadata(self):
        return self.member_id, self._generation

    def close(self):
        self.subscription = ()

    def _hear(self):
        """Gives an error, if there is one to report."""
        while self._news and self._news[0][0] <= self.scheduler.time:
            _, member_id, kind, *assignment = self._news.popleft()
            if member_id != self.member_id:
                continue
            if kind == "fenced":
                return Message(error=KafkaError(KafkaError.FENCED_INSTANCE_ID))
            if kind == "assign":
                self._generation, places = assignment
                self._callbacks["on_assign"](self, [TopicPartition(*it) for it in places])
                continue
            if self._generation is not None:
                self._callbacks[f"on_{kind}"](self, [])
            self._generation = None
            self.unassign()
            if not self.subscription:
                self.cluster.group.remove(self)
            if kind == "lost" or not self.subscription:
                self.member_id = None
            if self.subscription:
                self.cluster.group.join(self)
        return None

    # Reading.

    def assign(self, places):
        self._positions = {(it.topic, it.partition): max(it.offset, 0) for it in places}
        self._ended_at.clear()
        self._fetched.clear()

    def unassign(self):
        self.assign([])

    def incremental_unassign(self, places):
        for it in places:
            del self._positions[it.topic, it.partition]

    def assignment(self):
        return [TopicPartition(*place) for place in self._positions]

    def pause(self, places):
        self._paused.update((it.topic, it.partition) for it in places)

    def resume(self, places):
        self._paused.difference_update((it.topic, it.partition) for it in places)

    def seek(self, it):
        place = (it.topic, it.partition)
        self._positions[place] = it.offset
        self._ended_at.pop(place, None)
        self._fetched = deque(it for it in self._fetched if (it.topic(), it.partition()) != place)

    def get_watermark_offsets(self, it, cached):
        return -1, self._known_ends.get((it.topic, it.partition), -1)

    def committed(self, wanted, timeout):
        self.ask("committed")
        places, offsets = [(it.topic, it.partition) for it in wanted], self.cluster.offsets
        if not self.process.until(lambda: offsets.are_stable(places), timeout):
            raise _error(KafkaError._TIMED_OUT)
        answers = [TopicPartition(*it, offsets.committed.get(it, -1001)) for it in places]
        self.process.reach("offsets-fetched")
        return answers

    def poll(self, timeout_s):
        return next(iter(self.consume(1, timeout_s)), None)

    def consume(self, most, timeout_s):
        """A member's polls return late, as on a slow machine, which keeps a schedule short."""
        if self.instance_id:
            is_brief = self._fetched or not timeout_s or not self.subscription
            self.process.sleep(0.002 if is_brief else 0.02 + self.rng.random() / 6)
            if (error := self._hear()) is not None:  # A message with no value is false.
                return [error]
        elif timeout_s and not self._fetched:
            self.travel()
        if timeout_s and not self._fetched:
            self._fetch()
            if not self.instance_id:
                self.process.reach("fetched")
                if not self._fetched:
                    self.process.sleep(timeout_s)
        taken = (self._fetched.popleft() for _ in range(min(most, len(self._fetched))))
        return [it for it in taken if (it.topic(), it.partition()) not in self._paused]

    def _fetch(self):
        for place, position in self._positions.items():
            partition = self.cluster.partitions[place]
            stable_end = partition.stable_end
            if place in self._paused or self._ended_at.get(place) == position >= stable_end:
                continue
            if (draw := self.rng.random()) < 0.1:
                continue  # Partitions run ahead of each other.
            self._known_ends[place] = partition.end
            if position < stable_end:
                end = self._positions[place] = min(stable_end, position + int(draw * 30))
                self._fetched += partition.read(position, end)
            if self._positions[place] >= stable_end and (position >= stable_end or draw < 0.6):
                offset = self._ended_at[place] = self._positions[place]
                self._fetched.append(
                    Message(topic=place[0], partition=place[1], offset=offset, error=_EOF)
                )


@dataclass(frozen=True)
class SimulatedConnection(Connection):
    cluster: Cluster = None
    process: object = None

    def check(self, timeout_s=0.0):
        pass

    def admin(self):
        return Admin(self.cluster, self.process, {})

    def consumer(self, ours):
        return Consumer(self.cluster, self.process, self.consumer_config(ours))

    def producer(self, ours):
        kind = Producer if "transactional.id" in ours else PlainProducer
        return kind(self.cluster, self.process, self.producer_config(ours))
