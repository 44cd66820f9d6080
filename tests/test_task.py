"""A partition task answers each input once, the same way whatever the batching or the restarts."""

import dataclasses
import functools
import itertools
import json
import math
import random
import re

import pytest
from hypothesis import Phase, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from bodl import snapshot
from bodl.administration import adopt_model
from bodl.learner.settings import ModelSettings
from bodl.read.merge import merge
from bodl.read.records import EMPTY, Outputs
from bodl.task import ModelTask
from bodl_schemas import FORMATS, decode_alert, encode_event
from tests.core.helpers import (
    ROOT,
    dead_letters,
    delayed,
    in_fresh_process,
    learnable,
    messages,
    model_bytes,
    new_task,
    predictions,
    restored,
    saved,
    settings,
)
from tests.read.test_extractor import BAD_RECORDS


def unruly_stream(seed, count):
    """Every kind of record, with few enough ids and classes that all of them collide."""
    rng = random.Random(seed)
    values, timestamps, now = [], [], 0
    for _ in range(count):
        now += rng.choice([0, 0, 1, 40, 900])
        timestamps.append(rng.choice([now] * 30 + [-1, 0, 2**60]))
        features = {
            "x": rng.gauss(0, 1),
            f"f{rng.randrange(4)}": rng.choice([None, "u", "\n", 2.0]),
        }
        record = {"id": rng.randrange(25), "features": features, "label": rng.randrange(5)}
        for name in rng.choice([(), (), ("label",), ("label",), ("features",), ("id", "label")]):
            del record[name]
        encodings = [encode_event(record, format) for format in FORMATS]
        values.append(rng.choice([*encodings * 9, json.dumps(record).encode(), b"junk"]))
    return messages(values, timestamps=timestamps, keys=[b"%d" % n for n in range(count)])


def run(task, records, cuts=(), restarts=()):
    """Every message that the task emits, by topic, and the task at the end."""
    emitted = [[] for _ in Outputs._fields]
    for start, end in itertools.pairwise(sorted({0, *cuts, *restarts, len(records.offsets)})):
        task = restored(task) if start in restarts else task
        for topic, outgoing in zip(emitted, task.process(records.cut(start, end)), strict=True):
            topic += zip(outgoing.keys, outgoing.values, outgoing.timestamps, strict=True)
    return emitted, task


@hypothesis_settings(
    derandomize=True, deadline=None, max_examples=40, database=None, phases=[Phase.generate]
)
@given(
    seed=st.integers(0, 2**32),
    cuts=st.sets(st.integers(0, 150), max_size=40),
    restarts=st.sets(st.integers(0, 149), max_size=3),
    max_pending=st.sampled_from([1, 4, 100]),
    label_timeout_s=st.sampled_from([0.5, 4, 1e6]),
    output_format=st.sampled_from(FORMATS),
    timeout_label=st.sampled_from([None, "0"]),
    corrections=st.booleans(),
)
def test_any_batching_and_any_restart_give_the_same_bytes(seed, cuts, restarts, **options):
    """In the outputs, in the digest and in the final snapshot."""
    records = unruly_stream(seed, 150)
    expected, whole = run(new_task(max_classes=4, **options), records)
    emitted, pieced = run(new_task(max_classes=4, **options), records, cuts, restarts)
    assert emitted == expected
    assert pieced.digest == whole.digest
    assert saved(pieced) == saved(whole)


@pytest.mark.parametrize("seed", range(4))
def test_reading_the_next_batch_ahead_changes_nothing(seed):
    """Nor does reading one that never comes, as happens before a rebalance."""
    records, task = unruly_stream(seed, 200), new_task(max_classes=4)
    expected, whole = run(new_task(max_classes=4), records)
    batches = [merge(records.cut(start, start + 20)) for start in range(0, 200, 20)]
    emitted = []
    for index, batch in enumerate(batches):
        ahead = batches[(index + 1 + (index == 4)) % len(batches)]
        task.before_learning = functools.partial(task.reader.read_ahead, ahead)
        emitted += task.process_batch(batch).predictions.values
    assert emitted == [value for _, value, _ in expected[0]]
    assert saved(task) == saved(whole)


