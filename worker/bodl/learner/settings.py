"""What a user chooses about the model. It is stored in the snapshot."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bodl.errors import SettingsError
from bodl.learner.presets import RECIPES
from bodl.read.settings import FieldKinds

PRESETS = ("default", "paper", "paper-1", "paper-base")
ENGINES = ("compiled", "torch")
_MOST_INPUTS = 64_000  # The memory stores an index in 16 bits.
_MOST_ENTITIES = 1_000_000_000
_LEAST_INTERVAL, _MOST_INTERVAL = 0.01, 0.999


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    preset: str = "default"
    seed: int = 0
    learning_rate: float | None = None  # None takes the preset's.
    max_inputs: int = 4096  # Numeric features and categories held at once; the stalest makes way.
    kinds: FieldKinds = field(default_factory=FieldKinds)
    max_entities: int = 1_000_000  # In history; the least recently seen makes way.
    # These two change only which class is predicted, never the probabilities or the learning.
    class_weights: Mapping[str, float] = field(default_factory=dict)  # Predict the top weight * p.
    thresholds: Mapping[str, float] = field(default_factory=dict)  # Predict it iff p reaches this.
    regression: bool = False  # The label is a number.
    interval: float = 0.9  # The share of such labels that an estimate's interval should hold.

    def __post_init__(self) -> None:
        if self.preset not in PRESETS:
            raise SettingsError(f"There is no preset {self.preset!r}. Choose {', '.join(PRESETS)}.")
        if self.kinds.text and not RECIPES[self.preset].sparse_linear:
            raise SettingsError(
                f"The preset {self.preset!r} cannot learn from text. Choose the preset 'default', "
                "or leave out --text."
            )
        if not 0 <= self.seed < 2**63:
            raise SettingsError(f"The seed is {self.seed}. Give a number from 0 to 2^63 - 1.")
        if self.learning_rate is not None and not 0 < self.learning_rate <= 1:
            raise SettingsError(f"The learning rate is {self.learning_rate}. Give one in (0, 1].")
        if not 1 <= self.max_inputs <= _MOST_INPUTS:
            raise SettingsError(
                f"The limit on inputs is {self.max_inputs}. Give 1 to {_MOST_INPUTS}."
            )
        if not 1 <= self.max_entities <= _MOST_ENTITIES:
            raise SettingsError(
                f"The limit on entities is {self.max_entities}. Give 1 to {_MOST_ENTITIES:,}."
            )
        for name, weight in self.class_weights.items():
            if not (math.isfinite(weight) and weight > 0):
                raise SettingsError(f"Class {name!r} has the weight {weight}. Give one above 0.")
        for name, threshold in self.thresholds.items():
            if not 0 < threshold < 1:
                raise SettingsError(
                    f"Class {name!r} has threshold {threshold}. Give one in (0, 1)."
                )

        self._check_regression()

    def _check_regression(self) -> None:
        if not _LEAST_INTERVAL <= self.interval <= _MOST_INTERVAL:
            raise SettingsError(
                f"--interval is {self.interval}. Give a share from {_LEAST_INTERVAL} to "
                f"{_MOST_INTERVAL}, such as 0.9."
            )
        of_classes = {
            "--threshold": self.thresholds,
            "--class-weight": self.class_weights,
            f"--preset {self.preset}": self.preset != "default",
        }
        for option in filter(of_classes.__getitem__, of_classes) if self.regression else ():
            raise SettingsError(f"{option} is about classes, and --regression has none. Drop one.")

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> "ModelSettings":
        return cls(**{**facts, "kinds": FieldKinds(**facts["kinds"])})

    def misfits(self, stored: "ModelSettings") -> list[str]:
        """A phrase for each setting that keeps a model made with `stored` from serving these.

        Settings that name no field kinds take the model's. Of those, only the time field is fixed.
        """
        have_entities = bool(self.kinds.entities and stored.kinds.entities)
        names = ["preset", "seed", "max_inputs"] + ["max_entities"] * have_entities
        phrases = [
            f"{name.replace('_', ' ')} is {getattr(self, name)}, "
            f"but the model has {getattr(stored, name)}"
            for name in names
            if getattr(self, name) != getattr(stored, name)
        ]
        if self.regression != stored.regression:
            learns = "numbers, with" if stored.regression else "classes, without"
            phrases.append(f"the model learns {learns} --regression")
        if self.kinds and self.kinds.time_field != stored.kinds.time_field:
            given, kept = (each.kinds.time_field or "none" for each in (self, stored))
            phrases.append(f"--time-field is {given}, but the model has {kept}")
        return phrases
