"""How much of `bodl evaluate` on a CSV file is spent outside the core."""

import csv
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.support.report import table
from benchmarks.support.rig import spread
from benchmarks.support.usage import bodl_usage
from bodl.core.core import Core
from bodl.evaluation import evaluate
from bodl_producers import open_source
from harness.streams import Stream

_REPEATS = (1, 5)


def _write(stream: Stream, repeats: int, path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*stream.number_names, "label"])
        for _ in range(repeats):
            pairs = zip(stream.numbers.tolist(), stream.labels.tolist(), strict=True)
            writer.writerows([*numbers, label] for numbers, label in pairs)


def _seconds(path: Path) -> tuple[float, float]:
    """CPU time in the core and its fits, and outside it from opening the file to the summary."""
    step, inside = Core.step, []

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.thread_time()
        answer = step(*arguments, **options)
        inside.append(time.thread_time() - start)
        return answer

    with mock.patch.object(Core, "step", timed):
        start, all_threads = time.thread_time(), time.process_time()
        evaluation = evaluate(open_source(path))
        evaluation.warnings()
        evaluation.summary()
        outside = time.thread_time() - start - sum(inside)
        return time.process_time() - all_threads - outside, outside


def evaluate_table(stream: Stream, rounds: int) -> str:
    runs: dict[int, list[tuple[float, float]]] = {repeats: [] for repeats in _REPEATS}
    starts = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {repeats: Path(folder, f"{repeats}.csv") for repeats in _REPEATS}
        for repeats, path in paths.items():
            _write(stream, repeats, path)
        evaluate(open_source("sea:rows=100"))  # Loads the kernels.
        for _ in range(rounds):
            for repeats, path in paths.items():
                runs[repeats].append(_seconds(path))
            starts.append(bodl_usage("evaluate", str(paths[1]), "--limit", "10", "--json").cpu_s)
    lines = []
    for repeats, pairs in runs.items():
        rows = repeats * len(stream)
        times = [
            spread([1e6 * it / rows for it in side], ".1f") for side in zip(*pairs, strict=True)
        ]
        share = spread([outside / (inside + outside) for inside, outside in pairs], ".0%")
        lines.append([f"{rows:,}", *times, share])
    header = ["Rows", "In the core, CPU µs a row", "Outside it, CPU µs a row", "Share outside"]
    start = f"The whole command takes {spread(starts, '.1f')} s of CPU time for 10 rows."
    return f"{table(header, lines, 0)}\n\n{start}"
