"""Finds the records that a model's readings or --where may change, for the plain reader."""

import math
import re
from collections.abc import Iterable, Mapping

import numpy as np

from bodl.native.arrays import Flags, Int64s, Keys
from bodl.read.batch import Features, features_from_rows, keyed_features
from bodl.read.extractor import Extractor
from bodl.read.inputs import Inputs
from bodl.read.kinds import Kind
from bodl.read.readings import Reading, numbers_changed_below, read_as
from bodl_schemas.fields import INSIDE

_MOST_REMEMBERED = 2**16
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")
_PLAUSIBLE_MS = 10**11  # The year 1973. An earlier time may be a count of days, or 20240131.


class _Fields:
    """Some fields' readings, found by key."""

    def __init__(self, readings: Mapping[str, Reading], bounds: Mapping[str, float]) -> None:
        keys = features_from_rows([dict.fromkeys(readings, 0.0)]).keys
        order, names = np.argsort(keys).tolist(), list(readings)
        self._keys, self._readings = keys[order], [readings[names[at]] for at in order]
        self._bounds = np.array([bounds.get(names[at], 0.0) for at in order])
        self._is_changed: dict[int, bool] = {}  # By a category's key. It only saves time.

    def changed_rows(self, features: Features) -> Int64s:
        is_text = features.spans[:, 2] >= 0
        changed = [self._changed_texts(features, np.flatnonzero(is_text))]
        if self._bounds.any():
            places, is_known = self._find(features.keys)
            is_small = np.abs(features.values) < self._bounds[places]
            changed.append(np.flatnonzero(is_known & is_small))
        return np.searchsorted(features.starts, np.concatenate(changed), "right") - 1

    def _find(self, name_keys: Keys) -> tuple[Int64s, Flags]:
        places = np.searchsorted(self._keys, name_keys) % len(self._keys)
        return places, self._keys[places] == name_keys

    def _changed_texts(self, features: Features, entries: Int64s) -> Int64s:
        names = features.spans[entries]
        names[:, 2:] = -1
        name_keys = keyed_features(features.starts, np.empty(len(names)), names, features.text).keys
        places, is_known = self._find(name_keys)
        entries, places, is_changed = entries[is_known], places[is_known], self._is_changed
        if len(is_changed) > _MOST_REMEMBERED:
            is_changed.clear()
        keys = features.keys[entries].tolist()
        for at in [at for at, key in enumerate(keys) if key not in is_changed]:
            if keys[at] not in is_changed:
                start, end = features.spans[entries[at], 2:].tolist()
                text = str(features.text.data[start:end], "utf-8", "surrogatepass")
                is_changed[keys[at]] = (
                    bool(text) and read_as(self._readings[places[at]], text) != text
                )
        return entries[np.fromiter(map(is_changed.__getitem__, keys), np.bool_, len(keys))]


def _rows_with(features: Features, name: str, values: Iterable[str | None]) -> Int64s:
    """Those that surely have one of these values, as a category or as a whole number."""
    texts = [it for it in values if it is not None]
    wholes = [int(it) for it in texts if _WHOLE.fullmatch(it)]
    keys = features_from_rows([{name: 0}, *({name: it} for it in texts)]).keys
    has_number = (features.keys == keys[0]) & np.isin(features.values, wholes)
    entries = np.flatnonzero(np.isin(features.keys, keys[1:]) | has_number)
    return np.searchsorted(features.starts, entries, "right") - 1


class Misread:
    def __init__(self, plain: Extractor) -> None:
        features, entities, self._conditions = {}, {}, plain.events.conditions
        self._time: Reading | None = None
        for name, reading in plain.readings.items():
            kind, path = (plain.kind_reader and plain.kind_reader.kind_of(name)) or (Kind.CODE, "")
            if kind is Kind.TIME:
                self._time = reading
            elif kind is None:
                entities[path] = reading
            else:
                features[name] = reading
        # The compiled reader has a way of its own with the text in --numeric's fields.
        bounds = {
            name: math.inf
            if (reading.mark == "," or reading.kind == "dates") and plain.is_numeric(name)
            else numbers_changed_below(reading)
            for name, reading in features.items()
        }
        self._features = _Fields(features, bounds) if features else None
        self._entities = _Fields(entities, {}) if entities else None

    def rows(self, inputs: Inputs) -> Flags:
        """Of what the compiled reader gave."""
        is_misread = np.zeros(inputs.features.rows, np.bool_)
        if self._features:
            is_misread[self._features.changed_rows(inputs.features)] = True
        if self._entities and inputs.kinds:
            is_misread[self._entities.changed_rows(inputs.kinds.entity_ids)] = True
        if self._time and inputs.kinds:
            times_ms = inputs.kinds.times_ms
            is_misread |= (times_ms >= 0) & ((times_ms < _PLAUSIBLE_MS) | bool(self._time.pattern))
        for path, values in self._conditions.items():
            is_unsure = np.array(inputs.has_features)
            is_unsure[_rows_with(inputs.features, path.removeprefix(INSIDE), values)] = False
            is_misread |= is_unsure
        return is_misread
