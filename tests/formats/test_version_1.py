"""What release 0.1.0 stored, which every later release must open whole and go on from.

The files in `version_1/` are never regenerated. `events.jsonl` follows the snapshot: the first of
its labels are for events that wait in the snapshot, and one event has its label waiting there.
The snapshots named "before-..." were taken six records before an alert. For
`stored-as-version-2.bodl`, release 0.2.0 took `default.bodl` through `events.jsonl` and 50 events
that still wait.

A `default` model gets later fixes, so its first answer is the recorded one, and the rest are near.
"""

import gzip
import hashlib
import json
import pickle
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bodl import BODL
from bodl.administration import adopt_model
from bodl.kafka.state.progress import decode_progress, encode_progress
from bodl.learner.learner import Learner
from bodl.learner.presets import RECIPES
from bodl.learner.settings import ModelSettings
from bodl.read.merge import merge
from bodl.read.records import Records
from bodl.snapshot import unpack
from bodl.task import ModelTask
from bodl_schemas import decode_alert
from harness.late_streams import CLOCKS, clicks, with_clocks
from harness.scoring import average_precision
from tests.core.helpers import (
    learnable,
    messages,
    new_task,
    predictions,
    restored,
    saved,
    settings,
)
from tests.learner.helpers import voter_weights

FOLDER = Path(__file__).parent / "version_1"
PRESETS = ("default", "paper")


