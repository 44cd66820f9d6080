"""Adds what a model works out from a batch's fields to the batch's own features."""

import numpy as np

from bodl.core.features.calendar import with_calendar, with_hour_as_number
from bodl.core.features.history import EntityHistory, HistoryLog
from bodl.core.features.history.label_numbers import LabelNumbers
from bodl.core.features.lists import with_lists
from bodl.core.features.text import with_tokens
from bodl.core.settings import JoinSettings
from bodl.learner.steps import Steps
from bodl.native.arrays import Int64s, Keys
from bodl.native.slot_table import SlotTable
from bodl.read.batch import Features, keyed_features
from bodl.read.kinds import KindColumns, entity_keys
from bodl.read.settings import FieldKinds
from bodl.sections import Section

DERIVE_SECTION = "derive"


class Deriver:
    """The task and the library share it, so a model reads the same in both."""

    def __init__(self, kinds: FieldKinds, max_entities: int, regression: bool = False) -> None:
        self.history: EntityHistory | None = None
        self._numbers = LabelNumbers() if regression else None
        self._join = JoinSettings()
        self.use_kinds(kinds, max_entities)

    def configure(self, join: JoinSettings) -> None:
        self._join = join
        if self.history:
            self.history.timeout_label = join.timeout_label
            self.history.timeout_ms = 1000.0 * join.label_timeout_s

    def use_kinds(self, kinds: FieldKinds, max_entities: int) -> None:
        """The fields that stay keep their history."""
        self._kinds, groups = kinds, kinds.groups
        self._group_places = [kinds.entities.index(group) for group in groups.values()]
        if self.history:
            self.history.allow(max_entities)
            self.history.use_entities(groups)
        elif kinds.entities or kinds.time_field or kinds.categorical:
            self.history = EntityHistory(groups, max_entities, bool(self._numbers))
            self.configure(self._join)

    def enrich(self, steps: Steps, columns: KindColumns) -> Features:
        """The steps' rows with their derived features. Events and labels enter history."""
        features = self._before_history(steps.features, columns)
        if self.history and len(steps.rows):
            # A late label has no row, and its time is not used.
            times_ms = columns.times_ms[steps.rows] if features.rows else steps.rows
            steps, numbers = self._numbers.as_classes(steps) if self._numbers else (steps, None)
            features = self.history.enrich(steps, times_ms, self._keys(columns), features, numbers)
        return self._with_stateless(features, columns)

    def peek(self, features: Features, columns: KindColumns) -> Features:
        """What each row would get if it were the next event. Nothing changes."""
        features = self._before_history(features, columns)
        if self.history:
            features = self.history.peek(features, columns.times_ms, self._keys(columns))
        return self._with_stateless(features, columns)

    def owners(self, rows: Int64s, slots: Int64s, columns: KindColumns) -> Keys | None:
        """By step, the signature of its entities. A step with no row is about its slot's event."""
        if not (self.history and self._kinds.entities):
            return None
        return self.history.owners(rows, slots, self._keys(columns))

    def _keys(self, columns: KindColumns) -> Keys:
        """In fields that share a history, an id has the key that it has in the first of them."""
        if not self._kinds.same_entities:
            return columns.entity_keys
        ids, fields = columns.entity_ids, len(self._group_places)
        spans = ids.spans.reshape(-1, fields, 4).copy()
        spans[:, :, :2] = spans[:, self._group_places, :2]
        shared = keyed_features(ids.starts, ids.values, spans.reshape(-1, 4), ids.text)
        return np.where(columns.entity_keys, entity_keys(shared, fields), np.uint64(0))

    def _before_history(self, features: Features, columns: KindColumns) -> Features:
        """For a number, the hour and the weekday are codes, with a history for each entity."""
        if self._kinds.time_field and self._numbers:
            features = with_calendar(features, self._kinds.time_field, columns.hours)
        return with_lists(features)

    def _with_stateless(self, features: Features, columns: KindColumns) -> Features:
        if self._kinds.time_field:
            add = with_hour_as_number if self._numbers else with_calendar
            features = add(features, self._kinds.time_field, columns.hours)
        if self._kinds.text:
            features = with_tokens(features, columns.texts)
        return features

    @property
    def slot_tables(self) -> dict[str, SlotTable]:
        return {"noted number": self._numbers.noted} if self._numbers and self.history else {}

    def release(self, slots: Int64s) -> None:
        if self.history:
            self.history.release(slots)

    def state(self, log: HistoryLog | None = None) -> Section:
        section = self.history.state(log) if self.history else Section({}, {})
        if self.history and self._numbers:
            section.arrays.update(self._numbers.stored())
        return section

    def restore(self, section: Section, log: HistoryLog, *, with_waiting: bool = True) -> None:
        """A model that had no history starts one, if its fields call for it."""
        if section.arrays:
            self.history = EntityHistory.from_state(section, log, bool(self._numbers))
            if self._numbers:
                self._numbers.restore(section.arrays)
            self.history.use_entities(self._kinds.groups)
            self.configure(self._join)
            if not with_waiting:
                self.history.release(section.arrays["slots"])
