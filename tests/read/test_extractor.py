"""Records of anybody's design give the right id, features and label, or a reason why not."""

import datetime
import io
import itertools
import json
import math
from decimal import Decimal

import fastavro
import pytest

from bodl.errors import SettingsError
from bodl.read.extractor import Extractor
from bodl.read.inputs import MAX_ID_BYTES, MAX_KEY_BYTES, Rejection
from bodl.read.merge import merge
from bodl.read.records import EMPTY
from bodl.read.settings import FieldMapping, Limits
from bodl_schemas import FORMATS, encode_event, encode_label
from bodl_schemas.contracts import single_object_prefix
from tests.core.helpers import (
    decode,
    exactly,
    learnable,
    messages,
    named_features,
    new_task,
    read_inputs,
    settings,
)

ORDER = {
    "order": {"id": 17, "total": 9.5, "items": [{"kg": 2}, {"kg": 3}]},
    "country": "PT",
    "coupon": None,
    "outcome": {"fraud": True, "checked_by": "rules"},
}
ORDER_FIELDS = {"label_field": "outcome.fraud", "id_field": "order.id"}

PAYMENT_SCHEMA = {
    "type": "record",
    "name": "Payment",
    "fields": [
        {"name": "retries", "type": "int"},
        {"name": "txn", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {
            "name": "amount",
            "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        },
        {"name": "card", "type": {"type": "enum", "name": "Card", "symbols": ["debit", "credit"]}},
        {"name": "tags", "type": {"type": "map", "values": "boolean"}},
        {"name": "fraud", "type": ["null", "int"]},
    ],
}
PAYMENT = {
    "retries": 0,  # So bare Avro begins with the byte that also opens a registry's prefix.
    "txn": "12345678-1234-1234-1234-123456789012",
    "at": datetime.datetime.fromtimestamp(1_700_000_000, datetime.UTC),
    "amount": Decimal("12.50"),
    "card": "credit",
    "tags": {"new": True},
    "fraud": 1,
}


def read(value, key=None, **options):
    inputs = decode(messages([value], keys=[key]), **options)
    assert not inputs.rejected
    features = named_features(inputs, 0) if inputs.has_features[0] else None
    return inputs.ids[0], features, inputs.labels[0]


def avro_bytes(schema, record):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, record)
    return buffer.getvalue()


def test_a_flat_record_needs_no_options():
    """Every field but `id` and `label` is a feature, and nulls are left out."""
    record = {"id": 4, "x": 1, "on": False, "city": "Oslo", "gap": None, "label": 2.0}
    assert read(record) == ("4", {"x": 1.0, "on": 0.0, "city": "Oslo"}, "2")


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, "order.total order.items.0.kg order.items.1.kg country outcome.checked_by"),
        ({"ignore": ("outcome", "order.items")}, "order.total country"),
        ({"features": ("order",)}, "order.total order.items.0.kg order.items.1.kg"),
        ({"features": ("*.kg", "country"), "ignore": ("*.1",)}, "order.items.0.kg country"),
        ({"features": ("outcome", "order.id")}, "outcome.checked_by"),
    ],
)
def test_nested_fields_are_chosen_by_path(options, names):
    """However they are chosen, the label and the id are never among them."""
    identifier, features, label = read(ORDER, **ORDER_FIELDS, **options)
    assert (identifier, list(features), label) == ("17", names.split(), "true")


@pytest.mark.parametrize("format", FORMATS)
def test_our_own_events_work_under_any_mapping(format):
    """A file's --label-field may be set for the worker too, and must not hide the labels."""
    event = encode_event({"id": 1, "features": {"x": 1, "y": 2}, "label": "a"}, format)
    assert read(event, label_field="target", id_field="row") == ("1", {"x": 1, "y": 2}, "a")
    assert read(event, ignore=("y",)) == read(event, features=("x",)) == ("1", {"x": 1}, "a")
    assert read(event, features=("*",)) == ("1", {"x": 1, "y": 2}, "a")
    assert read(event, features=("absent",)) == ("1", {}, "a")
    assert read(event, label_field="y") == ("1", {"x": 1}, "2")
    label = encode_label({"id": 1, "label": "a"}, format)
    assert read(label, label_field="target", id_field="row") == ("1", None, "a")


