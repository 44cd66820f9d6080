"""Kafka Connect and Debezium: decimals are numbers, and the docs are right about deletes."""

import json
import random
import re

import pytest

from bodl.read.merge import merge
from bodl_producers import SourceOptions, open_source
from bodl_schemas.decimals import CONNECT_DECIMAL, VARIABLE_SCALE_DECIMAL
from tests.core.helpers import dead_letters, decode, messages, new_task, predictions, read_inputs
from tests.helpers import code_blocks
from tests.read.codec.helpers import (
    VARIABLE_SCALE,
    avro,
    connect_decimal,
    digits,
    in_base64,
    record,
    rows,
    struct,
)

ROW = struct(id="int64", amount=connect_decimal(2), fraud="boolean")


def envelope(schema, payload):
    return {"schema": schema, "payload": payload}


def row(number, cents, fraud=None):
    return {"id": number, "amount": in_base64(cents), "fraud": fraud}


@pytest.mark.parametrize(
    ("schema", "value", "features"),
    [
        (connect_decimal(2), "BOI=", {"x": 12.5}),
        (connect_decimal(3), in_base64(-125), {"x": -0.125}),
        (connect_decimal(-2), in_base64(7), {"x": 700}),
        (connect_decimal(2), 12.5, {"x": 12.5}),
        (connect_decimal(2), None, {}),
        (VARIABLE_SCALE, {"scale": 2, "value": "AJw="}, {"x": 1.56}),
        ({"type": "array", "items": connect_decimal(1)}, ["Dw=="], {"x.0": 1.5}),
        ({"type": "map", "values": connect_decimal(1)}, {"a": "Dw=="}, {"x.a": 1.5}),
        ({"type": "map", "values": connect_decimal(1)}, [[4, "Dw=="]], {"x.0.0": 4, "x.0.1": 1.5}),
        ({"type": "bytes"}, "BOI=", {"x": "BOI="}),
    ],
)
def test_the_inline_schema_says_which_text_is_a_decimal(schema, value, features):
    """The schema itself gives no features."""
    records = messages([envelope(struct(x=schema), {"x": value})])
    assert rows(decode(records)) == [("", features, None)]


def test_paths_start_inside_the_payload():
    records = messages([envelope(ROW, row(7, 1250, True))])
    assert rows(decode(records, label_field="fraud")) == [("7", {"amount": 12.5}, "true")]
    outbox = messages([envelope(None, {"x": 1, "payload": {"fraud": "a"}})])
    assert rows(decode(outbox, label_field="payload.fraud")) == [("", {"x": 1}, "a")]


@pytest.mark.parametrize("option", ["label_field", "ignore"])
def test_a_path_from_the_envelope_is_refused_rather_than_missed(option):
    inputs = decode(messages([envelope(ROW, row(7, 1250, True))]), **{option: "payload.fraud"})
    assert "Leave out 'payload.'" in inputs.rejected[0].message


def test_a_model_of_version_1_keeps_its_paths_and_its_ids():
    key = json.dumps(envelope({"type": "int64"}, 7)).encode()
    records = messages([envelope(ROW, row(7, 1250))], keys=[key])
    ((identifier, features, _),) = rows(decode(records, literal=True, id_field="@key"))
    assert identifier == key.decode()
    assert (features["payload.amount"], features["schema.type"]) == (12.5, "struct")
    assert rows(decode(records, id_field="@key")) == [("7", {"amount": 12.5}, None)]


def test_a_record_that_only_has_those_two_names_is_no_envelope():
    records = messages([{"schema": "v2", "payload": {"x": 1}}])
    assert rows(decode(records)) == [("", {"schema": "v2", "payload.x": 1}, None)]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (connect_decimal(2), "12.50"),
        (connect_decimal("two"), "BOI="),
        (connect_decimal(10**9), "BOI="),
        (connect_decimal(2) | {"parameters": None}, "BOI="),
        (VARIABLE_SCALE, {"value": "BOI="}),
    ],
)
def test_a_broken_decimal_costs_one_record(schema, value):
    inputs = decode(messages([envelope(struct(x=schema), {"x": value}), {"x": 1}]))
    assert [(at, why.reason) for at, why in inputs.rejected.items()] == [(0, "undecodable")]


