"""Large records, large outputs and a compressed backlog cost bounded time and memory."""

import hashlib
import json
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer, TopicPartition

from bodl.kafka.runtime import batch_limits
from bodl.read.records import Outgoing, Outputs, Records
from bodl.task import ModelTask
from harness.cleanup import open_consumer
from harness.processes import eventually


@pytest.fixture
def calls(monkeypatch):
    """Each call of a worker's task. A test may set `delay_s`, for each record of model 0."""
    process_batch, calls = ModelTask.process_batch, SimpleNamespace(made=[], delay_s=0.0)

    def recorded(task, batch):
        outputs, count = process_batch(task, batch), len(batch.is_label)
        until = time.thread_time() + calls.delay_s * count * (task.core.model_number == 0)
        while time.thread_time() < until:
            hashlib.sha256(bytes(100_000))  # As a kernel does, it lets other threads run.
        sizes = (sum(map(len, it.values)) for it in (batch.records, outputs.predictions))
        calls.made.append((task.core.model_number, count, *sizes))
        return outputs

    monkeypatch.setattr(ModelTask, "process_batch", recorded)
    return calls


def send(rig, events, partition=0, producer=None):
    producer = rig.producer if producer is None else producer
    for event in events:
        producer.produce(rig.names.events, json.dumps(event), partition=partition)
    assert producer.flush(60) == 0


@pytest.mark.parametrize("models", [None, 1])
def test_large_records_after_many_small_ones_come_in_small_batches(rig, calls, monkeypatch, models):
    monkeypatch.setattr(batch_limits, "_INPUT_BYTES", 50_000)
    rig.create(2, models=models).feed(1000)
    for row in range(100):  # One by one, as records of one timestamp are merged together.
        send(rig, [{"features": {"x0": row}, "ignored": "x" * 10_000}], row % 2)
        time.sleep(0.001)
    rig.run()
    assert max(size for _, _, size, _ in calls.made) <= 50_000
    rig.assert_exactly_once()


def test_long_class_names_make_batches_short(rig, calls, monkeypatch):
    monkeypatch.setattr(batch_limits, "_OUTPUT_BYTES", 100_000)
    events = [{"features": {"x0": row}, "label": f"{row % 20:0200}"} for row in range(1000)]
    send(rig.create(), events)
    rig.run()
    larger = [count for _, count, _, size in calls.made if size > 105_000]
    assert sum(larger) <= batch_limits.FIRST_RECORDS
    rig.assert_exactly_once()


def test_a_slow_model_takes_short_turns_and_holds_no_other_up(rig, calls):
    calls.delay_s = 0.01
    rig.create(2).feed(300, [0]).feed(3000, [1]).run()
    models = [model for model, *_ in calls.made]
    slow = [count for model, count, *_ in calls.made if model == 0]
    assert models[-1] == 0 and sum(count for count in slow if count > 10) <= 64


@pytest.mark.parametrize(
    ("record_s", "share", "least", "most"),
    [(5e-5, 1, 900, 1000), (5e-5, 0.04, 200, 256), (0.01, 1, 1, 5), (0.01, 0.04, 1, 2)],
)
def test_a_scarce_processor_does_not_shrink_batches_to_their_overhead(record_s, share, least, most):
    limits, nothing = batch_limits.BatchLimits(), Outputs(*[Outgoing([], [], [])] * 4)
    for _ in range(30):
        count = limits.records
        records = Records([0] * count, [0] * count, [None] * count, [b"x"] * count)
        cpu_s = 0.002 + record_s * count
        limits.observe(records, nothing, cpu_s / share, cpu_s)
    assert least <= limits.records <= most


def test_one_fetch_unpacks_only_a_part_of_a_compressible_backlog(rig):
    """Whatever a fetch holds is in memory at once, as the client unpacks all of it."""
    config = {"compression.type": "zstd", "batch.num.messages": 1}
    events = [{"features": {"x0": 1}, "ignored": "x" * 20_000}] * 1000
    send(rig.create(), events, producer=Producer(rig.connection.producer_config(config)))
    # With a queue that is always too full, it fetches again only once that is empty.
    once = {"group.id": "-", "queued.max.messages.kbytes": 1}
    with open_consumer(rig.connection.consumer_config(once)) as consumer:
        consumer.assign([TopicPartition(rig.names.events, 0, 0)])
        assert consumer.poll(30).offset() == 0
        assert len(eventually(lambda: consumer.consume(2000, 0), "the rest of the fetch")) < 600
