"""Entity history as its callers see it: a batch of steps in, the rows with their history out."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from bodl.core.features.derived import appended, no_derived
from bodl.core.features.history import loop
from bodl.core.features.history.choice import admitted, is_review_due, numbers_in, reviewed
from bodl.core.features.history.combine import combined
from bodl.core.features.history.labels import MOST_CLASSES, NO_LABEL
from bodl.core.features.history.names import CLASS_FEATURES, NUMBER_FEATURES, RUN, Names, joined
from bodl.core.features.history.numbers import MOMENTS, MOST_NUMBERS
from bodl.core.features.history.table import (
    EntityTable,
    entity_count,
    new_table,
    restored,
    restored_table,
    row_arrays,
    stored_arrays,
    with_classes,
    with_rows_for,
)
from bodl.core.features.history.trial import MOST_CANDIDATES, weigh_evidence
from bodl.core.features.history.waiting import WAITING
from bodl.errors import SettingsError, SnapshotError
from bodl.native.arrays import Doubles, Int64s, Keys, Structs, copied, grown
from bodl.read.batch import Features, features_from_rows
from bodl.sections import Section
from bodl.storage.row_log import RowLog

DEFAULT_MAX_ENTITIES = 1_000_000
_MOST_ENTITIES = 1_000_000_000  # The index holds rows and buckets in 32 bits.


class StepsLike(Protocol):
    """The learner's `Steps`, which this package may not import."""

    @property
    def features(self) -> Features: ...
    @property
    def rows(self) -> Int64s: ...
    @property
    def labels(self) -> Sequence[str | None]: ...
    @property
    def slots(self) -> Int64s: ...
    @property
    def weights(self) -> Doubles | None: ...
    @property
    def keeps_slots(self) -> bool: ...


class _Steps(NamedTuple):
    features: Features
    rows: Int64s
    labels: Sequence[str | None]
    slots: Int64s
    weights: Doubles | None = None
    keeps_slots: bool = False


def _counted_labels(steps: StepsLike) -> Sequence[str | None]:
    if steps.weights is None or steps.weights.all():
        return steps.labels
    return [it if weight else None for it, weight in zip(steps.labels, steps.weights, strict=True)]


