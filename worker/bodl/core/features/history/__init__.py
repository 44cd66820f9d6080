"""What each entity, code and pair has done so far, as features of the next event."""

from bodl.core.features.history.entity_history import (
    DEFAULT_MAX_ENTITIES,
    EntityHistory,
    HistoryLog,
    warm_up,
)

__all__ = ["DEFAULT_MAX_ENTITIES", "EntityHistory", "HistoryLog", "warm_up"]
