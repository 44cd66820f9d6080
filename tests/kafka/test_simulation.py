"""The worker keeps its guarantee through simulated faults, which do catch a broken one."""

import contextlib

import pytest

from harness.simulation.planted import BUGS
from harness.simulation.schedule import simulate


def first_failure(seeds):
    with contextlib.closing(simulate(seeds)) as outcomes:
        return next((it for it in outcomes if it.failure), None)


def test_no_schedule_loses_doubles_or_changes_an_output():
    """`python -m harness.simulation SEED` shows what happened in one that does."""
    outcomes = list(simulate(range(300)))
    assert {it.seed: it.failure for it in outcomes if it.failure} == {}
    assert sum(it.faults for it in outcomes) > 600 and sum(it.restores for it in outcomes) > 1200


@pytest.mark.parametrize("bug", BUGS[:5])
def test_a_planted_bug_is_caught_and_replayed_from_its_seed(bug):
    with bug():
        found = first_failure(range(800, 3000))
        assert found is not None
        again = first_failure([found.seed])
    assert (again.failure, again.trace) == (found.failure, found.trace)
    assert first_failure([found.seed]) is None
