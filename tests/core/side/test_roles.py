"""What each role of input gives to the events, and that none sees what came after it."""

import json
import math
import random

import pytest

from bodl.administration import take_side_inputs
from bodl.errors import SettingsError
from bodl.read.settings import FieldKinds
from tests.core.helpers import messages
from tests.core.side.helpers import START_MS, batch_of, reloaded, seen, side, task_with
from tests.read.codec.helpers import avro, record

USERS = side("tables", "users", join={"user_id": "user"})
LOGINS = side("context", "logins", join={"who": "user", "on": "device"})
DISPUTES = side("labels", "disputes", id_field="payment", value="fraud")
SUBSCRIPTIONS = side("labels", "subscriptions", join={"who": "user"}, value="yes")
ENTITY = FieldKinds(entities=("user",))


def event(name, at, user="ann", **more):
    return "events", at, {"id": name, "user": user, "x": 1, **more}


def row(at, key="ann", **fields):
    return "users", at, {"user_id": "ann", **fields} if fields else None, key


def dead_letters(task, sent):
    outputs = task.process_batch(batch_of(task, sent))
    return [(it["topic"], it["reason"]) for it in map(json.loads, outputs.dead_letters.values)]


@pytest.mark.parametrize("kinds", [None, ENTITY])
@pytest.mark.parametrize("key", ["ann", '{"pk": 17}'])
def test_an_event_gets_its_row_as_it_stood(kinds, key):
    sent = [
        *(event("before", 0), row(1, key, tier="free"), event("free", 2), event("other", 2, "bob")),
        *(row(3, key, tier="gold"), event("gold", 4), row(5, key), event("deleted", 6)),
    ]
    found = seen(task_with(USERS, kinds=kinds), sent)
    tiers = {name: it["user.tier"] for name, it in found.items() if "user.tier" in it}
    assert tiers == {"free": "free", "gold": "gold"}


def test_a_row_that_changes_its_key_or_leaves_the_where_is_gone():
    users = side("tables", "users", join={"user_id": "user"}, where={"active": True})
    task = task_with(users)
    moved = ("users", 1, {"user_id": "bob", "active": True, "n": 2}, "pk1")
    sent = [row(0, "pk1", active=True, n=1), moved, event("a", 2), event("b", 2, "bob")]
    sent += [("users", 3, {"user_id": "bob", "active": False}, "pk1"), event("c", 4, "bob")]
    assert [it.get("user.n") for it in seen(task, sent).values()] == [None, 2, None]
    assert task.core.side_joiner.figures()[0].rows == 0


def test_ids_meet_in_any_spelling_and_a_date_becomes_a_distance():
    user = 2**60 + 1  # More digits than a float has.
    sent = [("users", 0, {"user_id": str(user), "since": "2025-10-09T08:53:20Z"})]
    found = seen(task_with(USERS), [*sent, event("a", 99, user), event("b", 99, user + 1)])
    assert found["a"]["user.since:time after the event"] == pytest.approx(-math.log(100))
    assert not any("since" in name for name in found["b"])


def test_a_full_table_and_a_row_with_no_key_are_dead_letters_of_the_first_model():
    users = side("tables", "users", join={"user_id": "user"}, max_rows=1)
    sent = [row(0, n=1), row(1, n=2), ("users", 2, {"user_id": "bob"}), ("users", 3, {"n": 1})]
    assert dead_letters(task_with(users), sent) == [("users", "too-large"), ("users", "bad-id")]
    assert dead_letters(task_with(users, number=1), sent) == []


def test_context_enters_by_kind_and_ids_are_no_kinds():
    sent = [
        ("logins", at, {"who": f"u{at}", "on": f"d{at}", "type": "ok", "ip": f"ip{at}"})
        for at in range(50)
    ]
    reset = ("logins", 100, {"who": "ann", "on": "d1", "type": "reset", "ip": "ip1"})
    sent += [event("before", 99, device="d1"), reset, event("after", 700, device="d1")]
    found = seen(task_with(LOGINS), sent)
    assert not any("reset" in name or "ip" in name.split("=") for name in found["before"])
    assert found["after"]["type=reset of user"] == "under an hour old"
    assert found["after"]["type=reset of device:in an hour"] == pytest.approx(math.exp(-1 / 6))
    assert found["after"]["new pair of device:in a month"] == pytest.approx(2, abs=0.01)
    assert found["after"]["first record of device+user"] == "under an hour old"


def test_a_date_is_one_in_avro_and_as_a_number():
    day = {"type": "int", "logicalType": "date"}
    schema = record("User", user_id="long", since=day, due=day)
    keys = {"avro_schema": json.dumps(schema), "where": {"due": 5}}
    users = side("tables", "users", join={"user_id": "user", "due": "due"}, **keys)
    sent = [("users", 0, avro(schema, {"user_id": 7, "since": 20_370, "due": 5}))]
    sent += [("logins", 0, {"who": 7, "until": START_MS + 9000}), event("a", 0, 7, due=5)]
    found = seen(task_with(users, LOGINS), sent)["a"]
    assert found["due+user.since:time after the event"] == pytest.approx(-math.log(32_001))
    assert found["until of user:time after the event"] == pytest.approx(math.log(10))


