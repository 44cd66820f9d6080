"""A short run of the fault benchmark, for models that merge partitions and a labels topic."""

import pytest

from benchmarks.faults.chaos import APPS, DISK_FAULTS
from benchmarks.faults.chaos_fleet import Fleet
from benchmarks.faults.chaos_judge import Fingerprints, Verdict, compare
from benchmarks.faults.chaos_trial import trial

FAULTS = [Fleet.kill_in_commit, Fleet.kill_anywhere, Fleet.freeze_until_replaced, Fleet.restart]


@pytest.mark.usefixtures("bootstrap")  # Skipped or failed alike where no broker can run.
@pytest.mark.parametrize("app", APPS[:2], ids=lambda app: f"{app.models} models")
def test_faults_lose_double_and_change_nothing(app):
    found = trial([*FAULTS, *DISK_FAULTS], records_per_s=300, app=app)
    assert found.verdicts["chaos.predictions"].expected > found.records / 2
    assert found.verdicts["chaos.explanations"].expected and found.joins["assumed_events"]
    assert [verdict[1:] for verdict in found.verdicts.values()] == [(0, 0, 0)] * 4
    assert found.restores > len(FAULTS) and not found.mismatches and not found.wrong_states
    assert bool(found.joins["evicted_events"]) == app.sampled


def test_the_judge_sees_what_is_lost_doubled_and_changed():
    expected, seen = Fingerprints(), Fingerprints()
    for key in (b"a", b"b", b"c"):
        expected.add((key, b"right", 1))
    for message in [(b"a", b"right", 1), (b"b", b"wrong", 1), (b"b", b"right", 1)]:
        seen.add(message)
    assert compare(expected, seen) == Verdict(expected=3, lost=1, duplicated=1, differing=2)
