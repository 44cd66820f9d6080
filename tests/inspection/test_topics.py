"""`bodl inspect --events-topic`, on a real broker."""

import json
import random
import shlex
from contextlib import closing

import pytest

from harness.rig import Rig
from tests.cli.helpers import bodl
from tests.core.registry_server import RegistryServer
from tests.inspection.test_apps import config, shop
from tests.inspection.test_files import inspected, problems
from tests.read.codec.helpers import avro, in_base64, record

START_MS = 1_790_000_000_000


@pytest.fixture
def rig(bootstrap, app, tmp_path):
    rig = Rig(bootstrap, app, tmp_path)
    yield rig
    rig.close()


def send_payments(rig, count, partitions=4):
    """Ten a second, keyed by customer. With a labels topic, every tenth is reported there."""
    rng, rig.partitions = random.Random(0), partitions
    for topic in rig.names.inputs:
        rig.create_topic(topic, partitions, {"retention.ms": "-1"})
    for row in range(count):
        customer, at = rng.randrange(150), START_MS + 100 * row
        payment = {
            "payment_id": f"p-{row}",
            "at": at,
            "customer": customer,
            "terminal": rng.randrange(200),
            "amount": f"{rng.uniform(1, 99):.2f}",
        }
        values = {rig.names.events: payment}
        if not rig.names.labels:
            payment["class"] = rng.choice("ab")
        elif row % 10 == 0:
            values[rig.names.labels] = {"payment_id": f"p-{row}", "bank": "x", "fraud": True}
        for topic, value in values.items():
            rig.producer.produce(topic, json.dumps(value), str(customer), timestamp=at)
    assert rig.producer.flush(60) == 0


def traces(rig):
    """What a consumer or a producer of this app could have left behind."""
    groups = rig.admin.list_consumer_groups().result().valid
    topics = rig.admin.list_topics(timeout=10).topics
    ours = [name for name in (*topics, *(it.group_id for it in groups)) if rig.names.app in name]
    return {name: name in topics and rig.offsets(name) for name in ours}


def test_raw_topics_get_a_whole_command_and_are_left_untouched(rig):
    rig.names = rig.names.of(rig.names.app, labels=f"{rig.names.app}.labels")
    send_payments(rig, 1500)
    before = traces(rig)
    topics = ("--events-topic", rig.names.events, "--labels-topic", rig.names.labels)
    summary = inspected(*rig.target, *topics)
    assert traces(rig) == before and set(before) == set(rig.names.inputs)
    assert summary["options"] == shlex.split(
        "--label-field fraud --id-field payment_id --time-field at --entity customer,terminal "
        "--numeric amount --timeout-label false"
    )
    assert shlex.split(summary["command"]) == [
        *("bodl", "run", *rig.target, *topics),
        *summary["options"],
    ]
    assert (summary["events"], summary["labels"]["labelled_events"]) == (1500, 150)
    assert summary["topic"]["records_per_s"] == pytest.approx(11, rel=0.02)
    assert summary["topic"]["models"] == 1 and "entity-not-key" not in problems(summary)
    split = problems(inspected(*rig.target, *topics, "--models", 4))
    assert "not keyed by 'terminal', so each of 4 " in split["entity-not-key"]


def test_a_shops_topics_get_their_roles(rig):
    names = {name: f"{rig.names.app}.{name}" for name in shop(0)}
    for name, messages in shop().items():
        policy = {"cleanup.policy": "compact"} if name == "customers" else {"retention.ms": "-1"}
        rig.create_topic(names[name], 2, policy)
        for time, key, value in messages:
            rig.producer.produce(names[name], json.dumps(value), key, timestamp=int(time * 1000))
    assert rig.producer.flush(60) == 0
    disputes = (*rig.target, "--labels-topic", names["disputes"])
    assert inspected(*disputes)["options"] == shlex.split(
        "--where type=payment --id-field payment.id --label-id-field payment_id --label-value 1 "
        "--label-time-field opened_at --time-field at --entity customer.id,device.id "
        "--text email --numeric payment.amount --ignore event_id --timeout-label 0 "
        "--label-timeout-s 432000"
    )
    # Keyed by dispute, they would go to the wrong model.
    assert "--labels-topic" not in inspected(*disputes, "--models", 2)["command"]
    others = ",".join(names[it] for it in ("auth", "customers", "reviews"))
    app = config(inspected(*disputes, "--side-topic", others, "--limit", 400))
    assert {
        role: [it["topic"] for it in app[role]] for role in ("labels", "context", "tables")
    } == {
        "labels": [names["disputes"], names["reviews"]],
        "context": [names["auth"]],
        "tables": [names["customers"]],
    }
    assert "labels-topic" not in app and app["timeout-label"] == "legit"
    wrong = inspected(*rig.target, "--labels-topic", names["customers"])
    assert wrong["command"] is None and "is compacted" in wrong["not_found"][0]


