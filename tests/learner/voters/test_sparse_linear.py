"""The hashed voters stay small and bounded, and very many codes spoil nothing."""

import numpy as np
import pytest

from bodl.learner.inputs.vocabulary import COLUMN
from bodl.learner.network.weights import INPUT
from bodl.learner.presets import RECIPES
from bodl.learner.voters.sparse_linear import CATEGORIES, MOST_WEIGHTS, WORDS
from bodl.learner.voters.voter import Example
from bodl.native.simd import LANES
from tests.learner.helpers import (
    delayed,
    learner_of,
    plane,
    restored,
    right,
    run,
    snapshot,
    take,
    voter_weights,
)


def example_of(keys, classes=2, value=1.0):
    values = np.full(len(keys), value)
    return Example(keys, values, np.zeros(0, INPUT), np.zeros(0, COLUMN), classes, 0)


def random_keys(random, count):
    return random.integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def taught(state, example, label):
    state = CATEGORIES.grown(state)
    CATEGORIES.update(state, example, label)
    return state


def vote(state, example):
    out = np.zeros(example.classes * LANES, np.float32)
    CATEGORIES.vote(state, example, out)
    return out[::LANES]


def started(classes=2):
    return CATEGORIES.resized(CATEGORIES.new(True), classes, 0)


def test_a_full_table_keeps_what_recurs_and_still_learns():
    random, state = np.random.default_rng(0), started()
    early, late = ([example_of(random_keys(random, 1)) for _ in range(2)] for _ in range(2))
    for turn in range(300):
        state = taught(state, example_of(random_keys(random, 2000)), turn // 3 % 2)
        state = taught(state, early[turn % 2], turn % 2)
        if turn >= 280:
            state = taught(state, late[turn % 2], turn % 2)
    assert len(state.table) == MOST_WEIGHTS >= np.count_nonzero(state.table["tag"]) > 260_000
    for pair in (early, late):
        assert vote(state, pair[0])[0] > 0.8 < vote(state, pair[1])[1]
    assert vote(state, example_of(random_keys(random, 50))).tolist() == [0.5, 0.5]


def test_a_thousand_classes_take_one_weight_for_each_code():
    codes, state = random_keys(np.random.default_rng(0), 1000), started(1000)
    examples = [example_of(codes[label : label + 1], 1000) for label in range(1000)]
    for label, example in enumerate(examples):
        state = taught(state, example, label)
    assert np.count_nonzero(state.table["tag"]) == 1000 and len(state.table) <= 4096
    assert [vote(state, example).argmax() for example in examples[1:]] == list(range(1, 1000))


def test_the_order_of_the_features_changes_no_bit():
    random, states = np.random.default_rng(0), [started(), started()]
    keys = random_keys(random, 600)
    for label in random.integers(2, size=200).tolist():
        chosen = random.choice(keys, 20, replace=False)
        both = zip(states, (chosen, chosen[::-1].copy()), strict=True)
        states = [taught(state, example_of(its_keys), label) for state, its_keys in both]
    assert states[0].table.tobytes() == states[1].table.tobytes()


@pytest.mark.parametrize("voter", [WORDS, CATEGORIES], ids=lambda voter: voter.name)
def test_a_stream_of_numbers_leaves_it_empty_and_unweighed(voter):
    learner = learner_of()
    first = voter_weights(learner)[voter.name]
    rows, labels = plane(300)
    run(learner, [{"a": row["a"], "b": -abs(row["b"])} for row in rows], labels)
    arrays = learner.state()["learner"].arrays
    own = [array for name, array in arrays.items() if name.startswith(f"voters.{voter.name}.")]
    assert not any(array.any() for array in own) and 0 < sum(it.nbytes for it in own) < 20_000
    assert voter_weights(learner)[voter.name] == first


@pytest.mark.parametrize("preset", ["paper", "paper-1", "paper-base"])
def test_the_paper_presets_lack_them(preset):
    assert learner_of(preset).state()["learner"].facts["voters"] == []


def coded(count, codes):
    """Each code has a class of its own, but for a tenth of the labels."""
    random = np.random.default_rng(0)
    drawn = random.integers(codes, size=count)
    labels = random.integers(2, size=codes)[drawn] ^ (random.random(count) < 0.1)
    return [{"code": str(code)} for code in drawn], [str(label) for label in labels]


def test_codes_that_the_vocabulary_cannot_hold_are_learned():
    assert right(learner_of(max_inputs=50), *coded(12_000, 1500))[9000:].mean() > 0.85


def test_a_model_that_is_restored_as_its_table_grows_ends_the_same():
    steps = delayed(*coded(1500, 5000), 7)
    whole, cut = learner_of(max_inputs=8), learner_of(max_inputs=8)
    take(whole, steps)
    for start in range(0, len(steps), 211):
        take(cut := restored(cut), steps[start : start + 211])
    assert snapshot(cut) == snapshot(whole)


@pytest.mark.parametrize("skewed", [False, True])
def test_a_million_codes_neither_churn_the_vocabulary_nor_spoil_the_other_fields(skewed):
    """The codes say nothing. Skewed, a few of them are common and most are rare, as in real ids."""
    count, random = 12_000, np.random.default_rng(0)
    rows, labels = plane(count)
    codes = 10 ** (6 * random.random(count)) if skewed else random.integers(10**6, size=count)
    noisy = [row | {"code": str(int(code))} for row, code in zip(rows, codes, strict=True)]
    learner = learner_of(max_inputs=520)
    run(learner, noisy[:8000], labels[:8000])
    hits = right(learner, noisy[8000:], labels[8000:])
    assert hits.mean() > right(learner_of(), rows, labels)[8000:].mean() - 0.015
    columns = learner.model.vocabulary.columns
    assert np.count_nonzero(columns["first_step"] >= 8000) < (60 if skewed else 1)
    assert np.count_nonzero((columns["key"] != 0) & (columns["first_step"] < 20)) >= 7


def test_a_recipe_without_them_keeps_its_rule_of_two_sightings():
    """Stored models replay by it."""
    rows = [{"code": str(index // 2)} for index in range(1200)]
    sizes = []
    for wanted in (False, True):
        learner = learner_of(recipe=RECIPES["default"]._replace(sparse_linear=wanted))
        run(learner, rows, ["a", "b"] * 600)
        sizes.append(int(learner.model.vocabulary.sizes[0]["columns"]))
    assert sizes == [600, 512]
