"""Noticing a stream that runs without errors and still teaches the model nothing."""

from collections.abc import Mapping

_ENOUGH_TO_JUDGE = 20  # Records, before a share of them is worth a warning.
_LONG_RUN = 1000


def about_dead_letters(rejected: int, inputs: int, latest: str) -> str | None:
    if inputs < _ENOUGH_TO_JUDGE or 2 * rejected <= inputs:
        return None
    return f"{rejected} of the last {inputs} records were dead letters. The latest was {latest}"


def about_missing_labels(predictions: int, classes: int) -> str | None:
    if predictions < _LONG_RUN or classes:
        return None
    return (
        f"{predictions} events have come and no label has been learned, so every prediction is "
        "null. If labels are due, check --label-field, --id-field and --labels-topic."
    )


class JoinWatch:
    """Judges the join by its latest labels, so that a long healthy past hides nothing."""

    def __init__(self) -> None:
        self._older = self._newer = (0, 0)  # The lost and the joined, at two earlier looks.

    def about_unmatched_labels(self, counters: Mapping[str, int], waiting: int) -> str | None:
        now = (
            waiting + counters["orphaned_labels"] + counters["expired_labels"],
            counters["joined_labels"],
        )
        if sum(now) - sum(self._newer) >= _LONG_RUN:
            self._older, self._newer = self._newer, now
        lost, joined = now[0] - self._older[0], now[1] - self._older[1]
        if lost < _ENOUGH_TO_JUDGE or 2 * lost <= joined:
            return None
        return (
            f"Of the latest labels, {lost} have found no event and {joined} have. Check that "
            "events and labels have the same ids, keys and partitioner (Java clients use murmur2, "
            "librdkafka CRC32), that --max-pending and --label-timeout-s cover the delay, and that "
            "--features names fields that the events have."
        )
