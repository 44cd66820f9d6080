"""A number against the entity's previous one."""

import math

import numpy as np

from bodl.core.features.history.aggregate import (
    ENTITY_CELL_BYTES,
    Aggregate,
    Home,
    Reads,
    Told,
    Twins,
    cell_type,
    each_number,
    number_in_words,
)
from bodl.core.features.history.fading import signed_log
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

DETAILS = ("{operand} change",)
CELL = cell_type(ENTITY_CELL_BYTES, ("previous", np.float64), ("is_set", np.bool_))


@inlined
def _describe(visit: Visit, cell: Struct) -> None:
    if cell["is_set"] and is_usable(operand_of(visit)):
        give(visit, 0, signed_log(operand_of(visit) - cell["previous"]))


@inlined
def _note(visit: Visit, cell: Struct) -> None:
    if is_usable(operand_of(visit)):
        cell["previous"], cell["is_set"] = operand_of(visit), True


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe, _note, ignore)


def _merge(twins: Twins) -> Structs:
    return np.where(twins.newer["is_set"], twins.newer, twins.older)


def _words(told: Told) -> str:
    if not (change := told.details[0].value):
        return f"its {told.operand} is the same as last time"
    size = number_in_words(math.expm1(abs(change)))
    return f"its {told.operand} is {size} {'more' if change > 0 else 'less'} than last time"


AGGREGATE = Aggregate(
    "change", Home.ENTITY, DETAILS, _take, _words, each_number, Reads.NUMBER, CELL, _merge
)
