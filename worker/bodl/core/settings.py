"""What a user chooses about a stream. Snapshots store it, so that a replay is faithful."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bodl.errors import SettingsError
from bodl.read.codec.schema_files import schema_files
from bodl.read.readings import Readings
from bodl.read.settings import FieldMapping, Limits, require_positive
from bodl.read.side_inputs import SideInput
from bodl.sections import Section
from bodl_schemas import FORMATS, Format, canonical_class

_LEAST_FLAG_RATE = 1e-6
_MOST_REASONS = 32


@dataclass(frozen=True, kw_only=True)
class JoinSettings:
    """How many events of one model wait for their labels, for how long, and what comes of it."""

    max_pending: int = 20_000_000
    max_pending_bytes: int = 32 * 2**30
    label_timeout_s: float = 30 * 86_400.0  # In event time.
    timeout_label: str | None = None  # The class of an event that gets no label by then.
    unknown_label: str | None = None  # It says that the outcome will never be known.
    corrections: bool = False  # A second, different label replaces the first.
    # How long after its timeout a learned event can still take a label. None is the timeout again.
    label_grace_s: float | None = None

    @property
    def grace_s(self) -> float:
        return self.label_timeout_s if self.label_grace_s is None else self.label_grace_s

    def __post_init__(self) -> None:
        require_positive(self, "max_pending", "max_pending_bytes", "label_timeout_s")
        if not 0 <= self.grace_s < math.inf:
            raise SettingsError(f"--label-grace-s is {self.grace_s}. Give a number of 0 or more.")
        if self.timeout_label is not None:
            if not self.timeout_label:
                raise SettingsError("--timeout-label is empty. Give a class, such as 0.")
            object.__setattr__(self, "timeout_label", canonical_class(self.timeout_label))
        if self.unknown_label is not None:
            object.__setattr__(self, "unknown_label", canonical_class(self.unknown_label))
            if self.unknown_label in ("", self.timeout_label):
                raise SettingsError(
                    f"--unknown-label is {self.unknown_label!r}. Give a label that is no class of "
                    "the model, such as blocked."
                )


@dataclass(frozen=True, kw_only=True)
class AnswerSettings:
    flag_rates: Mapping[str, float] = field(default_factory=dict)  # The share to give each class.
    explain: int = 0  # Reasons for each selected event.
    log_features: bool = False

    def __post_init__(self) -> None:
        for name, share in self.flag_rates.items():
            if not _LEAST_FLAG_RATE <= share < 1:
                raise SettingsError(
                    f"Class {name!r} has the flag rate {share}. Give a share from "
                    f"{_LEAST_FLAG_RATE:f} to below 1, such as 0.01 for one event in a hundred."
                )
        if sum(self.flag_rates.values()) >= 1:
            raise SettingsError("The flag rates add up to 1 or more. Lower them, or drop one.")
        if not 0 <= self.explain <= _MOST_REASONS:
            raise SettingsError(f"--explain is {self.explain}. Give from 0 to {_MOST_REASONS}.")


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    fields: FieldMapping = field(default_factory=FieldMapping)
    limits: Limits = field(default_factory=Limits)
    join: JoinSettings = field(default_factory=JoinSettings)
    answers: AnswerSettings = field(default_factory=AnswerSettings)
    frozen: bool = False  # Predict and score, but learn nothing.
    output_format: Format = "avro"
    readings: Readings = field(default_factory=Readings)
    side_inputs: tuple[SideInput, ...] = ()
    label_time_field: str | None = None  # On the labels topic: when the label arrived.

    def __post_init__(self) -> None:
        if self.output_format not in FORMATS:
            raise SettingsError(f"There is no format {self.output_format!r}. Choose avro or json.")
        schema_files(self.fields)

    def classes(self, by_class: Iterable[str]) -> list[str | None]:
        """Those that the options name. `by_class` are a model's thresholds and weights."""
        named = (*self.answers.flag_rates, *by_class)
        return [*named, self.join.timeout_label, self.fields.label_value]

    def reading_like(self, trained: "StreamSettings") -> "StreamSettings":
        """A model goes on reading its fields as it did in training, whatever the options."""
        fields = dataclasses.replace(self.fields, literal=trained.fields.literal)
        return dataclasses.replace(self, fields=fields, readings=trained.readings)

    @classmethod
    def of_model(cls, sections: Mapping[str, Section]) -> "StreamSettings":
        """The defaults, with how the model in these sections was trained to read."""
        if "extract" not in sections:
            return cls()
        settings = sections["extract"].facts["settings"]
        fields = FieldMapping(literal=settings["fields"]["literal"])
        return cls(fields=fields, readings=Readings.of_model(settings))

    def facts(self) -> dict[str, Any]:
        others = dataclasses.asdict(dataclasses.replace(self, readings=Readings()))
        return others | {"readings": self.readings.facts()}

    @classmethod
    def from_facts(cls, facts: dict[str, Any]) -> "StreamSettings":
        return cls(
            fields=FieldMapping(**facts["fields"]),
            limits=Limits(**facts["limits"]),
            join=JoinSettings(**facts["join"]),
            answers=AnswerSettings(**facts["answers"]),
            frozen=facts["frozen"],
            output_format=facts["output_format"],
            readings=Readings.from_facts(facts["readings"]),
            side_inputs=tuple(SideInput(**it) for it in facts["side_inputs"]),
            label_time_field=facts["label_time_field"],
        )
