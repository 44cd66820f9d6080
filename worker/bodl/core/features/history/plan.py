"""The seats as arrays for the kernels. A plan is not state: it follows from the budget."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bodl.core.features.derived import derived_name
from bodl.core.features.history.aggregate import Aggregate, Candidate, Home, Reads
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.features.history.budget import Budget, Seat, fields_served, home_of
from bodl.core.features.history.census import Census
from bodl.core.features.history.evidence import Trial
from bodl.core.features.history.names import Names, joined
from bodl.core.features.history.sighting import SUBJECT
from bodl.core.features.history.walk import LANE
from bodl.native.arrays import Int64s, Structs
from bodl.read.batch import Features, features_from_rows

_NONE = -1


def tag_of(*names: str) -> int:
    """How a row or a waiting event says which fields its key is from. Never 0."""
    return zlib.crc32("\0".join(names).encode(errors="surrogatepass")) | 1


class HistoryPlan:
    """A source is an entity field or a code. A subject is one source, or a pair of them."""

    def __init__(self, entities: Mapping[str, str], census: Census, budget: Budget) -> None:
        self._entities, self._budget = entities, budget
        self._numbers, self._codes, self._times = census.places()
        self._sources = {field: at for at, field in enumerate(entities)}
        self._subjects = {
            (at, _NONE, tag_of(group)): at for at, group in enumerate(entities.values())
        }
        self.homes: dict[tuple[Candidate, int], Seat] = {}  # By the tag of the rows with its cell.
        self._operands: dict[int, int] = {}
        self._features: dict[int, tuple[str, str, str]] = {}  # By column.
        lanes: dict[str, list[tuple[int, ...]]] = {name: [] for name in AGGREGATES}
        for name, aggregate in AGGREGATES.items():
            if aggregate.home is Home.HEAD:
                lanes[name] = [
                    (at, *[0] * (len(LANE.names or ()) - 1)) for at in range(len(entities))
                ]
        for seat in budget.seats:
            lanes[seat.candidate.family] += self._lanes(seat)
        self.lanes: list[tuple[Aggregate, Structs]] = [
            (AGGREGATES[name], np.array(its, LANE)) for name, its in lanes.items() if its
        ]
        self.subjects = np.array(list(self._subjects), SUBJECT)
        tags = [tag_of(field, entities.get(field, "")) for field in self._sources]
        self.tags = np.array(tags, np.int64)
        codes = {self._codes[it]: at for it, at in self._sources.items() if it not in entities}
        self.source_places = _places(codes, len(census.names))
        self.operand_places = _places(self._operands, len(census.names))
        self.operands = len(self._operands)
        in_entities = (it for it in budget.seats if home_of(it.candidate) is Home.ENTITY)
        self.places = max((seat.place + 1 for seat in in_entities), default=0)
        self.columns = max(self._features, default=-1) + 1
        self._named: tuple[int, Trial, Features, Features] | None = None

    def _lanes(self, seat: Seat) -> list[tuple[int, ...]]:
        aggregate, lanes = AGGREGATES[seat.candidate.family], list[tuple[int, ...]]()
        for at, field in enumerate(fields_served(seat.candidate, self._entities)):
            # Where a field would be its own partner, it takes the one that it shares rows with.
            operand = seat.candidate.operand
            operand = seat.candidate.subject if operand == field else operand
            column = seat.columns[at * len(aggregate.details)]
            for offset, template in enumerate(aggregate.details):
                self._features[column + offset] = field, template, operand
            reads = self._reads(aggregate, field, operand)
            if aggregate.home is not Home.NOWHERE:
                self.homes[seat.candidate, list(self._subjects)[reads[0]][2]] = seat
            lanes.append((*reads, seat.place, seat.since, seat.since_event, column, at == 0))
        return lanes

    def _reads(self, aggregate: Aggregate, field: str, operand: str) -> tuple[int, int, int, int]:
        """A lane's subject, partner and two operands."""
        if aggregate.reads is Reads.TIMES:
            other = self._operand(self._times[operand]) if operand in self._times else _NONE
            return _NONE, _NONE, self._operand(self._times[field]), other
        own = self._source(field)
        if aggregate.reads is Reads.NUMBER:
            return own, _NONE, self._operand(self._numbers[operand]), _NONE
        if aggregate.reads is Reads.PARTNER:
            first, second = sorted((own, self._source(operand)))
            tag = tag_of(*sorted((field, operand)))
            link = self._subjects.setdefault((first, second, tag), len(self._subjects))
        elif aggregate.home is Home.LINK:
            link = self._subjects.setdefault((own, _NONE, tag_of(field, "")), len(self._subjects))
        else:
            link = _NONE
        return (link, own, _NONE, _NONE) if aggregate.home is Home.LINK else (own, link, -1, -1)

    def _source(self, field: str) -> int:
        return self._sources.setdefault(field, len(self._sources))

    def _operand(self, place: int) -> int:
        return self._operands.setdefault(place, len(self._operands))

    def feature_names(self, classes: Sequence[str]) -> dict[int, str]:
        """By column. Those of a class that has not come yet are left out."""
        known: dict[str, Any] = dict(zip(("label", "third"), classes[1:3], strict=False))
        absent = [f"{{{name}}}" for name in ("label", "third") if name not in known]
        return {
            column: derived_name(field, template.format(operand=operand, **known))
            for column, (field, template, operand) in self._features.items()
            if not any(name in template for name in absent)
        }

    def named(self, names: Names, classes: Sequence[str]) -> tuple[Trial, Features, Features]:
        """The trial, the names of the kept features, and the fixed names followed by those."""
        if self._named is None or self._named[0] != len(classes):
            budget, by_column = self._budget, self.feature_names(classes)
            kept = {name: it for it, name in by_column.items() if budget.columns["is_kept"][it]}
            # Odd names can make two features alike, and no key may stand twice in a row.
            is_taken = np.isin(_table_of(kept).keys, names.table.keys).tolist()
            kept = {name: kept[name] for name, no in zip(kept, is_taken, strict=True) if not no}
            used, columns = (np.array(list(it), np.int64) for it in (self._features, kept.values()))
            trial = Trial(budget.columns, budget.counts, used, columns)
            table = _table_of(kept)
            self._named = len(classes), trial, table, joined(names.table, table)
        return self._named[1:]


def _table_of(names: Mapping[str, int]) -> Features:
    return features_from_rows({name: 0.0} for name in names)


def _places(places: Mapping[int, int], fields: int) -> Int64s:
    return np.array([places.get(field, _NONE) for field in range(fields)], np.int64)
