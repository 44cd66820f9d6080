"""What `bodl forget` does in the cluster: it sends commands, and sees that nothing lingers."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import structlog
from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import ask_partitions, partitions_of
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Retry
from bodl.kafka.state.commands import Forget, InputEnds, commands_topic, covers, mark_of
from bodl.kafka.state.progress import CommandMark, Progress, in_service
from bodl.kafka.state.snapshots import no_state
from bodl.kafka.state.state_topic import read_progress, roll_key
from bodl.kafka.topics.names import TopicNames

COMMAND_DAYS = 7
_CONFIG = {"cleanup.policy": "delete", "retention.ms": str(COMMAND_DAYS * 86_400_000)}
_COMMAND_BYTES = 200_000
_LAG, _SEGMENT = "max.compaction.lag.ms", "segment.ms"
_BRIEF_SEGMENT_MS = 1000
_PATIENCE_S = 30

log = structlog.get_logger()


def _in_parts(entities: Mapping[str, Sequence[str]]) -> Iterator[dict[str, list[str]]]:
    part: dict[str, list[str]] = {}
    size = 0
    for field, ids in entities.items():
        for id in ids:
            part.setdefault(field, []).append(id)
            if (size := size + len(msgspec.json.encode(id)) + 1) >= _COMMAND_BYTES:
                yield part
                part, size = {}, 0
    if part:
        yield part


class Forgetting:
    """One request, whose commands are sent as it is made."""

    def __init__(
        self,
        connection: Connection,
        names: TopicNames,
        entities: Mapping[str, Sequence[str]],
        *,
        manage_topics: bool,
    ) -> None:
        self._connection, self._names, self.topic = connection, names, commands_topic(names)
        self._admin, self._retry = connection.admin(), Retry(_PATIENCE_S)
        self._state = ConfigResource(ResourceType.TOPIC, names.state)
        self._manages = manage_topics
        self._progress = read_progress(connection, names)
        if not self._progress:
            raise no_state(names)
        self._create_topic()
        after = self._input_ends(max(self._progress.values(), key=lambda it: it.committed_at_ms))
        values = [msgspec.json.encode(Forget(part, after)) for part in _in_parts(entities)]
        self._mark = self._write(self.topic, [(0, None, it) for it in values])

    def undone_models(self) -> list[int]:
        self._progress = read_progress(self._connection, self._names)
        count = max((it.model_count for it in self._progress.values()), default=1)
        done = {n for n, it in self._progress.items() if covers(it.erased_to, self._mark)}
        return [model for model in range(count) if model not in done]

    def unsearched(self, field: str) -> tuple[int, float]:
        """Once all models are done: the events that stay, and for at most how many seconds."""
        left = [it.unsearched.get(field, (0, 0.0)) for it in in_service([*self._progress.values()])]
        return sum(events for events, _ in left), max(kept_s for _, kept_s in left)

    def delete_commands(self) -> None:
        """Once they are done, and with them all earlier ones."""
        place = TopicPartition(self.topic, 0, self._mark[0])
        with _warning(f"The commands stay in {self.topic} until its retention removes them"):
            for answer in self._admin.delete_records([place]).values():
                answer.result()

    def bound_compaction(self, within_s: float) -> float | None:
        """Gives the bound that the state topic then has, in seconds, if that is known."""
        lag_ms, wanted_ms = None, round(within_s * 1000)
        with _warning(f"Set {_LAG}={wanted_ms} on {self._names.state}, or erased records may stay"):
            lag_ms = int(self._state_config()[_LAG].value or 0)
            if lag_ms > wanted_ms:
                self._configure_state(_LAG, str(wanted_ms))
                lag_ms = wanted_ms
        return None if lag_ms is None or lag_ms > wanted_ms else lag_ms / 1000

    def roll_state(self) -> bool:
        """Compaction never reaches a partition's newest segment, and only a write ends that."""
        with _warning(f"The newest segments of {self._names.state} stay until a worker writes"):
            entry, brief = self._state_config()[_SEGMENT], str(_BRIEF_SEGMENT_MS)
            # Another such command may be at this very point.
            before = None if entry.is_default or entry.value == brief else entry.value
            try:
                self._configure_state(_SEGMENT, brief)
                self._retry.sleep(_BRIEF_SEGMENT_MS / 1000)  # Every broker must have heard.
                latest_ms = max(it.committed_at_ms for it in self._progress.values())
                at_ms = max(latest_ms, self._retry.clock.unix_ms()) + 2 * _BRIEF_SEGMENT_MS
                models = partitions_of(self._admin, self._names.state, self._retry, "Write")
                records = [(it, roll_key(self._names.app, it), None) for it in models]
                self._write(self._names.state, records, at_ms)
            finally:
                self._configure_state(_SEGMENT, before)
            return True
        return False

    def _create_topic(self) -> None:
        if partitions_of(self._admin, self.topic, self._retry, "Write"):
            return
        advice = f"Create {self.topic} with one partition, and let the workers read it"
        if not self._manages:
            raise BodlError(f"A topic is missing, and --no-manage-topics is set. {advice}.")
        replicas = len(ask_partitions(self._admin, self._names.state)[0].replicas)
        wanted = NewTopic(self.topic, 1, replicas, config=_CONFIG)
        error = self._admin.create_topics([wanted], request_timeout=30)[self.topic].exception()
        if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise BodlError(f"Cannot create a topic ({error.args[0].str()}). {advice}.")
        self._retry.wait_for(self.topic, lambda: ask_partitions(self._admin, self.topic) or None)

    def _input_ends(self, progress: Progress) -> tuple[InputEnds, ...]:
        found = []
        with LogReader(self._connection, self._names.app) as reader:
            for it in progress.inputs:
                numbers = partitions_of(reader.admin, it.topic, self._retry, "Describe")
                if places := [(it.topic, number) for number in numbers]:
                    ends = reader.stable_ends(places, self._retry)
                    found.append(InputEnds(it, tuple(ends[place] for place in places)))
        return tuple(found)

    def _write(
        self, topic: str, records: Sequence[tuple[int, bytes | None, bytes | None]], at_ms: int = 0
    ) -> CommandMark:
        reports: list[tuple[KafkaError | None, Message]] = []
        config = {"enable.idempotence": True, "message.timeout.ms": _PATIENCE_S * 1000}
        producer = self._connection.producer(
            config | {"on_delivery": lambda *it: reports.append(it)}
        )
        producer.list_topics(topic, _PATIENCE_S)
        for partition, key, value in records:
            producer.produce(topic, value, key, partition, timestamp=at_ms)
        producer.flush()
        if error := next((error for error, _ in reports if error), None):
            raise BodlError(
                f"Cannot write to {topic} ({error.str()}). Check the ACLs, and try again."
            )
        return mark_of(reports[-1][1])

    def _state_config(self) -> Mapping[str, ConfigEntry]:
        asked = self._admin.describe_configs([self._state], request_timeout=REQUEST_TIMEOUT_S)
        entries: Mapping[str, ConfigEntry] = asked[self._state].result()
        return entries

    def _configure_state(self, name: str, value: str | None) -> None:
        if not self._manages:
            raise BodlError("--no-manage-topics is set")
        operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
        entry = ConfigEntry(name, value, incremental_operation=operation)
        topic = ConfigResource(ResourceType.TOPIC, self._names.state, incremental_configs=[entry])
        self._retry.wait_for(
            f"a change of {name} on {self._names.state}",
            lambda: [self._admin.incremental_alter_configs([topic])[topic].result()],
        )


@contextlib.contextmanager
def _warning(consequence: str) -> Iterator[None]:
    """The erasure stands even where the cluster refuses this."""
    try:
        yield
    except (KafkaException, BodlError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        log.warning(f"{consequence}.", problem="erasure-lingers", cause=cause)
