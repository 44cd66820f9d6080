"""Streams in which one record in 200 is positive."""

import functools
from dataclasses import replace

import numpy as np

from benchmarks.support import peer
from benchmarks.support.report import Cells, Run, percent, table
from harness.scoring import Scores, no_change, score
from harness.streams import Stream, load

SHARE = 0.005
THRESHOLD = 0.02
_MEASURES = ("Recall", "Precision", "Balanced accuracy")
_COLUMNS = ("PR-AUC", *_MEASURES, *(f"{measure} at {THRESHOLD}" for measure in _MEASURES))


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


def _cells(positive: int, plain: Scores, eager: Scores | None = None) -> Cells:
    eager = eager or _at_threshold(plain, positive)
    area = f"{plain.average_precision(positive):.3f}"
    return [area, *_decisions(plain, positive), *_decisions(eager, positive)]


def _of_peer(model: str, stream: Stream, positive: int) -> Cells:
    return _cells(positive, peer.score(model, stream))


def tables(run: Run) -> dict[str, str]:
    rows = []
    for whole, label in streams():
        stream = whole[: run.size(None, 2000)]
        positive = stream.classes.index(label)
        title = f"{stream.name}, {np.count_nonzero(stream.truth == positive)} of {len(stream):,}"
        rows.append([title, "No change", *_cells(positive, no_change(stream))])
        for model, name in peer.PROBABILISTIC.items():
            compute = functools.partial(_of_peer, model, stream, positive)
            rows.append(["", name, *run.peer_cells("rare", [title, name], _COLUMNS, compute)])
        ours = score(stream), score(stream, thresholds={label: THRESHOLD})
        rows.append(["", "**bodl**", *_cells(positive, *ours)])
    return {"rare": table(["Stream, positives", "Model", *_COLUMNS], rows, 2)}
