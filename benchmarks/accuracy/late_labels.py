"""Late labels on generated streams: columns that tell the time, and classes that come in runs."""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy.classic import DELAY, accuracies
from benchmarks.support import peer
from benchmarks.support.report import Run, table
from harness.late_streams import CLOCKS, SENSORS, clicks, sensors, with_clocks
from harness.scoring import average_precision, on_all_cores, score

_SHARE = 0.004
_ROWS_PER_HOUR = (300, 1000, 2500)  # A stream for each.
_ADDED = {
    "Nothing": (),
    "A timestamp": ("timestamp",),
    "The hour, as a number": ("hour",),
    "Hour and weekday, as categories": ("hour category", "weekday category"),
    "All of these, a counter and the weekday as a number": CLOCKS,
}
_FORESTS = ["arf", "srp"]


def _clocks(rows: int) -> str:
    delay = rows // 10

    def figures(clocks: tuple[str, ...], seed: int, rows_per_hour: int) -> tuple[float, float]:
        stream = with_clocks(clicks(rows, _SHARE, seed=seed), rows_per_hour, *clocks)
        stated = score(stream, delay).probabilities[delay:, stream.classes.index("1")]
        truth = stream.labels[delay:] == "1"
        return average_precision(truth, stated), stated.mean() / truth.mean()

    def row(name: str) -> list[str]:
        found = [figures(_ADDED[name], *each) for each in enumerate(_ROWS_PER_HOUR)]
        precision, level = np.mean(found, axis=0)
        return [name, f"{precision:.3f}", f"{level:.2f}"]

    header = ["Added columns", "Average precision", "Mean probability over the base rate"]
    return table(header, on_all_cores(row, _ADDED))


def _sensors(run: Run, rows: int, names: list[str]) -> str:
    def row(name: str) -> list[object]:
        stream = replace(sensors(rows, *SENSORS[name]), name=name)
        ours = score(stream, DELAY).accuracy
        figures = accuracies(run, "sensors", stream, DELAY, ours, _FORESTS)
        return [name, SENSORS[name][1], *figures]

    header = ["Stream", "Rows in a run", "No change", *map(peer.MODELS.get, _FORESTS), "bodl"]
    versions = run.peer_versions("sensors", lambda: peer.versions("river"))
    return f"{table(header, map(row, names))}\n\n{versions}"


def tables(run: Run) -> dict[str, str]:
    return {
        "clocks": _clocks(run.size(80_000, 2000)),
        "sensors": _sensors(run, run.size(10_000, 400), [*SENSORS][: run.size(None, 1)]),
    }