def read(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


@pytest.mark.parametrize("preset", PRESETS)
def test_a_snapshot_goes_on_as_it_did(preset):
    """Its pending events meet their labels, and the predictions are the recorded ones."""
    task = ModelTask.from_state(unpack(read(f"{preset}.bodl")), 0)
    expected = json.loads(read(f"{preset}.expected.json"))
    assert task.counters.items() >= expected["counters_before"].items()
    outputs = task.process(messages(read("events.jsonl").splitlines(), start=expected["offset"]))
    found = predictions(outputs)
    assert len(found) == len(expected["predictions"]) > 50
    distances = []
    for one, wanted in zip(found, expected["predictions"], strict=True):
        stated, recorded = one.pop("probabilities"), wanted.pop("probabilities")
        distances.append(max(abs(stated[name] - recorded[name]) for name in stated | recorded))
        assert {name: one[name] for name in wanted} == wanted
    assert distances[0] < 1e-4
    assert (max if preset == "paper" else np.mean)(distances) < 0.02
    correct = expected["counters_after"].pop("correct")
    assert task.counters["correct"] == pytest.approx(correct, abs=0 if preset == "paper" else 4)
    assert task.counters.items() >= expected["counters_after"].items()


@pytest.mark.parametrize(
    ("name", "preset"),
    [("default", "default"), ("stored-as-version-2", "default"), ("paper", "paper")],
)
def test_a_model_has_all_that_a_new_one_of_its_preset_has(name, preset):
    learner = Learner.from_state(unpack(read(f"{name}.bodl")))
    assert learner.model.recipe == RECIPES[preset]
    assert voter_weights(learner).keys() == voter_weights(Learner(learner.settings)).keys()


@pytest.mark.parametrize("name", ["default", "stored-as-version-2"])
def test_columns_that_tell_the_time_do_it_no_harm(name):
    """In release 0.2.0, they cost such a model most of its precision."""
    plain, delay = clicks(30_000, 0.01), 4000
    plain = replace(plain, labels=np.where(plain.labels == "1", "high", "low"))

    def figures(stream):
        learner, stated = Learner.from_state(unpack(read(f"{name}.bodl"))), []
        for steps in stream.batches(delay):
            probabilities = learner.process(steps)[0].probabilities
            stated.extend(probabilities[steps.rows >= 0, learner.classes.index("high")])
        truth, stated = stream.labels[10_000:] == "high", np.array(stated[10_000:])
        return average_precision(truth, stated), stated.mean() / truth.mean()

    precision, level = figures(with_clocks(plain, 800, *CLOCKS))
    plain_precision, plain_level = figures(plain)
    assert precision > 0.95 * plain_precision > 0.3
    assert level == pytest.approx(plain_level, abs=0.1) and level == pytest.approx(1, abs=0.35)


def test_events_that_waited_before_it_gained_its_voters_are_scored_and_learned():
    """Their stored votes are fewer than the model's, and nothing stale may fill the gap."""
    whole, cut = (ModelTask.from_state(unpack(read("stored-as-version-2.bodl"))) for _ in "ab")
    before, weights = dict(whole.counters), voter_weights(whole.learner)
    labels = messages([{"id": f"w{it['id']}", "label": it["label"]} for it in learnable(50)])
    for task in (whole, cut):
        task.process(messages([{"x": 1, "colour": "red", "label": "mid"}] * 5))
    whole.process(labels)
    (cut := restored(cut)).process(labels)
    assert whole.counters["joined_labels"] == before["joined_labels"] + 50
    assert voter_weights(whole.learner)["lead"] != weights["lead"]
    assert voter_weights(whole.learner)["words"] == pytest.approx(1, abs=1e-4)
    assert saved(cut) == saved(whole)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_snapshot_opens_as_a_model_file(preset, tmp_path):
    """As the library opens an exported one."""
    path = tmp_path / "model.bodl"
    path.write_bytes(read(f"{preset}.bodl"))
    first = json.loads(read("events.jsonl").splitlines()[0])
    wanted = json.loads(read(f"{preset}.expected.json"))["predictions"][0]["probabilities"]
    assert BODL.load(path).predict_proba_one(first["features"]) == pytest.approx(wanted, abs=1e-4)


def test_the_librarys_own_file_keeps_its_labels_and_ids(tmp_path):
    """They are in a section that a worker's snapshot does not have."""
    path = tmp_path / "model.bodl"
    path.write_bytes(read("library.bodl"))
    model = BODL.load(path)
    assert (model.classes, model.thresholds, model.max_pending) == ([0, 1], {"1": 0.4}, 7)
    model.learn_one({}, 1, id="waiting")
    wanted = json.loads(read("library.expected.json"))
    assert model.predict_proba_one({"amount": 9})[1] == pytest.approx(wanted, abs=0.01)


def test_a_progress_record_reads_whole():
    """Every field that recovery relies on."""
    progress = decode_progress((FOLDER / "progress.json").read_bytes())
    assert (progress.app, progress.model, progress.model_count) == ("shop", 0, 2)
    assert [source.topic for source in progress.inputs] == ["shop.events", "shop.labels"]
    assert progress.journal == ((100, 90), (120, 90), (130, 125)) and progress.digest == 123456789
    assert [(it.key_set, it.offset, it.chunks) for it in progress.snapshots] == [
        (1, 40, 2),
        (0, 0, 1),
    ]
    assert (progress.sequence, progress.model_step, progress.last_alert.kind) == (9, 125, "error")


def test_a_progress_record_without_labels_loses_only_its_unused_column():
    record = json.loads((FOLDER / "progress.json").read_bytes())
    record |= {"partition": 1, "inputs": record["inputs"][:1], "journal": [[100, 0], [120, 0]]}
    progress = decode_progress(json.dumps(record).encode())
    assert progress.journal == ((100,), (120,)) and progress.offsets == {(0, 1): 120}
    assert json.loads(encode_progress(progress))["version"] == 3
    assert decode_progress(encode_progress(progress)) == progress


def merge_fingerprint():
    """Of batches with ties, timestamps out of order, and some sequence headers."""
    rng, fingerprint = random.Random(0), hashlib.sha256()

    def side(first):
        offsets = list(range(first, first + rng.randrange(12)))
        times = [rng.choice(range(10**12, 10**12 + 8)) for _ in offsets]
        headers = [rng.choice([None, [("bodl-seq", b"%d" % rng.randrange(9))]]) for _ in offsets]
        return Records(offsets, times, [None] * len(offsets), [b""] * len(offsets), headers)

    for _ in range(500):
        fingerprint.update(bytes(merge(side(0), side(100)).records.offsets))
    return fingerprint.hexdigest()[:16]


def test_the_batches_of_a_journal_merge_as_they_did():
    """The value is what the merge of release 0.2.0 gives."""
    assert merge_fingerprint() == "1ac8ec62cebf9a01"


def go_on(sections, expected):
    task = ModelTask.from_state(sections)
    assert task.accounts.quality()["pending"] == expected["pending"] > 0
    outputs = task.process(messages(expected["records"], start=expected["offset"]))
    return task, [decode_alert(value) for value in outputs.alerts.values]


@pytest.mark.parametrize("kind", ["error", "feature"])
def test_an_alert_that_was_about_to_fire_still_does(kind):
    blob, name = read(f"before-{kind}-alert.bodl"), f"before-{kind}-alert.expected.json"
    expected = json.loads(read(name))
    task, alerts = go_on(unpack(blob), expected)
    assert alerts == expected["alerts"] and alerts[0]["kind"] == kind
    assert task.counters.items() >= expected["counters"].items()

    forgetful = {name: section for name, section in unpack(blob).items() if name != "alerts"}
    assert go_on(forgetful, expected)[1] != expected["alerts"]


@pytest.mark.parametrize("bound", ["count", "bytes"])
def test_a_full_join_goes_on_and_then_keeps_a_sample(bound):
    """That release evicted the oldest. Ids collide here, labels come early, and times go wrong."""
    expected = json.loads(read(f"full-{bound}.expected.json"))
    task = ModelTask.from_state(unpack(read(f"full-{bound}.bodl")))
    assert (task.accounts.quality()["pending"], task.accounts.quality()["unmatched"]) == tuple(
        expected["waiting"]
    )
    joined = task.counters["joined_labels"]
    records = messages(expected["records"], timestamps=expected["timestamps"])
    task.process(records.cut(0, 100))
    task = restored(task)
    task.process(records.cut(100))
    for name in ("records", "predictions"):
        assert task.counters[name] == expected["counters"][name]
    assert task.counters["reused_id_events"] > 0  # That release let each displace an event.
    assert task.counters["joined_labels"] > joined and task.counters["unsampled_labels"]


def test_a_pickle_goes_on_as_it_did():
    """It names `bodl.model.BODL._unpack` and that method's arguments."""
    model = pickle.loads(read("library.pickle"))
    assert (model.classes, model.thresholds, model.seed) == ([False, True], {"true": 0.4}, 3)
    for each in (pickle.loads(pickle.dumps(model)), model):
        each.learn_one({}, True, id="waiting")
        stated = each.predict_proba_one({"card": "N/A", "amount": 15})[True]
        assert stated == pytest.approx(0.929, abs=0.005)


@pytest.mark.parametrize("layout", ["own", "flat"])
def test_text_and_names_are_read_as_they_were_in_training(layout):
    """The records hold "True", "N/A" and names in other letter cases, which new models fold."""
    expected = json.loads(read(f"words-{layout}.expected.json"))
    task = ModelTask.from_state(unpack(read(f"words-{layout}.bodl")))
    stored = task.stream.fields
    task.retune(ModelSettings(), settings(ignore=expected["ignore"]))
    assert task.stream.fields == stored
    task = restored(task)
    known, step = set(task.learner.model.vocabulary.columns["key"]) - {0}, task.learner.model_step
    task.process(messages(expected["records"]))
    columns = task.learner.model.vocabulary.columns
    assert set(columns["key"][columns["last_step"] >= step]) == known
    assert task.learner.classes == ["False", "True", "N/A"]
    assert task.learner.model_step == step + len(expected["records"])


@pytest.mark.parametrize("name", ["default.bodl", "library.bodl"])
def test_a_model_brings_its_reading_to_another_app(name):
    importer = new_task()
    adopt_model(importer, unpack(read(name)))
    starter = ModelTask.from_state(unpack(read(name)), warm_start=True)
    assert importer.stream.fields.literal and starter.stream.fields.literal
