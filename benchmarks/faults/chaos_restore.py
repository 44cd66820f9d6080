"""How soon a partition serves again after a crash, as the state topic grows."""

import contextlib
import random
import statistics
import time
from signal import SIGKILL

from benchmarks.faults.chaos_rig import app_beside, local_app
from benchmarks.support.report import Run, table
from bodl.broker import LocalCluster
from harness.commands import bodl_process
from harness.processes import eventually
from harness.rig import Rig

_TIMEOUT_S = 60
_LIVE_PER_S = 3200
_BACKLOG = 64_000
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
    rig.run("--unset", "snapshot-interval-s")  # The app would remember it.


def _restores(rig: Rig, live: bool, run: Run, rng: random.Random) -> list[float]:
    """Until the last partition serves. Each worker lives long enough for its journals to grow."""
    count, busy_s = run.size((3, 2.0), (1, 1.0))
    if rig.partitions == 1:
        busy_s = 1.0  # It has a snapshot every second.
    seconds = []
    with rig.load(_LIVE_PER_S // rig.partitions) if live else contextlib.nullcontext():
        worker = rig.spawn()
        for _ in range(count):
            worker.await_log("serving", rig.partitions)
            until = time.monotonic() + busy_s * rng.uniform(0.5, 1.5)
            while time.monotonic() < until:
                lag = sum(rig.offsets(rig.names.events)) - sum(rig.committed()[rig.names.events])
                if not live and lag < _BACKLOG:
                    rig.feed(_BACKLOG // rig.partitions)
                time.sleep(0.2)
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
        with bodl_process(
            "run", *rig.target, *_PATIENT, "--unset", "commit-interval-ms"
        ) as successor:
            eventually(lambda: rig.committed() != before, "a commit", 3 * _TIMEOUT_S)
            seconds = time.monotonic() - began
            successor.terminate()
            successor.wait()
    return seconds


def _row(cluster: LocalCluster, rig: Rig, live: bool, run: Run, rng: random.Random) -> list[object]:
    size = _state_mb(cluster, rig)
    seconds = _restores(rig, live, run, rng)
    load = f"{_LIVE_PER_S:,} records/s" if live else "A backlog"
    median, worst = f"{statistics.median(seconds):.2f}", max(seconds)
    return [load, rig.partitions, f"{size:.0f}", median, f"{worst:.2f}"]


def tables(run: Run) -> dict[str, str]:
    rng, rows = random.Random(0), []
    with local_app() as (cluster, rig):
        rig.create().create_topic(rig.names.state, config=_NEVER_CLEANED)
        megabytes = run.size(20.0, 2.0)
        for _ in range(2):
            _grow(cluster, rig, megabytes)
            megabytes = 10 * _state_mb(cluster, rig)
            rows.append(_row(cluster, rig, False, run, rng))
        restart_s = _restart_s(rig)
        for partitions, live in run.size(((8, False), (16, True), (64, True)), ((8, True),)):
            with app_beside(rig, f"chaos-{partitions}") as other:
                other.create(partitions).create_topic(other.names.state, partitions, _NEVER_CLEANED)
                other.feed(run.size(2000, 100)).run()
                rows.append(_row(cluster, other, live, run, rng))
    header = ("Load", "Partitions", "State topic, MB", "Median, s", "Worst, s")
    restart = (
        f"Killed with a transaction open and restarted under the same identity, a worker commits "
        f"again {restart_s:.1f} s after its process starts. The session and transaction timeouts "
        f"were {_TIMEOUT_S} s."
    )
    return {"chaos-restore": f"{table(header, rows)}\n\n{restart}"}
