"""A model that was trained on a file reads the same raw rows alike wherever it serves."""

import csv
import json
import pickle
from datetime import datetime, timedelta
from random import Random

import pytest

from bodl import BODL, snapshot
from bodl.administration import adopt_model
from bodl.evaluation import evaluate
from bodl.learner.settings import ModelSettings
from bodl.migrations.version_2 import readings as version_2_readings
from bodl.read.merge import merge
from bodl.read.readings import Reading, Readings
from bodl.read.settings import FieldKinds
from bodl.task import ModelTask
from bodl_producers import SourceOptions, open_source
from tests.core.helpers import (
    messages,
    named_features,
    new_reader,
    new_task,
    predictions,
    read_inputs,
    restored,
    settings,
)
from tests.formats.test_version_2 import as_file, opened, recorded

KINDS = FieldKinds(time_field="time", entities=("card",))
TRAINED, SERVED = 300, 60


def raw_rows():
    """With every spelling that a file's reader types. A topic has a table's code 7 as a number."""
    rng, rows = Random(0), []
    for at in range(TRAINED + SERVED):
        now = datetime(2024, 3, 13) + timedelta(hours=7 * at)
        opened, amount = now - timedelta(days=rng.randrange(900)), rng.uniform(1, 3000)
        row = {
            "id": f"r{at}",
            "time": f"{now:%d/%m/%Y %H:%M}",
            "card": rng.choice(["c1", " c1", "c2", "007"]),
            "opened": rng.choice([f"{opened:%Y-%m-%d}"] * 30 + ["-", "unknown"]),
            "due": f"{opened:%b %d, %Y}",
            "paid date": 45_000 + rng.randrange(300),
            "amount": rng.choice([f"{amount:.2f}", f"{amount:,.2f}", "NA"]),
            "fee": f"{amount / 7:.2f} €".replace(".", ","),
            "zip": rng.choice(["01234", "90210"]),
            "grade": rng.choice(["A", "B", "C", 7]),
            "city": rng.choice(["Oslo", "Oslo ", "Zürich", "Zu\u0308rich"]),
            "member": rng.choice(["True", " false"]),
        }
        rows.append(row | {"label": "yes" if amount > 1500 else "no"})
    return rows


def source_of(folder, rows, as_table):
    with (path := folder / "rows").open("w", newline="", encoding="utf-8") as file:
        if as_table:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    options = SourceOptions(time_field="time", as_text=("card",))
    return open_source(path, options, warn=lambda sentence: None)


@pytest.fixture(scope="module", params=["table", "objects"])
def trained(request, tmp_path_factory):
    """The saved model, the rest of the rows raw and as the file gave them, and their answers."""
    folder, as_table = tmp_path_factory.mktemp("rows"), request.param == "table"
    rows, model = raw_rows(), ModelSettings(kinds=KINDS)
    evaluation = evaluate(source_of(folder, rows[:TRAINED], as_table), model, label_delay=0)
    (path := folder / "model.bodl").write_bytes(evaluation.model_bytes())
    events = list(source_of(folder, rows, as_table))[TRAINED:]
    assert all(type(events[0]["features"][it]) is float for it in ("time", "due", "fee"))
    return path, rows[TRAINED:], events, answers(evaluation.task, events)


def answers(task, records):
    return [it["probabilities"] for it in predictions(task.process(messages(records)))]


def started(path, **options):
    task = ModelTask.from_state(snapshot.unpack(path.read_bytes()), warm_start=True)
    task.retune(task.learner.settings, settings(**options))
    return task


@pytest.mark.parametrize("options", [{}, {"numeric": ("fee", "due")}])
def test_a_worker_that_starts_from_the_model_predicts_as_the_file_did(trained, options):
    path, rows, events, expected = trained
    task = started(path, **options)
    assert answers(task, rows[:20]) + answers(restored(task), rows[20:]) == expected
    assert answers(started(path, **options), events) == expected  # As `replay` sends them.


def test_an_imported_model_brings_its_readings(trained):
    path, rows, _, expected = trained
    task = new_task()
    adopt_model(task, snapshot.unpack(path.read_bytes()))
    assert answers(task, rows) == expected


