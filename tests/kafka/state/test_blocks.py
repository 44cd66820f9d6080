"""Waiting events and history go to the state topic in blocks, and the disk is only a cache."""

import json
import shutil
import zipfile
from collections import Counter

import pytest

from bodl import BODL
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.runtime.task_factory import exported_task
from bodl.kafka.state.block_cache import BlockUnavailable, CachedBlocks
from bodl.kafka.state.block_catalog import BlockCatalog, StoredBlock
from bodl.kafka.state.block_reader import BlockReader
from bodl.storage.blocks import BlockLost, name_of
from harness.commands import bodl
from harness.logs import logged
from harness.small_blocks import shrink_blocks

LONG = {"timeout_s": 3600, "max_pending": 100_000}
KEEP_ALL = ("--snapshots-kept", 32)  # Timing decides how many snapshots a run takes.


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    shrink_blocks(monkeypatch.setattr, 4096)


def block_records(rig, model=0):
    return [it for it in rig.read(rig.names.state, model) if b"/block/" in it.key()]


def stored_blocks(rig, model=0):
    """What compaction would leave."""
    latest = {it.key().split(b"/")[-2].decode(): it.value() for it in block_records(rig, model)}
    return {name for name, value in latest.items() if value}


def status(rig):
    return json.loads(bodl("status", "--json", *rig.target).out), bodl("status", *rig.target).out


def exported(rig, path, *options):
    rig.state("export", path, "--yes", *options)
    return path


def assert_blocks_are_those_needed(rig):
    needed = set()
    for ref in rig.progress()[0].snapshots:
        path = exported(rig, rig.folder / "x", "--model", 0, "--snapshot", ref.number)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                needed |= {name.removeprefix("blocks/") for name in archive.namelist()[1:]}
    assert stored_blocks(rig) == needed
    return needed


def entities_of(rig, model=0):
    with exported_task(exported(rig, rig.folder / "x", "--model", model)) as task:
        history = task.core.deriver.history
        return set(history._entities.heads["key"][: history.entities].tolist())


def test_a_block_is_written_once_and_deleted_with_the_last_snapshot_that_needs_it(rig):
    rig.create().send_reports(timeout_s=3, max_pending=100_000, latest=400)
    for _ in range(4):
        rig.feed(600).run("--snapshots-kept", 2, "--snapshot-spacing-s", 0.001)
    written = Counter(it.key() for it in block_records(rig) if it.value())
    assert set(written.values()) == {1} and len(written) > len(stored_blocks(rig)) > 20
    needed = assert_blocks_are_those_needed(rig)
    assert {path.name for path in rig.state_dir().glob("*/*/*")} < needed
    rig.assert_exactly_once()


@pytest.mark.parametrize(
    ("fault", "problem"),
    [("gone", "cache-cold"), ("damaged", "cache-damaged"), ("unusable", "cache-unwritable")],
)
def test_a_lost_cache_loses_nothing_and_says_so(rig, fault, problem):
    rig.create().send_reports(**LONG).feed(1000).run()
    for path in rig.state_dir().glob("*/*/*"):
        path.write_bytes(path.read_bytes()[:-300] + bytes(range(100)))
    if fault != "damaged":
        shutil.rmtree(rig.state_dir())
    if fault == "unusable":
        rig.state_dir().touch()
    assert logged(rig.feed(1000).run().err, problem)
    assert not logged(rig.feed(500).run().err, "replay-mismatch")
    rig.assert_exactly_once()
    [row], _ = status(rig)
    assert row["waiting"]["events"] == rig.undisturbed_tasks[0].accounts.quality()["pending"] > 2000


def test_status_says_when_a_model_with_few_labels_will_start(rig):
    rig.create().send_reports(**LONG).feed(100).run()
    [row], text = status(rig)
    assert "first label window" in text and row["waiting"]["first_close_ms"]


