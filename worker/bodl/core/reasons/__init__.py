"""Why a model gave an event its class, in terms of the event's own fields."""

from bodl.core.reasons.explainer import Explainer

__all__ = ["Explainer"]
