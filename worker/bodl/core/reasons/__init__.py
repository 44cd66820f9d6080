"""Why a model gave an event its class, in terms of the event's own fields."""

from bodl.core.reasons.explainer import Explainer
from bodl.core.reasons.typical import TYPICAL_SECTION, TypicalEvents

__all__ = ["TYPICAL_SECTION", "Explainer", "TypicalEvents"]