def test_context_gives_its_latest_values_and_their_means():
    sent = [
        ("logins", at, {"who": "ann", "heat": heat, "sky": sky, "until": "2025-10-09T08:53:20Z"})
        for at, heat, sky in ((0, 10, "dry"), (3600, 30, "wet"), (1800, 2, "fog"))
    ]
    found = seen(task_with(LOGINS), [*sent, event("a", 3600, air={"heat": 40})])["a"]
    assert (found["heat of user:latest"], found["sky of user:latest"]) == (30, "wet")
    assert found["heat of user:change"] == pytest.approx(math.log(21))
    assert found["heat of user:mean of a month"] == pytest.approx(14, abs=0.01)
    assert found["heat of user:less air.heat"] == pytest.approx(-math.log(11))
    assert found["until of user:time after the event"] == pytest.approx(-math.log(3601))


@pytest.mark.parametrize("kinds", [None, FieldKinds(entities=("net.address",))])
def test_fields_that_hold_the_same_values_are_compared_whatever_their_names(kinds):
    def login(at, ip):
        return "logins", at, {"who": "ann", "ip": ip, "serial": f"s{at}"}

    sent = [row(0, home="A"), login(0, "a"), login(1, "a")]
    sent += [event(str(at), at, net={"address": "a"}) for at in range(2, 6)]
    sent += [login(1000, "b"), *(event(it, 1001, net={"address": it}) for it in "abc")]
    found = seen(task_with(LOGINS, USERS, kinds=kinds), sent)
    assert [
        [found[it][name] for it in "abc"]
        for name in (
            "ip of user:same as net.address",
            "ip of user:last equal to net.address",
            "user.home:same as net.address",
        )
    ] == [[0, 1, 0], ["under an hour old", "under 3 minutes old", "never"], [1, 0, 0]]
    assert (
        found["c"]["new ip of user"] == "under 3 minutes old" and "new ip of user" not in found["5"]
    )
    assert not any("new serial" in name or "serial of user:same" in name for name in found["c"])


def test_a_row_tells_when_it_came_and_changed_unless_that_was_before_the_events():
    sent = [row(0, mail="a", n=1), row(1, mail="a", n=2), event("loaded", 2), row(3, mail="b", n=2)]
    sent += [row(5, mail="b", n=2), event("changed", 12), row(13), row(14, n=1), event("new", 15)]
    times = {
        name: {key: round(math.expm1(-it)) for key, it in found.items() if ":time after" in key}
        for name, found in seen(task_with(USERS), sent).items()
    }
    assert times == {
        "loaded": {},
        "changed": {"user.mail changed:time after the event": 9},
        "new": {"user.row added:time after the event": 1},
    }


def test_context_from_after_an_event_is_not_shown_to_it():
    """As when a topic of logins has been loaded before the events."""
    logins = side("context", "logins", join={"who": "user"}, time_field="at")
    task, now_s = task_with(logins, kinds=FieldKinds(time_field="t")), START_MS // 1000
    sent = [("logins", 0, {"who": "ann", "at": now_s + 3600, "type": "reset"})]
    found = seen(task, [*sent, event("early", 1, t=now_s), event("late", 2, t=now_s + 3660)])
    assert [any("reset" in name for name in it) for it in found.values()] == [False, True]


def test_a_repeat_is_a_repeat_although_its_row_and_context_have_changed():
    task = task_with(USERS, LOGINS)
    seen(task, [event("a", 0), row(1, n=1), ("logins", 1, {"who": "ann"}), event("a", 0)])
    assert task.counters["repeated_events"] == 1


def test_several_topics_of_labels_each_have_their_layout():
    reviews = side("labels", "reviews", id_field="@key", label_field="verdict", where="final=true")
    task = task_with(DISPUTES, reviews)
    sent = [event(name, 0) for name in "abc"] + [("disputes", 1, {"id": "b", "payment": "a"})]
    sent += [("reviews", 2, {"verdict": "legit", "final": it == "b"}, it) for it in "bc"]
    assert dead_letters(task, [*sent, ("disputes", 3, {"id": "c"})]) == [("disputes", "bad-id")]
    assert task.learner.classes == ["fraud", "legit"] and task.core.join.holds("c")
    assert task.learner.model_step == 2


@pytest.mark.parametrize("id", ["half a pair \ud83d", "a\0b", "x" * 2000], ids=len)
def test_a_label_whose_id_no_event_can_have_is_a_dead_letter(id):
    sent = [event("a", 0), ("disputes", 1, {"payment": id})]
    assert dead_letters(task_with(DISPUTES), sent) == [("disputes", "bad-id")]


