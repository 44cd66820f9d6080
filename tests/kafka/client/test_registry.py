"""What Confluent's serializers write is read, and what we write its deserializers read."""

import contextlib
import dataclasses
import json
import sys
import uuid

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
    prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from bodl.errors import SettingsError
from bodl.kafka.client import registry as registry_module
from bodl.kafka.client.registry import Registry, RegistrySettings
from bodl.kafka.topics.names import TopicNames
from bodl.read.codec.schema_source import RegistryUnavailable
from bodl.read.merge import merge
from bodl.read.records import concatenated
from bodl_schemas import (
    EVENT,
    LABEL,
    PREDICTION,
    decode_explanation,
    decode_features,
    decode_prediction,
)
from bodl_schemas.framing import SCHEMA_ID_HEADER, registry_prefix
from harness.processes import eventually
from tests.core.helpers import (
    dead_letters,
    learnable,
    messages,
    named_features,
    new_task,
    predictions,
    read_inputs,
    saved,
)
from tests.core.registry_server import RegistryServer
from tests.read.codec.helpers import MONEY, SHOP, avro, message_class, record

NAMES = dataclasses.replace(TopicNames.of("app"), explains=True, logs_features=True)
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
MAPPING = {"label_field": "fraud", "id_field": "txn"}


def payment_schema(**extra):
    fields = {"txn": "long", "amount": "double", "fraud": ["null", "boolean"]} | extra
    listed = [{"name": name, "type": kind} for name, kind in fields.items()]
    return json.dumps({"type": "record", "name": "Payment", "fields": listed})


@pytest.fixture
def server():
    with contextlib.closing(RegistryServer()) as server:
        yield server


@pytest.fixture
def open_registry(server):
    with contextlib.ExitStack() as stack:

        def open_registry(**options):
            registry = Registry(RegistrySettings(**{"url": server.url} | options), NAMES)
            return stack.enter_context(contextlib.closing(registry))

        yield open_registry


@pytest.fixture(params=[False, True], ids=["prefix", "header"])
def in_header(request):
    return request.param


def confluent_client(server):
    credentials = {"basic.auth.user.info": server.credentials} if server.credentials else {}
    return SchemaRegistryClient({"url": server.url} | credentials)


def serialized(server, schema, records, in_header=False, kind=AvroSerializer):
    """The records as a producer with Confluent's serializer sends them."""
    form = header_schema_id_serializer if in_header else prefix_schema_id_serializer
    with confluent_client(server) as client:
        config = BY_TOPIC | {"schema.id.serializer": form}
        serializer = kind(schema_registry_client=client, schema_str=schema, conf=config)
        contexts = [SerializationContext(NAMES.events, MessageField.VALUE, []) for _ in records]
        values = list(map(serializer, records, contexts))
    return messages(values, headers=[context.headers for context in contexts])


def deserialized(server, topic, values, headers):
    with confluent_client(server) as client:
        deserializer = AvroDeserializer(client, conf=BY_TOPIC)
        return [
            deserializer(value, SerializationContext(topic, MessageField.VALUE, header))
            for value, header in zip(values, headers or [None] * len(values), strict=True)
        ]


def payments(server, count=1, in_header=False):
    records = [{"txn": n, "amount": float(n % 7), "fraud": n % 7 > 3} for n in range(count)]
    return serialized(server, payment_schema(), records, in_header)


def read(registry, records, **options):
    inputs = read_inputs(merge(records), registry, **options)
    assert not inputs.rejected
    rows = [named_features(inputs, row) for row in range(len(inputs.ids))]
    return list(zip(inputs.ids, rows, inputs.labels, strict=True))


def test_a_schema_may_evolve_in_mid_stream(server, open_registry, in_header):
    """Each record is read with the schema that wrote it, which is fetched once."""
    old = {"txn": 1, "amount": 2.5, "fraud": None}
    new = {"txn": 2, "amount": 3.0, "fraud": True, "country": "PT"}
    first = serialized(server, payment_schema(), [old], in_header)
    second = serialized(server, payment_schema(country="string"), [new], in_header)
    before = server.requests
    assert read(open_registry(), concatenated([first, second, first]), **MAPPING) == [
        ("1", {"amount": 2.5}, None),
        ("2", {"amount": 3.0, "country": "PT"}, "true"),
        ("1", {"amount": 2.5}, None),
    ]
    assert server.requests - before == 2


