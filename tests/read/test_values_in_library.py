"""The library reads the spellings that topics do, and the types that only Python has."""

import pickle

import pandas
import pyarrow

from bodl import BODL

ROWS = [{"shop": row % 7, "amount": row + 0.5} for row in range(24)]
LABELS = [int(it["shop"] in (2, 5)) for it in ROWS]


def trained(X, y=LABELS):
    model = BODL()
    model.learn_many(X, y)
    return model


def test_other_spellings_of_labels_amounts_and_ids():
    clean, mixed = BODL(), BODL()
    for at, (row, label) in enumerate(zip(ROWS, LABELS, strict=True)):
        clean.predict_one(row, id=at)
        clean.learn_one({}, label, id=at)
        mixed.predict_one(row | {"amount": str(row["amount"])} if at > 9 else row, id=f"{at}.0")
        mixed.learn_one({}, bool(label) if at > 9 else label, id=at)
    assert repr(mixed.predict_proba_one(ROWS[0])) == repr(clean.predict_proba_one(ROWS[0]))


def test_an_arrow_table_is_its_rows():
    table = pyarrow.Table.from_pylist(ROWS)
    found = trained(table, pyarrow.array(LABELS)).predict_proba_many(table)
    assert (found == trained(ROWS).predict_proba_many(ROWS)).all()


def test_a_category_of_whole_numbers_is_one_ever_after():
    frame = pandas.DataFrame(ROWS)
    model = pickle.loads(pickle.dumps(trained(frame.astype({"shop": "category"}))))
    wanted = trained(frame.astype({"shop": str})).predict_proba_one({"shop": "2", "amount": 1})
    assert model.predict_proba_one({"shop": 2, "amount": 1}) == wanted


def test_a_set_is_its_members():
    model = trained([{"tags": {str(it["shop"]): 1}} for it in ROWS])
    assert model.predict_proba_one({"tags": {2}}) == model.predict_proba_one({"tags": {"2": 1}})
