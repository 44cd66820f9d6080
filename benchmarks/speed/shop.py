"""A shop's five topics through Kafka, beside Quix Streams with hand-made features and LightGBM."""

import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.support import peer
from benchmarks.support.report import Run, table
from benchmarks.support.rig import Pace, Rig, interleaved, local_rig, ratios, spread
from benchmarks.support.shop import DAY, PARTITIONS, START, WINDOW_S, Shop, settings
from bodl.kafka.topics.names import TopicNames
from bodl_schemas import decode_prediction
from harness.scoring import average_precision

_DAYS = 60
_TIMED_FROM_S = START + WINDOW_S + DAY  # By then both have a model.
_SCORED_FROM_S = START + _DAYS // 2 * DAY
_OURS, _THEIRS = "shop.", "ordered-shop."  # How the topics' names begin.

_Measured = tuple[Pace, float]  # With the average precision.


def _send(rig: Rig, shop: Shop, prefix: str, partitions: dict[str, int]) -> None:
    admin, kept, compacted = (
        AdminClient(rig.client),
        {"retention.ms": "-1"},
        {"cleanup.policy": "compact"},
    )
    topics = [
        NewTopic(prefix + name, count, config=compacted if name == "customers" else kept)
        for name, count in partitions.items()
    ]
    for created in admin.create_topics(topics).values():
        created.result()
    producer = Producer(rig.client | {"compression.type": "lz4", "enable.idempotence": True})
    for time_ms, topic, key, value in shop.messages:
        producer.produce(prefix + topic, value, key, timestamp=time_ms)
    if producer.flush(60):
        raise RuntimeError("The broker did not take all of the input.")


def _measure(
    rig: Rig,
    shop: Shop,
    prefix: str,
    names: TopicNames,
    command: list[str],
    read: Callable[[bytes], tuple[str, float]],
) -> _Measured:
    count = len(shop.messages)
    with rig.running(command) as processes:
        samples = rig.watch(names, processes, count, *(prefix + it for it in PARTITIONS))
    early = sum(it.time_ms < 1000 * _TIMED_FROM_S for it in shop.messages)
    timed = sum(it.time_s >= _TIMED_FROM_S for it in shop.payments.values())
    pace = Pace.of([it for it in samples if it.messages >= early], (count - early) / timed)
    predictions = list(map(read, rig.predictions(names)))
    if sorted(name for name, _ in predictions) != sorted(shop.payments):
        raise RuntimeError(f"{len(shop.payments):,} payments did not get one prediction each.")
    scored = [
        (shop.payments[name].is_fraud, probability)
        for name, probability in sorted(predictions)
        if shop.payments[name].time_s >= _SCORED_FROM_S
    ]
    return pace, average_precision(*map(np.array, zip(*scored, strict=True)))


def _bodl(rig: Rig, shop: Shop, config: Path) -> _Measured:
    def read(value: bytes) -> tuple[str, float]:
        prediction = decode_prediction(value)
        return prediction["id"], prediction["probabilities"].get("fraud", 0.0)

    names = rig.new_app(PARTITIONS["events"])
    command = rig.worker(names, "--config", config, "--models", 1)
    return _measure(rig, shop, _OURS, names, command, read)


def _quix(rig: Rig, shop: Shop, interval_s: float) -> _Measured:
    def read(value: bytes) -> tuple[str, float]:
        prediction = json.loads(value)
        return prediction["id"], prediction["probability"]

    names = rig.new_app()
    where = rig.bootstrap, names.app, _THEIRS, names.predictions
    command = peer.command("quix_shop", *where, interval_s, WINDOW_S)
    return _measure(rig, shop, _THEIRS, names, command, read)


def tables(run: Run) -> dict[str, str]:
    shop = Shop(_DAYS, run.size(30_000, 10_000))
    with local_rig() as rig, tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "shop.toml")
        config.write_text(settings(_OURS))
        _send(rig, shop, _OURS, PARTITIONS)
        _send(rig, shop, _THEIRS, dict.fromkeys(PARTITIONS, 1))
        cases = {
            "bodl": lambda: _bodl(rig, shop, config),
            "Quix + LightGBM": lambda: _quix(rig, shop, run.size(0.5, 0.1)),
        }
        measured = interleaved(cases, run.size(3, 1))
    paces = {name: [pace for pace, _ in rounds] for name, rounds in measured.items()}
    rows = [
        [name, *Pace.cells(paces[name]), f"{statistics.median(it for _, it in rounds):.3f}"]
        for name, rounds in measured.items()
    ]
    header = ["Processor", "Payments/s", "CPU µs", "Broker's CPU µs", "Average precision"]
    return {
        "shop": f"{table(header, rows)}\n\n"
        f"bodl has {spread(ratios(*paces.values()), '.2f')} times the peer's speed, on "
        f"{len(shop.payments):,} payments. {peer.versions('quixstreams', 'lightgbm')}."
    }