class EntityHistory:
    """The history of the entities in `fields`, all in one table of at most `max_entities`."""

    def __init__(self, fields: Sequence[str], max_entities: int = DEFAULT_MAX_ENTITIES) -> None:
        if not fields or len(set(fields)) < len(fields):
            raise SettingsError(
                f"The entity fields are {list(fields)}. Name at least one, and each only once."
            )
        if not 1 <= max_entities <= _MOST_ENTITIES:
            raise SettingsError(
                f"The limit on entities is {max_entities}. Give 1 to {_MOST_ENTITIES:,}."
            )
        self.fields = tuple(fields)
        self.max_entities = max_entities
        self.numbers: list[str] = []  # The numeric fields that have a history.
        self._candidates: list[str] = []
        self.classes: list[str] = []  # Not the learner's, which may hear of a class later.
        self._class_indexes: dict[str | None, int] = {None: NO_LABEL}
        self._table = new_table(max_entities, len(fields))
        self._waiting: Structs = np.zeros((0, len(fields)), WAITING)
        self._names = Names(self.fields, self.numbers)

    @property
    def entities(self) -> int:
        return entity_count(self._table)

    @property
    def evictions(self) -> int:
        """How many entities have made way for others."""
        return int(self._table.stream[0]["evictions"])

    def allow(self, max_entities: int) -> None:
        """Raise the bound, if it is lower."""
        self.max_entities = max(self.max_entities, max_entities)
        self._table = self._table._replace(max_entities=self.max_entities)

    def enrich(self, steps: StepsLike, times_ms: Int64s, entities: Keys) -> Features:
        """Take the steps in order, and give each row the history that stood just before its step.

        `times_ms` is by step, and negative where unknown. A late label's is not used. `entities` is
        [row, field], and 0 where the entity is missing. A late label frees its slot, unless the
        steps keep their slots. A label with the weight 0 is left out, and any other counts once.
        """
        self._check(steps, times_ms, entities)
        labels = self._indexes_of(_counted_labels(steps))
        self._table = with_rows_for(self._table, entities.size)
        self._make_slots(steps.slots)
        return self._take(steps, labels, times_ms, entities, peek=False)

    def peek(self, features: Features, times_ms: Int64s, entities: Keys) -> Features:
        """Give each row the history that it would get as the next event. Nothing changes."""
        rows = features.rows
        steps = _Steps(features, np.arange(rows), [None] * rows, np.full(rows, -1))
        self._check(steps, times_ms, entities)
        return self._take(steps, np.full(rows, NO_LABEL, np.int64), times_ms, entities, peek=True)

    def _check(self, steps: StepsLike, times_ms: Int64s, entities: Keys) -> None:
        if not len(steps.rows) == len(steps.labels) == len(steps.slots) == len(times_ms):
            raise ValueError("History needs a row, a label, a slot and a time for each step.")
        if entities.shape != (steps.features.rows, len(self.fields)):
            raise ValueError("History needs a key for each row and entity field.")

    def _take(
        self, steps: StepsLike, labels: Int64s, times_ms: Int64s, entities: Keys, *, peek: bool
    ) -> Features:
        fields, features = len(self.fields), steps.features
        classes = min(len(self.classes), 2 * self._table.tallies.shape[1])
        width = RUN + 1 + MOST_NUMBERS * NUMBER_FEATURES + classes * CLASS_FEATURES
        derived = no_derived(features.rows, fields * width)
        keys = np.ascontiguousarray(entities, np.uint64)
        times_ms = np.ascontiguousarray(times_ms, np.int64)
        batch = loop.HistorySteps(
            features, keys, steps.rows, steps.slots, labels, times_ms, steps.keeps_slots
        )
        names, first_code, step = self._names.table, 0, 0
        while step < len(steps.rows):
            first, table, present = step, self._table, self._names
            step = loop.take_steps(
                table, self._waiting, batch, first, self._scratch(), derived, peek
            )
            if first_code:
                rows = steps.rows[first:step]
                derived.codes[rows[rows >= 0]] += first_code
            if is_review_due(table):
                self._use(reviewed(table, self._candidates))
            elif step < len(steps.rows):
                self._use(admitted(table, self._candidates, numbers_in(features, steps.rows[step])))
            if self._names is not present:  # The rows so far keep the names that they had.
                names, first_code = joined(names, self._names.table), names.rows
        return appended(features, names, derived)

    def _scratch(self) -> loop.EventAtHand:
        count, waiting = len(self._candidates), np.zeros(len(self.fields), WAITING)
        return loop.EventAtHand(
            np.empty(count), np.empty(count, np.uint8), np.empty(1, MOMENTS), waiting
        )

    def _use(self, table: EntityTable) -> None:
        self._table = table
        numbers = [self._candidates[it] for it in table.roster.places["candidate"].tolist()]
        if numbers != self.numbers:
            self.numbers = numbers
            self._name_features()

    def _name_features(self) -> None:
        self._names = Names(self.fields, self.numbers)
        self._names.cover(self.classes)

    def _indexes_of(self, labels: Sequence[str | None]) -> Int64s:
        indexes = self._class_indexes
        try:
            return np.fromiter(map(indexes.__getitem__, labels), np.int64, len(labels))
        except KeyError:
            for label in labels:
                if label is not None and label not in indexes and len(self.classes) < MOST_CLASSES:
                    indexes[label] = len(self.classes)
                    self.classes.append(label)
            self._table = with_classes(self._table, len(self.classes))
            self._names.cover(self.classes)
            return np.array([indexes.get(label, NO_LABEL) for label in labels], np.int64)

    def _make_slots(self, slots: Int64s) -> None:
        needed = int(slots.max(initial=-1)) + 1
        if needed > len(self._waiting):
            self._waiting = grown(self._waiting, max(needed, len(self._waiting) * 3 // 2))

    def release(self, slots: Sequence[int] | Int64s) -> None:
        """Forget waiting events. What they have added to history stays."""
        chosen = np.asarray(slots, np.int64)
        self._waiting[chosen[chosen < len(self._waiting)]] = 0

    def export_waiting(self, slots: Int64s) -> Structs:
        """A copy of all that history keeps for these waiting events: [event, field] of WAITING."""
        events = np.zeros((len(slots), len(self.fields)), WAITING)
        inside = slots < len(self._waiting)
        events[inside] = self._waiting[slots[inside]]
        return events

    def load_waiting(self, slots: Int64s, events: Structs) -> None:
        self._check_exported(events, len(slots))
        self._make_slots(slots)
        self._waiting[slots] = events

    def _check_exported(self, events: Structs, count: int) -> None:
        fits = events.shape == (count, len(self.fields))
        if not fits or events["class_number"].max(initial=0) > len(self.classes):
            raise ValueError(f"These are not {count} events that this history has exported.")

    def set_labels(self, events: Structs, labels: Sequence[str | None]) -> None:
        """Give exported events these labels now, apart from any step. None takes a label back.

        It writes into `events` what a later call needs to correct the label, so keep them or load
        them back. A step that then brings the same label does not count it again.
        """
        self._check_exported(events, len(labels))
        indexes = self._indexes_of(labels)
        loop.set_labels(self._table, events, indexes)

    def absorb(self, other: "EntityHistory") -> None:
        """Add what a history of the same fields knows of entities, but not its waiting events."""
        if other.fields != self.fields:
            raise ValueError("Only histories of the same entity fields can be combined.")
        keys = dict(
            zip(other._candidates, other._table.roster.candidates["key"].tolist(), strict=True)
        )
        for names in (other.numbers, other._candidates):
            numbers = {name: keys[name] for name in names if keys[name]}
            self._use(admitted(self._table, self._candidates, numbers))
        class_indexes = self._indexes_of(other.classes)
        self._table = combined(self._table, other._table, class_indexes)

    def take_changed_rows(self) -> Int64s:
        """The rows of the stored table that have been written since the last call or the load."""
        rows = np.flatnonzero(self._table.changed)
        self._table.changed[rows] = False
        return rows

    def state(self, log: RowLog | None = None) -> Section:
        """Given a log, a large table goes to it, as far as it has changed since last time."""
        saved = log and log.save(row_arrays(self._table), self.entities, self.take_changed_rows())
        facts = {
            "rows": saved,
            "fields": list(self.fields),
            "max_entities": self.max_entities,
            "candidates": list(self._candidates),
            "classes": list(self.classes),
        }
        waiting = self._waiting
        used = (waiting["key"] != 0) | (waiting["time_ms"] != 0) | (waiting["class_number"] != 0)
        slots = np.flatnonzero(used.any(axis=1))
        arrays = copied({"slots": slots, "waiting": waiting[slots]})
        arrays["waiting.bins"] = arrays["waiting.bins"][
            ..., : len(self._table.roster.evidence)
        ].copy()
        return Section(facts, stored_arrays(self._table, with_rows=not saved) | arrays)

    @classmethod
    def from_state(cls, section: Section, log: RowLog | None = None) -> "EntityHistory":
        facts, arrays = section
        load_rows = partial(log.load, facts["rows"]) if log and facts["rows"] else None
        history = cls(facts["fields"], facts["max_entities"])
        history._candidates, history.classes = list(facts["candidates"]), list(facts["classes"])
        history._class_indexes |= {label: index for index, label in enumerate(history.classes)}
        history._names.cover(history.classes)
        slots, bins = arrays["slots"], arrays["waiting.bins"]
        try:
            history._use(restored_table(arrays, history.max_entities, load_rows))
            arrays = copy(arrays)
            arrays["waiting.bins"] = np.zeros((*bins.shape[:2], MOST_CANDIDATES), np.uint8)
            arrays["waiting.bins"][..., : bins.shape[2]] = bins
            waiting = restored(arrays, "waiting", WAITING, len(slots), len(history.fields))
            history.load_waiting(slots, waiting)
        except (ValueError, IndexError) as error:
            raise SnapshotError("the arrays of its entity history do not fit together") from error
        return history


def warm_up() -> None:
    """Compile or load every kernel, so that no later call waits for the compiler."""
    history, first = EntityHistory(["entity"], 1), np.zeros(1, np.int64)
    steps = _Steps(features_from_rows([{"number": 1}]), first, [None], first)
    history.enrich(steps, first, np.ones((1, 1), np.uint64))
    history.set_labels(history.export_waiting(first), ["a"])
    weigh_evidence(history._table.roster.evidence, np.zeros(0))
