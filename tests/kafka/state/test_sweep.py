"""Blocks that nothing refers to are deleted, and those of a kept snapshot never are."""

import signal

import pytest

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.commit.journal import JournaledTask
from bodl.kafka.state import sweep as sweeping
from bodl.kafka.state.state_topic import block_key, chunk_key, open_state_logs, progress_key
from harness.logs import logged
from tests.kafka.state.test_blocks import (
    KEEP_ALL,
    LONG,
    assert_blocks_are_those_needed,
    small_blocks,  # noqa: F401
    stored_blocks,
)


def write_state(rig, key, value, model=0):
    rig.producer.produce(rig.names.state, value, key, model)
    assert rig.producer.flush(30) == 0


def leak(rig, model=0):
    write_state(rig, block_key(rig.names.app, model, "ab" * 16, 0), b"leaked", model)


def test_the_blocks_that_a_kill_leaves_ahead_of_a_commit_are_reclaimed(rig):
    worker = rig.create().send_reports(**LONG, block_bytes=1024).feed(1).spawn(keeps_journal=True)
    rig.await_end()
    rig.feed(300).await_end()
    worker.tripwire.arm("committed", signal.SIGKILL)
    worker.signal(signal.SIGTERM)  # Its last snapshot has so many blocks that they go ahead.
    worker.wait()
    leaked = stored_blocks(rig)
    assert len(leaked) == 32 and rig.progress()[0].snapshot.blocks_offset < 0
    assert logged(rig.run("--instance-id", "a").err, "state-reclaimed")  # With larger blocks.
    assert assert_blocks_are_those_needed(rig).isdisjoint(leaked)
    rig.assert_exactly_once()


def test_a_key_that_is_put_to_use_after_the_sweep_has_found_it_is_not_deleted(rig, monkeypatch):
    found, checkpoint = set(), JournaledTask.checkpoint

    def with_late_sweep(journaled, *arguments, **options):
        names = journaled.task.core.block_names
        found.update(block_key(rig.names.app, 0, name, 0) for name in names)
        found.update(chunk_key(rig.names.app, 0, key_set, 0) for key_set in range(8))
        journaled.reclaim(sweeping.Sweep(0, 0, found))
        return checkpoint(journaled, *arguments, **options)

    monkeypatch.setattr(JournaledTask, "checkpoint", with_late_sweep)
    rig.create().send_reports(**LONG).feed(300).run()
    assert len(assert_blocks_are_those_needed(rig)) > 10


@pytest.mark.parametrize("command", ["reset", "import"])
def test_what_a_damaged_progress_record_led_to_is_reclaimed(rig, tmp_path, command):
    rig.create().send_reports(**LONG).feed(300).run()
    rig.state("export", tmp_path / "model", "--yes")
    before = stored_blocks(rig)
    write_state(rig, progress_key(rig.names.app, 0), b"damaged")
    rig.state(command, *([tmp_path / "model"] if command == "import" else []), "--yes")
    rig.feed(100).run()
    assert len(before - assert_blocks_are_those_needed(rig)) > 10
    latest = {it.key(): it.value() for it in rig.read(rig.names.state)}
    chunks = {key for key, value in latest.items() if value and b"/snapshot/" in key}
    assert chunks == sweeping.chunk_keys(rig.names.app, 0, rig.progress()[0].snapshots)


def test_an_old_leak_goes_the_blocks_of_older_snapshots_stay_and_nothing_is_read_twice(
    rig, monkeypatch
):
    rig.create().send_reports(timeout_s=3, max_pending=100_000, latest=400).feed(600)
    rig.run(*KEEP_ALL)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(JournaledTask, "reclaim", lambda *_: None)
        leak(rig)
        write_state(rig, chunk_key(rig.names.app, 0, 63, 0), b"leaked")
        rig.feed(600).run()
    before, [end] = stored_blocks(rig), rig.offsets(rig.names.state)
    assert [it["records"] for it in logged(rig.run().err, "state-reclaimed")] == [2]
    assert assert_blocks_are_those_needed(rig) == before - {"ab" * 16}
    assert rig.progress()[0].swept_to == end
    with LogReader(rig.connection, rig.names.app) as reader:
        state, read, starts = open_state_logs(reader, rig.names, Retry(30))[0], reader.read, []
        reader.read = lambda place, start, *rest: starts.append(start) or read(place, start, *rest)
        assert not sweeping.sweep(state, rig.progress()[0], Retry(30), lambda: None).unused
    assert starts == [end]


def test_a_rescale_deletes_what_a_retired_model_had_leaked(rig):
    rig.create(2).send_reports(**LONG).feed(100).run("--models", 2)
    leak(rig, 1)
    rig.state("rescale", "--models", 1, "--yes")
    assert not any({it.key(): it.value() for it in rig.read(rig.names.state, 1)}.values())
