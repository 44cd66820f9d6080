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
    segments = cluster.directory.glob(f"*/data/{rig.names.state}-*/*.log")
    return sum(segment.stat().st_size for segment in segments) / 1e6


def _grow(cluster: LocalCluster, rig: Rig, megabytes: float) -> None:
    """With real history: a worker that snapshots at every commit."""
    worker = rig.spawn("--commit-interval-ms", 5, "--snapshot-interval-s", 0.001)
    with rig.load():
        eventually(lambda: _state_mb(cluster, rig) >= megabytes, "the state topic to grow", 600)
    rig.await_end()
    worker.stop()


def _restores(rig: Rig, count: int, rng: random.Random) -> list[float]:
    """Until the last partition serves, after a kill in a backlog, when journals are longest."""
    seconds = []
    for _ in range(count):
        worker = rig.feed(80_000 // rig.partitions).spawn()
        worker.await_log("serving", rig.partitions)
        time.sleep(rng.uniform(0.5, 1.5))
        worker.kill()
        worker = rig.spawn()
        seconds.append(worker.await_log("serving", rig.partitions)[-1]["restore_s"])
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


def _row(rig: Rig, size: float, count: int, rng: random.Random) -> list[object]:
    seconds = _restores(rig, count, rng)
    median, worst = statistics.median(seconds), max(seconds)
    return [rig.partitions, f"{size:.0f}", f"{median:.2f}", f"{worst:.2f}", verdict(worst < 2)]


def tables(run: Run) -> dict[str, str]:
    rng, rows, count = random.Random(0), [], run.size(5, 1)
    with local_app() as (cluster, rig):
        rig.create().create_topic(rig.names.state, config=_NEVER_CLEANED)
        megabytes = run.size(20.0, 2.0)
        for _ in range(2):
            _grow(cluster, rig, megabytes)
            size = _state_mb(cluster, rig)
            rows.append(_row(rig, size, count, rng))
            megabytes = 10 * size
        restart_s = _restart_s(rig)
    for partitions in (8, 64):
        with local_app() as (cluster, rig):
            rig.create(partitions).create_topic(rig.names.state, partitions, _NEVER_CLEANED)
            rig.feed(run.size(10_000, 100)).run()  # Fills each model's memory.
            rows.append(_row(rig, _state_mb(cluster, rig), count, rng))
    header = ("Partitions", "State topic, MB", "Median, s", "Worst, s", "Under 2 s")
    restart = (
        f"Killed with a transaction open and restarted under the same identity, a worker commits "
        f"again {restart_s:.1f} s after its process starts. The session and transaction timeouts "
        f"were {_TIMEOUT_S} s."
    )
    return {"chaos-restore": f"{table(header, rows, 0)}\n\n{restart}"}
