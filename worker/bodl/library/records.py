"""From the records that a program gives to features, by the rules that hold on a topic."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from bodl.errors import BodlError
from bodl.library.layouts import Layouts, are_the_same, signature_of
from bodl.library.values import is_null, is_sequence, plain, warn_caller
from bodl.read.batch import FeatureRow, Features, features_from_matrix
from bodl.read.extractor import Extracted, Extractor, gather
from bodl.read.inputs import Inputs
from bodl.read.readings import Readings, numbers_changed_below
from bodl.read.settings import DEEPEST, FieldKinds, FieldMapping, Limits
from bodl_producers.formats.parquet import arrow_records
from bodl_schemas.fields import ENVELOPE, INSIDE, WORDS, matches
from bodl_schemas.rejection import Rejection, RejectionCause
from bodl_schemas.times import seconds_in

_BATCH_VALUES = 100_000
_WATCHED_TEXTS = 20_000  # Only the first so many are looked at, which bounds time and memory.
_MANY_NUMBERS = 30  # Different ones. Fewer may well be codes.
_LIMITS = Limits(max_depth=DEEPEST, max_features=sys.maxsize)
_NO_FEATURES = Extracted("", {}, None)


class ValueReader:
    """Gives events with no id and no label, as the caller passes those apart."""

    def __init__(self, kinds: FieldKinds, fields: FieldMapping, readings: Readings) -> None:
        self.by_position = False  # Whether the last record had its values in order, without names.
        fields = readings.added_to(fields)
        for role, name in (("id_field", "id"), ("label_field", "label")):
            if matches(
                (*kinds.paths, *fields.numeric), name
            ):  # The caller says that it is neither.
                fields = replace(fields, **{role: f"no {name}"})  # type: ignore[arg-type]
        self._extractor = extractor = Extractor(fields, _LIMITS, kinds, readings.by_field)
        extractor.roles.convert, extractor.roles.max_path_length = plain, sys.maxsize
        self._codes, self._words = kinds.categorical, {} if fields.literal else WORDS
        self._texts_to_watch = _WATCHED_TEXTS
        self._numbers_as_text: defaultdict[str, set[str]] = defaultdict(set)
        # The shortcuts take every number as it is.
        changes_numbers = any(map(numbers_changed_below, extractor.readings.values()))
        self._has_shortcuts, self._layouts = not (kinds or changes_numbers), Layouts()
        self.latest: tuple[list[Any], Inputs] | None = None

    def is_no_label(self, label: Any) -> bool:
        if isinstance(label, str):
            return not label or self._words.get(label.lower(), label) is None
        return is_null(label) or (isinstance(label, float | np.floating) and math.isnan(label))

    def batches(self, X: Any) -> list[Inputs]:
        X = _records(X)
        if not (self._has_shortcuts and _is_matrix(X)):
            return [self.read(X)]
        self.by_position = True
        rows = max(1, _BATCH_VALUES // max(1, X.shape[1]))
        return [_events(features_from_matrix(X[at : at + rows])) for at in range(0, len(X), rows)]

    def read(self, records: Iterable[FeatureRow]) -> Inputs:
        return gather(map(self._extract, records), self._extractor.kind_reader)

    def read_one(self, x: FeatureRow) -> Inputs:
        """`read([x])`. A record is mostly learned just after it is predicted, and is read once."""
        if type(x) is not dict:
            return self.read([x])
        items = [*x, *x.values()]
        if self.latest and are_the_same(items, self.latest[0]):
            self.by_position = False
            return self.latest[1]
        inputs = self._read_by_layout(x) if self._has_shortcuts else self.read([x])
        self.latest = items, inputs
        return inputs

    def _read_by_layout(self, x: dict[str, Any]) -> Inputs:
        """It is quicker for a flat record that is laid out like an earlier one."""
        if layout := self._layouts.get(signature_of(x)):
            try:
                features = layout.features(x)
            except OverflowError:
                return self.read([x])
            self.by_position = False
            self._texts_to_watch -= layout.texts
            return Inputs(features, [True], [""], [None], {})
        inputs = gather([extracted := self._extract(x)])
        self._layouts.add(x, extracted.features or {}, inputs.features)
        return inputs

    def read_after(self, blanks: int, *x: FeatureRow) -> Inputs:
        """Blank rows for so many labels, and then any one record."""
        if self._extractor.kind_reader or not x:
            rows = [_NO_FEATURES] * blanks + [*map(self._extract, x)]
            return gather(rows, self._extractor.kind_reader)
        starts, keys, values, spans, text = self.read_one(*x).features
        return _events(
            Features(np.array([0] * blanks + starts.tolist()), keys, values, spans, text)
        )

    def _extract(self, x: Any) -> Extracted:
        self.by_position = not hasattr(x, "items")  # A pandas row has names.
        if self.by_position and not (type(x) is list or is_sequence(x)):
            raise BodlError(
                f"A record is {x!r:.60}. Give a mapping of names to values, or a sequence of "
                "numbers."
            )
        # The id and the label come apart from the record, so its own are not even checked.
        record = dict(enumerate(x) if self.by_position else x.items())
        for name in (self._extractor.roles.id_field, self._extractor.roles.label_field):
            record.pop(name, None)
        if ENVELOPE in record:
            record[ENVELOPE] = plain(record[ENVELOPE])
        try:
            extracted = self._extractor.extract(record, None, label_only=False)
        except Rejection as rejection:
            if rejection.reason is RejectionCause.EMPTY:
                return _NO_FEATURES
            cause = rejection.message.partition(". ")[0]
            raise BodlError(f"{cause}. Give a record of plain named values.") from None
        if left_out := sorted(self._extractor.left_out):
            self._extractor.left_out.clear()
            warn_caller(
                f"The record has a field 'features', as bodl's own events do, so {left_out} "
                "beside it are left out. Put them inside it, or give it another name."
            )
        if self._texts_to_watch > 0:
            self._watch(extracted.features or {})
        return Extracted("", extracted.features or {}, None, extracted.kinds)

    def _watch(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if type(value) is not str:
                continue
            self._texts_to_watch -= 1
            number = seconds_in(value[:100])
            if number is None or matches(self._codes, name, INSIDE + name):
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


def _events(features: Features) -> Inputs:
    rows = features.rows
    return Inputs(features, [True] * rows, [""] * rows, [None] * rows, {})


def _is_matrix(X: Any) -> bool:
    return isinstance(X, np.ndarray) and X.dtype.kind in "biuf"


def category_columns(X: Any) -> list[str]:
    """Those of a pandas data frame that are of the type `category`, and do not hold text."""
    if not (hasattr(X, "select_dtypes") and hasattr(X, "columns")):
        return []
    return [
        str(name)
        for name, it in X.dtypes.items()
        if it.name == "category" and it.categories.dtype.kind in "iuf"
    ]


def _records(X: Any) -> Any:
    """A 2-D array of numbers, or something that gives records."""
    if hasattr(X, "to_dicts"):  # Polars.
        X = X.to_dicts()
    elif hasattr(X, "to_pylist"):  # Arrow.
        X = arrow_records(X) if hasattr(X, "schema") else X.to_pylist()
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
