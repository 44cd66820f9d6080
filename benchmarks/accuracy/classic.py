"""Test-then-train accuracy of the default preset beside its peers, and its calibration."""

import statistics

from benchmarks.support import peer
from benchmarks.support.report import Cells, Run, best_in_bold, percent, table
from harness.scoring import no_change, on_all_cores, score
from harness.streams import Stream, load

DELAY = 100
STREAMS_BY_DELAY = {
    0: ("pima", "magic", "weather", "elec2", "covtype", "flights", "mnist", "kddcup"),
    DELAY: ("magic", "weather", "elec2", "covtype", "flights"),
}
_CALIBRATED = ("magic", "weather", "flights")
_ALL_PEERS = list(peer.MODELS)
_TOO_SLOW = {("srp", "mnist"), ("srp", "kddcup")}


def accuracies(
    run: Run, marker: str, stream: Stream, delay: int, ours: float, models: Cells = _ALL_PEERS
) -> Cells:
    """Of no change, the peers and bodl."""

    def of_peer(model: str) -> str:
        is_run = (model, stream.name) not in _TOO_SLOW
        return percent(peer.score(model, stream, delay).accuracy) if is_run else ""

    titles = map(peer.MODELS.get, models)
    theirs = run.peer_cells(marker, [stream.name], titles, lambda: [*map(of_peer, models)])
    return best_in_bold([percent(no_change(stream, delay).accuracy), *theirs, percent(ours)])


def _calibration(run: Run, stream: Stream, ours: float) -> Cells:
    def of_peers() -> Cells:
        return [f"{peer.score(it, stream).calibration_error():.4f}" for it in peer.PROBABILISTIC]

    theirs = run.peer_cells("calibration", [stream.name], peer.PROBABILISTIC.values(), of_peers)
    return [stream.name, *best_in_bold([*theirs, f"{ours:.4f}"], min)]


def tables(run: Run) -> dict[str, str]:
    streams = {name: load(name)[: run.size(None, 300)] for name in STREAMS_BY_DELAY[0]}
    jobs = [(name, delay) for delay, names in STREAMS_BY_DELAY.items() for name in names]
    results = on_all_cores(lambda job: score(streams[job[0]], job[1]), jobs)
    ours = dict(zip(jobs, results, strict=True))

    def other_seeds(stream: Stream, delay: int) -> str:
        seeds = range(1, run.size(4, 3))
        found = on_all_cores(lambda seed: score(stream, delay, seed=seed).accuracy, seeds)
        return f"{percent(statistics.mean(found))} ± {percent(statistics.stdev(found))}"

    def accuracy(marker: str, delay: int) -> str:
        rows = []
        for name in STREAMS_BY_DELAY[delay]:
            stream, reached = streams[name], ours[name, delay].accuracy
            figures = accuracies(run, marker, stream, delay, reached)
            rows.append([name, f"{len(stream):,}", *figures, other_seeds(stream, delay)])
        models = ["No change", *peer.MODELS.values(), "bodl"]
        return table(["Stream", "Rows", *models, "bodl, other seeds"], rows)

    calibration = [
        _calibration(run, streams[name], ours[name, 0].calibration_error()) for name in _CALIBRATED
    ]
    versions = run.peer_versions("accuracy", lambda: peer.versions("river", "vowpalwabbit"))
    return {
        "accuracy": f"{accuracy('accuracy', 0)}\n\n{versions}",
        "accuracy-late": accuracy("accuracy-late", DELAY),
        "calibration": table(["Stream", *peer.PROBABILISTIC.values(), "bodl"], calibration),
    }
