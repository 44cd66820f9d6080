"""Every record survives every encoding, and the .avsc files say what the types say."""

import io
import json
import subprocess
import sys

import avro.io
import avro.schema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bodl_schemas as schemas
from bodl_schemas import records
from bodl_schemas.framing import SCHEMA_ID_HEADER

EVENT = {"id": "7", "features": {"x": 0.1, "city": "Łódź", "new": True, "gap": None}, "label": "1"}
PREDICTION = {
    "id": None,
    "partition": 2,
    "offset": 2**40,
    "prediction": "a",
    "probabilities": {"a": 0.75, "b": 0.25},
    "label": None,
    "model_step": 9,
}
ALERT = {
    "partition": 0,
    "offset": 5,
    "model_step": 4,
    "kind": "error",
    "summary": "The error rose.",
    "records_since_onset": 3,
    "error_before": 0.1,
    "error_after": None,
    "features": [
        {
            "name": "x",
            "category": None,
            "measure": "mean",
            "before": 0.0,
            "after": 1.0,
            "direction": "up",
        }
    ],
    "classes": [
        {
            "label": "a",
            "share_before": 0.5,
            "share_after": 0.1,
            "error_before": None,
            "error_after": 0.5,
            "direction": "down",
        }
    ],
    "action": "bilevel_step",
    "bilevel_steps": 1,
}
DEAD_LETTER = {
    "topic": "t",
    "partition": 0,
    "offset": 1,
    "key": None,
    "headers": [{"name": "h", "value": b"\xff"}],
    "value": b"\x00\xfe",
    "truncated": False,
    "reason": "undecodable",
    "message": "It is not JSON.",
}
CASES = {
    "event": (schemas.EVENT, EVENT),
    "label": (schemas.LABEL, {"id": "7", "label": "yes"}),
    "prediction": (schemas.PREDICTION, PREDICTION),
    "alert": (schemas.DRIFT_ALERT, ALERT),
    "dead_letter": (schemas.DEAD_LETTER, DEAD_LETTER),
}


FINGERPRINTS = {
    "event": "0ffd8389d316c122",
    "label": "aa709d1289111975",
    "prediction": "caeaf1a90b01e6f0",
    "alert": "e1c63a4dae194b6f",
    "dead_letter": "e6bf0c92a18210f1",
}


def codec(name):
    return getattr(schemas, f"encode_{name}"), getattr(schemas, f"decode_{name}")


def record_types(node):
    if isinstance(node, dict):
        if node.get("type") == "record":
            yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from record_types(child)


@pytest.mark.parametrize("name", CASES)
def test_a_record_survives_every_encoding(name):
    """Single-object Avro, JSON, and a registry's prefix and header forms all read back."""
    (contract, record), (encode, decode) = CASES[name], codec(name)
    assert decode(encode(record)) == record
    assert decode(encode(record, "json")) == record
    assert decode(contract.write(record, b"\x00\x00\x00\x00\x07")) == record
    assert decode(contract.write(record, b""), [(SCHEMA_ID_HEADER, b"\x01" * 17)]) == record


@pytest.mark.parametrize("name", CASES)
def test_apache_avro_reads_what_we_write(name):
    """Apache's own library agrees on the fingerprint and on the record."""
    contract, record = CASES[name]
    schema, value = avro.schema.parse(contract.text), codec(name)[0](record)
    assert value[:10] == b"\xc3\x01" + schema.fingerprint("CRC-64-AVRO")
    assert avro.io.DatumReader(schema).read(avro.io.BinaryDecoder(io.BytesIO(value[10:]))) == record


@pytest.mark.parametrize("name", CASES)
def test_every_field_is_documented_and_typed(name):
    """Each record type has a TypedDict with the same fields in the same order, and docs."""
    for record_type in record_types(json.loads(CASES[name][0].text)):
        fields = record_type["fields"]
        assert record_type["doc"] and all(field["doc"] for field in fields)
        typed = getattr(records, record_type["name"])
        assert [field["name"] for field in fields] == list(typed.__annotations__)


