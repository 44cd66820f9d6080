"""The learner's speed on elec2: in batches, a record at a time, and inside `bodl evaluate`."""

import time
from statistics import median
from typing import Any

from benchmarks.speed.evaluating import evaluate_table
from benchmarks.speed.floor import floor_table
from benchmarks.support import peer
from benchmarks.support.report import Run, table
from benchmarks.support.rig import spread
from bodl import BODL
from bodl.learner.learner import warm_up
from bodl.learner.settings import ModelSettings
from harness.scoring import Scores, score
from harness.streams import Stream, load

_TURN_RECORDS = 1000


def fastest(stream: Stream, repeats: int, preset: str) -> Scores:
    warm_up(ModelSettings(preset=preset))
    runs = [score(stream, preset=preset) for _ in range(repeats)]
    return min(runs, key=lambda scores: scores.cpu_seconds)


def _times_as_fast(own: list[float], other: list[float], style: str = ",.1f") -> str:
    """The ratio is taken within each round."""
    return spread([theirs / ours for ours, theirs in zip(own, other, strict=True)], style)


def _one_at_a_time(model: Any, records: list[tuple[dict[str, Any], str]]) -> float:
    start = time.thread_time()
    for x, y in records:
        model.predict_one(x)
        model.learn_one(x, y)
    return time.thread_time() - start


def library_table(stream: Stream, rounds: int) -> str:
    """The two models take turns, so that both meet the same load."""
    import river
    from river.forest import ARFClassifier

    records = list(zip(stream.rows(), stream.labels.tolist(), strict=True))
    turns = [records[at : at + _TURN_RECORDS] for at in range(0, len(records), _TURN_RECORDS)]
    ours: list[float] = []
    forest: list[float] = []
    for _ in range(rounds):
        models = BODL(), ARFClassifier(seed=1)
        seconds = [[_one_at_a_time(model, turn) for model in models] for turn in turns]
        seconds.append([models[0]._behind.fits_cpu_s, 0.0])
        for times, column in zip((ours, forest), zip(*seconds, strict=True), strict=True):
            times.append(1e6 * sum(column) / len(records))
    rows = [
        ["`bodl.BODL`, `default`", spread(ours, ",.1f"), _times_as_fast(ours, forest)],
        [f"River {river.__version__} ARF, 10 trees", spread(forest, ",.1f"), ""],
    ]
    return table(["`predict_one`, then `learn_one`", "CPU µs a record", "Times ARF's speed"], rows)


def tables(run: Run) -> dict[str, str]:
    import torch

    torch.set_num_threads(1)
    stream, rounds = load("elec2")[: run.size(None, 2000)], run.size(3, 1)
    warm_up()
    warm_up(ModelSettings(preset="paper"), "torch")
    runs: dict[str, list[Scores]] = {"paper": [], "default": [], "forest": [], "torch": []}
    for _ in range(rounds):
        runs["paper"].append(score(stream, preset="paper"))
        runs["default"].append(score(stream, preset="default"))
        runs["forest"].append(peer.timed("arf", stream))
        runs["torch"].append(score(stream[: run.size(200, 20)], engine="torch", preset="paper"))
    times = {name: [it.cpu_microseconds for it in each] for name, each in runs.items()}

    def row(title: str, name: str, against: str = "") -> list[str]:
        rate = median(it.records_per_second for it in runs[name])
        speed = _times_as_fast(times[name], times[against]) if against else ""
        return [title, spread(times[name], ",.1f"), f"{rate:,.0f}", speed]

    rows = [
        row("bodl, `paper`", "paper", "forest"),
        row("bodl, `default`", "default", "forest"),
        row(f"{peer.versions('river')} ARF, 10 trees", "forest"),
        row("bodl, `paper`, torch engine", "torch"),
    ]
    return {
        "learner": table(["Learner", "CPU µs a record", "Records/s", "Times ARF's speed"], rows),
        "library": library_table(stream, run.size(3, 1)),
        "evaluate": evaluate_table(stream, run.size(3, 1)),
        "floor": floor_table(stream, {preset: times[preset] for preset in ("paper", "default")}),
    }
