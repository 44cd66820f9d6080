"""How soon another worker takes a model over, with and without `--standby`."""

import contextlib
import dataclasses
import itertools
import time
from datetime import datetime
from signal import SIGKILL

import numpy as np

from benchmarks.faults.chaos_rig import local_app
from benchmarks.speed.pending_fill import KINDS, Payments, fill
from benchmarks.support.report import Run, table
from bodl.core.settings import JoinSettings, StreamSettings
from bodl.kafka.admin.editor import open_editor
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.learner.settings import ModelSettings
from harness.processes import WorkerProcess, eventually, repeating
from harness.rig import Rig

_EVENTS_PER_ENTITY = 4
_TRAINED = 5000  # The events that `fill` labels.
_MOST_PENDING = 5_000_000
_DEFAULT_COMMITS = ("--commit-interval-ms", 100)
_KEPT = {"retention.ms": "-1"}  # The payments' timestamps are years old.
_NAMES = (f"w{number:02}" for number in itertools.count())  # The first in order owns model 0.


def _store_model(rig: Rig, pending: int) -> Payments:
    join = JoinSettings(max_pending=_MOST_PENDING)
    factory = TaskFactory(ModelSettings(kinds=KINDS), StreamSettings(join=join))
    factory.warm_up(rig.names)
    payments, settings = Payments(pending // _EVENTS_PER_ENTITY), WorkerSettings()
    with open_editor(rig.connection, rig.names, factory, settings) as editor:
        settings = dataclasses.replace(settings, state_dir=rig.folder / "kafka" / "filling")
        recovery = dataclasses.replace(editor._recovery, settings=settings)
        [(journaled, *_)] = recovery.recover([0], {})
        fill(journaled.task, payments, pending, lambda: None)
        made = journaled.checkpoint(recovery.layout, "fill", settings.snapshots, snapshot=True)
        editor._commit([made])
    return payments


def _paying(rig: Rig, payments: Payments, per_s: int) -> contextlib.AbstractContextManager[None]:
    """Each new event is followed by the label of the oldest that waits."""
    oldest = itertools.count(_TRAINED)

    def feed() -> None:
        _, records = payments.pairs(np.fromiter(oldest, np.int64, per_s // 100))
        for value, time_ms in zip(records.values, records.timestamps, strict=True):
            rig.producer.produce(rig.names.events, value, timestamp=time_ms)
        rig.producer.poll(0)

    return repeating(feed, 0.02)


def _takeover(rig: Rig, owner: WorkerProcess, spare: WorkerProcess) -> str:
    """From the assignment until every model serves, and until every one has committed."""
    assigned, served = (len(spare.logged(it)) for it in ("assigned", "serving"))
    owner.trip("committed", SIGKILL)
    entry = spare.await_log("assigned", assigned + 1)[-1]
    before = rig.committed()[rig.names.events]
    eventually(lambda: all(map(int.__gt__, rig.committed()[rig.names.events], before)), "commits")
    commit_s = time.time() - datetime.fromisoformat(entry["timestamp"]).timestamp()
    entries = spare.await_log("serving", served + rig.model_count)[served:]
    return f"{max(it['restore_s'] for it in entries):.2f} ({commit_s:.2f})"


def _takeovers(rig: Rig, options: tuple, busy_s: float) -> list[str]:
    """Each new worker has an empty disk, as on another machine."""
    cells, owner = [], rig.spawn(*options, *_DEFAULT_COMMITS, name=next(_NAMES))
    owner.await_log("serving", rig.model_count)
    for standby in ((), ("--standby",)):
        spare = rig.spawn(*options, *standby, *_DEFAULT_COMMITS, name=next(_NAMES))
        owned = len(spare.await_log("assigned")[-1]["models"])
        if owned:
            spare.await_log("serving", owned)
        if standby:
            spare.await_log("following", rig.model_count - owned)
        rig.await_end()
        time.sleep(busy_s)
        cells.append(_takeover(rig, owner, spare))
        owner = spare
    owner.kill()
    return cells


def tables(run: Run) -> dict[str, str]:
    partitions, trained, sizes = run.size((64, 500, (10_000, 1_000_000)), (8, 100, (100_000,)))
    per_s, busy_s, rows = *run.size((3200, 1), (400, 0)), []
    with local_app() as (cluster, rig):
        for pending in sizes:
            with contextlib.closing(Rig(cluster.bootstrap, f"one-{pending}", rig.folder)) as one:
                payments = _store_model(one.create(config=_KEPT), pending)
                title = f"One model: {pending:,} events wait, {payments.cards:,} entities"
                with _paying(one, payments, per_s):
                    rows.append([title, *_takeovers(one, ("--max-pending", _MOST_PENDING), busy_s)])
        rig.create(partitions).feed(trained).run()
        with rig.load(per_s // partitions):
            rows.append([f"{partitions} partitions, a model each", *_takeovers(rig, (), busy_s)])
    return {"standby": table(("State", "Without a standby, s", "With one, s"), rows)}
