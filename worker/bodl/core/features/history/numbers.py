"""An entity's usual value of a numeric field, and how far an event lies from it."""

import numpy as np

from bodl.core.features.history.names import DISTANCE, MEAN, RECENT_DISTANCE, Output, emit
from bodl.native.arrays import Struct
from bodl.native.jit import inlined

MOST_NUMBERS = 8  # Numeric fields that have a history. `choice.py` says which.
LARGEST = 1e30  # Beyond this a value counts as missing. Sums of them fit a float32.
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
def is_usable(value: float) -> bool:
    return abs(value) < LARGEST  # False for NaN.


@inlined
def distance(moments: Struct, value: float) -> float:
    """In spreads. The mean's own size stands in while a few values say little of the spread."""
    deviation, count = value - moments["mean"], np.float64(moments["count"])
    spread = moments["spread"] + abs(moments["mean"]) / (count * count)
    if abs(deviation) >= FARTHEST * spread:
        return float(FARTHEST * np.sign(deviation))
    return float(deviation / spread)


@inlined
def describe_number(moments: Struct, value: float, first_detail: int, output: Output) -> None:
    if not moments["count"]:
        return
    emit(output, first_detail + MEAN, moments["mean"])
    emit(output, first_detail + RECENT_DISTANCE, moments["recent_square"])
    if is_usable(value):
        emit(output, first_detail + DISTANCE, distance(moments, value))


@inlined
def clear_moments(moments: Struct) -> None:
    moments["mean"] = moments["spread"] = moments["size"] = moments["recent_square"] = 0
    moments["count"] = moments["non_zero"] = 0


@inlined
def note_number(moments: Struct, value: float) -> None:
    magnitude, size = abs(value), np.float64(moments["size"])
    is_rival = max(magnitude, size) > RIVAL_RATIO * min(magnitude, size)
    if value and moments["non_zero"] == 1 and is_rival:
        # One of the two is wild. If it is this one, the next value replaces it in turn.
        clear_moments(moments)
        size = np.float64(0)
    count, spread = moments["count"], np.float64(moments["spread"])
    deviation = value - moments["mean"]
    if count:
        square = np.float64(moments["recent_square"])
        away = distance(moments, value)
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
