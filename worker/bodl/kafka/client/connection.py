"""How every bodl client reaches the cluster, and what to tell a person when it cannot."""

import functools
import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from bodl import logs
from bodl.errors import BodlError, SettingsError
from bodl.kafka.client import login
from bodl.kafka.client.properties import refuse_harmful
from bodl.kafka.topics.names import TopicNames

Config = dict[str, Any]

_COMMON: Config = {
    "client.id": "bodl",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
    "retry.backoff.ms": 10,  # Back-to-back transactions are told to retry as a matter of course.
    "topic.metadata.refresh.interval.ms": 30_000,
}
_CONSUMER: Config = {
    "group.protocol": "classic",
    "partition.assignment.strategy": "range",
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 1000,
    "fetch.wait.max.ms": 50,
    "fetch.error.backoff.ms": 100,
    "fetch.queue.backoff.ms": 10,  # The default second would starve a fast reader.
    "queued.min.messages": 20_000,
    "queued.max.messages.kbytes": 16_384,
}
# The client unpacks a whole fetch at once, and zstd can shrink a record several thousand times.
FETCH_BYTES = 32 << 10
_PRODUCER: Config = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",
    "compression.type": "lz4",
}
# Azure Event Hubs takes gzip on its upper tiers, and no other compression on any.
_EVENT_HUBS = re.compile(
    r"\.servicebus\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)\b", re.I
)

_client_log = logging.getLogger("bodl.librdkafka")
# Consumers and producers share the user's properties, and each would complain of the other's. A
# new broker always makes its first producer wait.
_HARMLESS = re.compile("will be ignored by this|Coordinator load in progress: retrying")
_client_log.addFilter(lambda record: not _HARMLESS.search(record.getMessage()))
# In an outage, every client reports every attempt to connect, under its own name and timings.
_client_log.addFilter(logs.RepeatFilter(varying=r"\[[^]]*]|\(after \d+ms.*"))


class ConnectionFailed(BodlError):
    """The cluster cannot be reached, or does not let us in."""


@dataclass(frozen=True)
class Connection:
    """Makes the clients. Their settings are bodl's defaults, the caller's, then the user's."""

    bootstrap: str
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if not self.bootstrap.strip():
            raise SettingsError("The broker's address is empty. Give --bootstrap HOST:PORT.")
        for name, value in self.properties.items():
            if logs.is_secret(name):
                logs.conceal(str(value))
        refuse_harmful(self.properties)

    @functools.cached_property
    def _user_config(self) -> Config:
        return login.with_login(self.properties)

    @property
    def session_s(self) -> float:
        """How long the group waits for a member that it no longer hears."""
        return int(self.consumer_config()["session.timeout.ms"]) / 1000

    def consumer_config(self, ours: Mapping[str, Any] | None = None) -> Config:
        fetch = {"fetch.max.bytes": FETCH_BYTES}
        config = self._config({**_CONSUMER, **fetch, "logger": _client_log, **(ours or {})})
        # This limits only what a client sends, yet it refuses a smaller fetch size.
        size = str(config["fetch.max.bytes"])
        return (
            config | {"message.max.bytes": min(FETCH_BYTES, int(size))}
            if size.isdecimal()
            else config
        )

    def producer_config(self, ours: Mapping[str, Any] | None = None) -> Config:
        plain = {"compression.type": "none"} if _EVENT_HUBS.search(self.bootstrap) else {}
        return self._config({**_PRODUCER, "logger": _client_log, **(ours or {}), **plain})

    def admin_config(self) -> Config:
        # Nobody polls an admin client, so lines for a logger would pile up. Its calls raise.
        return self._config({"log_level": 0})

    def admin(self) -> AdminClient:
        return AdminClient(self.admin_config())

    def consumer(self, ours: Config) -> Consumer:
        return Consumer(self.consumer_config(ours))

    def producer(self, ours: Config) -> Producer:
        return Producer(self.producer_config(ours))

    def _config(self, ours: Config) -> Config:
        return {**_COMMON, **ours, **self._user_config, "bootstrap.servers": self.bootstrap}

    def check(self, timeout_s: float = 6.0) -> None:
        """Return once a broker has answered; otherwise say why none does."""
        if tokens := self._user_config.get(login.CALLBACK):
            # The client would wait ten seconds for a token, and not say why none came.
            tokens.token(self.properties.get("sasl.oauthbearer.config"))
        errors: list[KafkaError] = []
        try:
            probe = Producer({**self.admin_config(), "error_cb": errors.append})
        except (KafkaException, TypeError, ValueError) as error:
            raise SettingsError(explain(error)) from error
        deadline = time.monotonic() + timeout_s
        wait_s = 0.25
        while (left_s := deadline - time.monotonic()) > 0:
            try:
                probe.list_topics(timeout=min(wait_s, left_s))
            except KafkaException:
                probe.poll(0)
                wait_s *= 2  # A distant or large cluster needs longer for one answer.
            else:
                return
            if any(error.code() in _REFUSALS for error in errors):
                break
        raise ConnectionFailed(logs.redact(self._diagnose(errors)))

    def _diagnose(self, errors: list[KafkaError]) -> str:
        telling = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
        refusals = [error for error in telling if error.code() in _REFUSALS]
        if refusals:
            why = explain(refusals[0], mechanism=login.mechanism(self._user_config))
            return f"Cannot connect to {self.bootstrap}. {why}"
        # A broker that hangs up on the first request is reported only as being down.
        cause = _detail(telling[-1]) if telling else "Disconnected" if errors else "no answer"
        if re.search("Disconnected|reset by peer|Invalid response|ApiVersion", cause):
            protocol = self._user_config.get("security.protocol", "PLAINTEXT")
            return (
                f"{self.bootstrap} does not answer as a Kafka broker speaking {protocol} "
                f"({cause}). Check the port and -X security.protocol."
            )
        return (
            f"Cannot reach Kafka at {self.bootstrap} ({cause}). "
            "Check --bootstrap, or start a local broker with `bodl broker`."
        )


