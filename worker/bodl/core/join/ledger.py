"""The steps that the join's rules are made of: an event gets a slot, is learned, or leaves."""

import numpy as np

from bodl.core.join.cohorts import (
    tally,
)
from bodl.core.join.layout import ENTRY_BYTES, SETTLED_IDS, Join, Rules, Work
from bodl.core.join.tables import (
    BARE,
    EXPIRED,
    JOINED,
    LABELLED,
    LEARNED,
    KeyedTable,
    delete,
    insert,
    oldest,
    row_of,
)
from bodl.learner.steps import NONE
from bodl.native.index import NO_ROW, next_newer
from bodl.native.jit import inlined, subroutine


@inlined
def _place_of(join: Join, label: np.uint64) -> int:
    for place in range(join.totals[0]["class_end"]):
        if join.classes[place] == label:
            return place + 1
    return 0


@inlined
def has_room_for(join: Join, rules: Rules, label: np.uint64) -> bool:
    has_room = rules.max_classes == 0 or join.totals[0]["classes"] < rules.max_classes
    return bool(has_room or _place_of(join, label) > 0)


@subroutine
def add_class(join: Join, rules: Rules, label: np.uint64) -> int:
    totals, place = join.totals[0], _place_of(join, label)
    if place or rules.max_classes == 0:
        return place
    place = _place_of(join, np.uint64(0))
    if not place:
        totals["class_end"] += 1
        place = int(totals["class_end"])
    join.classes[place - 1] = label
    totals["classes"] += 1
    return place


@inlined
def label_of(join: Join, row: int) -> np.uint64:
    """0 if the event has none. A number has no place among the classes."""
    place = np.int64(join.events.rows[row]["label"])
    if place:
        return np.uint64(join.classes[place - 1])
    return np.uint64(join.numbers[row]) if len(join.numbers) else np.uint64(0)


@inlined
def keep_number(join: Join, row: int, label: np.uint64) -> None:
    if len(join.numbers):
        join.numbers[row] = label


@inlined
def add_step(join: Join, work: Work, position: int, row: int, slot: int, weight: float) -> int:
    index = int(join.totals[0]["steps"])
    join.totals[0]["steps"] += 1
    step = work.steps[index]
    step["position"], step["row"], step["slot"], step["weight"] = position, row, slot, weight
    step["learned"], step["noted"], step["is_repeat"] = 0, 0, False
    return index


@subroutine
def slot_of(join: Join, work: Work, row: int, position: int) -> int:
    """The event's slot in this batch, which is made if need be."""
    event = join.events.rows[row]
    join.events.changed[row] = True
    if event["block"] < 0:
        return -1 - int(event["block"])
    number = int(join.totals[0]["slots"])
    join.totals[0]["slots"] += 1
    slot = work.slots[number]
    slot["row"], slot["position"], slot["key"] = row, position, event["key"]
    slot["block"], slot["word"], slot["weight"] = event["block"], event["word"], np.nan
    _release(join, work, row)
    event["block"] = -1 - number
    return number


@inlined
def _release(join: Join, work: Work, row: int) -> None:
    """Nothing more need be stored for this event."""
    event = join.events.rows[row]
    if event["block"] > 0:
        join.block_events[event["block"]] -= 1
    elif event["block"] < 0:
        work.slots[-1 - event["block"]]["row"] = NO_ROW
    event["block"], event["word"] = 0, 0


@subroutine
def settle(join: Join, key: np.uint64, outcome: int) -> None:
    totals, settled = join.totals[0], join.settled
    totals["settled"] += 1
    row = row_of(settled, key)
    if row != NO_ROW:
        delete(settled, row)
    row = oldest(settled)
    if row != NO_ROW and settled.rows[row]["number"] <= totals["settled"] - SETTLED_IDS:
        delete(settled, row)
    settled.rows[insert(settled, key, totals["settled"])]["outcome"] = outcome


@inlined
def labels_of(events: KeyedTable, row: int) -> int:
    return 1 if events.rows[row]["flags"] & LABELLED else 0


@inlined
def _stop_waiting(join: Join, row: int) -> None:
    totals, events = join.totals[0], join.events
    tally(join.cohorts, events.rows[row]["number"], -1, -labels_of(events, row))
    totals["waiting"] -= 1
    totals["waiting_bytes"] -= events.rows[row]["size"]
    if totals["first_waiting"] == row:
        row = next_newer(events.lookup, row)
        while row != NO_ROW and events.rows[row]["flags"] & LEARNED:
            row = next_newer(events.lookup, row)
        totals["first_waiting"] = row


@subroutine
def remove_event(join: Join, work: Work, row: int) -> None:
    event = join.events.rows[row]
    if event["flags"] & LEARNED:
        join.totals[0]["learned_bytes"] -= event["size"]
    else:
        _stop_waiting(join, row)
    _release(join, work, row)
    event["size"], event["label"], event["flags"] = 0, 0, 0
    keep_number(join, row, np.uint64(0))
    delete(join.events, row)


@subroutine
def forget_event(join: Join, work: Work, row: int) -> None:
    event = join.events.rows[row]
    settle(join, event["key"], JOINED if event["flags"] & LABELLED else EXPIRED)
    remove_event(join, work, row)


@subroutine
def retire(join: Join, rules: Rules, work: Work, row: int) -> None:
    """The event has been learned."""
    event = join.events.rows[row]
    if not (rules.corrections or rules.timeout_class):
        forget_event(join, work, row)
        return
    _stop_waiting(join, row)
    event["flags"] |= LEARNED
    if event["flags"] & LABELLED and not rules.corrections:
        event["flags"] |= BARE
        event["size"] = ENTRY_BYTES
        if not rules.has_history:
            _release(join, work, row)
    join.totals[0]["learned_bytes"] += event["size"]


@subroutine
def learn_event(
    join: Join, rules: Rules, work: Work, position: int, row: int, label: np.uint64
) -> None:
    slot = slot_of(join, work, row, NONE)
    step = work.steps[add_step(join, work, position, NONE, slot, work.slots[slot]["weight"])]
    step["learned"], step["noted"] = label, label
    retire(join, rules, work, row)


@inlined
def remove_early(join: Join, row: int) -> None:
    join.totals[0]["early_bytes"] -= join.early.rows[row]["size"]
    delete(join.early, row)


@subroutine
def orphan_oldest(join: Join) -> None:
    remove_early(join, oldest(join.early))
    join.totals[0]["orphaned_labels"] += 1
