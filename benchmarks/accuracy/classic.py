"""Test-then-train accuracy of the default preset beside its peers, and its calibration."""

import statistics

from benchmarks.support import peer
from benchmarks.support.report import Run, percent, table
from harness.scoring import Scores, no_change, on_all_cores, score
from harness.streams import Stream, load

DELAY = 100
STREAMS_BY_DELAY = {
    0: ("pima", "magic", "weather", "elec2", "covtype", "flights", "mnist", "kddcup"),
    DELAY: ("magic", "weather", "elec2", "covtype", "flights"),
}
_CALIBRATED = ("magic", "weather", "flights")
_TOO_SLOW = {("srp", "mnist"), ("srp", "kddcup")}


def peer_scores(stream: Stream, delay: int) -> list[Scores | None]:
    return [
        None if (model, stream.name) in _TOO_SLOW else peer.score(model, stream, delay)
        for model in peer.MODELS
    ]


def tables(run: Run) -> dict[str, str]:
    streams = {name: load(name)[: run.size(None, 300)] for name in STREAMS_BY_DELAY[0]}
    jobs = [(name, delay) for delay, names in STREAMS_BY_DELAY.items() for name in names]
    results = on_all_cores(lambda job: score(streams[job[0]], job[1]), jobs)
    ours = dict(zip(jobs, results, strict=True))

    def other_seeds(stream: Stream, delay: int) -> str:
        seeds = range(1, run.size(7, 3))
        found = on_all_cores(lambda seed: score(stream, delay, seed=seed).accuracy, seeds)
        return f"{percent(statistics.mean(found))} ± {percent(statistics.stdev(found))}"

    def accuracy(delay: int) -> str:
        rows = []
        for name in STREAMS_BY_DELAY[delay]:
            stream, reached = streams[name], ours[name, delay].accuracy
            others = [no_change(stream, delay), *peer_scores(stream, delay)]
            found = [*(other and other.accuracy for other in others), reached]
            best = max(filter(None, found))
            figures = [f"**{percent(it)}**" if it == best else percent(it) for it in found]
            rows.append([name, f"{len(stream):,}", *figures, other_seeds(stream, delay)])
        models = ["No change", *peer.MODELS.values(), "bodl"]
        return table(["Stream", "Rows", *models, "bodl, other seeds"], rows)

    calibration = []
    for name in _CALIBRATED:
        error = ours[name, 0].calibration_error()
        others = [peer.score(model, streams[name]) for model in peer.PROBABILISTIC]
        figures = [f"{other.calibration_error():.4f}" for other in others]
        calibration.append([name, *figures, f"**{error:.4f}**"])
    return {
        "accuracy": f"{accuracy(0)}\n\n{peer.versions('river', 'vowpalwabbit')}.",
        "accuracy-late": accuracy(DELAY),
        "calibration": table(["Stream", *peer.PROBABILISTIC.values(), "bodl"], calibration),
    }
