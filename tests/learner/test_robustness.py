"""No record can harm the model, and what it keeps is bounded."""

import functools

import numpy as np
import pytest

from bodl.learner.memory.replay import MOST_RECENT_INPUTS
from bodl.snapshot import pack
from tests.learner.helpers import learner_of, plane, right, run

ROWS, LABELS = plane(5000)
POISONS = [float("nan"), float("inf"), -float("inf"), 1e300, 1e30, -1e12, 1e-300, "N/A", None]


def _later_accuracy(rows, labels=LABELS, **settings):
    return right(learner_of(**settings), rows, labels)[1000:].mean()


@functools.cache
def _clean():
    accuracy = _later_accuracy(ROWS)
    assert accuracy > 0.97
    return accuracy


@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize("place", [0, 1, 500])
def test_one_bad_value_costs_under_half_a_point(poison, place):
    """Even in the stream's first record."""
    rows = [*ROWS[:place], ROWS[place] | {"a": poison, "b": poison}, *ROWS[place + 1 :]]
    assert _later_accuracy(rows) > _clean() - 0.005


@pytest.mark.parametrize("sentinel", [1e30, -9999.0])
def test_a_recurring_sentinel_does_not_flatten_its_column(sentinel):
    """The other records are still told apart when one in ten holds a sentinel."""
    rows = [row if index % 10 else row | {"a": sentinel} for index, row in enumerate(ROWS)]
    hits = right(learner_of(), rows, LABELS)
    assert hits[np.arange(5000) % 10 > 0][1000:].mean() > _clean() - 0.02


@pytest.mark.parametrize("fault", [lambda _: -999.0, lambda value: value * 1e20])
def test_a_passing_fault_does_not_flatten_its_column(fault):
    """A run of one sentinel, or of garbage, is forgotten once it ends."""
    rows = [row | {"a": 20 + 2 * row["a"]} for row in ROWS]
    rows[500:560] = [row | {"a": fault(row["a"] - 20)} for row in rows[500:560]]
    costs = [
        _later_accuracy(ROWS, seed=seed) - _later_accuracy(rows, seed=seed) for seed in range(3)
    ]
    assert np.mean(costs) < 0.005


def test_a_wild_value_does_not_flatten_a_flag():
    """A column of zeros and ones has no spread among its ones to measure an outlier by."""
    flags = np.random.default_rng(0).random(2000) < 0.3
    rows = [{"flag": 1e30}, *({"flag": flag} for flag in flags.tolist())]
    assert _later_accuracy(rows, ["False", *map(str, flags)]) == 1


_STEADY_START = [20.0] * 300 + [20 + row["a"] for row in ROWS[300:]]
_FLAGS = [float(row["a"] > 0) for row in ROWS]


@pytest.mark.parametrize(
    ("column", "faults"),
    [
        (_FLAGS, {0: 999.0}),
        (_FLAGS, {500: 999.0}),
        (_STEADY_START, {200: 9999.0}),
        ([1e12 + value for value in _STEADY_START], {200: 1e10}),
        ([row["a"] for row in ROWS], {place: 1e9 * (place + 1) for place in range(5)}),
        ([20 + row["a"] for row in ROWS], dict.fromkeys(range(10), -9999.0)),
    ],
)
def test_wild_values_that_come_before_a_column_has_a_spread_cost_nothing(column, faults):
    """There is nothing yet to measure them by, so they are held back or later thrown out."""
    clean = [row | {"a": value} for row, value in zip(ROWS, column, strict=True)]
    rows = [row | {"a": faults.get(place, row["a"])} for place, row in enumerate(clean)]
    assert _later_accuracy(rows) > _later_accuracy(clean) - 0.005


@pytest.mark.parametrize("values", [(1.0, 2.0), (1.0, 5000.0), (1e12, 1e12 + 1)])
def test_a_column_of_two_values_is_learned_whatever_they_are(values):
    """The second may lie as far off as a sentinel would."""
    rows = [{"a": values[int(flag)], "d": row["d"]} for row, flag in zip(ROWS, _FLAGS, strict=True)]
    assert _later_accuracy(rows, list(map(str, _FLAGS))) == 1


def test_a_rarely_set_column_with_a_long_tail_shows_that_it_is_set():
    """Most of its values are tiny beside its spread."""
    random = np.random.default_rng(0)
    amounts = np.exp(2.5 * random.normal(size=3000)) * (random.random(3000) < 0.2)
    rows = [{"amount": amount} for amount in amounts.tolist()]
    assert _later_accuracy(rows, list(map(str, amounts > 0))) > 0.995


