"""The one way in which anything is written: a transaction, in the order that `commit` spells out.

Work is collected in memory and handed over whole, so a transaction is open only while it is being
written, and never while the worker learns, restores or waits.
"""

import contextlib
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, repeat
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from msgspec.structs import replace

from bodl.errors import BodlError
from bodl.kafka.client.connection import Connection
from bodl.kafka.client.deadline import within
from bodl.kafka.client.retry import REQUEST_TIMEOUT_S, Retry
from bodl.kafka.clock import Clock
from bodl.kafka.commit.refusals import DeliveryReports, lasting_refusal
from bodl.kafka.settings import OutputTimestamp
from bodl.kafka.state.app_settings import SettingsInForce
from bodl.kafka.state.block_catalog import BLOCKS_PER_TRANSACTION, BlockChanges
from bodl.kafka.state.progress import Progress, SnapshotRef, encode_progress
from bodl.kafka.state.state_topic import block_key, chunk_key, progress_key, split_chunks
from bodl.kafka.state.sweep import block_keys
from bodl.kafka.topics.layout import Layout
from bodl.kafka.topics.old_timestamps import with_lasting_timestamps
from bodl.read.records import Outgoing, Outputs

_BLOCK_BYTES_AT_ONCE = 16 << 20  # More than this goes ahead, in transactions of its own.
_SUSPECT_S = 1.0  # A commit that takes longer may have had to be sent twice.
# A fatal error comes as a SystemError if the client runs another callback while raising it.
_CLIENT_ERRORS = (KafkaException, SystemError)
_TUNING = {
    "transaction.timeout.ms": 10_000,  # The longest that a dead worker holds subscribers up.
    "message.max.bytes": 64 << 20,  # Leave the limit to each topic.
    "batch.size": 512 << 10,
    # Each partition's batch is a request of its own. A flush sends them without this wait.
    "linger.ms": 500,
    "queue.buffering.max.messages": 1_000_000,  # The worker bounds a transaction's size.
}
_TIMEOUTS = (KafkaError._MSG_TIMED_OUT, KafkaError._TIMED_OUT, KafkaError._FENCED)
_REPORTED_COMMITS = 100  # After a failure, this many are made with delivery reports.
_NO_BLOCKS = BlockChanges()


class Checkpoint(NamedTuple):
    """One model's share of a transaction."""

    progress: Progress  # If there are chunks, its snapshot's offset is yet to be filled in.
    outputs: Sequence[Outputs] = ()
    chunks: Sequence[bytes] = ()
    dropped: Sequence[SnapshotRef] = ()  # Snapshots that are no longer kept.
    blocks: BlockChanges = _NO_BLOCKS
    unused: Collection[bytes] = ()  # Keys that nothing refers to, which are deleted as well.


class CommitFailed(Exception):
    """The transaction may or may not have committed. Only the state topic can tell."""


