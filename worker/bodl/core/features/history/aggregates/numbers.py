"""An entity's usual value of a numeric field, and how far an event lies from it."""

import numpy as np

from bodl.core.features.history.aggregate import (
    Aggregate,
    Home,
    Reads,
    Told,
    Twins,
    each_number,
    number_in_words,
)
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

DETAILS = ("{operand} mean", "{operand} recent distance", "{operand} distance")
USUAL_VALUES, RECENT_VALUES = 256, 8
FARTHEST = 12.0
PULL = 4.0  # A value pulls the mean as one this many spreads away would, at most.
RIVAL_RATIO = 100.0

MOMENTS = np.dtype(
    [
        ("mean", np.float64),
        ("spread", np.float32),  # The mean absolute distance from the mean.
        ("size", np.float32),  # The mean magnitude of the values that are not zero.
        ("recent_square", np.float32),  # Of the latest distances.
        ("count", np.int16),  # Both stop at USUAL_VALUES.
        ("non_zero", np.int16),
    ]
)


@inlined
def _distance(moments: Struct, value: float) -> float:
    """In spreads. The mean's own size stands in while a few values say little of the spread."""
    deviation, count = value - moments["mean"], np.float64(moments["count"])
    spread = moments["spread"] + abs(moments["mean"]) / (count * count)
    if abs(deviation) >= FARTHEST * spread:
        return float(FARTHEST * np.sign(deviation))
    return float(deviation / spread)


@inlined
def _describe(visit: Visit, moments: Struct) -> None:
    if moments["count"]:
        give(visit, 0, moments["mean"])
        give(visit, 1, moments["recent_square"])
        if is_usable(operand_of(visit)):
            give(visit, 2, _distance(moments, operand_of(visit)))


@inlined
def _clear(moments: Struct) -> None:
    moments["mean"] = moments["spread"] = moments["size"] = moments["recent_square"] = 0
    moments["count"] = moments["non_zero"] = 0


@inlined
def _note(visit: Visit, moments: Struct) -> None:
    value = operand_of(visit)
    if not is_usable(value):
        return
    magnitude, size = abs(value), np.float64(moments["size"])
    is_rival = max(magnitude, size) > RIVAL_RATIO * min(magnitude, size)
    if value and moments["non_zero"] == 1 and is_rival:
        # One of the two is wild. If it is this one, the next value replaces it in turn.
        _clear(moments)
        size = np.float64(0)
    count, spread = moments["count"], np.float64(moments["spread"])
    deviation = value - moments["mean"]
    if count:
        square = np.float64(moments["recent_square"])
        away = _distance(moments, value)
        moments["recent_square"] = square + (away * away - square) / RECENT_VALUES
        if size:
            # The last term lets a value through that is usual but for the zeros around it.
            mean = abs(moments["mean"])
            limit = PULL * spread + mean / count + max(size - mean, 0.0)
            deviation = min(max(deviation, -limit), limit)
        moments["spread"] = spread + (abs(deviation) - spread) / count
    moments["count"] = min(count + 1, USUAL_VALUES)
    moments["mean"] += deviation / moments["count"]
    if value:
        moments["non_zero"] = min(moments["non_zero"] + 1, USUAL_VALUES)
        pulled = min(magnitude, PULL * size) if size else magnitude
        moments["size"] = size + (pulled - size) / moments["non_zero"]


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe, _note, ignore)


def _merge(twins: Twins) -> Structs:
    a, b = twins.newer, twins.older
    moments = np.zeros_like(a)
    for count, names in (("count", ("mean", "spread", "recent_square")), ("non_zero", ("size",))):
        total = a[count] + b[count]
        moments[count] = np.minimum(total, USUAL_VALUES)
        share = b[count] / np.maximum(total, 1)
        for name in names:
            moments[name] = a[name] * (1 - share) + b[name] * share
    return moments


def _words(told: Told) -> str:
    mean, recent_distance = map(told.values.get, DETAILS[:2])
    if mean is None:
        return f"it has no usual {told.operand} yet"
    clause = f"its usual {told.operand} is {number_in_words(mean)}"
    if told.own_value is not None:
        clause += f", and this one is {number_in_words(told.own_value)}"
    if (recent_distance or 0) > 4:
        clause += "; its last few were far from that too"
    return clause


AGGREGATE = Aggregate(
    "numbers",
    Home.ENTITY,
    DETAILS,
    _take,
    _words,
    each_number,
    Reads.NUMBER,
    MOMENTS,
    _merge,
    is_presumed=True,
)
