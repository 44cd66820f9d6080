"""A worker's block store: the state topic holds the blocks, and a local folder caches them.

Nothing depends on the folder. A block stays in memory until it is committed, and one that the
folder cannot give is read from the topic. Files are read and not mapped, because mapped pages would
count towards the memory of the worker.
"""

import contextlib
import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import structlog

from bodl.errors import BodlError
from bodl.kafka.client.reader import OutOfRange
from bodl.kafka.client.retry import Retry
from bodl.kafka.commit.transactions import CommitFailed
from bodl.kafka.state.block_catalog import UNKNOWN, BlockCatalog, BlockChanges, StoredBlock
from bodl.kafka.state.block_reader import BlockReader, runs_of
from bodl.kafka.state.progress import SnapshotRef
from bodl.kafka.topics.layout import model_fields
from bodl.storage.blocks import BlockLost, BlockStore, name_of
from bodl.storage.folder import BlockFiles

# More than this is unsent only when a whole table is written. The rest then waits in the folder.
_BLOCKS_IN_MEMORY = 128
_READ_AHEAD = 32  # Blocks. Twice as many stay in memory if the folder cannot take them.
_REPEAT_WARNING_S = 60.0

log = structlog.get_logger()


class BlockUnavailable(CommitFailed):
    """What is committed is sound, and going back to it mends this."""


class CachedBlocks(BlockStore):
    def __init__(
        self, folder: Path, topic: BlockReader, catalog: BlockCatalog, retry: Retry
    ) -> None:
        super().__init__()
        self.catalog = catalog
        self.retry = retry  # For reading the topic.
        self._files, self._topic = BlockFiles(folder), topic
        self._unsent: dict[str, int] = {}  # The size of each block that no snapshot has taken.
        self._uncached: dict[str, bytes] = {}  # The latest that the folder could not take.
        self._upcoming: set[str] = set()
        self._warned_at: dict[str, float] = {}
        self._on_disk = self._listed()
        self._maybe_unused = set(self._on_disk)  # So that a commit need not look at every block.
        self._trim()
        if missing := catalog.in_use.keys() - self._on_disk:
            log.info(
                f"{len(missing):,} of the model's {len(catalog.in_use):,} blocks are not in "
                f"{folder}, and will be read from the state topic",
                problem="cache-cold",
                **model_fields(topic.model),
            )

    @property
    def unsent_bytes(self) -> int:
        return sum(self._unsent.values())

    def put(self, block: bytes) -> str:
        name = name_of(block)
        is_written = self._write(name, block)
        if self.catalog.get(name) is None:
            self._unsent[name] = len(block)
            if len(self._in_memory) < _BLOCKS_IN_MEMORY or not is_written:
                self._in_memory[name] = block
        return name

    def get(self, name: str) -> bytes:
        if block := self._local(name):
            return block
        if name in self._on_disk:
            self._on_disk = self._listed() - {name}
            self._warn("cache-damaged", f"a block in {self._files.folder} is damaged or gone")
        return self._fetch(name)

    def read(self, name: str, start: int, length: int) -> bytes:
        if name in self._on_disk:
            try:
                return self._files.read(name, start, length)
            except OSError:
                pass
        return self.get(name)[start : start + length]

    def prefetch(self, names: Iterable[str]) -> None:
        self._upcoming = set(names)

    def keep_only(self, names: Collection[str]) -> None:
        unused = [name for name in self._unsent if name not in names]
        for name in unused:
            del self._unsent[name]
            self._in_memory.pop(name, None)
        self._delete(unused)

    def checkpoint(self, number: int, names: Collection[str], kept: Sequence[int]) -> BlockChanges:
        """Snapshot `number` refers to these blocks, and the `kept` ones stay beside it."""
        changes = self.catalog.advance(number, set(names), self._unsent, kept)
        self._unsent = {}
        self._maybe_unused.update(changes.left)
        return changes._replace(read=self._to_send)

    def committed(self, ref: SnapshotRef) -> None:
        for name in self.catalog.place(ref):
            self._in_memory.pop(name, None)
        self._trim()

    def _trim(self) -> None:
        names, self._maybe_unused = self._maybe_unused, set()
        self._delete([it for it in names if not (it in self.catalog.in_use or it in self._unsent)])

    def _delete(self, names: Collection[str]) -> None:
        self._files.delete(names)
        self._on_disk.difference_update(names)

    def _listed(self) -> set[str]:
        with contextlib.suppress(OSError):
            return self._files.names()
        return set()

    def _write(self, name: str, block: bytes) -> bool:
        try:
            self._files.write(name, block)
        except OSError as error:
            self._on_disk.discard(name)
            self._warn(
                "cache-unwritable", f"cannot write to {self._files.folder}: {error.strerror}"
            )
            return False
        self._on_disk.add(name)
        if name in self.catalog.retired:
            self._maybe_unused.add(name)
        return True

    def _local(self, name: str) -> bytes | None:
        if block := self._in_memory.get(name) or self._uncached.get(name):
            return block
        with contextlib.suppress(OSError):
            return self._files.checked(name)
        return None

    def _to_send(self, name: str) -> bytes:
        if block := self._local(name):
            return block
        raise BlockUnavailable(f"A block that was not yet committed has left {self._files.folder}.")

    def _fetch(self, name: str) -> bytes:
        """With some of the missing blocks that follow it, since they are likely to be next."""
        stored = self.catalog.get(name)
        if stored is None and name not in self._unsent:
            raise BlockLost(f"its block {name} is no longer kept")
        if stored is None or stored.offset == UNKNOWN:
            return self._to_send(name)
        likely = self._upcoming if name in self._upcoming else self.catalog.in_use.keys()
        missing = ((it, self.catalog.get(it)) for it in likely - self._on_disk)
        later = [(it, block) for it, block in missing if block and block.offset > stored.offset]
        ahead = heapq.nsmallest(_READ_AHEAD - 1, later, key=lambda pair: pair[1].offset)
        try:
            found = self._read_topic(next(runs_of({name: stored, **dict(ahead)})))
        except BlockLost:
            raise
        except (BodlError, OutOfRange) as error:
            raise BlockUnavailable(str(error)) from error
        self._uncached |= {it: block for it, block in found.items() if not self._write(it, block)}
        self._uncached = dict(list(self._uncached.items())[-2 * _READ_AHEAD :])
        return found[name]

    def _read_topic(self, blocks: Mapping[str, StoredBlock]) -> dict[str, bytes]:
        try:
            return dict(self._topic.read(blocks, self.retry))
        except BlockLost as error:
            if self._topic.is_newest(self.catalog.number, self.retry):
                raise
            # We have been replaced unawares, and our successor has deleted it.
            raise BlockUnavailable(f"The model has a newer snapshot, and {error}.") from error

    def _warn(self, problem: str, cause: str) -> None:
        now = self.retry.clock.now()
        if now >= self._warned_at.get(problem, -_REPEAT_WARNING_S) + _REPEAT_WARNING_S:
            self._warned_at[problem] = now
            log.warning(
                f"{cause}. Nothing is lost, but blocks are read from the state topic, which is "
                "slower. Check that disk, or name another folder with --state-dir.",
                problem=problem,
                **model_fields(self._topic.model),
            )
