"""When commits begin and partitions get snapshots, on a simulated clock."""

from dataclasses import dataclass

import pytest

from bodl.kafka.commit.committer import next_due
from bodl.kafka.commit.schedule import SnapshotSchedule
from bodl.kafka.topics.configs import sure_retention_ms

COST_S, TICK_S, HOUR_S = 0.01, 0.1, 3600


@dataclass
class Partition:
    replay_s: float = 0.0
    replay_cpu_s: float = 0.0
    snapshot_at: float = 0.0
    snapshot_cost_s: float = COST_S
    unsent_bytes: int = 0
    unsaved_fits_s: float = 0.0
    snapshot_bytes_per_record: float = 0.0
    journal_age_s: float = 0.0

    @property
    def ahead_of_snapshot(self):
        return self.replay_s > 0


def simulate(count, busy, seconds=300, interval_s=1e9, tick_s=TICK_S):
    """The longest sum of replays, and how many snapshots each commit held."""
    partitions, pace = [Partition() for _ in range(count)], SnapshotSchedule(interval_s, 0.0, 0.0)
    longest_s, taken = 0.0, []
    for tick in range(1, round(seconds / tick_s)):
        for partition in partitions:
            partition.replay_s += busy * tick_s / count
        chosen = pace.choose(partitions, tick * tick_s)
        for partition in chosen:
            partition.replay_s, partition.snapshot_at = 0.0, tick * tick_s
        longest_s = max(longest_s, sum(it.replay_s for it in partitions))
        taken.append(len(chosen))
    return longest_s, taken


@pytest.mark.parametrize(("count", "busy"), [(1, 1.0), (4, 1.0), (64, 0.05)])
def test_replays_stay_within_the_budget_where_that_is_affordable(count, busy):
    assert 0.5 < simulate(count, busy)[0] < 0.8


@pytest.mark.parametrize("tick_s", [0.01, 0.1, 5.0])
def test_many_busy_partitions_spend_a_fixed_share_of_the_time(tick_s):
    assert sum(simulate(64, 1.0, tick_s=tick_s)[1]) * COST_S / 300 == pytest.approx(0.04, rel=0.05)


def test_busy_partitions_take_turns():
    longest_s, taken = simulate(64, 1.0)
    one_round_s = 64 * COST_S / 0.04
    assert max(taken) == 1 and longest_s < 0.55 * one_round_s


def test_a_change_is_saved_within_the_interval_and_an_idle_partition_never():
    assert sum(simulate(3, 1e-6, seconds=130, interval_s=60)[1]) == 2 * 3
    assert sum(simulate(3, 0.0, seconds=130, interval_s=60)[1]) == 0


@pytest.mark.parametrize(
    ("interval_s", "retention_s", "change", "taken"),
    [
        (None, 168 * HOUR_S, {}, 0),
        (None, 168 * HOUR_S, {"snapshot_bytes_per_record": 4000}, 64),
        (None, 168 * HOUR_S, {"replay_cpu_s": 0.8}, 64),
        (None, 168 * HOUR_S, {"replay_s": 0.8}, 0),
        (None, 168 * HOUR_S, {"unsaved_fits_s": 0.8}, 64),
        (None, 168 * HOUR_S, {"unsaved_fits_s": 0.1}, 0),
        (None, 168 * HOUR_S, {"unsent_bytes": 9 << 20}, 64),
        (None, 168 * HOUR_S, {"unsent_bytes": 7 << 20}, 0),
        (None, float("inf"), {"journal_age_s": 6.1 * HOUR_S}, 64),
        (None, 2 * HOUR_S, {}, 64),
        (None, 0, {"journal_age_s": 0}, 64),
        (60, 168 * HOUR_S, {}, 64),
    ],
)
def test_a_small_change_waits_while_its_replay_is_quick_and_its_input_safe(
    interval_s, retention_s, change, taken
):
    small = {"replay_s": 0.02, "snapshot_bytes_per_record": 200_000, "journal_age_s": HOUR_S}
    partitions = [Partition(**small | change) for _ in range(64)]
    assert len(SnapshotSchedule(interval_s, retention_s, 0.0).choose(partitions, 61.0)) == taken


@pytest.mark.parametrize(
    ("kept_ms", "kept_bytes", "sure_ms"),
    [(5000, -1, 5000), (-1, 2**40, float("inf")), (-1, 2**20, 0), (None, None, 0)],
)
def test_input_is_sure_to_stay_only_if_no_limit_is_near(kept_ms, kept_bytes, sure_ms):
    config = {"retention.ms": kept_ms, "retention.bytes": kept_bytes}
    assert sure_retention_ms({key: it and str(it) for key, it in config.items()}) == sure_ms


@pytest.mark.parametrize(
    ("began", "due"), [(10.02, 10.1), (9.95, 10.05), (60, 60.075)], ids=["late", "early", "idle"]
)
def test_commits_keep_their_beat_and_never_come_in_a_burst(began, due):
    assert next_due(10.0, began, 0.1) == pytest.approx(due)
