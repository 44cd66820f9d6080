"""Protobuf from a registry, as Confluent's clients write its schemas and message indexes."""

import sys
import tempfile

import pytest

from bodl.kafka.client.proto_files import protobuf_schema
from bodl.read.codec.keys import key_as_id
from tests.read.codec.helpers import message_class

NESTED = """
syntax = "proto3";
message Outer {
  map<string, double> scores = 1;
  message Line { string sku = 1; }
  message Refund { double amount = 1; }
}
"""
AS_JAVA_PRINTS_IT = """
syntax = "proto3";
import "google/type/decimal.proto";
message Order {
  repeated .Order.ScoresEntry scores = 1;
  google.type.Decimal price = 2;
  message ScoresEntry {
    option map_entry = true;
    string key = 1;
    double value = 2;
  }
}
"""


def test_message_indexes_may_count_a_maps_entries_or_skip_them():
    schema = protobuf_schema(NESTED, {})
    for name, fields, places in (("Line", {"sku": "a"}, (0, 1)), ("Refund", {"amount": 2}, (1, 2))):
        data = message_class(NESTED, f"Outer.{name}")(**fields).SerializeToString()
        for place in places:
            assert schema.read(bytes([4, 0, 2 * place]) + data, None, 100) == fields
    with pytest.raises(ValueError):
        schema.read(bytes([4, 0, 6]), None, 100)


@pytest.mark.skipif(sys.platform != "linux", reason="It writes to /dev/shm.")
def test_javas_text_for_a_map_and_googles_decimal_compile_with_no_temporary_folder(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/proc/read-only")
    schema = protobuf_schema(AS_JAVA_PRINTS_IT, {})
    order = message_class(AS_JAVA_PRINTS_IT, "Order")(scores={"a": 1}, price={"value": "12.50"})
    found = schema.read(b"\0" + order.SerializeToString(), None, 100)
    assert found == {"scores": {"a": 1}, "price": 12.5}


def test_a_keys_id_outlasts_fields_that_its_schema_gains():
    older = 'syntax = "proto3"; enum Kind { PLAIN = 0; } message Key { int64 id = 1; }'
    newer = older.replace("{ int64", "{ int32 shard = 2; Kind kind = 3; int64")
    for number in (0, 17):
        data = b"\0" + message_class(older, "Key")(id=number).SerializeToString()
        keys = [protobuf_schema(text, {}).read(data, None, 100) for text in (older, newer)]
        assert [key_as_id(it, verbatim=False) for it in keys] == [b"%d" % number] * 2
