"""Samples the first records that a task is shown. Nothing here is stored or changes a result."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bodl.read.batch import Features
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.input_reader import InputReader
from bodl.read.inputs import Inputs
from bodl.read.merge import Batch
from bodl.read.settings import FieldMapping
from bodl_producers.profile.findings import examine, warnings_of
from bodl_producers.profile.join_ids import Rival, rival_id
from bodl_producers.profile.keys import follows_key
from bodl_producers.profile.sample import Sample, Value

_MOST_ROWS, _MOST_CELLS = 5_000, 40_000
_MOST_NUMBERS = 40  # Of one row, so that a wide stream's sample has rows enough.
_MOST_LATE_LABELS = 20_000  # Looked at for those that belong to the sample.
_MOST_KEYS, _LONGEST_KEY = 2_000, 256


class FieldWatch:
    """`settled` are the paths that the user has given a kind or --numeric."""

    def __init__(self, settled: Sequence[str]) -> None:
        self._settled = settled
        self._sample: Sample | None = Sample(_MOST_ROWS, _MOST_CELLS)
        self._labels_left = _MOST_LATE_LABELS
        self._examined_at = 0
        self._warnings: dict[str, str] = {}

    def look_at(self, inputs: Inputs) -> None:
        sample = self._sample
        if sample is None or self._is_complete(sample):
            return
        records = zip(inputs.ids, inputs.has_features, inputs.labels, strict=True)
        for row, (identifier, is_event, label) in enumerate(records):
            if is_event and sample.rows_left:
                sample.add_event(identifier, _fields(inputs.features, row), label)
            elif not is_event and label is not None and self._labels_left:
                sample.add_label(identifier, label)
                self._labels_left -= 1
        if not sample.rows_left:  # Or a stream with no late labels would be searched for ever.
            self._labels_left = max(self._labels_left - sum(inputs.has_features) // 10, 0)

    def _is_complete(self, sample: Sample) -> bool:
        return not sample.rows_left and not (sample.awaits_labels and self._labels_left)

    def warnings(self) -> dict[str, str]:
        """The sample is examined again as it grows by a tenth, and let go of once complete."""
        if (sample := self._sample) is not None:
            size, is_complete = sample.rows + sample.labelled_rows, self._is_complete(sample)
            if is_complete or size > 1.1 * self._examined_at:
                self._warnings = warnings_of(examine(sample), self._settled)
                self._examined_at = size
            if is_complete:
                self._sample = None
        return self._warnings


def _fields(features: Features, row: int) -> Iterator[tuple[str, Value]]:
    start, end = features.starts[row : row + 2].tolist()
    spans, values, text = features.spans[start:end], features.values[start:end], features.text.data
    if end - start > _MOST_NUMBERS:
        is_number = spans[:, 2] < 0
        kept = ~is_number | (is_number.cumsum() <= _MOST_NUMBERS)
        spans, values = spans[kept], values[kept]
    for (name_start, name_end, start, end), value in zip(
        spans.tolist(), values.tolist(), strict=True
    ):
        name = str(text[name_start:name_end], "utf-8", "replace")
        yield name, value if start < 0 else str(text[start:end], "utf-8", "replace")


class KeyWatch:
    """Finds the entity fields whose events do not keep to one key."""

    def __init__(self) -> None:
        self._pairs: dict[str, list[tuple[str, bytes | None]]] = {}
        self._events_left = _MOST_KEYS
        self._split: list[str] | None = []

    def look_at(self, inputs: Inputs, keys: Sequence[bytes | None]) -> None:
        if inputs.kinds is None or not self._events_left:
            return
        rows = [row for row, is_event in enumerate(inputs.has_features) if is_event]
        for row in rows[: self._events_left]:
            key = keys[row] and (keys[row] or b"")[:_LONGEST_KEY]
            for name, entity in _fields(inputs.kinds.entity_ids, row):
                if entity:
                    self._pairs.setdefault(name, []).append((str(entity)[:_LONGEST_KEY], key))
            self._events_left -= 1
            self._split = None

    def split_entities(self) -> list[str]:
        if self._split is None:
            self._split = [name for name, it in self._pairs.items() if follows_key(it) is False]
        return self._split


class LabelIdWatch:
    """Finds labels whose id is their own, while another of their fields names the event."""

    def __init__(self, reader: InputReader, fields: FieldMapping) -> None:
        self._reader, self._id_field = reader, fields.id_field
        self._rival: Rival | None = None
        self._records: tuple[list[Any], list[Any]] = [], []  # The first events, the first labels.
        self._values_left = [0, 0] if fields.label_id_field else [_MOST_CELLS, _MOST_CELLS // 10]
        self._judged = 0

    def look_at(self, batch: Batch) -> None:
        for side, records in enumerate(self._records):
            if self._values_left[side] > 0:
                positions = np.flatnonzero(batch.all_sides == side).tolist()
                with contextlib.suppress(RegistryUnavailable):
                    for leaves in self._reader.described(batch, positions):
                        records.append(leaves)
                        self._values_left[side] -= len(leaves) + 1
                        if self._values_left[side] <= 0:
                            break

    def warning(self, *, if_sure: bool = False) -> str | None:
        if (count := len(self._records[1])) > 1.1 * self._judged:
            self._judged, self._rival = count, rival_id(*self._records, self._id_field)
        rival = self._rival
        return rival.sentence(self._id_field) if rival and (rival.is_sure or not if_sure) else None