def test_an_export_holds_everything_and_an_import_can_take_it_all(rig, other_rig, tmp_path):
    rig.create().send_reports(**LONG).feed(1500).run()
    path = exported(rig, tmp_path / "all.bodl")
    with exported_task(path) as task:
        pending, entities = task.accounts.quality()["pending"], task.core.deriver.history.entities
    assert pending > 1200 and BODL.load(path)._core.deriver.history.entities == entities > 500

    other_rig.create().state("import", path, "--with-waiting", "--yes")
    with exported_task(exported(other_rig, tmp_path / "again.bodl")) as task:
        assert (task.accounts.quality()["pending"], task.core.deriver.history.entities) == (
            pending,
            entities,
        )


def test_a_rollback_keeps_the_waiting_events_and_unless_asked_the_history(rig, tmp_path):
    def held(*options):
        with exported_task(exported(rig, tmp_path / "x", *options)) as task:
            return task.accounts.quality()["pending"], task.core.deriver.history.entities

    rig.create().send_reports(**LONG).feed(500).run(*KEEP_ALL)
    number, (_, entities_then) = rig.progress()[0].snapshot.number, held()
    rig.feed(700).run()
    pending, entities = held()
    rig.state("rollback", "--snapshot", number, "--yes")
    assert held() == (pending, entities) and entities > entities_then
    rig.state("rollback", "--snapshot", number, "--with-history", "--yes")
    assert held() == (pending, entities_then)
    rig.feed(700).run()
    rig.assert_each_answered_once()
    assert_blocks_are_those_needed(rig)


def test_the_blocks_of_a_discarded_model_go_with_its_last_snapshot(rig):
    rig.create().send_reports(**LONG).feed(300).run()
    before = stored_blocks(rig)
    rig.state("reset", "--yes")
    assert assert_blocks_are_those_needed(rig) == before
    for _ in range(2):
        rig.feed(100).run("--snapshots-kept", 2, "--snapshot-spacing-s", 0.001)
    assert assert_blocks_are_those_needed(rig).isdisjoint(before)


def test_a_rescale_moves_the_waiting_events_and_deletes_the_blocks_of_a_retired_model(
    rig, tmp_path
):
    rig.create(2).send_reports(**LONG).feed(600).run()
    pending = sum(row["waiting"]["events"] for row in status(rig)[0])
    entities = entities_of(rig, 0) | entities_of(rig, 1)
    rig.state("rescale", "--models", 1, "--yes")
    assert not stored_blocks(rig, 1)
    rig.models = 1
    assert entities_of(rig) == entities
    assert_blocks_are_those_needed(rig)
    assert [row["waiting"]["events"] for row in status(rig)[0]] == [pending]
    rig.feed(600).run()
    with exported_task(exported(rig, tmp_path / "x")) as task:
        assert task.counters["joined_labels"] > 40 and not task.accounts.quality()["unmatched"]
        pending = task.accounts.quality()["pending"]
    entities = entities_of(rig)
    rig.state("rescale", "--models", 2, "--yes")
    rig.models = 2
    assert sum(row["waiting"]["events"] for row in status(rig)[0]) == pending
    assert entities_of(rig, 0) == entities_of(rig, 1) == entities


def test_a_missing_block_is_a_loss_only_if_no_successor_may_have_deleted_it(rig, tmp_path):
    rig.create().send_reports(**LONG).feed(300).run()
    catalog = BlockCatalog()
    catalog.number = rig.progress()[0].snapshot.number
    catalog.in_use[name_of(b"gone")] = StoredBlock(size=4, offset=0, first=1)
    with LogReader(rig.connection, rig.names.app) as reader:
        blocks = CachedBlocks(tmp_path, BlockReader(reader, rig.names, 0), catalog, Retry(30))
        with pytest.raises(BlockLost):
            blocks.get(name_of(b"gone"))
        rig.feed(10).run()
        with pytest.raises(BlockUnavailable, match="newer snapshot"):
            blocks.get(name_of(b"gone"))
