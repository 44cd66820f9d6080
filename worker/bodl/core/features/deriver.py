"""Adds what a model works out from the time, entity and text fields to a batch's own features."""

from bodl.core.features.calendar import with_calendar
from bodl.core.features.history import EntityHistory
from bodl.core.features.history.entity_history import StepsLike
from bodl.core.features.text import with_tokens
from bodl.native.arrays import Int64s
from bodl.read.batch import Features
from bodl.read.kinds import KindColumns
from bodl.read.settings import FieldKinds
from bodl.sections import Section
from bodl.storage.row_log import RowLog

DERIVE_SECTION = "derive"


class Deriver:
    """The task and the library share it, so a model reads the same in both."""

    def __init__(self, kinds: FieldKinds, max_entities: int) -> None:
        self._kinds = kinds
        self.history = EntityHistory(kinds.entities, max_entities) if kinds.entities else None

    def enrich(self, steps: StepsLike, columns: KindColumns) -> Features:
        """The steps' rows with their derived features. Events and labels enter history."""
        features = steps.features
        if self.history and len(steps.rows):
            # A late label has no row, and its time is not used.
            times_ms = columns.times_ms[steps.rows] if features.rows else steps.rows
            features = self.history.enrich(steps, times_ms, columns.entity_keys)
        return self._with_stateless(features, columns)

    def peek(self, features: Features, columns: KindColumns) -> Features:
        """What each row would get if it were the next event. Nothing changes."""
        if self.history:
            features = self.history.peek(features, columns.times_ms, columns.entity_keys)
        return self._with_stateless(features, columns)

    def _with_stateless(self, features: Features, columns: KindColumns) -> Features:
        if self._kinds.time_field:
            features = with_calendar(features, self._kinds.time_field, columns.hours)
        if self._kinds.text:
            features = with_tokens(features, columns.texts)
        return features

    def release(self, slots: Int64s) -> None:
        if self.history:
            self.history.release(slots)

    def state(self, log: RowLog | None = None) -> Section:
        return self.history.state(log) if self.history else Section({}, {})

    def restore(self, section: Section, log: RowLog, *, with_waiting: bool = True) -> None:
        if self.history:
            self.history = EntityHistory.from_state(section, log)
            if not with_waiting:
                self.history.release(section.arrays["slots"])
