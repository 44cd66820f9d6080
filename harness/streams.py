"""The benchmark streams as compact tables, from which batches of steps are cut."""

import functools
import hashlib
from array import array
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bodl.learner.steps import NONE, Steps
from bodl.paths import cache_dir
from bodl.read.batch import Features, features_from_rows
from bodl_producers import open_source

FOLDER = cache_dir() / "benchmarks"
_BATCH_ENTRIES = 50_000


@dataclass(frozen=True, eq=False)
class Stream:
    name: str
    number_names: list[str]
    numbers: np.ndarray  # [row, column]
    categories: list[tuple[str, str]]  # Each is a feature's name and one of its texts.
    codes: np.ndarray  # [row, column], into `categories`.
    labels: np.ndarray  # Of strings.

    @classmethod
    def of_numbers(cls, name: str, numbers: np.ndarray, labels: np.ndarray) -> "Stream":
        names = [f"x{column}" for column in range(numbers.shape[1])]
        no_codes = np.empty((len(numbers), 0), np.int32)
        return cls(name, names, numbers, [], no_codes, labels.astype(str))

    @classmethod
    def of_events(cls, name: str, events: Iterable[Mapping[str, Any]]) -> "Stream":
        """From events that all have the same features, none of them null."""
        numbers, codes, labels = array("d"), array("i"), []
        categories: dict[tuple[str, str], int] = {}
        for event in events:
            row = event["features"]
            if not isinstance(row, Mapping):
                row = {str(position): value for position, value in enumerate(row)}
            if not labels:
                texts = [key for key, value in row.items() if isinstance(value, str)]
                names = [key for key in row if key not in texts]
            numbers.extend(map(row.__getitem__, names))
            codes.extend(categories.setdefault((key, row[key]), len(categories)) for key in texts)
            labels.append(str(event["label"]))
        table = np.asarray(numbers).reshape(len(labels), len(names))
        if table.size and 0 <= table.min() <= table.max() < 256 and not (table % 1).any():
            table = table.astype(np.uint8)
        code_table = np.asarray(codes).reshape(len(labels), len(texts))
        return cls(name, names, table, list(categories), code_table, np.array(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Stream":
        parts = {name: getattr(self, name)[rows] for name in ("numbers", "codes", "labels")}
        return replace(self, **parts)

    @functools.cached_property
    def classes(self) -> list[str]:
        """In order of appearance, as a learner numbers them."""
        return list(dict.fromkeys(self.labels.tolist()))

    @functools.cached_property
    def truth(self) -> np.ndarray:
        """Each row's label, as an index into `classes`."""
        indexes = {name: index for index, name in enumerate(self.classes)}
        return np.array([indexes[label] for label in self.labels.tolist()], np.int32)

    @functools.cached_property
    def _vocabulary(self) -> Features:
        rows = [dict.fromkeys(self.number_names, 0.0), *({k: v} for k, v in self.categories)]
        return features_from_rows(rows)

    def features(self, start: int = 0, end: int | None = None) -> Features:
        numbers, codes = self.numbers[start:end], self.codes[start:end]
        width = len(self.number_names)
        words = np.hstack((np.broadcast_to(np.arange(width), numbers.shape), width + codes))
        return Features(
            np.arange(len(words) + 1, dtype=np.int64) * words.shape[1],
            self._vocabulary.keys.take(words.ravel()),
            np.hstack((numbers, np.ones(codes.shape))).ravel(),
            self._vocabulary.spans.take(words.ravel(), axis=0),
            self._vocabulary.text,
        )

    def batches(self, delay: int = 0) -> Iterator[Steps]:
        """The steps of a test-then-train run, in which label i follows prediction i + delay."""
        size = min(1000, max(1, _BATCH_ENTRIES // (self.numbers.shape[1] + self.codes.shape[1])))
        for start in range(0, len(self), size):
            end = min(start + size, len(self))
            features = self.features(start, end)
            if not delay:
                yield Steps.in_order(features, self.labels[start:end].tolist())
                continue
            records = np.arange(start, end).repeat(2) - np.tile([0, delay], end - start)
            learns = np.tile([False, True], end - start)[records >= 0]
            records = records[records >= 0]
            labels = np.where(learns, self.labels[records].astype(object), None).tolist()
            rows = np.where(learns, NONE, records - start)
            yield Steps(features, rows, labels, records % (delay + 1))

    def rows(self) -> Iterator[dict[str, Any]]:
        for numbers, codes in zip(self.numbers, self.codes, strict=True):
            row = dict(zip(self.number_names, numbers.astype(float).tolist(), strict=True))
            yield row | dict(self.categories[code] for code in codes)

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for part in (self.numbers, self.codes, self.truth):
            digest.update(part.tobytes())
        return digest.hexdigest()[:12]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{id(self)}.npz")
        np.savez(unfinished, **{name: getattr(self, name) for name in self.__dataclass_fields__})
        unfinished.replace(path)

    @classmethod
    def read(cls, path: Path) -> "Stream":
        with np.load(path) as saved:
            return cls(
                str(saved["name"]),
                saved["number_names"].tolist(),
                saved["numbers"],
                [tuple(pair) for pair in saved["categories"].tolist()],
                saved["codes"],
                saved["labels"],
            )


@functools.cache
def load(name: str) -> Stream:
    """A benchmark dataset, exactly as `bodl evaluate NAME` reads it. Parsed once, then cached."""
    path = FOLDER / "streams" / f"{name}.npz"
    if not path.exists():
        Stream.of_events(name, open_source(name)).save(path)
    return Stream.read(path)
