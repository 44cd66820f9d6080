"""Running figures about a partition. They score the prediction that was emitted."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bodl.learner.steps import NONE, Results
from bodl.snapshot import Section

WINDOW = 1000  # Labels for accuracy and log loss; inputs for the share of dead letters.
_LEAST_PROBABILITY = 1e-7  # Given to a class that the model did not know, to keep the loss finite.


def _latest(window: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([window, new[-WINDOW:]])[-WINDOW:]


class Scoreboard:
    def __init__(self) -> None:
        self.scored = self.correct = 0
        self._hits = np.empty(0, np.bool_)
        self._likelihoods = np.empty(0, np.float32)  # The probability given to the true class.
        self._rejections = np.empty(0, np.bool_)
        self._checksums = (0, 0)

    @property
    def digest(self) -> int:
        """Of every prediction so far. It fits a signed 64-bit integer."""
        return self._checksums[0] << 31 ^ self._checksums[1]

    @property
    def recent_rejections(self) -> tuple[int, int]:
        """How many of the latest inputs were dead letters, and out of how many."""
        return int(self._rejections.sum()), len(self._rejections)

    def record(self, results: Results) -> None:
        scored = np.flatnonzero(results.labels != NONE)
        labels = results.labels[scored]
        hits = results.predicted[scored] == labels
        known = labels < results.known_classes[scored]
        likelihoods = np.zeros(len(scored), np.float32)
        likelihoods[known] = results.probabilities[scored[known], labels[known]]
        self.scored += len(scored)
        self.correct += int(np.count_nonzero(hits))
        self._hits = _latest(self._hits, hits)
        self._likelihoods = _latest(self._likelihoods, likelihoods)
        self._extend_digest(results)

    def record_inputs(self, count: int, rejected: list[int]) -> None:
        flags = np.zeros(count, np.bool_)
        flags[rejected] = True
        self._rejections = _latest(self._rejections, flags)

    def forget_recent(self) -> None:
        """Start the rolling figures afresh, for another model."""
        self._hits, self._likelihoods = self._hits[:0], self._likelihoods[:0]

    def recent(self) -> dict[str, float]:
        """Accuracy and log loss over the latest labels, or nothing before the first."""
        if not len(self._hits):
            return {}
        losses = -np.log(np.maximum(self._likelihoods, _LEAST_PROBABILITY, dtype=np.float64))
        return {"accuracy": float(self._hits.mean()), "log_loss": float(losses.mean())}

    def _extend_digest(self, results: Results) -> None:
        # A running checksum is the same however its bytes are cut up. The width of the
        # probabilities does depend on the batch, so only those of known classes go in.
        choices = np.stack([results.predicted, results.model_steps], axis=1, dtype=np.int64)
        known = np.arange(results.probabilities.shape[1]) < results.known_classes[:, None]
        self._checksums = (
            zlib.crc32(choices.tobytes(), self._checksums[0]),
            zlib.crc32(results.probabilities[known].tobytes(), self._checksums[1]),
        )

    def state(self) -> Section:
        return Section(
            {"scored": self.scored, "correct": self.correct, "checksums": self._checksums},
            {"hits": self._hits, "likelihoods": self._likelihoods, "rejections": self._rejections},
        )

    @classmethod
    def from_state(cls, section: Section) -> "Scoreboard":
        facts, arrays = section
        board = cls()
        board.scored, board.correct = facts["scored"], facts["correct"]
        board._checksums = tuple(facts["checksums"])
        board._hits, board._likelihoods = arrays["hits"], arrays["likelihoods"]
        board._rejections = arrays["rejections"]
        return board
