"""Finds the records that a model's readings or --where may change, for the plain reader."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from bodl.native.arrays import Flags, Int64s, Keys
from bodl.read.batch import Features, features_from_rows, keyed_features
from bodl.read.codec.fast.reader import Read
from bodl.read.extractor import Extractor
from bodl.read.inputs import Inputs
from bodl.read.kinds import Kind
from bodl.read.readings import Reading, numbers_changed_below, read_as
from bodl_schemas.fields import ENVELOPE, INSIDE, MOST_LEFT_OUT
from bodl_schemas.layout import InputLayout

_MOST_REMEMBERED = 2**16
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,14}")
_PLAUSIBLE_MS = 10**11  # The year 1973. An earlier time may be a count of days, or 20240131.
_Test = Callable[[str], bool]


class _Fields:
    """Finds the rows in which a field's text passes its test, or its number is below its bound."""

    def __init__(self, tests: Mapping[str, _Test], bounds: Mapping[str, float]) -> None:
        keys = features_from_rows([dict.fromkeys(tests, 0.0)]).keys
        order, names = np.argsort(keys).tolist(), list(tests)
        self._keys, self._tests = keys[order], [tests[names[at]] for at in order]
        self._bounds = np.array([bounds.get(names[at], 0.0) for at in order])
        self._passes: dict[int, bool] = {}  # By a category's key. It only saves time.

    def rows(self, features: Features) -> Int64s:
        is_text = features.spans[:, 2] >= 0
        found = [self._passing_texts(features, np.flatnonzero(is_text))]
        if self._bounds.any():
            places, is_known = self._find(features.keys)
            is_small = np.abs(features.values) < self._bounds[places]
            found.append(np.flatnonzero(is_known & is_small))
        return np.searchsorted(features.starts, np.concatenate(found), "right") - 1

    def _find(self, name_keys: Keys) -> tuple[Int64s, Flags]:
        places = np.searchsorted(self._keys, name_keys) % len(self._keys)
        return places, self._keys[places] == name_keys

    def _passing_texts(self, features: Features, entries: Int64s) -> Int64s:
        names = features.spans[entries]
        names[:, 2:] = -1
        name_keys = keyed_features(features.starts, np.empty(len(names)), names, features.text).keys
        places, is_known = self._find(name_keys)
        entries, places, passes = entries[is_known], places[is_known], self._passes
        if len(passes) > _MOST_REMEMBERED:
            passes.clear()
        keys = features.keys[entries].tolist()
        for at in [at for at, key in enumerate(keys) if key not in passes]:
            if keys[at] not in passes:
                start, end = features.spans[entries[at], 2:].tolist()
                text = str(features.text.data[start:end], "utf-8", "surrogatepass")
                passes[keys[at]] = bool(text) and self._tests[places[at]](text)
        return entries[np.fromiter(map(passes.__getitem__, keys), np.bool_, len(keys))]


def _changes(reading: Reading, text: str) -> bool:
    return bool(read_as(reading, text) != text)


def _refuses(layout: InputLayout, path: str, text: str) -> bool:
    return not layout.allows(path, text)


def _changed_by(readings: Mapping[str, Reading], bounds: Mapping[str, float]) -> _Fields | None:
    tests = {name: functools.partial(_changes, it) for name, it in readings.items()}
    return _Fields(tests, bounds) if tests else None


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
        self._features, self._entities = _changed_by(features, bounds), _changed_by(entities, {})
        refusals = {  # A code's text may have been respelled.
            path.removeprefix(INSIDE): functools.partial(_refuses, plain.events, path)
            for path in self._conditions
            if not path.startswith(INSIDE)
            and not (plain.kind_reader and plain.kind_reader.kind_of(path))
        }
        self._refused = _Fields(refusals, {}) if refusals else None

    def _is_shadowed(self, read: Read) -> bool:
        """Whether --where may mean a field beside `features`, and not its namesake inside."""
        return len(read.left_out) >= MOST_LEFT_OUT or any(
            it in self._conditions for it in read.left_out
        )

    def passed_over(self, inputs: Inputs) -> Flags:
        """The events that --where surely leaves out. One with a label may be a late label."""
        is_passed = np.zeros(inputs.features.rows, np.bool_)
        # A field inside `features` has the name of one beside it.
        if self._refused and ENVELOPE.encode() not in inputs.features.text.tobytes():
            rows = self._refused.rows(inputs.features).tolist()
            is_passed[[row for row in rows if inputs.labels[row] is None]] = True
        return is_passed

    def rows(self, read: Read) -> Flags:
        inputs = read.inputs
        is_misread = np.zeros(inputs.features.rows, np.bool_)
        if self._features:
            is_misread[self._features.rows(inputs.features)] = True
        if self._entities and inputs.kinds:
            is_misread[self._entities.rows(inputs.kinds.entity_ids)] = True
        if self._time and inputs.kinds:
            times_ms = inputs.kinds.times_ms
            is_misread |= (times_ms >= 0) & ((times_ms < _PLAUSIBLE_MS) | bool(self._time.pattern))
        for path, values in self._conditions.items():
            is_unsure = np.array(inputs.has_features)
            if not self._is_shadowed(read):
                is_unsure[_rows_with(inputs.features, path.removeprefix(INSIDE), values)] = False
            is_misread |= is_unsure
        return is_misread
