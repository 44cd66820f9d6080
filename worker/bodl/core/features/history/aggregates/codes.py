"""The recent events and labels of a category's value.

Entity fields that share a history are codes too, for what an entity has done in each role.
"""

import numpy as np

from bodl.core.features.history.aggregate import (
    LINK_CELL_BYTES,
    Aggregate,
    Fields,
    Home,
    Told,
    Twins,
    cell_type,
    count_in_words,
    duration_in_words,
    listed,
    shown,
    times_in_words,
)
from bodl.core.features.history.aggregates.arrivals import events_in_words, levelled
from bodl.core.features.history.aggregates.labels import log_odds_ratio
from bodl.core.features.history.fading import SPANS, log_seconds
from bodl.core.features.history.walk import GROUPS, NO_LABEL, Visit, Walk, follow, give, group_of
from bodl.native.arrays import Struct, Structs
from bodl.native.binding import Bound, contents
from bodl.native.jit import inlined, kernel
from bodl.native.scalar_math import log

LABEL_SPANS = (4, 128)
_KEEP = tuple(1 - 1 / span for span in LABEL_SPANS)
_RATES = 3  # An hour, a day and a week.
_TINY = 1e-20  # Keeps fading numbers from becoming denormal.
CELL = cell_type(
    LINK_CELL_BYTES,
    ("counts", np.float32, _RATES),
    ("weights", np.float32, len(LABEL_SPANS) * GROUPS),
)
USE_DETAILS = (
    "events",
    "gap",
    *(f"events in {span}" for span in SPANS[1 : 1 + _RATES]),
    *(f"label {name} share of {span}" for name in ("{label}", "{third}") for span in LABEL_SPANS),
)
_FIRST_SHARE = 2 + _RATES


@inlined
def describe_use(visit: Visit, cell: Struct) -> None:
    sighting, step, weights = visit.sighting, visit.step, cell["weights"]
    give(visit, 0, levelled(sighting["events"]))
    if sighting["last_ms"] and step["time_ms"]:
        give(visit, 1, log_seconds(step["time_ms"] - sighting["last_ms"]))
    for rate in range(_RATES if step["time_ms"] else 0):
        give(visit, 2 + rate, log(1.0 + cell["counts"][rate] * sighting["fading"][1 + rate]))
    for span in range(len(LABEL_SPANS)):
        total = 0.0
        for group in range(GROUPS):
            total += weights[span * GROUPS + group]
        for group in range(1, GROUPS):
            if total and step["shares"][group]:
                own = np.float64(weights[span * GROUPS + group])
                ratio = log_odds_ratio(own, total - own, step["shares"][group])
                give(visit, _FIRST_SHARE + (group - 1) * len(LABEL_SPANS) + span, ratio)


@inlined
def note_use(visit: Visit, cell: Struct) -> None:
    for rate in range(_RATES):
        cell["counts"][rate] = cell["counts"][rate] * visit.sighting["fading"][1 + rate] + 1.0


@inlined
def note_label(visit: Visit, cell: Struct) -> None:
    """A correction moves one label's weight, or as much as the former class has left."""
    weights, step = cell["weights"], visit.step
    for span in range(len(LABEL_SPANS)):
        first, weight = span * GROUPS, 1.0
        if step["former"] == NO_LABEL:
            for at in range(first, first + GROUPS):
                weights[at] = weights[at] * _KEEP[span] + _TINY
        else:
            weight = min(np.float64(weights[first + group_of(step["former"])]), 1.0)
            weights[first + group_of(step["former"])] -= weight
        weights[first + group_of(step["label"])] += weight


@kernel
def _take(bound: Bound[Walk], lanes: Structs, cells: Structs, blank: Structs) -> None:
    follow(contents(bound), lanes, cells, blank, describe_use, note_use, note_label)


def _candidates(fields: Fields) -> list[tuple[str, str]]:
    groups = list(fields.entities.values())
    roles = [field for field, group in fields.entities.items() if groups.count(group) > 1]
    return [(field, "") for field in (*roles, *fields.codes)]


def merge_uses(twins: Twins) -> Structs:
    merged = twins.newer.copy()
    merged["counts"] += twins.older["counts"] * twins.fading[:, 1 : 1 + _RATES]
    weights = (merged["weights"] + twins.older["weights"]).reshape(-1, len(LABEL_SPANS), GROUPS)
    weights /= np.maximum(weights.sum(axis=2) / LABEL_SPANS, 1)[..., None]
    merged["weights"] = weights.reshape(merged["weights"].shape)
    return merged


def use_in_words(told: Told, prefix: str) -> list[str]:
    """Clauses that follow a subject: one about its use, and one about its labels."""
    uses, shares = [], {}
    for template, label, _, value in told.details:
        detail = template.removeprefix(prefix)
        if detail == "events":
            if not value:
                return ["has not been seen before"]
            uses.append(f"has had {events_in_words(value)} events")
        elif detail == "gap":
            uses.append(f"was last seen {duration_in_words(value)} ago")
        elif detail.startswith("events in"):
            uses.append(f"has had about {count_in_words(value, 'event')}{detail[len('events') :]}")
        elif label:
            span, odds = detail.split()[-1], times_in_words(value)
            clause = f"has {odds} the usual odds of {shown(label)} in its last {span} or so labels"
            shares[clause] = abs(value)
    return uses[:1] + sorted(shares, key=shares.__getitem__)[-1:]


def _words(told: Told) -> str:
    return f"this value {listed(use_in_words(told, 'value '))}"


AGGREGATE = Aggregate(
    "codes",
    Home.LINK,
    tuple(f"value {detail}" for detail in USE_DETAILS),
    _take,
    _words,
    _candidates,
    cell=CELL,
    merge=merge_uses,
    counts_classes=True,
    for_numbers=False,
)
