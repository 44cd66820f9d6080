"""Creating the worker's topics, checking those that exist, and noticing when they change."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic, ResourceType

from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.metadata import ask_partitions, members_of
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Retry, is_refusal
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.state_topic import CHUNK_BYTES
from bodl.kafka.topics import configs
from bodl.kafka.topics.layout import Layout, Topic
from bodl.kafka.topics.names import TopicNames

_CONFIG_REFUSALS = (
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
)
_RECHECK_DELAYS_S = (0.5, 1.0, 2.0)  # One broker may have yet to hear of a new topic.

log = structlog.get_logger()


class TopicError(BodlError):
    """A topic is missing, has the wrong settings, or is not what it was."""


class PartitionsAdded(Exception):
    """The inputs have new partitions, which the models can take on."""


def recreated(topic: str) -> TopicError:
    return TopicError(
        f"The topic {topic} was deleted and created again, so the stored offsets mean nothing in "
        "it. Run `bodl state reset --keep-model --to earliest --input replaced` to read it from "
        "its start."
    )


def repartitioned(topic: str, before: int, now: int) -> TopicError:
    return TopicError(
        f"The topic {topic} has {now} partitions, but the state was made for {before}. Keys have "
        "moved, while models and records that wait for labels have not. To go on all the same, "
        f"with new models for new partitions, use `bodl run --accept-partitions {now}`. To let "
        f"the new partitions join the present models, use `bodl run --models {before}`."
    )


def _with_less(name: str, config: configs.Config, error: KafkaError, advice: str) -> configs.Config:
    """Managed clusters fix some settings, such as segment.bytes, and refuse to be given them."""
    rest = configs.without_refused(config, error.str())
    if rest == config:
        raise TopicError(f"Cannot create the topic {name} ({error.str()}). {advice}.")
    log.warning(
        "the cluster refuses settings of a new topic, so it gets the cluster's own",
        problem="topic-settings-refused",
        topic=name,
        settings=sorted(config.keys() - rest.keys()),
        cause=error.str(),
    )
    return rest


class TopicManager:
    def __init__(self, connection: Connection, names: TopicNames, settings: WorkerSettings) -> None:
        self._connection = connection
        self._admin = connection.admin()
        self._names = names
        self._settings = settings
        self._misfit_told: str | None = None

    def prepare(
        self,
        retry: Retry,
        *,
        wait: bool,
        outputs: bool = True,
        check_state: Callable[[Layout], None] = lambda _: None,
    ) -> Layout:
        """Find or `wait` for the inputs, create what else is missing, and check everything.

        Without `outputs`, the output topics are left alone and need not exist. If there is a state
        topic, `check_state` may object before anything is created.
        """
        names = self._names
        layout = Layout(names, self._find_inputs(retry, wait), self._settings.models)
        count = layout.model_count
        wanted = dict.fromkeys(names.outputs if outputs else (), layout.partition_count)
        wanted[names.state] = count
        wanted |= {name: count for name in layout.subscription if name not in names.inputs}
        found = self._describe(list(wanted), retry)
        if names.state in found:
            check_state(layout)
        if misfit := layout.misfit():
            raise TopicError(misfit)
        if missing := {name: size for name, size in wanted.items() if name not in found}:
            self._create(missing, layout.topics[names.events], retry)
            found = self._await(list(wanted), count=1, retry=retry)
        if self._settings.manage_topics:
            self._check_configs(retry)
        if found[names.state].partitions < count:
            self._grow_state(found[names.state].partitions, count, retry)
            found |= self._await([names.state], count, retry)
        retention_ms = self._retention_ms(retry) if outputs else {}
        kept = retention_ms, self._input_retention_s(retry) if outputs else 0.0
        layout = Layout(names, {**layout.topics, **found}, layout.models, *kept)
        for name in layout.subscription:
            if layout.topics[name].partitions < count:
                raise TopicError(
                    f"The topic {name} has {layout.topics[name].partitions} partitions, so some "
                    f"of the {count} models would have no worker. Give it {count}."
                )
        return layout

    def check_sole_layout(self, layout: Layout, retry: Retry) -> None:
        """Workers that subscribe to different topics could each be given the same model."""
        if not self._settings.manage_topics:
            return
        for member in members_of(self._connection, self._names.app, retry):
            theirs = {place.topic for place in member.assignment.topic_partitions}
            if theirs - set(layout.subscription):
                raise TopicError(
                    f"The worker {member.client_id} of {self._names.app} does not run with "
                    f"--models {layout.model_count}. Give all the app's workers the same --models."
                )

    def check_unchanged(self, layout: Layout, retry: Retry) -> None:
        """A client may stall on a re-created topic, or skip part of it, without a word."""
        found = self._describe(list(layout.topics), retry)
        for wait_s in _RECHECK_DELAYS_S:
            if len(found) == len(layout.topics):
                break
            retry.sleep(wait_s)
            self._admin = self._connection.admin()
            found = self._describe(list(layout.topics), retry)
        for name, before in layout.topics.items():
            now = found.get(name)
            if name not in self._names.inputs:
                if now is None or now.id != before.id:
                    raise TopicError(
                        f"The topic {name} was deleted while the worker ran. If that was meant, "
                        "start the worker again."
                    )
            elif now is None or now.id != before.id:
                raise recreated(name)
            elif name not in self._names.shared_out:
                continue  # Every model reads all its partitions, however many.
            elif now.partitions > before.partitions and layout.models is None:
                raise repartitioned(name, before.partitions, now.partitions)
        grown = dataclasses.replace(layout, topics=found)
        if any(
            b.partitions > a.partitions for a, b in zip(layout.inputs, grown.inputs, strict=True)
        ):
            if (misfit := grown.misfit()) is None:
                raise PartitionsAdded
            if misfit != self._misfit_told:  # The other topic is probably about to follow.
                log.warning(
                    f"{misfit} Until then, new partitions wait.", problem="partitions-differ"
                )
                self._misfit_told = misfit

    def _find_inputs(self, retry: Retry, wait: bool) -> dict[str, Topic]:
        inputs = self._names.inputs
        announced = False
        while len(found := self._describe(inputs, retry)) < len(inputs):
            missing = next(name for name in inputs if name not in found)
            if not wait:
                raise TopicError(
                    f"The input topic {missing} does not exist. "
                    "Check --app and the topic options, or fill it with `bodl replay`."
                )
            if not announced:
                log.warning(
                    "waiting for the input topic to be created",
                    problem="no-input-topic",
                    topic=missing,
                )
                announced = True
            retry.sleep(0.25)
        return found

    def _await(self, names: Sequence[str], count: int, retry: Retry) -> dict[str, Topic]:
        def attempt() -> dict[str, Topic] | None:
            found = self._describe(names, retry)
            if all(name in found and found[name].partitions >= count for name in names):
                return found
            retry.sleep(0.02)
            return None

        return retry.wait_for("new topics to appear", attempt)

    def _describe(self, names: Sequence[str], retry: Retry) -> dict[str, Topic]:
        """Those of the topics that exist."""
        look_up = self._descriptions if self._settings.manage_topics else self._metadata

        def attempt() -> dict[str, Topic]:
            try:
                return look_up(names)
            except KafkaException:
                self._admin = self._connection.admin()  # Its picture of the cluster may be stale.
                raise

        return retry.wait_for("the topics' metadata", attempt)

    def _descriptions(self, names: Sequence[str]) -> dict[str, Topic]:
        found = {}
        futures = self._admin.describe_topics(
            TopicCollection(list(names)), request_timeout=REQUEST_TIMEOUT_S
        )
        for name, future in futures.items():
            try:
                topic = future.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise
            else:
                replicas = len(topic.partitions[0].replicas)
                found[name] = Topic(len(topic.partitions), replicas, str(topic.topic_id))
        return found

    def _metadata(self, names: Sequence[str]) -> dict[str, Topic]:
        found = {}
        for name in names:
            if partitions := ask_partitions(self._admin, name):
                found[name] = Topic(len(partitions), len(partitions[0].replicas), None)
        return found

    def _configs(self, name: str, retry: Retry, *, defaults: bool = True) -> dict[str, str]:
        def attempt() -> dict[str, str]:
            resource = ConfigResource(ResourceType.TOPIC, name)
            futures = self._admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)
            entries = futures[resource].result()
            return {key: it.value for key, it in entries.items() if defaults or not it.is_default}

        try:
            return retry.wait_for(f"the settings of {name}", attempt)
        except KafkaException as error:
            raise TopicError(
                f"Cannot read the settings of {name} ({error.args[0].str()}). An ACL is missing: "
                "grant DescribeConfigs on it, or run with --no-manage-topics."
            ) from error

    def _create(self, missing: dict[str, int], events: Topic, retry: Retry) -> None:
        """`missing` has the partition count of each."""
        sizes = ", ".join(f"{name} with {count} partitions" for name, count in missing.items())
        advice = f"Create {sizes}, the state topic {self._names.state} with cleanup.policy=compact"
        if not self._settings.manage_topics:
            raise TopicError(f"Topics are missing, and --no-manage-topics is set. {advice}.")
        inputs = [self._configs(name, retry, defaults=False) for name in self._names.shared_out]
        of_outputs, state = configs.output_config(inputs), self._names.state
        durable = configs.durability(inputs[0], events.replicas)
        wanted = {
            n: (configs.STATE_CONFIG if n == state else of_outputs) | durable for n in missing
        }

        def attempt() -> bool | None:
            topics = [NewTopic(n, missing[n], events.replicas, config=wanted[n]) for n in wanted]
            for name, future in self._admin.create_topics(topics, request_timeout=30).items():
                error = future.exception()
                if error is None or error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS:
                    del wanted[name]
                elif error.args[0].code() in _CONFIG_REFUSALS:
                    wanted[name] = _with_less(name, wanted[name], error.args[0], advice)
                else:
                    raise error
            return None if wanted else True

        try:
            retry.wait_for("topics to be created", attempt)
        except KafkaException as error:
            raise TopicError(
                f"Cannot create topics ({error.args[0].str()}). {advice}, or grant the Create ACL."
            ) from error
        log.info("created topics", topics=list(missing), partitions=max(missing.values()))

    def _retention_ms(self, retry: Retry) -> dict[str, float]:
        found = {}
        for name in self._names.outputs if self._settings.manage_topics else ():
            with contextlib.suppress(TopicError):  # The worker needs no such ACL on its outputs.
                found[name] = configs.retention_ms(self._configs(name, retry))
        return found

    def _input_retention_s(self, retry: Retry) -> float:
        if not self._settings.manage_topics:
            return 0.0
        tables = {it.name for it in self._names.side_inputs if it.role == "tables"}
        replayed = (name for name in self._names.inputs if name not in tables)
        return min(configs.sure_retention_ms(self._configs(it, retry)) for it in replayed) / 1000

    def _check_configs(self, retry: Retry) -> None:
        tables = [it.name for it in self._names.side_inputs if it.role == "tables"]
        for name in self._names.inputs:
            if name not in tables and "compact" in self._configs(name, retry)["cleanup.policy"]:
                raise TopicError(
                    f"The input topic {name} is compacted, so recovery could not read again what "
                    "the model has learned from. Set cleanup.policy=delete on it."
                )
        state = self._names.state
        config = self._configs(state, retry)
        if config["cleanup.policy"] != "compact":
            raise TopicError(
                f"The state topic {state} has cleanup.policy={config['cleanup.policy']}, so "
                "retention would delete the models. Set cleanup.policy=compact on it."
            )
        if int(config["max.message.bytes"]) < CHUNK_BYTES + 4096:
            raise TopicError(
                f"The state topic {state} has max.message.bytes={config['max.message.bytes']}, "
                "which is too little for a snapshot's chunks. Set it to 1048576 or more."
            )

    def _grow_state(self, before: int, count: int, retry: Retry) -> None:
        state = self._names.state
        advice = f"The state topic {state} needs {count} partitions, one for each model. Add them."
        if not self._settings.manage_topics:
            raise TopicError(advice)
        if self._settings.models is None and self._settings.accept_partitions != count:
            raise repartitioned(self._names.events, before, count)

        def attempt() -> bool:
            wanted = [NewPartitions(state, count)]
            try:
                self._admin.create_partitions(wanted, request_timeout=30)[state].result()
            except KafkaException as error:
                if is_refusal(error.args[0]):
                    raise TopicError(f"{advice} ({error.args[0].str()})") from error
                if error.args[0].code() != KafkaError.INVALID_PARTITIONS:  # Another worker did it.
                    raise
            return True

        retry.wait_for("partitions to be added", attempt)
