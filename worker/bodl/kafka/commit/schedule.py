"""Which models get a snapshot with the next commit.

A worker restores its models in turn, so it is the sum of their replays that must stay short.
Passing time pays for snapshots, of the longest replay first. Busy models thus take turns, and
are never all about to need one. A model that has hardly changed is left to its journal, since
replaying a few records costs less than writing it whole.
"""

from collections.abc import Collection

from bodl.kafka.commit.journal import MOST_UNSENT_BYTES, JournaledTask

_REPLAY_BUDGET_S = 0.7
_SHARE_OF_TIME = 0.04  # The most that snapshots may take, unless they are overdue.
_USUAL_INTERVAL_S = 60.0
_SHARING_MODELS = 4
_BYTES_PER_RECORD = 4096  # A change is small while a snapshot would cost more for each record.
# The input must outlast a small change's wait, and then an outage of the workers.
_LONGEST_WAIT_S, _SHARE_OF_RETENTION = 6 * 3600.0, 0.05


def _is_urgent(journaled: JournaledTask, models: int) -> bool:
    """A snapshot after a fit writes the trees' sample anew, which costs more than a short fit.

    Unsent blocks are held in memory, so the more models there are, the fewer each may hold.
    """
    most_unsent = MOST_UNSENT_BYTES // min(models, _SHARING_MODELS)
    return journaled.unsaved_fits_s > _REPLAY_BUDGET_S or journaled.unsent_bytes > most_unsent


class SnapshotSchedule:
    def __init__(self, interval_s: float | None, retention_s: float, now: float) -> None:
        """`retention_s` is the least of the inputs'. A given interval holds for any change."""
        self._interval_s = interval_s or _USUAL_INTERVAL_S
        self._wait_s = 0 if interval_s else min(_LONGEST_WAIT_S, _SHARE_OF_RETENTION * retention_s)
        self._chosen_at = now
        self._credit_s = 0.0

    def choose(self, tasks: Collection[JournaledTask], now: float) -> list[JournaledTask]:
        # Debts are carried over but savings are not, as a burst of snapshots would stall serving.
        self._credit_s = min(self._credit_s, 0.0) + _SHARE_OF_TIME * (now - self._chosen_at)
        self._chosen_at = now
        behind = [
            journaled
            for journaled in tasks
            if _is_urgent(journaled, len(tasks))
            or (journaled.ahead_of_snapshot and not self._can_wait(journaled))
        ]
        replay_s = sum(journaled.replay_s for journaled in behind)
        chosen = []
        for journaled in sorted(behind, key=lambda journaled: -journaled.replay_s):
            affordable = replay_s > _REPLAY_BUDGET_S and self._credit_s > 0
            is_overdue = now - journaled.snapshot_at >= self._interval_s
            if affordable or is_overdue or _is_urgent(journaled, len(tasks)):
                chosen.append(journaled)
                replay_s -= journaled.replay_s
            if affordable:
                self._credit_s -= journaled.snapshot_cost_s
        return chosen

    def _can_wait(self, journaled: JournaledTask) -> bool:
        is_small = journaled.snapshot_bytes_per_record > _BYTES_PER_RECORD
        is_quick = journaled.replay_cpu_s < _REPLAY_BUDGET_S
        return is_small and is_quick and journaled.journal_age_s < self._wait_s
