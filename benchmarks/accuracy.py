"""Test-then-train accuracy of the default preset beside its peers, and its calibration."""

import statistics

from benchmarks import peer
from benchmarks.report import Run, percent, table, verdict
from benchmarks.scoring import Scores, no_change, on_all_cores, score
from benchmarks.streams import Stream, load

DELAY = 100
TARGETS = {
    0: {
        "pima": 74.4,
        "magic": 86.0,
        "weather": 80.8,
        "elec2": 92.0,
        "covtype": 85.5,
        "flights": 79.8,
        "mnist": 96.0,
        "kddcup": 99.96,
    },
    DELAY: {"magic": 85.8, "weather": 80.0, "elec2": 79.3, "covtype": 72.0, "flights": 77.7},
}
_CALIBRATED = ("magic", "weather", "flights")
_CALIBRATION_TARGET = 0.02
_TOO_SLOW = {("srp", "mnist"), ("srp", "kddcup")}


def peer_scores(stream: Stream, delay: int) -> list[Scores | None]:
    return [
        None if (model, stream.name) in _TOO_SLOW else peer.score(model, stream, delay)
        for model in peer.MODELS
    ]


def tables(run: Run) -> dict[str, str]:
    streams = {name: load(name)[: run.size(None, 300)] for name in TARGETS[0]}
    jobs = [(name, delay) for delay, targets in TARGETS.items() for name in targets]
    results = on_all_cores(lambda job: score(streams[job[0]], job[1]), jobs)
    ours = dict(zip(jobs, results, strict=True))

    def other_seeds(stream: Stream, delay: int) -> str:
        seeds = range(1, run.size(7, 3))
        found = on_all_cores(lambda seed: score(stream, delay, seed=seed).accuracy, seeds)
        return f"{percent(statistics.mean(found))} ± {percent(statistics.stdev(found))}"

    def accuracy(delay: int) -> str:
        rows = []
        for name, target in TARGETS[delay].items():
            stream, reached = streams[name], ours[name, delay].accuracy
            others = [no_change(stream, delay), *peer_scores(stream, delay)]
            figures = [percent(other and other.accuracy) for other in others]
            outcome = f"{target}, {verdict(100 * reached >= target)}"
            figures += f"**{percent(reached)}**", outcome, other_seeds(stream, delay)
            rows.append([name, f"{len(stream):,}", *figures])
        models = ["No change", *peer.MODELS.values(), "bodl"]
        return table(["Stream", "Rows", *models, "Target", "bodl, other seeds"], rows)

    calibration = []
    for name in _CALIBRATED:
        error = ours[name, 0].calibration_error()
        others = [peer.score(model, streams[name]) for model in peer.PROBABILISTIC]
        figures = [f"{other.calibration_error():.4f}" for other in others]
        outcome = f"{_CALIBRATION_TARGET}, {verdict(error < _CALIBRATION_TARGET)}"
        calibration.append([name, *figures, f"**{error:.4f}**", outcome])
    return {
        "accuracy": f"{accuracy(0)}\n\n{peer.versions('river', 'vowpalwabbit')}.",
        "accuracy-late": accuracy(DELAY),
        "calibration": table(
            ["Stream", *peer.PROBABILISTIC.values(), "bodl", "Target"], calibration
        ),
    }
