"""What an alert says."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

Kind = Literal["error", "feature", "class"]
Action = Literal["bilevel_step", "kept_learning", "added_class", "none"]


@dataclass(frozen=True)
class FeatureChange:
    name: str
    category: str | None  # "*", here or at the end of the name, stands for what is not quoted.
    # "mean" or "spread" of the non-zero values, "share" of records that have one, or "tail": the
    # share of the values that are as `category` says, such as "below 3.2".
    measure: str
    before: float
    after: float
    direction: str  # "up" or "down".


@dataclass(frozen=True)
class ClassChange:
    label: str
    share_before: float
    share_after: float
    error_before: float | None  # On the records of this class; None if there were none.
    error_after: float | None
    direction: str  # Of its share: "up", "down" or "steady".


@dataclass(frozen=True, kw_only=True)
class Alert:
    step: int  # Index in the batch of the step at which it fired.
    model_step: int
    kind: Kind
    summary: str
    records_since_onset: int
    error_before: float | None
    error_after: float | None
    features: tuple[FeatureChange, ...]
    classes: tuple[ClassChange, ...]
    action: Action
    bilevel_steps: int

    def record(self) -> dict[str, Any]:
        """The fields of a DriftAlert record, all but its partition and offset."""
        fields = vars(self) | {
            "features": [asdict(shift) for shift in self.features],
            "classes": [asdict(shift) for shift in self.classes],
        }
        del fields["step"]
        return fields
