"""What bodl needs of any schema registry. Each test runs on the stand-in and on Apicurio."""

import base64
import contextlib
import json
import uuid

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from bodl.kafka.client.registry import Registry, RegistrySettings
from bodl.kafka.topics.names import TopicNames
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.merge import merge
from bodl_schemas.decimals import CONNECT_DECIMAL, VARIABLE_SCALE_DECIMAL
from bodl_schemas.framing import KEY_SCHEMA_ID_HEADER, SCHEMA_ID_HEADER, registry_prefix
from tests.core.helpers import learnable, messages, new_task, predictions, read_inputs
from tests.core.registry_server import RegistryServer
from tests.read.codec.helpers import MONEY, SHOP, avro, digits, message_class, record, rows

DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}  # A name, which nothing fetches.


class Site:
    """A registry, as a producer and as bodl see it."""

    def __init__(self, url, app):
        self.url, self.names = url, TopicNames.of(app)
        self.client = SchemaRegistryClient({"url": url, "timeout": 60})
        self.registry = Registry(
            RegistrySettings(url=url, properties={"timeout": "60"}), self.names
        )

    def close(self):
        self.registry.close()
        self.client.close()

    def register(self, schema, kind="AVRO", references=None):
        """The schema's prefix. `references` are registered first, each under its name."""
        listed = [
            SchemaReference(name, self._register(inner, kind, [])[0], 1)
            for name, inner in (references or {}).items()
        ]
        return registry_prefix(self._register(schema, kind, listed)[1])

    def _register(self, schema, kind, references):
        subject = f"{self.names.app}-{uuid.uuid4().hex}"
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return subject, self.client.register_schema(subject, Schema(text, kind, references))

    def read(self, values, keys=None, headers=None, **options):
        records = messages(values, keys=keys, headers=headers)
        return read_inputs(merge(records), self.registry, **options)


@pytest.fixture(params=["stand-in", "apicurio"])
def site(request, app):
    with contextlib.ExitStack() as stack:
        if request.param == "apicurio":
            url = request.getfixturevalue("real_registry")
        else:
            url = stack.enter_context(contextlib.closing(RegistryServer())).url
        yield stack.enter_context(contextlib.closing(Site(url, app)))


def test_outputs_are_registered_and_confluent_reads_them(site):
    site.registry.check()
    records = messages(learnable(5))
    values = new_task(site.registry).process(records).predictions.values
    deserializer = AvroDeserializer(site.client, conf={"subject.name.strategy.type": "TOPIC"})
    context = SerializationContext(site.names.predictions, MessageField.VALUE)
    assert [deserializer(it, context) for it in values] == predictions(new_task().process(records))


@pytest.mark.parametrize("schema_id", [999_999, uuid.UUID(int=999_999)], ids=["id", "guid"])
def test_an_unknown_schema_costs_one_record(site, schema_id):
    """Apicurio knows no GUIDs, and says so with the error code 0."""
    headers = [[(SCHEMA_ID_HEADER, registry_prefix(schema_id))], None]
    rejected = site.read([b"\x02", {"x": 1}], headers=headers).rejected
    assert [(at, why.reason) for at, why in rejected.items()] == [(0, "unknown-schema")]


def test_a_wrong_path_is_waited_out_and_named(site):
    settings = RegistrySettings(url=f"{site.url}/wrong", properties={"timeout": "60"})
    with (
        contextlib.closing(Registry(settings, site.names)) as lost,
        pytest.raises(RegistryUnavailable, match="Check the path in --registry-url"),
    ):
        lost.writer_schema(1)


def test_a_union_of_references_carries_several_event_types(site):
    order, verdict = (
        record("shop.Order", id="long", total="double"),
        record("shop.Verdict", id="long", label="string"),
    )
    prefix = site.register(
        ["shop.Order", "shop.Verdict"], references={"shop.Order": order, "shop.Verdict": verdict}
    )
    values = [
        prefix + avro([order, verdict], value)
        for value in (
            ("shop.Order", {"id": 7, "total": 9.5}),
            ("shop.Verdict", {"id": 7, "label": "ok"}),
        )
    ]
    assert rows(site.read(values)) == [("7", {"total": 9.5}, None), ("7", {}, "ok")]


@pytest.mark.parametrize("kind", [{"type": "double"}, {"type": "float", "connect.default": 0}])
def test_a_default_that_java_takes_and_fastavro_refuses_does_not_matter(site, kind):
    schema = record("Row", x=kind)
    datum = avro(schema, {"x": 1.5})
    schema["fields"][0]["default"] = 0
    assert rows(site.read([site.register(schema) + datum])) == [("", {"x": 1.5}, None)]


def test_a_name_may_stand_in_an_object_and_use_its_namespace(site):
    unit = {"type": "enum", "name": "Unit", "symbols": ["km", "mi"], "default": "km"}
    schema = record("geo.Trip", there=unit, back={"type": "Unit"})
    assert rows(site.read([site.register(schema) + b"\0\2"]))[0][1] == {"there": "km", "back": "mi"}


def test_the_last_schema_id_header_counts(site):
    """A processor that passes headers on adds its own after them."""
    headers = [(SCHEMA_ID_HEADER, site.register(record("Row", **{it: "int"}))) for it in "ab"]
    assert rows(site.read([b"\x02"], headers=[headers])) == [("", {"b": 1}, None)]


