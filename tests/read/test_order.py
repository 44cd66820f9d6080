"""A record's features reach the learner in one order, however its keys are ordered."""

from random import Random

import numpy as np
import pytest

from bodl import BODL
from bodl.read.batch import features_from_rows
from bodl.read.order import in_name_order


def shuffled(record, chance):
    return dict(chance.sample(list(record.items()), len(record)))


def test_any_order_of_keys_gives_the_same_entries():
    """Rows of many widths, in runs and alone, with names that differ only at their start."""
    chance = Random(0)
    names = [f"{number:03}-ends-alike" for number in range(900)] + ["", "a", "é" * 200]
    records = []
    for width in [0, 1, 3, 3, 3, 900, 900, 40, 0, 40]:
        record = {name: chance.choice([1.5, 2.5, "x"]) for name in chance.sample(names, width)}
        records += [record, record]
    given = features_from_rows(records)
    keys, values = in_name_order(given)
    assert sorted(zip(keys, values, strict=True)) == sorted(zip(*given[1:3], strict=True))
    alone = [in_name_order(features_from_rows([shuffled(it, chance)])) for it in records]
    assert np.array_equal(keys, np.concatenate([row[0] for row in alone]))
    assert np.array_equal(values, np.concatenate([row[1] for row in alone]))


def test_a_short_row_has_the_order_of_a_wide_one():
    """Among so many names that end alike, some neighbours share the top bits of their keys."""
    names = [f"{number:04}-ends-alike" for number in range(2000)]
    wide = in_name_order(features_from_rows([{it: at for at, it in enumerate(names)}]))[1]
    runs = [wide[at : at + 5].astype(int).tolist() for at in range(len(wide) - 5)]
    short = features_from_rows({names[it]: it for it in reversed(run)} for run in runs)
    assert in_name_order(short)[1].reshape(-1, 5).tolist() == runs


@pytest.mark.parametrize("prefix", ["", "x", "pixel_"])
def test_numbered_features_keep_their_order(prefix):
    record = {f"{prefix}{number}": number for number in range(1200)}
    assert in_name_order(features_from_rows([shuffled(record, Random(0))]))[1].tolist() == [
        *range(1200)
    ]


def test_a_model_with_field_kinds_is_blind_to_the_order_of_keys():
    chance = Random(1)
    records = [
        {"time": 1_700_000_000 + 600 * row, "card": row % 7, "shop": row % 5, "zip": row % 3}
        | {"note": f"word{row % 4} and more", "title": f"t{row % 6}"}
        | {name: chance.random() for name in ("amount", "fee", "tax")}
        for row in range(200)
    ]
    labels = [record["amount"] > 0.5 for record in records]
    kinds = {"entities": ["card", "shop"], "categorical": ["zip"], "text": ["note", "title"]}
    outputs = []
    for given in (records, [shuffled(record, chance) for record in records]):
        model = BODL(time_field="time", **kinds)
        model.learn_many(given, labels)
        outputs.append(model.predict_proba_many(given))
    assert np.array_equal(*outputs)
