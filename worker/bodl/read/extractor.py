"""Finding the id, the features and the label in a decoded record of anybody's design."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bodl.read.batch import FeatureValue, features_from_rows
from bodl.read.codec.keys import key_text
from bodl.read.inputs import (
    MAX_CLASS_BYTES,
    MAX_ESCAPED_CLASS_BYTES,
    MAX_ID_BYTES,
    Inputs,
    Rejection,
    RejectionCause,
)
from bodl.read.kinds import Kind, KindReader, KindValues
from bodl.read.readings import Reading, read_as_trained
from bodl.read.settings import KEY_AS_ID, FieldKinds, FieldMapping, Limits
from bodl.read.weights import WeightReader
from bodl_schemas import canonical_class, canonical_id
from bodl_schemas.fields import ENVELOPE, INSIDE, SCALARS, WORDS, FieldRoles, matches
from bodl_schemas.layout import is_beside_value, value_at
from bodl_schemas.times import seconds_in


class Extracted(NamedTuple):
    id: str
    features: dict[str, FeatureValue] | None
    label: str | None
    kinds: KindValues | None = None
    weight: float | None = None


BLANK = Extracted("", None, None)  # Of a record that is rejected, or that --where passes over.


def gather(outcomes: Iterable[Extracted | Rejection], reader: KindReader | None = None) -> Inputs:
    rejected, extracted = {}, []
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, Rejection):
            # Its traceback would keep the decoded record alive.
            rejected[position] = Rejection(outcome.reason, outcome.message)
            outcome = BLANK
        extracted.append(outcome)
    weights = [record.weight for record in extracted]
    return Inputs(
        features_from_rows(record.features or () for record in extracted),
        [record.features is not None for record in extracted],
        [record.id for record in extracted],
        [record.label for record in extracted],
        rejected,
        reader.columns([it.kinds or reader.nothing for it in extracted]) if reader else None,
        None if weights.count(None) == len(weights) else np.array(weights, np.float64),
    )


def read_text_values(
    features: dict[str, Any],
    words: Mapping[str, bool | None],
    is_numeric: Callable[[str], bool] | None,
) -> None:
    """Replace the text that stands for a boolean, for no value or, in some fields, for a number."""
    for name, value in features.items():
        if type(value) is str:
            if (word := value.lower()) in words:
                features[name] = words[word]
            elif is_numeric and is_numeric(name):
                features[name] = seconds_in(value)


def without_texts(readings: Mapping[str, Reading], kinds: KindReader | None) -> dict[str, Reading]:
    """Free text is cut into the same words however its column was read."""
    kind_of = {name: kinds and kinds.kind_of(name) for name in readings}
    return {
        name: readings[name] for name, it in kind_of.items() if not it or it[0] is not Kind.TEXT
    }


class Extractor:
    """Gives a record's id, features and label, each checked against the limits."""

    def __init__(
        self,
        mapping: FieldMapping,
        limits: Limits,
        kinds: FieldKinds | None = None,
        readings: Mapping[str, Reading] | None = None,
    ) -> None:
        self.kind_reader = KindReader(kinds, mapping) if kinds else None
        self.readings = without_texts(readings or {}, self.kind_reader)
        self._mapping = mapping
        self._limits = limits
        self._id_from_key = is_beside_value(mapping.id_field)
        self.events, self._labels = mapping.events, mapping.labels
        self._has_label_layout = mapping.has_label_layout
        # Whether a record of the events topic may be laid out as a label.
        self.has_labels_among_events = mapping.label_id_field not in (None, KEY_AS_ID)
        self.roles = roles = FieldRoles(
            label_field=mapping.label_field,
            id_field=FieldMapping.id_field if self._id_from_key else mapping.id_field,
            features=mapping.features,
            ignore=mapping.ignore,
            wanted=(*(kinds.paths if kinds else ()), *filter(None, [mapping.weight_field])),
            time_field=kinds.time_field if kinds else None,
            codes=kinds.categorical if kinds else (),
            mentioned=(*mapping.numeric, *self.events.conditions, self._labels.id_field),
            verbatim=mapping.verbatim_values,
            max_depth=limits.max_depth,
            max_features=limits.max_features,
            literal=mapping.literal,
            id_from_key=self._id_from_key,
        )
        self.weights = WeightReader(mapping.weight_field) if mapping.weight_field else None
        self.left_out = roles.left_out
        self._words: Mapping[str, bool | None] = {} if mapping.literal else WORDS
        self.is_numeric: Callable[[str], bool] = functools.lru_cache(maxsize=4096)(
            lambda name: matches(mapping.numeric, name, INSIDE + name, spell=roles.spell)
        )

    def extract(
        self,
        record: Any,
        key: bytes | None,
        *,
        label_only: bool,
        label_key: bytes | None = None,
        is_admitted: bool = True,
    ) -> Extracted:
        """Raises Rejection. `label_only` is for the labels topic, where nothing is a feature.

        `key` is the key or the header that holds the id. `label_key` is that of --label-id-field.
        `is_admitted` says whether the key and the headers are as --where asks.
        """
        if label_only and is_beside_value(self._labels.id_field) and type(record) in SCALARS:
            record = {self._mapping.label_field: record}
        if not isinstance(record, dict):
            raise Rejection(
                RejectionCause.UNDECODABLE,
                "The value is not a JSON object or an Avro record. Send one, with named fields.",
            )
        leaves = self.roles.flatten(record) if self._has_label_layout or self.events.where else None
        is_selected = leaves is None or label_only or (is_admitted and self.events.selects(leaves))
        if leaves is not None and self._has_label_layout:
            label_key = label_key if self._mapping.label_id_field else key
            may_be_label = self.has_labels_among_events and not (self.events.where and is_selected)
            if label_only or (may_be_label and self._labels.is_label(leaves, label_key)):
                return self._label_of_own_layout(leaves, label_key)
        identifier, features, label = self.roles.split(record, leaves)
        is_late_label = label is not None and (identifier is not None or self._id_from_key)
        if not is_selected and not is_late_label:
            return BLANK
        if self.readings and features:
            read_as_trained(features, self.readings)
        weight = None
        if self.weights and features:
            weight = self.weights.take(features)
            if is_late_label and not features:
                features = None  # A late label that says how much it counts.
        kinds = self.kind_reader.take(features) if self.kind_reader and features else None
        is_time_alone = kinds and not (features or kinds.has_more_than_time)
        if is_time_alone and is_late_label and not isinstance(record.get(ENVELOPE), dict | list):
            features = kinds = None  # A late label that says when it came.
        if not is_selected and features is not None:
            return BLANK
        words = self._words
        if features:
            read_text_values(features, words, self.is_numeric if self._mapping.numeric else None)
        extracted = Extracted(
            self.id_in_key(key) if self._id_from_key else checked_id(identifier),
            None if label_only else features,
            self._class_of(label),
            kinds,
            weight,
        )
        if extracted.features is None:
            self._check_label_alone(extracted, label_only)
        elif len(extracted.features) > self._limits.max_features:
            raise Rejection(
                RejectionCause.TOO_MANY_FEATURES,
                f"The record has {len(extracted.features)} features, and the limit is "
                f"{self._limits.max_features}. Raise --max-features, or --ignore some.",
            )
        return extracted

    def id_in_key(self, key: bytes | None) -> str:
        """Raises Rejection."""
        return checked_id((key and key_text(key, self._mapping.verbatim_ids)) or None)

    def _class_of(self, label: Any) -> str | None:
        # "True" keeps its spelling as a class, because subscribers compare predictions with it.
        is_missing = type(label) is str and self._words.get(label.lower(), label) is None
        return None if is_missing else _checked_label(label, self._mapping.literal)

    def _label_of_own_layout(self, leaves: dict[str, Any], key: bytes | None) -> Extracted:
        path = self._labels.id_field
        is_beside = is_beside_value(path)
        identifier = self.id_in_key(key) if is_beside else checked_id(value_at(leaves, path))
        if not identifier:
            raise Rejection(
                RejectionCause.BAD_ID,
                f"The label has nothing in {path!r} to name its event by. Check --label-id-field.",
            )
        weight = self.weights.take(leaves) if self.weights else None
        label = self._class_of(self._labels.label_in(leaves))
        extracted = Extracted(identifier, None, label, None, weight)
        self._check_label_alone(extracted, label_only=True)
        return extracted

    def _check_label_alone(self, extracted: Extracted, label_only: bool) -> None:
        label_field, id_field = self._mapping.label_field, self._mapping.id_field
        if extracted.label is None and label_only:
            raise Rejection(
                RejectionCause.BAD_LABEL,
                f"The record is on the labels topic, but has no {label_field!r}. "
                "Name the label's field with --label-field, or its class with --label-value.",
            )
        if extracted.label is None:
            raise Rejection(
                RejectionCause.EMPTY,
                f"The record has neither features nor a label ({label_field!r}). "
                "Check --features, --ignore and --label-field.",
            )
        if not extracted.id:
            raise Rejection(
                RejectionCause.BAD_ID,
                f"The record has a label, but no features and no id ({id_field!r}) to join it by. "
                f"Name the id's field with --id-field, or give --id-field {KEY_AS_ID}.",
            )


