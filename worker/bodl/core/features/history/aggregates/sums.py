"""The sum of a numeric field over an entity's events, for each span of the clock."""

import math

import numpy as np

from bodl.core.features.history.aggregate import (
    ENTITY_CELL_BYTES,
    Aggregate,
    Home,
    Reads,
    Told,
    cell_type,
    each_number,
    listed,
    number_in_words,
)
from bodl.core.features.history.aggregates.rates import merge_counts
from bodl.core.features.history.fading import CLOCKS, SPANS, signed_log
from bodl.core.features.history.walk import (
    Visit,
    Walk,
    follow,
    give,
    ignore,
    is_usable,
    operand_of,
)
from bodl.native.arrays import Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel

DETAILS = tuple(f"{{operand}} sum in {span}" for span in SPANS)
CELL = cell_type(ENTITY_CELL_BYTES, ("counts", np.float32, CLOCKS))


@inlined
def _describe(visit: Visit, cell: Struct) -> None:
    for span in range(CLOCKS if visit.step["time_ms"] else 0):
        total = np.float64(cell["counts"][span] * visit.sighting["fading"][span])
        give(visit, span, signed_log(total))


@inlined
def _note(visit: Visit, cell: Struct) -> None:
    value = operand_of(visit) if is_usable(operand_of(visit)) else 0.0
    for span in range(CLOCKS):
        cell["counts"][span] = cell["counts"][span] * visit.sighting["fading"][span] + value


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe, _note, ignore)


def _words(told: Told) -> str:
    sums = [
        number_in_words(float(f"{math.copysign(math.expm1(abs(it.value)), it.value):.3g}"))
        + it.template.removeprefix("{operand} sum")
        for it in told.details
    ]
    return f"its {told.operand} adds up to about {listed(sums)}"


AGGREGATE = Aggregate(
    "sums", Home.ENTITY, DETAILS, _take, _words, each_number, Reads.NUMBER, CELL, merge_counts
)
