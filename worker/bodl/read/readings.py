"""How a model read its fields in training, so that it reads a topic's raw records alike."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bodl.read.settings import FieldMapping
from bodl_producers.cells.columns import LAST_SERIAL
from bodl_producers.cells.columns import read_as as read_as
from bodl_producers.cells.reading import Reading as Reading


@dataclass(frozen=True)
class Readings:
    """They come with the model, and no option changes them."""

    by_field: Mapping[str, Reading] = field(default_factory=dict)
    numeric: tuple[str, ...] = ()  # What --numeric named where the model was trained.
    # For a model of format version 2 or 1. It knows its entities and waiting events by hashes of
    # ids as they were spelled, and has learned wrappers, arrays and times as they stood.
    verbatim_ids: bool = False
    verbatim_values: bool = False

    def facts(self) -> dict[str, Any]:
        groups = defaultdict(list)
        for name, reading in sorted(self.by_field.items()):
            groups[reading].append(name)
        columns = [{"fields": names, **_chosen(reading)} for reading, names in groups.items()]
        return {"columns": columns, "numeric": list(self.numeric), **self._verbatim()}

    def _verbatim(self) -> dict[str, Any]:
        return {"verbatim_ids": self.verbatim_ids, "verbatim_values": self.verbatim_values}

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> "Readings":
        by_field: dict[str, Reading] = {}
        for column in facts["columns"]:
            reading = Reading(**{name: column[name] for name in column if name != "fields"})
            by_field |= dict.fromkeys(column["fields"], reading._replace(words=(*reading.words,)))
        return cls(
            by_field, tuple(facts["numeric"]), facts["verbatim_ids"], facts["verbatim_values"]
        )

    @classmethod
    def of_model(cls, settings: Mapping[str, Any]) -> "Readings":
        """From the settings in the section `extract` of a model that is to start somewhere else."""
        readings = cls.from_facts(settings["readings"])
        numeric = {*readings.numeric, *settings["fields"]["numeric"]}
        return replace(readings, numeric=tuple(sorted(numeric)))

    def added_to(self, mapping: FieldMapping) -> FieldMapping:
        numeric = tuple(dict.fromkeys((*mapping.numeric, *self.numeric)))
        return replace(mapping, numeric=numeric, **self._verbatim())


def _chosen(reading: Reading) -> dict[str, Any]:
    defaults = Reading._field_defaults
    return {name: it for name, it in reading._asdict().items() if it != defaults.get(name)}


def numbers_changed_below(reading: Reading) -> float:
    """A number of this size or more is taken as it is."""
    return math.inf if reading.spells_numbers else LAST_SERIAL if reading.kind == "dates" else 0.0


def read_as_trained(features: dict[str, Any], by_field: Mapping[str, Reading]) -> None:
    """Give each field the value that the file's reader gave it."""
    for name, value in features.items():
        if reading := by_field.get(name):
            features[name] = read_as(reading, value)
