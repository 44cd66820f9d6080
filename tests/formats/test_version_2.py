"""What release 0.2.0 stored, which every later release must open whole and go on from.

The files in `version_2/` were written by that release, commit fc47de1, from seeded synthetic
streams, and are never regenerated. Each `NAME.expected.json` has what the release did next.

- `worker.zip`: 3,000 payments with two entities, a text, a timeout label, corrections and a flag
  rate, saved five times with blocks of 8 KB and then exported. Its members are the snapshot and
  the blocks just as the state topic holds them. Fraud shows mainly against a customer's history.
- `stuck-clock.bodl`: 2,000 payments, two dated 200 days ahead, and 500 more that it did not learn.
- `paper.bodl`: that preset, with 50 events and one label waiting.
- `evaluated.bodl`: `bodl evaluate --save` on a CSV with a date column and quoted numbers.
- `library.bodl`, `library.pickle`: models with history and 50 waiting ids.
- `progress.json`: that release's encoding of a record with every field set.

An upgraded model gets later fixes, so only `paper` must repeat its predictions exactly.
"""

import gzip
import io
import json
import pickle
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from bodl import BODL
from bodl.kafka.runtime.task_factory import exported_task, read_model_file
from bodl.kafka.state.progress import decode_progress, encode_progress
from bodl.snapshot import pack, unpack
from bodl.storage.blocks import BlockStore
from bodl.task import ModelTask
from tests.core.helpers import messages, predictions, restored

FOLDER = Path(__file__).parent / "version_2"


def read(name):
    return gzip.decompress((FOLDER / f"{name}.gz").read_bytes())


def recorded(name):
    return json.loads(read(f"{name}.expected.json"))


def as_file(name, folder):
    (folder / name).write_bytes(read(name))
    return folder / name


def opened(name):
    """The task, as a worker recovers it from the state topic."""
    if name != "worker":
        return ModelTask.from_state(unpack(read(f"{name}.bodl")))
    archive, blocks = zipfile.ZipFile(io.BytesIO(read("worker.zip"))), BlockStore()
    for member in archive.namelist():
        if member.startswith("blocks/"):
            blocks.put(archive.read(member))
    return ModelTask.from_state(unpack(archive.read("snapshot.bodl")), blocks=blocks)


def following(expected):
    """The events and the labels that came after the snapshot."""
    sides = zip((expected["events"], expected["labels"]), expected["offsets"], strict=True)
    return [
        messages([value for _, value in sent], timestamps=[ms for ms, _ in sent], start=offset)
        for sent, offset in sides
    ]


def distance(found, wanted, name="1"):
    """The mean difference in a class's probability."""
    pairs = zip(found, wanted, strict=True)
    return np.mean([abs(a["probabilities"][name] - b["probabilities"][name]) for a, b in pairs])


def assert_contains(found, wanted):
    """Later releases may add keys, at any depth."""
    for name, value in wanted.items():
        if isinstance(value, dict) and value:
            assert_contains(found[name], value)
        else:
            assert json.loads(json.dumps(found[name])) == value, name


@pytest.mark.parametrize("name", ["worker", "paper", "stuck-clock"])
def test_a_snapshot_opens_with_its_settings_counters_and_waiting_records(name):
    task, expected = opened(name), recorded(name)
    before = expected["before"]
    assert_contains(asdict(task.learner.settings), expected["model"])
    del expected["stream"]["join"]["evicts_oldest"]
    assert_contains(task.stream.facts(), expected["stream"])
    assert_contains(task.counters, before["counters"])
    assert task.accounts.quality()["pending"] == before["pending"] > 0
    assert task.accounts.quality()["unmatched"] == before["unmatched"]
    assert list(task.learner.classes) == before["classes"]
    assert task.learner.model_step == before["model_step"]
    assert task.core.thresholds == pytest.approx(before["thresholds"])
    assert task.stream.readings.verbatim_ids and task.stream.readings.verbatim_values
    assert task.accounts.rejections == expected.get("rejections", {})


def assert_goes_on(task):
    expected = recorded("worker")
    found, after = predictions(task.process(*following(expected))), expected["after"]
    assert [it["id"] for it in found] == [it["id"] for it in expected["predictions"]]
    assert distance(found, expected["predictions"]) < 0.03
    for name in ("joined_labels", "early_labels", "corrected_labels"):
        assert task.counters[name] == after["counters"][name] > expected["before"]["counters"][name]
    assert task.accounts.quality()["unmatched"] == 0
    # Of the 400 windows that closed, the last few may close a little sooner or later.
    assert task.learner.model_step == pytest.approx(after["model_step"], abs=40)


def test_a_workers_waiting_events_meet_their_labels_and_their_windows_close():
    assert_goes_on(opened("worker"))


