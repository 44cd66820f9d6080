"""From the records that a program gives to features, by the rules that hold on a topic."""

import functools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.errors import BodlError
from bodl.library.layouts import Layouts, signature_of
from bodl.library.values import is_sequence, plain, warn_caller
from bodl.read.batch import FeatureRow, Features, features_from_matrix, features_from_rows
from bodl.read.extractor import read_text_values, without_texts
from bodl.read.kinds import KindColumns, KindReader
from bodl.read.readings import Readings, numbers_changed_below, read_as_trained
from bodl.read.settings import DEEPEST, FieldKinds
from bodl_schemas.fields import ENVELOPE, INSIDE, WORDS, FieldRoles, matches
from bodl_schemas.rejection import Rejection
from bodl_schemas.times import seconds_in

_BATCH_VALUES = 100_000
_WATCHED_TEXTS = 20_000  # Only the first so many are looked at, which bounds time and memory.
_MANY_NUMBERS = 30  # Different ones. Fewer may well be codes.


class ReadValues(NamedTuple):
    features: Features
    kinds: KindColumns | None = None


class ValueReader:
    """`literal` is for a model of format version 1: records are flat, and text is as it stands."""

    def __init__(self, kinds: FieldKinds, numeric: Sequence[str], *, literal: bool) -> None:
        self.literal = literal
        self.by_position = False  # Whether the last record had its values in order, without names.
        self._kinds = KindReader(kinds) if kinds else None
        self._roles = FieldRoles(
            label_field=None,
            id_field=None,
            features=(),
            ignore=(),
            wanted=kinds.paths,
            max_depth=DEEPEST,
            max_features=sys.maxsize,
            max_path_length=sys.maxsize,
            in_file=True,
            convert=plain,
        )
        self._is_numeric = _matcher(numeric) if numeric else None
        self._is_code = _matcher(kinds.categorical)
        self._texts_to_watch = _WATCHED_TEXTS
        self._numbers_as_text: defaultdict[str, set[str]] = defaultdict(set)
        self.use(Readings())

    def use(self, readings: Readings) -> None:
        """Those of a model that was trained elsewhere."""
        self.readings, self._by_field = readings, without_texts(readings.by_field, self._kinds)
        # The shortcuts take every number as it is.
        self._has_shortcuts = not (
            self._kinds or any(map(numbers_changed_below, self._by_field.values()))
        )
        self._layouts = Layouts()

    def batches(self, X: Any) -> list[ReadValues]:
        X = _records(X)
        if not (self._has_shortcuts and _is_matrix(X)):
            return [self.read(X)]
        self.by_position = True
        rows = max(1, _BATCH_VALUES // max(1, X.shape[1]))
        return [
            ReadValues(features_from_matrix(X[at : at + rows])) for at in range(0, len(X), rows)
        ]

    def read(self, records: Iterable[FeatureRow]) -> ReadValues:
        return self._read_fields(list(map(self._fields, records)))

    def read_one(self, x: FeatureRow) -> ReadValues:
        """`read([x])`, which is quicker for a flat record that is laid out like an earlier one."""
        if type(x) is not dict or not self._has_shortcuts:
            return self.read([x])
        if layout := self._layouts.get(signature_of(x)):
            try:
                features = layout.features(x)
            except OverflowError:
                return self.read([x])
            self.by_position = False
            self._texts_to_watch -= layout.texts
            return ReadValues(features)
        fields = self._fields(x)
        rows = self._read_fields([fields])
        self._layouts.add(x, fields, rows.features)
        return rows

    def _read_fields(self, rows: list[dict[Any, Any]]) -> ReadValues:
        if self._by_field:
            for row in rows:
                read_as_trained(row, self._by_field)
        if self.literal:
            return ReadValues(features_from_rows(rows))
        kinds = self._kinds
        columns = kinds.columns(list(map(kinds.take, rows))) if kinds else None
        for row in rows:
            read_text_values(row, WORDS, self._is_numeric)
            if self._texts_to_watch > 0:
                self._watch(row)
        return ReadValues(features_from_rows(rows), columns)

    def _fields(self, x: Any) -> dict[Any, Any]:
        self.by_position = not hasattr(x, "items")  # A pandas row has names.
        if self.by_position and not (type(x) is list or is_sequence(x)):
            raise BodlError(
                f"A record is {x!r:.60}. Give a mapping of names to values, or a sequence of "
                "numbers."
            )
        record = x if type(x) is dict else dict(enumerate(x) if self.by_position else x.items())
        if self.literal:
            return dict(record)
        try:
            if ENVELOPE not in record or not isinstance(plain(record[ENVELOPE]), dict | list):
                return _all_features(self._roles.flatten(record))
            features = self._roles.split(record)[1] or {}
        except Rejection as rejection:
            cause = rejection.message.partition(". ")[0]
            raise BodlError(f"{cause}. Give a flatter record.") from None
        if self._roles.left_out and (left_out := sorted(self._roles.left_out - {"id", "label"})):
            self._roles.left_out.clear()
            warn_caller(
                f"The record has a field 'features', as bodl's own events do, so {left_out} "
                "beside it are left out. Put them inside it, or give it another name."
            )
        return features

    def _watch(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if type(value) is not str:
                continue
            self._texts_to_watch -= 1
            if self._is_code(name) or (number := seconds_in(value[:100])) is None:
                continue
            seen = self._numbers_as_text[name]
            if len(seen) < _MANY_NUMBERS and math.isfinite(number):
                seen.add(value[:100])
                if len(seen) == _MANY_NUMBERS:
                    warn_caller(
                        f"The feature {name!r} has numbers or dates as text, such as "
                        f"{value!r:.60}, so each value is a category of its own. Convert them, or "
                        f"pass numeric=[{name!r}]. If they are codes, pass categorical=[{name!r}]."
                    )


def _all_features(leaves: dict[str, Any]) -> dict[str, Any]:
    """Whatever their names. They drop the prefix `features.`, unless two would then clash."""
    return {
        path if (name := path.removeprefix(INSIDE)) in leaves else name: value
        for path, value in leaves.items()
    }


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    return functools.lru_cache(maxsize=4096)(lambda name: matches(patterns, name, INSIDE + name))


def _is_matrix(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf"


def _records(X: Any) -> Any:
    """A 2-D array of numbers, or something that gives records."""
    if hasattr(X, "to_dicts"):  # Polars.
        X = X.to_dicts()
    elif hasattr(X, "to_dict") and hasattr(X, "columns"):  # pandas.
        X = X.astype(object).where(X.notna(), None).to_dict("records")
    if _is_matrix(X) and X.ndim != 2:
        raise BodlError(f"The array has {X.ndim} dimensions. Give 2: a row per record.")
    if not is_sequence(X):
        raise BodlError(
            f"X is of type {type(X).__name__}. Give a list of records, a 2-D array or a data "
            "frame. For a single record, use predict_one or learn_one."
        )
    return X
