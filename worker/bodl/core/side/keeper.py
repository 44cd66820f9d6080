"""The seam: what is kept of one side input. Each role is one subclass, in a file of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from bodl.core.settings import StreamSettings
from bodl.core.side.comparison import FieldMatcher, Known
from bodl.core.side.entries import NameBook
from bodl.core.side.store import KeyValueStore
from bodl.native.arrays import Bytes, Flags, Int64s, Structs
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord
from bodl.storage.blocks import BlockStore


class Met(NamedTuple):
    """A batch's events, each with the values that one input had for it when it came."""

    rows: Int64s  # Their positions in the batch.
    times_ms: Int64s  # On the input's clock.
    own_times_ms: Int64s  # On the events'.
    records: Int64s  # How many the input had used by then.
    starts: Int64s  # Of a value for each of the `keys_read`. A missing one is empty.
    data: Bytes


class Described(NamedTuple):
    """Entries for a batch's events."""

    fields: Structs  # These count as the event's own, and enter its history.
    derived: Structs
    known: Known  # To be compared with its own fields.
    matches: int  # How many events it had anything for.


class Keeper:
    """As it stands it keeps nothing, which is right for labels that name their events."""

    def __init__(self, side: SideInput, blocks: BlockStore) -> None:
        self.side, self.store = side, KeyValueStore(blocks)
        self.memory: dict[str, Any] = {}  # Small, and plain enough for a snapshot's facts.
        # Over its life: records offered and used, and events that it had something for.
        self.totals = dict.fromkeys(("offered", "records", "events", "matches"), 0)

    @property
    def rows(self) -> int:
        return int(self.memory.get("rows", len(self.store)))

    def configure(self, side: SideInput, stream: StreamSettings) -> None:
        self.side, self.comparison = side, FieldMatcher(self.memory)

    def keys_read(self, events: Sequence[Key]) -> list[int]:
        """The store's keys for `describe`: as many for each event, with 0 for none."""
        return []

    def keys_written(self, events: Sequence[Key], records: Sequence[SideRecord]) -> list[int]:
        """Those that `note` and `take` are likely to need."""
        return []

    def take(self, record: SideRecord) -> list[str]:
        """Gives the ids of the events that the record labels. May raise Rejection."""
        return list(record.key)

    def describe(self, met: Met, book: NameBook) -> Described:
        """Called after the batch's records were taken, if it has `keys_read`. Nothing changes."""
        raise NotImplementedError

    def note(self, ids: Sequence[str], keys: Sequence[Key], times_ms: Sequence[int]) -> None:
        """One or more events have come that are no mere requests."""

    def erase(self, entities: Sequence[Mapping[str, str]]) -> None:
        """Each gives its ids for some or all of the paths of the join."""

    def erase_events(self, have_left: Callable[[list[str]], Flags]) -> None:
        """If it keeps events by their ids: those that the join no longer holds."""

    def whole_keys(self, entities: Sequence[Mapping[str, str]]) -> list[Key]:
        """Of those that give every path."""
        paths = self.side.event_paths
        return [tuple(it[path] for path in paths) for it in entities if len(it) == len(paths)]

    def absorb(self, other: "Keeper") -> None:
        """Add what another model has kept about its own events."""
