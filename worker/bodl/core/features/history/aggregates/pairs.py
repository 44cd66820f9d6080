"""Whether an entity has come with another, or with a code: how often, and with what labels."""

from itertools import combinations

from bodl.core.features.history.aggregate import Aggregate, Fields, Home, Reads, Told, listed
from bodl.core.features.history.aggregates.codes import (
    CELL,
    USE_DETAILS,
    describe_use,
    merge_uses,
    note_label,
    note_use,
    use_in_words,
)
from bodl.core.features.history.walk import (
    Visit,
    Walk,
    follow,
    give,
    partner_of,
)
from bodl.native.arrays import Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel

_PREFIX = "with {operand}, "
DETAILS = tuple(_PREFIX + detail for detail in (*USE_DETAILS, "share of events"))
_SHARE = len(USE_DETAILS)


@inlined
def _describe(visit: Visit, cell: Struct) -> None:
    describe_use(visit, cell)
    entity = partner_of(visit)
    if entity["events"]:
        give(visit, _SHARE, min(visit.sighting["events"] / entity["events"], 1.0))


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe, note_use, note_label)


def _candidates(fields: Fields) -> list[tuple[str, str]]:
    with_codes = [(field, code) for field in fields.entities for code in fields.codes]
    return [*combinations(fields.entities, 2), *with_codes]


def _words(told: Told) -> str:
    share = told.values.get(DETAILS[_SHARE])
    if 0 in (share, told.values.get(DETAILS[0])):
        return f"it has not come with this {told.operand} before"
    clauses = use_in_words(told, _PREFIX) or [f"has had {share:.0%} of its events"]
    return f"with this {told.operand}, it {listed(clauses)}"


AGGREGATE = Aggregate(
    "pairs",
    Home.LINK,
    DETAILS,
    _take,
    _words,
    _candidates,
    Reads.PARTNER,
    CELL,
    merge_uses,
    counts_classes=True,
    for_numbers=False,
)
