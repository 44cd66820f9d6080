"""Protobuf from a descriptor file: what each kind of field becomes, and what is refused."""

import base64
import json
import sys

import pytest

from bodl.errors import SettingsError
from bodl.learner.settings import ModelSettings
from bodl.read.readings import Readings
from bodl.task import ModelTask
from harness.commands import bodl
from tests.core.helpers import decode, messages, new_task, predictions, restored, settings
from tests.helpers import create_topic, send
from tests.read.codec.helpers import MONEY, SHOP, compiled, digits, message_class, rows

IMPORTS = {"money.proto": MONEY}
EVERYTHING = """
syntax = "proto3";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
message All {
  enum Channel { WEB = 0; SHOP = 1; }
  message VariableScaleDecimal { int32 scale = 1; bytes value = 2; }
  int64 count = 1;
  optional double absent = 2;
  Channel channel = 3;
  Channel newer = 4;
  google.protobuf.Timestamp at = 5;
  google.protobuf.Int32Value age = 6;
  google.protobuf.Struct extra = 7;
  VariableScaleDecimal rate = 8;
  oneof payment { string card = 9; string iban = 10; }
  bytes raw = 11;
  repeated All children = 12;
}
"""


def options(text=SHOP, references=IMPORTS, **more):
    return {"protobuf_descriptor": base64.b64encode(compiled(text, references)).decode(), **more}


def order(**fields):
    return message_class(SHOP, "shop.Order", IMPORTS)(**fields).SerializeToString()


def verdict(**fields):
    return message_class(SHOP, "shop.Verdict", IMPORTS)(**fields).SerializeToString()


def test_each_kind_of_field():
    """A zero is not on the wire, and is still a zero. A file's only message needs no name."""
    message = message_class(EVERYTHING, "All")(
        newer=9,
        at={"seconds": 1_700_000_000, "nanos": 500_000_000},
        age={"value": 0},
        rate={"scale": 3, "value": digits(-125)},
        card="visa",
        raw=b"\xff",
    )
    message.extra.update({"tags": ["a", None], "size": 2})
    records = messages([message.SerializeToString()])
    assert rows(decode(records, **options(EVERYTHING, None)))[0][1] == {
        "count": 0,
        "channel": "WEB",
        "newer": "9",
        "at": 1_700_000_000.5,
        "age": 0,
        "extra.size": 2,
        "extra.tags.a": 1,
        "rate": -0.125,
        "card": "visa",
        "raw": "ff",
    }


def test_a_map_is_read_in_one_order():
    scores = dict.fromkeys("hgfedcba", 1.0)
    inputs = decode(messages([order(scores=scores)]), **options(protobuf_message="Order"))
    assert list(rows(inputs)[0][1]) == [f"scores.{name}" for name in "abcdefgh"]


def test_json_may_share_the_topic():
    """An id of 123 bytes makes Protobuf begin with a line break and a brace."""
    values = [order(id="x" * 123, scores={"a": 1}), b'\n{"id": "j", "x": 2}']
    inputs = decode(messages(values), **options(protobuf_message="shop.Order"))
    assert rows(inputs) == [("x" * 123, {"scores.a": 1}, None), ("j", {"x": 2}, None)]


def test_labels_may_have_a_type_of_their_own_and_a_snapshot_keeps_both():
    task = restored(new_task(**options(protobuf_message="Order", protobuf_label_message="Verdict")))
    task.process(messages([order(id="7", scores={"a": 1})]), messages([verdict(id="7")]))
    assert (task.counters["joined_labels"], list(task.learner.classes)) == (1, ["false"])


PAYMENT = """
syntax = "proto3";
message Payment {
  enum Verdict { VERDICT_UNSPECIFIED = 0; FRAUD = 1; }
  enum Plain { GENUINE = 0; STOLEN = 1; }
  message Review { int32 Fraud = 1; }
  string id = 1;
  double amount = 2;
  bool label = 3;
  Review review = 4;
  Verdict verdict = 5;
  Plain plain = 6;
  optional bool checked = 7;
}
"""


OLDER = Readings(verbatim_values=True)


def payment(**fields):
    return message_class(PAYMENT, "Payment")(amount=1, **fields).SerializeToString()


