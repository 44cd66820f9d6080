"""The trees help, give way to a new concept, and change nothing that the learner guarantees."""

import subprocess
import sys
from unittest import mock

import lightgbm
import numpy as np
import pytest

from bodl import BODL
from bodl.learner.learner import Learner
from bodl.learner.presets import RECIPES
from bodl.learner.trees import refits
from bodl.learner.trees.tags import WIDEST
from bodl.snapshot import pack, unpack
from bodl.storage import row_log
from bodl.storage.blocks import BlockStore
from tests.learner.helpers import delayed, learner_of, plane, restored, right, run, snapshot, take
from tests.learner.trees.helpers import FIRST_LABELS, HeldFits, corners, hurry

TREELESS = RECIPES["default"]._replace(refitted_trees=False)


@pytest.fixture(autouse=True)
def early_refits(monkeypatch):
    hurry(monkeypatch)


def trees_weight(learner):
    return learner.model.trees.blend.weight[0]["trees"]


def test_they_learn_what_the_networks_do_not_and_leave_the_networks_as_they_were():
    rows, labels = corners(1500)
    learner, treeless = learner_of(), learner_of(recipe=TREELESS)
    errors = [1 - right(each, rows, labels)[1000:].mean() for each in (learner, treeless)]
    assert errors[0] < 0.1 < 0.2 < errors[1] and trees_weight(learner) > 0.8
    arrays = [each.state()["learner"].arrays for each in (learner, treeless)]
    assert all(np.array_equal(arrays[0][name], arrays[1][name]) for name in arrays[1])


@pytest.mark.parametrize("delay", [0, 30])
def test_neither_batching_nor_a_restore_at_any_moment_changes_a_bit(delay):
    steps = delayed(*plane(1100, classes=3), delay)
    whole, cut, parts, moments = learner_of(), learner_of(), [], set()
    expected = take(whole, steps).probabilities
    for first in range(0, len(steps), 77):
        parts.append(take(cut, steps[first : first + 77]).probabilities)
        moments.add(
            (bool(cut.model.trees.schedule["fit_rows"][0]), cut.model.trees.forest.depth > 0)
        )
        cut = restored(cut)
    assert len(moments) == 4
    assert np.array_equal(np.concatenate(parts[2:]), expected[2 * 77 :])
    assert snapshot(cut) == snapshot(whole)


def test_a_slow_fit_changes_nothing_and_the_learner_says_how_far_it_can_go(monkeypatch):
    rows, labels = corners(800)
    expected = run(learner_of(), rows, labels).probabilities
    fits, learner, done = HeldFits(monkeypatch), learner_of(), 0
    while room := learner.refits.records_without_waiting(learner.model, 0):
        run(learner, rows[done : done + room], labels[done : done + room])
        done += room
    assert done == FIRST_LABELS + 49 and learner.refits.fitter.cpu_s == 0
    while_fitting = snapshot(learner)
    fits.gate.set()
    learner.refits.fitter.join()
    assert snapshot(learner) == while_fitting and learner.refits.fitter.cpu_s > 0
    assert np.array_equal(run(learner, rows[done:], labels[done:]).probabilities, expected[done:])


def test_a_sample_on_which_lightgbm_fails_its_own_check_leaves_the_trees_as_they_were():
    def failing(message):
        return mock.patch("lightgbm.train", side_effect=lightgbm.basic.LightGBMError(message))

    rows, labels = corners(2000)
    learner = learner_of()
    run(learner, rows[:1000], labels[:1000])
    learner.refits.fitter.join()
    with failing("Check failed: (best_split_info.left_count) > (0)") as train:
        assert right(learner, rows[1000:1500], labels[1000:1500]).mean() > 0.85 and train.called
    with failing("std::bad_alloc"), pytest.raises(lightgbm.basic.LightGBMError):
        run(learner, rows[1500:], labels[1500:])


def test_blocks_take_only_the_new_rows_and_a_finished_fit_is_not_repeated(monkeypatch):
    monkeypatch.setattr(row_log, "BLOCK_BYTES", 2000)
    rows, labels = corners(700)
    fits, learner, blocks = HeldFits(monkeypatch), learner_of(), BlockStore()
    fits.gate.set()
    run(learner, rows[:610], labels[:610])
    learner.state(blocks)
    before = set(learner.refits.block_names)
    run(learner, rows[610:620], labels[610:620])
    learner.refits.fitter.join()
    recovered = Learner.from_state(unpack(pack(learner.state(blocks))), blocks=blocks)
    assert 0 < len(set(learner.refits.block_names) - before) < len(before) / 10
    for each in (learner, recovered):
        run(each, rows[620:], labels[620:])
    assert fits.steps == [FIRST_LABELS] and recovered.model.trees.forest.depth
    assert snapshot(recovered) == snapshot(learner)


