"""Which numeric fields are candidates, and which of those have a place in history.

The kernel stops at the very step where either may change, so batching changes nothing.
"""

import numpy as np

from bodl.core.features.history.numbers import MOST_NUMBERS, is_usable
from bodl.core.features.history.table import EntityTable, with_roster
from bodl.core.features.history.trial import (
    MOST_CANDIDATES,
    OF_ENTITY,
    REVIEW_EVENTS,
    weigh_evidence,
)
from bodl.native.arrays import Flags, grown
from bodl.read.batch import Features, is_category

_PRESENCE_KEPT = 7 / 8  # At each review.
_EVIDENCE_LABELS = 2**15  # Counts are halved when they reach this.
_LEAST_WORTH = 1e-4  # So presence decides among numbers that say nothing.
# A change costs the model what it has learned of three features, so chance must not bring one.
_MARGIN, _CHANCE_PRESENCE = 1.5, 16
_TURN_LABELS, _TURN_RARE_LABELS = 1024, 64  # Then a candidate has had its chance.


def numbers_in(features: Features, row: int) -> dict[str, int]:
    """Their keys, by name."""
    found = {}
    for entry in range(features.starts[row], features.starts[row + 1]):
        key, (start, end) = features.keys[entry], features.spans[entry, :2]
        if not is_category(key) and is_usable(features.values[entry]):
            found[features.text[start:end].tobytes().decode(errors="surrogatepass")] = int(key)
    return found


def admitted(table: EntityTable, names: list[str], numbers: dict[str, int]) -> EntityTable:
    """The table with as many of these among its candidates as fit. `names` follows the columns."""
    roster, stream = table.roster, table.stream[0]
    known, last = set(roster.sorted_keys.tolist()), int(stream["last_admitted"])
    new = sorted(name for name, key in numbers.items() if key not in known)
    free_places = MOST_NUMBERS - len(roster.places)
    # Admission goes round the keys, so that each of very many numbers gets its turn.
    new[free_places:] = sorted(new[free_places:], key=lambda it: (numbers[it] - last - 1) % 2**64)
    new = new[: MOST_CANDIDATES - len(known)]
    count = max(len(names), len(known) + len(new))
    names += [""] * (count - len(names))
    candidates = grown(roster.candidates, count)
    for column, name in zip(np.flatnonzero(candidates["key"] == 0), new, strict=False):
        names[column] = name
        candidates["key"][column] = stream["last_admitted"] = numbers[name]
        candidates["since"][column] = stream["sightings"]
    places = grown(roster.places, min(count, MOST_NUMBERS))
    places["candidate"][len(roster.places) :] = np.arange(len(roster.places), len(places))
    return with_roster(table, places, candidates)


def is_review_due(table: EntityTable) -> bool:
    return bool(table.stream[0]["unreviewed_events"] >= REVIEW_EVENTS)


def reviewed(table: EntityTable, names: list[str]) -> EntityTable:
    roster, stream = table.roster, table.stream[0]
    _give_places(table)
    roster.candidates["presence"] *= _PRESENCE_KEPT
    roster.evidence[roster.evidence[:, :, OF_ENTITY].sum(axis=(2, 3)) >= _EVIDENCE_LABELS] /= 2
    if stream["turned_away"]:
        labels = roster.candidates["labels"]
        has_lost = (labels.sum(axis=1) >= _TURN_LABELS) & (labels[:, 1] >= _TURN_RARE_LABELS)
        leaves = (has_lost | (roster.candidates["presence"] < 1)) & ~_has_place(table)
        for array in (roster.candidates, roster.stream_sketches, roster.evidence):
            array[leaves] = 0
        names[:] = ["" if left else name for name, left in zip(names, leaves, strict=True)]
        table = with_roster(table, roster.places, roster.candidates)
    stream["unreviewed_events"], stream["turned_away"] = 0, False
    return table


def _has_place(table: EntityTable) -> Flags:
    has_place = np.zeros(len(table.roster.candidates), np.bool_)
    has_place[table.roster.places["candidate"]] = True
    return has_place


def _give_places(table: EntityTable) -> None:
    places, presence = table.roster.places, table.roster.candidates["presence"]
    worths = np.empty(len(presence))
    weigh_evidence(table.roster.evidence, worths)
    standings = presence * (worths + _LEAST_WORTH)
    challenges = np.where(_has_place(table), 0, standings - _CHANCE_PRESENCE * _LEAST_WORTH)
    weakest_first = np.argsort(standings[places["candidate"]], kind="stable")
    for at, challenger in zip(weakest_first, np.argsort(-challenges, kind="stable"), strict=False):
        if challenges[challenger] <= _MARGIN * standings[places["candidate"][at]]:
            return
        places[at] = challenger, table.stream[0]["sightings"]
