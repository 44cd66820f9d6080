"""The benchmarks compute their figures correctly, and put them where they belong."""

import numpy as np
import pytest

from benchmarks.support.report import best_in_bold, publish, published_cells, table
from bodl.evaluation import evaluate
from bodl.learner.steps import NONE
from harness.scoring import Scores, no_change, score
from harness.streams import Stream


def test_figures_match_a_worked_example():
    """A missing prediction is wrong, and tied scores share a threshold."""
    positive = np.array([0.0, 0.9, 0.9, 0.25, 0.25])
    probabilities = np.column_stack((1 - positive, positive))
    probabilities[0] = 0
    scores = Scores(np.array([0, 1, 0, 0, 1]), np.array([NONE, 1, 1, 0, 0]), probabilities)
    assert scores.accuracy == pytest.approx(2 / 5)
    assert scores.recalls == pytest.approx([1 / 3, 1 / 2])
    assert scores.precisions == pytest.approx([1 / 2, 1 / 2])
    assert scores.f1s == pytest.approx([2 / 5, 1 / 2])
    assert scores.average_precision(1) == pytest.approx(1 / 2)
    assert scores.calibration_error() == pytest.approx((1 + 0.8 + 0.5) / 5)


@pytest.mark.parametrize("delay", [0, 100])
def test_a_benchmark_scores_what_evaluate_does(delay, tmp_path):
    """That holds for numbers and categories, through the cache, with labels on time or late."""
    random = np.random.default_rng(0)
    events = []
    for row in range(2500):
        size, town = random.normal(), random.choice(["a", "b", "c"]).item()
        label = "yes" if size + (town == "a") + random.normal() > 0 else "no"
        events.append({"id": str(row), "features": {"size": size, "town": town}, "label": label})
    Stream.of_events("example", events).save(tmp_path / "example.npz")
    stream = Stream.read(tmp_path / "example.npz")
    expected = evaluate(events, label_delay=delay).summary()
    # A benchmark gives every model the same rows, so it keeps those from before the first label.
    assert expected["unpredicted"] == delay + 1
    for found, key in ((score, "accuracy"), (no_change, "no_change_accuracy")):
        right = found(stream, delay).accuracy * expected["rows"]
        assert right == pytest.approx(expected[key] * expected["scored"])


def test_publishing_replaces_only_what_is_between_the_markers(tmp_path):
    """A table with no markers is an error."""
    page = tmp_path / "README.md"
    page.write_text("above\n<!-- speed -->\nstale\n<!-- /speed -->\nbelow\n")
    publish("worker", {"speed": table(["Name", "Rate"], [["a", 1]])}, tmp_path)
    text = page.read_text()
    assert text.startswith("above\n<!-- speed -->\n| Name | Rate |\n| --- | ---: |\n| a | 1 |\n")
    assert text.endswith("<!-- /speed -->\nbelow\n")
    assert "stale" not in text
    assert "python -m benchmarks worker" in text
    with pytest.raises(LookupError, match="other"):
        publish("worker", {"other": ""}, tmp_path)


def test_published_cells_are_read_back_and_judged_again(tmp_path):
    """A table is published to every page that has its markers."""
    pages = [tmp_path / "README.md", tmp_path / "docs" / "page.md"]
    pages[1].parent.mkdir()
    for page in pages:
        page.write_text("<!-- scores -->\n<!-- /scores -->\n")
    rows = [["a", "old", "**9.5**", ""], ["", "new", "7.0", "1.0"], ["b", "new", "2.0", "3.0"]]
    publish("classic", {"scores": table(["Stream", "Model", "X", "Y"], rows)}, tmp_path)
    assert pages[0].read_text() == pages[1].read_text()
    assert published_cells("scores", ["a", "new"], ["Y", "X"], tmp_path) == ["1.0", "7.0"]
    kept = published_cells("scores", ["a"], ["X", "Y"], tmp_path)
    assert best_in_bold([*kept, "10.0"]) == ["9.5", "", "**10.0**"]
    assert best_in_bold([*kept, "10.0"], min) == ["**9.5**", "", "10.0"]
    with pytest.raises(LookupError, match="no row"):
        published_cells("scores", ["c"], ["X"], tmp_path)
