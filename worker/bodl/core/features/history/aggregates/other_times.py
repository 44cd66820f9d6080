"""The distance from a field that holds a time to the event's time, or to another such field."""

import math
from itertools import combinations

from bodl.core.features.history.aggregate import (
    Aggregate,
    Fields,
    Home,
    Reads,
    Told,
    duration_in_words,
)
from bodl.core.features.history.census import as_seconds
from bodl.core.features.history.fading import signed_log
from bodl.core.features.history.walk import (
    Walk,
    is_usable,
)
from bodl.native.arrays import Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import kernel

DETAILS = ("time after {operand}",)
THE_EVENT = "the event"


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    walk = contents(bound)
    for at in range(len(walk.steps)):
        step, times = walk.steps[at], walk.operands[at]
        for index in range(len(lanes) if step["row"] >= 0 else 0):
            lane, since = lanes[index], step["time_ms"] / 1000 if step["time_ms"] else math.nan
            if lane["other_operand"] >= 0:
                since = as_seconds(times[lane["other_operand"]])
            seconds = as_seconds(times[lane["operand"]]) - since
            if is_usable(seconds):
                walk.values[at, lane["column"]] = signed_log(seconds)


def _candidates(fields: Fields) -> list[tuple[str, str]]:
    return [*((field, THE_EVENT) for field in fields.times), *combinations(fields.times, 2)]


def _words(told: Told) -> str:
    value = told.details[0].value
    return f"it is {duration_in_words(value)} {'before' if value < 0 else 'after'} {told.operand}"


AGGREGATE = Aggregate("other times", Home.NOWHERE, DETAILS, _take, _words, _candidates, Reads.TIMES)
