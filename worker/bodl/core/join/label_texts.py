"""The join knows a label by its hash. This keeps the texts."""

from collections.abc import Iterable, Sequence

import numpy as np

from bodl.core.join.sampling import id_key
from bodl.learner.numbers.estimates import numbers_of
from bodl.native.arrays import Int64s, Keys


class LabelTexts:
    def __init__(self) -> None:
        self._keys: dict[str | None, int] = {None: 0}
        self._texts: dict[int, str | None] = {0: None}

    def __len__(self) -> int:
        return len(self._texts)

    def keys(self, labels: Sequence[str | None]) -> Keys:
        try:
            return np.fromiter(map(self._keys.__getitem__, labels), np.uint64, len(labels))
        except KeyError:
            for label in {*labels} - self._keys.keys():
                key = self._keys[label] = id_key(f"={label}")  # Not even an empty one has key 0.
                self._texts[key] = label
            return self.keys(labels)

    def texts(self, keys: Keys) -> list[str | None]:
        return list(map(self._texts.__getitem__, keys.tolist()))

    def keep_only(self, keys: Iterable[int]) -> None:
        self._texts = {key: self._texts[key] for key in (0, *keys)}
        self._keys = {text: key for key, text in self._texts.items()}


class NumberTexts(LabelTexts):
    """A number's key is its own bits, turned over, so nothing need be kept."""

    def keys(self, labels: Sequence[str | None]) -> Keys:
        numbers = numbers_of(labels)
        return np.where(np.isnan(numbers), np.uint64(0), ~numbers.view(np.uint64))

    def texts(self, keys: Keys) -> list[str | None]:
        return [repr(it) if it == it else None for it in (~keys).view(np.float64).tolist()]


def lengths_of(texts: Sequence[str | None]) -> Int64s:
    return np.array([len(text) if text else 0 for text in texts], np.int64)
