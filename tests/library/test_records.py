"""The library reads a record as a topic's is read, and says when it would learn nothing."""

import pickle
from collections import OrderedDict
from datetime import UTC, date, datetime, timedelta
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from bodl import BODL, BodlError
from bodl.library.records import ValueReader
from bodl.read.extractor import Extractor, gather
from bodl.read.readings import Readings
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from tests.formats.test_version_1 import read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
FRAME = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (200, 2)).round(2), columns=["a", "b"])
LABELS = (FRAME.a > FRAME.b).tolist()


def entries(features):
    pairs = zip(features.keys.tolist(), features.values.tolist(), strict=True)
    return {key: value for key, value in pairs if not np.isnan(value)}


def in_library(record):
    return entries(ValueReader(FieldKinds(), FieldMapping(), Readings()).read([record]).features)


@pytest.mark.parametrize(
    "record",
    [
        {"order": {"total": 9.5, "items": [1, {"sku": "A"}, None]}, "town": "Lyon"},
        {"member": "True", "new": "FALSE", "age": "N/A", "size": "", "region": "NA"},
        {"id": 7, "features": {"a": 1, "b": [2]}},
        {"features": [1.5, 2.5]},
        {"features.a": 3, "b": 1},
        {"id": 7, "Label": 1, "Unnamed: 0": 5, "b": 1},
        {"features": {"id": 7, "label": 1}},
    ],
    ids=str,
)
def test_a_record_has_the_features_that_it_has_on_a_topic(record):
    extracted = Extractor(FieldMapping(), Limits()).extract(record, None, label_only=False)
    assert in_library(record) == entries(gather([extracted]).features) != {}


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        *((null, None) for null in (pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.ma.masked)),
        (pd.Timestamp("1970-01-02"), 86400),
        (pd.Timestamp("1970-01-02 01:00", tz="+01:00"), 86400),
        (datetime(1970, 1, 2, tzinfo=UTC), 86400),
        (date(1970, 1, 2), 86400),
        (np.datetime64("1970-01-02T00:00:00.000000000"), 86400),
        *((it, 60) for it in (timedelta(minutes=1), pd.Timedelta("1min"), np.timedelta64(1, "m"))),
        (np.timedelta64(12, "M"), 31_556_952),
        (np.str_("true"), True),
        (np.float32(0.5), 0.5),
        *((it, [1, 2]) for it in ((1, 2), np.array([1, 2]))),
        *((kind({"b": 1}), {"b": 1}) for kind in (OrderedDict, MappingProxyType, pd.Series)),
    ],
    ids=repr,
)
def test_a_value_is_what_json_would_carry(value, plain):
    assert in_library({"a": value}) == in_library({"a": plain})


def test_a_field_called_id_may_be_given_a_kind():
    reader = ValueReader(FieldKinds(entities=["id"]), FieldMapping(), Readings())
    assert reader.read([{"id": 7, "x": 1}]).kinds.entity_keys.all()


def test_an_events_label_is_no_feature_whatever_holds_its_features():
    event = {"id": 7, "features": np.array([1.5, 2.5]), "label": 1}
    assert in_library(event) == in_library([1.5, 2.5])


def test_a_record_that_holds_itself_is_refused():
    record = {}
    record["a"] = record
    with pytest.raises(BodlError, match="nested more than"):
        BODL().predict_one(record)


def test_a_frame_may_hold_times_and_missing_values():
    times = pd.to_datetime(FRAME.a * 86400, unit="s").dt.floor("s")
    frame = pd.DataFrame({"when": times, "b": FRAME.b.astype("Float64").mask(FRAME.b > 8)})
    plain = [
        {"when": when.timestamp(), "b": b if b <= 8 else None}
        for when, b in zip(times, FRAME.b, strict=True)
    ]
    assert BODL().test_then_train(frame, LABELS) == BODL().test_then_train(plain, LABELS)


def test_a_word_for_no_value_is_no_label():
    model = BODL()
    model.learn_many([{"a": 1}] * 5, ["True", pd.NA, pd.NaT, "N/A", "NA"])
    model.learn_one({"a": 1}, "N/A")
    assert (model.classes, model.model_step) == (["True", "NA"], 2)


@pytest.mark.parametrize(("taught", "asked"), [(FRAME, FRAME.values), (FRAME.values, FRAME)])
def test_features_that_it_has_never_learned_earn_a_warning(taught, asked):
    model = BODL()
    model.learn_many(taught, LABELS)
    model.predict_many(taught)
    record = asked.iloc[0] if asked is FRAME else asked[0]
    for ask in (lambda: model.predict_one(record), lambda: model.predict_many(asked)):
        with pytest.warns(UserWarning, match="learned none of these features") as said:
            ask()
        assert said[0].filename == __file__


def test_numbers_as_text_earn_one_warning_that_names_the_way_out():
    text = FRAME.astype(str)
    with pytest.warns(UserWarning, match=r"numeric=\['[ab]'\]") as said:
        BODL().learn_many(text, LABELS)
    assert len(said) == 2
    BODL(categorical=["a", "b"]).learn_many(text, LABELS)
    model = pickle.loads(pickle.dumps(BODL(numeric="*")))
    assert model.test_then_train(text, LABELS) == BODL().test_then_train(FRAME, LABELS)


def test_a_model_of_version_1_keeps_its_reading_when_it_is_saved_again():
    model = pickle.loads(pickle.dumps(pickle.loads(read("library.pickle"))))
    model.learn_many([{"a": "True"}, {"a": True, "amount": 1}] * 20, ["N/A", "?"] * 20)
    assert not np.array_equal(*model.network_inputs([{"a": "True"}, {"a": True}]))
    assert model.classes[-2:] == ["N/A", "?"]