def test_a_clock_that_was_carried_off_comes_back_and_the_events_since_are_learned():
    """The timeout is the time of 720 events."""
    task, expected = opened("stuck-clock"), recorded("stuck-clock")
    before, (events, labels) = task.counters, following(expected)
    task.process(events.cut(0, 500), labels.cut(0, 60))
    assert task.learner.model_step > expected["before"]["model_step"] + 150
    task.process(events.cut(500), labels.cut(60))
    assert task.accounts.quality()["pending"] == pytest.approx(720, abs=5)
    for name in ("expired_labels", "uncovered_events"):
        assert task.counters[name] == before[name]


def test_an_export_goes_on_as_the_snapshot_does(tmp_path):
    with exported_task(as_file("worker.zip", tmp_path)) as task:
        assert_goes_on(task)


def test_an_upgraded_snapshot_can_be_saved_and_opened_again():
    """Its next snapshots still refer to blocks that the release wrote."""
    task = opened("worker")
    again = ModelTask.from_state(unpack(pack(task.state(by_change=True))), blocks=task.core.blocks)
    assert_goes_on(restored(again))
    assert_goes_on(again)


@pytest.mark.parametrize("door", ["recovery", "init", "library"])
def test_entity_history_is_there(door, tmp_path):
    """The same payments by unknown customers get other answers, so these come from history."""
    expected, path = recorded("worker"), as_file("worker.zip", tmp_path)

    def answers(records):
        if door == "library":
            model = BODL.load(path)
            records = [{name: it[name] for name in it if name != "id"} for it in records]
            return [{"probabilities": model.predict_proba_one(it)} for it in records]
        if door == "init":
            task = ModelTask.from_state(unpack(read_model_file(path)), warm_start=True)
            return task.peek(messages(records))
        return opened("worker").peek(messages(records))

    strangers = [it | {"customer": "unknown"} for it in expected["probes"]]
    assert distance(answers(expected["probes"]), expected["answers"]) < 0.03
    assert distance(answers(strangers), expected["answers"]) > 0.06


def test_the_papers_method_goes_on_exactly_as_it_did():
    task, expected = opened("paper"), recorded("paper")
    found = predictions(task.process(*following(expected)))
    for one, wanted in zip(found, expected["predictions"], strict=True):
        assert one.pop("probabilities") == pytest.approx(wanted.pop("probabilities"), abs=1e-3)
        assert one == wanted
    assert_contains(task.counters, expected["after"]["counters"])


def test_a_model_from_evaluate_predicts_as_it_did():
    """For records whose dates and amounts are numbers, as the file's were read."""
    task, expected = opened("evaluated"), recorded("evaluated")
    assert list(task.learner.classes) == expected["classes"]
    assert task.learner.model_step == expected["model_step"]
    found = predictions(task.process(messages(expected["as_numbers"]["records"])))
    assert distance(found, expected["as_numbers"]["predictions"], "stays") < 0.03


def assert_learns_its_waiting_ids(model, expected):
    def distance_from(wanted):
        found = [model.predict_proba_one(record)[1] for record in expected["records"]]
        return np.abs(np.subtract(found, wanted)).mean()

    assert repr(model.classes) == repr(expected["classes"])  # 1 and True are equal.
    assert model.model_step == expected["model_step"]
    assert (model.time_field, list(model.entities)) == ("time", ["customer"])
    assert distance_from(expected["before"]) < 0.03
    for id, label in expected["waiting"]:
        model.learn_one({}, label, id=id)
    assert model.model_step == expected["model_step"] + 50
    assert distance_from(expected["after"]) < 0.03


def test_the_librarys_own_file_keeps_its_arguments_and_ids(tmp_path):
    model = BODL.load(as_file("library.bodl", tmp_path))
    assert (model.thresholds, model.max_pending, model.numeric) == ({"1": 0.4}, 70, ["amount"])
    assert_learns_its_waiting_ids(model, recorded("library"))


def test_a_pickle_keeps_its_arguments_and_ids():
    model = pickle.loads(read("library.pickle"))
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert (each.seed, each.class_weights) == (3, {"true": 2.0})
        assert_learns_its_waiting_ids(each, recorded("library.pickle"))


def test_a_progress_record_reads_whole():
    stored = (FOLDER / "progress.json").read_bytes()
    progress, fields = decode_progress(stored), json.loads(stored)
    assert progress.offsets == {(0, 0): 1610, (0, 1): 1790, (1, 0): 230, (1, 1): 240}
    assert progress.journal_to_snapshot[-1] == progress.journal[0] == (1400, 1600, 190, 210)
    assert [(it.key_set, it.offset, it.blocks_offset) for it in progress.snapshots] == [
        (1, 400, 402),
        (0, 300, 302),
        (2, 200, 202),
    ]
    assert [(it.topic, it.partitions) for it in progress.inputs] == [
        ("shop.events", 2),
        ("shop.labels", 2),
    ]
    for name in ("version", "inputs", "older_snapshots"):
        del fields[name]
    assert_contains(json.loads(encode_progress(progress)), fields)
    assert decode_progress(encode_progress(progress)) == progress
