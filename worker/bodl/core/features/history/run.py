"""One run of steps through the kernels. A short run's arrays are kept, as making them is slow."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bodl.core.features.derived import Derived, no_derived
from bodl.core.features.history.aggregate import Home
from bodl.core.features.history.aggregates import AGGREGATES
from bodl.core.features.history.census import FieldValues, read_fields
from bodl.core.features.history.evidence import Trial, try_and_emit
from bodl.core.features.history.plan import HistoryPlan
from bodl.core.features.history.sighting import SightedSteps, date_steps, sight
from bodl.core.features.history.table import Rows
from bodl.core.features.history.waiting import Waiting
from bodl.core.features.history.walk import SIGHTING, STEP, Walk
from bodl.native.arrays import Doubles, Int64s, Keys, Structs
from bodl.native.binding import Bound
from bodl.native.jit import kernel
from bodl.read.batch import Features

_LONGEST_KEPT = 4  # Steps, or rows.
_BLANKS = {name: np.zeros(1, aggregate.cell) for name, aggregate in AGGREGATES.items()}


class Tables(NamedTuple):
    """All that a run uses of a history. A member that grows is replaced by a new object."""

    plan: HistoryPlan
    trial: Trial
    fields: Structs
    stream: Structs
    class_counts: Doubles
    learned: Doubles
    entities: Rows
    links: Rows
    waiting: Waiting
    timeout_ms: float
    label_operands: int


class Stretch(NamedTuple):
    """The steps of one run."""

    features: Features
    entities: Keys  # [row, field]
    keeps_slots: bool
    # By step.
    rows: Int64s
    slots: Int64s
    labels: Int64s
    times_ms: Int64s
    numbers: Doubles | None = None


@kernel
def _take_entities(entities: Keys, rows: Int64s, sources: Keys) -> None:
    for step, row in enumerate(rows):
        for field in range(entities.shape[1] if row >= 0 else 0):
            sources[step, field] = entities[row, field]


def _part_of(walk: Walk, steps: slice) -> Walk:
    by_step = ("steps", "sightings", "operands", "values")
    return walk._replace(**{name: getattr(walk, name)[steps] for name in by_step})


class StepRun:
    def __init__(
        self, tables: Tables, count: int, fields: int, derived: Derived, peek: bool
    ) -> None:
        self._tables, plan, entities = tables, tables.plan, tables.entities
        self.derived = derived
        sources = np.empty((count, len(plan.tags)), np.uint64)
        operands = np.empty((count, plan.operands + tables.label_operands))
        values = np.empty((count, plan.columns), np.float32)
        steps = np.empty(count * STEP.itemsize, np.uint8)
        sightings = np.empty((count, len(plan.subjects) * SIGHTING.itemsize), np.uint8)
        self._blanks: list[tuple[NDArray[Any], float]] = [(operands, np.nan), (values, np.nan)]
        self._blanks += [(sources, 0), (steps, 0), (sightings, 0)]
        self._reading = FieldValues(plan.operand_places, plan.source_places, operands, sources)
        self._walk = Bound(
            Walk(
                peek,
                steps.view(STEP),
                sightings.view(SIGHTING),
                operands,
                values,
                tables.learned,
                derived,
                fields,
                tables.stream,
                tables.class_counts,
                entities.heads,
                entities.tallies,
                tables.waiting.notes,
                tables.timeout_ms,
            )
        )
        self._aggregates = []
        for aggregate, lanes in plan.lanes:
            cells = blank = _BLANKS[aggregate.name]
            if aggregate.home in (Home.ENTITY, Home.LINK):
                rows = tables.links if aggregate.home is Home.LINK else entities
                cells = rows.cells.view(blank.dtype)
            self._aggregates.append((aggregate.take, lanes, cells, blank))

    def take(self, stretch: Stretch, first_code: int, silent: int) -> None:
        """The caller has made room for the steps. The last two are as in `try_and_emit`."""
        tables, bound, reading = self._tables, self._walk, self._reading
        plan, walk, sources = tables.plan, bound.value, reading.sources
        features, entity_keys, keeps_slots, rows, slots, labels, times_ms, numbers = stretch
        for array, blank in self._blanks:
            array.fill(blank)
        if numbers is not None:
            reading.operands[:, -tables.label_operands :] = numbers
        if features.rows:
            _take_entities(entity_keys, rows, sources)
            read_fields(tables.fields, features, rows, times_ms, reading, walk.peek)
        layout = plan.subjects, plan.tags, plan.columns, keeps_slots
        date_steps(
            bound, SightedSteps(*layout, sources, rows, slots, labels, times_ms), tables.waiting
        )
        homes = tables.entities, tables.links
        while (taken := sight(bound, plan.subjects, sources, *homes)) < len(sources):
            self._aggregate(Bound(_part_of(walk, slice(taken))), first_code, silent)
            walk, sources = _part_of(walk, slice(taken, None)), sources[taken:]
            bound = Bound(walk)
        self._aggregate(bound, first_code, silent)

    def _aggregate(self, walk: Bound[Walk], first_code: int, silent: int) -> None:
        for take, lanes, cells, blank in self._aggregates:
            take(walk, lanes, cells, blank)
        try_and_emit(walk, self._tables.trial, self._tables.waiting.bins, first_code, silent)


class StepRuns:
    """One history's."""

    def __init__(self) -> None:
        self.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return StepRuns, ()  # A copy of a view would be no view of the copied table.

    def clear(self) -> None:
        """Let go of the tables, and of what the latest steps have left in the arrays."""
        self._tables: Tables | None = None
        self._runs: dict[tuple[int, int, bool], StepRun] = {}
        self._derived: dict[int, Derived] = {}

    def no_derived(self, rows: int, width: int) -> Derived:
        """It lasts until the next call."""
        derived = self._derived.get(rows)
        if derived is not None and derived.codes.shape[1] == width:
            derived.counts.fill(0)
            return derived
        derived = no_derived(rows, width)
        if rows <= _LONGEST_KEPT:
            self._derived[rows] = derived
        return derived

    def run(self, tables: Tables, count: int, fields: int, derived: Derived, peek: bool) -> StepRun:
        if self._tables is None or not all(map(operator.is_, tables, self._tables)):
            self._tables, self._runs = tables, {}
        rows = len(derived.counts)
        run = self._runs.get((count, rows, peek))
        if run is None or run.derived is not derived:
            run = StepRun(tables, count, fields, derived, peek)
            if max(count, rows) <= _LONGEST_KEPT:
                self._runs[count, rows, peek] = run
        return run
