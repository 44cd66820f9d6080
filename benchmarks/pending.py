"""What it costs one partition to keep 100,000 events waiting for their labels."""

import time
import tracemalloc

import numpy as np

from benchmarks.report import Run, table
from bodl import snapshot
from bodl.learner.settings import ModelSettings
from bodl.stream.records import Records
from bodl.stream.settings import StreamSettings
from bodl.stream.task import PartitionTask, warm_up
from bodl_schemas import encode_event, encode_label

_FEATURES = 8
_BATCH = 2_000
_HEADER = (
    "Pending events",
    "CPU per event and its label, µs",
    "Against 100 pending",
    "Outside the learner, µs",
    "Memory, MB",
    "Snapshot, MB",
    "Save, ms",
    "Restore, ms",
)


def _traffic(count):
    numbers = np.random.default_rng(0).normal(size=(count, _FEATURES))
    names = [f"x{column}" for column in range(_FEATURES)]
    events = [
        encode_event({"id": row, "features": dict(zip(names, values, strict=True))})
        for row, values in enumerate(numbers.tolist())
    ]
    truth = (numbers.sum(axis=1) > 0).tolist()
    return events, [encode_label({"id": row, "label": label}) for row, label in enumerate(truth)]


def _batches(values):
    for start in range(0, len(values), _BATCH):
        part = values[start : start + _BATCH]
        offsets = list(range(start, start + len(part)))
        yield Records(offsets, offsets, [None] * len(part), part)


def _timed(work):
    started = time.process_time()
    result = work()
    return result, time.process_time() - started


def _serve(task, batches):
    for batch in batches:
        task.process(batch)


def _measure(events, labels, pending, steady):
    """Fill the join, run it full for `steady` events, then restart it and let every label come."""
    task = PartitionTask(0, ModelSettings(), StreamSettings())
    _serve(task, _batches(events[:pending]))
    pairs = zip(events[pending : pending + steady], labels, strict=False)
    batches = list(_batches([value for pair in pairs for value in pair]))
    task.learner_seconds, started = 0.0, time.perf_counter()
    _, cpu_s = _timed(lambda: _serve(task, batches))
    outside_share = 1 - task.learner_seconds / (time.perf_counter() - started)

    blob, save_s = _timed(lambda: snapshot.pack(task.state()))
    restored, restore_s = _timed(lambda: PartitionTask.from_state(snapshot.unpack(blob)))
    assert restored.quality()["pending"] == pending
    _serve(restored, _batches(labels[steady : steady + pending]))
    assert restored.learner.model_step == steady + pending, "a waiting event was lost"

    # Memory is taken in a pass of its own, since tracing slows everything down.
    tracemalloc.start()
    traced = PartitionTask.from_state(snapshot.unpack(blob))
    _serve(traced, _batches([events[pending + steady], labels[steady]]))
    memory_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    cpu_us = cpu_s / steady * 1e6
    return cpu_us, outside_share * cpu_us, memory_bytes, len(blob), save_s, restore_s


def tables(run: Run) -> dict[str, str]:
    sizes, steady = run.size(((100, 10_000, 100_000), 100_000), ((100, 5_000), 5_000))
    warm_up(ModelSettings())
    events, labels = _traffic(max(sizes) + steady + 1)
    rows, least_us = [], None
    for pending in sizes:
        cpu_us, outside_us, memory, size, save_s, restore_s = _measure(
            events, labels, pending, steady
        )
        least_us = least_us or cpu_us
        rows.append(
            [
                f"{pending:,}",
                f"{cpu_us:.1f}",
                f"{cpu_us / least_us:.2f}",
                f"{outside_us:.1f}",
                f"{memory / 1e6:.1f}",
                f"{size / 1e6:.1f}",
                f"{save_s * 1e3:.0f}",
                f"{restore_s * 1e3:.0f}",
            ]
        )
    return {"pending": table(_HEADER, rows, text_columns=0)}
