"""Recovery finds the newest committed state, whatever else the logs and the group hold."""

import time

import pytest
from confluent_kafka import TopicPartition

from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.progress import encode_progress
from bodl.kafka.state.state_topic import progress_key
from harness.processes import eventually


def test_progress_behind_an_open_transaction_is_waited_for(rig):
    """Stopping at the last stable offset would restore old state (kafka-flow 852)."""
    worker = rig.create().feed(200).spawn()
    rig.await_end()
    stale = encode_progress(rig.progress()[0])
    zombie = rig.transactional_producer("zombie")
    zombie.begin_transaction()
    zombie.produce(rig.names.state, stale, progress_key(rig.names.app, 0), 0)
    zombie.flush(10)
    rig.feed(200).await_end()
    worker.stop()
    worker = rig.feed(200).spawn()
    worker.await_log("assigned")
    worker.await_waiting(rig.names.state)
    zombie.abort_transaction(10)
    assert worker.await_log("serving")[0]["offset"] == 400
    rig.finish(worker)


def test_a_log_that_ends_in_a_long_aborted_transaction(rig):
    """Recovery neither hangs at its end nor believes it (faust issue 47)."""
    rig.create().feed(200).run()
    stale = encode_progress(rig.progress()[0])
    rig.feed(200).run()
    zombie = rig.transactional_producer("zombie")
    zombie.begin_transaction()
    for _ in range(300):
        zombie.produce(rig.names.state, stale, progress_key(rig.names.app, 0), 0)
    zombie.flush(10)
    zombie.abort_transaction(10)
    rig.feed(200).run()
    rig.assert_exactly_once()


@pytest.mark.parametrize("limit_bytes", [1 << 20, 1])
def test_prefetching_changes_no_read(rig, monkeypatch, limit_bytes):
    """Not where it reaches its limit, nor where it stops at a transaction that is still open."""
    monkeypatch.setattr("bodl.kafka.client.reader._PREFETCH_BYTES", limit_bytes)
    monkeypatch.setattr("bodl.kafka.client.reader._BATCH_RECORDS", 2)
    topic = rig.create(3).feed(5).names.events
    upstream = rig.transactional_producer("upstream")
    upstream.begin_transaction()
    rig.feed(3, [0, 1], upstream)
    upstream.abort_transaction(10)
    upstream.begin_transaction()
    rig.feed(2, [1, 2], upstream).feed(4)
    wanted = {0: range(2, 11), 1: range(13), 2: range(4, 6)}
    with LogReader(rig.connection, "reader") as reader, reader.prefetch(topic, wanted, Retry(30)):
        upstream.commit_transaction(10)
        for number, offsets in wanted.items():
            batches = reader.read((topic, number), offsets.start, offsets.stop, Retry(30))
            committed = [it.offset() for it in rig.read(topic, number) if it.offset() in offsets]
            assert [it.offset() for batch in batches for it in batch] == committed != []


def test_recovery_after_real_compaction(rig):
    """The one progress record that is left carries the whole journal (quix-streams 1017)."""
    eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01", "delete.retention.ms": "0"}
    rig.create().create_topic(rig.names.state, config={"cleanup.policy": "compact", **eager})
    for _ in range(3):
        rig.feed(100).run("--snapshots-kept", 2)
    worker = rig.spawn("--snapshots-kept", 2, keeps_journal=True)
    for _ in range(4):
        rig.feed(50).await_end()
    worker.kill()
    progress = rig.progress()[0]
    assert len(progress.journal) > 1

    def compacted():
        time.sleep(0.2)  # The active segment is never cleaned, so something must follow.
        rig.producer.produce(rig.names.state, None, f"{rig.names.app}/filler".encode(), 0)
        keys = [it.key() for it in rig.feed(0).read(rig.names.state) if it.value()]
        return len(keys) == 1 + sum(ref.chunks for ref in progress.snapshots)

    eventually(compacted, "the log cleaner")
    rig.feed(200).run("--instance-id", "a", "--snapshots-kept", 2)
    rig.assert_exactly_once()


def test_expired_group_offsets_are_restored_from_the_state(rig):
    """Deleting the empty group is what expiry does to it."""
    rig.create(2).feed(300).run()
    rig.admin.delete_consumer_groups([rig.names.app])[rig.names.app].result()
    assert rig.committed()[rig.names.events] == [0, 0]
    rig.feed(300, [0]).run()
    assert rig.committed()[rig.names.events] == [600, 300]
    rig.assert_exactly_once()


def test_a_transactional_producer_upstream(rig):
    """Aborted input is never learned, in a replay either, and its markers are no gap."""
    upstream = rig.create().transactional_producer("upstream")

    def send(commit):
        upstream.begin_transaction()
        rig.feed(150, producer=upstream)
        upstream.commit_transaction(10) if commit else upstream.abort_transaction(10)

    worker = rig.spawn(keeps_journal=True)
    for commit in (True, False, True, True, False):
        send(commit)
        rig.await_end()
    worker.kill()
    send(True)
    eventually(lambda: rig.offsets(rig.names.events) == [6 * 151], "the last marker")
    rig.run("--instance-id", "a")
    rig.assert_exactly_once()
    assert len(rig.read(rig.names.events)) == 4 * 150

    everything = TopicPartition(rig.names.events, 0, 6 * 151)
    [deletion] = rig.admin.delete_records([everything]).values()
    deletion.result()
    rig.run()
