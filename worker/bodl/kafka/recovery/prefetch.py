"""Fetching together what many models are about to read, as a round trip each would be slow.

Recovery and followers read as if none of this happened, and are served from memory where they can.
"""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence

from confluent_kafka import Message

from bodl.errors import SnapshotError
from bodl.kafka.client.reader import LogReader
from bodl.kafka.client.retry import Retry
from bodl.kafka.recovery.checks import ModelOffsets
from bodl.kafka.state.progress import Progress, decode_progress
from bodl.kafka.state.state_topic import progress_key
from bodl.kafka.topics.names import TopicNames

_WINDOWS = 2  # The second is for a log that ends in an aborted transaction.
_SNAPSHOTS_AT_ONCE = 8


def prefetching_snapshots(
    reader: LogReader,
    names: TopicNames,
    models: Sequence[ModelOffsets],
    in_memory: Collection[int],
    retry: Retry,
) -> Generator[ModelOffsets, None, None]:
    """Each model, while the reader holds its progress record and its snapshot."""
    windows = {found.model: found.state_log(reader, names).windows() for found in models}
    snapshots: dict[int, range] = {}
    with contextlib.ExitStack() as tails:
        for _ in range(_WINDOWS):
            wanted = {number: next(it, range(0)) for number, it in windows.items()}
            fetched = tails.enter_context(reader.prefetch(names.state, wanted, retry))
            for number, messages in fetched.items():
                if progress := _newest(messages, progress_key(names.app, number)):
                    del windows[number]
                    if (ref := progress.snapshot) and number not in in_memory:
                        snapshots[number] = range(ref.offset, ref.offset + ref.chunks)
        for first in range(0, len(models), _SNAPSHOTS_AT_ONCE):
            group = models[first : first + _SNAPSHOTS_AT_ONCE]
            wanted = {found.model: snapshots.get(found.model, range(0)) for found in group}
            with reader.prefetch(names.state, wanted, retry):
                yield from group


@contextlib.contextmanager
def prefetching_news(
    reader: LogReader,
    names: TopicNames,
    copies: Sequence[Progress],
    unread: Mapping[int, range],
    retry: Retry,
) -> Iterator[None]:
    """`copies` say where each stands. `unread` is, by model, what is new in the state topic."""
    with contextlib.ExitStack() as stack:
        fetched = stack.enter_context(reader.prefetch(names.state, unread, retry))
        inputs: dict[str, dict[int, range]] = defaultdict(dict)
        for before in copies:
            after = _newest(fetched.get(before.model, ()), progress_key(names.app, before.model))
            if after and (after.inputs, after.model_count) == (before.inputs, before.model_count):
                for (side, partition), start, end in zip(
                    before.sources, before.position, after.position, strict=True
                ):
                    if before.inputs[side].role != "tables":
                        inputs[before.inputs[side].topic][partition] = range(start, end)
        for topic, wanted in inputs.items():
            stack.enter_context(reader.prefetch(topic, wanted, retry))
        yield


def _newest(messages: Sequence[Message], key: bytes) -> Progress | None:
    value = next((it.value() for it in reversed(messages) if it.key() == key), None)
    with contextlib.suppress(SnapshotError):  # Its reader will say what is wrong with it.
        return decode_progress(value) if value else None
    return None
