"""The fields of a record that a model has no input for, such as a misspelt or a quoted number."""

import numpy as np

from bodl.learner.learner import Learner
from bodl.read.batch import Features, number_key

_MOST_NAMED = 10


class UnknownFields:
    """A misspelt category is not found, as it cannot be told from a new value."""

    def __init__(self) -> None:
        self._known: set[int] = set()
        self._known_at = -1  # The model step. Only a label gives the model new inputs.

    def find(self, features: Features, learner: Learner) -> dict[int, list[str]]:
        """Their names, by row. A model that has learned nothing finds no fault."""
        if self._known_at > 0 and not self._entries(features):
            return {}
        if self._known_at != (step := learner.model_step):
            self._known = set(learner.model.vocabulary.columns["key"].tolist())
            self._known_at = step
        found: dict[int, list[str]] = {}
        for entry in self._entries(features) if step else ():
            names = found.setdefault(int(np.searchsorted(features.starts, entry, "right")) - 1, [])
            if len(names) < _MOST_NAMED:
                start, end = features.spans[entry, :2]
                names.append(str(features.text.data[start:end], "utf-8", "replace"))
        return found

    def _entries(self, features: Features) -> list[int]:
        known = self._known

        def is_or_was_number(entry: int) -> bool:
            start, end, category_start, _ = features.spans[entry].tolist()
            return category_start < 0 or number_key(features.text, start, end) in known

        keys = enumerate(features.keys.tolist())
        return [entry for entry, key in keys if key not in known and is_or_was_number(entry)]
