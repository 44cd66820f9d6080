"""The docs' walk from shadow to promotion to rollback, command by command, on a real broker."""

import contextlib
import json
import random
import re
import shlex
import time

import pytest

from bodl.kafka.topics.names import TopicNames
from bodl_schemas import decode_prediction
from harness.commands import bodl
from harness.rig import QUICK, Rig
from tests.helpers import code_blocks

START_MS = int(time.time() - 86_400) * 1000
TIMEOUT_S = 100


@pytest.fixture
def rig(bootstrap, app, tmp_path):
    with contextlib.closing(Rig(bootstrap, app, tmp_path)) as rig:
        rig.names = TopicNames.of(app, events=f"{app}-payments", labels=f"{app}-chargebacks")
        rig.partitions = 2
        for topic in rig.names.inputs:
            rig.create_topic(topic, 2)
        yield rig


def pay(rig, rows):
    """One customer in fifteen is a fraud. A payment comes each second, a label 5 s later."""
    for row in rows:
        rng, sent_ms = random.Random(row), START_MS + 1000 * row
        customer = rng.randrange(60)
        event = {"id": row, "time": sent_ms // 1000, "customer": customer, "amount": rng.random()}
        event["terminal"] = rng.randrange(20)
        place = {"partition": row % 2, "timestamp": sent_ms}
        rig.producer.produce(rig.names.events, json.dumps(event), **place)
        if customer % 15 == 0:
            place["timestamp"] += 5000
            rig.producer.produce(rig.names.labels, json.dumps({"id": row, "label": 1}), **place)
    rig.feed(0)


def run(rig, line, *more):
    """The docs' names become this test's, and a worker stops at the input's end."""
    line = re.sub(r"\b(payments|chargebacks)\b", r"risk-\1", line).replace("risk", rig.names.app)
    words = shlex.split(line.replace("timeout-s 172800", f"timeout-s {TIMEOUT_S}"))[1:]
    ending = ("--stop-at-end", *QUICK) if words[0] == "run" else ()
    return bodl(*words, *ending, *more, "--bootstrap", rig.connection.bootstrap)


def run_block(rig, block, *more):
    for line in block.replace("\\\n", " ").splitlines():
        outcome = run(rig, line, *more)
        assert outcome.code == 0, outcome.err
    return outcome


def test_the_walk_from_shadow_to_promotion_to_rollback(rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    in_use, shadow, compare, promote, roll_back = code_blocks("shadow.md", "sh")
    pay(rig, range(1600))
    run_block(rig, in_use)
    assert "has no snapshot" in run(rig, compare).err
    run_block(rig, shadow)
    assert f"{rig.names.app}-next is better in average precision" in run_block(rig, compare).out
    pay(rig, range(1600, 2000))
    run_block(rig, promote)
    # The events that waited at the promotion were not lost.
    progress = rig.progress()[0]
    assert progress.model_step + progress.waiting.events == 2000
    pay(rig, range(2000, 2400))
    run_block(rig, roll_back)

    messages = (it for partition in (0, 1) for it in rig.read(rig.names.predictions, partition))
    emitted = sorted(
        (decode_prediction(it.value()) for it in messages), key=lambda it: int(it["id"])
    )
    assert [int(it["id"]) for it in emitted] == list(range(2400))

    def frauds_chance(rows):
        frauds = [row for row in rows if random.Random(row).randrange(60) % 15 == 0]
        return sum(emitted[row]["probabilities"]["1"] for row in frauds) / len(frauds)

    assert frauds_chance(range(1600, 2000)) > 0.5 > frauds_chance(range(2000, 2400))


def test_silence_counts_as_a_label_only_once_its_window_has_closed(rig):
    in_use, shadow, compare, *_ = code_blocks("shadow.md", "sh")
    pay(rig, range(1200))
    for block in (in_use, shadow):
        run_block(rig, block)
    since = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(START_MS / 1000 + 400))
    found = json.loads(run_block(rig, compare, "--json", "--since", since).out)
    counts = {name: count for name, count in found["events"].items() if count}
    assert counts.keys() <= {"paired", "window_open", "unlabelled"} and sum(counts.values()) == 800
    first, last = ((found[it] - START_MS) // 1000 for it in ("first_ms", "last_ms"))
    # It begins with the first label that is read, and its clock is a little behind the last event.
    assert 400 <= first < 450 and 1000 < last < 1200 - TIMEOUT_S
    assert counts["paired"] == last + 1 - first
    frauds = sum(random.Random(row).randrange(60) % 15 == 0 for row in range(first, last + 1))
    assert (found["positive_class"], found["positives"]) == ("1", frauds)
    assert [row["metric"] for row in found["metrics"][:2]] == ["average_precision", "log_loss"]
    assert "has no event since" in run(rig, compare, "--since", "1m").err


def test_apps_on_different_topics_are_refused(bootstrap, app, tmp_path):
    for name in (app, f"{app}-other"):
        with contextlib.closing(Rig(bootstrap, name, tmp_path)) as rig:
            rig.create().feed(10).run()
    outcome = bodl("compare", app, f"{app}-other", "--bootstrap", bootstrap)
    assert outcome.code == 1
    assert f"Run the shadow with --events-topic {app}.events" in outcome.err
    assert bodl("compare", app, app, "--bootstrap", bootstrap).code == 2
