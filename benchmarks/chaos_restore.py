"""How soon a partition serves again after a crash, as the state topic grows."""

import random
import statistics
import time
from signal import SIGKILL

from benchmarks.chaos_rig import local_app
from benchmarks.report import Run, table, verdict
from bodl.broker import LocalCluster
from tests.cli.helpers import bodl_process
from tests.kafka.processes import eventually
from tests.kafka.rig import Rig

_TIMEOUT_S = 60
_PATIENT = tuple(
    word
    for name in ("session", "transaction")
    for word in ("-X", f"{name}.timeout.ms={_TIMEOUT_S}000")
)
_NEVER_CLEANED = {"cleanup.policy": "compact", "min.compaction.lag.ms": str(10**9)}


def _state_mb(cluster: LocalCluster, rig: Rig) -> float:
    segments = cluster.directory.glob(f"*/data/{rig.names.state}-0/*.log")
    return sum(segment.stat().st_size for segment in segments) / 1e6


def _grow(cluster: LocalCluster, rig: Rig, megabytes: float) -> None:
    """With real history: a worker that snapshots at every commit."""
    worker = rig.spawn("--commit-interval-ms", 5, "--snapshot-interval-s", 0.001)
    with rig.load():
        eventually(lambda: _state_mb(cluster, rig) >= megabytes, "the state topic to grow", 600)
    rig.await_end()
    worker.stop()


def _restores(rig: Rig, count: int, rng: random.Random) -> list[float]:
    """Each follows a kill at a random moment of a backlog, when the journal is at its longest."""
    seconds = []
    for _ in range(count):
        worker = rig.feed(80_000).spawn()
        worker.await_log("serving")
        time.sleep(rng.uniform(0.5, 1.5))
        worker.kill()
        worker = rig.spawn()
        seconds.append(worker.await_log("serving")[0]["restore_s"])
        rig.await_end()
        worker.stop()
    return seconds


def _restart_s(rig: Rig) -> float:
    """From starting a new process to its first commit. The old one died with a transaction open."""
    with rig.load():
        worker = rig.spawn(*_PATIENT, name=None)
        rig.await_end()
        worker.trip("after-offsets", SIGKILL)
        worker.wait()
        before, began = rig.committed(), time.monotonic()
        with bodl_process("run", *rig.target, *_PATIENT) as successor:
            eventually(lambda: rig.committed() != before, "a commit", 3 * _TIMEOUT_S)
            seconds = time.monotonic() - began
            successor.terminate()
            successor.wait()
    return seconds


def tables(run: Run) -> dict[str, str]:
    rng, rows = random.Random(0), []
    with local_app() as (cluster, rig):
        rig.create().create_topic(rig.names.state, config=_NEVER_CLEANED)
        megabytes = run.size(20.0, 2.0)
        for _ in range(2):
            _grow(cluster, rig, megabytes)
            size = _state_mb(cluster, rig)
            seconds = _restores(rig, run.size(5, 1), rng)
            median, worst = statistics.median(seconds), max(seconds)
            rows.append((f"{size:.0f} MB", f"{median:.2f}", f"{worst:.2f}", verdict(worst < 2)))
            megabytes = 10 * size
        restart_s = _restart_s(rig)
    header = (
        "State topic, never compacted",
        "Assigned to serving, median s",
        "Worst s",
        "Under 2 s",
    )
    restart = (
        f"Killed with a transaction open and restarted under the same identity, a worker commits "
        f"again {restart_s:.1f} s after its process starts. The session and transaction timeouts "
        f"were {_TIMEOUT_S} s."
    )
    return {"chaos-restore": f"{table(header, rows)}\n\n{restart}"}
