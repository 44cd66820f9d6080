"""How many alerts the whole learner raises, on steady streams and on real ones."""

from collections import Counter

import numpy as np

from benchmarks.accuracy.detectors import STEADY_RATES
from benchmarks.support import peer
from benchmarks.support.report import Run, table
from harness.scoring import on_all_cores, score
from harness.streams import Stream, load

STREAMS = ("magic", "weather", "elec2", "covtype", "flights", "kddcup")
KINDS = ("error", "feature", "class")


def _steady(run: Run) -> str:
    seeds, rows = run.size((4, 250_000), (1, 5000))

    def count(job: tuple[float, int]) -> int:
        random = np.random.default_rng(job[1])
        numbers = random.normal(size=(rows, 4))
        labels = (numbers[:, 0] + numbers[:, 1] > 0) != (random.random(rows) < job[0])
        return len(score(Stream.of_numbers("steady", numbers, labels)).alerts)

    jobs = [(noise, seed) for seed, noise in enumerate(np.repeat(STEADY_RATES, seeds))]
    found = np.reshape(on_all_cores(count, jobs), (-1, seeds)).sum(axis=1)
    header = ["Records each", *(f"Noise {100 * noise:g}%" for noise in STEADY_RATES)]
    return table(header, [[f"{seeds * rows:,}", *found]], 0)


def tables(run: Run) -> dict[str, str]:
    streams = [load(name)[: run.size(None, 5000)] for name in STREAMS]
    runs = on_all_cores(score, streams)
    errors = [scores.wrong for scores in runs]
    rows = []
    others = zip(peer.detect("adwin", errors), peer.detect("ddm", errors), strict=True)
    for stream, scores, found in zip(streams, runs, others, strict=True):
        counts = Counter(alert.kind for _, alert in scores.alerts)
        ours = [counts[kind] for kind in KINDS]
        rows.append([stream.name, f"{len(stream):,}", *ours, *map(len, found)])
    header = ["Stream", "Rows", *(f"`{kind}`" for kind in KINDS), "River ADWIN", "River DDM"]
    return {"steady-alerts": _steady(run), "alerts": table(header, rows)}
