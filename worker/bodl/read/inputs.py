"""A batch of decoded records, and why some of them could not be used."""

from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Doubles, Int64s
from bodl.read.batch import Features
from bodl.read.kinds import KindColumns
from bodl_schemas.rejection import Rejection as Rejection
from bodl_schemas.rejection import RejectionCause as RejectionCause

# These keep a prediction, which repeats the key and the id and names every class, in one message.
MAX_KEY_BYTES = 64 * 2**10
MAX_ID_BYTES = 1024
MAX_CLASS_BYTES = 512
MAX_ESCAPED_CLASS_BYTES = 900  # In JSON, where a quote takes 2 bytes and a control character 6.


class Joined(NamedTuple):
    """What side inputs add to each record. It is no part of an event's content."""

    fields: Features  # Of tables. They enter history, as the event's own do.
    context: Features


class Inputs(NamedTuple):
    """One entry per record. A rejected record has neither features nor a label."""

    features: Features  # Row i is record i's.
    has_features: list[bool]  # True even if all of them are null.
    ids: list[str]  # Empty where there is none. Ids and labels never hold a NUL.
    labels: list[str | None]
    rejected: dict[int, Rejection]
    kinds: KindColumns | None = None  # For a model that has field kinds.
    weights: Doubles | None = None  # NaN for a record that has none. None if no record has one.
    joined: Joined | None = None

    def taken(self, rows: Int64s) -> "Inputs":
        """These records, in ascending order. One may stand several times."""
        has_features, ids, labels = ([it[row] for row in rows.tolist()] for it in self[1:4])
        rejected = {int(rows.searchsorted(at)): it for at, it in self.rejected.items()}
        kinds = self.kinds and KindColumns._make(_rows_of(it, rows) for it in self.kinds)
        joined = self.joined and Joined._make(_rows_of(it, rows) for it in self.joined)
        weights = None if self.weights is None else self.weights[rows]
        features = _rows_of(self.features, rows)
        return Inputs(features, has_features, ids, labels, rejected, kinds, weights, joined)

    def spread(self, positions: Int64s, count: int, blank: "Inputs") -> "Inputs":
        """These records at ascending positions among `count`. The others are the one `blank`."""
        rows, kinds = np.zeros(count, np.int64), blank.kinds
        kinds = kinds and KindColumns._make(_rows_of(it, rows) for it in kinds)
        features = _rows_of(blank.features, rows)
        blanks = Inputs(features, [False] * count, [""] * count, [None] * count, {}, kinds)
        return blanks.patched(positions.tolist(), self) if len(positions) else blanks

    def patched(self, positions: list[int], patch: "Inputs") -> "Inputs":
        """These inputs with their blank records, at ascending positions, filled in."""
        if len(positions) == len(self.ids):
            return patch
        has_features, ids, labels = list(self.has_features), list(self.ids), list(self.labels)
        for index, position in enumerate(positions):
            has_features[position] = patch.has_features[index]
            ids[position], labels[position] = patch.ids[index], patch.labels[index]
        rejected = {positions[index]: rejection for index, rejection in patch.rejected.items()}
        features = _with_rows(self.features, positions, patch.features)
        kinds = self.kinds and patch.kinds and _with_kinds(self.kinds, positions, patch.kinds)
        weights = self.weights
        if patch.weights is not None:
            weights = np.full(len(ids), np.nan) if weights is None else weights.copy()
            weights[positions] = patch.weights
        return Inputs(features, has_features, ids, labels, self.rejected | rejected, kinds, weights)


def _rows_of(column: Any, rows: Int64s) -> Any:
    if not isinstance(column, Features):
        return column[rows]
    lengths = np.diff(column.starts)[rows]
    starts = np.append(0, lengths.cumsum())
    entries = np.arange(starts[-1]) + (column.starts[rows] - starts[:-1]).repeat(lengths)
    return Features(
        starts, column.keys[entries], column.values[entries], column.spans[entries], column.text
    )


def _with_kinds(kinds: KindColumns, blank_rows: list[int], patch: KindColumns) -> KindColumns:
    times_ms, keys, hours = kinds.times_ms.copy(), kinds.entity_keys.copy(), kinds.hours.copy()
    hours[blank_rows] = patch.hours
    times_ms[blank_rows], keys[blank_rows] = patch.times_ms, patch.entity_keys
    # Even a blank row has an entry for each entity field.
    ids, filled = kinds.entity_ids, patch.entity_ids
    entries = np.arange(keys.size).reshape(keys.shape)[blank_rows].ravel()
    id_keys, spans = ids.keys.copy(), ids.spans.copy()
    id_keys[entries], spans[entries] = filled.keys, filled.spans + len(ids.text)
    ids = ids._replace(keys=id_keys, spans=spans, text=np.concatenate([ids.text, filled.text]))
    return KindColumns(times_ms, ids, keys, _with_rows(kinds.texts, blank_rows, patch.texts), hours)


def _with_rows(features: Features, empty_rows: list[int], patch: Features) -> Features:
    if not len(patch.keys):
        return features
    added = np.zeros(len(features.starts), np.int64)
    added[1:][empty_rows] = np.diff(patch.starts)
    if not len(features.keys):
        return patch._replace(starts=added.cumsum())
    places = np.repeat(features.starts[:-1], added[1:])
    spans = np.where(patch.spans >= 0, patch.spans + len(features.text), patch.spans)
    return Features(
        features.starts + added.cumsum(),
        np.insert(features.keys, places, patch.keys),
        np.insert(features.values, places, patch.values),
        np.insert(features.spans, places, spans, axis=0),
        np.concatenate([features.text, patch.text]),
    )