def test_avro_decimals_of_every_kind_are_numbers():
    """The second VariableScaleDecimal of a schema is only a name."""
    annotated = {"connect.name": CONNECT_DECIMAL, "connect.parameters": {"scale": "2"}}
    kinds = {
        "big": {"type": "bytes", "logicalType": "big-decimal"},
        "annotated": {"type": "bytes", **annotated},
        "hundreds": {"type": "bytes", "logicalType": "decimal", "precision": 4, "scale": -2},
        "variable": record(VARIABLE_SCALE_DECIMAL, scale="int", value="bytes"),
        "again": ["null", VARIABLE_SCALE_DECIMAL],
    }
    as_bytes = kinds | {"big": "bytes", "hundreds": "bytes"}
    value = {
        "big": avro("bytes", digits(-12345)) + avro("int", 3),
        "annotated": digits(1250),
        "hundreds": digits(7),
        "variable": {"scale": 1, "value": digits(15)},
        "again": {"scale": 4, "value": digits(15)},
    }
    records = messages([avro(record("Row", **as_bytes), value)])
    numbers = {"big": -12.345, "annotated": 12.5, "hundreds": 700, "variable": 1.5, "again": 0.0015}
    assert rows(decode(records, avro_schema=json.dumps(record("Row", **kinds))))[0][1] == numbers


def payments(count):
    rng = random.Random(0)
    return [(number, rng.randrange(100_000)) for number in range(count)]


def test_decimals_teach_what_plain_numbers_do():
    """Without their schema they cannot, and the worker says why."""
    sent = [row(number, cents, cents > 50_000) for number, cents in payments(300)]
    plain = [
        it | {"amount": cents / 100} for it, (_, cents) in zip(sent, payments(300), strict=True)
    ]
    tasks = [new_task(label_field="fraud") for _ in range(3)]
    for task, values in zip(tasks, (plain, [envelope(ROW, it) for it in sent], sent), strict=True):
        task.process(messages(values))
    assert tasks[1].digest == tasks[0].digest and not tasks[1].watch.warnings()
    assert "'amount' looks like decimals" in tasks[2].watch.warnings()["base64-decimals"]


def test_a_dump_of_the_topic_reads_as_the_topic_does(tmp_path):
    values = [envelope(ROW, row(number, cents, cents > 50_000)) for number, cents in payments(20)]
    path = tmp_path / "dump.jsonl"
    path.write_text("\n".join(map(json.dumps, values)))
    options = {"label_field": "fraud", "id_field": "id"}
    events = open_source(str(path), SourceOptions(**options))
    from_file = [(event["id"], event["features"], event["label"]) for event in events]
    assert from_file == rows(read_inputs(merge(messages(values)), **options))


def test_the_documented_debezium_command():
    """An insert, the update that labels it, its delete and its tombstone."""
    (command,) = [it for it in code_blocks("encodings.md", "sh") if "after.fraud" in it]
    given = dict(re.findall(r"--(label-field|id-field|features) '?([\w.*@]+)", command))
    task = new_task(**{name.replace("-", "_"): value for name, value in given.items()})
    schema = struct(before=ROW, after=ROW, op="string", ts_ms="int64")

    def change(op, before, after):
        return envelope(schema, {"before": before, "after": after, "op": op, "ts_ms": 1})

    new, labelled = row(7, 1250), row(7, 1250, True)
    values = [change("c", None, new), change("u", new, labelled), change("d", labelled, None), None]
    outputs = task.process(messages([*values, change("u", labelled, labelled)]))
    answers = [
        (it["offset"], it["id"], it["label"], it["model_step"]) for it in predictions(outputs)
    ]
    assert answers == [(0, "7", None, 0), (1, "7", "true", 0), (4, "7", "true", 0)]
    letters = dead_letters(outputs)
    assert [(it["offset"], it["reason"]) for it in letters] == [(2, "empty"), (3, "empty")]
    assert "tombstone" in letters[1]["message"]
    assert (task.counters["repeated_events"], task.learner.model_step) == (2, 1)