def test_a_restart_before_every_record_changes_nothing():
    """No record leaves the task in a state that the snapshot cannot hold."""
    records, options = unruly_stream(1, 120), {"max_pending": 6, "label_timeout_s": 3}
    expected, _ = run(new_task(**options), records)
    assert run(new_task(**options), records, restarts=range(120))[0] == expected


@pytest.mark.parametrize("delay", [0, 30])
def test_alerts_too_are_independent_of_batching_and_restarts(delay):
    """An error alert follows the change, and names the event that the stream had reached."""
    events = learnable(3000, flip_at=2500)
    stream = delayed(events, delay) if delay else events
    records = messages(stream, timestamps=range(0, 3 * len(stream), 3), start=100)
    expected, whole = run(new_task(), records)
    emitted, pieced = run(new_task(), records, range(0, len(stream), 97), restarts=[2510, 5010])
    assert emitted == expected and saved(pieced) == saved(whole)
    alerts = [decode_alert(value) for _, value, _ in emitted[1]]
    (alert,) = [alert for alert in alerts if alert["kind"] == "error"]
    assert alert["partition"] == 3
    assert 2500 <= int(stream[alert["offset"] - 100]["id"]) < 2700
    assert pieced.writer.last_alert["offset"] == alerts[-1]["offset"]


def test_each_input_has_exactly_one_outcome():
    """A prediction, a dead letter, or one of the join's counted ends. An update may have two."""
    records = unruly_stream(2, 2000)
    task = new_task(max_pending=5, max_classes=4, label_timeout_s=2)
    outputs = task.process(records)
    offsets = [record["offset"] for record in predictions(outputs) + dead_letters(outputs)]
    assert len(set(offsets)) == len(offsets)
    counters = task.counters
    names = ("joined", "duplicate", "expired", "orphaned", "unsampled")
    ends = [counters[f"{name}_labels"] for name in names]
    twice = len(offsets) + sum(ends) + task.accounts.quality()["unmatched"] - 2000
    assert all(ends) and 0 < twice <= counters["updated_events"]
    labelled = sum(prediction["label"] is not None for prediction in predictions(outputs))
    assert task.learner.model_step == labelled - twice + counters["joined_labels"]


def test_a_prediction_keeps_the_key_and_the_timestamp():
    """It is null until a class is known, and 1, 1.0 and "1" are one class."""
    records = [{"id": "e", "x": x, "label": name} for x, name in enumerate((1, 1.0, "1"))]
    task = new_task()
    outputs = task.process(
        messages(records, timestamps=[5, -1, 7], keys=[b"a", None, b"c"], start=8)
    )
    assert outputs.predictions[:3:2] == ([b"a", None, b"c"], [5, 0, 7])
    first, _, last = predictions(outputs)
    common = {"id": "e", "partition": 3, "label": "1"}
    assert first == common | {"offset": 8, "prediction": None, "probabilities": {}, "model_step": 0}
    assert (last["prediction"], list(last["probabilities"]), last["model_step"]) == ("1", ["1"], 2)


def test_the_output_format_changes_no_value_and_no_digest():
    """The digest does change with a single input."""
    events = learnable(50)
    avro, plain, other = new_task(), new_task(output_format="json"), new_task()
    as_json = [json.loads(value) for value in plain.process(messages(events)).predictions.values]
    assert predictions(avro.process(messages(events))) == as_json
    events[20]["features"]["x"] += 1
    other.process(messages(events))
    assert avro.digest == plain.digest != other.digest


def noise_shapes(row, x, y):
    flat = {"label_field": "y", "id_field": "n"}
    # The id gives the label away, so it must not become a feature either.
    identifier = 10**6 * y + row
    nested = {"in": {"x": x, "n": identifier}, "out": {"y": y}}
    return [
        ({}, [encode_event({"id": identifier, "features": [x], "label": y})]),
        ({}, [{"id": identifier, "x": x, "label": y}]),
        ({}, [{"id": identifier, "x": x}, {"id": identifier, "label": y}]),
        ({}, [{"id": identifier, "label": y}, {"id": identifier, "x": x}]),
        (flat, [{"n": identifier, "x": x, "y": y}]),
        (flat | {"features": ("*",)}, [{"features": {"n": identifier, "x": x, "y": y}}]),
        ({"label_field": "out.y", "id_field": "in.n", "features": ("in", "out")}, [nested]),
    ]


