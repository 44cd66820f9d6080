"""The features of a batch of records, in flat arrays: no Python object per feature.

A feature is known by a 64-bit key. A number's key comes from its name and is even. A category's
comes from its name and its text, is odd, and has the value 1. A token, which `text.py` cuts from
a text, has an odd key too, and a negative value. Keys are part of the snapshot format.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bodl.errors import BodlError
from bodl.native.arrays import Bytes, Doubles, Int32s, Int64s, Keys
from bodl.native.jit import kernel

FeatureValue = float | int | bool | str | None
FeatureRow = Mapping[str, FeatureValue] | Sequence[float | None]

NO_TIME = int(np.iinfo(np.int64).min)  # Of a record that has none.

_FNV_OFFSET = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
_ONE = np.uint64(1)


class Features(NamedTuple):
    """Row r holds the entries `starts[r]:starts[r + 1]`, in any order. All arrays are writable.

    Nulls are left out and booleans are 0 or 1. NaN and infinity may be present, and count as null.
    The i-th number of an array is named `str(i)`. No key may stand twice in a row.
    """

    starts: Int64s
    keys: Keys
    values: Doubles
    spans: Int32s  # Per entry, into `text`: name start, name end, category start, category end.
    text: Bytes  # UTF-8. Only alerts read it, to name what moved.

    @property
    def rows(self) -> int:
        return len(self.starts) - 1


@kernel
def _hash(state: np.uint64, text: Bytes, start: int, end: int) -> np.uint64:
    for position in range(start, end):
        state = (state ^ np.uint64(text[position])) * _FNV_PRIME
    # FNV's low bits mix poorly, and tables are indexed by them.
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(29))


@kernel
def number_key(text: Bytes, start: int, end: int) -> np.uint64:
    """The key of the numeric feature whose name is `text[start:end]`. Never 0."""
    return max(_hash(_FNV_OFFSET, text, start, end) & ~_ONE, np.uint64(2))


@kernel
def category_key(name_key: np.uint64, text: Bytes, start: int, end: int) -> np.uint64:
    """The key of the category `text[start:end]` of the feature whose `number_key` is given."""
    return _hash(name_key, text, start, end) | _ONE


@kernel
def is_category(key: np.uint64) -> bool:
    return bool(key & _ONE)


@kernel
def is_token(key: np.uint64, value: float) -> bool:
    return is_category(key) and value < 0


@kernel
def _fill_keys(keys: Keys, spans: Int32s, text: Bytes) -> None:
    for entry in range(len(keys)):
        key = number_key(text, spans[entry, 0], spans[entry, 1])
        if spans[entry, 2] >= 0:
            key = category_key(key, text, spans[entry, 2], spans[entry, 3])
        keys[entry] = key


def keyed_features(starts: Int64s, values: Doubles, spans: Int32s, text: Bytes) -> Features:
    """Work out the keys from the spans. A number's category span is (-1, -1)."""
    keys = np.empty(len(values), np.uint64)
    _fill_keys(keys, spans, text)
    return Features(starts, keys, values, spans, text)


class _Text:
    """Strings laid end to end, each stored once."""

    def __init__(self) -> None:
        self.buffer = bytearray()
        self._spans: dict[str, tuple[int, int]] = {}

    def span(self, string: str) -> tuple[int, int]:
        span = self._spans.get(string)
        if span is None:
            start = len(self.buffer)
            self.buffer += string.encode(errors="surrogatepass")
            span = self._spans[string] = (start, len(self.buffer))
        return span


def features_from_rows(rows: Iterable[FeatureRow]) -> Features:
    """The plain way to build features, from one map or sequence per record."""
    text = _Text()
    starts, values = [0], []
    spans: list[int] = []
    for row in rows:
        named = row.items() if hasattr(row, "items") else enumerate(row)  # A pandas row has names.
        for name, value in named:
            if value is None:
                continue
            spans += text.span(str(name))
            if isinstance(value, str):
                spans += text.span(value)
                values.append(1.0)
            else:
                spans += (-1, -1)
                values.append(_as_float(name, value))
        starts.append(len(values))
    return keyed_features(
        np.array(starts, np.int64),
        np.array(values, np.float64),
        np.array(spans, np.int32).reshape(-1, 4),
        np.frombuffer(text.buffer, np.uint8),
    )


def features_from_matrix(matrix: Doubles, names: Sequence[str] | None = None) -> Features:
    """Features from a table of numbers, one record a row. Columns are named `0`, `1`, … if not."""
    rows, columns = matrix.shape
    one = features_from_rows([dict.fromkeys(names, 0.0) if names else [0.0] * columns])
    return Features(
        np.arange(rows + 1, dtype=np.int64) * columns,
        np.tile(one.keys, rows),
        np.array(matrix, np.float64, order="C").reshape(-1),
        np.tile(one.spans, (rows, 1)),
        one.text,
    )


def _as_float(name: object, number: float) -> float:
    try:
        return float(number)
    except OverflowError:  # An integer beyond 1e308 is as meaningless as infinity.
        return np.inf
    except (TypeError, ValueError):
        raise BodlError(
            f"Feature {name!r} is a {type(number).__name__}. Give a number, text or None."
        ) from None
