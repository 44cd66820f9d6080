"""What a table of ten million rows costs one model, on a real broker."""

import json

from benchmarks.faults.chaos_rig import local_app
from benchmarks.speed.pending import restart
from benchmarks.support.report import Run, table
from bodl.core.settings import StreamSettings
from bodl.core.side.store import key_of
from bodl.kafka.admin.editor import open_editor
from bodl.kafka.runtime.task_factory import TaskFactory
from bodl.kafka.settings import WorkerSettings
from bodl.kafka.state.progress import EDITOR
from bodl.learner.settings import ModelSettings
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import SideRecord

_BATCH, _ROWS_PER_SNAPSHOT = 10_000, 1_000_000
_ROW = {"signup_date": "2025-03-12T23:10:48Z", "tier": "free", "country": "DE", "limit": 1500.5}


def _fill(rig, rows):
    """One row goes through the table. The rest are copies of it, put straight into its store."""
    factory = TaskFactory(ModelSettings(), StreamSettings(side_inputs=rig.names.side_inputs))
    factory.warm_up(rig.names)
    with open_editor(rig.connection, rig.names, factory, WorkerSettings()) as editor:
        recovery = editor._recovery
        [recovered] = recovery.recover([0], {})
        journaled = recovered.journaled
        [keeper] = journaled.task.core.side_joiner.keepers
        keeper.take(SideRecord(("c0",), fields=_ROW))
        row = keeper.store.get(key_of("c0"))
        keeper.memory["rows"] = keeper.totals["offered"] = keeper.totals["records"] = rows
        for end in range(_BATCH, rows + 1, _BATCH):
            for number in range(end - _BATCH, end):
                keeper.store.put(key_of(f"c{number}"), row)
            keeper.store.settle()
            if end == rows or not end % _ROWS_PER_SNAPSHOT:
                settings = recovery.settings.snapshots
                saved = journaled.checkpoint(recovery.layout, EDITOR, settings, snapshot=True)
                journaled.committed(*editor._commit([saved]))
        assert len(keeper.store) == rows
        return sum(it.size for it in journaled.task.core.blocks.catalog.in_use.values())


def tables(run: Run) -> dict[str, str]:
    rows = run.size(10_000_000, 100_000)
    with local_app() as (_, rig):
        given = {"topic": f"{rig.names.app}.customers", "join": {"customer_id": "customer"}}
        rig.create().create_topic(given["topic"], 1, {"cleanup.policy": "compact"})
        rig.names = rig.names.with_side_inputs([SideInput.of("tables", given)])
        stored = _fill(rig, rows)
        folder, options = rig.folder / "kafka" / "cache", ("--tables", json.dumps(given))
        customers = range(0, rows, rows // 2000)
        events = [json.dumps({"customer": f"c{it}", "x": 1, "label": it % 3}) for it in customers]
        memory, without = restart(rig, folder, events[:1000], *options)
        more, with_disk = restart(rig, folder, events[1000:], *options)
    header = "Rows", "Peak memory, MB", "Blocks held, MB", "Restore with disk, s", "Without, s"
    sizes = (f"{it:,.0f}" for it in (rows, max(memory, more), stored / 1e6))
    return {"table-rows": table(header, [[*sizes, with_disk, without]], 0)}
