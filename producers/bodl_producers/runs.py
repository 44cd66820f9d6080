"""Consecutive events of a table, by column, for a reader that needs no dictionary for each."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from bodl_schemas import Event


class EventRun(NamedTuple):
    ids: list[str]
    names: tuple[str, ...]
    columns: list[Sequence[Any]]  # One for each name. There is at least one.
    labels: list[str | None]

    def features(self) -> Iterator[dict[str, Any]]:
        return map(dict, map(zip, repeat(self.names), zip(*self.columns, strict=True)))

    def events(self) -> Iterator[Event]:
        for identifier, features, label in zip(self.ids, self.features(), self.labels, strict=True):
            yield {"id": identifier, "features": features, "label": label}
