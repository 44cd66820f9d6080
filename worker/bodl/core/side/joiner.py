"""Takes a batch's side records and events in order, so that no event sees what came after it."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from bodl.core.quality.figures import SideFigures
from bodl.core.settings import StreamSettings
from bodl.core.side import store
from bodl.core.side.clock import BatchClock
from bodl.core.side.context import ContextKeeper
from bodl.core.side.entity_labels import EntityLabelKeeper
from bodl.core.side.entries import NameBook, extended
from bodl.core.side.keeper import Keeper, Met
from bodl.core.side.own_fields import own_fields
from bodl.core.side.table import TableKeeper
from bodl.native.arrays import Int64s
from bodl.read.batch import NO_TIME, features_from_rows
from bodl.read.habits import Habits
from bodl.read.input_reader import Arrived
from bodl.read.inputs import Inputs, Joined, Rejection
from bodl.read.settings import FieldKinds
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import SideBatch, SideRecord, SideRecords, side_record
from bodl.sections import Section
from bodl.storage.blocks import BlockStore

SIDE_SECTION = "side inputs"
_KEEPERS = {"labels": EntityLabelKeeper, "context": ContextKeeper, "tables": TableKeeper}
_FEW_EVENTS, _FEW_RECORDS = 2000, 200  # Fewer may well have nothing in common.


class _Findings(NamedTuple):
    labels: dict[int, list[tuple[str, str | None]]]  # By position: each event's id, and its class.
    rejected: dict[int, Rejection]


class SideJoiner:
    def __init__(self, blocks: BlockStore, model_number: int) -> None:
        self._blocks, self._model_number = blocks, model_number
        self.keepers: list[Keeper] = []
        self._book = NameBook()

    def configure(self, stream: StreamSettings, kinds: FieldKinds, habits: Habits) -> None:
        """An input whose layout has changed starts empty."""
        self._has_time_field, before = bool(kinds.time_field), self.keepers
        is_verbatim = stream.fields.literal or stream.readings.verbatim_values
        self._habits = habits if self._has_time_field and not is_verbatim else None
        self.keepers = []
        for side in stream.side_inputs:
            kept = next((it for it in before if it.side.reads_like(side)), None)
            self.keepers.append(kept or self._new(side))
            self.keepers[-1].configure(side, stream)

    def _new(self, side: SideInput) -> Keeper:
        return (_KEEPERS[side.role] if side.join else Keeper)(side, self._blocks)

    def take(self, arrived: Arrived, batch: SideBatch) -> tuple[Arrived, Int64s | None]:
        """With the labels and features that the side inputs bring.

        A record that labels several events becomes several. Their positions in the batch are given.
        """
        found = _Findings({}, {})
        joined = self._walk(arrived, batch, found)
        inputs, rejected = arrived.inputs, batch.rejected | found.rejected
        if self._model_number:  # Every model reads these topics, and the first reports on them.
            rejected = {at: it for at, it in rejected.items() if not batch.is_side[at]}
        inputs = inputs._replace(rejected=rejected, joined=joined)
        counts = np.ones(len(inputs.ids), np.int64)
        counts[list(found.labels)] = [len(it) for it in found.labels.values()]
        origins, arrived = None, arrived._replace(inputs=inputs)
        if (counts > 1).any():
            origins = np.arange(len(counts)).repeat(counts)
            arrived = arrived.taken(origins)
        ids, labels = list(arrived.inputs.ids), list(arrived.inputs.labels)
        firsts = counts.cumsum() - counts
        for position, named in found.labels.items():
            for at, (identifier, label) in enumerate(named, int(firsts[position])):
                ids[at], labels[at] = identifier, label
        return arrived._replace(inputs=arrived.inputs._replace(ids=ids, labels=labels)), origins

    def peek(self, arrived: Arrived, batch: SideBatch) -> Arrived:
        """Nothing changes."""
        joined = self._walk(arrived, batch, None)
        return arrived._replace(inputs=arrived.inputs._replace(joined=joined))

    def _walk(self, arrived: Arrived, batch: SideBatch, found: _Findings | None) -> Joined:
        """Requests have no findings."""
        book = self._book = NameBook() if self._book.is_full else self._book
        inputs, own, fields, derived = arrived.inputs, None, [], []
        values = np.zeros(0, np.uint8)  # They hold the texts of the tables' fields.
        clock = BatchClock(arrived, self._habits, learns=bool(found))
        for keeper, records in zip(self.keepers, batch.by_input, strict=True):
            if (met := self._follow(keeper, records, arrived, clock, found)) is None:
                continue
            described = keeper.describe(met, book)
            derived.append(described.derived)
            if len(described.fields):
                spans = described.fields["span"]
                spans[spans >= 0] += len(values)
                fields.append(described.fields)
                values = np.append(values, met.data)
            if any(map(len, described.known)):
                own = own or own_fields(inputs, book)
                derived += keeper.comparison.describe(
                    described.known, own, book, learns=bool(found)
                )
            if found:
                keeper.totals["matches"] += described.matches
        rows = len(inputs.ids)
        return Joined(book.features(fields, rows, values), book.features(derived, rows, values[:0]))

    def _follow(
        self,
        keeper: Keeper,
        own: SideRecords,
        arrived: Arrived,
        clock: BatchClock,
        found: _Findings | None,
    ) -> Met | None:
        """Take the records, and see what the store holds for each event when its turn comes."""
        positions, keys, totals = list(own.events), list(own.events.values()), keeper.totals
        # Two clocks are never mixed, so both sides go by their time fields or neither does.
        by_fields = self._has_time_field and keeper.side.time_field is not None
        stamps_ms, own_times_ms = self._times(arrived, clock, positions)
        times_ms = own_times_ms if by_fields else stamps_ms
        read, records = keeper.keys_read(keys), own.records if found else {}
        keeper.store.fetch(read + keeper.keys_written(keys, list(records.values())))
        ids, noted_ms = [arrived.inputs.ids[at] for at in positions], times_ms.tolist()
        width, values, used = len(read) // max(len(keys), 1), list[bytes](), list[int]()
        places = [*records, len(arrived.inputs.ids)]
        ends, start = np.searchsorted(positions, places, "right").tolist(), 0
        for at, end, record in zip_longest(places, ends, records.values()):
            if start < end:
                values += keeper.store.encoded(read[start * width : end * width])
                used += [totals["records"]] * (end - start)
                if found:
                    keeper.note(ids[start:end], keys[start:end], noted_ms[start:end])
                start = end
            if found and record:
                _take(
                    keeper,
                    record,
                    at,
                    arrived.timestamps_ms[at],
                    clock if by_fields else None,
                    found,
                )
        keeper.store.settle()
        if found:
            totals["offered"] += own.offered
            totals["events"] += len(keys)
        if not (data := bytearray().join(values)):
            return None
        rows, counts = np.array([positions, used], np.int64)
        starts = np.cumsum([0, *map(len, values)], dtype=np.int64)
        return Met(rows, times_ms, own_times_ms, counts, starts, np.frombuffer(data, np.uint8))

    def _times(
        self, arrived: Arrived, clock: BatchClock, positions: list[int]
    ) -> tuple[Int64s, Int64s]:
        """The messages' timestamps, and the events' own times, for which those may stand in."""
        stamps_ms = np.array([arrived.timestamps_ms[at] for at in positions], np.int64)
        stamps_ms[stamps_ms < 0] = NO_TIME
        if not self._has_time_field:
            return stamps_ms, stamps_ms
        own_ms = np.array([clock.events_ms[at] for at in positions], np.int64)
        return stamps_ms, np.where(own_ms == NO_TIME, stamps_ms, own_ms)

    @property
    def unread(self) -> set[str]:
        """The topics of context and tables that it has had nothing from, and so needs whole."""
        kept = (it for it in self.keepers if it.side.role != "labels")
        return {it.side.name for it in kept if not it.totals["offered"]}

    def figures(self) -> list[SideFigures]:
        return [
            SideFigures(
                it.side.role, it.side.name, it.totals["records"], it.totals["matches"], it.rows
            )
            for it in self.keepers
        ]

    def warnings(self) -> dict[str, str]:
        """A sentence by code."""
        found = {}
        for keeper in self.keepers:
            side, totals = keeper.side, keeper.totals
            if totals["offered"] >= _FEW_RECORDS and not totals["records"]:
                found["input-unused"] = (
                    f"None of the {totals['offered']:,} records for {side.title} could be used. "
                    "Check its where, and the dead letters."
                )
            is_tried = totals["events"] >= _FEW_EVENTS and totals["records"] >= _FEW_RECORDS
            if is_tried and not totals["matches"]:
                pairs = " and ".join(f"its {own} with their {path}" for own, path in side.join)
                need = ", and that the events have ids" * (side.role == "labels")
                found["input-unmatched"] = (
                    f"None of {totals['events']:,} events has met any of the {totals['records']:,} "
                    f"records of {side.title}. Compare {pairs}. Check that its records come in "
                    f"time with the events{need}."
                )
        return found

    @property
    def block_names(self) -> list[str]:
        return [name for it in self.keepers for name in it.store.block_names]

    def state(self, *, by_change: bool = False) -> dict[str, Section]:
        """No section if there are no side inputs."""
        stored, arrays = [], dict[str, Any]()
        for number, it in enumerate(self.keepers):
            rows, own = it.store.state(f"{number}.", by_change=by_change)
            facts = {"side": dataclasses.asdict(it.side), "memory": it.memory, "totals": it.totals}
            stored.append(copy.deepcopy(facts) | {"store": rows})
            arrays |= own
        return {SIDE_SECTION: Section({"inputs": stored}, arrays)} if stored else {}

    def restore(self, sections: Mapping[str, Section]) -> None:
        """`configure` must follow."""
        self.keepers = []
        for number, facts in enumerate(_stored(sections)):
            keeper, arrays = self._new(SideInput(**facts["side"])), sections[SIDE_SECTION].arrays
            keeper.memory, keeper.totals = copy.deepcopy((facts["memory"], facts["totals"]))
            keeper.store.restore(facts["store"], arrays, f"{number}.")
            self.keepers.append(keeper)

    def absorb(self, other: "SideJoiner") -> None:
        for keeper in self.keepers:
            for theirs in (it for it in other.keepers if it.side.reads_like(keeper.side)):
                keeper.absorb(theirs)


def _take(
    keeper: Keeper,
    record: SideRecord,
    at: int,
    stamp_ms: int,
    clock: BatchClock | None,
    found: _Findings,
) -> None:
    """Without a clock, or a time of its own, it goes by its timestamp."""
    try:
        time_ms = stamp_ms if stamp_ms >= 0 else NO_TIME
        if clock and record.time:
            time_ms = clock.record_ms(record.time, at, keeper.side, keeper.memory)
        if named := keeper.take(side_record((record.key, time_ms, *record[2:]))):
            found.labels.setdefault(at, []).extend((it, record.label) for it in named)
        keeper.totals["records"] += 1
    except Rejection as rejection:
        found.rejected[at] = Rejection(rejection.reason, rejection.message)


def _stored(sections: Mapping[str, Section]) -> Sequence[Mapping[str, Any]]:
    return sections[SIDE_SECTION].facts["inputs"] if SIDE_SECTION in sections else ()


def stored_inputs(sections: Mapping[str, Section]) -> tuple[SideInput, ...]:
    return tuple(SideInput(**it["side"]) for it in _stored(sections))


def warm_up() -> None:
    store.warm_up()
    given = {"topic": "any", "join": {"key": "key"}}
    sides = tuple(SideInput.of(role, given) for role in ("context", "tables"))
    joiner = SideJoiner(BlockStore(), 0)
    joiner.configure(StreamSettings(side_inputs=sides), FieldKinds(), Habits())
    fields: dict[str, Any] = {"x": 1, "y": "z"}
    count = 8  # Enough events to show that a pair is worth comparing.
    rows = features_from_rows([fields] * count)
    events = Inputs(rows, [True] * count, [""] * count, [None] * count, {})
    own = SideRecords(
        dict.fromkeys((0, 1), SideRecord(("k",), fields=fields)),
        dict.fromkeys(range(count), ("k",)),
        2,
    )
    batch = SideBatch([own, own], np.zeros(count, np.bool_), {})
    joiner.take(Arrived(events, range(count), range(count)), batch)
    extended(rows, rows)