@pytest.mark.parametrize("options", [{}, {"id_field": "@key"}])
def test_fields_beside_our_features_are_reported(options):
    """By the compiled reader and by the plain one, until --ignore names them."""
    events = messages([event | {"price": 2} for event in learnable(5)])
    task, told = new_task(**options), new_task(**options, ignore=("price",))
    task.process(events)
    told.process(events)
    assert "not 'price'. Pass --features '*'" in task.watch.warnings()["fields-left-out"]
    assert told.watch.warnings() == {}


def test_a_late_label_may_carry_metadata():
    """Its null `features` shows that it is one of ours, wherever its id is."""
    label = {"features": None, "label": "a", "sent": 5}
    assert read(label | {"id": 7}) == read(label, b"7", id_field="@key") == ("7", None, "a")


def test_text_is_a_number_where_the_user_says_so():
    """Dates are seconds, as from a file. Other text there is missing, and elsewhere a category."""
    fields = {"cost": {"net": "3.5", "tax": "N/A", "tip": 2}, "at": "1970-01-02", "zip": "01234"}
    wanted = {"cost.net": 3.5, "cost.tip": 2, "at": 86_400, "zip": "01234"}
    for record in (fields, {"features": fields}):
        assert read(record, numeric=("cost", "at"))[1] == wanted
    assert read({"id": "07", "x": "1e3", "label": "01"}, numeric="*") == ("07", {"x": 1e3}, "01")


def test_quantities_sent_as_text_are_reported():
    """Codes and a few versions are not, and with --numeric the model is that of real numbers."""
    events = learnable(100)
    for row, event in enumerate(events):
        event["features"] |= {"zip": str(row), "version": f"1.{row % 5}"}
    as_text = [e | {"features": e["features"] | {"x": str(e["features"]["x"])}} for e in events]
    clean, misled, told = new_task(), new_task(), new_task(numeric=("x",))
    for task, stream in ((clean, events), (misled, as_text), (told, as_text)):
        task.process(messages(stream))
    assert "as text in 'x', so" in misled.watch.warnings()["numbers-as-text"]
    assert clean.watch.warnings() == told.watch.warnings() == {}
    assert clean.digest == told.digest != misled.digest


def test_times_as_text_get_a_warning():
    """A file's reader takes them for numbers, so a model trained on the file expects numbers."""
    times = [{"at": f"2024-05-01T10:{minute:02}:00Z", "label": "a"} for minute in range(30)]
    misled, told = new_task(), new_task(numeric=("at",))
    for task in (misled, told):
        task.process(messages(times))
    assert "as text in 'at', so" in misled.watch.warnings()["numbers-as-text"]
    assert told.watch.warnings() == {}


@pytest.mark.parametrize(
    ("key", "identifier"),
    [(b"k-1", "k-1"), ((7).to_bytes(8), "7"), (b"\xff", "ff"), (None, "")],
)
def test_the_key_can_be_the_id(key, identifier):
    """A binary key is spelt in hexadecimal. A field called id still is no feature."""
    assert read({"id": 9, "x": 1}, key, id_field="@key") == (identifier, {"x": 1}, None)


def test_the_labels_topic_holds_only_labels():
    """Other fields there are no features, and with the key as id a bare value will do."""
    labels = messages([{"fraud": 1, "checked_at": 5}, b"true"], keys=[b"a", b"b"])
    inputs = read_inputs(merge(EMPTY, labels), label_field="fraud", id_field="@key")
    assert (inputs.ids, inputs.labels) == (["a", "b"], ["1", "true"])
    assert inputs.has_features == [False, False]


@pytest.mark.parametrize("prefix", [b"", single_object_prefix(PAYMENT_SCHEMA)])
def test_avro_of_another_design_needs_only_its_schema_file(prefix):
    """Bare or single-object, with times and decimals as numbers. JSON still works beside it."""
    options = {"avro_schema": json.dumps(PAYMENT_SCHEMA), "label_field": "fraud", "id_field": "txn"}
    features = {"retries": 0, "at": 1.7e12, "amount": 12.5, "card": "credit", "tags.new": 1}
    value = prefix + avro_bytes(PAYMENT_SCHEMA, PAYMENT)
    assert read(value, **options) == (PAYMENT["txn"], features, "1")
    assert read({"txn": "t", "x": 1}, **options) == ("t", {"x": 1}, None)
    assert decode(messages([value[:-3]]), **options).rejected[0].reason == "undecodable"


