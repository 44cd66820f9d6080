"""Running figures about a partition. They score the prediction that was emitted."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bodl.core.quality.certainty import clumping_of, ends_of, mean_of, period_of, share
from bodl.core.quality.figures import Quality
from bodl.core.quality.live import LiveQuality
from bodl.core.quality.recent import BLOCK_STEPS
from bodl.learner.steps import NONE, Results
from bodl.native.arrays import Flags, Floats, Int64s
from bodl.native.jit import kernel
from bodl.sections import Section

WINDOW = 1000  # Labels for accuracy and log loss; inputs for the share of dead letters.
_LEAST_PROBABILITY = 1e-7  # Given to a class that the model did not know, to keep the loss finite.
_TOTALS = ("scored", "correct", "scored_by_this_model", "digest")
_SCORED, _CORRECT, _SCORED_BY_THIS_MODEL, _DIGEST = range(len(_TOTALS))
_NOT_CACHED = 0, Quality(), Quality()


class _Latest(NamedTuple):
    """Rings, with an entry for each of the latest labels."""

    hits: Flags
    likelihoods: Floats  # The probability of the true class.
    times_ms: Int64s  # Of its event.


@kernel
def _score(results: Results, times_ms: Int64s, totals: Int64s, latest: _Latest) -> None:
    hits, likelihoods = latest.hits, latest.likelihoods
    for step in range(len(results.labels)):
        label = results.labels[step]
        totals[_SCORED] += label != NONE
        if label != NONE and results.predicted[step] != NONE:  # A null one is not wrong.
            place = totals[_SCORED_BY_THIS_MODEL] % WINDOW
            hits[place] = results.predicted[step] == label
            latest.times_ms[place] = times_ms[step]
            known = label < results.known_classes[step]
            likelihoods[place] = results.probabilities[step, label] if known else 0.0
            totals[_SCORED_BY_THIS_MODEL] += 1
            totals[_CORRECT] += hits[place]


@kernel
def _stir(digest: np.uint64, word: np.uint64) -> np.uint64:
    digest = (digest ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return digest ^ digest >> np.uint64(32)


@kernel
def _extend_digest(results: Results, totals: Int64s) -> None:
    digest = np.uint64(totals[_DIGEST])
    for step in range(len(results.labels)):
        digest = _stir(digest, np.uint64(results.model_steps[step]))
        digest = _stir(digest, np.uint64(results.predicted[step] - NONE))
        # The array's width depends on the batch, so only the known classes go in.
        for label in range(results.known_classes[step]):
            bits = np.float32(results.probabilities[step, label]).view(np.uint32)
            digest = _stir(digest, np.uint64(bits))
        digest >>= np.uint64(1)  # So that it fits a signed integer, wherever it is stored.
    totals[_DIGEST] = digest


class Scoreboard:
    def __init__(self) -> None:
        self._totals = np.zeros(len(_TOTALS), np.int64)
        self._latest = _Latest._make(
            np.zeros(WINDOW, it) for it in (np.bool_, np.float32, np.int64)
        )
        self.live, self._cached = LiveQuality(), _NOT_CACHED
        self._inputs = 0
        self._rejections: deque[int] = deque(maxlen=WINDOW)  # Which of the inputs, by number.

    @property
    def counters(self) -> dict[str, int]:
        scored, correct = self._totals[[_SCORED, _CORRECT]].tolist()
        return {"records": self._inputs, "scored": scored, "correct": correct}

    @property
    def digest(self) -> int:
        return int(self._totals[_DIGEST])

    @property
    def recent_rejections(self) -> tuple[int, int]:
        """How many of the latest inputs were dead letters, and out of how many."""
        first = max(self._inputs - WINDOW, 0)
        return sum(number >= first for number in self._rejections), self._inputs - first

    def record(
        self,
        rows: Int64s,
        results: Results,
        times_ms: Int64s,
        inputs: int,
        rejected: list[int],
        labels: Sequence[str | None] = (),
    ) -> None:
        """Take in a batch of so many inputs, with the ascending positions of the rejected.

        `rows` and `times_ms` are those of its steps' events, and `labels` are its steps'.
        """
        self._take_steps(rows, results, times_ms, labels)
        _extend_digest(results, self._totals)
        self._rejections += [self._inputs + position for position in rejected]
        self._inputs += inputs

    def _take_steps(
        self, rows: Int64s, results: Results, times_ms: Int64s, labels: Sequence[str | None]
    ) -> None:
        self.live.record(rows, results, times_ms)
        _score(results, times_ms, self._totals, self._latest)

    def _count_scored(self, labels: int) -> None:
        self._totals[_SCORED] += labels

    def forget_recent(self) -> None:
        """Start the rolling figures afresh, for another model."""
        self._totals[_SCORED_BY_THIS_MODEL] = 0
        self.live, self._cached = LiveQuality(), _NOT_CACHED

    def with_latest(self, quality: Quality) -> Quality:
        """With the accuracy and the log loss of the latest labels, once there is one."""
        if not (count := int(self._totals[_SCORED_BY_THIS_MODEL])):
            return quality
        if self._cached[:2] != (count, quality):  # A commit asks several times.
            self._cached = count, quality, self._with_rings(quality, count)
        return self._cached[2]

    def _with_rings(self, quality: Quality, count: int) -> Quality:
        order = np.arange(max(count - WINDOW, 0), count) % WINDOW
        hits, likelihoods, times_ms = _Latest._make(ring[order] for ring in self._latest)
        losses = -np.log(np.maximum(likelihoods, _LEAST_PROBABILITY, dtype=np.float64))
        accuracy = share(hits.sum(), len(hits), len(hits) / clumping_of(hits.astype(np.float64)))
        figures = {"latest_accuracy": accuracy, "log_loss": mean_of(losses)}
        runs = np.array_split(times_ms, max(len(hits) // BLOCK_STEPS, 1))
        ends = [end for run in runs for end in ends_of(run)]
        return quality.with_figures(figures, period_of(min(ends), max(ends)))

    def state(self) -> Section:
        return Section(
            dict(zip(_TOTALS, self._totals.tolist(), strict=True)) | {"inputs": self._inputs},
            {
                **{name: ring.copy() for name, ring in self._latest._asdict().items()},
                "rejections": np.array(self._rejections, np.int64),
                **self.live.stored(),
            },
        )

    def restore(self, section: Section) -> None:
        """Into a new one."""
        facts, arrays = section
        self._totals[:] = [facts[name] for name in _TOTALS]
        self._latest = _Latest._make(arrays[name].copy() for name in _Latest._fields)
        self.live.restore(arrays)
        self._inputs = facts["inputs"]
        self._rejections += arrays["rejections"].tolist()
