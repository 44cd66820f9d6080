"""The topics of one app."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bodl.errors import SettingsError
from bodl.read.side_inputs import SideInput, check_side_inputs, side_names

_LEGAL = re.compile(r"(?!\.{1,2}$)[A-Za-z0-9._-]{1,249}")
_SUFFIXES = {
    "events": "events",
    "predictions": "predictions",
    "alerts": "drift-alerts",
    "dead_letters": "dead-letters",
    "explanations": "explanations",
    "features": "features",
    "state": "state",
}


@dataclass(frozen=True, kw_only=True)
class TopicNames:
    app: str  # Also the consumer group.
    events: str
    labels: str | None
    predictions: str
    alerts: str
    dead_letters: str
    explanations: str
    features: str
    state: str
    explains: bool = False  # Only then is the explanations topic needed.
    logs_features: bool = False  # Likewise.
    side_inputs: tuple[SideInput, ...] = ()

    @classmethod
    def of(cls, app: str, **given: str | None) -> "TopicNames":
        """The app's default names, but for those given. There is a labels topic only if named."""
        defaults = {role: f"{app}.{suffix}" for role, suffix in _SUFFIXES.items()}
        named = {role: name for role, name in given.items() if name}
        topics: dict[str, Any] = {"labels": None} | defaults | named
        return cls(app=app, **topics)

    def with_side_inputs(self, inputs: Sequence[SideInput]) -> "TopicNames":
        for side in inputs:
            if side.topic is None:
                raise SettingsError(f"{side.title} has no topic. A file is for `bodl evaluate`.")
        placed = [replace(it, file=None, is_among_events=it.topic == self.events) for it in inputs]
        check_side_inputs(placed)
        return replace(self, side_inputs=tuple(placed))

    def __post_init__(self) -> None:
        topics = (*self.inputs, *self.outputs, self.state)
        for name in (self.app, *topics):
            if not _LEGAL.fullmatch(name):
                raise SettingsError(
                    f"{name!r} cannot name an app or a topic. "
                    "Use up to 249 ASCII letters, digits, dots, hyphens and underscores."
                )
        for name in topics:
            if topics.count(name) > 1:
                raise SettingsError(f"The topic {name} is given two roles. Name a topic for each.")

    def ownership(self, model_count: int) -> str:
        """An empty topic with a partition for each model, for the group to share out."""
        return f"{self.app}.models-{model_count}"

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.shared_out, *side_names(self.side_inputs))

    @property
    def shared_out(self) -> tuple[str, ...]:
        """The inputs of which each partition goes to one model."""
        return (self.events,) if self.labels is None else (self.events, self.labels)

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(self.output_kinds.values())

    @property
    def output_kinds(self) -> dict[int, str]:
        """Those in use, by their place in a task's `Outputs`."""
        optional = self.explains and self.explanations, self.logs_features and self.features
        topics = self.predictions, self.alerts, self.dead_letters, *optional
        return {kind: topic for kind, topic in enumerate(topics) if topic}
