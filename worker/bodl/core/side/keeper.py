"""The seam: what is kept of one side input. Each role is one subclass, in a file of its own."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bodl.core.settings import StreamSettings
from bodl.core.side.comparison import Comparison, Known
from bodl.core.side.store import KeyValueStore
from bodl.native.arrays import Flags
from bodl.read.batch import FeatureValue
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import Key, SideRecord
from bodl.storage.blocks import BlockStore


class SideEvent(NamedTuple):
    """An event, as one side input sees it. Features are added to its maps."""

    id: str
    key: Key
    time_ms: int  # On the input's clock.
    own_time_ms: int  # On the event's.
    fields: dict[str, FeatureValue]  # These count as the event's own, and enter its history.
    derived: dict[str, FeatureValue]
    known: Known  # To be compared with its own fields.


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
        self.side, self.comparison = side, Comparison(self.memory)

    def fetch(self, events: Iterable[Key], records: Iterable[SideRecord]) -> None:
        """These are about to come."""

    def take(self, record: SideRecord) -> list[str]:
        """Gives the ids of the events that the record labels. May raise Rejection."""
        return list(record.key)

    def describe(self, event: SideEvent) -> bool:
        """Says whether it had anything for the event. Nothing changes."""
        return False

    def note(self, event: SideEvent) -> None:
        """The event is no mere request."""

    def erase(self, entities: Sequence[Mapping[str, str]]) -> None:
        """Each gives its ids for some or all of the paths of the join."""

    def erase_events(self, are_erased: Callable[[list[str]], Flags]) -> None:
        """If it keeps events by their ids."""

    def whole_keys(self, entities: Sequence[Mapping[str, str]]) -> list[Key]:
        """Of those that give every path."""
        paths = self.side.event_paths
        return [tuple(it[path] for path in paths) for it in entities if len(it) == len(paths)]

    def absorb(self, other: "Keeper") -> None:
        """Add what another model has kept about its own events."""
