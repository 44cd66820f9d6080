"""`bodl evaluate` scores what the model said before it saw each label."""

import csv
import json
from random import Random

import numpy as np
import pytest

import bodl as library
from bodl.core.settings import JoinSettings, StreamSettings
from bodl.errors import SettingsError
from bodl.evaluation import evaluate
from bodl.evaluation.predictions import prediction_writer
from bodl.learner.settings import ModelSettings
from bodl.read.settings import FieldKinds
from bodl_producers import open_source
from tests.cli.helpers import bodl
from tests.producers.helpers import delay_labels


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
    assert (found["rows"], found["scored"], found["rejected"]) == (6000, 5999, 0)
    assert found["accuracy"] > 0.8 > 0.55 > found["no_change_accuracy"]
    assert min(found[key] for key in ("balanced_accuracy", "f1_macro", "precision_macro")) > 0.8
    assert found["pr_auc"] > 0.85 and found["log_loss"] < 0.5 and found["learner_seconds"] > 0
    errors = [alert["row"] for alert in found["alerts"] if alert["kind"] == "error"]
    assert errors and all(4000 <= row < 4500 for row in errors)


@pytest.mark.parametrize("delay", [0, 20])
def test_on_noise_accuracy_is_chance(delay):
    labels = Random(1).choices("ab", k=4000)
    assert 0.47 < evaluate(stream_of(labels), label_delay=delay).summary()["accuracy"] < 0.53


@pytest.mark.parametrize("delay", [0, 1, 7, 200])
def test_no_change_repeats_the_last_label_that_was_known(delay):
    labels = [label for label in Random(2).choices(["a", "b", None], k=100) for _ in range(3)]

    def last_known(row):
        return next(filter(None, reversed(labels[: max(0, row - delay)])), None)

    right = [
        label == last_known(row) for row, label in enumerate(labels) if label and last_known(row)
    ]
    found = evaluate(stream_of(labels), label_delay=delay).summary()
    assert (found["rows"], found["scored"]) == (300, len(right))
    assert found["no_change_accuracy"] == sum(right) / len(right)


@pytest.mark.parametrize(("apart", "delay", "left_out"), [(0, 0, 1), (0, 3, 4), (3, None, 4)])
def test_rows_from_before_the_first_label_are_in_no_figure(apart, delay, left_out):
    events = stream_of(["a"] * 10)
    found = evaluate(delay_labels(events, apart) if apart else events, label_delay=delay).summary()
    assert (found["scored"], found["unpredicted"]) == (10 - left_out, left_out)
    assert found["accuracy"] == found["recall"] == found["no_change_accuracy"] == 1
    assert found["log_loss"] == pytest.approx(0, abs=1e-6)


