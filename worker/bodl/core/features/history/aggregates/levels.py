"""Where the label is a number: the recent labels of an entity, of a code's value and of a pair.

They take the place of `codes` and `pairs`, whose rows they use. `label_numbers.py` puts each step's
label after its operands.
"""

from typing import Any

import numpy as np

from bodl.core.features.history.aggregate import (
    ENTITY_CELL_BYTES,
    LINK_CELL_BYTES,
    Aggregate,
    Home,
    Told,
    Twins,
    cell_type,
    each_group,
    number_in_words,
)
from bodl.core.features.history.aggregates import codes, pairs
from bodl.core.features.history.aggregates.arrivals import levelled
from bodl.core.features.history.fading import log_seconds
from bodl.core.features.history.walk import NO_LABEL, Visit, Walk, follow, give, ignore
from bodl.native.arrays import Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel

LABEL_OPERANDS = 4
NUMBER, FORMER, LOWEST, HIGHEST = range(-LABEL_OPERANDS, 0)
SPANS = (3, 16, 256)  # Each mean is over about this many labels.
_FIELDS: list[tuple[Any, ...]] = [
    ("labels", np.float32),  # Counted up to the longest span.
    ("means", np.float32, len(SPANS)),
    ("deviation", np.float32),
    ("last", np.float32),
]
_ENTITY_CELL, _LINK_CELL = (cell_type(it, *_FIELDS) for it in (ENTITY_CELL_BYTES, LINK_CELL_BYTES))
_MEANS = tuple(f"mean of {span} labels" for span in SPANS)
_DETAILS = (*_MEANS, "last label")
_OF_LINKS = (*_MEANS, "labels", "gap")


@inlined
def _describe_means(visit: Visit, cell: Struct) -> None:
    for at in range(len(SPANS) if cell["labels"] else 0):
        give(visit, at, cell["means"][at])


@inlined
def _describe_entity(visit: Visit, cell: Struct) -> None:
    _describe_means(visit, cell)
    if cell["labels"]:
        give(visit, len(SPANS), cell["last"])
    if cell["labels"] > 1:
        give(visit, len(SPANS) + 1, cell["deviation"])


@inlined
def _describe_link(visit: Visit, cell: Struct) -> None:
    _describe_means(visit, cell)
    give(visit, len(SPANS), levelled(cell["labels"]))
    if visit.sighting["last_ms"] and visit.step["time_ms"]:
        give(visit, len(SPANS) + 1, log_seconds(visit.step["time_ms"] - visit.sighting["last_ms"]))


@inlined
def _tamed(visit: Visit, number: float) -> float:
    operands = visit.walk.operands[visit.at]
    return float(min(max(number, operands[LOWEST]), operands[HIGHEST]))


@inlined
def _note_label(visit: Visit, cell: Struct) -> None:
    """A correction moves each mean as if its first label had been the last to come."""
    number, former = visit.walk.operands[visit.at, NUMBER], visit.walk.operands[visit.at, FORMER]
    is_correction = visit.step["former"] != NO_LABEL and cell["labels"] > 0 and former == former
    if not is_correction:
        cell["labels"] = min(cell["labels"] + 1, SPANS[-1])
        if cell["labels"] > 1:
            size = abs(number - _tamed(visit, cell["means"][1]))
            before = min(cell["deviation"], _tamed(visit, np.inf) - _tamed(visit, -np.inf))
            cell["deviation"] = before + (size - before) / min(cell["labels"] - 1, 4 * SPANS[1])
    for at in range(len(SPANS)):
        # An absurd label may have come before there were enough to tell.
        mean = _tamed(visit, cell["means"][at]) if cell["labels"] > 1 or is_correction else 0.0
        change = number - (former if is_correction else mean)
        cell["means"][at] = mean + change / min(cell["labels"], SPANS[at])
    if not is_correction or cell["last"] == np.float32(former):
        cell["last"] = number


@kernel
def _take_entities(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe_entity, ignore, _note_label)


@kernel
def _take_links(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, _describe_link, ignore, _note_label)


def _merge(twins: Twins) -> Structs:
    merged = np.where(twins.newer["labels"] > 0, twins.newer, twins.older)
    counts = [np.minimum(it["labels"][:, None], SPANS) for it in twins[:2]]
    total = counts[0] * twins.newer["means"] + counts[1] * twins.older["means"]
    merged["means"] = total / np.maximum(counts[0] + counts[1], 1)
    merged["labels"] = np.minimum(twins.newer["labels"] + twins.older["labels"], SPANS[-1])
    return merged


def _labels_in_words(told: Told) -> str:
    means = [it.value for it in told.details if it.template.endswith(_MEANS)]
    if not means:
        return "has had no label yet"
    lately, usually = number_in_words(means[0]), number_in_words(means[-1])
    return f"has a mean label of {usually}" + f", and lately of {lately}" * (lately != usually)


_OF_ENTITIES = Aggregate(
    "entity levels",
    Home.ENTITY,
    (*_DETAILS, "deviation of labels"),
    _take_entities,
    lambda told: f"it {_labels_in_words(told)}",
    each_group,
    cell=_ENTITY_CELL,
    merge=_merge,
    is_presumed=True,
    for_numbers=True,
)
_OF_CODES = _OF_ENTITIES._replace(
    name="code levels",
    home=Home.LINK,
    details=tuple(f"value's {it}" for it in _OF_LINKS),
    take=_take_links,
    words=lambda told: f"this value {_labels_in_words(told)}",
    candidates=codes.AGGREGATE.candidates,
    cell=_LINK_CELL,
)
_OF_PAIRS = _OF_CODES._replace(
    name="pair levels",
    details=tuple(f"with {{operand}}, its {it}" for it in _OF_LINKS),
    words=lambda told: f"with this {told.operand}, it {_labels_in_words(told)}",
    candidates=pairs.AGGREGATE.candidates,
    reads=pairs.AGGREGATE.reads,
)
LEVELS = _OF_ENTITIES, _OF_CODES, _OF_PAIRS
