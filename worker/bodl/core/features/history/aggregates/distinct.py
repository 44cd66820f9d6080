"""How many different partners an entity has had: customers for a device, cards for a customer.

A partner counts as 1 when it comes, and fades from then on. When it returns, what it has lost is
added again. So the count needs only the time at which the pair was last seen.
"""

import numpy as np

from bodl.core.features.history.aggregate import (
    ENTITY_CELL_BYTES,
    Aggregate,
    Fields,
    Home,
    Reads,
    Told,
    Twins,
    cell_type,
    count_in_words,
    listed,
)
from bodl.core.features.history.aggregates.rates import merge_counts
from bodl.core.features.history.fading import CLOCKS, SPANS
from bodl.core.features.history.walk import Visit, Walk, follow, give, ignore, owns_cell, partner_of
from bodl.native.arrays import Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel
from bodl.native.scalar_math import log

DETAILS = (*(f"distinct {{operand}} in {span}" for span in SPANS), "distinct {operand} in all")
CELL = cell_type(ENTITY_CELL_BYTES, ("counts", np.float32, CLOCKS), ("all", np.float32))


@inlined
def _is_first_meeting(visit: Visit) -> bool:
    pair = partner_of(visit)
    return bool(pair["key"] != 0 and (pair["seen"] <= visit.lane["since"] or not owns_cell(visit)))


@inlined
def _with_this_one(visit: Visit, cell: Struct, span: int) -> float:
    pair, count = partner_of(visit), cell["counts"][span] * visit.sighting["fading"][span]
    if not pair["key"]:
        return float(count)
    return float(count + 1.0 - (0.0 if _is_first_meeting(visit) else pair["fading"][span]))


@inlined
def _describe(visit: Visit, cell: Struct) -> None:
    for span in range(CLOCKS if visit.step["time_ms"] else 0):
        give(visit, span, log(1 + _with_this_one(visit, cell, span)))
    give(visit, CLOCKS, log(1.0 + cell["all"] + _is_first_meeting(visit)))


@inlined
def _note(visit: Visit, cell: Struct) -> None:
    for span in range(CLOCKS):
        cell["counts"][span] = _with_this_one(visit, cell, span)
    cell["all"] += _is_first_meeting(visit)


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe, _note, ignore)


def _candidates(fields: Fields) -> list[tuple[str, str]]:
    def is_partner(group: str, field: str) -> bool:
        others = [it for it, its_group in fields.entities.items() if its_group == group != it]
        # Within a group, one candidate counts the partners in both directions.
        return fields.entities.get(field) != group or [field] == others[:1]

    partners = (*fields.entities, *fields.codes)
    return [(group, it) for group in fields.groups for it in partners if is_partner(group, it)]


def _merge(twins: Twins) -> Structs:
    """A partner that both models have met counts twice."""
    merged = merge_counts(twins)
    merged["all"] += twins.older["all"]
    return merged


def _words(told: Told) -> str:
    counts = [
        count_in_words(it.value, f"{told.operand} value")
        + it.template.removeprefix("distinct {operand}")
        for it in told.details
    ]
    return f"it has come with about {listed(counts)}"


AGGREGATE = Aggregate(
    "distinct", Home.ENTITY, DETAILS, _take, _words, _candidates, Reads.PARTNER, CELL, _merge
)