@pytest.mark.parametrize("recursive", [False, True])
def test_decimals_are_exact_and_bounded(recursive):
    """A whole one keeps every digit as an id, and a huge one is rejected unread."""
    decimal = {"logicalType": "decimal", "precision": 30}
    fields = {
        "id": {"type": "bytes", **decimal},
        "x": ["null", {"type": "fixed", "name": "Money", "size": 16, "scale": 3, **decimal}],
        "next": ["null", "Row"] if recursive else "null",
    }
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    schema = {"type": "record", "name": "Row", "fields": listed}
    value = avro_bytes(schema, {"id": Decimal(10**25 + 1), "x": Decimal("-0.125"), "next": None})
    assert read(value, avro_schema=json.dumps(schema)) == (str(10**25 + 1), {"x": -0.125}, None)
    huge = avro_bytes(schema, {"id": b"\x7f" * 3_000_000, "x": None, "next": None})
    assert (
        decode(messages([huge]), avro_schema=json.dumps(schema)).rejected[0].reason == "undecodable"
    )


def test_damaged_avro_of_another_design_is_read_or_rejected():
    """No byte of it, whatever it is changed to, raises anything or varies between runs."""
    whole = avro_bytes(PAYMENT_SCHEMA, PAYMENT)
    edits = itertools.product(range(len(whole)), b"\x00\x01\x02\x7f\x80\xff")
    values = [whole[:at] + bytes([byte]) + whole[at + 1 :] for at, byte in edits]
    first, second = (
        exactly(decode(messages(values), avro_schema=json.dumps(PAYMENT_SCHEMA))) for _ in range(2)
    )
    assert first == second and 0 < sum(bool(it["rejected"]) for it in first) < len(values)


def test_an_endless_linked_list_is_too_deep():
    """fastavro's compiled reader would overflow the C stack on it."""
    node = {
        "type": "record",
        "name": "Node",
        "fields": [{"name": "next", "type": ["null", "Node"]}],
    }
    inputs = decode(messages([b"\x02" * 500_000 + b"\x00"]), avro_schema=json.dumps(node))
    assert inputs.rejected[0].reason == "too-deep"


def test_json_as_python_and_windows_write_it():
    """NaN, Infinity, numbers out of range and a byte order mark are all read."""
    value = b'\xef\xbb\xbf{"a": NaN, "b": -Infinity, "c": 1e999, "d": 1%s, "label": NaN}'
    _, features, label = read(value % (b"0" * 400))
    assert math.isnan(features.pop("a")) and label is None
    assert features == {"b": -math.inf, "c": math.inf, "d": math.inf}


BAD_RECORDS = [
    (None, "empty"),
    (b"", "empty"),
    ({"id": "1"}, "empty"),
    (b"hello", "undecodable"),
    (b"\xff\xfe\xfd", "undecodable"),
    (b'{"x": 1', "undecodable"),
    ([1, 2], "undecodable"),
    (b'{"x": %s}' % (b"9" * 5000), "undecodable"),
    (encode_event({"features": {"x": 1.0}})[:-4], "undecodable"),
    (encode_event({"features": {"x": 1.0}}) + b"\x00", "undecodable"),
    (encode_event({})[:11] + b"\x04" + b"\xfe" * 8 + b"\x7f", "undecodable"),
    (b"\xc3\x01" + b"12345678" + b"\x00", "unknown-schema"),
    (b"\x00\x00\x00\x00\x01\x00", "unknown-schema"),
    (b'{"x": "%s"}' % (b"y" * 2**22), "too-large"),
    ({"p" * 2000: {"x": 1}}, "too-large"),
    ({"p" * 2000: 1}, "too-large"),
    (b'{"x":' * 33 + b"1" + b"}" * 33, "too-deep"),
    (b'{"x":' + b"[" * 200_000, "too-deep"),
    ({"features": [0] * 20_001}, "too-many-features"),
    ({"x": [[]] * 130_000}, "too-many-features"),
    ({"features": "x"}, "bad-features"),
    ({"label": "a"}, "bad-id"),
    ({"x": 1, "id": {"a": 1}}, "bad-id"),
    ({"x": 1, "id": "i" * 1025}, "bad-id"),
    ({"x": 1, "id": "\ud800"}, "bad-id"),
    ({"x": 1, "label": [1]}, "bad-label"),
    ({"x": 1, "label": math.inf}, "bad-label"),
    ({"x": 1, "label": "\ud800"}, "bad-label"),
    ({"x": 1, "label": "a\0"}, "bad-label"),
    ({"x": 1, "label": "c" * 513}, "bad-label"),
]