def test_a_json_schema_says_which_text_is_a_decimal(site):
    decimal = {"type": "number", "title": CONNECT_DECIMAL, "connect.parameters": {"scale": "2"}}
    properties = {
        "plain": decimal,
        "numeric": decimal,
        "optional": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/price"}]},
        "listed": {"type": "array", "items": decimal},
        "mapped": {"type": "object", "additionalProperties": decimal},
        "variable": {"type": "object", "title": VARIABLE_SCALE_DECIMAL},
        "inner": {"$ref": "#"},
        "either": {"anyOf": [{"type": "string"}, decimal]},
        "shared": {"$ref": "price.json"},
    }
    schema = DRAFT | {"type": "object", "properties": properties, "definitions": {"price": decimal}}
    prefix = site.register(schema, "JSON", {"price.json": DRAFT | decimal})
    value = dict.fromkeys(["plain", "optional", "shared", "other", "either"], "BOI=") | {
        "numeric": 12.5,
        "listed": ["BOI="],
        "mapped": {"a": "BOI="},
        "variable": {"scale": 2, "value": "BOI="},
        "inner": {"plain": "BOI="},
    }
    ((_, features, _),) = rows(site.read([prefix + json.dumps(value).encode()]))
    assert features.pop("other") == features.pop("either") == "BOI="
    assert list(features.values()) == [12.5] * 8


def test_protobuf_text_with_references_in_both_forms(site):
    """The indexes choose the first message, the second, and one nested after a map's entry."""
    prefix = site.register(SHOP, "PROTOBUF", {"money.proto": MONEY})

    def message(name, **fields):
        return message_class(SHOP, name, {"money.proto": MONEY})(**fields).SerializeToString()

    price = {"amount": {"value": digits(1250), "scale": 2}, "currency": "EUR"}
    by_indexes = {
        b"\x00": message("shop.Order", id="7", price=price),
        b"\x02\x02": message("shop.Verdict", id="7", label=True),
        b"\x04\x00\x02": message("shop.Order.Line", sku="tea"),
    }
    expected = [
        ("7", {"price.amount": 12.5, "price.currency": "EUR"}, None),
        ("7", {}, "true"),
        ("", {"sku": "tea", "count": 0}, None),
    ]
    assert rows(site.read([prefix + at + it for at, it in by_indexes.items()])) == expected
    headers = [[(SCHEMA_ID_HEADER, prefix + at)] for at in by_indexes]
    assert rows(site.read(list(by_indexes.values()), headers=headers)) == expected
    rejected = site.read(
        [prefix + bad for bad in (b"", b"\x02\x08", b"\x01", b"\x02\x01")]
    ).rejected
    assert [why.reason for why in rejected.values()] == ["undecodable"] * 4


def test_a_protobuf_descriptor_is_read_as_it_is(site):
    """Confluent's registry gives this form, and its Python producers register it."""
    price = message_class(MONEY, "money.Price")
    prefix = site.register(
        base64.b64encode(price.DESCRIPTOR.file.serialized_pb).decode(), "PROTOBUF"
    )
    value = price(amount={"value": digits(-5), "scale": 1}, currency="EUR").SerializeToString()
    assert rows(site.read([prefix + b"\0" + value]))[0][1] == {"amount": -0.5, "currency": "EUR"}


def test_a_protobuf_schema_that_does_not_compile_says_where(site):
    prefix = site.register(
        'syntax = "proto3"; message A { int32 x = 1; } message B { Gone y = 1; }', "PROTOBUF"
    )
    rejection = site.read([prefix + b"\0"]).rejected[0]
    assert rejection.reason == "unknown-schema" and '"Gone" is not defined' in rejection.message


def test_a_framed_key_gives_one_id_in_every_format_and_version(site):
    first, second = record("Key", id="long"), record("Key", id="long", region=["null", "string"])
    proto = 'syntax = "proto3"; message Key { int64 id = 1; string region = 2; }'
    keys = [
        site.register(first) + avro(first, {"id": 17}),
        site.register(second) + avro(second, {"id": 17, "region": None}),
        site.register({"type": "string"}) + avro("string", "17"),
        site.register(DRAFT | {"type": "object"}, "JSON") + b'{"id": 17}',
        site.register(proto, "PROTOBUF") + b"\0\x08\x11",
        b"17",
        avro(first, {"id": 17}),
    ]
    headers = [None] * 6 + [[(KEY_SCHEMA_ID_HEADER, keys[0][:5])]]
    assert site.read([{"x": 1}] * 7, keys, headers, id_field="@key").ids == ["17"] * 7


def test_keys_of_several_fields_and_keys_that_only_look_framed(site):
    schemas = [record("Key", shop="string", n="int"), record("Key", n="int", shop="string")]
    keys = [site.register(it) + avro(it, {"shop": "a", "n": 0}) for it in schemas]
    numbers = [(42).to_bytes(8), (1_700_000_000_000_000).to_bytes(8)]
    ids = site.read([{"x": 1}] * 4, keys + numbers, id_field="@key").ids
    assert ids == ['{"n":0,"shop":"a"}'] * 2 + ["42", "1700000000000000"]
