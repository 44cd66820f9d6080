"""Which models get a snapshot with the next commit.

A worker restores its models in turn, so it is the sum of their replays that must stay short.
Passing time pays for snapshots, of the longest replay first. Busy models thus take turns, and
are never all about to need one.
"""

from collections.abc import Collection

from bodl.kafka.commit.journal import JournaledTask

_REPLAY_BUDGET_S = 0.7
_SHARE_OF_TIME = 0.04  # The most that snapshots may take, unless they are overdue.


class SnapshotSchedule:
    def __init__(self, interval_s: float, now: float) -> None:
        self._interval_s = interval_s
        self._chosen_at = now
        self._credit_s = 0.0

    def choose(self, tasks: Collection[JournaledTask], now: float) -> list[JournaledTask]:
        # Debts are carried over but savings are not, as a burst of snapshots would stall serving.
        self._credit_s = min(self._credit_s, 0.0) + _SHARE_OF_TIME * (now - self._chosen_at)
        self._chosen_at = now
        behind = [
            journaled
            for journaled in tasks
            if journaled.ahead_of_snapshot or journaled.has_unsaved_fit
        ]
        replay_s = sum(journaled.replay_s for journaled in behind)
        chosen = []
        for journaled in sorted(behind, key=lambda journaled: -journaled.replay_s):
            affordable = replay_s > _REPLAY_BUDGET_S and self._credit_s > 0
            is_overdue = now - journaled.snapshot_at >= self._interval_s
            if affordable or is_overdue or journaled.has_unsaved_fit:
                chosen.append(journaled)
                replay_s -= journaled.replay_s
            if affordable:
                self._credit_s -= journaled.snapshot_cost_s
        return chosen