@pytest.mark.parametrize(("value", "reason"), BAD_RECORDS, ids=lambda case: repr(case)[:30])
def test_a_bad_record_has_a_reason(value, reason):
    """It is rejected alone, and leaves nothing in the batch."""
    inputs = decode(messages([{"features": {"a": 1}}, value, {"b": 2}]))
    assert {at: why.reason for at, why in inputs.rejected.items()} == {1: reason}
    assert [named_features(inputs, row) for row in range(3)] == [{"a": 1}, {}, {"b": 2}]
    assert (inputs.has_features[1], inputs.labels[1]) == (False, None)


@pytest.mark.parametrize("format", FORMATS)
def test_a_record_at_a_limit_passes(format):
    """One past it does not."""
    value = encode_event({"features": {"a": 1, "b": "x", "c": None}}, format)
    for limit, at in (("max_record_bytes", len(value)), ("max_features", 2)):
        assert not decode(messages([value]), **{limit: at}).rejected
        assert decode(messages([value]), **{limit: at - 1}).rejected
    assert decode(messages([value], keys=[b"k" * 70_000])).rejected[0].reason == "too-large"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"label_field": "y", "features": ("x", "y")}, "which is the label"),
        ({"label_field": "id"}, "both 'id'"),
        ({"avro_schema": "{"}, "--avro-schema"),
        ({"avro_schema": '{"type": "array", "items": "null"}'}, "always empty"),
        ({"max_pending": 0}, "--max-pending is 0"),
        ({"label_timeout_s": math.nan}, "--label-timeout-s is nan"),
        ({"max_depth": 5000}, "--max-depth"),
        ({"output_format": "xml"}, "avro or json"),
    ],
)
def test_unusable_settings_are_refused(options, complaint):
    """The message names the option."""
    with pytest.raises(SettingsError, match=complaint):
        settings(**options)


def test_records_wider_than_the_model_earn_a_warning():
    """They are within the limit on features, and would lose some in silence."""
    task = new_task()
    task.process(messages([{"id": "1", "features": [1.0] * 5000, "label": "a"}]))
    assert "5000 features and the model holds 4096" in task.watch.warnings()["too-wide"]


@pytest.mark.parametrize("label", ['"a"' * 170, "C:\\x\n" * 102, "é" * 256])
def test_a_label_is_measured_as_it_was_written(label):
    """But for a model of format version 1, which counted its escapes."""
    record = {"x": 1, "label": label}
    extract = Extractor(FieldMapping(), Limits()).extract
    assert extract(record, None, label_only=False).label == label
    if label.isascii():
        with pytest.raises(Rejection, match="up to 512 bytes"):
            Extractor(FieldMapping(literal=True), Limits()).extract(record, None, label_only=False)


def test_a_prediction_that_names_the_longest_classes_fits_in_a_message():
    classes = [f"{number:04}" + '"' * 448 for number in range(Limits.max_classes)]
    records = [{"id": "\x01" * MAX_ID_BYTES, "x": 1, "label": name} for name in classes]
    inputs = decode(messages([*records, {"x": 1, "label": classes[0] + '"'}]))
    assert inputs.labels == [*classes, None] and "902 bytes" in inputs.rejected[1000].message
    prediction = {"id": inputs.ids[0], "prediction": classes[0]}
    prediction["probabilities"] = dict.fromkeys(classes, 1.2345678901234567e-31)
    assert len(json.dumps(prediction)) + MAX_KEY_BYTES < 2**20 - 10_000
