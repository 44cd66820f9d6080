"""Other producers' encodings, as the tests write them."""

import base64
import functools
import io

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from bodl.kafka.client.proto_files import descriptor_set
from bodl_schemas.decimals import CONNECT_DECIMAL, VARIABLE_SCALE_DECIMAL
from tests.core.helpers import named_features

MONEY = """
syntax = "proto3";
package money;
import "confluent/type/decimal.proto";
message Price { confluent.type.Decimal amount = 1; string currency = 2; }
"""
SHOP = """
syntax = "proto3";
package shop;
import "money.proto";
message Order {
  map<string, double> scores = 5;
  message Line { string sku = 1; int64 count = 2; }
  string id = 1;
  money.Price price = 2;
  optional bool label = 3;
  repeated Line lines = 4;
}
message Verdict { bool label = 1; string id = 2; }
"""


@functools.cache
def _compiled(text, references):
    return descriptor_set(text, dict(references))


def compiled(text, references=None):
    return _compiled(text, tuple((references or {}).items()))


def message_class(text, name, references=None):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled(text, references)).file:
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def digits(unscaled):
    """As Java's BigInteger.toByteArray."""
    return unscaled.to_bytes(max(unscaled, ~unscaled).bit_length() // 8 + 1, signed=True)


def in_base64(unscaled):
    return base64.b64encode(digits(unscaled)).decode()


def avro(schema, value):
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, schema, value)
    return buffer.getvalue()


def record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def struct(**fields):
    """A Connect schema. A field is a type's name, or a schema."""
    listed = [
        ({"type": kind} if isinstance(kind, str) else kind) | {"field": name}
        for name, kind in fields.items()
    ]
    return {"type": "struct", "fields": listed}


def connect_decimal(scale):
    return {"type": "bytes", "name": CONNECT_DECIMAL, "parameters": {"scale": str(scale)}}


VARIABLE_SCALE = struct(scale="int32", value="bytes") | {"name": VARIABLE_SCALE_DECIMAL}


def rows(inputs):
    """Each record's id, features and label."""
    assert not inputs.rejected
    features = [named_features(inputs, row) for row in range(len(inputs.ids))]
    return list(zip(inputs.ids, features, inputs.labels, strict=True))
