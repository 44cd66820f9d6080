"""What the user has asked of `bodl inspect`, and the app that it proposes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bodl.core.settings import JoinSettings
from bodl.inspection.report import Report
from bodl.read.settings import FieldKinds, FieldMapping, Limits
from bodl.read.side_inputs import SideInput
from bodl_producers.profile.labels import Misfit
from bodl_producers.profile.proposal import Given, Proposal
from bodl_producers.profile.sides import Side

ROWS_ALONE = 2_000  # Enough to tell the types of record, if there is nothing to join.


class Asked(NamedTuple):
    """The user's options. What they have not set is None."""

    rows: int
    kinds: FieldKinds
    limits: Limits
    inputs: Sequence[SideInput]
    id_field: str | None
    label_field: str | None
    label_id_field: str | None
    label_value: str | None
    label_time_field: str | None
    where: tuple[str, ...]
    label_delay: str | None
    timeout_s: float | None
    timeout_label: str | None
    models: int | None
    regression: bool

    def given(self, labels: Iterable[str]) -> Given:
        """`labels` are the inputs that the options about labels mean."""
        flags = {
            "id-field": self.label_id_field,
            "label-field": self.label_field,
            "value": self.label_value,
            "time-field": self.label_time_field,
        }
        told: dict[str, dict[str, Any]] = dict.fromkeys(labels, flags)
        for side in self.inputs:
            if side.role == "labels":
                keys = ("id-field", "label-field", "value", "time-field", "join", "where")
                own = {key: getattr(side, key.replace("-", "_")) for key in keys}
                told |= {name: own for name in (side.topic, side.file) if name}
        told = {
            name: {key: it for key, it in keys.items() if it} | {"event-id-field": self.id_field}
            for name, keys in told.items()
        }
        fields = self.id_field, self.label_field, self.kinds.time_field
        return Given(*fields, self.where, self.label_id_field, self.label_value, told)


@dataclass
class App:
    """What to add to the user's own options."""

    name: str
    report: Report
    not_found: list[str]
    options: list[str] = field(default_factory=list)
    tables: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # Each with its role.
    # Whether the user's options about labels have gone into `tables`, and so must not be repeated.
    takes_label_options: bool = False

    def add_inputs(self, sides: Iterable[Side], key: str) -> None:
        """`key` is `topic` or `file`."""
        for side in sides:
            if side.role:
                self.tables.append((side.role, {key: side.sample.name, **side.keys()}))
                self.takes_label_options |= side.role == "labels"

    def add_options(self, proposal: Proposal, asked: Asked, label_field: str | None) -> None:
        first = [word for condition in proposal.where for word in ("--where", condition)]
        if label_field:
            first += "--label-field", label_field
        if proposal.id_field not in (None, FieldMapping.id_field):
            first += "--id-field", str(proposal.id_field)
        self.options[:0] = first
        misfit = self.report.label_misfit
        if asked.regression:
            self.report.warnings.pop("label-not-a-class", None)
        elif misfit is Misfit.CONTINUOUS:
            self.options.append("--regression")
        elif misfit is Misfit.ID:
            self.not_found.append("The label is no class. Name the class with --label-field.")
        if asked.timeout_label is None and not (asked.regression or misfit is Misfit.CONTINUOUS):
            self.report.add_timeout_label()
        else:
            self.report.warnings.pop("one-class", None)
        self.options += self.report.options
        # Waiting costs nothing, unless the wait's end is itself a label.
        is_exact = asked.timeout_label or "--timeout-label" in self.options
        is_by_entity = any(not it.names_events for it in proposal.in_role("labels"))
        timeout_s = proposal.timeout_s or 0
        is_needed = is_exact or is_by_entity or timeout_s > JoinSettings.label_timeout_s
        if timeout_s and is_needed and asked.timeout_s is None:
            self.options += "--label-timeout-s", str(timeout_s)
