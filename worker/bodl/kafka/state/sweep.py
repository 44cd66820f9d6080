"""Finding the blocks and snapshot chunks in the state topic that nothing refers to.

A commit that never ends leaves the blocks that were sent ahead of it, and a damaged progress record
takes with it all that it led to. Only reading the topic finds them. That is done once a model is
being served, from where the last sweep ended, and the model's next commit deletes them.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Set
from typing import NamedTuple

from bodl.errors import NewerFormatError, SnapshotError
from bodl.kafka.client.retry import Retry
from bodl.kafka.state.block_catalog import BlockCatalog, StoredBlock
from bodl.kafka.state.progress import Progress, SnapshotRef
from bodl.kafka.state.state_topic import StateLog, block_key, chunk_key, content_prefixes
from bodl.snapshot import unpack

_MOST_KEYS = 200_000  # 100 GB of blocks. What lies beyond is left for the next sweep.


class Sweep(NamedTuple):
    model: int
    end: int  # The offset in the state topic up to which it has looked.
    unused: Set[bytes]  # Keys that no snapshot needed when the model was restored.


def sweep(
    state: StateLog, progress: Progress | None, retry: Retry, pause: Callable[[], None]
) -> Sweep:
    """`progress` is the newest record in `state`. `pause` is called after each fetch."""
    app, model = state.names.app, state.partition
    start = max(state.start, progress.swept_to if progress else 0)
    keys, end = stored_keys(state, start, retry, pause, _MOST_KEYS)
    snapshots = progress.snapshots if progress else ()
    keys -= chunk_keys(app, model, snapshots)
    for ref in snapshots:
        if not keys:
            break
        try:
            catalog = BlockCatalog.of(unpack(state.snapshot(ref, retry)), ref)
        except NewerFormatError:
            return Sweep(model, start, frozenset())
        except SnapshotError:
            continue  # It is damaged or has been dropped, and so needs no blocks.
        keys -= block_keys(app, model, catalog.in_use)
        pause()
    return Sweep(model, end, keys)


def stored_keys(
    state: StateLog,
    start: int,
    retry: Retry,
    pause: Callable[[], None] = lambda: None,
    most: float = math.inf,
) -> tuple[set[bytes], int]:
    """The keys of the blocks and chunks from `start` on, less those deleted, and where it ended."""
    prefixes, keys = content_prefixes(state.names.app, state.partition), set[bytes]()
    for batch in state.reader.read((state.names.state, state.partition), start, state.end, retry):
        for message in batch:
            if (key := message.key() or b"").startswith(prefixes):
                (keys.add if len(message) else keys.discard)(key)
        if len(keys) >= most:
            return keys, (batch[-1].offset() or 0) + 1
        pause()
    return keys, state.end


def chunk_keys(app: str, model: int, snapshots: Iterable[SnapshotRef]) -> set[bytes]:
    return {chunk_key(app, model, it.key_set, i) for it in snapshots for i in range(it.chunks)}


def block_keys(app: str, model: int, blocks: Mapping[str, StoredBlock]) -> set[bytes]:
    return {block_key(app, model, name, i) for name, it in blocks.items() for i in range(it.chunks)}
