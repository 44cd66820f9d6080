"""A batch of predictions, before it is encoded."""

from collections.abc import Sequence
from typing import NamedTuple

from bodl.learner.steps import NONE
from bodl.native.arrays import Floats, Int32s, Int64s
from bodl_schemas import Prediction


class Predictions(NamedTuple):
    """The fields of many Prediction records, a column each."""

    partitions: Int64s
    classes: Sequence[str]
    ids: list[str]  # Empty where there is none.
    labels: list[str | None]
    offsets: list[int]
    predicted: Int32s
    known_classes: Int32s
    probabilities: Floats
    model_steps: Int64s

    def record(self, index: int) -> Prediction:
        predicted, known = self.predicted[index], self.known_classes[index]
        probabilities = self.probabilities[index, :known].tolist()
        return {
            "id": self.ids[index] or None,
            "partition": int(self.partitions[index]),
            "offset": self.offsets[index],
            "prediction": None if predicted == NONE else self.classes[predicted],
            "probabilities": dict(zip(self.classes, probabilities, strict=False)),
            "label": self.labels[index],
            "model_step": int(self.model_steps[index]),
        }
