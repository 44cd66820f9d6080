"""Takes a batch's side records and events in order, so that no event sees what came after it."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bodl.core.features.derived import Derived, appended
from bodl.core.quality.figures import SideFigures
from bodl.core.settings import StreamSettings
from bodl.core.side import store
from bodl.core.side.comparison import Known, OwnFields
from bodl.core.side.context import ContextKeeper
from bodl.core.side.entity_labels import EntityLabelKeeper
from bodl.core.side.keeper import Keeper, SideEvent
from bodl.core.side.table import TableKeeper
from bodl.native.arrays import Int64s
from bodl.read.batch import NO_TIME, Features, FeatureValue, features_from_rows
from bodl.read.input_reader import Arrived
from bodl.read.inputs import Joined, Rejection
from bodl.read.settings import FieldKinds
from bodl.read.side_inputs import SideInput
from bodl.read.side_reader import SideBatch, SideRecords
from bodl.sections import Section
from bodl.storage.blocks import BlockStore

SIDE_SECTION = "side inputs"
_KEEPERS = {"labels": EntityLabelKeeper, "context": ContextKeeper, "tables": TableKeeper}
_FEW_EVENTS, _FEW_RECORDS = 2000, 200  # Fewer may well have nothing in common.

_Rows = list[dict[str, FeatureValue]]


class _Findings(NamedTuple):
    fields: _Rows
    derived: _Rows
    labels: dict[int, list[tuple[str, str | None]]]  # By position: each event's id, and its class.
    rejected: dict[int, Rejection]
    own: list[OwnFields]


class SideJoiner:
    def __init__(self, blocks: BlockStore, model_number: int) -> None:
        self._blocks, self._model_number = blocks, model_number
        self.keepers: list[Keeper] = []

    def configure(self, stream: StreamSettings, kinds: FieldKinds) -> None:
        """An input whose layout has changed starts empty."""
        self._has_time_field, before = bool(kinds.time_field), self.keepers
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
        found = self._walk(arrived, batch, is_request=False)
        inputs, rejected = arrived.inputs, batch.rejected | found.rejected
        if self._model_number:  # Every model reads these topics, and the first reports on them.
            rejected = {at: it for at, it in rejected.items() if not batch.is_side[at]}
        inputs = inputs._replace(rejected=rejected, joined=_joined(found))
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
        joined = _joined(self._walk(arrived, batch, is_request=True))
        return arrived._replace(inputs=arrived.inputs._replace(joined=joined))

    def _walk(self, arrived: Arrived, batch: SideBatch, *, is_request: bool) -> _Findings:
        positions = range(len(arrived.inputs.ids))
        kinds = arrived.inputs.kinds
        parts = [arrived.inputs.features, *((kinds.entity_ids, kinds.texts) if kinds else ())]
        with_texts = [(it, it.text.tobytes()) for it in parts if it.rows]
        own_fields = [OwnFields(with_texts, at) for at in positions]
        found = _Findings([{} for _ in positions], [{} for _ in positions], {}, {}, own_fields)
        for keeper, own in zip(self.keepers, batch.by_input, strict=True):
            if is_request:
                own = own._replace(records={})
            else:
                keeper.totals["offered"] += own.offered
                keeper.totals["events"] += len(own.events)
            keeper.fetch(own.events.values(), own.records.values())
            self._follow(keeper, own, arrived, found, is_request)
            keeper.store.settle()
        return found

    def _follow(
        self, keeper: Keeper, own: SideRecords, arrived: Arrived, found: _Findings, is_request: bool
    ) -> None:
        # Two clocks are never mixed, so both sides go by their time fields or neither does.
        by_fields = self._has_time_field and keeper.side.time_field is not None
        ids = arrived.inputs.ids
        for at in sorted(own.events.keys() | own.records.keys()):
            stamp_ms = arrived.timestamps_ms[at] if arrived.timestamps_ms[at] >= 0 else NO_TIME
            if at in own.events:
                own_ms = arrived.times_ms[at] if self._has_time_field else stamp_ms
                own_ms = stamp_ms if own_ms == NO_TIME else own_ms
                times_ms = own_ms if by_fields else stamp_ms, own_ms
                naming, rows = (ids[at], own.events[at]), (found.fields[at], found.derived[at])
                event = SideEvent(*naming, *times_ms, *rows, known=Known({}, {}))
                is_match = keeper.describe(event)
                if any(event.known):
                    keeper.comparison.describe(event.known, found.own[at], event.derived)
                if event.known.texts and not is_request:
                    keeper.comparison.note(event.known, found.own[at])
                if not is_request:
                    keeper.totals["matches"] += is_match
                    keeper.note(event)
            if (record := own.records.get(at)) is None:
                continue
            if not by_fields or record.time_ms == NO_TIME:
                record = record._replace(time_ms=stamp_ms)
            try:
                if named := keeper.take(record):
                    found.labels.setdefault(at, []).extend((it, record.label) for it in named)
                keeper.totals["records"] += 1
            except Rejection as rejection:
                found.rejected[at] = Rejection(rejection.reason, rejection.message)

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


def _stored(sections: Mapping[str, Section]) -> Sequence[Mapping[str, Any]]:
    return sections[SIDE_SECTION].facts["inputs"] if SIDE_SECTION in sections else ()


def stored_inputs(sections: Mapping[str, Section]) -> tuple[SideInput, ...]:
    return tuple(SideInput(**it["side"]) for it in _stored(sections))


def _joined(found: _Findings) -> Joined:
    return Joined(features_from_rows(found.fields), features_from_rows(found.derived))


def extended(features: Features, more: Features) -> Features:
    """Each row, followed by the same row of `more`."""
    counts = np.diff(more.starts).astype(np.int32)
    if not len(more.keys):
        return features
    entries = np.minimum(more.starts[:-1, None] + np.arange(counts.max()), len(more.keys) - 1)
    return appended(features, more, Derived(counts, entries.astype(np.int32), more.values[entries]))


def warm_up() -> None:
    store.warm_up()
    extended(*[features_from_rows([{"x": 1}])] * 2)