class Transactions:
    """One thread at a time."""

    def __init__(
        self,
        connection: Connection,
        layout: Layout,
        owner: str,
        clock: Clock,
        timestamp: OutputTimestamp = "input",
        in_force: SettingsInForce | None = None,
    ) -> None:
        self.layout = layout
        self.owner = owner  # The instance id.
        self._timestamp, self._in_force = timestamp, in_force
        self._reports = DeliveryReports(layout.names)
        self._reported_commits_left = 0
        self._connection = connection
        self._clock = clock
        identity = {"transactional.id": f"{layout.names.app}.{owner}", "client.id": owner}
        self._config = {**_TUNING, **identity, "error_cb": self._distrust}
        timeout_ms = connection.producer_config(self._config)["transaction.timeout.ms"]
        self._timeout_s = int(timeout_ms) / 1000
        self._producer: Producer | None = None
        self._trusted = False

    def open(self, retry: Retry) -> Producer:
        """Settle whatever this identity left open, in this process or in one that crashed.

        The client has one epoch for all its transactions, so a late request could end the wrong
        one. A producer that has seen trouble is therefore replaced, which starts a new epoch.
        """
        if self._producer is not None:
            _poll_errors(self._producer)
            if self._trusted:
                return self._producer

        def attempt() -> Producer:
            if self._producer is None:
                reports = {"on_delivery": self._reports} if self._reported_commits_left else {}
                self._producer = self._connection.producer(self._config | reports)
            producer = self._producer
            # Without a connection and the topics' leaders, the client would wait for its timers.
            for topic in (*self.layout.outputs.values(), self.layout.names.state):
                producer.list_topics(topic, REQUEST_TIMEOUT_S)
            try:
                producer.init_transactions(REQUEST_TIMEOUT_S)
            except KafkaException as error:
                if not error.args[0].retriable():
                    self.close()
                raise
            return producer

        self.close()
        producer = retry.wait_for("the transaction coordinator", attempt)
        _poll_errors(producer)  # Those from before the new epoch say nothing against it.
        self._trusted = True
        return producer

    def commit(
        self,
        checkpoints: Sequence[Checkpoint],
        group_metadata: object,
        retired: Sequence[Checkpoint] = (),
    ) -> list[Progress]:
        """Write it all or nothing, as the group member that `group_metadata` proves us to be.

        The `retired` models' progress records are deleted, with their unused keys.
        """
        try:
            checkpoints = self._with_blocks_ahead(list(map(self._stamped, checkpoints)))
            records = self._send_records(checkpoints, retired)
            if not self._trusted:
                # It may now wait in vain for a former coordinator. Nothing is committed yet, so a
                # new producer can abort the transaction and send it again.
                records = self._send_records(checkpoints, retired)
            producer = self._producer
            assert producer is not None
            # 5. The offsets of every input, moved or not: only this step turns a stale owner away.
            offsets = [
                TopicPartition(progress.inputs[side].topic, partition, offset)
                for progress in records
                for (side, partition), offset in progress.group_offsets.items()
            ]
            within(
                self._timeout_s,
                "while sending the offsets",
                lambda: producer.send_offsets_to_transaction(
                    offsets, group_metadata, self._timeout_s
                ),
            )
            # 6. The commit.
            self._end(producer)
        except CommitFailed:
            self._trusted = False  # A transaction may be open.
            raise
        except (*_CLIENT_ERRORS, BufferError) as error:
            self._trusted, self._reported_commits_left = False, _REPORTED_COMMITS
            raise self._failure(error, checkpoints) from error
        if self._reported_commits_left:
            self._reported_commits_left -= 1
            self._trusted &= self._reported_commits_left > 0  # The next producer asks for none.
        return records

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge(blocking=False)
            _poll_errors(self._producer)
        self._producer, self._trusted = None, False

    def _stamped(self, checkpoint: Checkpoint) -> Checkpoint:
        """No task's result depends on what is added here."""
        progress, outputs = checkpoint.progress, checkpoint.outputs
        if self._in_force:
            progress = replace(progress, settings=self._in_force.settings)
        if self._timestamp == "auto":
            now_ms = self._clock.unix_ms()
            outputs = [with_lasting_timestamps(it, self.layout, now_ms) for it in outputs]
        return checkpoint._replace(progress=progress, outputs=outputs)

    def _with_blocks_ahead(self, checkpoints: Sequence[Checkpoint]) -> Sequence[Checkpoint]:
        """Commit the new blocks first if they are many. Nothing refers to them yet."""
        changes = [checkpoint.blocks for checkpoint in checkpoints]
        fits = all(len(it.added) <= BLOCKS_PER_TRANSACTION for it in changes)
        if fits and sum(it.added_bytes for it in changes) <= _BLOCK_BYTES_AT_ONCE:
            return checkpoints
        sent = []
        for checkpoint in checkpoints:
            names, offsets = iter(checkpoint.blocks.added), []
            while group := list(islice(names, BLOCKS_PER_TRANSACTION)):
                producer = self._begin()
                offsets.append(self._send_blocks(producer, checkpoint, group))
                self._end(producer)
            progress = _with_blocks_offset(checkpoint.progress, offsets[0] if offsets else -1)
            blocks = checkpoint.blocks._replace(added={})
            sent.append(checkpoint._replace(progress=progress, blocks=blocks))
        return sent

    def _begin(self) -> Producer:
        try:
            producer = self.open(Retry(self._timeout_s, clock=self._clock))
        except BodlError as error:
            raise CommitFailed(str(error)) from error
        producer.begin_transaction()
        return producer

    def _end(self, producer: Producer) -> None:
        began = self._clock.now()
        producer.commit_transaction(self._timeout_s)
        if self._clock.now() - began > _SUSPECT_S:
            self._trusted = False

    def _send_records(
        self, checkpoints: Sequence[Checkpoint], retired: Sequence[Checkpoint]
    ) -> list[Progress]:
        producer = self._begin()
        # 1. Outputs.
        for checkpoint in checkpoints:
            self._send_outputs(producer, checkpoint)
        # 2. Blocks and snapshots, delivered at once: a progress record must say where they begin.
        records = [self._send_snapshot(producer, checkpoint) for checkpoint in checkpoints]
        # 3. Progress records.
        for progress in records:
            key = progress_key(progress.app, progress.model)
            self._send_state(producer, progress.model, key, encode_progress(progress))
        for checkpoint in retired:
            self._delete_unused(producer, checkpoint)
            app, model = checkpoint.progress.app, checkpoint.progress.model
            self._send_state(producer, model, progress_key(app, model))
        # 4. Delivery of all that, so that a successor who sees our offsets sees our records.
        self._flush(producer)
        return records

    def _distrust(self, _: KafkaError) -> None:
        self._trusted = False

    def _send_outputs(self, producer: Producer, checkpoint: Checkpoint) -> None:
        for kind, topic in self.layout.outputs.items():
            count = self.layout.topics[topic].partitions
            for outputs in checkpoint.outputs:
                outgoing = outputs[kind]
                if self._timestamp == "now":  # The client reads 0 as the present.
                    outgoing = outgoing._replace(timestamps=[0] * len(outgoing.values))
                _send(producer, topic, count, checkpoint.progress.model, outgoing)

    def _send_snapshot(self, producer: Producer, checkpoint: Checkpoint) -> Progress:
        progress, new = checkpoint.progress, checkpoint.progress.snapshot
        app, partition = progress.app, progress.model
        for old in checkpoint.dropped:
            overwritten = len(checkpoint.chunks) if new and new.key_set == old.key_set else 0
            for index in range(overwritten, old.chunks):
                self._send_state(producer, partition, chunk_key(app, partition, old.key_set, index))
        self._delete_unused(producer, checkpoint)
        if new is None or not checkpoint.chunks:
            return progress
        if added := checkpoint.blocks.added:
            new = replace(new, blocks_offset=self._send_blocks(producer, checkpoint, added))
        keys = (
            chunk_key(app, partition, new.key_set, index) for index in range(len(checkpoint.chunks))
        )
        offset = self._deliver(producer, partition, zip(keys, checkpoint.chunks, strict=True))
        return replace(progress, snapshot=replace(new, offset=offset))

    def _send_blocks(self, producer: Producer, checkpoint: Checkpoint, names: Iterable[str]) -> int:
        app, model = checkpoint.progress.app, checkpoint.progress.model
        records = (
            (block_key(app, model, name, index), chunk)
            for name in names
            for index, chunk in enumerate(split_chunks(checkpoint.blocks.read(name)))
        )
        return self._deliver(producer, model, records)

    def _deliver(
        self, producer: Producer, partition: int, records: Iterable[tuple[bytes, bytes]]
    ) -> int:
        """Write records to the state topic, and give the offset of the first."""
        reports: list[tuple[KafkaError | None, Message]] = []
        for index, (key, value) in enumerate(records):
            on_delivery = None if index else lambda *report: reports.append(report)
            producer.produce(
                self.layout.names.state, value, key, partition, on_delivery=on_delivery
            )
        self._flush(producer)
        [(error, first)] = reports
        offset = first.offset()
        if error is not None or offset is None or offset < 0:
            raise KafkaException(error or KafkaError(KafkaError._NO_OFFSET))
        return offset

    def _delete_unused(self, producer: Producer, checkpoint: Checkpoint) -> None:
        app, model = checkpoint.progress.app, checkpoint.progress.model
        for key in sorted(block_keys(app, model, checkpoint.blocks.deleted) | {*checkpoint.unused}):
            self._send_state(producer, model, key)

    def _send_state(
        self, producer: Producer, partition: int, key: bytes, value: bytes | None = None
    ) -> None:
        producer.produce(self.layout.names.state, value, key, partition)

    def _flush(self, producer: Producer) -> None:
        if producer.flush(self._timeout_s):
            raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT))

    def _failure(self, error: Exception, checkpoints: Sequence[Checkpoint]) -> Exception:
        if self._producer is not None:
            _poll_errors(self._producer)
        if self._reports.refusal:
            return self._reports.refusal
        if isinstance(error, SystemError):
            return CommitFailed(str(error.__cause__ or error))
        if isinstance(error, BufferError):
            return BodlError(
                "A transaction does not fit the producer's queue. "
                "Raise or remove -X queue.buffering.max.messages and .kbytes."
            )
        cause: KafkaError = error.args[0]
        if refusal := lasting_refusal(cause, self.layout.names, outputs=bool(self.layout.outputs)):
            return refusal
        size = sum(len(chunk) for checkpoint in checkpoints for chunk in checkpoint.chunks)
        if size and cause.code() in _TIMEOUTS:
            return CommitFailed(
                f"{cause.str()}. It held {size / 1e6:.1f} MB of snapshots: if that is too much to "
                f"send in {self._timeout_s:g} s, raise -X transaction.timeout.ms."
            )
        return CommitFailed(cause.str())


