"""An erased entity leaves no trace in anything that is stored, and all others stay as they were."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest

from bodl import BODL, BodlError
from bodl.core.erasure import Erasure
from bodl.core.join.sampling import id_keys
from bodl.core.side.store import key_of
from bodl.learner.settings import ModelSettings
from bodl.read.batch import features_from_rows
from bodl.read.settings import FieldKinds
from bodl.snapshot import pack, unpack
from bodl.storage.blocks import BlockStore
from bodl.task import ModelTask
from harness.small_blocks import shrink_blocks
from tests.core.helpers import messages, predictions, saved, settings
from tests.core.side.helpers import START_MS, batch_of, seen, side, task_with
from tests.formats.test_version_2 import following, opened, recorded
from tests.learner.trees.helpers import FIRST_LABELS, hurry

HER, HER_PHONE, HER_MAIL, HER_LATITUDE = "ann-4711", "phone-4711", "ann@example.org", 1234.53125
KINDS = FieldKinds(time_field="t", entities=("customer", "device"))


def payment(number, customer, rng):
    """She has a phone of her own, and also uses a device that others share."""
    is_hers = customer == HER
    return {
        "id": f"pay-of-{customer}-{number}",
        "t": START_MS // 1000 + number,
        "customer": customer,
        "device": HER_PHONE if is_hers and number % 2 else f"d{rng.randrange(4)}",
        "mail": HER_MAIL if is_hers else f"{customer}@example.org",
        "latitude": HER_LATITUDE if is_hers else round(rng.uniform(0, 3000), 2),
    }


def payments(count, first=0, hers_until=0):
    rng = random.Random(first)
    for number in range(first, first + count):
        is_hers = 5 < number < hers_until and rng.random() < 0.1
        yield payment(number, HER if is_hers else f"c{rng.randrange(100)}", rng)


def traces(blobs, events=()):
    """Which of her values and of their hashes these bytes hold."""
    keys = features_from_rows([{"customer": HER, "device": HER_PHONE}]).keys
    stored = key_of(HER), key_of("customer", HER), key_of("device", HER_PHONE)
    wanted = {
        "id": [HER.encode()],
        "mail": [HER_MAIL.encode()],
        "latitude": [np.float32(HER_LATITUDE).tobytes()],  # A field's extremes stay, as doubles.
        "key": [it.tobytes() for it in keys],
        "side key": [it.to_bytes(8, order) for it in stored for order in ("little", "big")],
        "event": [it.tobytes() for it in id_keys(it for it in events if HER in it)],
    }
    data = b"".join(blobs)
    return {name for name, texts in wanted.items() if any(it in data for it in texts)}


def stored(task):
    snapshot = pack(task.state(by_change=True))
    return [snapshot, *map(task.core.blocks.get, task.core.block_names)]


def apart(task):
    (snapshot, *blocks), store = stored(task), BlockStore()
    for block in blocks:
        store.put(block)
    return ModelTask.from_state(unpack(snapshot), blocks=store)


def feed(task, events):
    for first in range(0, len(events), 100):
        sent = []
        for it in events[first : first + 100]:
            at, who = it["t"] - START_MS // 1000, {"who": it["customer"], "on": it["device"]}
            sent.append(("logins", at, who | {"type": "login"}))
            sent.append(
                ("users", at, who | {"home": it["mail"] * (1 + at % 3)}, f"row-{who['who']}")
            )
            sent.append(("trust", at, who | {"note": it["mail"]}))
            sent.append(("events", at, it))
            if at % 7 == 0:
                sent.append(("disputes", at, {"id": it["id"]}))
        task.step(batch_of(task, sent))
        stored(task)


def answers(task, *events):
    return [it["probabilities"] for it in task.peek(messages(events))]


def test_nothing_of_hers_is_left_and_the_task_goes_on_as_its_snapshot_does(monkeypatch):
    shrink_blocks(monkeypatch.setattr, 2048)
    both = {"who": "customer", "on": "device"}
    task = task_with(
        side("labels", "disputes", value="fraud"),
        side("labels", "bans", value="fraud", join={"on": "device"}),
        side("context", "logins", join=both),
        side("tables", "users", join={"who": "customer"}),
        side("tables", "trust", join=both),
        kinds=KINDS,
        timeout_label="fine",
        label_timeout_s=300,
        label_grace_s=1000,
    )
    events = list(payments(600, hers_until=560))
    feed(task, events)
    ids, hers = [it["id"] for it in events], [it for it in events if it["customer"] == HER]
    assert len(traces(stored(task), ids)) == 6
    others = [it for it in events if it["customer"] != HER]
    first_answers, pending = answers(task, *others), task.core.join.pending
    rows = task.core.side_joiner.figures()[3].rows

    erasure = Erasure(task.core, {"customer": [HER]})
    assert not erasure.search_ahead(2)
    feed(task, list(payments(3, 600)))
    while not erasure.search_ahead(2):
        pass
    erasure.finish()

    assert traces(stored(task), ids) == set() == traces([saved(task)], ids)
    assert [task.core.join.holds(it) for it in ids] == [HER not in it for it in ids]
    assert 0 < pending - task.core.join.pending < len(hers)
    assert task.core.side_joiner.figures()[3].rows == rows - 1
    assert answers(task, *others) == first_answers
    stranger = hers[-1] | {"id": "new", "customer": "nobody"}
    assert answers(task, hers[-1]) == answers(task, stranger)
    copy, step = apart(task), task.learner.model_step
    task.step(batch_of(task, late := [("disputes", 603, {"id": hers[-1]["id"]})]))
    assert task.core.join.unmatched == 1 and task.learner.model_step - step < 2
    copy.step(batch_of(copy, late))
    for it in (task, copy):
        feed(it, list(payments(100, 603, hers_until=700)))
    assert task.digest == copy.digest


def test_her_labelled_events_are_no_longer_listed_under_a_shared_device(monkeypatch):
    shrink_blocks(monkeypatch.setattr, 2048)
    bans = side("labels", "bans", value="fraud", join={"on": "device"})
    task = task_with(side("labels", "disputes", value="fraud"), bans, kinds=KINDS)
    sent = []
    for at, it in enumerate(payments(600, hers_until=600)):
        sent += [("events", at, it)] + [("disputes", at, {"id": it["id"]})] * (HER in it["id"])
    task.step(batch_of(task, sent))
    stored(task)
    task.step(batch_of(task, [("bans", 600, {"on": "d0"})]))  # Its list stays in older blocks.
    assert "id" in traces(stored(task))
    Erasure(task.core, {"customer": [HER]}).finish()
    assert not traces(stored(task))
    task = apart(task)
    task.step(batch_of(task, [("bans", 601, {"on": f"d{it}"}) for it in range(4)]))
    assert task.core.join.pending == task.core.join.unmatched == 0


def test_a_value_that_only_she_had_is_no_longer_a_kind_of_context():
    def login(at, who, outcome):
        return "logins", at, {"who": who, "on": "shared", "outcome": outcome}

    def kinds_of_a_later_event(task):
        event = {"id": "later", "t": 9, "customer": "bob", "device": "shared"}
        names = seen(task, [login(8, "bob", "locked"), ("events", 9, event)])["later"]
        return {it.split(" of ")[0] for it in names if it.startswith("outcome=")}

    task = task_with(side("context", "logins", join={"who": "customer", "on": "device"}))
    sent = [login(1, HER, "ok"), login(2, "bob", "ok"), login(3, "bob", "slow")]
    task.step(batch_of(task, [*sent, login(4, HER, f"no mail to {HER_MAIL}")]))
    task = apart(task)
    assert "mail" in traces(stored(task))
    Erasure(task.core, {"customer": [HER]}).finish()
    assert not traces(stored(task))
    for it in (apart(task), task):
        assert kinds_of_a_later_event(it) == {"outcome=ok", "outcome=slow", "outcome=locked"}


def test_just_her_records_leave_the_memories_and_a_fit_under_way(monkeypatch):
    hurry(monkeypatch)
    events = [it | {"label": it["latitude"] > 900} for it in payments(700, hers_until=700)]
    task, count = task_with(kinds=KINDS), FIRST_LABELS + 10
    task.process(messages(events[:count]))
    task.learner.refits.fitter.join()
    is_hers = np.array([it["customer"] == HER for it in events[:count]])
    Erasure(task.core, {"Customer": [f" {HER} "]}).finish()

    model = task.learner.model
    for first in (0, model.memory.ring):
        assert (model.memory.inputs.lengths[first + 1 :][: count - 1] == 0).tolist() == [
            *is_hers[1:]
        ]
    assert (model.raw_episodes.keys.lengths[:count] == 0).tolist() == [*is_hers]
    weights = task.state()["learner"].arrays["voters.neighbours.weights"]
    assert (weights[np.arange(count - 512, count) % 512] == 0).tolist() == [*is_hers[-512:]]
    assert model.trees.sample.rows["event"].tolist() == np.flatnonzero(~is_hers).tolist()
    assert model.trees.schedule["fit_rows"] == np.count_nonzero(~is_hers[:FIRST_LABELS])
    assert "fitted" not in task.state(by_change=True)["trees"].facts["depths"]
    assert not traces(stored(task))
    copy = apart(task)
    after = [predictions(it.process(messages(events[count:]))) for it in (task, copy)]
    assert after[0] == after[1] and len(task.learner.model.trees.forest.classes)
    assert "mail" in traces(stored(task)), "Drift names a category again once it has come back."


@pytest.mark.parametrize(
    ("before", "regression"), [((), False), (("device",), False), (("device",), True)]
)
def test_records_from_before_a_field_was_an_entity_go_or_are_owned_up_to(before, regression):
    def send(first, count, hers_until=0):
        events = list(payments(count, first, hers_until))
        labels = [{"id": it["id"], "label": it["t"] % 2} for it in events if it["t"] % 3 == 0]
        for records in (events, labels):
            task.process(messages(records, timestamps=[START_MS + 1000 * first] * len(records)))
        return events

    def remembered():
        learner = task.learner
        sample = learner.fits.sample if regression else learner.model.trees.sample
        return sample.sizes[0]["rows"]

    old = ModelSettings(kinds=FieldKinds(entities=before), regression=regression)
    task = ModelTask(0, old, settings(label_timeout_s=1000, ignore=("t",)))
    events = send(0, 90, hers_until=90)
    waiting, ids = [it for it in events if it["t"] % 3], [it["id"] for it in events]
    if before:  # History has then taken the customer for a code, by which hers are found.
        waiting = [it for it in waiting if it["customer"] != HER]
    stored(task)
    task.retune(replace(old, kinds=FieldKinds(entities=(*before, "customer"))), task.stream)
    task = apart(task)
    send(400, 900)
    assert "latitude" in traces(stored(task)) and remembered() == 330
    if before:
        assert Erasure(task.core, {"device": ["none"]}).finish()["device"].events == 0
        assert remembered() == 330

    [left] = Erasure(task.core, {"customer": [HER]}).finish().values()
    assert left == (len(waiting), pytest.approx(600, abs=2)) and remembered() == 300
    task.process(messages([{"id": it["id"], "label": 1} for it in waiting]))
    assert remembered() == 300 + len(waiting)
    assert Erasure(task.core, {"customer": [HER]}).finish()["customer"].events == 0
    assert remembered() == 300
    assert traces(stored(task), ids) == {"key"}, "The id was a category, and has weights."


def test_a_model_of_release_0_2_0_loses_the_records_whose_owners_it_cannot_know():
    task, (events, labels) = opened("worker"), following(recorded("worker"))
    arrived = task.reader.read(batch_of(task, [("events", 0, events.values[0])]))
    ids = arrived.inputs.kinds.entity_ids
    field, id = (ids.text[a:b].tobytes().decode() for a, b in ids.spans[0].reshape(2, 2))
    key, pending = ids.keys[0].tobytes(), task.core.join.pending
    assert key in b"".join(stored(task))
    Erasure(task.core, {field: [id]}).finish()
    assert key not in b"".join(stored(task))
    assert pending / 2 < task.core.join.pending < pending
    assert not task.learner.model.memory.inputs.lengths.any()
    assert len(predictions(task.process(events, labels))) == len(events.values)


@pytest.mark.parametrize(
    ("kinds", "record", "field", "id"),
    [
        ({"entities": ["user"]}, {"user": 7}, "user", "7.0"),
        ({"entities": ["shop+user"]}, {"shop": "a", "user": "b+c"}, "shop+user", "a+b+c"),
        ({"entities": ["shop+user"]}, {"shop": "a", "user": 7}, "shop+user", ("a", 7)),
        ({"entities": ["user"]}, {"user": {"org": "a", "n": 7}}, "user", "org=a,n=7"),
        ({"entities": ["user"]}, {"user": "YQ=="}, "user", "YQ=="),
        ({"same_entities": [["payer", "payee"]]}, {"payee": "x", "payer": "y"}, "payer", "x"),
    ],
)
def test_the_library_finds_an_entity_however_its_id_is_made(kinds, record, field, id):
    model = BODL(**kinds)
    model.predict_one(record | {"x": 1}, id="hers")
    model.predict_one({"x": 2, "user": "z", "shop": "z", "payer": "z"}, id="other")
    model.forget(field, id)
    core = pickle.loads(pickle.dumps(model))._core
    assert (core.join.holds("hers"), core.join.holds("other")) == (False, True)
    assert core.deriver.history.entities == 1
    with pytest.raises(BodlError, match="not among"):
        model.forget("x", 1)
