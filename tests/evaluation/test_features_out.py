"""`bodl evaluate --features-out` and `--score-from`."""

import csv
import json
from random import Random

import pandas
import pytest

from bodl.errors import BodlError
from bodl.evaluation import FieldKinds, JoinSettings, ModelSettings, StreamSettings, evaluate
from bodl.evaluation import feature_table as module
from bodl.evaluation.feature_table import feature_table

DAY = 86_400
START = 1_767_225_600  # 2026-01-01
MODEL = ModelSettings(kinds=FieldKinds(time_field="at", entities=("user",), text=("note",)))


def events(count=60):
    draw = Random(0)
    for row in range(count):
        features = {"at": START + row * DAY, "user": f"u{row % 3}", "amount": row / 7}
        features |= {
            "note": "Red red parcel",
            "items": [{"sku": "b"}, {"sku": "a"}],
            "mixed": "x" if row % 2 else 0.5,
        }
        features |= {"late": True} if row >= 50 else {}
        yield {"id": str(row), "features": features, "label": draw.choice("ab")}


def written(path, rows, model=None, **options):
    with feature_table(path) as table:
        evaluate(rows, model, feature_table=table, **options)
    return path


@pytest.mark.parametrize("name", ["f.csv", "f.csv.gz", "f.parquet"])
def test_each_row_has_its_own_features_and_only_the_labels_that_had_come(
    tmp_path, monkeypatch, name
):
    monkeypatch.setattr(module, "_CELLS_AT_ONCE", 500)
    path = written(tmp_path / name, events(), MODEL, label_delay=10)
    is_csv = "csv" in name
    table = pandas.read_csv(path) if is_csv else pandas.read_parquet(path)
    assert list(table.columns[:2]) == ["row", "label"] and list(table["row"]) == [*range(60)]
    assert list(table["label"]) == [it["label"] for it in events()]
    assert list(table["amount"]) == pytest.approx([row / 7 for row in range(60)], rel=1e-14)
    assert list(table["late"].notna()) == [row >= 50 for row in range(60)]
    assert list(table["at:weekday"][:2]) == ["Thursday", "Friday"]
    assert table["user:amount mean"][6] == pytest.approx((0 + 3 / 7) / 2)
    # The label of row 0 follows row 10, and that user's next event is row 12.
    assert table["user:latest label"].first_valid_index() == 12
    as_list = json.loads if is_csv else list
    assert as_list(table["note"][0]) == ["red", "parcel"]
    assert as_list(table["items.sku:has"][0]) == ["b", "a"]
    assert (table["mixed"][0], table["mixed:text"][1]) == (0.5, "x")


def test_the_rows_of_several_models_are_in_order_with_the_labels_that_came_later(tmp_path):
    rows = [{"id": str(row), "features": {"x": row}, "label": None} for row in range(40)]
    rows.insert(30, {"id": "3", "features": None, "label": "bad"})
    stream = StreamSettings(join=JoinSettings(timeout_label="good"))
    rows.insert(0, {"id": "first", "features": {"x": -1}, "label": "bad"})
    rows += [{"id": str(row), "features": {"x": row}, "label": "bad"} for row in range(40, 50)]
    table = pandas.read_csv(written(tmp_path / "f.csv", rows, stream=stream, partitions=3))
    assert list(table["x"]) == [*range(-1, 50)] and list(table["row"]) == [*range(51)]
    assert list(table["x"][table["label"] == "bad"]) == [-1, 3, *range(40, 50)]
    assert set(table["label"][:24]) == {"bad", "good"}
    assert table["label"][25:41].isna().all(), "Their labels may yet come."


def test_a_spreadsheet_takes_names_values_and_labels_for_text(tmp_path):
    features = {"=name()": '@a,"b"\n', "row": -2, "label": "+c"}
    rows = [{"id": str(row), "features": features, "label": "-x"} for row in range(3)]
    with written(tmp_path / "f.csv", rows).open(newline="") as file:
        header, first, *_ = csv.reader(file)
    assert header == ["row", "label", "'=name()", "label:text", "row:number"]
    assert first == ["0", "'-x", '\'@a,"b"\n', "'+c", "-2.0"]


def test_too_many_columns_are_refused_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "MOST_COLUMNS", 5)
    with pytest.raises(BodlError, match=r"more than 5 columns.*--ignore"):
        written(tmp_path / "f.csv", events())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("when", [40, "2026-02-10", str(START + 40 * DAY)])
def test_rows_before_score_from_are_learned_but_not_scored(when):
    said = []
    outcome = evaluate(
        events(), MODEL, label_delay=3, score_from=when, write_predictions=said.extend
    )
    found = outcome.summary()
    assert (found["scored"], found["before_score_from"], found["learned"]) == (20, 40, 60)
    right = [it["prediction"] == event["label"] for it, event in zip(said, events(), strict=True)]
    assert found["accuracy"] == sum(right[40:]) / 20 and not found["unpredicted"]


@pytest.mark.parametrize(
    ("when", "model", "message"),
    [
        ("soon", MODEL, "Give a row's number"),
        ("-5", MODEL, "Give a row's number"),
        ("2026-02-10", None, "--time-field"),
        (60, MODEL, "all 60 with a label come before"),
    ],
)
def test_a_score_from_that_cannot_work_says_why(when, model, message):
    with pytest.raises(BodlError, match=message):
        evaluate(events(), model, label_delay=3, score_from=when)
