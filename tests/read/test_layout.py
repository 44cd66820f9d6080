"""Labels in a layout of their own, ids in headers, and topics that hold more than the events."""

import json
from random import Random

import pytest

from bodl.errors import SettingsError
from bodl.learner.settings import ModelSettings
from bodl.task import ModelTask
from bodl_producers import SourceError, SourceOptions, open_source
from tests.core.helpers import dead_letters, messages, new_task, predictions, restored, settings
from tests.core.side.helpers import batch_of, side, task_with
from tests.producers.helpers import read

SHOP = [
    {"id": 1, "type": "payment", "amount": 5},
    {"id": 2, "type": "login"},
    {"id": 3, "type": "payment", "amount": 7},
    {"id": 1, "type": "dispute", "payment": {"id": 3}},
]
DISPUTES = {"label_id_field": "payment.id", "label_value": "fraud", "where": ("type=payment",)}


def waiting_id(task):
    """Of the payments, the one that a label can still be joined to."""
    joined = task.counters["joined_labels"]
    task.process(messages([]), messages([{"payment": {"id": 1}}]))
    return "1" if task.counters["joined_labels"] > joined else "3"


def test_a_labels_topic_may_have_a_layout_of_its_own():
    task = restored(new_task(**DISPUTES))
    outputs = task.process(messages(SHOP[:3]), messages([SHOP[3], {"id": 1, "label": "x"}]))
    assert [it["id"] for it in predictions(outputs)] == ["1", "3"]
    assert [it["reason"] for it in dead_letters(outputs)] == ["bad-id"]
    assert (restored(task).counters["skipped_events"], task.learner.classes) == (1, ["fraud"])
    assert waiting_id(task) == "1"
    assert "--where type=payment" in task.peek(messages(SHOP[1:2]))[0].message


def test_one_topic_or_file_may_hold_them_all(tmp_path):
    task = ModelTask(0, ModelSettings(), settings(**DISPUTES))
    assert [it["id"] for it in predictions(task.process(messages(SHOP)))] == ["1", "3"]
    assert (task.counters["skipped_events"], waiting_id(task)) == (1, "1")
    table = "id,type,amount,payment.id\n1,payment,5,\n2,login,,\n3,payment,7,\n1,dispute,,3\n"
    for text in ("".join(json.dumps(it) + "\n" for it in SHOP), table):
        (tmp_path / "shop").write_text(text)
        source = open_source(tmp_path / "shop", SourceOptions(**DISPUTES))
        found = [(it["id"], it["features"] is None, it["label"]) for it in source]
        assert found == [("1", False, None), ("3", False, None), ("3", True, "fraud")]
        assert source.skipped_rows == 1


def test_where_needs_one_value_of_each_path_and_lets_late_labels_by():
    task = new_task(where=("op=c", "op=r", "live=true"), ignore=("op",))
    ops = [("c", True), ("r", 1), ("u", True), ("c", False)]
    events = [{"id": at, "op": op, "live": live} for at, (op, live) in enumerate(ops)]
    outputs = task.process(messages([*events, {"id": 0, "label": "a"}]))
    assert [it["id"] for it in predictions(outputs)] == ["0", "1"]
    assert task.counters["joined_labels"] == 1


def test_an_id_may_be_in_a_header_and_a_labels_in_its_key():
    task = new_task(id_field="@header:ce_id", label_id_field="@key", label_value="1")
    events = messages([{"x": 1}], headers=[[("ce_type", b"paid"), ("ce_id", b"p-1")]])
    outputs = task.process(events, messages([{"reason": "stolen"}], keys=[b'"p-1"']))
    assert (predictions(outputs)[0]["id"], task.counters["joined_labels"]) == ("p-1", 1)


CLOUD = [("paid", {"id": 1, "x": 1}), ("login", {"id": 2, "x": 1}), (None, {"id": 3, "x": 1})]
CLOUD += [("paid", {"id": 4, "x": 2}), ("graded", {"id": 1, "label": "a"}), ("photo", b"\xff")]
PAID = ("@header:ce_type=paid", "x=1")


def test_where_reads_headers_and_other_types_need_not_be_readable():
    task, headers = new_task(where=PAID), [it and [("ce_type", it.encode())] for it, _ in CLOUD]
    outputs = task.process(messages([it for _, it in CLOUD], headers=headers))
    assert [it["id"] for it in predictions(outputs)] == ["1"] and not dead_letters(outputs)
    assert (task.counters["skipped_events"], task.counters["joined_labels"]) == (4, 1)
    assert task.peek(messages([{"x": 1}]))[0]["prediction"] == "a"
    by_key = new_task(where=("@key=7",)).process(messages([{"x": 1}] * 2, keys=[b"8", b"7"]))
    assert [it["offset"] for it in predictions(by_key)] == [1]


def test_where_reads_the_headers_in_a_dump(tmp_path):
    lines = [{"ts": 1, "key": None, "headers": ["ce_type", t], "payload": it} for t, it in CLOUD]
    text = "".join(json.dumps(it) + "\n" for it in lines[:-1])
    (tmp_path / "dump").write_text(text)
    source = open_source(tmp_path / "dump", SourceOptions(where=PAID, label_field="label"))
    assert [(it["id"], it["label"]) for it in source] == [("1", None), ("1", "a")]
    with pytest.raises(SourceError, match="Only a dump"):
        read(tmp_path, "x,label\n1,1\n", where=PAID)


def test_a_side_inputs_where_reads_headers():
    graded = side("labels", "all", value="a", where={"@header:ce_type": "graded"})
    task, records = task_with(graded), [{"id": 1, "x": 1}, {"id": 2, "x": 1}, {"id": 1}, {"id": 2}]
    topics = "events", "events", "all", "all", "all"
    batch = batch_of(
        task, [(it, 0, own) for it, own in zip(topics, [*records, b"\xff"], strict=True)]
    )
    headers = [None, None, *([("ce_type", it)] for it in (b"login", b"graded", b"photo"))]
    processed = task.step(batch._replace(records=batch.records._replace(headers=headers)))
    assert [task.core.join.holds(it) for it in "12"] == [True, False] and not processed.rejected


def test_mistakes_name_the_remedy(tmp_path):
    with pytest.raises(SettingsError, match="PATH=VALUE"):
        settings(where=("type!=login",))
    with pytest.raises(SourceError, match="no row has type=paymnet"):
        read(tmp_path, "type,label\npayment,1\n", where=("type=paymnet",))
    with pytest.raises(SourceError, match="--label-id-field"):
        read(tmp_path, "type,label\npayment,1\n", label_value="1")


EVENTS = [{"id": row, "amount": row % 7} for row in range(100)]
REVIEWED = Random(1).sample(range(100), 60)
OWN_IDS = [{"id": at, "payment_id": it, "label": it % 2} for at, it in enumerate(REVIEWED)]
EVENTS_IDS = [{"id": it, "review_id": at, "label": it % 2} for at, it in enumerate(REVIEWED)]


def test_a_worker_warns_of_labels_that_have_an_id_of_their_own():
    for labels, options, warns in (
        (OWN_IDS, {}, True),
        (OWN_IDS, {"label_id_field": "payment_id"}, False),
        (EVENTS_IDS, {}, False),
    ):
        task = new_task(**options)
        task.process(messages(EVENTS), messages(labels))
        sentence = task.watch.warnings().get("label-has-own-id", "")
        assert ("--label-id-field payment_id" in sentence) == warns
