"""Resident memory of one worker with many partitions, over a long run with rebalances."""

import subprocess

import psutil

from benchmarks.faults.chaos_rig import local_app
from benchmarks.support.report import Run, table
from harness.commands import bodl_process
from harness.processes import eventually

_PARTITIONS = 32
_STAGES = 5


def tables(run: Run) -> dict[str, str]:
    each = run.size(10_000, 100)
    rows = []
    with local_app() as (_, rig):
        rig.create(_PARTITIONS, period=20_000)
        with bodl_process("run", *rig.target, stderr=subprocess.DEVNULL) as worker:
            process = psutil.Process(worker.pid)
            for stage in range(1, run.size(_STAGES, 2) + 1):
                samples = []

                def caught_up(samples: list[int] = samples, end: int = stage * each) -> bool:
                    samples.append(process.memory_info().rss)
                    return min(rig.committed()[rig.names.events]) == end

                for _ in range(10):
                    rig.feed(each // 10)
                    caught_up()
                visitor = rig.spawn(
                    name="visitor"
                )  # Takes half of the partitions, and gives them back.
                visitor.await_log("serving", _PARTITIONS // 2, 120)
                visitor.stop()
                eventually(caught_up, "the backlog", 600)
                rows.append((f"{stage * each * _PARTITIONS:,}", f"{max(samples) / 1e6:.0f}"))
    text = f"One worker, {_PARTITIONS} partitions, a backlog and two rebalances in each stage."
    return {"chaos-memory": f"{table(('Records so far', 'Peak resident MB'), rows)}\n\n{text}"}