def test_the_sample_is_the_newest_of_every_partition(rig):
    send_payments(rig, 1500)
    rig.producer.produce(rig.names.events, b"not json", partition=0, timestamp=START_MS + 149_000)
    assert rig.producer.flush(60) == 0
    summary = inspected(*rig.target, "--limit", 600, "--models", 1, "--entity", "customer")
    fields = {field["name"]: field for field in summary["fields"]}
    assert summary["events"] == 600 and summary["rejected"] == 1
    assert min(fields["at"]["examples"]) > START_MS + 80_000
    assert fields["customer"]["distinct"] > 135 and fields["customer"]["read_as"] == "entity"
    assert summary["options"][:8] == shlex.split(
        "--entity customer --models 1 --label-field class --id-field payment_id"
    )
    assert "entity-not-key" not in problems(summary)
    assert "neither JSON" in problems(summary)["dead-letters"]
    assert bodl("inspect", *rig.target).out.splitlines()[-1].startswith("bodl run --bootstrap")


def test_an_open_transaction_and_a_password_stay_out(rig):
    rig.create(2).feed(50)
    producer = rig.transactional_producer(f"{rig.names.app}-open")
    producer.begin_transaction()
    rig.feed(30, producer=producer)
    outcome = bodl("inspect", *rig.target, "--json", "-X", "sasl.password=hunter2-secret")
    producer.abort_transaction()
    assert json.loads(outcome.out)["records"] == 100
    assert "sasl.password" in outcome.out and "hunter2" not in outcome.out + outcome.err


def test_a_missing_or_empty_topic_is_a_clear_error(rig):
    missing = bodl("inspect", *rig.target)
    assert missing.code == 1 and f"no topic {rig.names.events}" in missing.err
    assert traces(rig) == {}
    rig.create(2)
    empty = bodl("inspect", *rig.target)
    assert empty.code == 1 and "no committed record" in empty.err


def test_run_warns_as_inspect_does_and_takes_its_options(rig):
    send_payments(rig, 900, partitions=2)
    summary = inspected(*rig.target)
    given = ("--label-field", "class", "--entity", "customer,terminal", "--models", 2)
    plain = rig.run(*given, "--log-format", "json")
    logged = {
        line.get("problem"): line["event"] for line in map(json.loads, plain.err.splitlines())
    }
    told = problems(inspected(*rig.target, *given))
    for code in ("entity-not-key", "numbers-as-text", "time-as-number", "row-id-as-feature"):
        assert logged[code] == told[code]
    other_app = ("--app", f"{rig.names.app}-2", "--events-topic", rig.names.events)
    assert '"error"' not in rig.run(*other_app, *summary["options"], "--log-format", "json").err


def test_registered_avro_is_read_and_decimals_with_no_schema_are_explained(rig):
    rig.create(1)
    schema = record("Order", shop_id="long", total="string", label="boolean")
    with closing(RegistryServer()) as registry:
        prefix = b"\0" + registry.register("orders", {"schema": json.dumps(schema)}).to_bytes(4)
        for row in range(60):
            order = {"shop_id": row % 7, "total": in_base64(137 * row + 1), "label": row % 3 == 0}
            rig.producer.produce(rig.names.events, prefix + avro(schema, order))
        assert rig.producer.flush(60) == 0
        summary = inspected(*rig.target, "--registry-url", registry.url)
        assert list(registry.subjects) == ["orders"]
    assert summary["options"] == ["--categorical", "shop_id"]
    assert f"--registry-url {registry.url}" in summary["command"]
    assert "decimal.format=NUMERIC" in problems(summary)["base64-decimals"]
    assert "--registry-url" in problems(inspected(*rig.target))["dead-letters"]
