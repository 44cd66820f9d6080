"""The rules for records that have one id: which is a repeat, and which event a label is for.

An id is meant to name one event. Where ids plainly name something else, such as a user, they are
*shared*. Two honest events can then have the same id and content, and only a time tells a repeat.

Events that wait under one id form a chain. The newest has the id's key, and each other one has
a key that is made from the number of the next.
"""

from collections.abc import Mapping

import numpy as np

from bodl.core.join.answers import Answers, latest_under, reuses_of, with_same_content
from bodl.core.join.fingerprints import mixed
from bodl.core.join.tables import LABELLED, LEARNED, KeyedTable, row_of
from bodl.learner.steps import NONE
from bodl.native.arrays import Int64s, Keys, Struct, Structs
from bodl.native.index import NO_ROW
from bodl.native.jit import allocating_kernel, inlined, kernel, subroutine

SHARED_FROM_SHARE = 0.8  # All ids are shared while so many events reuse one.
SHARED_FROM_REUSES = 8  # So is any one id that has been reused so often.
SHARE_MEMORY = 64  # Events.
LONGEST_CHAIN = 1000  # A label looks no further back.
OVERDUE_SLACK = 32  # Records.
_WARNING_SHARE = 0.01  # One event is enough, for a while.


@inlined
def is_shared(answers: Answers, latest: int) -> bool:
    """`latest` is the latest answer under the id."""
    are_all_shared = answers.state[0]["reused_share"] > SHARED_FROM_SHARE
    return bool(are_all_shared or reuses_of(answers, latest) >= SHARED_FROM_REUSES)


@inlined
def note_reuse(answers: Answers, is_reuse: bool) -> None:
    state = answers.state[0]
    state["reused_share"] += ((1.0 if is_reuse else 0.0) - state["reused_share"]) / SHARE_MEMORY


@inlined
def first_answer(answers: Answers, fingerprint: Struct, latest: int) -> int:
    """Its place, or NONE if the record is no repeat."""
    if not fingerprint["time"] and is_shared(answers, latest):
        return NONE
    return with_same_content(answers, fingerprint, latest)


@kernel
def find_first_answers(answers: Answers, fingerprints: Structs, places: Int64s) -> None:
    for position in range(len(fingerprints)):
        latest = latest_under(answers, fingerprints[position]["id"])
        places[position] = first_answer(answers, fingerprints[position], latest)


@inlined
def key_before(key: np.uint64, number: int) -> np.uint64:
    """It starts as the id's key does, so a sample has all of an id's events or none."""
    return np.uint64(key ^ (mixed(key, np.uint64(number)) >> np.uint64(24)))


@allocating_kernel
def keys_before(keys: Keys, numbers: Int64s) -> Keys:
    found = np.empty(len(keys), np.uint64)
    for index in range(len(keys)):
        found[index] = key_before(keys[index], numbers[index])
    return found


@inlined
def row_before(events: KeyedTable, key: np.uint64, row: int) -> int:
    return row_of(events, key_before(key, events.rows[row]["number"]))


@subroutine
def row_to_label(
    totals: Structs, events: KeyedTable, key: np.uint64, newest: int, last: int
) -> int:
    """The oldest event under the id that lacks a label, of those up to the number `last`.

    One that has waited twice as long as labels now take is passed over, as it will get none.
    With no such event it is the newest, for which the label is a duplicate or a correction.
    """
    state, chosen, row = totals[0], newest, newest
    if not events.rows[row]["flags"] & (LABELLED | LEARNED):
        lag = state["last_labelled"] - events.rows[row]["number"]
        state["longest_lag"] = max(state["longest_lag"], lag)
    longest_wait = state["arrivals"] - state["last_labelled"] + state["longest_lag"]
    first = state["arrivals"] - 2 * longest_wait - OVERDUE_SLACK
    for _ in range(LONGEST_CHAIN):
        row = row_before(events, key, row)
        if row == NO_ROW or events.rows[row]["number"] < first:
            break
        if not events.rows[row]["flags"] & (LABELLED | LEARNED):
            chosen = row
    if events.rows[chosen]["number"] > last:
        return NO_ROW
    if not events.rows[chosen]["flags"] & (LABELLED | LEARNED):
        state["last_labelled"] = max(state["last_labelled"], events.rows[chosen]["number"])
    return chosen


@subroutine
def row_numbered(events: KeyedTable, key: np.uint64, row: int, number: int) -> int:
    """That event of the chain that starts at `row`, or NO_ROW."""
    for _ in range(LONGEST_CHAIN):
        if row == NO_ROW or events.rows[row]["number"] == number:
            return row
        row = row_before(events, key, row)
    return NO_ROW


def about_reused_ids(reused_share: float, counters: Mapping[str, int]) -> str | None:
    if reused_share < _WARNING_SHARE:
        return None
    return (
        f"Different events have the same id ({counters['reused_id_events']:,} so far). "
        "Each is predicted and learned, but a late label goes to the oldest that may still get "
        "one, which can be the wrong one. Give --id-field a field that names one event."
    )
