"""Streams in which one record in 200 is positive."""

from dataclasses import replace

import numpy as np

from benchmarks.support import peer
from benchmarks.support.report import Run, percent, table
from harness.scoring import Scores, no_change, score
from harness.streams import Stream, load

SHARE = 0.005
THRESHOLD = 0.02


def thinned(name: str, positive: str) -> Stream:
    """A dataset with all but a random few of its positives left out."""
    stream = load(name)
    positives = np.flatnonzero(stream.labels == positive)
    wanted = round((len(stream) - len(positives)) * SHARE / (1 - SHARE))
    keep = stream.labels != positive
    keep[np.random.default_rng(0).choice(positives, wanted, replace=False)] = True
    return stream[keep]


def gaussians(rows: int = 60_000) -> Stream:
    """Eight standard normal features. The positives' mean lies 1.2 higher in each."""
    random = np.random.default_rng(0)
    positive = random.random(rows) < SHARE
    numbers = random.normal(size=(rows, 8)) + 1.2 * positive[:, None]
    return Stream.of_numbers("gaussians", numbers, positive.astype(int))


def streams() -> list[tuple[Stream, str]]:
    real = {"magic": "h", "weather": "1", "flights": "late"}
    return [(gaussians(), "1"), *((thinned(name, label), label) for name, label in real.items())]


def _at_threshold(scores: Scores, positive: int) -> Scores:
    likely = scores.probabilities[:, positive] >= THRESHOLD
    return replace(scores, predicted=np.where(likely, positive, 1 - positive))


def _decisions(scores: Scores, positive: int) -> list[str]:
    shares = scores.recalls[positive], scores.precisions[positive], scores.recalls.mean()
    return [percent(share, 1) for share in shares]


def tables(run: Run) -> dict[str, str]:
    rows = []
    for whole, label in streams():
        stream = whole[: run.size(None, 2000)]
        positive = stream.classes.index(label)
        others = {name: peer.score(model, stream) for model, name in peer.PROBABILISTIC.items()}
        runs = {
            name: (scores, _at_threshold(scores, positive))
            for name, scores in ({"No change": no_change(stream)} | others).items()
        }
        runs["**bodl**"] = score(stream), score(stream, thresholds={label: THRESHOLD})
        title = f"{stream.name}, {np.count_nonzero(stream.truth == positive)} of {len(stream):,}"
        for name, (plain, eager) in runs.items():
            area = f"{plain.average_precision(positive):.3f}"
            decisions = _decisions(plain, positive) + _decisions(eager, positive)
            rows.append([title, name, area, *decisions])
            title = ""
    measures = ["Recall", "Precision", "Balanced accuracy"]
    lowered = [f"{measure} at {THRESHOLD}" for measure in measures]
    return {"rare": table(["Stream, positives", "Model", "PR-AUC", *measures, *lowered], rows, 2)}
