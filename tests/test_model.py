"""`bodl.BODL`, as its documentation shows it."""

import copy
import doctest
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from river import compose, datasets, evaluate, metrics, preprocessing

import bodl.model
from bodl import BODL, BodlError
from tests.learner.helpers import plane

ROWS, LABELS = plane(400)


def _trained(**settings):
    model = BODL(**settings)
    model.learn_many(ROWS[:300], LABELS[:300])
    return model


def test_a_blank_model_predicts_nothing():
    """As River's classifiers do."""
    assert BODL().predict_one({"a": 1}) is None and BODL().predict_proba_one({"a": 1}) == {}


@pytest.mark.parametrize("classes", [(0, 1), (False, True), (0.5, 2.0), ("no", "yes")])
def test_labels_come_back_in_their_type(classes, tmp_path):
    """From the model, and from its file."""
    model = BODL()
    model.learn_many(ROWS, [classes[int(label)] for label in LABELS])
    model.save(tmp_path / "model.bodl")
    for each in (model, BODL.load(tmp_path / "model.bodl")):
        assert set(each.predict_many(ROWS)) == set(classes)
        assert {type(label) for label in each.predict_proba_one(ROWS[0])} == {type(classes[0])}


def test_one_is_one_class_however_it_is_written():
    """1, 1.0 and "1"."""
    model = BODL()
    model.learn_many([{}] * 4, [1, 1.0, "1", np.int64(1)])
    assert model.classes == [1]


def test_batches_and_single_records_agree():
    """An array's columns are features named 0, 1 and so on."""
    table = np.array([[row[name] for name in "abcd"] for row in ROWS])
    single, predictions = BODL(), []
    for row, label in zip(table.tolist(), LABELS, strict=True):
        predictions.append(single.predict_one(dict(enumerate(row))))
        single.learn_one(row, label)
    batched = BODL()
    assert batched.test_then_train(table, LABELS) == predictions
    assert np.array_equal(batched.predict_proba_many(table), single.predict_proba_many(table))


def test_any_row_with_items_is_read_by_name():
    """Such as a pandas Series, which is no Mapping, and iterates over its values."""

    class Series(list):
        def items(self):
            return ROWS[0].items()

    model = _trained()
    assert model.predict_proba_one(Series(ROWS[0].values())) == model.predict_proba_one(ROWS[0])


def _label_late(model, rows, delay, every=1):
    """Gives how many labels were learned."""
    before = model.model_step
    for row in rows:
        model.predict_one({"x": row % 7}, id=row)
        if row - delay in rows and row % every == 0:
            model.learn_one({}, row % 2, id=row - delay)
    return model.model_step - before


@pytest.mark.filterwarnings("error::UserWarning")
def test_ids_that_never_get_a_label_expire():
    """With no time field, an event is a second."""
    model = BODL("paper-base", max_pending=100, label_timeout_s=70)
    assert _label_late(model, range(2000), delay=50, every=5) == 390
    assert model.sampled_share == 1


def test_an_id_waits_for_as_long_as_there_is_room():
    model = BODL("paper-base", max_pending=2)
    model.predict_one({"x": 1}, id="slow")
    _label_late(model, range(300), delay=0)
    model.learn_one({}, 1, id="slow")
    assert model.model_step == 301


def test_past_the_bound_a_sample_of_the_ids_waits():
    """With a delay of four times the bound, about a quarter of the labels are learned."""
    model = BODL("paper-base", max_pending=100)
    with pytest.warns(UserWarning, match="not learned.*max_pending") as said:
        assert _label_late(model, range(4400), delay=400) == pytest.approx(1000, rel=0.2)
        loaded = pickle.loads(pickle.dumps(model))
        assert loaded.sampled_share == model.sampled_share < 0.4
        rows = range(9000, 10_000)
        assert _label_late(loaded, rows, delay=400) == _label_late(model, rows, delay=400) > 0
    assert said[0].filename == __file__


def test_a_weight_counts_however_it_is_given_and_a_bad_one_changes_nothing():
    weights = [10.0 if label == LABELS[0] else 1.0 for label in LABELS[:200]]
    one, many, late = BODL(), BODL(), BODL()
    many.learn_many(ROWS[:200], LABELS[:200], weights)
    for row, label, weight in zip(ROWS, LABELS, weights, strict=False):
        one.learn_one(row, label, w=weight)
        late.predict_one(row, id=1)
        for bad in (-1, float("inf"), "2"):
            with pytest.raises(BodlError, match="weight"):
                late.learn_one({}, label, w=bad, id=1)
        late.learn_one({}, label, w=weight, id=1)
    one.learn_one(ROWS[0], "weightless", w=0)
    plain = BODL()
    plain.learn_many(ROWS[:200], LABELS[:200])
    found = [it.predict_proba_many(ROWS) for it in (one, many, late, plain)]
    assert np.array_equal(found[0], found[1]) and np.allclose(found[0], found[2], atol=1e-4)
    assert not np.allclose(found[0], found[3], atol=1e-3)


def test_an_id_ties_a_late_label_to_its_prediction(tmp_path):
    """The record is the one that was predicted, even after a save. For a new id it is `x`."""
    late = _trained()
    for index in (300, 301, 302):
        late.predict_one(ROWS[index], id=index)
    late.save(tmp_path / "model.bodl")
    late, prompt = BODL.load(tmp_path / "model.bodl"), _trained()
    late.learn_one({}, LABELS[302], id=302)
    prompt.learn_one(ROWS[302], LABELS[302])
    for model, id in ((late, 303), (prompt, None)):
        model.learn_one(ROWS[303], LABELS[303], id=id)
    assert np.array_equal(late.predict_proba_many(ROWS), prompt.predict_proba_many(ROWS))