def test_json_schema_records_are_read(server, open_registry, in_header):
    """The payload is plain JSON behind the same framing."""
    schema = json.dumps({"title": "Payment", "type": "object"})
    record = {"txn": "t", "cart": {"total": 4}, "fraud": 0}
    records = serialized(server, schema, [record], in_header, JSONSerializer)
    assert read(open_registry(), records, **MAPPING) == [("t", {"cart.total": 4.0}, "0")]


def test_a_schema_may_refer_to_others(server, open_registry):
    """The references are fetched too, however deep."""
    unit = {"type": "enum", "name": "Unit", "symbols": ["km"]}
    fields = [{"name": "far", "type": "float"}, {"name": "unit", "type": "Unit"}]
    place = {"type": "record", "name": "Place", "fields": fields}
    server.register("unit", {"schema": json.dumps(unit)})
    inner = [{"name": "Unit", "subject": "unit", "version": 1}]
    server.register("place", {"schema": json.dumps(place), "references": inner})
    schema = Schema(payment_schema(at="Place"), "AVRO", [SchemaReference("Place", "place", 1)])
    record = {"txn": 1, "amount": 1.0, "fraud": None, "at": {"far": 2.0, "unit": "km"}}
    ((_, features, _),) = read(open_registry(), serialized(server, schema, [record]), **MAPPING)
    assert features == {"amount": 1.0, "at.far": 2.0, "at.unit": "km"}


def test_our_own_schemas_come_through_a_registry_too(server, open_registry, in_header, monkeypatch):
    """They give what single-object records give, and as quickly."""
    events = learnable(20)
    framed = serialized(server, EVENT.text, events, in_header)
    framed = concatenated([framed, serialized(server, LABEL.text, [events[0]], in_header)])
    plain = messages([*events, {"id": "0", "label": events[0]["label"]}])
    task, twin = new_task(open_registry()), new_task()
    task.watch.checks_fields = False  # The checks read a sample by the plain reader.
    task.process(framed)
    monkeypatch.setattr(task.reader._wire, "read", None)
    task.process(framed)
    twin.process(concatenated([plain, plain]))
    assert (task.digest, task.counters) == (twin.digest, twin.counters)


def test_confluent_reads_every_output(server, open_registry, in_header):
    """Each topic's schema is registered under its usual subject. Our own decoders agree."""
    records = messages([*learnable(3000, flip_at=2500), b"junk"])
    both = {"explain": 1, "log_features": True}
    outputs = new_task(open_registry(id_in_header=in_header), **both).process(records)
    read_back = [
        deserialized(server, topic, outgoing.values, outgoing.headers)
        for topic, outgoing in zip(NAMES.outputs, outputs, strict=True)
    ]
    unframed = new_task(**both).process(records)
    assert read_back[3] == list(map(decode_explanation, unframed.explanations.values)) != []
    assert read_back[4] == list(map(decode_features, unframed.features.values)) != []
    assert read_back[0] == predictions(unframed) and read_back[2] == dead_letters(unframed)
    assert read_back[1][0]["kind"] == "error"
    assert set(server.subjects) == {f"{topic}-value" for topic in NAMES.outputs}
    headers = outputs.predictions.headers and outputs.predictions.headers[-1]
    assert decode_prediction(outputs.predictions.values[-1], headers) == read_back[0][-1]


def test_json_output_stays_plain(server, open_registry):
    """Nothing is registered for it."""
    task = new_task(open_registry(), output_format="json", **MAPPING)
    assert json.loads(task.process(payments(server)).predictions.values[0])["id"] == "0"
    assert list(server.subjects) == ["app.events-value"]


def test_credentials_are_sent_and_never_shown(server, open_registry):
    """As a property or in the address. Wrong ones are refused at the start."""
    server.credentials = "worker:open-sesame"
    records = payments(server)
    for options in (
        {"properties": {"basic.auth.user.info": server.credentials, "timeout": "5"}},
        {"url": server.url.replace("//", f"//{server.credentials}@")},
    ):
        open_registry(**options).check()
        assert read(open_registry(**options), records, **MAPPING)
    wrong = server.url.replace("//", "//worker:hunter-two@")
    with pytest.raises(SettingsError, match="refused the credentials") as refusal:
        open_registry(url=wrong).check()
    assert "hunter-two" not in str(refusal.value) + repr(RegistrySettings(url=wrong))


