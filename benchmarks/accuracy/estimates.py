"""How far the estimates for waiting events are from what their labels later show."""

from collections.abc import Iterator

import numpy as np

from benchmarks.support import peer
from benchmarks.support.report import Run, percent, table
from bodl.core.quality.live import LiveQuality
from bodl.learner.steps import NONE, Results
from harness import late_streams
from harness.scoring import Scores, score
from harness.streams import Stream, load

DELAYS = {"magic": 500, "weather": 500, "covtype": 500, "elec2": 1000, "flights": 2000}
FIGURES = ("accuracy", "precision", "recall")
METHODS = ("bodl", "CBPE, fitted once", "CBPE, refitted", "No change")


def _streams(run: Run) -> Iterator[tuple[Stream, int]]:
    yield from ((load(name), delay) for name, delay in DELAYS.items())
    yield load("kddcup")[:150_000], 3000
    yield late_streams.clicks(run.size(100_000, 30_000), 0.02), 3000
    yield late_streams.sensors(40_000, *late_streams.SENSORS["four states, noisy"]), 1000


def _measured(scores: Scores, positive: int, rows: slice) -> list[float]:
    truth, predicted = scores.truth[rows], scores.predicted[rows]
    caught = np.sum((truth == positive) & (predicted == positive))
    with np.errstate(invalid="ignore"):
        shares = caught / np.array([np.sum(predicted == positive), np.sum(truth == positive)])
    return [np.mean(truth == predicted), *shares]


def _ours(scores: Scores, positive: int, delay: int, checkpoints: np.ndarray) -> np.ndarray:
    """Shows the live figures each event, and each label no sooner than it came."""
    count, classes = scores.probabilities.shape
    numbers, names = np.arange(count), [str(index) for index in range(classes)]
    known = (classes - (scores.probabilities[:, ::-1] > 0).argmax(axis=1)) * (scores.predicted >= 0)
    never, nothing = np.zeros(count, bool), np.full(count, NONE, np.int32)
    predictions = (scores.predicted, np.maximum.accumulate(known, dtype=np.int32))
    rest = (never, np.ones(count, np.float32))
    live, start, found = LiveQuality(), 0, []
    for end in checkpoints:
        for rows, labels, part in (
            (numbers, nothing, slice(start, end)),
            (nothing, scores.truth, slice(max(start - delay, 0), end - delay)),
        ):
            columns = (*predictions, scores.probabilities, numbers, labels, *rest)
            live.record(rows[part], Results(*(column[part] for column in columns)), numbers[part])
        quality = live.read(names, [names[positive]], delay)
        row = [getattr(quality, f"estimated_{name}") for name in FIGURES]
        found.append(row if quality.positive_class == names[positive] else [row[0], None, None])
        start = end
    return np.array(found, float)


def _errors(stream: Stream, delay: int, count: int) -> np.ndarray:
    """Mean absolute errors by method and figure, over the checkpoints at which all have one."""
    scores = score(stream, delay)
    positive = int(np.argsort(-np.bincount(stream.truth))[1])
    ends = np.linspace(4 * delay, len(stream), count).astype(int)
    actual, last_known = (
        np.array([_measured(scores, positive, slice(end - delay, end)) for end in ends - back])
        for back in (0, delay)
    )
    theirs = peer.cbpe(scores, positive, delay, ends)
    guesses = [_ours(scores, positive, delay, ends), theirs[:, 0], theirs[:, 1], last_known]
    errors = np.abs(np.array(guesses) - actual)
    return np.nanmean(np.where(np.isnan(errors).any(axis=0), np.nan, errors), axis=1)


def tables(run: Run) -> dict[str, str]:
    streams = list(_streams(run))[: run.size(None, 1)]
    errors = np.array([_errors(stream, delay, run.size(20, 3)) for stream, delay in streams])
    means = errors.mean(axis=0)
    overall = [[name, *map(percent, row)] for name, row in zip(METHODS, means, strict=True)]
    each = [
        [stream.name, f"{delay:,}", *(" / ".join(percent(it, 1) for it in row) for row in found)]
        for (stream, delay), found in zip(streams, errors, strict=True)
    ]
    return {
        "estimates": f"{table(['Method', *map(str.capitalize, FIGURES)], overall)}\n\n"
        f"{peer.versions('nannyml')}.",
        "estimates-by-stream": table(["Stream", "Delay", *METHODS], each),
    }