def _with_blocks_offset(progress: Progress, offset: int) -> Progress:
    if progress.snapshot is None or offset < 0:
        return progress
    return replace(progress, snapshot=replace(progress.snapshot, blocks_offset=offset))


def _poll_errors(producer: Producer) -> None:
    """Run the client's callbacks. A fatal error is raised here, and again by its next real call."""
    with contextlib.suppress(*_CLIENT_ERRORS):
        producer.poll(0)


def _send(producer: Producer, topic: str, count: int, model: int, outgoing: Outgoing) -> None:
    """The hot loop. There are no delivery callbacks: a failed delivery fails the transaction.

    An output goes to its input's partition, modulo the topic's `count`, so keys stay together.
    """
    partitions: Iterable[int] | None = outgoing.partitions
    if partitions is None:
        partitions = repeat(model % count)
    elif max(partitions, default=0) >= count:
        partitions = [partition % count for partition in partitions]
    # Keywords cost half as much again. The two that are None are the delivery callback's.
    columns = [outgoing.values, outgoing.keys, partitions, repeat(None), repeat(None)]
    columns.append(outgoing.timestamps)
    if outgoing.headers is not None:
        columns.append(map(list, outgoing.headers))
    deque(map(producer.produce, repeat(topic), *columns), maxlen=0)
