"""A local cluster with one app on it, for the benchmarks of faults and recovery."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bodl.broker import LocalCluster
from harness.rig import Rig

_SHORT_TIMEOUTS_ALLOWED = {
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.backoff.ms": "1000",
}


@contextlib.contextmanager
def local_app(brokers: int = 1) -> Iterator[tuple[LocalCluster, Rig]]:
    """The workers' and the brokers' logs are left behind if something goes wrong."""
    folder = Path(tempfile.mkdtemp(prefix="bodl-chaos-"))
    try:
        with (
            LocalCluster(folder / "kafka", brokers, properties=_SHORT_TIMEOUTS_ALLOWED) as cluster,
            contextlib.closing(Rig(cluster.bootstrap, "chaos", folder)) as rig,
        ):
            yield cluster, rig
    finally:
        for log in folder.glob("kafka/*/broker.log"):
            log.rename(folder / f"{log.parent.name}.txt")
        shutil.rmtree(folder / "kafka", ignore_errors=True)
    shutil.rmtree(folder)


def app_beside(rig: Rig, app: str) -> "contextlib.closing[Rig]":
    """Another on the same cluster, which spares a broker's start."""
    return contextlib.closing(Rig(rig.connection.bootstrap, app, rig.folder))