def test_a_long_delay_does_not_sink_the_headline(tmp_path):
    options = ("sea:rows=2000,noise=0", "--label-delay", 800)
    found = summary(*options, "--predictions", tmp_path / "out.jsonl")
    rows = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))[801:]
    truths = [event["label"] for event in open_source(options[0])][801:]
    pairs = list(zip(rows, truths, strict=True))
    assert found["accuracy"] == np.mean([row["prediction"] == it for row, it in pairs]) > 0.8
    losses = [-np.log(max(row["probabilities"].get(it, 0), 1e-7)) for row, it in pairs]
    assert found["log_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert found["average_precision"] > 0.85
    shown = bodl("evaluate", *options, "--report", tmp_path / "r.html").out
    for text in (" ".join(shown.split()), (tmp_path / "r.html").read_text()):
        assert "801 from before the first label left out" in text
        assert f"{found['accuracy']:.2%}" in text


@pytest.mark.parametrize(("timeout_s", "left_out"), [(0.2, 50), (0.03, 30)])
def test_rows_whose_labels_have_not_had_time_to_come_are_not_scored(timeout_s, left_out):
    """Rows are a millisecond apart. Every fifth is a fraud, reported 2 or 50 rows later."""
    source = []
    for row in range(600):
        source.append({"id": str(row), "features": {"x": float(row % 5 == 0)}, "label": None})
        for late in (it for it in (2, 50) if row >= it and (row - it) % 10 == 5 * (it == 2)):
            source.append({"id": str(row - late), "features": None, "label": "1"})
    stream = StreamSettings(join=JoinSettings(timeout_label="0", label_timeout_s=timeout_s))
    found = evaluate(source, stream=stream, score_from=400).summary()
    assert (found["window_open"], found["scored"]) == (left_out, 200 - left_out)
    assert (
        found["classes"]["1"]["support"] == (200 - max(left_out, 50)) / 10 + (200 - left_out) / 10
    )
    with pytest.raises(library.BodlError, match="may yet get a label"):
        evaluate(source, stream=stream, score_from=590).summary()


@pytest.mark.parametrize("apart", [False, True])
def test_with_a_timeout_label_a_row_without_a_label_is_of_that_class(apart):
    events = stream_of(Random(3).choices("01", (4, 1), k=600))
    positives = [event | {"label": event["label"].strip("0") or None} for event in events]
    stream = StreamSettings(join=JoinSettings(timeout_label="0", label_timeout_s=0.05))
    want = evaluate(events[: 595 if apart else 600], label_delay=5, stream=stream).summary()
    source, delay = (delay_labels(positives, 5), None) if apart else (positives, 5)
    found = evaluate(source, label_delay=delay, stream=stream).summary()
    assert want["scored"] > 500 and want["classes"]["1"]["pr_auc"] < 0.4
    for figure in ("scored", "unpredicted", "accuracy", "precision", "pr_auc", "log_loss"):
        assert found[figure] == pytest.approx(want[figure])


def test_a_delay_beyond_the_source_gives_no_score_but_the_model_is_saved(tmp_path):
    done = bodl("evaluate", "sea:rows=50", "--label-delay", 60, "--save", tmp_path / "model")
    assert done.code and not done.out and "all 50 came before the first label" in done.err
    assert library.BODL.load(tmp_path / "model").predict_one({"x1": 1.0}) is not None


def test_history_needs_to_know_when_labels_come(tmp_path):
    rows = (f"{1_700_000_000 + n},{1_700_000_005 + n},c{n % 7},{n % 2}\n" for n in range(60))
    (path := tmp_path / "data.csv").write_text("at,known,card,label\n" + "".join(rows))
    (kept := tmp_path / "out.csv").write_text("from an earlier run")
    kinds = ("--time-field", "at", "--entity", "card")
    refused = bodl("evaluate", path, *kinds, "--predictions", kept)
    assert (refused.code, refused.out, kept.read_text()) == (2, "", "from an earlier run")
    assert "--label-delay" in refused.err and "--label-time-field" in refused.err
    assert summary(path, *kinds, "--label-delay", 0)["unpredicted"] == 1
    assert summary(path, *kinds, "--label-time-field", "known")["unpredicted"] == 5


def test_labels_that_are_records_of_their_own_say_when_they_come():
    model, events = ModelSettings(kinds=FieldKinds(entities=("x",))), stream_of("ab" * 20)
    apart = list(delay_labels(events, 5))
    assert evaluate(apart, model).summary()["unpredicted"] == 6
    for source in (events, [*apart, events[0] | {"id": "last"}]):
        with pytest.raises(SettingsError, match="--label-delay"):
            evaluate(source, model)


def test_text_in_a_csv_is_no_formula_and_numbers_stay_numbers(tmp_path):
    marked = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", "\r=x", "\n=x", " =x", "\uff1dx", "-1+1"]
    marked += ["-", "-inf", "-1\n", "'=x"]
    plain = ["-1", "+1", "-0.5", "-.5", "-1e-3", "a=b", "a\r=b", 'a",=b', "é", ""]
    names = ("id", "prediction", "label", "rejected")
    with prediction_writer(tmp_path / "out.csv") as write:
        write([dict.fromkeys(names, it) | {"probabilities": {it: 1}} for it in marked + plain])
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for name in names:
        assert [row[name] for row in rows] == [f"'{it}" for it in marked] + plain
    assert [json.loads(row["probabilities"]) for row in rows] == [{it: 1} for it in marked + plain]


def test_events_may_hold_numpy_values():
    events = [
        {"features": np.array([row % 2, 1.0]), "label": np.int64(row % 2)} for row in range(9)
    ]
    classes = evaluate(events).classes()
    assert list(classes) == ["0", "1"]
    assert classes["0"]._fields[:5] == ("support", "precision", "recall", "f1", "pr_auc")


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


@pytest.mark.parametrize("delay", [0, 5])
def test_doubled_rows_get_one_answer_and_are_scored_once(delay, tmp_path):
    rows = [f"{n},{n * 7 % 31},{int(n * 7 % 31 > 20)}\n" for n in range(300)]
    (tmp_path / "data.csv").write_text("id,x,label\n" + "".join(it * 2 for it in rows))
    options = "--label-delay", delay, "--predictions", tmp_path / "out.jsonl"
    found = summary(tmp_path / "data.csv", *options)
    assert (found["rows"], found["learned"]) == (600, 300) and 290 < found["scored"] <= 300
    answers = [json.loads(it)["probabilities"] for it in (tmp_path / "out.jsonl").open()]
    assert len(answers) == 600 and answers[::2] == answers[1::2]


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
    assert summary("sea", "--limit", 50, "--id-field", "@key")["rows"] == 50
