"""Which events get to wait, within the join's bounds."""

import numpy as np

from bodl.core.join.layout import Join, Rules, Work
from bodl.core.join.ledger import forget_event, remove_event, settle
from bodl.core.join.sampling import SHARE_STEP, SPARE_PART, draw_of, raised_share
from bodl.core.join.tables import (
    LEARNED,
    UNSAMPLED,
    oldest,
)
from bodl.native.index import NO_ROW, next_newer
from bodl.native.jit import inlined, subroutine


@inlined
def _exceeds(join: Join, events: int, size: int, most_events: int, most_bytes: int) -> bool:
    """Whether so many more events, of that size, would be too much."""
    totals = join.totals[0]
    held_bytes = totals["waiting_bytes"] + totals["learned_bytes"]
    count = join.events.sizes[0]["count"]
    return bool(count > 0 and (count + events > most_events or held_bytes + size > most_bytes))


@inlined
def _lacks_spare_room(join: Join, rules: Rules, events: int, size: int) -> bool:
    most_events = rules.max_events - rules.max_events // SPARE_PART
    return _exceeds(
        join, events, size, most_events, rules.max_bytes - rules.max_bytes // SPARE_PART
    )


@subroutine
def _forget_learned(join: Join, rules: Rules, work: Work, size: int) -> None:
    events, row = join.events, oldest(join.events)
    while events.sizes[0]["count"] > join.totals[0]["waiting"]:
        if not _lacks_spare_room(join, rules, 1, size):
            return
        newer = next_newer(events.lookup, row)
        if events.rows[row]["flags"] & LEARNED:
            forget_event(join, work, row)
        row = newer


@subroutine
def _lower_share(join: Join, work: Work) -> None:
    totals, events, row = join.totals[0], join.events, oldest(join.events)
    totals["share"] *= SHARE_STEP
    while row != NO_ROW:
        newer = next_newer(events.lookup, row)
        if draw_of(events.rows[row]["key"]) >= totals["share"]:
            totals["evicted_events"] += 1
            settle(join, events.rows[row]["key"], UNSAMPLED)
            remove_event(join, work, row)
        row = newer


@subroutine
def admits(join: Join, rules: Rules, work: Work, key: np.uint64, size: int) -> bool:
    """Whether the event gets to wait. If so, there is now room for it."""
    totals, draw = join.totals[0], draw_of(key)
    if totals["share"] < 1:
        fill = max(totals["waiting"] / rules.max_events, totals["waiting_bytes"] / rules.max_bytes)
        capacity = min(float(rules.max_events), rules.max_bytes / size)
        totals["share"] = raised_share(totals["share"], fill, capacity)
    if draw < totals["share"] and _exceeds(join, 1, size, rules.max_events, rules.max_bytes):
        _forget_learned(join, rules, work, size)
        counts = 1
        while _lacks_spare_room(join, rules, counts, counts * size):
            _lower_share(join, work)
            counts = int(draw < totals["share"])
    if draw < totals["share"]:
        return True
    totals["evicted_events"] += 1
    settle(join, key, UNSAMPLED)
    return False


@subroutine
def has_room_to_keep(join: Join, rules: Rules, work: Work, size: int) -> bool:
    """For an event that is learned at once. It takes the place only of others like it."""
    count = join.events.sizes[0]["count"]
    is_full = _exceeds(join, 1, size, rules.max_events, rules.max_bytes)
    if is_full and (count - join.totals[0]["waiting"]) * SPARE_PART >= count:
        _forget_learned(join, rules, work, size)
    return not _exceeds(join, 1, size, rules.max_events, rules.max_bytes)
