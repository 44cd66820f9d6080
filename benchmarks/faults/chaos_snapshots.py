"""What snapshots cost a busy worker, and what an idle one writes."""

import contextlib
import statistics
import time
from unittest import mock

from benchmarks.faults.chaos_rig import app_beside, local_app
from benchmarks.support.report import Run, percent, table
from bodl import logs
from bodl.kafka.commit.schedule import SnapshotSchedule
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.runtime.worker import Worker
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.topics.names import TopicNames
from harness.rig import Rig


def _work_off(rig: Rig, app: str, *, snapshots: bool) -> tuple[float, float, int]:
    """Records a second, the share of the main loop's time that snapshots took, and their count."""
    names = TopicNames.of(app, events=rig.names.events)
    worker = Worker(rig.connection, names, TaskFactory(), WorkerSettings(stop_at_end=True))
    never = mock.patch.object(SnapshotSchedule, "choose", lambda *_: [])
    # A short run's final snapshots would make up for those that were left out on the way.
    none_at_the_end = mock.patch("bodl.kafka.commit.committer._FINAL_SNAPSHOTS_S", 0)
    with none_at_the_end, contextlib.nullcontext() if snapshots else never:
        began = time.perf_counter()
        worker.run()
        seconds = time.perf_counter() - began
    report = worker.report()
    return report.records / seconds, report.snapshots.total_s / seconds, report.snapshots.count


def _idle_writes(rig: Rig, seconds: float) -> int:
    worker = rig.spawn("--snapshot-interval-s", 1)
    rig.await_end(600)
    time.sleep(2)  # For the snapshot of what is left.
    ours = (*rig.names.outputs, rig.names.state)
    before = sum(sum(rig.offsets(topic)) for topic in ours)
    time.sleep(seconds)
    worker.stop()
    return sum(sum(rig.offsets(topic)) for topic in ours) - before


def _row(rig: Rig, rounds: int) -> list[object]:
    pairs = []
    for number in range(rounds):
        order = (True, False) if number % 2 else (False, True)
        pair = {on: _work_off(rig, f"{rig.names.app}-{number}-{on}", snapshots=on) for on in order}
        pairs.append((pair[True], pair[False]))
    costs = [1 - paced[0] / bare[0] for paced, bare in pairs]
    error = statistics.stdev(costs) / rounds**0.5
    (rate, share, count), (bare_rate, bare_share, bare_count) = (
        [statistics.median(column) for column in zip(*runs, strict=True)]
        for runs in zip(*pairs, strict=True)
    )
    return [
        rig.partitions,
        f"{count - bare_count:.0f}",
        f"{rate:,.0f}",
        f"{bare_rate:,.0f}",
        f"{percent(statistics.mean(costs), 1)} ± {percent(error, 1)}",
        percent(share - bare_share, 1),
    ]


def tables(run: Run) -> dict[str, str]:
    logs.configure("warning")
    rounds, records, idle_s = run.size((3, 160_000, 3), (2, 8000, 1))
    TaskFactory().warm_up(TopicNames.of("warm-up"))
    rows, written = [], 0
    with local_app() as (_, first):
        for partitions in (1, 16):
            with app_beside(first, f"chaos-{partitions}") as rig:
                rig.create(partitions).feed(records // partitions)
                written += _idle_writes(rig, idle_s)  # Its work also warms the broker up.
                rows.append(_row(rig, rounds))
    text = (
        f"Medians of {rounds} pairs of runs of {records:,} records; the cost is the pairs' mean "
        f"with its standard error. In {idle_s} idle seconds with a snapshot interval of 1 s, the "
        f"workers wrote {written} records."
    )
    header = ("Partitions", "Snapshots", "Records/s", "Without them", "Cost, %", "Main loop, %")
    return {"chaos-snapshots": f"{table(header, rows, 0)}\n\n{text}"}
