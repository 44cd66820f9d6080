"""Takes a record's time, entities and text out of its features, and makes its codes categories."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from bodl.native.arrays import Int64s, Keys
from bodl.read.batch import NO_TIME, Features, features_from_rows
from bodl.read.settings import FieldKinds, FieldMapping, key_parts
from bodl_schemas import canonical_id
from bodl_schemas.fields import INSIDE, WORDS, folded, matches
from bodl_schemas.ids import folded_id
from bodl_schemas.times import Moment, moment_of

NO_HOUR = -1
MOST_CHARACTERS = 10_000  # Of one text. The rest is not read.
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]")
_ESCAPED = re.compile(r"[+,=\\]")  # In a part of a key.


def normalised(text: str) -> str:
    """The part that is read, with one spelling whatever its case, width or encoding of accents."""
    text = text[:MOST_CHARACTERS]
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()


class KindValues(NamedTuple):
    """What one record holds in its time, entity and text fields."""

    time_ms: int
    entities: dict[str, str]  # Every entity field, in order. A missing id is empty.
    texts: dict[str, str]
    hour: int = NO_HOUR

    @property
    def has_more_than_time(self) -> bool:
        return bool(self.texts) or any(self.entities.values())


class KindColumns(NamedTuple):
    """The same for a batch, with one row for each record."""

    times_ms: Int64s  # NO_TIME where it is unknown.
    entity_ids: Features  # A category for each entity field, in order.
    entity_keys: Keys  # [row, field]. 0 where the id is missing.
    texts: Features  # Each text, normalised, as one category.
    hours: Int64s  # Local, as in `Moment`.


def entity_keys(ids: Features, fields: int) -> Keys:
    keys = np.where(ids.spans[:, 3] > ids.spans[:, 2], ids.keys, np.uint64(0))
    return keys.reshape(ids.rows, fields)


@functools.lru_cache(maxsize=4)
def _empty_rows(count: int) -> Features:
    return features_from_rows([()] * count)


class Kind(Enum):
    TIME = auto()
    CODE = auto()
    TEXT = auto()


class KindReader:
    def __init__(self, kinds: FieldKinds, mapping: FieldMapping | None = None) -> None:
        self.kinds, self._mapping = kinds, mapping or FieldMapping()
        self.unseen = set(kinds.paths)  # The options' paths that no record has had a value for.
        self.nothing = KindValues(NO_TIME, dict.fromkeys(kinds.entities, ""), {})
        self.kind_of = functools.lru_cache(maxsize=1 << 16)(self._find_kind)
        self.parts_of = functools.lru_cache(maxsize=1 << 16)(self._find_parts)

    def take(self, features: dict[str, Any]) -> KindValues:
        """Leaves in `features` those that the learner takes as they are."""
        moment, entities, texts = None, self.nothing.entities.copy(), {}
        if parts := [name for name in features if self.parts_of(name)]:
            entities |= self._take_keys(features, parts)
        for name in [name for name in features if self.kind_of(name)]:
            kind, path = self.kind_of(name) or (None, "")
            value = features[name]
            if kind is Kind.CODE:
                features[name] = value = self._id(value) or None
            else:
                del features[name]
                if kind is Kind.TIME:
                    moment = value = moment_of(value, verbatim=self._mapping.verbatim_values)
                elif kind is Kind.TEXT:
                    value = value if isinstance(value, str) else _code(value)
                    if value:
                        texts[name] = normalised(value)
                else:
                    entities[path] = value = self._id(value)
            if self.unseen and value not in (None, ""):
                self.unseen.discard(path)
        time_ms, hour = moment or Moment(None, NO_HOUR)
        return KindValues(NO_TIME if time_ms is None else time_ms, entities, texts, hour)

    def _id(self, value: Any) -> str:
        """Of an entity, or a code."""
        is_folded = isinstance(value, str) and not self._mapping.verbatim_ids
        return folded_id(_code(value)) if is_folded else _code(value)

    def _take_keys(self, features: dict[str, Any], names: list[str]) -> dict[str, str]:
        """The ids of the entities whose keys have several parts. Every field must be there."""
        found: dict[tuple[str, str], list[str]] = {}
        for name in names:
            code = self._id(features[name] if self.kind_of(name) else features.pop(name))
            for entity, path, member in self.parts_of(name) if code else ():
                piece = _ESCAPED.sub(r"\\\g<0>", code)
                found.setdefault((entity, path), []).append(
                    f"{member}={piece}" if member else piece
                )
                self.unseen.discard(path)
        return {
            entity: "+".join(",".join(sorted(found[entity, path])) for path in key_parts(entity))
            for entity, _ in found
            if all((entity, path) in found for path in key_parts(entity))
        }

    def _find_parts(self, name: str) -> list[tuple[str, str, str]]:
        """For each key that has this field: its entity, the path, and the rest of the name."""
        parts = []
        for entity in self.kinds.entities:
            for path in key_parts(entity):
                for spelling in (folded(name), folded(INSIDE + name)):
                    is_member = spelling.startswith(prefix := folded(path) + ".")
                    if is_member or (spelling == folded(path) and path != entity):
                        parts.append((entity, path, spelling[len(prefix) :]))
                        break
        return parts

    def columns(self, records: Sequence[KindValues]) -> KindColumns:
        ids = features_from_rows(record.entities for record in records)
        fields = len(self.kinds.entities)
        has_all = len(records) == 1 and all(records[0].entities.values())
        texts = [record.texts for record in records]
        return KindColumns(
            np.array([record.time_ms for record in records], np.int64),
            ids,
            ids.keys.reshape(1, fields).copy() if has_all else entity_keys(ids, fields),
            features_from_rows(texts) if any(texts) else _empty_rows(len(texts)),
            np.array([record.hour for record in records], np.int64),
        )

    def _find_kind(self, name: str) -> tuple[Kind | None, str] | None:
        """The kind (None for an entity), and the path in the option that names the field."""
        kinds, spellings = self.kinds, (folded(name), folded(INSIDE + name))
        if kinds.time_field and folded(kinds.time_field) in spellings:
            return Kind.TIME, kinds.time_field
        for path in kinds.entities:
            if folded(path) in spellings:
                return None, path
        for kind, patterns in ((Kind.TEXT, kinds.text), (Kind.CODE, kinds.categorical)):
            for pattern in patterns:
                if matches([pattern], name, INSIDE + name):
                    return kind, pattern
        return None


def _code(value: Any) -> str:
    """Exact text, in which 7, 7.0 and "7" are one. Empty for any spelling of no value."""
    if isinstance(value, str):
        meant = WORDS.get(value.lower(), value)
        if meant is value:
            return value
        value = meant
    try:
        return "" if value is None else canonical_id(value)
    except ValueError:  # NaN, or something that only the library can be given, such as a UUID.
        return "" if isinstance(value, float | np.floating) else str(value)
