"""The local broker serves on loopback only, keeps its data, and never outlives its parent."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from bodl.broker import BrokerUnavailable, LocalCluster, find_kafka, open_broker
from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from harness.commands import bodl, bodl_process
from tests.conftest import without_broker
from tests.helpers import create_topic, wait_until


def program(folder, name, script):
    path = folder / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """No Java, Maven, jars or Docker. Gives the one folder on the PATH."""
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("mkdir", "sleep"):
        (tools / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tools))
    monkeypatch.setenv("BODL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.delenv("KAFKA_HOME", raising=False)
    return tools


@pytest.fixture
def java_machine(bare_machine):
    program(bare_machine, "java", """echo 'openjdk version "21.0.1"' >&2""")
    return bare_machine


def listening_hosts(pid):
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        if link.is_symlink():
            sockets.add(os.path.realpath(link).rpartition("[")[2].rstrip("]"))
    tables = [path for path in Path(f"/proc/{pid}/net").glob("tcp*") if path.is_file()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in sockets}


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_clusters_that_have_not_started_yet_never_share_a_port(tmp_path, monkeypatch):
    """Chosen at random from so few, some would be the same."""
    monkeypatch.setattr("bodl.broker.cluster._PORTS", range(14_000, 14_100))
    clusters = [LocalCluster(tmp_path) for _ in range(25)]
    addresses = [it.address(name) for it in clusters for name in ("PLAINTEXT", "CONTROLLER")]
    for cluster in clusters:
        cluster.stop()
    assert len(set(addresses)) == 50


@pytest.mark.kafka
@pytest.mark.usefixtures("local_kafka")
def test_the_command_serves_keeps_its_data_and_dies_with_its_parent(tmp_path):
    folder = tmp_path / "données du broker"
    address = LocalCluster(folder).bootstrap
    port = int(address.partition(":")[2])
    connection = Connection(address)
    with bodl_process("broker", "--port", port, "--dir", folder) as broker:
        assert broker.stdout.readline().strip() == address
        create_topic(connection, "kept")
        assert "Another broker is using" in bodl("broker", "--dir", folder, "--port", port).err
        assert f"Port {port} is in use" in bodl("broker", "--port", port).err
        broker.send_signal(signal.SIGINT)
        assert broker.wait(60) == 0
    with bodl_process("broker", "--port", port, "--dir", folder) as broker:
        broker.stdout.readline()
        assert "kept" in connection.admin().list_topics(timeout=30).topics
        broker.kill()
        wait_until(lambda: not accepts(port))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_every_listener_is_on_loopback(make_cluster):
    assert listening_hosts(make_cluster().pid()) == {"0100007F"}


def test_a_broker_that_cannot_start_says_why(make_cluster):
    with pytest.raises(BodlError, match=r"num\.io\.threads.*Its log is"):
        make_cluster(properties={"num.io.threads": "many"})


def test_a_child_process_dies_when_its_parent_is_killed(tmp_path):
    lock = tmp_path / "lock"
    child = f"import fcntl, time; f = open({str(lock)!r}, 'w'); fcntl.flock(f, 2); time.sleep(120)"
    parent = (
        "import pathlib, sys; from bodl.broker.child_process import ChildProcess;"
        "ChildProcess([sys.executable, '-c', sys.argv[1]], pathlib.Path('out')).wait()"
    )

    def held():
        with lock.open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    with subprocess.Popen([sys.executable, "-c", parent, child], cwd=tmp_path) as process:
        wait_until(held)
        process.kill()
    wait_until(lambda: not held(), timeout_s=30)


def test_concurrent_starts_resolve_the_jars_once(java_machine, tmp_path):
    script = f"echo run >> '{tmp_path}/runs'; mkdir libs; sleep 0.3; : > libs/kafka.jar"
    program(java_machine, "mvn", script)
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda _: os.listdir(find_kafka().jars), range(4)))
    assert found == [["kafka.jar"]] * 4
    assert (tmp_path / "runs").read_text() == "run\n"


def test_a_failed_download_leaves_nothing_that_looks_finished(java_machine):
    program(java_machine, "mvn", "mkdir libs; echo '[ERROR] no route'; exit 1")
    for _ in range(2):
        with pytest.raises(BrokerUnavailable, match="no route"):
            find_kafka()


def test_kafka_home_comes_before_maven_and_must_hold_kafka_4(java_machine, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_HOME", str(tmp_path))
    (tmp_path / "libs").mkdir()
    (tmp_path / "libs" / "kafka_2.13-3.9.0.jar").touch()
    with pytest.raises(BrokerUnavailable, match="holds no Apache Kafka 4"):
        find_kafka()
    (tmp_path / "libs" / "kafka_2.13-4.1.0.jar").touch()
    assert find_kafka().jars == tmp_path / "libs"


def test_an_old_java_is_named(bare_machine):
    program(bare_machine, "java", """echo 'java version "1.8.0_392"' >&2""")
    with pytest.raises(BrokerUnavailable, match="needs Java 17"):
        find_kafka()


def test_a_given_address_comes_first(bare_machine, tmp_path):
    with open_broker(tmp_path, "given:9092") as broker:
        assert (broker.kind, broker.bootstrap) == ("given", "given:9092")


def test_a_container_comes_after_the_jars_and_is_published_on_loopback(bare_machine, tmp_path):
    kafka = "testcontainers.community.kafka.KafkaContainer"
    with (
        mock.patch("testcontainers.core.docker_client.DockerClient"),
        mock.patch("testcontainers.core.container.DockerClient"),
        mock.patch(f"{kafka}.start", autospec=True) as start,
        mock.patch(f"{kafka}.stop") as stop,
        mock.patch(f"{kafka}.get_bootstrap_server", return_value="localhost:1"),
    ):
        with open_broker(tmp_path, simulate=True) as broker:
            assert (broker.kind, stop.called) == ("container", False)
        assert stop.called
    [container] = start.call_args.args
    assert list(container.ports.values()) == [("127.0.0.1", None)]
    assert container.env["KAFKA_TRANSACTION_STATE_LOG_MIN_ISR"] == "1"


def test_the_mock_cluster_is_only_for_those_who_ask_and_says_what_it_is(bare_machine, tmp_path):
    with pytest.raises(BrokerUnavailable, match=r"Java 17.*No Docker"), open_broker(tmp_path):
        pass
    with open_broker(tmp_path, simulate=True) as broker:
        assert broker.kind == "mock"
        assert "simulation" in broker.description
        Connection(broker.bootstrap).check()


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_no_broker_is_a_skip_but_in_ci_a_failure(monkeypatch, ci, outcome):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(BaseException, match="no Java") as raised:
        without_broker("no Java")
    assert raised.type is outcome.Exception
