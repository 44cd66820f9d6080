"""The records as typed dictionaries. The .avsc files document every field."""

from typing import Literal, TypedDict


class Event(TypedDict, total=False):
    id: str | None
    features: dict[str, float | str | bool | None] | list[float | None] | None
    label: str | None


class Label(TypedDict):
    id: str
    label: str


class Prediction(TypedDict):
    id: str | None
    partition: int
    offset: int
    prediction: str | None
    probabilities: dict[str, float]
    label: str | None
    model_step: int


class Reason(TypedDict):
    field: str
    detail: str
    effect: float


class Explanation(TypedDict):
    id: str | None
    partition: int
    offset: int
    prediction: str
    probability: float
    model_step: int
    reasons: list[Reason]


class LoggedFeatures(TypedDict):
    id: str | None
    partition: int
    offset: int
    model_step: int
    features: dict[str, float | str | list[str]]
    truncated: bool


class Estimate(TypedDict):
    id: str | None
    partition: int
    offset: int
    value: float | None
    mean: float | None
    lower: float | None
    upper: float | None
    label: float | None
    model_step: int


class EstimateExplanation(TypedDict):
    id: str | None
    partition: int
    offset: int
    value: float
    model_step: int
    reasons: list[Reason]


class FeatureShift(TypedDict):
    name: str
    category: str | None
    measure: str
    before: float
    after: float
    direction: str


class ClassShift(TypedDict):
    label: str
    share_before: float
    share_after: float
    error_before: float | None
    error_after: float | None
    direction: str


class DriftAlert(TypedDict):
    partition: int
    offset: int
    model_step: int
    kind: Literal["error", "feature", "class"]
    summary: str
    records_since_onset: int
    error_before: float | None
    error_after: float | None
    features: list[FeatureShift]
    classes: list[ClassShift]
    action: str
    bilevel_steps: int


class Header(TypedDict):
    name: str
    value: bytes | None


class DeadLetter(TypedDict):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    headers: list[Header]
    value: bytes | None
    truncated: bool
    reason: str
    message: str
