"""An entity's events over spans of the clock, from a minute to two months."""

import numpy as np

from bodl.core.features.history.aggregate import (
    ENTITY_CELL_BYTES,
    Aggregate,
    Home,
    Told,
    Twins,
    cell_type,
    count_in_words,
    each_group,
    listed,
)
from bodl.core.features.history.fading import CLOCKS, SPANS
from bodl.core.features.history.walk import Visit, Walk, follow, give, ignore
from bodl.native.arrays import Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel
from bodl.native.scalar_math import log

DETAILS = tuple(f"events in {span}" for span in SPANS)
CELL = cell_type(ENTITY_CELL_BYTES, ("counts", np.float32, CLOCKS))


@inlined
def _describe(visit: Visit, cell: Struct) -> None:
    for span in range(CLOCKS if visit.step["time_ms"] else 0):
        give(visit, span, log(1.0 + cell["counts"][span] * visit.sighting["fading"][span]))


@inlined
def _note(visit: Visit, cell: Struct) -> None:
    for span in range(CLOCKS):
        cell["counts"][span] = cell["counts"][span] * visit.sighting["fading"][span] + 1.0


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe, _note, ignore)


def merge_counts(twins: Twins) -> Structs:
    merged = twins.newer.copy()
    merged["counts"] += twins.older["counts"] * twins.fading
    return merged


def _words(told: Told) -> str:
    counts = [
        count_in_words(it.value, "event") + it.template.removeprefix("events")
        for it in told.details
    ]
    return f"it has had about {listed(counts)}"


AGGREGATE = Aggregate(
    "rates", Home.ENTITY, DETAILS, _take, _words, each_group, cell=CELL, merge=merge_counts
)
