"""How many alerts the real streams raise, with one set of settings."""

from collections import Counter

from benchmarks import peer
from benchmarks.report import Run, table
from benchmarks.scoring import on_all_cores, score
from benchmarks.streams import load

STREAMS = ("magic", "weather", "elec2", "covtype", "flights", "kddcup")
KINDS = ("error", "feature", "class")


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
    return {"alerts": table(header, rows)}
