"""Every aggregate. Candidates get their first turns in this order."""

from bodl.core.features.history.aggregate import Aggregate
from bodl.core.features.history.aggregates import (
    arrivals,
    change,
    codes,
    distinct,
    labels,
    levels,
    numbers,
    other_times,
    pairs,
    rates,
    ratings,
    sums,
)

_MODULES = (
    arrivals,
    labels,
    rates,
    ratings,
    other_times,
    codes,
    numbers,
    pairs,
    distinct,
    change,
    sums,
)
AGGREGATES: dict[str, Aggregate] = {
    it.name: it for it in (*levels.LEVELS, *(module.AGGREGATE for module in _MODULES))
}