def checked_id(identifier: object) -> str:
    if identifier is None:
        return ""
    try:
        text = canonical_id(identifier)
        if "\0" not in text and len(text.encode()) <= MAX_ID_BYTES:
            return text
    except ValueError:
        pass
    raise Rejection(
        RejectionCause.BAD_ID,
        f"The id cannot be used. Send a finite number, or up to {MAX_ID_BYTES} bytes of valid "
        "text with no NUL.",
    )


def class_named(label: Any) -> str | None:
    """The class that a new model takes a label for, if any."""
    if type(label) is str and WORDS.get(label.lower(), label) is None:
        return None
    try:
        return _checked_label(label.item() if hasattr(label, "item") else label)
    except (Rejection, TypeError):  # A list, which the cache cannot even look up.
        return None


@functools.lru_cache(maxsize=1024, typed=True)
def _checked_label(label: object, literal: bool = False) -> str | None:
    if label is None or label == "" or (isinstance(label, float) and math.isnan(label)):
        return None
    try:
        text = canonical_class(label)
        written = label if isinstance(label, str) else text
        escaped = len(msgspec.json.encode(written)) - 2
        # Format version 1 counted the escapes, and its journals must replay as they ran.
        if "\0" not in text and (escaped if literal else len(written.encode())) <= MAX_CLASS_BYTES:
            if escaped <= MAX_ESCAPED_CLASS_BYTES:
                return text
            raise Rejection(
                RejectionCause.BAD_LABEL,
                "The label has so many quotes, backslashes or control characters that it takes "
                f"{escaped} bytes in JSON. A prediction names every class, and has room for "
                f"{MAX_ESCAPED_CLASS_BYTES} each. Shorten it.",
            )
    except ValueError:
        pass
    raise Rejection(
        RejectionCause.BAD_LABEL,
        f"The label cannot name a class. Send a boolean, a finite number, or up to "
        f"{MAX_CLASS_BYTES} bytes of valid text with no NUL.",
    )
