"""`bodl inspect` finds how several inputs join, and proposes the app."""

import csv
import json
import random
import shlex
import tomllib
from datetime import UTC, datetime

import pytest

from bodl_producers.profile.input_sample import InputSample, SampledRecord
from bodl_producers.profile.proposal import Given, propose
from tests.cli.helpers import bodl
from tests.inspection.test_files import inspected

START, HOUR, DAY = 1_790_000_000, 3600, 86_400


def iso(time):
    return datetime.fromtimestamp(int(time), UTC).isoformat()


def uid(rng, prefix):
    return f"{prefix}_{rng.getrandbits(48):012x}"


def shop(payments=900):
    """By topic, each message's time, key and value."""
    rng = random.Random(0)
    topics = {name: [] for name in ("events", "auth", "customers", "disputes", "reviews")}
    customers = [(uid(rng, "cus"), uid(rng, "dev")) for _ in range(150)]
    for customer, _ in customers:
        row = {"customer_id": customer, "signup": iso(START - rng.uniform(9, 999) * DAY)}
        topics["customers"].append((START - 1, customer, row | {"tier": rng.choice("abc")}))
    for row in range(payments):
        (customer, device), at, payment = rng.choice(customers), START + HOUR * row, uid(rng, "pay")
        device = uid(rng, "dev") if (is_fraud := rng.random() < 0.08) else device
        paid = {"id": payment, "amount": f"{rng.uniform(1, 99):.2f}"}
        basket = [{"sku": f"SKU-{rng.randrange(400)}"} for _ in range(rng.randint(1, 3))]

        def emit(topic, time, key, **value):
            topics[topic].append((time, key, {"event_id": uid(rng, "evt"), **value}))

        head = {"customer": {"id": customer}}
        rest = {
            "device": {"id": device},
            "email": f"{customer[::-1]}@mail.example",
            "basket": basket,
        }
        rest |= {"country": rng.choice(["DE", "FR"]), "currency": "EUR", "payment": paid}
        emit("events", at, customer, type="payment", at=iso(at), **head, **rest)
        if rng.random() < 0.15:
            emit("events", at - 99, customer, type="cart", at=iso(at - 99), **head, basket=basket)
        if rng.random() < 0.1:
            emit(
                "events", at + DAY, customer, type="refund", at=iso(at + DAY), **head, payment=paid
            )
        if is_fraud or rng.random() < 0.3:
            kind = "reset" if is_fraud else "login"
            emit("auth", at - 60, customer, type=kind, at=iso(at - 60), user=customer, dev=device)
        if rng.random() < (0.3 if is_fraud else 0.03):
            verdict, then = "fraud" if is_fraud else "legit", at + 600
            value = {"analyst": rng.choice("xyz"), "verdict": verdict, "decided_at": iso(then)}
            emit("reviews", then, payment, payment_id=payment, **value)
        elif is_fraud:
            then = at + rng.uniform(1, 4.9) * DAY
            value = {"reason_code": rng.choice(["10.4", "4837"]), "amount": paid["amount"]}
            emit("disputes", then, uid(rng, "dp"), payment_id=payment, opened_at=iso(then), **value)
    return {name: sorted(it, key=lambda message: message[0]) for name, it in topics.items()}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(name, messages):
    with open(name, "w", encoding="utf-8") as file:
        for time, key, value, *headers in messages:
            line = {"ts": int(time * 1000), "key": key, "payload": value}
            print(json.dumps(line | ({"headers": headers[0]} if headers else {})), file=file)
    return name


