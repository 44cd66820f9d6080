"""Apache Kafka in KRaft mode, as child processes that listen on loopback."""

import base64
import contextlib
import fcntl
import random
import re
import socket
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from bodl.broker.child_process import ChildProcess
from bodl.broker.distribution import Distribution, find_kafka
from bodl.errors import BodlError

HOST = "127.0.0.1"
_START_TIMEOUT_S = 180
_STOP_GRACE_S = 20
# Below the ephemeral range, so that no outgoing connection takes one while its node is down.
_PORTS = range(15_000, 32_000)

# The broker shares a few cores with its clients: no optimising compiler, no collector threads.
_JVM_OPTIONS = (
    "-Xms64m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.awt.headless=true",
    "-Djava.net.preferIPv4Stack=true",
    "-Dlog4j2.level=WARN",
)
_SMALL_BROKER = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": "0",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "num.network.threads": "2",
    "num.io.threads": "2",
    "background.threads": "2",
    "group.coordinator.threads": "1",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    # A broker that was killed is taken back only after its session has run out.
    "broker.heartbeat.interval.ms": "500",
    "broker.session.timeout.ms": "4000",
}


class LocalCluster:
    """Nodes 1 to `brokers`, each both broker and controller, with their data under `directory`.

    `port` is that of node 1. `properties` go to every node. `listeners` adds listeners by name
    and security protocol, beside the plain one; `address` tells where they are.
    """

    def __init__(
        self,
        directory: Path,
        brokers: int = 1,
        port: int | None = None,
        properties: Mapping[str, str] | None = None,
        listeners: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = Path(directory).absolute()
        self.nodes = range(1, brokers + 1)
        self._properties = dict(properties or {})
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._held = contextlib.ExitStack()
        spare = _spare_ports(self._held)
        self._ports = {(node, name): next(spare) for node in self.nodes for name in self._protocols}
        if port is not None:
            self._ports[1, "PLAINTEXT"] = port
        self._processes: dict[int, ChildProcess] = {}

    @property
    def bootstrap(self) -> str:
        return self.address("PLAINTEXT")

    def address(self, listener: str) -> str:
        return ",".join(f"{HOST}:{self._ports[node, listener]}" for node in self.nodes)

    def pid(self, node: int = 1) -> int:
        return self._processes[node].pid

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Start every node, keeping any data already in the directory, and wait until all serve."""
        try:
            self._claim()
            self._kafka: Distribution = find_kafka()
            self._format()
            for node in self.nodes:
                self._launch(node)
            self._await_nodes()
        except BaseException:
            self.stop(graceful=False)
            raise

    def stop(self, *, graceful: bool = True) -> None:
        """Stop every node. If that is not graceful it is quicker, and the next start slower."""
        with self._held:
            while self._processes:
                _, process = self._processes.popitem()
                # Without a quorum, the last nodes of several would wait in vain to hand over.
                if graceful and len(self.nodes) == 1:
                    process.stop(_STOP_GRACE_S)
                process.kill()

    def kill(self, node: int = 1) -> None:
        self._processes.pop(node).kill()

    def restart(self, node: int = 1) -> None:
        """Bring a node back on the same ports, after an orderly stop if it is still running."""
        if node in self._processes:
            self._processes.pop(node).stop(_STOP_GRACE_S)
        self._launch(node)
        if 2 * len(self._processes) > len(self.nodes):
            self._await_nodes()

    def check(self) -> None:
        """Raise if a node has ended by itself."""
        for node, process in self._processes.items():
            if not process.running:
                raise self._failure(node, "has stopped")

    def _claim(self) -> None:
        try:
            for node in self.nodes:
                self._folder(node).mkdir(0o700, parents=True, exist_ok=True)  # For users' records.
            lock = self._held.enter_context((self.directory / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BodlError(
                f"Another broker is using {self.directory}. Stop it or choose another folder."
            ) from error
        except OSError as error:
            raise BodlError(
                f"Cannot keep a broker's data in {self.directory}: {error.strerror}. "
                "Choose another folder."
            ) from error
        if not _is_free(port := self._ports[1, "PLAINTEXT"]):
            raise BodlError(f"Port {port} is in use or reserved. Choose another with --port.")

    def _format(self) -> None:
        # An id that began with a hyphen would be read as an option.
        cluster_id = base64.urlsafe_b64encode(b"\x6e" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
        formatting = {}
        for node in self.nodes:
            config = self._config_file(node)
            config.write_text(_as_properties(self._config(node)), encoding="ascii")
            if not (self._folder(node) / "data" / "meta.properties").exists():
                arguments = ("format", "-t", cluster_id, "-c", str(config))
                formatting[node] = self._java(node, "kafka.tools.StorageTool", *arguments)
        for node, status in [(node, process.wait()) for node, process in formatting.items()]:
            if status != 0:
                raise self._failure(node, "could not prepare its folder")

    def _config(self, node: int) -> dict[str, str]:
        listeners = {name: f"{name}://{HOST}:{self._ports[node, name]}" for name in self._protocols}
        copies = str(min(3, len(self.nodes)))
        in_sync = "2" if copies == "3" else "1"
        return {
            **_SMALL_BROKER,
            "process.roles": "broker,controller",
            "node.id": str(node),
            "log.dirs": str(self._folder(node) / "data"),
            "controller.quorum.voters": ",".join(
                f"{voter}@{HOST}:{self._ports[voter, 'CONTROLLER']}" for voter in self.nodes
            ),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": ",".join(listeners.values()),
            "advertised.listeners": ",".join(listeners.values()),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "default.replication.factor": copies,
            "offsets.topic.replication.factor": copies,
            "transaction.state.log.replication.factor": copies,
            "share.coordinator.state.topic.replication.factor": copies,
            "min.insync.replicas": in_sync,
            "transaction.state.log.min.isr": in_sync,
            "share.coordinator.state.topic.min.isr": in_sync,
            **self._properties,
        }

    def _launch(self, node: int) -> None:
        self._processes[node] = self._java(node, "kafka.Kafka", str(self._config_file(node)))

    def _java(self, node: int, *arguments: str) -> ChildProcess:
        java = (str(self._kafka.java), *_JVM_OPTIONS, "-cp", str(self._kafka.jars / "*"))
        return ChildProcess([*java, *arguments], self._log_file(node))

    def _await_nodes(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        for node in self._processes:
            address = f"{HOST}:{self._ports[node, 'PLAINTEXT']}"
            admin = AdminClient(
                {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 100}
            )
            while not self._processes.keys() <= _live_nodes(admin):
                self.check()
                if time.monotonic() > deadline:
                    raise self._failure(node, f"did not start within {_START_TIMEOUT_S} s")
                time.sleep(0.05)

    def _failure(self, node: int, what: str) -> BodlError:
        log = self._log_file(node)
        causes = re.findall(r"(?:Exception|Error): (.{1,300})", log.read_text(errors="replace"))
        cause = f" ({causes[-1]})" if causes else ""
        return BodlError(f"The local Kafka broker {what}{cause}. Its log is {log}.")

    def _folder(self, node: int) -> Path:
        return self.directory / f"node-{node}"

    def _config_file(self, node: int) -> Path:
        return self._folder(node) / "server.properties"

    def _log_file(self, node: int) -> Path:
        return self._folder(node) / "broker.log"


def _live_nodes(admin: AdminClient) -> set[int]:
    try:
        return set(admin.list_topics(timeout=0.5).brokers)
    except KafkaException:
        return set()


def _as_properties(config: Mapping[str, str]) -> str:
    """Java reads the file as Latin-1, so anything unusual in a value is written as an escape."""

    def escape(found: re.Match[str]) -> str:
        return "\\u" + found[0].encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")

    unusual = re.compile(r"[^ -~]|\\")
    return "".join(f"{name}={unusual.sub(escape, str(value))}\n" for name, value in config.items())


def _spare_ports(held: contextlib.ExitStack) -> Iterator[int]:
    """Java binds a port seconds later. Until then the same UDP port keeps other clusters off it."""
    for port in filter(_is_free, random.SystemRandom().sample(_PORTS, min(200, len(_PORTS)))):
        claim = held.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        try:
            claim.bind((HOST, port))
        except OSError:
            continue
        yield port


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True
