"""Choosing and fetching kept snapshots. This only reads, and so is safe beside a running worker."""

from bodl.errors import BodlError, SnapshotError
from bodl.kafka.connection import Connection
from bodl.kafka.names import TopicNames
from bodl.kafka.patience import Patience
from bodl.kafka.progress import Progress, SnapshotRef
from bodl.kafka.reader import LogReader, OutOfRange
from bodl.kafka.state_log import open_state_logs
from bodl.snapshot import unpack

_ATTEMPTS = 3


def no_state(names: TopicNames, partition: int | None = None) -> BodlError:
    whose = f"The app {names.app}" if partition is None else f"Partition {partition}"
    return BodlError(
        f"{whose} has no snapshot in {names.state}. Check --app, or run the worker first."
    )


def numbered(progress: Progress, number: int) -> SnapshotRef:
    for ref in progress.snapshots:
        if ref.number == number:
            return ref
    raise BodlError(
        f"Partition {progress.partition} keeps no snapshot {number}. See `bodl state list`."
    )


def previous(progress: Progress, before_ms: float | None = None) -> SnapshotRef:
    """The newest snapshot from before that time or, without one, the one before the present."""
    if before_ms is None:
        candidates = progress.older_snapshots
    else:
        candidates = tuple(ref for ref in progress.snapshots if ref.taken_at_ms <= before_ms)
    if not candidates:
        raise BodlError(
            f"Partition {progress.partition} keeps no snapshot that old. See `bodl state list`, "
            "or use `bodl state import` or `bodl state reset`."
        )
    return candidates[0]


def fetch_snapshot(
    connection: Connection, names: TopicNames, partition: int, number: int | None = None
) -> tuple[SnapshotRef, bytes]:
    """The snapshot of that number, else the newest, checked against its checksum."""
    patience = Patience(limit_s=30)
    with LogReader(connection, names.app) as reader:
        for _ in range(_ATTEMPTS):  # A running worker may overwrite its slot meanwhile.
            try:
                state = open_state_logs(reader, names, patience).get(partition)
                progress = state.latest_progress(patience) if state else None
                if state is None or progress is None or not progress.snapshots:
                    raise no_state(names, partition)
                ref = progress.snapshots[0] if number is None else numbered(progress, number)
                snapshot = state.snapshot(ref, patience)
                unpack(snapshot)
            except (SnapshotError, OutOfRange) as error:
                trouble = error
            else:
                return ref, snapshot
    raise SnapshotError(
        f"Cannot read that snapshot of partition {partition}: {trouble}. "
        "Choose another from `bodl state list` with --snapshot."
    )
