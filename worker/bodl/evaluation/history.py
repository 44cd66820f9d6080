"""How an evaluation went over time. As the stream grows the record gets coarser, not longer."""

import numpy as np

from bodl.native.arrays import Doubles, Flags, Floats, Int64s

_SPANS = 512
_MOST_WEIGHTS = 256


class History:
    def __init__(self) -> None:
        self.span_rows = 1
        self.weights: list[tuple[int, list[float]]] = []  # Rows so far, and the hedge by depth.
        self._totals = np.zeros((3, _SPANS))  # By span: scored, right, right by no change.

    def add(
        self, rows: Int64s, right: Flags | Doubles, right_by_no_change: Flags | Doubles
    ) -> None:
        while len(rows) and rows.max() >= self.span_rows * _SPANS:
            halved = self._totals[:, 0::2] + self._totals[:, 1::2]
            self._totals = np.hstack([halved, np.zeros_like(halved)])
            self.span_rows *= 2
        for total, counted in zip(self._totals, (None, right, right_by_no_change), strict=True):
            total += np.bincount(rows // self.span_rows, counted, _SPANS)

    def add_weights(self, rows: int, weights: Floats) -> None:
        """The last entry is always the latest. One too close to its predecessor makes way."""
        if len(self.weights) > 1 and rows - self.weights[-2][0] < rows / _MOST_WEIGHTS:
            self.weights.pop()
        self.weights.append((rows, weights.tolist()))
        if len(self.weights) > 2 * _MOST_WEIGHTS:
            del self.weights[1:-1:2]

    def rolling(self, spans: int) -> tuple[Int64s, Doubles, Doubles]:
        """The row at each span's end, and both accuracies over the last `spans` of them."""
        summed = np.cumsum(self._totals, axis=1)
        summed[:, spans:] -= summed[:, :-spans].copy()
        used = np.flatnonzero(self._totals[0])
        scored, right, right_by_no_change = summed[:, used]
        return (used + 1) * self.span_rows, right / scored, right_by_no_change / scored
