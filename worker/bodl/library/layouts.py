"""Records that differ only in their numbers share the rest of their features, worked out once."""

import operator
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np

from bodl.read.batch import Features
from bodl_schemas.fields import ENVELOPE

MOST_BYTES = 2**20
_BYTES_PER_FIELD, _BYTES_PER_LAYOUT = 100, 1000  # Roughly, with Python's own objects.
_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_FLAT = _NUMBERS | {str, type(None)}
_UNCHANGING = _FLAT | {datetime, date}

Signature = tuple[Any, ...]


class KeyOrder(NamedTuple):
    template: Features  # Its values are never read.
    names: list[str] | None  # Of the fields that are features. None if all are, and are numbers.
    texts: int

    def features(self, record: dict[Any, Any]) -> Features:
        """Raises OverflowError for an integer that no float can hold."""
        if self.names is None:
            values = list(record.values())
        else:
            values = [1.0 if type(it) is str else it for it in map(record.get, self.names)]
        starts, keys, _, spans, text = self.template
        return Features(starts, keys, np.array(values, np.float64), spans, text)


def signature_of(record: dict[Any, Any]) -> Signature:
    """The names, the texts and the types. A name of a subclass of str may be spelled apart."""
    values = [it if type(it) is str else type(it) for it in record.values()]
    return (*record, *map(type, record), *values)


def are_the_same(items: list[Any], others: list[Any]) -> bool:
    """Whether they are the very same objects, of types that cannot have changed."""
    is_each_same = len(items) == len(others) and all(map(operator.is_, items, others))
    return is_each_same and _UNCHANGING.issuperset(map(type, items))


class Layouts:
    def __init__(self) -> None:
        self._layouts: dict[Signature, KeyOrder] = {}
        self._bytes = 0
        self.get = self._layouts.get

    def add(self, record: dict[Any, Any], fields: dict[str, Any], features: Features) -> None:
        """Keep a record's layout, if reading it gave its features back as they were."""
        types = list(map(type, record.values()))
        if not _FLAT.issuperset(types) or {*map(type, record)} != {str} or ENVELOPE in record:
            return
        # Reading renames some fields, and some text stands for another value.
        if not all(name in record and record[name] == value for name, value in fields.items()):
            return
        size = _BYTES_PER_LAYOUT + _BYTES_PER_FIELD * len(record) + 2 * len(features.text)
        if self._bytes + size > MOST_BYTES:
            self._layouts.clear()
            self._bytes = 0
        self._bytes += size
        is_whole = len(fields) == len(record) and _NUMBERS.issuperset(types)
        layout = KeyOrder(features, None if is_whole else list(fields), types.count(str))
        self._layouts[signature_of(record)] = layout
