"""History as its callers see it: a batch of steps in, the rows with their history out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bodl.core.features import lists
from bodl.core.features.derived import Derived, appended
from bodl.core.features.history import label_numbers
from bodl.core.features.history import waiting as waiting_events
from bodl.core.features.history.aggregate import Fields
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.features.history.aggregates.labels import MOST_CLASSES, MOST_TALLIES
from bodl.core.features.history.aggregates.levels import LABEL_OPERANDS
from bodl.core.features.history.budget import MOST_LANES, Budget, next_review
from bodl.core.features.history.census import FIELD, Census, find_newcomer
from bodl.core.features.history.clock import CLOCK_FIELDS
from bodl.core.features.history.combine import add_classes, combined
from bodl.core.features.history.erasure import sign_steps, with_dependants, without
from bodl.core.features.history.evidence import NO_TIMEOUT_LABEL, Trial
from bodl.core.features.history.names import CLASS_FEATURES, RUN, Names, joined
from bodl.core.features.history.plan import HistoryPlan
from bodl.core.features.history.run import StepRun, StepRuns, Stretch, Tables
from bodl.core.features.history.table import (
    ENTITY,
    LINK,
    STREAM,
    new_rows,
    restored,
    restored_rows,
    stored,
    widened,
    with_rows_for,
)
from bodl.core.features.history.walk import GROUPS, NO_LABEL
from bodl.errors import SettingsError, SnapshotError
from bodl.native.arrays import Doubles, Int64s, Keys, copied, filled, grown
from bodl.native.byte_rows import ByteRows
from bodl.native.signatures import WORDS
from bodl.read.batch import Features, features_from_rows
from bodl.sections import Section
from bodl.storage.blocks import BlockStore
from bodl.storage.row_log import RowLog

DEFAULT_MAX_ENTITIES = 1_000_000
_MOST_ENTITIES = 1_000_000_000  # The index holds rows and buckets in 32 bits.
MOST_LINKS = 2_000_000
_LONGEST_RUN = 1024  # Steps. What the aggregates share of one run should stay in the cache.
_ONE_UNLABELLED = np.arange(1), filled(1, NO_LABEL)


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


class _Batch(NamedTuple):
    steps: StepsLike
    labels: Int64s
    times_ms: Int64s
    entities: Keys
    derived: Derived
    numbers: Doubles | None


class HistoryLog:
    """Where the large tables go, so that a snapshot costs only what has changed."""

    def __init__(self, blocks: BlockStore) -> None:
        self.entities, self.links = RowLog(blocks), RowLog(blocks)

    @property
    def block_names(self) -> list[str]:
        return self.entities.block_names + self.links.block_names

    def clear(self) -> None:
        self.entities.clear()
        self.links.clear()


class KeptFeature(NamedTuple):
    name: str
    family: str
    worth: float  # The log loss that it saves alone, for each label. 0 if that is not proven yet.


def _unlabelled(count: int) -> tuple[Int64s, Int64s]:
    """The rows of so many steps, and what says that each has no label and no slot."""
    return _ONE_UNLABELLED if count == 1 else (np.arange(count), filled(count, NO_LABEL))


def _counted_labels(steps: StepsLike) -> Sequence[str | None]:
    if steps.weights is None or steps.weights.all():
        return steps.labels
    return [it if weight else None for it, weight in zip(steps.labels, steps.weights, strict=True)]


class EntityHistory:
    """The history of a stream's entities, codes and pairs.

    `groups` gives, for each entity field, the first of the fields that it shares a history with.
    """

    def __init__(
        self,
        groups: Mapping[str, str],
        max_entities: int = DEFAULT_MAX_ENTITIES,
        regression: bool = False,
    ) -> None:
        if not 1 <= max_entities <= _MOST_ENTITIES:
            raise SettingsError(
                f"The limit on entities is {max_entities}. Give 1 to {_MOST_ENTITIES:,}."
            )
        self.max_entities, self._regression = max_entities, regression
        self.classes: list[str] = []  # Not the learner's, which may hear of a class later.
        self._class_indexes: dict[str | None, int] = {None: NO_LABEL}
        self._class_counts: Doubles = np.zeros(0)
        self._stream = np.zeros(1, STREAM)
        self._stream["common_classes"], self._stream["review_at"] = range(MOST_TALLIES), 1
        self._entities, self._links = new_rows(0, ENTITY), new_rows(0, LINK)
        self._census, self._budget = Census(np.zeros(0, FIELD), []), Budget()
        self._waiting, self._runs = waiting_events.new_waiting(), StepRuns()
        self.old_tags: list[int] = []  # Of the entity fields, when waiting events had no tags.
        self._split_ms = 0  # When other models last got a copy of it.
        self.groups: dict[str, str] = {}
        self.timeout_label: str | None = None  # These two are the join's settings, and not state.
        self.timeout_ms = np.inf
        self.use_entities(groups)
        self._indexes_of(label_numbers.CLASSES * regression)

    @property
    def entities(self) -> int:
        return self._entities.count

    @property
    def evictions(self) -> int:
        """How many entities have made way for others."""
        return int(self._entities.sizes[0]["evictions"])

    def use_entities(self, groups: Mapping[str, str]) -> None:
        """Go on with these entity fields. Those that stay keep their history."""
        is_change, self.groups = groups != self.groups, dict(groups)
        self._names = Names(tuple(groups))
        self._names.cover(self.classes)
        self.allow(self.max_entities)
        self._make_plan(fills=is_change)

    def allow(self, max_entities: int) -> None:
        """Raise the bound, if it is lower. One event's rows always fit."""
        self.max_entities = max(self.max_entities, max_entities)
        entities = max(self.max_entities, len(self.groups), self.entities)
        links = max(min(self.max_entities, MOST_LINKS), 4 * MOST_LANES, self._links.count)
        self._entities = self._entities._replace(limit=entities)
        self._links = self._links._replace(limit=links)

    @property
    def _fields(self) -> Fields:
        return self._census.listed(self.groups)._replace(label_is_number=self._regression)

    def _make_plan(self, *, fills: bool) -> None:
        self._budget.use_fields(self._fields)
        if fills:
            self._budget.fill(self._stream[0])
        self._plan = HistoryPlan(self.groups, self._census, self._budget)
        cells = widened(self._entities.cells, self._plan.places)
        self._entities = self._entities._replace(cells=cells)

    def _review(self) -> None:
        stream, fields_are_waiting = self._stream, bool(self._stream[0]["turned_away"])
        self._census.review(stream, self._budget.needed_fields)
        self._budget.use_fields(self._fields)
        self._budget.review(stream[0], fields_are_waiting)
        stream["review_at"] = next_review(int(stream[0]["events"]))
        self._make_plan(fills=False)

    def kept_features(self) -> list[KeptFeature]:
        """Those that the model gets beside every entity's own, the most telling first."""
        budget, names = self._budget, self._plan.feature_names(self.classes)
        worths = budget.worths() / 2
        kept = [
            KeptFeature(names[column], seat.candidate.family, float(worths[column]))
            for seat in budget.seats
            for column in seat.columns
            if budget.columns["is_kept"][column] and column in names
        ]
        return sorted(kept, key=lambda it: -it.worth)

    @property
    def candidates(self) -> tuple[int, int]:
        """How many there are, and how many have a seat."""
        return len(self._budget.candidates), len(self._budget.seats)

    def enrich(
        self,
        steps: StepsLike,
        times_ms: Int64s,
        entities: Keys,
        features: Features | None = None,
        numbers: Doubles | None = None,
    ) -> Features:
        """Take the steps in order, and give each row the history that stood just before its step.

        `times_ms` is by step, and NO_TIME where unknown. A late label's is not used. `entities` is
        [row, field], and 0 where the entity is missing. A late label frees its slot, unless the
        steps keep their slots. A label with the weight 0 is left out, and any other counts once.
        `features` stand in for the steps' own. `numbers` are those of `label_numbers.py`.
        """
        if features is not None and features is not steps.features:
            parts = steps.rows, steps.labels, steps.slots, steps.weights, steps.keeps_slots
            steps = _Steps(features, *parts)
        self._check(steps, times_ms, entities)
        labels = self._indexes_of(_counted_labels(steps))
        return self._take(steps, labels, times_ms, entities, numbers)

    def peek(self, features: Features, times_ms: Int64s, entities: Keys) -> Features:
        """Give each row the history that it would get as the next event. Nothing changes."""
        count = features.rows
        rows, nowhere = _unlabelled(count)
        self._check(_Steps(features, rows, [None] * count, nowhere), times_ms, entities)
        trial, _, names = self._plan.named(self._names, self.classes)
        derived, times_ms = self._no_derived(count, trial), np.ascontiguousarray(times_ms, np.int64)
        for first in range(0, count, _LONGEST_RUN):
            part = slice(first, first + _LONGEST_RUN)
            none = nowhere[part]
            stretch = Stretch(features, entities, False, rows[part], none, none, times_ms[part])
            run = self._prepared(trial, len(none), derived, True)
            run.take(stretch, self._names.table.rows, self._silent_class)
        return appended(features, names, derived)

    def _check(self, steps: StepsLike, times_ms: Int64s, entities: Keys) -> None:
        if not len(steps.rows) == len(steps.labels) == len(steps.slots) == len(times_ms):
            raise ValueError("History needs a row, a label, a slot and a time for each step.")
        if entities.shape != (steps.features.rows, len(self.groups)):
            raise ValueError("History needs a key for each row and entity field.")

    def _no_derived(self, rows: int, trial: Trial) -> Derived:
        classes = min(len(self.classes), 2 * MOST_TALLIES)
        kept = max(self._budget.most_features, len(trial.kept))
        width = len(self.groups) * (RUN + 1 + classes * CLASS_FEATURES) + kept
        return self._runs.no_derived(rows, width)

    def _take(
        self,
        steps: StepsLike,
        labels: Int64s,
        times_ms: Int64s,
        entities: Keys,
        numbers: Doubles | None,
    ) -> Features:
        trial = self._plan.named(self._names, self.classes)[0]
        derived = self._no_derived(steps.features.rows, trial)
        times_ms = np.ascontiguousarray(times_ms, np.int64)
        batch = _Batch(steps, labels, times_ms, entities, derived, numbers)
        names, kept_names, first_code, first = self._names.table, None, 0, 0
        while first < len(steps.rows):
            end = self._end_of_run(steps, first, min(first + _LONGEST_RUN, len(steps.rows)))
            # Rows keep the names that their features had at the time.
            trial, its_names, both = self._plan.named(self._names, self.classes)
            if kept_names is not its_names:
                first_code = names.rows
                names = both if kept_names is None else joined(names, its_names)
                kept_names = its_names
            self._run(batch, slice(first, end), trial, first_code)
            if self._stream[0]["events"] >= self._stream[0]["review_at"]:
                self._review()
            first = end
        return appended(steps.features, names, derived)

    def _end_of_run(self, steps: StepsLike, first: int, end: int) -> int:
        """A run ends where the plan may change, so batching changes nothing.

        That is after the event that brings a review, and before one that brings a new field.
        """
        stream, census, features = self._stream, self._census, steps.features
        due = int(stream[0]["review_at"] - stream[0]["events"])
        if due <= end - first and len(events := np.flatnonzero(steps.rows[first:end] >= 0)) >= due:
            end = first + int(events[due - 1]) + 1
        newcomer = first + find_newcomer(census.fields, features, steps.rows[first:end])
        if newcomer == first and census.is_open(stream):
            census.admit(features, int(steps.rows[first]), stream)
            self._make_plan(fills=True)
            newcomer = first + find_newcomer(census.fields, features, steps.rows[first:end])
        if newcomer < end and not census.is_open(stream):
            stream["turned_away"], newcomer = True, end
        return newcomer

    def _run(self, batch: _Batch, run: slice, trial: Trial, first_code: int) -> None:
        plan, steps, fields = self._plan, batch.steps, len(self.groups)
        stretch = Stretch(
            steps.features,
            batch.entities,
            steps.keeps_slots,
            steps.rows[run],
            steps.slots[run],
            batch.labels[run],
            batch.times_ms[run],
            None if batch.numbers is None else batch.numbers[run],
        )
        count = len(stretch.rows)
        self._entities = with_rows_for(self._entities, count * fields)
        self._links = with_rows_for(self._links, count * (len(plan.subjects) - fields))
        needs = int(stretch.slots.max()) + 1, len(plan.tags), plan.columns
        self._waiting = waiting_events.with_room(self._waiting, *needs)
        prepared = self._prepared(trial, count, batch.derived, False)
        prepared.take(stretch, first_code, self._silent_class)

    def _prepared(self, trial: Trial, count: int, derived: Derived, peek: bool) -> StepRun:
        tables = Tables(
            self._plan,
            trial,
            self._census.fields,
            self._stream,
            self._class_counts,
            self._budget.learned,
            self._entities,
            self._links,
            self._waiting,
            self.timeout_ms,
            LABEL_OPERANDS * self._regression,
        )
        return self._runs.run(tables, count, len(self.groups), derived, peek)

    @property
    def _silent_class(self) -> int:
        if self.timeout_label is None:
            return NO_TIMEOUT_LABEL
        return self._class_indexes.get(self.timeout_label, NO_LABEL)

    def _indexes_of(self, labels: Sequence[str | None]) -> Int64s:
        indexes = self._class_indexes
        try:
            return np.fromiter(map(indexes.__getitem__, labels), np.int64, len(labels))
        except KeyError:
            for label in labels:
                if label is not None and label not in indexes and len(self.classes) < MOST_CLASSES:
                    indexes[label] = len(self.classes)
                    self.classes.append(label)
            self._class_counts = grown(self._class_counts, len(self.classes))
            tallies = widened(self._entities.tallies, min(len(self.classes), MOST_TALLIES))
            self._entities = self._entities._replace(tallies=tallies)
            self._names.cover(self.classes)
            return np.array([indexes.get(label, NO_LABEL) for label in labels], np.int64)

    def release(self, slots: Sequence[int] | Int64s) -> None:
        """Forget waiting events. What they have added to history stays."""
        chosen, heads = np.asarray(slots, np.int64), self._waiting.heads
        heads.view(np.uint8).reshape(len(heads), -1)[chosen[chosen < len(heads)]] = 0

    def export_waiting(self, slots: Int64s) -> ByteRows:
        """A copy of all that history keeps for these waiting events."""
        self._waiting = waiting_events.with_room(self._waiting, slots.max(initial=-1) + 1, 0, 0)
        return waiting_events.as_bytes(self._waiting, slots)

    def load_waiting(self, slots: Int64s, events: ByteRows, foreign: Int64s | None = None) -> None:
        """Those in the `foreign` slots entered another history, and not this one."""
        self._waiting = waiting_events.with_events(self._waiting, slots, events, self.old_tags)
        if foreign is not None and len(foreign):
            waiting_events.make_foreign(self._waiting, foreign, 0)
        if self._waiting.heads["class_number"][slots].max(initial=0) > len(self.classes):
            raise ValueError("These are not events that this history has exported.")

    def owners(self, rows: Int64s, slots: Int64s, entities: Keys) -> Keys:
        """The signature of each step's entities, once the steps have been taken."""
        signatures, tags = np.zeros((len(rows), WORDS), np.uint64), self._plan.tags
        sign_steps(rows, slots, entities, self._waiting, tags[: len(self.groups)], signatures)
        return signatures

    def keys_in(self, events: ByteRows) -> Keys:
        """The entities and codes of exported events, as [event, source]. Some are 0."""
        slots, waiting = np.arange(len(events.starts)), waiting_events.new_waiting()
        waiting = waiting_events.with_events(waiting, slots, events, self.old_tags)
        keys: Keys = waiting.notes["key"][slots]
        return keys

    def erase(self, keys: Keys, companions: Keys, log: HistoryLog) -> None:
        """These entities, their pairs, and whatever has come with them alone."""
        self._runs.clear()
        keys = with_dependants(self._entities, self._links, keys, companions)
        self._entities = without(self._entities, keys, log.entities)
        self._links = without(self._links, keys, log.links)

    def translated(self, other: "EntityHistory", events: ByteRows) -> ByteRows:
        """What the other has exported, made to fit this history, which has absorbed the other."""
        slots = np.arange(len(events.starts))
        waiting = waiting_events.new_waiting()
        waiting = waiting_events.with_events(waiting, slots, events, other.old_tags)
        numbers = np.array(
            [0, *(self._class_indexes.get(it, NO_LABEL) + 1 for it in other.classes)]
        )
        class_numbers = numbers.take(waiting.heads["class_number"][slots], mode="clip")
        waiting_events.make_foreign(waiting, slots, class_numbers)
        return waiting_events.as_bytes(waiting, slots)

    def favour(self, other: "EntityHistory") -> None:
        """Give the features that the other gives, for a model that has learned from those."""
        self._census.absorb(other._census)
        self._budget.use_fields(self._fields)
        self._budget.favour(other._budget, self._stream[0])
        self._make_plan(fills=True)

    def note_split(self) -> None:
        self._split_ms = int(self._stream[0]["now_ms"])

    def absorb(self, other: "EntityHistory") -> None:
        """Add what a history of the same fields knows, but not its waiting events."""
        if other.groups != self.groups:
            raise ValueError("Only histories of the same entity fields can be combined.")
        self._runs.clear()
        self.favour(other)
        indexes, stream = self._indexes_of(other.classes), self._stream
        has_same_groups = indexes[:GROUPS].tolist() == list(range(len(indexes[:GROUPS])))
        homes = {
            key: seat
            for key, seat in other._plan.homes.items()
            if has_same_groups or not AGGREGATES[seat.candidate.family].counts_classes
        }
        ours, splits_ms = self._plan.homes, (self._split_ms, other._split_ms)
        self._entities = combined(self._entities, ours, other._entities, homes, indexes, splits_ms)
        self._links = combined(self._links, ours, other._links, homes, indexes, splits_ms)
        add_classes(stream, self._class_counts, other._class_counts, indexes)
        if not stream[0]["now_ms"]:
            for name in np.dtype(CLOCK_FIELDS).names or ():
                stream[name] = other._stream[name]
        stream["sightings"] = max(self.entities, self._links.count)
        self._budget.seats = [seat._replace(since=0) for seat in self._budget.seats]
        self._make_plan(fills=False)

    def state(self, log: HistoryLog | None = None) -> Section:
        entity_facts, entities = stored(self._entities, "", log.entities if log else None)
        link_facts, links = stored(self._links, "links.", log.links if log else None)
        budget_facts, budget = self._budget.state()
        slots = np.flatnonzero(self._waiting.heads["event"][:-1])
        _, lengths, data = self.export_waiting(slots)
        facts = {
            "groups": list(self.groups.items()),
            "old_tags": list(self.old_tags),
            "split_ms": self._split_ms,
            "max_entities": self.max_entities,
            "classes": list(self.classes),
            "census": list(self._census.names),
            "entities": entity_facts,
            "links": link_facts,
        }
        arrays = {"stream": self._stream, "class_counts": self._class_counts}
        arrays |= {"census": self._census.fields, **budget}
        arrays |= {"slots": slots, "waiting_lengths": lengths, "waiting": data}
        return Section(facts | budget_facts, copied(arrays) | entities | links)

    @classmethod
    def from_state(
        cls, section: Section, log: HistoryLog | None = None, regression: bool = False
    ) -> "EntityHistory":
        facts, arrays = section
        history = cls({}, facts["max_entities"], regression)
        history.old_tags, history._split_ms = list(facts["old_tags"]), facts["split_ms"]
        try:
            history._indexes_of(facts["classes"])
            history._stream = restored(arrays, "stream", STREAM, 1)
            history._class_counts[:] = arrays["class_counts"]
            history._entities = restored_rows(
                history._entities, facts["entities"], arrays, "", log.entities if log else None
            )
            history._links = restored_rows(
                history._links, facts["links"], arrays, "links.", log.links if log else None
            )
            names = list(facts["census"])
            history._census = Census(restored(arrays, "census", FIELD, len(names)), names)
            history._budget.restore(facts, arrays)
            history.groups = dict(facts["groups"])
            history.use_entities(history.groups)
            lengths = arrays["waiting_lengths"].astype(np.int64)
            events = ByteRows(np.cumsum(lengths) - lengths, lengths, arrays["waiting"].copy())
            history.load_waiting(arrays["slots"].copy(), events)
        except (ValueError, IndexError) as error:
            raise SnapshotError("the arrays of its entity history do not fit together") from error
        return history


def warm_up(regression: bool = False) -> None:
    """Compile or load every kernel, so that no later call waits for the compiler."""
    history, steps = EntityHistory({"entity": "entity"}, regression=regression), np.arange(3)
    features = features_from_rows([{"number": 1, "code": "a", "time": "2024-01-31"}] * 3)
    history.enrich(_Steps(features, steps, [None] * 3, steps), steps, np.ones((3, 1), np.uint64))
    history.export_waiting(steps)
    history.owners(steps, steps, np.ones((3, 1), np.uint64))
    lists.warm_up()