def table(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return name


def config(summary):
    assert not summary["not_found"]
    return tomllib.loads(summary["config"])


def told(summary, key="to_check"):
    return {it["problem"]: it["message"] for it in summary[key]}


def evaluated(summary):
    done = bodl(*shlex.split(summary["command"])[1:], "--json")
    assert done.code == 0, done.err
    return json.loads(done.out)


def test_a_shops_five_files_make_an_app():
    files = [dump(f"{name}.jsonl", messages) for name, messages in shop().items()]
    summary = inspected(*files, "--write-config", "shop.toml")
    by_payment = {"id-field": "payment_id"}
    assert config(summary) == {
        "where": ["type=payment"],
        "id-field": "payment.id",
        "time-field": "at",
        "entity": ["customer.id", "device.id"],
        "text": ["email"],
        "ignore": ["event_id"],
        "timeout-label": "legit",
        "label-timeout-s": 5 * DAY,
        "labels": [
            {"file": "disputes.jsonl", **by_payment, "time-field": "opened_at", "value": "fraud"},
            {"file": "reviews.jsonl", **by_payment, "time-field": "decided_at"}
            | {"label-field": "verdict"},
        ],
        "context": [
            {"file": "auth.jsonl", "time-field": "at", "ignore": ["event_id"]}
            | {"join": {"user": "customer.id", "dev": "device.id"}}
        ],
        "tables": [{"file": "customers.jsonl", "join": {"customer_id": "customer.id"}}],
    }
    assert summary["command"] == "bodl evaluate events.jsonl --config shop.toml"
    assert evaluated(summary)["classes"]["fraud"]["pr_auc"] > 0.5
    assert config(inspected(files[0], "--config", "shop.toml")) == config(summary)
    assert "exists" in bodl("inspect", *files, "--write-config", "shop.toml").err


def test_subscriptions_label_their_users_sessions():
    rng, sessions, subscriptions = random.Random(0), [], []
    plans = {f"u{number * 7919}": rng.choice(["web", "ios"]) for number in range(150)}
    for row in range(900):
        user, at = rng.choice(list(plans)), START + 600 * row
        sessions.append({"session": uid(rng, "s"), "user": user, "started": iso(at), "x": row % 9})
        if rng.random() < 0.04 and all(it["subscriber"] != user for it in subscriptions):
            then, plan = iso(at + rng.uniform(0, 3.9) * HOUR), rng.choice(["monthly", "yearly"])
            subscriptions.append({"subscriber": user, "plan": plan, "created": then})
    users = [{"uid": it, "platform": plans[it]} for it in plans]
    files = table("a.csv", sessions), table("b.csv", users), table("c.csv", subscriptions)
    summary = inspected(*files)
    app = config(summary)
    assert app["labels"] == [
        {"file": "c.csv", "join": {"subscriber": "user"}, "time-field": "created", "value": "1"}
    ]
    assert app["tables"] == [{"file": "b.csv", "join": {"uid": "user"}}]
    assert (app["entity"], app["timeout-label"], app["label-timeout-s"]) == (
        ["user"],
        "0",
        4 * HOUR,
    )
    assert {"label-timeout-unknown", "table-untimed", "label-meaning"} == set(told(summary))
    assert evaluated(summary)["classes"]["1"]["support"] >= 20


def test_cloud_events_are_joined_by_their_header():
    rng, events, labels = random.Random(0), [], []
    for row in range(300):
        at, event, size = START + 60 * row, uid(rng, "e"), rng.random()
        events.append((at, None, {"time": iso(at), "size": size}, {"ce_id": event}))
        headers = {"ce_id": uid(rng, "e"), "ce_subject": event}
        labels.append((at + 90, None, {"grade": "big" if size > 0.5 else "small"}, headers))
    summary = inspected(dump("a.jsonl", events), dump("b.jsonl", labels))
    app = config(summary)
    assert app["id-field"] == "@header:ce_id" and "timeout-label" not in app
    assert app["labels"] == [
        {"file": "b.jsonl", "id-field": "@header:ce_subject", "label-field": "grade"}
    ]
    assert evaluated(summary)["accuracy"] > 0.8


def test_cloud_events_of_several_types_are_told_apart_by_their_header():
    rng, sent = random.Random(0), []
    for row in range(300):
        at, size = START + 60 * row, rng.random()
        event = {"time": iso(at), "size": size, "label": "big" if size > 0.5 else "small"}
        sent.append((at, None, event, {"ce_type": "measured"}))
        sent += [(at, None, {"level": row % 7}, {"ce_type": "charged"})] * (row % 3 == 0)
    summary = inspected(dump("a.jsonl", sent))
    assert "@header:ce_type=measured" in summary["command"]
    assert evaluated(summary).items() >= {"rows": 300, "skipped": 100}.items()


def test_a_quantity_in_another_file_is_estimated():
    rng = random.Random(0)
    trips = [{"id": row, "at": iso(START + 60 * row), "km": rng.random()} for row in range(200)]
    ends = [
        {"trip_id": row, "ended": iso(START + 60 * row + 900), "minutes": rng.uniform(1, 15)}
        for row in range(200)
    ]
    app = config(inspected(table("trips.csv", trips), table("ends.csv", ends)))
    assert app["regression"] is True and app["labels"][0]["label-field"] == "minutes"
    nested = [(START, None, {"x": rng.random(), "basket": [{"price": it["km"]}]}) for it in trips]
    assert inspected(dump("a.jsonl", nested))["command"] is None


def serial_shop():
    rng = random.Random(0)
    events = [
        {"id": row + 1, "at": START + HOUR * row, "buyer": rng.randrange(1, 200), "x": rng.random()}
        | {"terminal_id": rng.randrange(1, 150)}
        for row in range(900)
    ]
    late = sorted(
        (it["at"] + rng.randrange(DAY, 2 * DAY), it["id"]) for it in rng.sample(events, 90)
    )
    return events, [{"id": n + 1, "ref": it, "opened": at} for n, (at, it) in enumerate(late)]


def test_serial_ids_that_overlap_by_chance_are_no_join():
    events, disputes = serial_shop()
    customers = [{"id": number, "tier": "ab"[number % 2]} for number in range(1, 200)]
    files = [table("orders.csv", events), table("disputes.csv", disputes)]
    files += table("customers.csv", customers), table("products.csv", customers[:120])
    summary = inspected(*files)
    assert [it["id-field"] for it in config(summary)["labels"]] == ["ref"]
    assert config(summary)["tables"] == [{"file": "customers.csv", "join": {"id": "buyer"}}]
    assert "products.csv" in told(summary)["input-unused"]


@pytest.mark.parametrize("spell", [lambda it: {}, lambda it: {"payment_id": f"pay-{it}"}])
def test_without_a_join_there_is_no_command(spell):
    events, disputes = serial_shop()
    disputes = [{"id": it["id"], "opened": it["opened"]} | spell(it["ref"]) for it in disputes]
    files = table("payments.csv", events), table("disputes.csv", disputes)
    outcome = bodl("inspect", *files, "--write-config", "app.toml")
    assert outcome.code == 1 and "bodl evaluate" not in outcome.out
    summary = inspected(*files)
    assert summary["command"] is summary["config"] is None and summary["not_found"]
    ours = (
        f"'pay-{serial_shop()[1][0]['ref']}' in its 'payment_id'" if spell(0) else "'1' in its 'id'"
    )
    assert f"{ours}, and '1' in the events' 'id'" in told(summary)["input-unused"]


def test_labels_may_be_among_the_events_and_users_text_stays_text():
    rng, messages = random.Random(0), []
    kind, odd = 'pay "\n[[tables]]\x1b[2J\u202e', 'a"b'
    for row in range(400):
        at, payment = START + HOUR * row, uid(rng, "p")
        features = {name: rng.random() for name in "xyz"}
        messages.append((at, None, {"type": kind, odd: payment, "at": at, **features}))
        if rng.random() < 0.1:
            messages.append((at + 99, None, {"type": "chargeback", "of": payment, "at": at + 99}))
    outcome = bodl("inspect", dump("all.jsonl", messages), "--write-config", "app.toml")
    assert outcome.code == 0 and not {"\x1b", "\u202e"} & set(outcome.out)
    with open("app.toml", "rb") as file:
        app = tomllib.load(file)
    assert (app["where"], app["id-field"], "tables" in app) == ([f"type={kind}"], odd, False)
    assert app["labels"][0]["where"] == {"type": "chargeback"}
    assert evaluated({"command": outcome.out.splitlines()[-1]})["rows"] == 400


def test_types_that_are_only_a_feature_are_all_scored():
    rng = random.Random(0)
    rows = [
        {"type": kind, "doors": 4 if kind == "car" else "", "seats": 5 if kind == "car" else ""}
        | {"km": rng.random(), "sold": rng.choice("yn")}
        for kind in rng.choices(["car", "bike"], k=200)
    ]
    assert inspected(table("a.csv", rows))["options"] == []


def test_a_field_that_begins_late_gets_no_option_that_would_be_refused():
    rows = [{"x": row % 7 / 3, "label": row % 2} for row in range(1000)]
    rows += [rows[row] | {"shop_id": row % 150} for row in range(1000)]
    summary = inspected(dump("a.jsonl", [(START, None, it) for it in rows]))
    assert summary["command"] == "bodl evaluate a.jsonl"


def sample(name, values, is_whole=True):
    return InputSample(
        name, [SampledRecord(it, None, at) for at, it in enumerate(values)], is_whole
    )


EVENTS = [{"id": row, "amount": row % 7} for row in range(100)]
REVIEWED = random.Random(1).sample(range(100), 60)
OWN_IDS = [{"id": at, "payment_id": it, "label": it % 2} for at, it in enumerate(REVIEWED)]
EVENTS_IDS = [{"id": it, "review_id": at, "label": it % 2} for at, it in enumerate(REVIEWED)]
FAR = [{"payment_id": f"pay_{row:06}"} for row in range(200)]
WITH_USERS = [it | {"user": f"u{row % 30}"} for row, it in enumerate(FAR)]


@pytest.mark.parametrize(
    ("events", "labels", "is_whole", "wanted"),
    [
        (EVENTS, OWN_IDS, True, ("id", "payment_id")),
        (EVENTS, EVENTS_IDS, True, ("id", "id")),
        (
            [{"id": it + 9, "payment_id": it} for it in range(100)],
            OWN_IDS,
            True,
            ("payment_id",) * 2,
        ),
        (
            [{"@header:ce_id": str(it)} for it in range(100)],
            EVENTS_IDS,
            True,
            ("@header:ce_id", "id"),
        ),
        ([{"@key": f"k{it}"} for it in range(50)], [{"@key": "k7", "": 1}], True, ("@key",) * 2),
        (EVENTS, [], True, ("id", "id")),
        (FAR[:100], FAR[100:], False, ("payment_id",) * 2),
        (WITH_USERS[:100], WITH_USERS[100:], False, ("payment_id",) * 2),
        (FAR[:100], FAR[100:], True, None),
    ],
)
def test_a_labels_topic_without_times(events, labels, is_whole, wanted):
    found = propose(sample("a", events, is_whole), [sample("b", labels)], Given(labels={"b": {}}))
    if wanted:
        assert (found.id_field, found.sides[0].keys()["id-field"], found.not_found) == (*wanted, [])
    else:
        assert "'pay_000100' in its 'payment_id', and 'pay_000000' in" in found.not_found[0]


@pytest.mark.parametrize("told", [{"label-field": "verdict"}, {"id-field": "payment"}])
def test_a_field_that_the_labels_lack_is_not_believed(told):
    found = propose(sample("a", EVENTS, False), [sample("b", OWN_IDS)], Given(labels={"b": told}))
    assert found.not_found and not found.in_role("labels")
