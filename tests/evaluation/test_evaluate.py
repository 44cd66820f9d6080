"""`bodl evaluate` scores what the model said before it saw each label."""

import json
from random import Random

import numpy as np
import pytest

import bodl as library
from bodl.evaluation import evaluate
from bodl_producers import open_source
from tests.cli.helpers import bodl


def summary(*arguments):
    done = bodl("evaluate", *arguments, "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)


def stream_of(labels):
    draw = Random(0).random
    return [
        {"id": str(row), "features": {"x": draw(), "y": draw()}, "label": label}
        for row, label in enumerate(labels)
    ]


def test_a_concept_is_learned_and_its_change_is_reported_where_it_happens():
    found = summary("recurring:rows=6000,period=4000")
    assert (found["rows"], found["scored"], found["rejected"]) == (6000, 6000, 0)
    assert found["accuracy"] > 0.8 > 0.55 > found["no_change_accuracy"]
    assert min(found[key] for key in ("balanced_accuracy", "f1_macro", "precision_macro")) > 0.8
    assert found["pr_auc"] > 0.85 and found["log_loss"] < 0.5 and found["learner_seconds"] > 0
    errors = [alert["row"] for alert in found["alerts"] if alert["kind"] == "error"]
    assert errors and all(4000 <= row < 4500 for row in errors)


@pytest.mark.parametrize("delay", [0, 20])
def test_on_noise_accuracy_is_chance(delay):
    labels = Random(1).choices("ab", k=4000)
    assert 0.47 < evaluate(stream_of(labels), label_delay=delay).summary()["accuracy"] < 0.53


@pytest.mark.parametrize("delay", [0, 1, 7, 500])
def test_no_change_repeats_the_last_label_that_was_known(delay):
    labels = [label for label in Random(2).choices(["a", "b", None], k=100) for _ in range(3)]

    def last_known(row):
        return next(filter(None, reversed(labels[: max(0, row - delay)])), None)

    right = [label == last_known(row) for row, label in enumerate(labels) if label]
    found = evaluate(stream_of(labels), label_delay=delay).summary()
    assert (found["rows"], found["scored"]) == (300, len(right))
    assert found["no_change_accuracy"] == sum(right) / len(right)


def test_a_prediction_made_before_any_label_counts_as_wrong():
    assert evaluate(stream_of(["a"] * 10)).summary()["accuracy"] == 0.9
    assert evaluate(stream_of(["a"] * 10), label_delay=3).summary()["accuracy"] == 0.6


def test_events_may_hold_numpy_values():
    events = [
        {"features": np.array([row % 2, 1.0]), "label": np.int64(row % 2)} for row in range(9)
    ]
    classes = evaluate(events).classes()
    assert list(classes) == ["0", "1"]
    assert classes["0"]._fields == ("support", "precision", "recall", "f1", "pr_auc")


def test_the_seed_fixes_the_result():
    first, again, other = (
        summary("sea:rows=500", "--seed", seed)["log_loss"] for seed in (1, 1, 2)
    )
    assert first == again != other


def test_rows_that_are_left_out_are_counted_and_explained(tmp_path):
    (tmp_path / "data.csv").write_text("id,x,label\n" + "k,1,a\nk,2,b\nm,3,c\n" * 10)
    done = bodl("evaluate", tmp_path / "data.csv", "--max-classes", 2, "--json")
    assert json.loads(done.out)["rejected"] == 10
    assert "at row 2" in done.err and "--max-classes" in done.err
    assert "same id" in bodl("evaluate", tmp_path / "data.csv", "--label-delay", 1).err


def test_a_saved_model_goes_on_predicting(tmp_path):
    summary("sea:rows=3000", "--label-delay", 5, "--save", tmp_path / "model")
    model = library.BODL.load(tmp_path / "model")
    fresh = list(open_source("sea:rows=300,seed=9,noise=0"))
    assert sum(model.predict_one(one["features"]) == one["label"] for one in fresh) > 270
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_the_summary_shows_names_as_text(tmp_path):
    (tmp_path / "data.csv").write_text("x,label\n" + "1,[red]a\n2,\x1b[2Jb\n" * 10)
    shown = bodl("evaluate", tmp_path / "data.csv").out
    assert "[red]a" in shown and "\\x1b[2Jb" in shown and "\x1b" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--report", "data.csv"], "would overwrite the source"),
        (["--report", "out", "--save", "out"], "would overwrite the file of --report"),
        (["--save", "absent/model"], "--save cannot write"),
        (["--limit", 0], "at least 1"),
        ([], "None has a label"),
    ],
)
def test_a_mistake_gets_one_sentence(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("x,y,label\n1,2,\n3,4,\n")
    done = bodl("evaluate", "data.csv", *options)
    assert done.code and not done.out and message in done.err and done.err.count("\n") == 1


def test_a_workers_key_as_id_does_not_stop_a_file():
    """One configuration serves every command, and a row's id is its key."""
    assert summary("sea", "--limit", 50, "--id-field", "@key")["scored"] == 50