def sessions(count=1500):
    """Sessions, subscriptions, and the same subscriptions as a label for each session."""
    rng, by_entity, by_event, waiting = random.Random(0), [], [], {}
    for at in range(count):
        user = "busy" if at % 2 else f"u{rng.randrange(60)}"
        for sent in (by_entity, by_event):
            sent.append(event(f"s{at}", at, user, y=at % 7))
        waiting.setdefault(user, []).append(at)
        if rng.random() < (0.01 if user == "busy" else 0.2):
            by_entity.append(("subscriptions", at, {"who": user}))
            within = [it for it in waiting.pop(user) if at - it <= 300]
            by_event += [("subscriptions", at, {"id": f"s{it}"}) for it in within]
    return by_entity, by_event


def test_labels_by_entity_give_what_the_same_labels_for_each_event_give():
    options = {"timeout_label": "no", "label_timeout_s": 300, "kinds": ENTITY}
    each = side("labels", "subscriptions", value="yes")
    tasks = task_with(SUBSCRIPTIONS, **options), task_with(each, **options)
    outputs = [
        it.process_batch(batch_of(it, sent)) for it, sent in zip(tasks, sessions(), strict=True)
    ]
    one, other = (
        [json.loads(it)["probabilities"] for it in out.predictions.values] for out in outputs
    )
    assert one == other and tasks[0].learner.model_step > 1000
    assert tasks[0].counters["joined_labels"] > 500


def test_a_rescale_keeps_the_events_of_every_models_entities():
    former = [task_with(SUBSCRIPTIONS, USERS) for _ in range(2)]
    for number, task in enumerate(former):
        seen(task, [row(0, n=1), *(event(f"{number}-{at}", at) for at in range(100))])
    take_side_inputs(task := task_with(SUBSCRIPTIONS, USERS), former)
    assert seen(task, [event("new", 100), ("subscriptions", 101, {"who": "ann"})])["new"]["user.n"]
    assert task.core.side_joiner.figures()[0].matches == 201


def test_no_batching_or_restore_changes_an_output_and_a_request_gets_the_same():
    rng, sent = random.Random(2), []
    for at in range(900):
        user, device = f"u{rng.randrange(30)}", f"d{rng.randrange(9)}"
        sent += [
            event(f"e{at}", at, user, device=device, way=rng.choice("abc")),
            rng.choice(
                [
                    ("users", at, rng.choice([None, {"user_id": user, "n": at}]), user),
                    ("logins", at, {"who": user, "on": device, "type": rng.choice("ab"), "x": at}),
                    ("disputes", at, {"payment": f"e{at - rng.randrange(9)}"}),
                    ("subscriptions", at, {"who": user}),
                ]
            ),
        ]
    logins = side("context", "logins", join={"who": "user", "on": "device"}, max_rows=40)
    whole, cut = (task_with(USERS, logins, DISPUTES, SUBSCRIPTIONS, kinds=ENTITY) for _ in range(2))
    whole.step(batch_of(whole, sent))
    while sent:
        count = rng.randrange(1, 200)
        cut.step(batch_of(cut, sent[:count]))
        cut, sent = reloaded(cut), sent[count:]
    assert cut.digest == whole.digest and whole.learner.model_step > 500
    last = event("last", 900, "u3", device="d1", way="a")
    [answer] = cut.peek(messages([last[2]], timestamps=[START_MS + 900_000]))
    [emitted] = whole.process_batch(batch_of(whole, [last])).predictions.values
    assert answer["probabilities"] == pytest.approx(json.loads(emitted)["probabilities"], abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"timeout_label": "legit"}])
def test_an_event_whose_outcome_is_unknown_is_not_learned(options):
    verdicts = side("labels", "verdicts")
    task = task_with(verdicts, unknown_label="blocked", label_timeout_s=50, **options)
    sent = []
    for at in range(600):
        own = {"label": "blocked"} if at % 4 == 0 else {}
        sent.append(event(f"e{at}", at, **own))
        if at % 4:
            label = ("blocked", "fraud", "legit")[at % 4 - 1]
            sent.append(("verdicts", at, {"id": f"e{at}", "label": label}))
    seen(task, sent)
    assert sorted(task.learner.classes) == ["fraud", "legit"]
    assert 260 < task.learner.model_step <= 300


def test_a_where_that_matches_nothing_is_reported():
    task = task_with(where=["type=payment"])
    seen(task, [event(str(at), at, type="Payments") for at in range(1000)])
    assert "None of 1,000 records" in task.watch.warnings()["nothing-selected"]


def test_a_join_that_never_meets_is_reported():
    task = task_with(USERS)
    rows = [("users", 0, {"user_id": f"id-{at}", "n": 1}) for at in range(200)]
    seen(task, rows + [event(str(at), at, at % 200) for at in range(2000)])
    assert "its user_id with their user" in task.watch.warnings()["input-unmatched"]


@pytest.mark.parametrize(
    ("role", "keys", "complaint"),
    [
        ("tables", {}, "has no join"),
        ("tables", {"join": "user"}, "is no table"),
        ("labels", {"entity": ["user"]}, "must stand above"),
        ("labels", {"join": {"a": "b"}, "id_field": "a"}, "both id-field and join"),
        ("labels", {"value": 1, "label_field": "a"}, "both value and label-field"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(role, keys, complaint):
    with pytest.raises(SettingsError, match=complaint):
        side(role, "topic", **keys)
