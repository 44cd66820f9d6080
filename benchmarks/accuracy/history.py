"""What entity history is worth on raw events, and what it costs as its table fills."""

import time
import tracemalloc
from collections.abc import Iterator

import numpy as np

from benchmarks.support.report import Run, table
from bodl import snapshot
from bodl.core.features.calendar import with_calendar
from bodl.core.features.history import EntityHistory, warm_up
from bodl.learner.learner import Learner
from bodl.learner.steps import NONE, Steps
from bodl.read.batch import features_from_matrix
from harness.protocols import PROTOCOLS, Protocol
from harness.scoring import average_precision

ENTITIES = {"cards": ["customer", "terminal"], "trust": ["rater", "ratee"]}
_BATCH = 2000
_LABELS = np.array(["0", "1", None], object)

Batch = tuple[np.ndarray, Steps, np.ndarray, np.ndarray]


def batches(protocol: Protocol, rows: int) -> Iterator[Batch]:
    """The events of each batch, then what `enrich` takes. Labels come by the protocol's delay."""
    columns = {name: column[:rows] for name, column in protocol.columns.items()}
    times, fields = columns["time"], ENTITIES[protocol.name]
    numbers = [name for name in protocol.types if name not in ("time", *fields)]
    matrix = np.array([columns[name] for name in numbers]).reshape(len(numbers), rows).T
    keys = np.column_stack([columns[name] * len(fields) + 1 for name in fields])
    keys = (keys + np.arange(len(fields))).astype(np.uint64)
    slots = int((np.searchsorted(times, times + protocol.delay_s) - np.arange(rows)).max()) + 1
    order = np.argsort(np.concatenate((times + protocol.delay_s, times)), kind="stable")
    order = order[: np.flatnonzero(order >= rows)[-1] + 1]
    for start in range(0, len(order), _BATCH):
        is_event, subjects = np.divmod(order[start : start + _BATCH], rows)
        events = subjects[is_event == 1]
        steps = Steps(
            features_from_matrix(matrix[events], numbers),
            np.where(is_event, np.cumsum(is_event) - 1, NONE),
            _LABELS[np.where(is_event, 2, columns["label"][subjects])].tolist(),
            subjects % slots,
        )
        yield events, steps, times[subjects] * 1000, keys[events]


def run_protocol(
    protocol: Protocol, learner: Learner, rows: int
) -> tuple[np.ndarray, float, float]:
    """Each row's probability of the class 1, and the CPU seconds in history and in the learner."""
    history = EntityHistory({field: field for field in ENTITIES[protocol.name]})
    probabilities, history_s, learner_s = np.zeros(rows), 0.0, 0.0
    for events, steps, times_ms, keys in batches(protocol, rows):
        started, is_event = time.process_time(), steps.rows != NONE
        features = with_calendar(history.enrich(steps, times_ms, keys), "time", times_ms[is_event])
        enriched = time.process_time()
        results, _ = learner.process(steps._replace(features=features))
        history_s += enriched - started
        learner_s += time.process_time() - enriched
        if "1" in learner.classes:
            probabilities[events] = results.probabilities[is_event, learner.classes.index("1")]
    return probabilities, history_s, learner_s


def long_span(protocol: Protocol, probabilities: np.ndarray) -> float:
    """Average precision over every row of the latter half of the run, which is far less noisy."""
    half, end = len(probabilities) // 2, len(probabilities)
    return average_precision(protocol.columns["label"][half:end], probabilities[half:])


def _precision_row(protocol: Protocol) -> list[str]:
    probabilities, *seconds = run_protocol(protocol, Learner(), protocol.end)
    scores = protocol.score(probabilities), long_span(protocol, probabilities)
    costs = (f"{part / protocol.end * 1e6:.1f}" for part in seconds)
    return [protocol.name, *(f"{score:.3f}" for score in scores), *costs]


def _serve(history: EntityHistory, keys: np.ndarray, random: np.random.Generator) -> float:
    """The CPU seconds of labelled events with one amount each, and these entities."""
    features = features_from_matrix(random.exponential(50, (_BATCH, 1)), ["amount"])
    steps = Steps.in_order(features, _LABELS[(np.arange(_BATCH) % 100 == 0) * 1].tolist())
    times_ms = np.full(_BATCH, 1_700_000_000_000)
    started = time.process_time()
    for part in keys.reshape(-1, _BATCH, len(history.groups)):
        history.enrich(steps, times_ms, part)
    return time.process_time() - started


def _filled(keys: np.ndarray, random: np.random.Generator) -> tuple[EntityHistory, float, int]:
    """A table of these entities, the CPU seconds that filling it took, and its bytes."""
    tracemalloc.start()  # It slows only Python's own allocations, which are few for each batch.
    history = EntityHistory({it: it for it in ENTITIES["cards"]}, 2 * len(keys))  # With spare rows.
    seconds = _serve(history, keys, random)
    memory = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return history, seconds, memory


def _filling_rows(sizes: tuple[int, ...], rounds: int) -> Iterator[list[str]]:
    random, events = np.random.default_rng(0), 10 * _BATCH
    keys = random.integers(1, 2**64, sizes[-1], np.uint64)
    filled = [_filled(keys[:size], random) for size in sizes]
    seconds = [
        [
            _serve(each, random.choice(keys[: each.entities], 2 * events), random)
            for each, *_ in filled
        ]
        for _ in range(rounds)
    ]
    known_us = np.median(seconds, axis=0) / events * 1e6
    for (history, filling_s, memory), its_us in zip(filled, known_us, strict=True):
        size, stored = history.entities, len(snapshot.pack({"history": history.state()}))
        times = (f"{us:.2f}" for us in (filling_s / size * 2e6, its_us, its_us / known_us[0]))
        yield [f"{size:,}", *times, f"{memory / size:.0f}", f"{stored / size:.0f}"]


def tables(run: Run) -> dict[str, str]:
    warm_up()
    names = run.size(("cards", "trust"), ("trust",))
    sizes = run.size((20_000, 200_000, 1_000_000, 5_000_000), (20_000, 40_000))
    return {
        "history-precision": table(
            ["Stream", "Average precision", "Over the latter half", "History, µs", "Learner, µs"],
            [_precision_row(PROTOCOLS[name]) for name in names],
        ),
        "history-filling": table(
            [
                "Entities",
                "Event with new entities, µs",
                "With known ones, µs",
                "Against the first row",
                "Memory, bytes each",
                "Snapshot, bytes each",
            ],
            _filling_rows(sizes, run.size(15, 1)),
            text_columns=0,
        ),
    }
