"""A waiting event's features come back from their dense form bit for bit."""

import math

import numpy as np

from bodl.core import key_book
from bodl.core.key_book import DENSE_PART, KeyBook
from bodl.native.byte_rows import ByteRows, bytes_of
from bodl.read.batch import features_from_rows


def test_derived_numbers_take_six_bytes_and_nothing_is_lost(monkeypatch):
    monkeypatch.setattr(key_book, "MOST_KEYS", 2)
    rows = [{"a": 0.5, "b": -0.0}, {}, {"a": 0.1, "b": math.nan, "beyond": 1e300, "kind": "x"}]
    features, book = features_from_rows(rows), KeyBook()
    book.enter(features.keys)
    spans = 8 * features.starts[:-1], 8 * np.diff(features.starts)
    plain = {it: ByteRows(*spans, bytes_of(getattr(features, it))) for it in ("keys", "values")}
    dense = book.packed(plain)
    assert dense[DENSE_PART].lengths.tolist() == [12, 0, 10 + 10 + 18 + 14]
    starts, lengths, data = dense[DENSE_PART]
    dense[DENSE_PART] = ByteRows(starts + 1, lengths, np.insert(data, 0, 0))  # An odd address.
    nothing = ByteRows(0 * spans[0], 0 * spans[1], np.zeros(0, np.uint8))
    opened = KeyBook(book.keys).unpacked(dense | dict.fromkeys(plain, nothing))
    for name, part in plain.items():
        assert opened[name].lengths.tolist() == part.lengths.tolist()
        assert opened[name].data[: len(part.data)].tobytes() == part.data.tobytes()