def test_a_constant_column_costs_nothing():
    """Whatever its value."""
    rows = [row | {"constant": 7.0, "zero": 0.0, "huge": 1e18} for row in ROWS]
    assert _later_accuracy(rows) > _clean() - 0.005


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e12), (1e-9, 0), (1e9, -1e15), (1000, 1.7e12)])
def test_offset_and_unit_do_not_matter(scale, offset):
    """Epoch milliseconds and nanometres serve as well as standard scores."""
    rows = [row | {name: row[name] * scale + offset for name in "ab"} for row in ROWS]
    assert _later_accuracy(rows) == pytest.approx(_clean(), abs=0.005)


def test_a_column_that_changes_its_unit_is_learned_again():
    """Values that stay far from the old ones restart the column's scale."""
    rows = [row | {"a": row["a"] * 1e6} if index > 500 else row for index, row in enumerate(ROWS)]
    assert _later_accuracy(rows) > _clean() - 0.01


def test_a_key_that_is_only_ever_present_or_absent_is_learned():
    """A bag of words has no variance in its values."""
    random = np.random.default_rng(0)
    bags = [{f"w{word}": 1 for word in random.choice(40, 5)} for _ in range(3000)]
    assert _later_accuracy(bags, [str("w3" in bag or "w7" in bag) for bag in bags]) > 0.98


def test_new_features_and_classes_lose_nothing():
    """The old task is as good just after they appear, and the new one is learned."""
    learner = learner_of()
    run(learner, ROWS[:3000], LABELS[:3000])
    special = np.arange(2000) % 10 == 9
    rows = [
        row | {"extra": 5.0 * flag + row["d"]}
        for row, flag in zip(ROWS[3000:], special, strict=True)
    ]
    hits = right(learner, rows, np.where(special, "new", LABELS[3000:]).tolist())
    assert hits[~special][:200].mean() > 0.95
    assert hits[special][100:].mean() > 0.9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_snapshots_level_off_with_unique_strings_and_names(preset):
    """Identifiers fill the vocabulary's spare room and no more. Real features keep theirs."""
    rows, labels = plane(16_000)
    rows = [
        row | {"id": f"u{index}", "session": f"s{index // 2}", f"n{index}": 1.0}
        for index, row in enumerate(rows)
    ]
    learner = learner_of(preset, max_inputs=600, learning_rate=0.002)

    def size_bytes():
        """The trees' sample has a bound of its own, which takes a longer stream to reach."""
        return len(pack({name: it for name, it in learner.state().items() if name != "trees"}))

    run(learner, rows[:11_000], labels[:11_000])
    size = size_bytes()
    hits = right(learner, rows[11_000:], labels[11_000:])
    assert size_bytes() < 1.02 * size
    assert learner.model.vocabulary.sizes["columns"] == 600
    assert hits.mean() > 0.93


def test_a_full_vocabulary_still_lets_a_useful_category_in():
    """It takes the place of one that is no longer used."""
    learner = learner_of(max_inputs=20)
    run(learner, [{"old": f"v{index % 50}"} for index in range(300)], ["a", "b"] * 150)
    labels = np.random.default_rng(0).choice(["a", "b"], 600).tolist()
    assert right(learner, [{"new": label} for label in labels], labels)[300:].all()


def test_wide_records_shorten_the_memory():
    """The ring is bounded in inputs as well as in records."""
    points = np.random.default_rng(0).normal(size=(1200, 1000))
    learner = learner_of()
    run(learner, points.tolist(), [str(point[0] > 0) for point in points])
    memory = learner.model.memory
    assert (
        0.99 * MOST_RECENT_INPUTS < memory.inputs.lengths[: memory.ring].sum() <= MOST_RECENT_INPUTS
    )


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_probabilities_stay_probabilities(preset):
    """Whatever comes: empty records, a single class for long, many classes, absurd values."""
    random = np.random.default_rng(0)
    values = [*POISONS, 0, 1, -1, 1e149, 5e-324, True]
    rows = [
        {name: values[random.integers(len(values))] for name in "abc"[: random.integers(4)]}
        for _ in range(3000)
    ]
    labels = ["only"] * 1500 + [str(label) for label in random.integers(40, size=1500)]
    probabilities = run(learner_of(preset), rows, labels).probabilities[1:]
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-4)
