"""A batch of predictions, before it is encoded."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bodl.core.target import CLASS, Target
from bodl.native.arrays import Floats, Int32s, Int64s


class Predictions(NamedTuple):
    """The fields of many Prediction or Estimate records, a column each."""

    partitions: Int64s
    classes: Sequence[str]
    ids: list[str]  # Empty where there is none.
    labels: list[str | None]
    offsets: list[int]
    predicted: Int32s
    known_classes: Int32s
    probabilities: Floats
    model_steps: Int64s
    target: Target = CLASS

    def record(self, index: int) -> dict[str, Any]:
        known = self.probabilities[index, : self.known_classes[index]].tolist()
        return {
            "id": self.ids[index] or None,
            "partition": int(self.partitions[index]),
            "offset": self.offsets[index],
            **self.target.answer(self.predicted[index], known, self.classes),
            "label": self.target.label(self.labels[index]),
            "model_step": int(self.model_steps[index]),
        }
