"""The peers' features on real streams match a plain count, and see no label before it arrives."""

import gzip
import importlib

import numpy as np
import pytest

from benchmarks.peers import event_features
from benchmarks.support.event_streams import EventStream
from tests.helpers import ROOT

ROWS = 300
SETUP = {
    "entity": ["home", "away"],
    "same_entity": ["home", "away"],
    "categorical": [],
    "ignore": [],
    "positive": "1",
}


def drawn():
    """Times tie, ids go missing, and labels overtake each other or come at once."""
    random = np.random.default_rng(0)
    times = np.sort(random.integers(0, 200, ROWS)) * 60
    arrivals = times + random.integers(0, 30, ROWS) * 60
    return times, arrivals, random.integers(-1, 5, (3, ROWS)), random.random(ROWS) < 0.4


def test_a_key_matches_a_count_row_by_row():
    times, arrivals, (ids, *_), positive = drawn()
    labels = event_features.Labels(positive, times, arrivals)
    key = event_features.Key(ids, times, labels)
    found = np.column_stack(
        (key.count(), key.gap(), key.age(), key.rate(3600), key.since_positive())
    )
    shares = np.column_stack(list(key.label_shares()))
    assert np.isnan(found[ids < 0]).all()
    for row in np.flatnonzero(ids >= 0):
        own = np.flatnonzero(ids[:row] == ids[row])
        ages = times[row] - times[own]
        heard = sorted((it for it in own if arrivals[it] <= times[row]), key=arrivals.__getitem__)
        since = min((times[row] - arrivals[it] for it in heard if positive[it]), default=np.nan)
        spans = min(ages, default=np.nan), max(ages, default=0), sum(0.5 ** (ages / 3600)), since
        np.testing.assert_allclose(found[row], [len(own), *np.log1p(spans)])
        everyone = positive[:row][arrivals[:row] <= times[row]]
        prior = (everyone.sum() + 0.5) / (len(everyone) + 1)
        for share, decay in zip(shares[row], event_features.LABEL_DECAYS, strict=True):
            weights = decay ** np.arange(len(heard))[::-1]
            expected = (weights @ positive[heard] + 2 * prior) / (weights.sum() + 2)
            assert share == pytest.approx(expected)


def test_no_feature_changes_with_a_label_that_has_not_arrived():
    times, arrivals, (home, away, size), positive = drawn()

    def made(labels):
        stamps = np.char.add(np.array([times, arrivals]).astype("M8[s]").astype(str), "Z")
        columns = {"home": home, "away": away, "size": size, "label": labels.astype(int)}
        columns |= {"time": stamps[0], "label_time": stamps[1], "town": np.where(size, "a", "b")}
        texts = {name: column.astype(str) for name, column in columns.items()}
        return event_features.features(texts, SETUP)["numbers"]

    row = ROWS // 2
    is_unheard = (arrivals > times[row]) | (np.arange(ROWS) >= row)
    plain, flipped = made(positive), made(positive ^ is_unheard)
    np.testing.assert_array_equal(plain[: row + 1], flipped[: row + 1])
    assert not np.array_equal(plain, flipped, equal_nan=True)


def test_a_peer_learns_only_what_has_arrived_and_is_closed(monkeypatch):
    class Counter:
        labels = 0

        def predict(self, row):
            return self.labels

        def learn(self, row, label):
            self.labels += 1

    monkeypatch.syspath_prepend(ROOT / "benchmarks" / "peers")
    script = importlib.import_module("event_models")
    times, arrivals = np.array([0, 10, 20, 30]), np.array([25, 15, 20, 30])
    labels = event_features.Labels(np.ones(4, bool), times, arrivals)
    stream = {"time": times, "label": labels.values, "known_from": labels.known_from}
    np.testing.assert_array_equal(script.test_then_train(Counter(), stream), [np.nan, np.nan, 1, 3])
    assert script.usable_rows(stream, 2, 0).tolist() == [1]
    assert script.usable_rows(stream, 3, 25).tolist() == [0]


def test_only_the_latter_half_is_scored(tmp_path, monkeypatch):
    (tmp_path / "events").mkdir()
    (tmp_path / "events" / "made.csv.gz").write_bytes(gzip.compress(b"label\n1\n0\n0\n1\n1\n"))
    monkeypatch.setenv("BODL_DATA_DIR", str(tmp_path))
    stream = EventStream("made", "", limit=4)
    found = stream.figures(np.array([np.nan, 1, 0.5, 0.25]))
    assert found == pytest.approx((0.5, -np.log(0.5 * 0.25) / 2))
    with pytest.raises(ValueError, match="no prediction"):
        stream.figures(np.array([0, 0, np.nan, 1]))
