"""What to tell the user of a model whose labels are one-sided, not yet due, or only a sample."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

FIRST_WINDOW = "first-window-open"  # The code of a notice: nothing is wrong.
TOO_MANY_LOADED_LABELS = (
    "Old events and labels were loaded in bulk: their Kafka timestamps say when they were loaded, "
    "and not when they happened. So each label must wait for its event, and there are more labels "
    "than can wait. Nothing wrong has been learned. Load both topics again with each record's own "
    "time as its timestamp, and start a new --app. Or train on the old data with `bodl evaluate "
    "--save`, and give that file to --init."
)
_LONG_RUN = 5000
_EPOCH = datetime.fromtimestamp(0, UTC)


def time_text(time_ms: int) -> str:
    try:
        return f"{_EPOCH + timedelta(milliseconds=time_ms):%Y-%m-%dT%H:%M:%SZ}"
    except OverflowError:
        return f"{time_ms} ms after 1970"


def about_first_window(pending: int, closes_ms: int | None) -> str | None:
    if not pending or closes_ms is None:
        return None
    return (
        f"The model is waiting for its first label window to close, at {time_text(closes_ms)} in "
        f"event time. Its predictions are null until then, or until it has some hundreds of "
        f"events and some tens of real labels. {pending:,} events wait."
    )


def about_held_windows(held_events: int) -> str | None:
    if not held_events:
        return None
    return (
        f"The windows of {held_events:,} events are past the timeout and are held open, because "
        "labels have not begun, or are far fewer than usual. Those events are learned once their "
        "labels come, and left unlearned if the labels go on without them. Check the labels' "
        "producer, and that labels have their events' ids."
    )


def about_only_timeouts(classes: Sequence[str], learned: int) -> str | None:
    if len(classes) != 1 or learned < _LONG_RUN:
        return None
    return (
        f"All {learned:,} events learned so far are of the class {classes[0][:100]!r}. Check that "
        "--timeout-label names the class that gets no label, and that the other labels come "
        "within --label-timeout-s."
    )


def about_sampling(share: float, pending: int) -> str | None:
    if share >= 1:
        return None
    return (
        f"More events wait for labels than the bounds hold ({pending:,} now), so a sample of "
        f"{share:.1%} is kept, and only its labels are learned. To learn them all, raise "
        "--max-pending and --max-pending-bytes, or lower --label-timeout-s."
    )