def test_a_loaded_or_copied_model_goes_on_like_the_original(tmp_path):
    """It predicts and learns the same."""
    model = _trained()
    model.save(tmp_path / "model.bodl")
    outputs = []
    for each in (BODL.load(tmp_path / "model.bodl"), copy.deepcopy(model), model):
        each.learn_many(ROWS[300:], LABELS[300:])
        outputs.append(each.predict_proba_many(ROWS).tobytes())
    assert len(set(outputs)) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda blob: blob[:-1], "checksum"),
        (lambda blob: b"id,label\n" * 9, "not a bodl"),
        (lambda blob: blob[:4] + b"\x63" + blob[5:], "format version 99.*Upgrade"),
    ],
)
def test_a_bad_file_is_refused(damage, message, tmp_path):
    """With the cause and the remedy."""
    path = tmp_path / "model.bodl"
    _trained().save(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(BodlError, match=message):
        BODL.load(path)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ({"a": 1j}, "0", "Feature 'a' is a complex"),
        ({"a": 1}, float("inf"), "cannot name a class"),
        *((x, "0", "A record is .*Give a mapping") for x in ("abc", b"ab", None, 3, {1, 2})),
        ({"a": 1}, "third", "max_classes"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(x, y, message):
    """The message names the cause."""
    model = _trained(max_classes=2)
    with pytest.raises(BodlError, match=message):
        model.learn_one(x, y)
    assert model.model_step == 300 and len(model.classes) == 2


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("predict_proba_one", ["abc"], "A record is 'abc'"),
        ("predict_one", [None], "A record is None"),
        ("predict_many", [{"a": [1, 2]}], "X is of type dict. Give a list of records"),
        ("predict_many", [None], "X is of type NoneType"),
        ("predict_proba_many", [[1, 2]], "A record is 1"),
        ("learn_many", [[[1], [2]], "ab"], "y is of type str"),
        ("learn_many", [[[1]], None], "y is of type NoneType"),
    ],
)
def test_an_argument_of_the_wrong_shape_is_refused(method, arguments, message):
    """Text and mappings can be iterated, and would be read as something else."""
    with pytest.raises(BodlError, match=message):
        getattr(BODL(), method)(*arguments)


@pytest.mark.parametrize(
    "setting",
    [
        {"seed": None},
        {"seed": 1.5},
        {"learning_rate": "auto"},
        {"class_weights": "balanced"},
        {"class_weights": {"a": None}},
        {"thresholds": 0.5},
        {"max_inputs": None},
        {"max_classes": "9"},
        {"max_pending": None},
    ],
    ids=str,
)
def test_a_setting_of_the_wrong_type_is_refused(setting):
    """The message names it, and says what to give."""
    with pytest.raises(BodlError, match=f"{next(iter(setting))}.* is .*Give"):
        BODL(**setting)


def test_numpy_numbers_serve_as_settings():
    """As a search over a grid gives them."""
    model = BODL(seed=np.int64(3), learning_rate=np.float32(0.5), max_pending=np.int64(9))
    assert copy.deepcopy(model).seed == 3


@pytest.mark.parametrize("nothing", [None, "", "N/A", float("nan"), np.float32("nan")])
def test_an_empty_label_is_no_label(nothing):
    """As on a topic. A record that is held goes on waiting."""
    model = BODL()
    model.predict_one({"a": 1}, id="held")
    model.learn_one({"a": 1}, nothing)
    model.learn_one({}, nothing, id="held")
    model.learn_many([{"a": 1}], [nothing])
    assert (model.classes, model.model_step, model._core.join.pending) == ([], 0, 1)


@pytest.mark.parametrize(("first", "second"), [(7, 7.0), (np.float64(7), "7"), ((1, 2), (1, 2))])
def test_an_id_is_the_same_however_it_is_written(first, second):
    """So the label is learned with the record that was held."""
    late, prompt = _trained(), _trained()
    late.predict_one(ROWS[300], id=first)
    late.learn_one({}, LABELS[300], id=second)
    prompt.learn_one(ROWS[300], LABELS[300])
    assert np.array_equal(late.predict_proba_many(ROWS), prompt.predict_proba_many(ROWS))


def test_no_records_give_no_results():
    """From every batch method."""
    model, nothing = _trained(), np.ones((0, 4))
    assert model.predict_many(nothing) == [] and len(model.network_inputs(nothing)) == 0


def test_the_network_leaves_as_a_plain_module():
    """In `paper` it is the whole model, so it gives the model's probabilities."""
    model = _trained(preset="paper")
    module = model.to_torch()
    assert isinstance(module, torch.nn.Module)
    with torch.no_grad():
        found = module(torch.from_numpy(model.network_inputs(ROWS))).numpy()
        expected = model.predict_proba_many(ROWS)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        for parameter in module.parameters():
            parameter.zero_()
    assert np.array_equal(model.predict_proba_many(ROWS), expected)


def test_it_works_in_rivers_evaluation_and_pipelines():
    """With label and probability metrics, with late labels, and cloned."""
    pipeline = preprocessing.MinMaxScaler() | BODL()
    assert isinstance(pipeline, compose.Pipeline)
    for model, delay in ((BODL(seed=3).clone(), None), (pipeline, 10)):
        both = metrics.Accuracy() + metrics.ROCAUC()
        accuracy, area = evaluate.progressive_val_score(
            datasets.Phishing(), model, both, delay=delay
        )
        assert accuracy.get() > 0.85 and area.get() > 0.9


def test_the_documented_examples_run(tmp_path, monkeypatch):
    """Those of the class, and those of the library's page, in order."""
    assert doctest.testmod(bodl.model) == (0, 3)
    page = Path(__file__).parents[1] / "docs/reference/library.md"
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(examples), names)
    assert len(examples) >= 3 and names["model"].model_step > 0
