"""With a timeout label, the trees learn from real labels before any window has closed."""

import numpy as np
import pytest

from bodl.learner.trees.sample import ROW
from bodl.learner.trees.silences import is_uncovered, uncovered_events
from harness.scoring import average_precision
from tests.core.helpers import messages, model_bytes, new_task, predictions, restored
from tests.learner.trees.helpers import hurry

SECOND = 1000


@pytest.fixture(autouse=True)
def early_refits(monkeypatch):
    hurry(monkeypatch)


def payments(count, heard_from=0, noise=0.0):
    """One a second. Those with a high `x` are fraud, which is reported up to 300 s later."""
    random, timed = np.random.default_rng(0), []
    amounts = random.normal(size=count)
    is_fraud = amounts + noise * np.random.default_rng(1).normal(size=count) > 1.5
    for row, x in enumerate(amounts.tolist()):
        timed.append((row, {"id": str(row), "features": {"x": x, "row": row}}))
        if is_fraud[row] and heard_from <= (reported := row + random.integers(1, 300)) < count:
            timed.append((int(reported), {"id": str(row), "label": "1"}))
    timed.sort(key=lambda pair: pair[0])
    times, records = zip(*timed, strict=True)
    return messages(records, timestamps=[(1 + time) * SECOND for time in times]), is_fraud


def fraud_scores(outputs):
    return np.array([(it["probabilities"] or {}).get("1", np.nan) for it in predictions(outputs)])


def test_silence_from_before_the_labels_began_teaches_nothing():
    task = new_task(timeout_label="0", label_timeout_s=86_400)
    records, is_fraud = payments(3000, heard_from=1500)
    scores = fraud_scores(task.process(records))
    assert np.isnan(scores[:1500]).all()
    assert average_precision(is_fraud[2500:], scores[2500:]) > 0.8


def test_a_closed_window_replaces_its_open_rows_and_batching_changes_nothing():
    whole, cut = (new_task(timeout_label="0", label_timeout_s=900, explain=1) for _ in range(2))
    records, is_fraud = payments(1800)
    expected, found = whole.process(records), []
    for first in range(0, len(records.offsets), 211):
        found += cut.process(records.cut(first, first + 211)).predictions.values
        cut = restored(cut)
    assert found == expected.predictions.values and model_bytes(cut) == model_bytes(whole)
    trees = whole.learner.model.trees
    rows = trees.sample.rows[: trees.schedule[0]["fit_rows"] or None]
    rows = rows[(rows["offer"] < trees.schedule[0]["fit_offer"]) & (rows["weight"] > 0)]
    assert sorted(rows["event"]) == list(range(len(rows))) and 0 < rows["is_open"].mean() < 1
    closed = rows[~rows["is_open"]]
    assert np.array_equal(closed["label"], is_fraud[closed["event"]])
    assert fraud_scores(expected)[1400:].mean() == pytest.approx(is_fraud.mean(), rel=0.35)


@pytest.mark.parametrize("timeout_s", [900, 86_400], ids=["dropped", "still open"])
def test_labels_that_begin_late_do_not_lower_the_probabilities(timeout_s):
    task = new_task(timeout_label="0", label_timeout_s=timeout_s)
    records, is_fraud = payments(7500, heard_from=6000)
    scores = fraud_scores(task.process(records))[7200:]
    assert scores.mean() == pytest.approx(is_fraud[7200:].mean(), rel=0.35)


@pytest.mark.parametrize(
    "outages", [[], [(0, 3000)], [(2000, 6000)], [(1000, 2000), (3000, 5000)]], ids=str
)
def test_only_open_windows_in_an_outage_are_uncovered(outages):
    rows, expected = np.zeros(6000, ROW), np.zeros(6000, bool)
    rows["event"], rows["is_open"] = np.arange(6000), np.arange(6000) >= 1500
    rows["label"][49::50] = rows["label"][::50] = 1
    for start, end in outages:
        rows["label"][start:end], expected[start:end] = 0, True
    assert uncovered_events(rows, 6000) == expected.sum()
    assert np.array_equal(is_uncovered(rows, 6000), expected & rows["is_open"])


def test_one_burst_of_labels_does_not_make_its_class_common():
    rows = np.zeros(6000, ROW)
    rows["event"], rows["is_open"], rows["label"][4000:4100:3] = np.arange(6000), True, 1
    assert not is_uncovered(rows, 6000).any()
