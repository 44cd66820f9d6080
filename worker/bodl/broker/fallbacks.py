"""The best broker that this machine can offer."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from confluent_kafka import Producer

from bodl.broker.cluster import LocalCluster
from bodl.broker.distribution import BrokerUnavailable

_IMAGE = "confluentinc/cp-kafka:7.6.0"  # testcontainers runs scripts that only these images have.
_SINGLE_NODE = {
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "auto.create.topics.enable": "false",
}


@dataclass(frozen=True)
class Broker:
    bootstrap: str
    kind: Literal["given", "local", "container", "mock"]
    description: str


@contextmanager
def open_broker(
    directory: Path,
    address: str | None = None,
    *,
    properties: Mapping[str, str] | None = None,
    simulate: bool = False,
) -> Iterator[Broker]:
    """The broker at `address`, else a throwaway one: from Kafka's jars, else in a container.

    With `simulate`, the last resort is librdkafka's mock cluster. It has no isolation, fencing,
    compaction or topic administration, so it can show the product but prove nothing about it.
    """
    if address:
        yield Broker(address, "given", f"Kafka at {address}")
        return
    with ExitStack() as stack:
        try:
            broker = _local(stack, directory, properties or {})
        except BrokerUnavailable as no_jars:
            try:
                broker = _container(stack, properties or {})
            except BrokerUnavailable as no_docker:
                if not simulate:
                    raise BrokerUnavailable(f"{no_jars} {no_docker}") from no_jars
                broker = _mock(stack, str(no_jars))
        yield broker


def _local(stack: ExitStack, directory: Path, properties: Mapping[str, str]) -> Broker:
    cluster = LocalCluster(directory, properties=properties)
    cluster.start()
    stack.callback(cluster.stop, graceful=False)
    return Broker(cluster.bootstrap, "local", f"Apache Kafka at {cluster.bootstrap}")


def _container(stack: ExitStack, properties: Mapping[str, str]) -> Broker:
    try:
        from testcontainers.community.kafka import KafkaContainer
        from testcontainers.core.docker_client import DockerClient
    except ImportError as error:
        raise BrokerUnavailable("A container would need the testcontainers package.") from error
    try:
        DockerClient(timeout=5).client.ping()
    except Exception as error:  # The Docker client has no common base for its errors.
        raise BrokerUnavailable("No Docker engine answers either.") from error
    container = KafkaContainer(_IMAGE).with_kraft()
    container.ports = dict.fromkeys(container.ports, ("127.0.0.1", None))  # Any free port.
    for name, value in {**_SINGLE_NODE, **properties}.items():
        container.with_env("KAFKA_" + name.upper().replace(".", "_"), value)
    try:
        stack.enter_context(container)
    except Exception as error:
        raise BrokerUnavailable(f"Docker could not run {_IMAGE} ({error}).") from error
    return Broker(container.get_bootstrap_server(), "container", f"{_IMAGE} in Docker")


def _mock(stack: ExitStack, reason: str) -> Broker:
    host = stack.enter_context(Producer({"test.mock.num.brokers": 1, "log_level": 0}))
    node = next(iter(host.list_topics(timeout=10).brokers.values()))
    return Broker(
        f"{node.host}:{node.port}",
        "mock",
        f"a simulation (librdkafka's mock cluster), without the exactly-once guarantee. {reason}",
    )