def test_the_fingerprints_are_frozen():
    """Subscribers know a record by these bytes, so a schema may change only in its docs."""
    assert {
        name: contract.prefix[2:].hex() for name, (contract, _) in CASES.items()
    } == FINGERPRINTS


@pytest.mark.parametrize("name", CASES)
def test_damaged_bytes_raise_decode_error(name):
    """Cut short, padded, empty or of another kind, the error is always DecodeError."""
    encode, decode = codec(name)
    whole = encode(CASES[name][1])
    other = schemas.encode_event(EVENT) if name != "event" else schemas.encode_alert(ALERT)
    for value in [None, whole + b"x", other, b"[1]", *(whole[:end] for end in range(len(whole)))]:
        with pytest.raises(schemas.DecodeError, match=r"not a bodl .*: \S"):
            decode(value)


texts = st.text(max_size=3) | st.just("long" * 40)
values = st.none() | st.booleans() | st.floats() | st.integers(-9, 9) | texts
shapes = st.dictionaries(texts, values) | st.lists(st.floats()) | st.just([0.5] * 9000)


@settings(derandomize=True, deadline=None, database=None)
@given(st.none() | texts, st.none() | shapes, st.sampled_from([None, "", "é", "7"]))
def test_events_have_fastavros_bytes(identifier, features, label):
    """The writer of events is our own, for speed."""
    event = {"id": identifier, "features": features, "label": label}
    assert schemas.encode_event(event) == schemas.EVENT.write(event)


def test_json_is_plain():
    """It has no union wrappers, numbers are doubles, and bytes are base64."""
    event = {"id": 7, "features": {"n": 2, "on": True}, "label": 1.0}
    expected = b'{"id":"7","features":{"n":2.0,"on":true},"label":"1"}'
    assert schemas.encode_event(event, "json") == expected
    assert json.loads(schemas.to_json(DEAD_LETTER))["value"] == "AP4="


@pytest.mark.parametrize(
    ("spellings", "canonical"),
    [
        ([1, 1.0, "1", "1.0", "1.000", np.int64(1), np.float32(1)], "1"),
        ([0, -0.0, "0", "-0", "-0.0"], "0"),
        ([-3, -3.0, "-3.0"], "-3"),
        ([True, "true", np.True_], "true"),
        ([0.5, "0.5"], "0.5"),
        ([2**70, float(2**70)], str(2**70)),
        *(([text], text) for text in ("01", "1e3", "3.10", " 1", "1\n", "True", "\u0661")),
    ],
)
def test_a_class_has_one_spelling(spellings, canonical):
    """Numbers of equal value are one class. Text that merely resembles a number is kept."""
    assert {schemas.canonical_class(label) for label in spellings} == {canonical}


@pytest.mark.parametrize("label", [float("inf"), float("nan"), [1], None])
def test_some_values_name_no_class(label):
    """They raise ValueError."""
    with pytest.raises(ValueError, match="cannot name a class"):
        schemas.canonical_class(label)


def test_a_subscriber_imports_nothing_heavy():
    """Importing the schemas brings neither NumPy, Numba nor the worker."""
    code = "import sys, bodl_schemas; print({'numpy', 'numba', 'bodl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_json_written_by_hand_decodes_as_avro_does():
    """Numbers name ids and classes, and a field that is left out is null."""
    assert schemas.decode_event(b'{"id": 7, "features": {"x": 1}}') == {
        "id": "7",
        "features": {"x": 1.0},
        "label": None,
    }
    assert schemas.decode_label(b'{"id": 7, "label": 1.0}') == {"id": "7", "label": "1"}
    for value in (b'{"id": 7}', b'{"id": [], "label": 1}', b"[]"):
        with pytest.raises(schemas.DecodeError):
            schemas.decode_label(value)


@pytest.mark.parametrize("features", [{"cart": {"total": 1}}, ["red"]])
def test_features_that_an_event_cannot_hold_are_explained(features):
    """With the value, and what would do."""
    with pytest.raises(ValueError, match=r"A feature cannot be .*(total|red).* flat map"):
        schemas.encode_event({"features": features})