def noise_accuracy(shape, **overrides):
    rng = random.Random(4)
    labels = [rng.randrange(2) for _ in range(2000)]
    shaped = [noise_shapes(row, rng.random(), y)[shape] for row, y in enumerate(labels)]
    task = new_task(**shaped[0][0] | overrides)
    emitted = predictions(task.process(messages([r for _, records in shaped for r in records])))
    assert task.learner.model_step == 2000
    return sum(p["prediction"] == str(y) for p, y in zip(emitted, labels, strict=True)) / 2000


@pytest.mark.parametrize("shape", range(7))
def test_no_label_reaches_its_own_prediction(shape):
    """On labels that are pure noise, accuracy is chance, however they arrive."""
    assert 0.46 < noise_accuracy(shape) < 0.54


def test_the_noise_test_would_see_a_leak():
    """With the telltale id taken as a feature, accuracy is far above chance."""
    assert noise_accuracy(4, id_field="other") > 0.9


def test_rejected_records_leave_the_model_untouched():
    """The stream around them is predicted and learned as if they had never come."""
    events = learnable(40)
    bad = [value for value, _ in BAD_RECORDS] + [{"x": 9.0, "new": 1, "label": "third"}]
    clean, dirty = new_task(max_classes=2), new_task(max_classes=2)
    clean.process(messages(events))
    letters = dead_letters(dirty.process(messages(events[:20] + bad + events[20:])))
    reasons = [reason for _, reason in BAD_RECORDS] + ["too-many-classes"]
    assert [letter["reason"] for letter in letters] == reasons
    assert model_bytes(dirty) == model_bytes(clean) and dirty.digest == clean.digest


@pytest.mark.parametrize("format", FORMATS)
def test_a_dead_letter_holds_its_source_and_always_fits_a_message(format):
    """Only a huge one is cut short, and then it says so."""
    headers = [[("trace", b"t-1"), ("flag", None)], [("\x01" * 100, b"")] * 9000]
    values, keys = [b"junk", b"\xff" * 5_000_000], [b"k", b"k" * 900_000]
    outputs = new_task(output_format=format).process(messages(values, keys=keys, headers=headers))
    small, huge = dead_letters(outputs)
    assert "--avro-schema" in small.pop("message")
    assert small == {
        "topic": "app.events",
        "partition": 3,
        "offset": 0,
        "key": b"k",
        "headers": [{"name": "trace", "value": b"t-1"}, {"name": "flag", "value": None}],
        "value": b"junk",
        "truncated": False,
        "reason": "undecodable",
    }
    assert huge["truncated"] and len(outputs.dead_letters.values[1]) < 900_000
    assert outputs.dead_letters.keys == [b"k", None]


def test_trouble_is_reported_while_it_lasts():
    """A stream of mostly dead letters, and one that never brings a label."""
    task = new_task()
    task.process(messages([b"junk"] * 30 + [{"x": 1}] * 10))
    assert "30 of the last 40" in task.watch.warnings()["mostly-dead-letters"]
    task.process(messages([{"x": 1, "target": 0}] * 1000))
    assert list(task.watch.warnings()) == ["no-labels"]
    task.process(messages(learnable(5)))
    assert task.watch.warnings() == {}


@pytest.mark.parametrize(
    "odd", [math.nan, math.inf, 1e300, "N/A", "\ud800", 10**400], ids=lambda odd: ascii(odd)[:9]
)
def test_an_odd_first_value_passes_through_and_does_no_harm(odd):
    """It is predicted like any other, and later accuracy stays high."""
    task = new_task()
    outputs = task.process(messages([{"x": odd, "y": 0.0, "label": "low"}, *learnable(2000)]))
    assert len(outputs.predictions.values) == 2001 and task.accounts.quality()["accuracy"] > 0.95