def payments_task(labels_topic, **more):
    stream = settings(**options(PAYMENT, None, **more))
    return ModelTask(0, ModelSettings(), stream, topics=("events", labels_topic))


@pytest.mark.parametrize(
    ("path", "for_an_older_model", "label"),
    [
        ("label", "false", None),
        ("review.fraud", "0", None),
        ("plain", "GENUINE", None),
        ("verdict", None, None),
        ("checked", "false", "false"),
        ("id.inner", None, None),
    ],
)
def test_a_zero_that_may_be_unsent_is_no_label(path, for_an_older_model, label):
    """An older model that has no labels topic may have learned a whole class from such zeros."""
    event = messages([payment(id="7", review={}, checked=False)])
    for topic, readings, wanted in (
        (None, Readings(), label),
        ("labels", OLDER, label),
        (None, OLDER, for_an_older_model),
    ):
        task = payments_task(topic, label_field=path, readings=readings)
        assert predictions(task.process(event))[0]["label"] == wanted


def test_an_app_with_no_other_labels_is_told_of_those_zeros():
    task = payments_task(None)
    task.process(messages([payment(id=str(it)) for it in range(20)]))
    assert "Declare the field optional" in task.watch.warnings()["label-may-be-unsent"]


def test_events_and_labels_may_share_a_type_whose_label_is_not_optional():
    task = payments_task("labels")
    task.process(messages([payment(id="7"), payment(id="8")]))
    task.process(messages([]), messages([payment(id="7", label=True), payment(id="8")]))
    assert (task.counters["joined_labels"], list(task.learner.classes)) == (2, ["true", "false"])


def test_a_replay_reads_as_it_did_before_a_labels_topic_was_added():
    task = restored(payments_task(None, readings=OLDER))  # Now with a labels topic.
    assert predictions(task.process(messages([payment(id="7")])))[0]["label"] == "false"
    assert task.retune(task.learner.settings, task.stream)
    assert predictions(task.process(messages([payment(id="8")])))[0]["label"] is None
    assert not task.retune(task.learner.settings, task.stream)


@pytest.mark.parametrize("value", [b"\x0a\x05ab", b"\xf8\x07\x01", b"junk"])
def test_bytes_that_do_not_fit_are_a_dead_letter(value):
    """So is a message of another type, which would read as all zeros."""
    rejection = decode(messages([value]), **options(protobuf_message="Order")).rejected[0]
    assert rejection.reason == "undecodable" and "Protobuf" in rejection.message


def test_a_few_bytes_cannot_stand_for_endless_defaults():
    inputs = decode(messages([b"\x62\x00" * 500_000]), **options(EVERYTHING, None))
    assert inputs.rejected[0].reason == "too-many-features"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "shop.Order, shop.Verdict. Name one with --protobuf-message"),
        ({"protobuf_message": "Odrer"}, "no message 'Odrer'"),
        ({"protobuf_descriptor": base64.b64encode(SHOP.encode()).decode()}, "--include_imports"),
        ({"protobuf_descriptor": ""}, "--include_imports"),
        ({"protobuf_descriptor": None, "protobuf_message": "Order"}, "Add --protobuf-descriptor"),
        ({"avro_schema": '"int"'}, "Give one"),
    ],
)
def test_unusable_settings_name_the_remedy(changes, words):
    with pytest.raises(SettingsError, match=words):
        settings(**options() | changes)


def test_without_the_extra_the_message_names_it(monkeypatch):
    given = options(protobuf_message="Order")
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    with pytest.raises(SettingsError, match=r"pip install 'bodl-worker\[protobuf]'"):
        settings(**given)


def test_the_worker_reads_a_descriptor_file(connection, app, tmp_path):
    (tmp_path / "shop.desc").write_bytes(compiled(SHOP, IMPORTS))
    create_topic(connection, f"{app}.events")
    send(connection, f"{app}.events", [order(id="7", scores={"a": 1}, label=True)])
    target = ("--bootstrap", connection.bootstrap, "--app", app, "--stop-at-end")
    given = ("--protobuf-descriptor", tmp_path / "shop.desc", "--protobuf-message", "shop.Order")
    code, _, err = bodl("run", *target, *given)
    assert code == 0, err
    prediction = json.loads(bodl("tail", "predictions", "--json", *target).out)
    assert (prediction["id"], prediction["label"]) == ("7", "true")