_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL)


def _detail(error: KafkaError) -> str:
    """librdkafka's sentence, less the broker's name before it and the timings after it."""
    one_line = " ".join(error.str().split())  # It may quote a token endpoint's HTML page.
    text = re.sub(r"^\S+/(bootstrap|\d+): ", "", one_line)
    return re.sub(r" \(after \d+ms in state.*", "", text).rstrip(". ")


def explain(
    error: KafkaError | Exception,
    topics: TopicNames | None = None,
    *,
    outputs: bool = True,
    mechanism: str = "",
) -> str:
    """A client error as cause and remedy. With `topics`, a missing ACL is named in full.

    `outputs` says whether the command writes to the output topics. `mechanism` is SASL's.
    """
    if isinstance(error, KafkaException) and error.args and isinstance(error.args[0], KafkaError):
        error = error.args[0]
    if not isinstance(error, KafkaError):
        return logs.redact(f"The Kafka client failed: {error}.")
    cause = logs.redact(_detail(error))
    code = error.code()
    if acl := _missing_acl(code, topics, outputs):
        return f"An ACL is missing ({cause}). Grant {acl}."
    refused_login = code in (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED)
    if refused_login or "SASL mechanism GSSAPI" in cause:
        return f"The login failed ({cause}). {login.remedy(cause, mechanism)}"
    if code == KafkaError._SSL:
        return f"TLS failed ({cause}). Check security.protocol, ssl.ca.location and the host name."
    if code == KafkaError._BAD_COMPRESSION:
        return (
            f"A batch of records cannot be unpacked ({cause}). "
            "If it unpacks to over 30 MB, raise -X receive.message.max.bytes."
        )
    if code == KafkaError._INVALID_ARG:
        return f"The Kafka client refuses its settings ({cause}). Check -X and -F."
    return f"Kafka reports an error: {cause}."


def _missing_acl(code: int, topics: TopicNames | None, writes_outputs: bool) -> str | None:
    app = topics.app if topics else "APP"
    if code == KafkaError.GROUP_AUTHORIZATION_FAILED:
        return f"Read on the consumer groups whose names begin with {app}"
    if code == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return f"Write on the transactional ids that begin with {app}"
    if code == KafkaError.CLUSTER_AUTHORIZATION_FAILED:
        return "Write on the topics to be written, or IdempotentWrite on the cluster"
    if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        inputs = ", ".join(topics.inputs) if topics else "the input topics"
        outputs = ", ".join(topics.outputs) if topics else "the output topics"
        state = topics.state if topics else "the state topic"
        writing = f"Write on {outputs}, both" if writes_outputs else "Read and Write"
        return (
            f"Read on {inputs}, {writing} on {state}, DescribeConfigs on all of them, "
            "and Create on those that do not exist yet"
        )
    return None