def test_a_request_is_read_as_the_file_was(trained):
    path, rows, events, expected = trained
    task = ModelTask.from_state(snapshot.unpack(path.read_bytes()))
    found = task.peek(messages(rows))
    assert found == task.peek(messages(events))
    assert found[0]["probabilities"] == pytest.approx(expected[0])


def test_the_library_reads_as_the_file_did_and_keeps_that_when_it_is_saved(trained):
    path, rows, _, expected = trained
    model = pickle.loads(pickle.dumps(BODL.load(path)))
    for row, wanted in zip(rows, expected, strict=True):
        record = {name: row[name] for name in row if name not in ("id", "label")}
        assert model.predict_proba_one(record) == pytest.approx(wanted, abs=1e-5)
        model.learn_one(record, row["label"])


def test_the_librarys_numeric_goes_with_its_model(tmp_path):
    model = BODL(numeric=["amount"])
    for amount in range(100):
        model.learn_one({"amount": str(amount % 20)}, "high" if amount % 20 > 9 else "low")
    model.save(tmp_path / "model.bodl")
    [found] = answers(started(tmp_path / "model.bodl"), [{"amount": "17.5"}])
    assert found == pytest.approx(model.predict_proba_one({"amount": 17.5}), abs=1e-5)


READINGS = [
    Reading("categories"),
    Reading("categories", spells_numbers=True),
    Reading("text"),
    Reading("booleans"),
    Reading("numbers"),
    Reading("numbers", ",", "€", words=("low",)),
    Reading("undecided", "."),
    Reading("dates", day_first=True),
    Reading("dates", any_number=True),
    Reading("dates", pattern="%Y-%d-%m"),
    Reading("numbers or dates"),
]
VALUES = [
    *(7, 1.5, -3, 45_000, 1_790_000_000, True, None, "7", "007", "1.234", "1,234", "1,5 €", "low"),
    *(
        "45000",
        "20240131",
        "2024-01-02",
        "02/01/2024",
        " a",
        "a",
        "e\u0301",
        "",
        "NA",
        "N/A",
        "TRUE",
    ),
]


@pytest.mark.parametrize("numeric", [(), ("x",)])
@pytest.mark.parametrize("reading", READINGS)
def test_both_readers_agree(reading, numeric):
    kinds = FieldKinds(time_field="time", entities=("card",), categorical=("code",), text=("note",))
    readings = Readings(dict.fromkeys(("x", *kinds.paths), reading))
    batch = merge(messages([{name: it, "y": 1} for name in readings.by_field for it in VALUES]))

    def read(plainly):
        inputs = read_inputs(batch, None, plainly, kinds, readings=readings, numeric=numeric)
        rows = [sorted(named_features(inputs, row).items()) for row in range(len(inputs.ids))]
        columns = inputs.kinds.times_ms, inputs.kinds.entity_keys, inputs.kinds.texts.keys
        return rows, [it.tolist() for it in columns]

    assert read(plainly=False) == read(plainly=True)


def test_a_record_that_no_reading_changes_stays_with_the_compiled_reader():
    by_field = {"time": READINGS[7], "card": READINGS[2], "city": READINGS[1], "x": READINGS[4]}
    record = {"time": "2024-01-02T03:04:05Z", "card": "c1", "city": "Zürich", "x": 1.5, "y": "2"}
    decoder = new_reader(kinds=KINDS, readings=Readings(by_field))
    assert decoder.decode(merge(messages([record, record | {"x": "2"}, record]))).positions == [1]


def test_a_model_of_version_2_reads_text_as_the_numbers_that_it_learned(tmp_path):
    expected, model = recorded("evaluated"), BODL.load(as_file("evaluated.bodl", tmp_path))
    as_text, as_numbers = (expected[it]["records"] for it in ("as_text", "as_numbers"))
    assert answers(opened("evaluated"), as_text) == answers(opened("evaluated"), as_numbers)
    assert (model.predict_proba_many(as_text) == model.predict_proba_many(as_numbers)).all()


def test_a_field_of_version_2_that_has_had_digits_as_categories_keeps_them():
    task = new_task(readings=Readings(verbatim_values=True))
    values = [(5411, 1.5), ("5812", "unknown")] * 100
    answers(task, [{"code": code, "amount": amount, "label": "a"} for code, amount in values])
    version_2_readings.upgrade(sections := task.state())
    assert list(Readings.of_model(sections["extract"].facts["settings"]).by_field) == ["amount"]