@pytest.mark.parametrize(
    "failure",
    [
        "hang up",
        (500, {"error_code": 50001, "message": "Error in the backend data store"}),
        (401, {"error_code": 401, "message": "Unauthorized"}),
        (403, {"error_code": 40301, "message": "Forbidden"}),
        (404, {"error_code": 0, "message": "Could not find resource for full path"}),
        (404, b"<html>a proxy with no backend</html>"),
        (200, b"<html>please log in</html>"),
        (200, {}),
    ],
    ids=str,
)
def test_an_outage_rejects_no_record(server, open_registry, failure):
    """The task is unchanged, and the same call succeeds once the registry is back."""
    task = new_task(open_registry(), **MAPPING)
    task.process(messages([{"amount": 1}]))
    records, before = concatenated([messages([{"amount": 2}]), payments(server, 5)]), saved(task)
    server.failure = failure
    with pytest.raises(RegistryUnavailable):
        task.process(records)
    assert saved(task) == before
    server.failure = None

    def attempt():
        with contextlib.suppress(RegistryUnavailable):
            return task.process(records)

    assert len(eventually(attempt, "the registry").predictions.values) == 6
    server.failure = failure
    assert len(task.process(records).predictions.values) == 6  # From the cache.


def test_a_schema_that_cannot_be_had_is_a_dead_letter(server, open_registry):
    """An unknown id, an unknown format, or a schema that does not parse. The headers are kept."""
    thrift = server.register("t", {"schema": "struct T {}", "schemaType": "THRIFT"})
    broken = server.register("b", {"schema": '{"type": "Missing"}'})
    values = [registry_prefix(number) + b"\x00" for number in (99, 2**31, thrift, broken)]
    header = (SCHEMA_ID_HEADER, registry_prefix(uuid.UUID(int=99)))
    records = messages([*values, b"\x02"], headers=[None] * 4 + [[header]])
    letters = dead_letters(new_task(open_registry()).process(records))
    assert [letter["reason"] for letter in letters] == ["unknown-schema"] * 5
    assert letters[-1]["headers"] == [{"name": header[0], "value": header[1]}]


@pytest.mark.parametrize("schema_id", [99, uuid.UUID(int=99)], ids=["id", "guid"])
@pytest.mark.parametrize(
    "body",
    [{"error_code": 0, "message": "No such"}, {"error_code": 404}, {}, b"Not found"],
    ids=str,
)
def test_any_404_of_a_working_registry_is_a_dead_letter(server, open_registry, schema_id, body):
    """Whatever its code, it must not hold up the partition."""
    server.not_found = (404, body)
    records = messages([b"\x02"], headers=[[(SCHEMA_ID_HEADER, registry_prefix(schema_id))]])
    (letter,) = dead_letters(new_task(open_registry()).process(records))
    assert letter["reason"] == "unknown-schema"


@pytest.mark.parametrize(
    ("kind", "default"), [("double", None), ("double", "many"), (["null", "double"], "")], ids=str
)
def test_even_an_invalid_default_does_not_matter(server, open_registry, kind, default):
    """A registry need not check defaults."""
    schema = record("Row", x=kind)
    datum = avro(schema, {"x": 1.5})
    schema["fields"][0]["default"] = default
    prefix = registry_prefix(server.register("row", {"schema": json.dumps(schema)}))
    assert read(open_registry(), messages([prefix + datum])) == [("", {"x": 1.5}, None)]


def test_json_is_read_even_if_a_schema_that_it_refers_to_is_gone(server, open_registry):
    gone = [{"name": "gone.json", "subject": "gone", "version": 1}]
    schema_id = server.register("j", {"schema": "{}", "schemaType": "JSON", "references": gone})
    records = messages([registry_prefix(schema_id) + b'{"x": 1}'])
    assert read(open_registry(), records) == [("", {"x": 1.0}, None)]


def test_protobuf_without_the_extra_stops_the_worker_and_loses_nothing(rig, server, monkeypatch):
    """The record is good, so it is not rejected."""
    schema = {"schema": 'syntax = "proto3"; message P { int32 x = 1; }', "schemaType": "PROTOBUF"}
    rig.create()
    rig.producer.produce(rig.names.events, registry_prefix(server.register("p", schema)) + b"\0")
    assert rig.producer.flush(30) == 0
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "google.protobuf", None)
        code, _, err = rig.attempt("--registry-url", server.url)
    assert code != 0 and "bodl-worker[protobuf]" in err.splitlines()[-1]
    rig.run("--registry-url", server.url)
    assert len(rig.read(rig.names.predictions)) == 1
    assert not rig.read(rig.names.dead_letters)


