"""What it costs to split a stream among models, and to merge many partitions into one."""

from collections import Counter
from functools import partial

import numpy as np

from benchmarks.support import cards
from benchmarks.support.report import Run, percent, table
from benchmarks.support.rig import Pace, Rig, interleaved, local_rig, messages, ratios, spread
from bodl.kafka.topics.names import TopicNames
from bodl_schemas import decode_prediction
from harness.scoring import score
from harness.streams import Stream, load

STREAMS = ("magic", "weather", "elec2", "flights")
MODEL_COUNTS = (1, 3, 12, 48)
PARTITION_COUNTS = (1, 12, 48)
Outcome = tuple[Pace, TopicNames]


def split_accuracy(stream: Stream, models: int) -> float:
    owners = np.random.default_rng(0).integers(models, size=len(stream))
    shares = [stream[owners == model] for model in range(models)]
    return sum(score(share).accuracy * len(share) for share in shares) / len(stream)


def accuracy_table(run: Run) -> str:
    streams = {name: load(name)[: run.size(100_000, 2000)] for name in STREAMS}
    rows = [
        [name, f"{len(it):,}", *(percent(split_accuracy(it, k), 1) for k in MODEL_COUNTS)]
        for name, it in streams.items()
    ]
    return table(["Accuracy, %", "Rows", *(f"K = {k}" for k in MODEL_COUNTS)], rows)


def _elec2(rig: Rig, topic: str, count: int, partitions: int) -> Outcome:
    names = rig.new_app(partitions)
    with rig.running(rig.worker(names, "--events-topic", topic, "--models", 1)) as processes:
        samples = rig.watch(names, processes, count, topic)
    # Until a tenth of the way, the batches are still growing.
    return Pace.of([it for it in samples if 10 * it.messages > count]), names


def _cards(rig: Rig, sent: cards.Sent) -> Outcome:
    names = rig.new_app(sent.partitions)
    return cards.pace(rig, names, cards.worker(rig, names, sent), sent, sent.count), names


def _answers(rig: Rig, names: TopicNames) -> Counter[tuple]:
    predictions = map(decode_prediction, rig.predictions(names))
    return Counter((it["id"], it["model_step"], *it["probabilities"].items()) for it in predictions)


def _rows(rig: Rig, stream: str, found: dict[int, list[Outcome]]) -> list[list[object]]:
    paces = {count: [pace for pace, _ in rounds] for count, rounds in found.items()}
    answers = {count: _answers(rig, rounds[-1][1]) for count, rounds in found.items()}
    differing = {
        count: max(it - answers[1], answers[1] - it, key=len) for count, it in answers.items()
    }
    return [
        [
            stream,
            count,
            *Pace.cells(rounds)[:2],
            spread(ratios(rounds, paces[1]), ".2f") if count > 1 else "",
            f"{differing[count].total():,} of {answers[count].total():,}" if count > 1 else "",
        ]
        for count, rounds in paces.items()
    ]


def throughput_table(run: Run) -> str:
    stream = load("elec2")[: run.size(None, 5000)]
    count = run.size(4 * len(stream), 40_000)
    values = messages(stream, count, "avro")
    payments, rounds = cards.messages(run.size(80_000, 30_000), 1), run.size(3, 1)
    with local_rig() as rig:
        elec2 = {
            it: partial(_elec2, rig, rig.fill(values, count, it), count, it)
            for it in PARTITION_COUNTS
        }
        raw = {it: partial(_cards, rig, cards.send(rig, payments, it)) for it in PARTITION_COUNTS}
        rows = _rows(rig, "elec2", interleaved(elec2, rounds))
        rows += _rows(rig, "cards", interleaved(raw, rounds))
    header = ("Stream", "Partitions", "Events/s", "CPU µs", "Speed", "Predictions that differ")
    return table(header, rows)


def tables(run: Run) -> dict[str, str]:
    return {"models-accuracy": accuracy_table(run), "models-throughput": throughput_table(run)}
