"""Finds Java and Apache Kafka's jars: in KAFKA_HOME, or resolved once by Maven into the cache."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import structlog

from bodl.errors import BodlError
from bodl.paths import cache_dir

# 4.3.1 loses transaction markers when a lone broker restarts: see docs/background/guarantees.md.
KAFKA_VERSION = "4.2.2"
_ARTIFACTS = (
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    # Without a logging back end, a broker that fails to start does not say why.
    ("org.apache.logging.log4j", "log4j-slf4j-impl", "2.25.4"),
    ("org.apache.logging.log4j", "log4j-core", "2.25.4"),
)
_OLDEST_JAVA = 17

log = structlog.get_logger()


class BrokerUnavailable(BodlError):
    """This machine lacks what a broker of this kind needs."""


@dataclass(frozen=True)
class Distribution:
    java: Path
    jars: Path


def find_kafka() -> Distribution:
    java = find_java()
    if home := os.environ.get("KAFKA_HOME"):
        jars = Path(home).absolute() / "libs"
        if not any(jars.glob("kafka_2.*-[4-9].*.jar")):
            raise BrokerUnavailable(
                f"KAFKA_HOME is {home}, which holds no Apache Kafka 4. Correct it or unset it."
            )
        return Distribution(java, jars)
    jars = cache_dir().absolute() / f"kafka-{KAFKA_VERSION}"
    if not jars.is_dir():
        try:
            _resolve_once(jars)
        except OSError as error:
            raise BrokerUnavailable(
                f"Cannot keep Kafka's jars in {jars.parent}: {error.strerror}. "
                "Point BODL_CACHE_DIR at a folder that can be written."
            ) from error
    return Distribution(java, jars)


def find_java() -> Path:
    home = os.environ.get("JAVA_HOME")
    candidates = [shutil.which("java", path=f"{home}/bin") if home else None, shutil.which("java")]
    for java in filter(None, candidates):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        version = re.search(r'version "(\d+)', banner)
        if version and int(version[1]) >= _OLDEST_JAVA:
            return Path(java)
    raise BrokerUnavailable(
        f"Apache Kafka needs Java {_OLDEST_JAVA} or newer, and none was found. "
        "Install it, or point JAVA_HOME at it."
    )


def _resolve_once(jars: Path) -> None:
    """The folder appears whole or not at all, and concurrent starts share one download."""
    maven = shutil.which("mvn")
    if maven is None:
        raise BrokerUnavailable(
            "Kafka's jars are fetched with Maven, and mvn was not found. "
            "Install Maven, or point KAFKA_HOME at Apache Kafka 4."
        )
    jars.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{jars}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jars.is_dir():
            return
        log.info("Fetching Apache Kafka with Maven, once", version=KAFKA_VERSION, into=str(jars))
        with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
            _run_maven(maven, Path(scratch)).rename(jars)


def _run_maven(maven: str, scratch: Path) -> Path:
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, name, version in _ARTIFACTS
    )
    (scratch / "pom.xml").write_text(
        "<project><modelVersion>4.0.0</modelVersion>"
        "<groupId>bodl</groupId><artifactId>broker</artifactId><version>1</version>"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory=libs"]
    done = subprocess.run(
        [maven, "--batch-mode", "--quiet", "--strict-checksums", *goal],
        cwd=scratch,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        complaint = re.search(r"\[ERROR\] (.{1,300})", done.stdout + done.stderr)
        cause = complaint[1] if complaint else f"exit status {done.returncode}"
        raise BrokerUnavailable(
            f"Maven could not fetch Kafka {KAFKA_VERSION} ({cause}). "
            "Check the network, or point KAFKA_HOME at Apache Kafka 4."
        )
    return scratch / "libs"