def test_an_app_remembers_that_it_has_a_registry_but_not_its_address(rig, server):
    """Without one, every framed record would be a dead letter."""
    rig.create().feed(5).run("--registry-url", server.url)
    assert server.url not in str(rig.progress()[0].settings)
    assert "Give --registry-url again" in rig.attempt().err
    rig.run("--unset", "registry-url")


def test_confluents_protobuf_serializer_is_read(server, open_registry, in_header):
    """It registers descriptors, and puts the indexes of a nested message after the id."""
    order = message_class(SHOP, "shop.Order.Line", {"money.proto": MONEY})
    form = header_schema_id_serializer if in_header else prefix_schema_id_serializer
    context = SerializationContext(NAMES.events, MessageField.VALUE, [])
    with confluent_client(server) as client:
        serializer = ProtobufSerializer(order, client, BY_TOPIC | {"schema.id.serializer": form})
        value = serializer(order(sku="tea", count=2), context)
    records = messages([value], headers=[context.headers])
    assert read(open_registry(), records) == [("", {"sku": "tea", "count": 2.0}, None)]


def test_framed_input_without_a_registry_names_the_option(server, in_header):
    """In either form."""
    (letter,) = dead_letters(new_task().process(payments(server, 1, in_header)))
    assert "--registry-url" in letter["message"]


def test_the_cache_is_bounded(server, open_registry, monkeypatch):
    """The schema that was used longest ago makes way."""
    monkeypatch.setattr(registry_module, "CACHED_SCHEMAS", 2)
    for extra in "abc":
        server.register("s", {"schema": payment_schema(**{extra: "int"})})
    registry = open_registry()
    for schema_id in (1, 2, 1, 3, 1, 2):
        registry.writer_schema(schema_id)
    assert server.requests == 4


def test_a_read_only_registry_will_do_once_the_schemas_are_in_it(server, open_registry):
    """Until then the refusal says what to register."""
    server.read_only = True
    with pytest.raises(SettingsError, match=r"Register prediction\.avsc"):
        open_registry().framing(PREDICTION)
    schema_id = server.register("app.predictions-value", Schema(PREDICTION.text, "AVRO").to_dict())
    assert open_registry().framing(PREDICTION).prefix == registry_prefix(schema_id)


def test_unusable_settings_are_refused(open_registry):
    """Before any request."""
    with pytest.raises(SettingsError, match="not an address"):
        open_registry(url="registry:8081")
    with pytest.raises(SettingsError, match="%2F") as refusal:
        open_registry(url="http://key:ab/cd+ef@127.0.0.1:1")
    assert "cd+ef" not in str(refusal.value)
    with pytest.raises(SettingsError, match="misspelt"):
        open_registry(properties={"misspelt": "1"})


def test_the_worker_waits_out_an_outage(rig, server, in_header):
    """End to end on a real broker: every record is predicted once, in Confluent's framing."""
    server.credentials = "worker:open-sesame"

    def send(records):
        for value, headers in zip(records.values, records.headers, strict=True):
            rig.producer.produce(rig.names.events, value, headers=headers)
        assert rig.producer.flush(30) == 0

    rig.create()
    send(payments(server, 50, in_header))
    evolved = [{"txn": n, "amount": 1.0, "fraud": False, "country": "PT"} for n in range(50, 60)]
    later = serialized(server, payment_schema(country="string"), evolved, in_header)
    worker = rig.spawn(
        *("--registry-url", server.url, "--label-field", "fraud", "--id-field", "txn"),
        *("--registry-property", f"basic.auth.user.info={server.credentials}"),
        *(["--registry-id-in-header"] if in_header else []),
    )
    rig.await_end()
    server.failure, asked = (503, b"away"), server.requests
    send(later)
    eventually(lambda: server.requests > asked + 1, "the worker to ask again")
    assert len(rig.read(rig.names.predictions)) == 50
    server.failure = None
    rig.await_end()
    worker.stop()

    emitted = rig.read(rig.names.predictions)
    values, headers = [it.value() for it in emitted], [it.headers() for it in emitted]
    read_back = deserialized(server, rig.names.predictions, values, headers)
    assert [(it["offset"], it["model_step"]) for it in read_back] == [(n, n) for n in range(60)]
    assert not rig.read(rig.names.dead_letters)
    assert worker.logged("registry-unavailable") and "open-sesame" not in worker.text
