"""What each entity has done, as features of its next event. See docs/reference/history.md."""

from bodl.core.features.history.entity_history import DEFAULT_MAX_ENTITIES, EntityHistory, warm_up

__all__ = ["DEFAULT_MAX_ENTITIES", "EntityHistory", "warm_up"]
