"""What snapshots cost a busy worker, and what an idle one writes."""

import contextlib
import statistics
import time
from unittest import mock

from benchmarks.chaos_rig import local_app
from benchmarks.report import Run, percent, table
from bodl import logs
from bodl.kafka.ledger import Ledger
from bodl.kafka.names import TopicNames
from bodl.kafka.recipe import TaskRecipe
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.worker import Worker
from tests.kafka.rig import Rig


def _work_off(rig: Rig, app: str, *, snapshots: bool) -> tuple[float, float, int]:
    """Records a second, the share of the main loop's time that snapshots took, and their count."""
    names = TopicNames.of(app, events=rig.names.events)
    worker = Worker(rig.connection, names, TaskRecipe(), WorkerSettings(stop_at_end=True))
    never = mock.patch.object(Ledger, "snapshot_pays", lambda *_: False)
    with contextlib.nullcontext() if snapshots else never:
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


def tables(run: Run) -> dict[str, str]:
    logs.configure("warning")
    rounds, records, idle_s = run.size((5, 300_000, 15), (1, 50_000, 2))
    TaskRecipe().warm_up(TopicNames.of("warm-up"))
    with local_app() as (_, rig):
        rig.create().feed(records)
        _work_off(rig, "warm-up", snapshots=True)
        pairs = [
            [_work_off(rig, f"round-{number}-{on}", snapshots=on) for on in (True, False)]
            for number in range(rounds)
        ]
        written = _idle_writes(rig, idle_s)
    with_them, without = (
        [statistics.median(column) for column in zip(*runs, strict=True)]
        for runs in zip(*pairs, strict=True)
    )
    rows = [
        (name, f"{count:.0f}", f"{rate:,.0f}", percent(share))
        for name, (rate, share, count) in (("Default", with_them), ("First and last only", without))
    ]
    text = (
        f"Snapshots cost {percent(1 - with_them[0] / without[0], 1)}% of throughput (medians of "
        f"{rounds} alternating runs of {records:,} records). In {idle_s} idle seconds with a "
        f"snapshot interval of 1 s, a worker wrote {written} records."
    )
    header = ("Snapshots", "Taken", "Records/s", "Share of the main loop's time, %")
    return {"chaos-snapshots": f"{table(header, rows)}\n\n{text}"}
