"""What it costs one model to keep 10 thousand to 20 million events waiting, on a real broker."""

import dataclasses
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
import psutil

from benchmarks.faults.chaos_rig import local_app
from benchmarks.speed.pending_fill import KINDS, Payments, fill
from benchmarks.support.report import Run, table
from bodl.core.settings import JoinSettings, StreamSettings
from bodl.kafka.admin.editor import open_editor
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.learner.settings import ModelSettings
from bodl.read.merge import merge
from harness.logs import logged
from harness.rig import Rig

_LEAST = 10_000
_EVENTS_PER_ENTITY = 4
_PAIRS_PER_COMMIT, _COMMITS_PER_SNAPSHOT = 1000, 10
_MOST_PENDING, _MOST_ENTITIES = 20_010_000, 5_000_000


class _Model:
    """One of the app's two models, driven as the worker's loop drives it, but with no outputs."""

    def __init__(self, editor, recovery, number, pending):
        [recovered] = recovery.recover([number], {})
        self.journaled, self._editor, self._recovery = recovered.journaled, editor, recovery
        self.payments = Payments(pending // _EVENTS_PER_ENTITY)
        self.pool = fill(self.journaled.task, self.payments, pending, self._commit_if_due)
        self.commit(snapshot=True)
        self.cpu_s, self.total_s, self.block_bytes, self.pairs = defaultdict(list), 0.0, 0, 0

    def _commit_if_due(self):
        if self.journaled.snapshot_required:
            self.commit(snapshot=True)

    def commit(self, snapshot):
        layout, settings = self._recovery.layout, self._recovery.settings.snapshots
        checkpoint = self.journaled.checkpoint(layout, "benchmark", settings, snapshot=snapshot)
        self.journaled.committed(*self._editor._commit([checkpoint]))
        return checkpoint

    def serve(self, order, snapshot):
        """Each new event is followed by the label of the oldest that waits, or of any."""
        rng, size = self.payments.rng, len(self.pool)
        places = (self.pairs + np.arange(_PAIRS_PER_COMMIT)) % size
        if order == "random":
            places = rng.choice(size, _PAIRS_PER_COMMIT, replace=False)
        labelled = self.pool[places]
        self.pool[places], records = self.payments.pairs(labelled)
        self.pairs += _PAIRS_PER_COMMIT
        began = time.process_time()
        self.journaled.process(merge(records), self.journaled.position)
        processed = time.process_time()
        checkpoint = self.commit(snapshot)
        self.cpu_s[order].append((processed - began) / _PAIRS_PER_COMMIT)
        self.cpu_s["snapshot" if checkpoint.chunks else "commit"].append(
            time.process_time() - processed
        )
        self.total_s += time.process_time() - began
        self.block_bytes += checkpoint.blocks.added_bytes


def _steady(rig, folder, pending, commits):
    """Fill model 0, and serve it in turns with model 1, which has the least waiting."""
    model = ModelSettings(kinds=KINDS, max_entities=_MOST_ENTITIES)
    factory = TaskFactory(model, StreamSettings(join=JoinSettings(max_pending=_MOST_PENDING)))
    factory.warm_up(rig.names)
    with open_editor(rig.connection, rig.names, factory, WorkerSettings()) as editor:
        recovery = dataclasses.replace(editor._recovery, settings=WorkerSettings(state_dir=folder))
        big, small = (_Model(editor, recovery, *it) for it in enumerate((pending, _LEAST)))
        for order in ("oldest", "random"):
            for count in range(1, commits + 1):
                for each in (big, small):
                    each.serve(order, count % _COMMITS_PER_SNAPSHOT == 0)
    task = big.journaled.task
    assert (
        task.accounts.quality()["pending"] == pending
        and task.accounts.quality()["sampled_share"] == 1
    )
    assert task.counters["joined_labels"] == big.pairs, "a waiting event was lost"
    costs = []
    for name, unit in (("oldest", 1e6), ("random", 1e6), ("commit", 1e3), ("snapshot", 1e3)):
        own, least = (statistics.median(each.cpu_s[name]) for each in (big, small))
        costs.append(f"{own * unit:.1f} ({own / least:.2f})")
    costs.append(f"{big.total_s / big.pairs * 1e6:.1f} ({big.total_s / small.total_s:.2f})")
    stored = sum(block.size for block in task.core.blocks.catalog.in_use.values())
    traffic = (stored / 1e6, big.block_bytes / big.pairs)
    snapshot_mb = big.journaled.stored.snapshot.size_bytes / 1e6
    _, records = big.payments.pairs(big.pool[-2 * _PAIRS_PER_COMMIT :])
    return costs, [*(f"{it:,.0f}" for it in traffic), f"{snapshot_mb:.1f}"], records.values


def restart(rig, folder, values, *more_options, models=1):
    """A worker's whole life: it restores its models, serves these records, and stops."""
    for value in values:
        rig.producer.produce(rig.names.events, value, partition=0)
    assert rig.producer.flush(60) == 0
    options = ("--state-dir", folder, "--max-pending", _MOST_PENDING, "--stop-at-end")
    command = [sys.executable, "-m", "bodl", "run", *rig.target, *options, *more_options]
    with (path := rig.folder / "worker.log").open("w+") as log:
        worker = subprocess.Popen(list(map(str, command)), stderr=log)
        peak_kb, cpu_s, process = 0, {}, psutil.Process(worker.pid)
        while not (ended := os.wait4(worker.pid, os.WNOHANG))[0]:
            peak_kb = max(peak_kb, _peak_kb(worker.pid))
            for event, count in (("assigned", 1), ("serving", models)):
                if event not in cpu_s and len(logged(path.read_text(), event)) >= count:
                    cpu_s[event] = sum(process.cpu_times()[:2])
            time.sleep(0.05)
        worker.returncode = ended[1]
        log.seek(0)
        text = log.read()
    assert ended[1] == 0, text
    assert all(entry["model_from"] == "snapshot" for entry in logged(text, "serving")), text
    restore_s = max(float(entry["restore_s"]) for entry in logged(text, "serving"))
    whole_s = ended[2].ru_utime + ended[2].ru_stime
    used_s = cpu_s.get("serving", whole_s) - cpu_s.get("assigned", 0)
    return peak_kb * 1024 / 1e6, f"{used_s:.1f} ({restore_s:.1f})"


def _peak_kb(pid):
    """Not from `wait4`, whose figure includes what the parent held when it forked."""
    with open(f"/proc/{pid}/status") as status:
        return next((int(line.split()[1]) for line in status if line.startswith("VmHWM")), 0)


def tables(run: Run) -> dict[str, str]:
    sizes, commits = run.size(((_LEAST, 2_000_000, 20_000_000), 30), ((100_000,), 10))
    times, spaces = [], []
    with local_app() as (cluster, first):
        for pending in sizes:
            rig = Rig(cluster.bootstrap, f"pending-{pending}", first.folder).create(2)
            folder = first.folder / "kafka" / "cache"
            costs, stored, values = _steady(rig, folder, pending, commits)
            memory, with_disk = restart(rig, folder, values[: len(values) // 2], models=2)
            shutil.rmtree(folder, ignore_errors=True)
            more, without = restart(rig, folder, values[len(values) // 2 :], models=2)
            rig.close()
            times.append([f"{pending:,}", *costs])
            spaces.append(
                [f"{pending:,}", f"{max(memory, more):,.0f}", *stored, with_disk, without]
            )
            print(times[-1], spaces[-1], file=sys.stderr)
    time_header = (
        *("Waiting events", "Event and label, in order, µs", "In random order, µs"),
        *("Commit, ms", "Commit with a snapshot, ms", "All, for each event, µs"),
    )
    space_header = (
        *("Waiting events", "Peak memory, MB", "Blocks held, MB", "Blocks written per event, B"),
        *("Snapshot, MB", "Restore with disk, s", "Without, s"),
    )
    return {"pending": f"{table(time_header, times, 0)}\n\n{table(space_header, spaces, 0)}"}