def test_any_text_can_stand_in_an_alert():
    """A feature's name or category may not even be valid Unicode."""
    rng = random.Random(5)
    records = [
        {"\ud800": rng.gauss(9 * (row > 6000), 1), "c": "\udfff" if row > 6000 else "a"}
        for row in range(8000)
    ]
    for format in FORMATS:
        alerts = new_task(output_format=format).process(messages(records)).alerts.values
        assert decode_alert(alerts[0])["kind"] == "feature"


def test_a_restored_task_keeps_its_stored_settings_until_it_is_retuned():
    """A replay must run as the first pass did."""
    task = restored(new_task(label_field="y", ignore=("z",), max_pending=7))
    assert task.stream == settings(label_field="y", ignore=("z",), max_pending=7)
    assert not task.retune(ModelSettings(), task.stream)
    assert task.retune(ModelSettings(), dataclasses.replace(task.stream, output_format="json"))
    assert (
        json.loads(task.process(messages([{"x": 1, "y": 0}])).predictions.values[0])["label"] == "0"
    )


def test_a_frozen_task_scores_and_learns_nothing():
    """Labels still free their events, and one of an unknown class is merely wrong."""
    task = new_task(max_classes=2)
    task.process(messages(learnable(500)))
    task.retune(ModelSettings(), settings(frozen=True, max_classes=2))
    outputs = task.process(messages([*delayed(learnable(100, 1), 5), {"x": 1, "label": "new"}]))
    assert len(predictions(outputs)) == 101
    assert (task.learner.model_step, sorted(task.learner.classes)) == (500, ["high", "low"])
    assert (task.counters["scored"], task.accounts.quality()["pending"]) == (601, 0)


def test_a_model_moves_to_another_task_without_its_stream():
    """A warm start has no counters and no waiting events, and an adopted model takes over."""
    teacher = new_task()
    teacher.process(messages([*learnable(300), {"id": "w", "x": 1}]))
    sections = snapshot.unpack(saved(teacher))
    warm = ModelTask.from_state(sections, 5, warm_start=True)
    assert (
        warm.learner.model_step,
        warm.counters["records"],
        warm.accounts.quality()["pending"],
    ) == (
        300,
        0,
        0,
    )

    pupil = new_task()
    pupil.process(messages([{"x": 1, "label": "other"}, {"id": "v", "x": 1}]))
    adopt_model(pupil, snapshot.unpack(saved(teacher)))
    stream = messages(delayed(learnable(20, 1), 3))
    assert [p["probabilities"] for p in predictions(pupil.process(stream))] == [
        p["probabilities"] for p in predictions(warm.process(stream))
    ]
    assert pupil.counters["evicted_events"] == 0


def test_an_empty_call_changes_nothing():
    """A poll may bring no record."""
    task = new_task()
    before = saved(task)
    assert not any(outgoing.values for outgoing in task.process(EMPTY))
    assert saved(task) == before


def test_warm_up_leaves_nothing_to_compile():
    """In a fresh process, no record makes `process` compile or load another kernel."""
    code = """
import gc
from numba.core.dispatcher import Dispatcher
from bodl.task import warm_up
from tests.test_task import *

def loaded():
    kernels = [it for it in gc.get_objects() if issubclass(type(it), Dispatcher)]
    return {(it.py_func.__name__, signature) for it in kernels for signature in it.signatures}

warm_up(ModelSettings())
before = loaded()
for format in FORMATS:
    weighted = ModelSettings(class_weights={"low": 2.0}, thresholds={"high": 0.7})
    ModelTask(0, weighted, settings(output_format=format)).process(messages(learnable(9)))
    run(new_task(output_format=format, max_pending=3), unruly_stream(0, 300), range(200), [250])
    new_task(output_format=format, label_field="y").process(messages([b"junk"]))
    new_task(output_format=format).process(messages(learnable(3000, flip_at=2500)))
assert before and loaded() == before, [name for name, _ in loaded() - before]
"""
    in_fresh_process(code)


def test_the_example_in_the_docs_runs():
    """It asserts its own result."""
    page = (ROOT / "docs/reference/records.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
