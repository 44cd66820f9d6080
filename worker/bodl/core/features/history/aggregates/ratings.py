"""An entity's labels beyond what was expected of its events, as in the Elo system.

A class's log odds are those of its share in the stream, plus each entity's rating times a leaning.
The leaning is learned for each field, so one rating can count for a team at home and against it
away. A rating moves by the surprise of a label, and less the more labels it rests on.
"""

import math

import numpy as np

from bodl.core.features.history.aggregate import (
    ENTITY_CELL_BYTES,
    Aggregate,
    Home,
    Told,
    Twins,
    cell_type,
    each_group,
)
from bodl.core.features.history.fading import exp_of_minus
from bodl.core.features.history.walk import (
    GROUPS,
    NO_LABEL,
    Visit,
    Walk,
    cell_of,
    enters,
    give,
    group_of,
    owns_cell,
    takes_label,
    visit_of,
)
from bodl.native.arrays import Doubles, Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel, subroutine

DETAILS = ("rating", "rating with the others")
CELL = cell_type(ENTITY_CELL_BYTES, ("rating", np.float64), ("certainty", np.float64))
PRIOR_CERTAINTY = 2.0  # One over the variance of a newcomer's rating.
DRIFT = 0.004  # The variance that a rating gains from one label to the next.
LEANING_RATE = 0.004
_Three = tuple[float, float, float]  # By group of classes.
_FARTHEST = 8.0
_FIRST_LEANING = math.sqrt(0.5)


@inlined
def _rating(visit: Visit, cells: Structs, has_entered: bool) -> float:
    has_cell = visit.sighting["key"] != 0 and (has_entered or owns_cell(visit))
    return float(cell_of(visit, cells)["rating"]) if has_cell else 0.0


@inlined
def _pulls(walk: Walk, at: int, lanes: Structs, cells: Structs, has_entered: bool) -> _Three:
    """What all the event's ratings add to the log odds of each group of classes."""
    first = second = third = 0.0
    for index in range(len(lanes)):
        rating = _rating(visit_of(walk, at, lanes[index]), cells, has_entered)
        leaning = walk.learned[lanes[index]["column"]]
        first += rating * leaning[0]
        second += rating * leaning[1]
        third += rating * leaning[2]
    return first, second, third


@inlined
def _dot(leaning: Doubles, other: _Three) -> float:
    return float(leaning[0] * other[0] + leaning[1] * other[1] + leaning[2] * other[2])


@inlined
def _chances(shares: Doubles, pulls: _Three) -> _Three:
    top = max(pulls[0], pulls[1], pulls[2])
    first = shares[0] * exp_of_minus(min(top - pulls[0], 20.0))
    second = shares[1] * exp_of_minus(min(top - pulls[1], 20.0))
    third = shares[2] * exp_of_minus(min(top - pulls[2], 20.0))
    total = first + second + third
    return first / total, second / total, third / total


@inlined
def _only(label: int) -> _Three:
    group = group_of(label)
    return 1.0 * (group == 0), 1.0 * (group == 1), 1.0 * (group == 2)


@subroutine
def _learn(visit: Visit, cell: Struct, chances: _Three) -> None:
    step, leaning = visit.step, visit.walk.learned[visit.lane["column"]]
    if visit.lane["leads"] and not (leaning[0] or leaning[1]):
        leaning[0], leaning[1] = -_FIRST_LEANING, _FIRST_LEANING
    came, is_first = _only(step["label"]), step["former"] == NO_LABEL
    expected = chances if is_first else _only(step["former"])
    surprise = came[0] - expected[0], came[1] - expected[1], came[2] - expected[2]
    rating, certainty = cell["rating"], max(cell["certainty"], PRIOR_CERTAINTY)
    if is_first:
        weighted = leaning[0] * chances[0], leaning[1] * chances[1], leaning[2] * chances[2]
        information = _dot(leaning, weighted) - _dot(leaning, chances) ** 2
        certainty = cell["certainty"] = 1 / (1 / certainty + DRIFT) + information
    cell["rating"] = min(max(rating + _dot(leaning, surprise) / certainty, -_FARTHEST), _FARTHEST)
    square = 0.0
    for group in range(GROUPS):
        leaning[group] += LEANING_RATE * rating * surprise[group]
        square += leaning[group] ** 2
    if square > 1 or visit.lane["leads"]:  # One leaning of a group sets the ratings' scale.
        for group in range(GROUPS):
            leaning[group] /= math.sqrt(square)


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    walk = contents(bound)
    for at in range(len(walk.steps)):
        step = walk.steps[at]
        if step["row"] >= 0:
            pulls = _pulls(walk, at, lanes, cells, False)
            for index in range(len(lanes)):
                visit = visit_of(walk, at, lanes[index])
                if visit.sighting["key"]:
                    give(visit, 0, _rating(visit, cells, False))
                    if len(lanes) > 1:
                        give(visit, 1, _dot(walk.learned[visit.lane["column"]], pulls))
            for index in range(len(lanes)):
                visit = visit_of(walk, at, lanes[index])
                if enters(visit) and not owns_cell(visit):
                    cells[visit.sighting["row"], visit.lane["place"]] = blank[0]
        if step["label"] != step["former"] and step["shares"][0]:
            chances = _chances(step["shares"], _pulls(walk, at, lanes, cells, step["row"] >= 0))
            for index in range(len(lanes)):
                visit = visit_of(walk, at, lanes[index])
                if takes_label(visit) and not visit.sighting["is_repeat"]:
                    _learn(visit, cell_of(visit, cells), chances)


def _merge(twins: Twins) -> Structs:
    return np.where(twins.newer["certainty"] >= twins.older["certainty"], twins.newer, twins.older)


def _words(told: Told) -> str:
    own, with_others = map(told.values.get, DETAILS)
    if own is None:
        return f"its labels and those of the other entities give a rating of {with_others:+.2f}"
    return f"its labels have earned it a rating of {own:+.2f}, where a newcomer has 0"


AGGREGATE = Aggregate(
    "ratings",
    Home.ENTITY,
    DETAILS,
    _take,
    _words,
    each_group,
    cell=CELL,
    merge=_merge,
    counts_classes=True,
)