def test_they_give_way_to_a_new_concept_and_are_then_fitted_on_it_alone():
    rows, labels = plane(2000, flip_at=1200)
    learner, treeless = learner_of(), learner_of(recipe=TREELESS)
    hits = [right(each, rows[:1400], labels[:1400])[1200:].sum() for each in (learner, treeless)]
    assert hits[0] >= hits[1] - 3 and trees_weight(learner) < 0.05
    run(learner, rows[1400:], labels[1400:])
    sample = learner.model.trees.sample
    assert sample.rows["offer"][: sample.sizes[0]["rows"]].min() > 1190


def test_a_class_that_they_do_not_know_keeps_the_mixers_probability():
    rows, labels = corners(760)
    labels[700::5] = ["new"] * 12
    blended, mixed = (
        run(learner_of(recipe=it), rows, labels).probabilities for it in (None, TREELESS)
    )
    assert np.array_equal(blended[:, 2], mixed[:, 2]) and mixed[-1, 2] > 0
    assert not np.allclose(blended[700:], mixed[700:], atol=0.05)
    np.testing.assert_allclose(blended[1:].sum(axis=1), 1, atol=1e-5)


def test_weights_restore_the_share_of_a_class_that_was_thinned_out():
    random = np.random.default_rng(0)
    labels = random.choice(["common", "rare"], 1000).tolist()
    learner, weights = learner_of(), np.where(np.array(labels) == "common", 9.0, 1.0)
    run(learner, [{"x": x} for x in random.normal(size=1000)], labels, weights)
    learner.model.trees.blend.weight["trees"] = 1
    results = run(learner, [{"x": x} for x in random.normal(size=200)], [None] * 200)
    assert results.probabilities[:, learner.classes.index("rare")].mean() == pytest.approx(
        0.1, abs=0.03
    )


def test_the_library_and_its_reasons_use_the_trees():
    rows, labels = corners(1200)
    one_by_one, at_once = BODL(), BODL()
    for row, label in zip(rows, labels, strict=True):
        one_by_one.predict_one(row)
        one_by_one.learn_one(row, label)
    at_once.learn_many(rows, labels)
    row = dict.fromkeys(rows[0], 1.0) | {"x1": 0.001}
    assert one_by_one.predict_proba_one(row) == at_once.predict_proba_one(row)
    [reason] = at_once.explain_one(row, 1)
    assert reason["field"] == "x1" and reason["effect"] > 1


def test_the_torch_engine_has_the_same_trees():
    pytest.importorskip("torch")
    rows, labels = corners(720)
    compiled = learner_of()
    run(compiled, rows[:640], labels[:640])
    torch = restored(compiled, "torch")
    found = [run(each, rows[640:660], labels[640:660]).probabilities for each in (torch, compiled)]
    np.testing.assert_allclose(*found, atol=1e-3)
    assert (
        torch.model.trees.forest.nodes.tobytes()
        == compiled.model.trees.forest.nodes.tobytes()
        != b""
    )


def test_records_that_are_too_wide_are_not_kept():
    learner = learner_of()
    run(learner, np.random.default_rng(0).normal(size=(20, WIDEST + 1)).tolist(), ["a", "b"] * 10)
    assert learner.model.trees.sample.values.size == 0


def test_labels_that_come_with_no_events_between_them_never_overfill_the_sample(monkeypatch):
    learner, (rows, labels) = learner_of(), corners(700)
    take(learner, [(row, None, slot) for slot, row in enumerate(rows)])
    take(learner, [(None, label, slot) for slot, label in enumerate(labels[:650])])
    assert learner.model.trees.schedule["fits"] == 1 and not learner.model.trees.forest.depth
    monkeypatch.setattr(refits, "most_rows", lambda _: 650)
    learner.model = learner.refits.advance(learner.model)
    assert learner.model.trees.schedule[0][["fits", "fit_offer"]].tolist() == (2, 650)


def test_lightgbm_is_not_imported_until_it_is_needed():
    program = "import sys, bodl.task, bodl.model; sys.exit('lightgbm' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
